"""Reranker features of the session alone."""

import numpy as np

from sessionrank.data.time import DAY, MINUTE
from sessionrank.features.reranker.base import CandidateBatch, RerankerFeature
from sessionrank.runtime.state import State

_NAMES = ("views", "distinct items", "views of the last item", "minutes", "hour", "days after training")


class SessionFeatures(RerankerFeature):
    column_names = tuple(f"session: {name}" for name in _NAMES)

    def compute(self, state: State, batch: CandidateBatch) -> np.ndarray:
        sessions = batch.sessions
        session_indices, end_time = sessions.session_indices, sessions.end_time
        last_items = sessions.item_indices[sessions.last_event_indices]
        columns = [
            sessions.lengths,
            np.bincount(session_indices, ~sessions.compute_repeat_mask()),
            np.bincount(session_indices, sessions.item_indices == last_items[session_indices]),
            (end_time - sessions.start_time) / MINUTE,
            end_time % DAY * 24 // DAY,
            np.maximum(end_time - batch.context.end_time, 0) / DAY,
        ]
        return np.stack(columns, axis=1)[:, None]
