"""Reranker features of repeated views, for data in which a label may be an item already viewed."""

import numpy as np

from sessionrank.data.dataset import Dataset
from sessionrank.features.reranker.base import CandidateBatch, RerankerFeature
from sessionrank.kernels.compiler import compiled, parallel, prange
from sessionrank.runtime.state import State

Array = np.ndarray

_PSEUDO_COUNT = 5.0  # events at the global rate, which shrink the rates of a rare item
_POSITION_DECAY = 0.8

_RATE_NAMES = [
    "revisit rate",
    "immediate repeat rate",
    "first event rate",
    "last event rate",
    "session length",
]
_SESSION_NAMES = ["share of revisits", "revisits in the last 3", "last run length", "previous run length"]
_CANDIDATE_NAMES = [
    *("decayed views", "events since its first view", "new items since its view", "runs"),
    *("times after the last item", "times before the last item", "first view after the last item's"),
]


class RevisitFeatures(RerankerFeature):
    column_names = (
        *(
            f"{subject}: {name}"
            for subject in ("candidate", "last item", "session's items")
            for name in _RATE_NAMES
        ),
        *(f"session: {name}" for name in _SESSION_NAMES),
        *(f"candidate: {name}" for name in _CANDIDATE_NAMES),
    )

    def fit(self, data: Dataset) -> State:
        sessions, item_count = data.sessions, len(self.catalogue.items)
        positions = sessions.positions
        event_values = [
            sessions.compute_repeat_mask(),
            (sessions.item_indices == np.roll(sessions.item_indices, 1)) & (positions > 0),
            positions == 0,
            sessions.positions_from_end == 0,
            np.log(sessions.lengths)[sessions.session_indices],
        ]
        event_counts = np.bincount(sessions.item_indices, minlength=item_count) + _PSEUDO_COUNT
        rates = [
            (np.bincount(sessions.item_indices, values, item_count) + _PSEUDO_COUNT * values.mean())
            / event_counts
            for values in event_values
        ]
        return {"rates": np.stack(rates, axis=1, dtype=np.float32)}  # [items, _RATE_NAMES]

    def compute(self, state: State, batch: CandidateBatch) -> Array:
        sessions = batch.sessions
        values = np.zeros((*batch.item_indices.shape, len(self.column_names)), np.float32)
        _compute_batch(
            sessions.offsets,
            sessions.item_indices,
            sessions.compute_repeat_mask(),
            batch.item_indices,
            state["rates"],
            values,
        )
        return values


@parallel
def _compute_batch(
    offsets: Array, event_items: Array, is_repeat: Array, shortlists: Array, rates: Array, out: Array
) -> None:
    for row in prange(len(shortlists)):
        start, stop = offsets[row], offsets[row + 1]
        _compute_session(event_items[start:stop], is_repeat[start:stop], shortlists[row], rates, out[row])


@compiled
def _compute_session(
    viewed_items: Array, is_repeat: Array, candidates: Array, rates: Array, out: Array
) -> None:
    length, last_item, width = len(viewed_items), viewed_items[-1], rates.shape[1]
    session_values = np.zeros(
        2 * width + 4, np.float32
    )  # the last item's rates, the mean rates, _SESSION_NAMES
    run_length, previous_run_length, last_item_first_position = 0, 0, -1
    for position, item in enumerate(viewed_items):
        for j in range(width):
            session_values[j] = rates[item, j]
            session_values[width + j] += rates[item, j] / length
        session_values[-4] += is_repeat[position] / length
        session_values[-3] += is_repeat[position] and position >= length - 3
        if position and item == viewed_items[position - 1]:
            run_length += 1
        else:
            run_length, previous_run_length = 1, run_length
        if item == last_item and last_item_first_position < 0:
            last_item_first_position = position
    session_values[-2], session_values[-1] = run_length, previous_run_length

    for index, candidate in enumerate(candidates):
        row, first_position = out[index], -1
        for j in range(width):
            row[j] = rates[candidate, j]
        for j in range(len(session_values)):
            row[width + j] = session_values[j]
        decayed_views, new_item_count, run_count, after_count, before_count = 0.0, 0, 0, 0, 0
        for position, item in enumerate(viewed_items):
            decayed_views *= _POSITION_DECAY
            new_item_count += not is_repeat[position]
            if item == candidate:
                first_position = position if first_position < 0 else first_position
                decayed_views, new_item_count = decayed_views + 1, 0
                run_count += position == 0 or viewed_items[position - 1] != item
                after_count += position > 0 and viewed_items[position - 1] == last_item
                before_count += position < length - 1 and viewed_items[position + 1] == last_item
        if first_position >= 0:
            row[-7], row[-6], row[-5], row[-4] = (
                decayed_views,
                length - first_position,
                new_item_count,
                run_count,
            )
            row[-3], row[-2], row[-1] = after_count, before_count, first_position - last_item_first_position
