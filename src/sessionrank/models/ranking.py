"""From scores to ranked lists, once for all models: batching, ties and the top k."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import Sessions
from sessionrank.data.split import Holdout
from sessionrank.evaluation import metrics
from sessionrank.kernels.cpu.top_k import select_top_k
from sessionrank.models.fallback import FallbackScorer
from sessionrank.models.recommender import Recommender
from sessionrank.models.statistics import TrainingStatistics

# These limits on a batch bound memory on any input.
_MAX_BATCH_SESSIONS, _MAX_BATCH_SCORES, _MAX_BATCH_EVENTS = 512, 2**22, 2**13
_MIN_BATCH_SESSIONS = 16  # each batch reads all item vectors
_SCORING_LOCK = threading.Lock()  # not all of numba's threading layers may be entered from two threads


@dataclass(frozen=True)
class RankedLists:
    item_indices: np.ndarray  # int32 [sessions, top], best first
    scores: np.ndarray  # float32 [sessions, top]
    is_fallback: np.ndarray  # bool [sessions]: it had no known item, and was ranked by recent popularity


class TopKRanker:
    """Ranks one set of candidates, for any sessions.

    Ties go to the more popular item, so a model with constant scores ranks no better than
    popularity. Masked items come last: they only fill a list that would otherwise be short.
    """

    def __init__(
        self, recommender: Recommender, statistics: TrainingStatistics, candidates: np.ndarray
    ) -> None:
        self._candidates = statistics.sort_by_popularity(candidates)
        self._score = FallbackScorer(recommender, statistics, self._candidates)

    def rank(self, sessions: Sessions, top: int, allowed_mask: np.ndarray | None = None) -> RankedLists:
        """Items outside `allowed_mask` (bool [items]) are removed from the lists, and no score changes."""
        allowed_columns = (
            slice(None) if allowed_mask is None else np.flatnonzero(allowed_mask[self._candidates])
        )
        item_indices = self._candidates[allowed_columns]
        shape = len(sessions), min(top, len(item_indices))
        lists = RankedLists(
            np.empty(shape, np.int32), np.empty(shape, np.float32), np.empty(len(sessions), bool)
        )
        for rows in iter_scoring_batches(sessions, len(self._candidates)):
            with _SCORING_LOCK:
                scores, lists.is_fallback[rows] = self._score(sessions.slice(rows.start, rows.stop))
                columns, lists.scores[rows] = select_top_k(scores[:, allowed_columns], top)
            lists.item_indices[rows] = item_indices[columns]
        return lists


def iter_scoring_batches(sessions: Sessions, candidate_count: int) -> Iterator[slice]:
    max_sessions = min(_MAX_BATCH_SESSIONS, max(_MAX_BATCH_SCORES // candidate_count, _MIN_BATCH_SESSIONS))
    return sessions.iter_batch_slices(max_sessions, _MAX_BATCH_EVENTS)


def compute_holdout_ranks(recommender: Recommender, train_data: Dataset, holdout: Holdout) -> np.ndarray:
    """Return the rank of each label of `holdout`, under a recommender fitted on `train_data`."""
    ranker = TopKRanker(recommender, TrainingStatistics.from_dataset(train_data), holdout.candidates)
    return metrics.find_label_ranks(
        ranker.rank(holdout.inputs, metrics.MAX_CUTOFF).item_indices, holdout.labels
    )
