"""V-STAN (Ludewig et al., 2021): items are scored by the most similar training sessions."""

import numpy as np

from sessionrank.config.baselines import VSTANSettings
from sessionrank.data.dataset import Dataset
from sessionrank.data.score_matrix import Cells, Scorer, build_item_columns
from sessionrank.data.sessions import PURCHASE, Sessions
from sessionrank.data.split import Holdout
from sessionrank.features.popularity import compute_recency_weights
from sessionrank.kernels.compiler import compiled, parallel, prange
from sessionrank.kernels.ragged import group_by_key
from sessionrank.models.recommender import DEFAULT_CONTEXT, Recommender, TrainingContext
from sessionrank.runtime.state import State

Array = np.ndarray
_MAX_INPUT_LENGTH = 50  # the latest events of a session


class VSTAN(Recommender[VSTANSettings]):
    settings_type = VSTANSettings

    def fit(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext = DEFAULT_CONTEXT
    ) -> None:
        sessions = data.sessions
        distinct_counts = np.bincount(sessions.session_indices, ~sessions.compute_repeat_mask())
        recency = compute_recency_weights(data, self.settings.half_life_days)[sessions.last_event_indices]
        events = {"offsets": sessions.offsets, "item": sessions.item_indices, "kind": sessions.event_types}
        self.load_state_dict(events | {"session_weights": recency / np.sqrt(distinct_counts)})

    def load_state_dict(self, state: State) -> None:
        self._state = state
        sessions = Sessions(
            state["offsets"], state["item"], np.zeros(len(state["item"]), np.int8), state["kind"]
        )
        first_events = np.flatnonzero(~sessions.compute_repeat_mask())
        offsets, order = group_by_key(sessions.item_indices[first_events], len(self.catalogue.items))
        # For each item: its sessions, oldest first, and its first event in each.
        self._inverted_index = offsets, sessions.session_indices[first_events[order]], first_events[order]
        self._idf = np.log1p(len(sessions) / np.maximum(np.diff(offsets), 1)) ** self.settings.idf

    def state_dict(self) -> State:
        return self._state

    def get_known_item_mask(self) -> np.ndarray:
        return np.diff(self._inverted_index[0]) > 0

    def build_scorer(self, candidates: np.ndarray) -> Scorer:
        settings, state = self.settings, self._state
        event_columns = build_item_columns(candidates, len(self.catalogue.items))[state["item"]]
        event_weights = np.where(state["kind"] == PURCHASE, settings.purchase_weight, 1).astype(np.float32)
        distance_weights = settings.distance_decay ** np.arange(np.diff(state["offsets"]).max())
        position_weights = settings.position_decay ** np.arange(_MAX_INPUT_LENGTH)
        training_sessions = state["offsets"], event_columns, event_weights, state["session_weights"]
        weights, limits = (
            (self._idf, position_weights, distance_weights),
            (settings.sample, settings.neighbours),
        )

        def score(sessions: Sessions, masked_cells: Cells) -> np.ndarray:
            scores = np.zeros((len(sessions), len(candidates)), np.float32)
            _score_batch(
                sessions.offsets,
                sessions.item_indices,
                self._inverted_index,
                training_sessions,
                weights,
                limits,
                scores,
            )
            return scores

        return score


@parallel
def _score_batch(
    offsets: Array,
    event_items: Array,
    inverted_index: tuple[Array, Array, Array],
    training_sessions: tuple[Array, Array, Array, Array],
    weights: tuple[Array, Array, Array],
    limits: tuple[int, int],
    scores: Array,
) -> None:
    for row in prange(len(scores)):
        latest_first = event_items[offsets[row] : offsets[row + 1]][::-1][:_MAX_INPUT_LENGTH]
        _score_session(latest_first, inverted_index, training_sessions, weights, limits, scores[row])


@compiled
def _score_session(
    viewed_items: Array,
    inverted_index: tuple[Array, Array, Array],
    training_sessions: tuple[Array, Array, Array, Array],
    weights: tuple[Array, Array, Array],
    limits: tuple[int, int],
    scores: Array,
) -> None:
    posting_offsets, posting_sessions, posting_events = inverted_index
    session_offsets, event_columns, event_weights, session_weights = training_sessions
    (idf, position_weights, distance_weights), (sample_size, max_neighbours) = weights, limits
    capacity = 0
    for item in viewed_items:
        capacity += min(posting_offsets[item + 1] - posting_offsets[item], sample_size)
    # The neighbours in order of discovery, and an open-addressing hash table of their indices.
    neighbours, shared_events = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    similarities, hash_table, neighbour_count = np.zeros(capacity), np.full(2 * capacity + 1, -1, np.int64), 0
    for position, item in enumerate(viewed_items):
        is_repeat = False
        for later_position in range(position):
            is_repeat |= viewed_items[later_position] == item
        stop = posting_offsets[item + 1]
        for posting in range(stop if is_repeat else max(posting_offsets[item], stop - sample_size), stop):
            session = posting_sessions[posting]
            slot = session % len(hash_table)
            while hash_table[slot] >= 0 and neighbours[hash_table[slot]] != session:
                slot = (slot + 1) % len(hash_table)
            if hash_table[slot] < 0:  # so this is the latest item that the two sessions share
                hash_table[slot], neighbours[neighbour_count], shared_events[neighbour_count] = (
                    neighbour_count,
                    session,
                    posting_events[posting],
                )
                neighbour_count += 1
            similarities[hash_table[slot]] += (
                position_weights[position] * idf[item] * session_weights[session]
            )
    threshold = (
        _select_kth_largest(similarities[:neighbour_count].copy(), max_neighbours)
        if neighbour_count > max_neighbours
        else 0.0
    )
    for k in range(neighbour_count):
        if similarities[k] >= threshold:
            for event in range(session_offsets[neighbours[k]], session_offsets[neighbours[k] + 1]):
                if event_columns[event] >= 0:
                    distance_weight = distance_weights[abs(event - shared_events[k])]
                    scores[event_columns[event]] += similarities[k] * event_weights[event] * distance_weight


@compiled
def _select_kth_largest(values: Array, k: int) -> float:
    """Quickselect, which reorders `values`. numba's np.partition takes seconds to compile."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[k - 1], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = left if right < k - 1 else low, right if k - 1 < left else high
    return values[k - 1]
