"""Scoring arbitrary sessions: unknown items, the popularity fallback and masking, once for all models."""

import numpy as np

from sessionrank.data.limits import MAX_INPUT_LENGTH
from sessionrank.data.score_matrix import Cells, build_item_columns, find_viewed_cells
from sessionrank.data.sessions import Sessions
from sessionrank.models.recommender import Recommender
from sessionrank.models.statistics import TrainingStatistics


class FallbackScorer:
    """Skips unknown items, masks viewed ones, and falls back to popularity if no item is known."""

    def __init__(
        self,
        recommender: Recommender,
        statistics: TrainingStatistics,
        candidates: np.ndarray,
        exact: bool = False,
    ) -> None:
        self._score = (recommender.build_exact_scorer if exact else recommender.build_scorer)(candidates)
        self._known_mask = np.append(recommender.get_known_item_mask(), False)  # index -1 is UNKNOWN
        self._item_columns = build_item_columns(candidates, len(statistics.popularity))
        self._popularity = statistics.popularity[candidates]
        self._masks_viewed_items = statistics.masks_viewed_items

    def __call__(self, sessions: Sessions) -> tuple[np.ndarray, np.ndarray]:
        """Return scores [sessions, candidates], and a mask of the sessions that fell back to popularity."""
        is_known, masked_cells = self._known_mask[sessions.item_indices], self._find_masked_cells(sessions)
        inputs = sessions if is_known.all() else sessions.filter_events(is_known)
        if len(inputs.item_indices) > MAX_INPUT_LENGTH:
            inputs = inputs.filter_events(inputs.positions_from_end < MAX_INPUT_LENGTH)
        is_fallback = inputs.lengths == 0
        if is_fallback.any():
            scores = np.tile(self._popularity, (len(sessions), 1))
            if not is_fallback.all():
                inputs = inputs.take(np.flatnonzero(~is_fallback))
                scores[~is_fallback] = self._score(inputs, self._find_masked_cells(inputs))
        else:
            input_cells = masked_cells if inputs is sessions else self._find_masked_cells(inputs)
            scores = np.asarray(self._score(inputs, input_cells), np.float32)
        scores[masked_cells] = -np.inf
        return scores, is_fallback

    def _find_masked_cells(self, sessions: Sessions) -> Cells:
        return find_viewed_cells(sessions, self._item_columns, self._masks_viewed_items)
