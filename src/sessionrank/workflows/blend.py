"""Blending submission files from any source by weighted rank (Borda count)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np

from sessionrank.data.ids import UNKNOWN, IdMap
from sessionrank.errors import ConfigError, DataError
from sessionrank.kernels.cpu.top_k import select_top_k
from sessionrank.models.ensemble.score_normalization import compute_borda_points
from sessionrank.readers.interactions import read_candidates
from sessionrank.readers.submission import SUBMISSION_LENGTH, Submission
from sessionrank.readers.tables import Source, get_source_name

_BATCH_SIZE = 4096  # sessions per batch


def blend_submissions(
    sources: Sequence[Source], weights: Sequence[float] | None = None, candidates: Source | None = None
) -> Submission:
    """`weights` are equal by default. Ties go to the earlier source, then to the better rank within it."""
    if not isinstance(sources, list | tuple) or len(sources) < 2:
        raise ConfigError("A blend takes a list of two or more submissions.")
    weights = [1.0] * len(sources) if weights is None else _parse_weights(weights, len(sources))
    candidate_ids = None if candidates is None else read_candidates(candidates)
    submissions = [Submission.read(source, candidate_ids) for source in sources]
    sessions = IdMap.from_columns(*(submission.sessions.ids for submission in submissions))
    items = IdMap.from_columns(*(submission.items.ids for submission in submissions))
    lists, column_points = [], []
    for source, submission, weight in zip(sources, submissions, weights, strict=True):
        rows = submission.sessions.index(sessions.ids)
        if (missing_rows := np.flatnonzero(rows == UNKNOWN)).size:
            raise DataError(
                f"{get_source_name(source)} lacks session '{sessions.ids[missing_rows[0]]}', which another "
                f"file has (missing sessions: {missing_rows.size:,}). Blend files of the same test part."
            )
        lists.append(np.append(items.index(submission.items.ids), np.int32(UNKNOWN))[submission.lists[rows]])
        ranks = np.arange(1, submission.lists.shape[1] + 1)
        column_points.append(weight / max(weights) * compute_borda_points(ranks))
    batches = np.array_split(np.hstack(lists), math.ceil(len(sessions) / _BATCH_SIZE))
    merged_lists = np.vstack([_merge_lists(batch, np.hstack(column_points)) for batch in batches])
    return Submission(sessions, items, merged_lists, submissions[0].id_types)


def _parse_weights(weights: Sequence[float], submission_count: int) -> list[float]:
    values = np.asarray(weights, object)
    if values.ndim != 1 or any(isinstance(value, bool) or not isinstance(value, Real) for value in values):
        raise ConfigError(f"weights must be a list of numbers, not {weights!r}.")
    if len(values) != submission_count:
        raise ConfigError(
            f"There are {submission_count} submissions but {len(values)} weights. Pass one per submission."
        )
    if not all(0 <= value < math.inf for value in values) or not any(values):
        raise ConfigError(f"weights must be finite, >= 0 and not all 0; got {values.tolist()}.")
    return list(map(float, values))


def _merge_lists(lists: np.ndarray, column_points: np.ndarray) -> np.ndarray:
    """Return each row's items by descending total of `column_points`.

    `lists` is the horizontal concatenation of all submissions. An item's total is stored in the first column
    that holds it, which breaks ties.
    """
    order = np.argsort(lists, axis=1, kind="stable")
    is_first = np.diff(np.take_along_axis(lists, order, axis=1), axis=1, prepend=UNKNOWN - 1) != 0
    totals = np.full(lists.shape, -np.inf)
    totals[np.nonzero(is_first)[0], order[is_first]] = np.add.reduceat(
        column_points[order].ravel(), np.flatnonzero(is_first)
    )
    totals[lists == UNKNOWN] = -np.inf
    top_columns, top_totals = select_top_k(totals, SUBMISSION_LENGTH)
    return np.where(np.isfinite(top_totals), np.take_along_axis(lists, top_columns, axis=1), UNKNOWN)
