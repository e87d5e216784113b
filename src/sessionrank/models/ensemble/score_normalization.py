"""Normalization of the members' scores to a common scale. Masked items have a score of minus infinity."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from sessionrank.kernels.cpu.top_k import select_top_k
from sessionrank.readers.submission import SUBMISSION_LENGTH

_PROBABILITY_FLOOR = 0.01  # relative to a uniform distribution, so that log probabilities are finite


def compute_borda_points(ranks: np.ndarray) -> np.ndarray:
    """Return 100 for rank 1, down to 1 for rank 100."""
    return SUBMISSION_LENGTH + 1 - ranks


def compute_borda_scores(scores: np.ndarray) -> np.ndarray:
    """Columns must be sorted by decreasing popularity, which breaks ties."""
    columns, borda_scores = select_top_k(scores, SUBMISSION_LENGTH)[0], np.zeros_like(scores)
    np.put_along_axis(borda_scores, columns, compute_borda_points(np.arange(1, columns.shape[1] + 1)), axis=1)
    return borda_scores


def normalize_scores(scores: np.ndarray) -> np.ndarray:
    """Scale each row to a sum of 1, unless it is all zeros."""
    positive = np.maximum(scores, 0)
    return np.divide(positive, np.maximum(positive.sum(axis=1, keepdims=True), 1e-30), out=positive)


def compute_log_probabilities(scores: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
    """Return the log of the normalized scores, at `columns` [sessions, shortlist] if given."""
    probabilities = normalize_scores(scores)
    if columns is not None:
        probabilities = np.take_along_axis(probabilities, columns, axis=1)
    return np.log(probabilities + np.float32(_PROBABILITY_FLOOR / scores.shape[1]))


def compute_weighted_sum(weights: np.ndarray, terms: Iterable[np.ndarray]) -> np.ndarray:
    """Add term by term: a matrix product would round differently in batches of different sizes."""
    return reduce(np.add, (np.float32(weight) * term for weight, term in zip(weights, terms, strict=True)))
