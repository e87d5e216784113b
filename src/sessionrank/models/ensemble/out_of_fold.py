"""Out-of-fold examples, on which an ensemble fits its weights and its reranker."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import Sessions
from sessionrank.data.split import Holdout, split_by_time
from sessionrank.models.ensemble.candidates import CandidateGenerator, Shortlists
from sessionrank.models.ranking import iter_scoring_batches
from sessionrank.models.statistics import TrainingStatistics

_MAX_SESSIONS = 200_000  # over all folds, to bound memory; more are subsampled evenly

# Maps sessions and their shortlists to `ShortlistExamples.features`.
type FeatureExtractor = Callable[[Sessions, Shortlists], np.ndarray]


@dataclass(frozen=True)
class ShortlistExamples:
    """Held-out sessions whose label is on their shortlist."""

    features: np.ndarray  # float32 [sessions, shortlist, columns]; the members' scores come first
    label_indices: np.ndarray  # [sessions], within the shortlist


def iter_folds(data: Dataset, fold_count: int) -> Iterator[tuple[Dataset, Holdout]]:
    """Yield consecutive temporal splits, the latest first."""
    for _ in range(fold_count):
        data, holdout = split_by_time(data)
        if holdout is not None:
            yield data, holdout


def pad_candidates(candidates: np.ndarray, statistics: TrainingStatistics, min_count: int) -> np.ndarray:
    """Add popular items up to `min_count`, so that all folds have the same shortlist size."""
    other_items = np.setdiff1d(np.arange(len(statistics.popularity)), candidates)
    padding = statistics.sort_by_popularity(other_items)[: max(min_count - len(candidates), 0)]
    return statistics.sort_by_popularity(np.concatenate([candidates, padding]))


def subsample_holdout(
    holdout: Holdout, known_mask: np.ndarray, fold_count: int
) -> tuple[Sessions, np.ndarray]:
    """Return the inputs that hold a known item, and their labels, within one fold's share of the limit."""
    inputs = holdout.inputs.filter_events(known_mask[holdout.inputs.item_indices])
    rows = np.flatnonzero(inputs.lengths)[:: math.ceil(len(inputs) * fold_count / _MAX_SESSIONS)]
    return inputs.take(rows), holdout.labels[rows]


def build_examples(
    inputs: Sessions,
    labels: np.ndarray,
    candidates: np.ndarray,
    generator: CandidateGenerator,
    extract_features: FeatureExtractor,
    shortlist_size: int,
) -> ShortlistExamples | None:
    """Return None if no label is on its shortlist."""
    features, label_indices = [], []
    for batch in iter_scoring_batches(inputs, len(candidates)):
        sessions = inputs.slice(batch.start, batch.stop)
        shortlists = generator.generate_shortlists(sessions, shortlist_size)
        is_unmasked = np.isfinite(np.take_along_axis(shortlists.mean_scores, shortlists.columns, axis=1))
        rows, indices = np.nonzero((candidates[shortlists.columns] == labels[batch, None]) & is_unmasked)
        features.append(extract_features(sessions, shortlists)[rows])
        label_indices.append(indices)
    if not any(map(len, label_indices)):
        return None
    return ShortlistExamples(np.concatenate(features), np.concatenate(label_indices))
