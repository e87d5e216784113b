"""Training examples: an input span of a session, and the item to predict."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sessionrank.data.limits import MAX_INPUT_LENGTH
from sessionrank.data.sessions import PURCHASE, VIEW, Sessions
from sessionrank.kernels.ragged import compute_offsets

Target = Literal["click", "purchase", "hidden"]


@dataclass(frozen=True)
class SessionBatch:
    """Model inputs. In row r, the target event follows the first mask_positions[r] events."""

    sessions: Sessions
    mask_positions: np.ndarray
    target_event_types: np.ndarray

    @classmethod
    def from_sessions(cls, sessions: Sessions, event_type: int = PURCHASE) -> SessionBatch:
        return cls(sessions, sessions.lengths, np.full(len(sessions), event_type, np.uint8))


@dataclass(frozen=True)
class Examples:
    """Example e has the first input_lengths[e] events of session session_indices[e] as input.

    Its label is the item of event event_indices[e], which follows the input or, for the target
    "hidden", is masked out of it.
    """

    sessions: Sessions
    allows_repeats: bool  # whether an input may contain the label
    session_indices: np.ndarray
    input_lengths: np.ndarray
    event_indices: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_sessions(cls, sessions: Sessions, target: Target, repeats: bool = True) -> Examples:
        """Build an example for each purchase, each event but a session's first ("click"), or each event
        ("hidden"). If `repeats` is False, examples whose label was viewed earlier are excluded.
        """
        session_indices, input_lengths = sessions.session_indices, sessions.positions
        is_eligible = np.ones(len(input_lengths), bool) if repeats else ~sessions.compute_repeat_mask()
        if target == "purchase":
            # The input ends at the latest view, as a test session does, even after an earlier purchase.
            last_view_end = np.maximum.accumulate(
                (sessions.event_types == VIEW) * np.arange(1, len(input_lengths) + 1)
            )
            is_purchase = sessions.event_types == PURCHASE
            input_lengths = (last_view_end - sessions.offsets[session_indices]) * is_purchase
        elif target == "hidden":
            differs_from_first = (
                sessions.item_indices != sessions.item_indices[sessions.offsets[session_indices]]
            )
            has_distinct_items = np.bincount(session_indices, differs_from_first, len(sessions)) > 0
            input_lengths = (sessions.lengths * has_distinct_items)[session_indices]
        event_indices = np.flatnonzero(is_eligible & (input_lengths > 0))
        return cls(
            sessions,
            repeats,
            session_indices[event_indices],
            input_lengths[event_indices],
            event_indices,
            np.ones(len(event_indices), np.float32),
        )

    def __len__(self) -> int:
        return len(self.event_indices)

    def __getitem__(self, rows: np.ndarray | slice) -> Examples:
        columns = (self.session_indices, self.input_lengths, self.event_indices, self.weights)
        return Examples(self.sessions, self.allows_repeats, *(column[rows] for column in columns))

    @property
    def labels(self) -> np.ndarray:
        return self.sessions.item_indices[self.event_indices]

    def build_session_batch(self) -> SessionBatch:
        label_positions, target_types = (
            self.event_indices - self.sessions.offsets[self.session_indices],
            self.sessions.event_types[self.event_indices],
        )
        start_offsets = np.clip(
            label_positions - MAX_INPUT_LENGTH // 2, 0, np.maximum(self.input_lengths - MAX_INPUT_LENGTH, 0)
        )
        label_positions, lengths = (
            label_positions - start_offsets,
            np.minimum(self.input_lengths - start_offsets, MAX_INPUT_LENGTH),
        )
        inputs = self.sessions.take(self.session_indices, lengths, start_offsets)
        if (label_positions >= lengths).all():
            return SessionBatch(inputs, lengths, target_types)
        row_indices = inputs.session_indices
        is_visible = (
            inputs.positions != label_positions[row_indices]
            if self.allows_repeats
            else inputs.item_indices != self.labels[row_indices]
        )
        visible_offsets = compute_offsets(is_visible)
        mask_positions = (
            visible_offsets[inputs.offsets[:-1] + label_positions] - visible_offsets[inputs.offsets[:-1]]
        )
        # An input that holds only its label keeps its first event, so that no input is empty.
        empty_rows = np.flatnonzero(np.diff(visible_offsets[inputs.offsets]) == 0)
        is_visible[inputs.offsets[empty_rows]] = True
        return SessionBatch(inputs.filter_events(is_visible), mask_positions, target_types)

    def truncate_inputs(self, rng: np.random.Generator) -> Examples:
        """Keep the first 50-100% of each input, as the challenge did to its test sessions."""
        return replace(
            self,
            input_lengths=np.ceil(self.input_lengths * rng.uniform(0.5, 1, len(self))).astype(np.int64),
        )

    def weight_by_recency(self, end_time: int) -> Examples:
        """Assign weights that rise linearly in time, from 0.5 for the oldest session to 1 for the newest."""
        age = np.maximum(end_time - self.sessions.end_time[self.session_indices], 0)
        return replace(self, weights=(1 - 0.5 * age / age.max(initial=1)).astype(np.float32))
