"""Sessions as flat event arrays with offsets."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.time import DAY
from sessionrank.kernels.compiler import compiled
from sessionrank.kernels.ragged import compute_lengths, compute_offsets, compute_row_indices, expand_spans

VIEW, PURCHASE = 0, 1
_UNDATED_DAYS = 24


@dataclass(frozen=True)
class Sessions:
    """Session s is events offsets[s] to offsets[s + 1], oldest first. It may be empty."""

    offsets: np.ndarray  # int64 [sessions + 1]
    item_indices: np.ndarray  # int32 [events], an index into the catalogue
    timestamps: np.ndarray  # int64 [events], milliseconds since 1970
    event_types: np.ndarray  # uint8 [events], VIEW or PURCHASE

    @classmethod
    def from_events(
        cls,
        session_count: int,
        session_indices: np.ndarray,
        item_indices: np.ndarray,
        timestamps: np.ndarray,
        event_types: np.ndarray,
    ) -> Sessions:
        """Group events given in any order. Events with equal timestamps keep their order."""
        keys = pa.table({"session": session_indices, "time": timestamps})
        order = pc.sort_indices(keys, [("session", "ascending"), ("time", "ascending")]).to_numpy()
        return cls(
            compute_offsets(np.bincount(session_indices, minlength=session_count)),
            item_indices[order],
            timestamps[order],
            event_types[order],
        )

    @classmethod
    def from_items(cls, item_indices: np.ndarray) -> Sessions:
        """Build one undated session that views `item_indices`."""
        return cls(
            np.array([0, len(item_indices)]),
            item_indices,
            np.zeros(len(item_indices), np.int64),
            np.full(len(item_indices), VIEW, np.uint8),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return compute_lengths(self.offsets)

    @property
    def last_event_indices(self) -> np.ndarray:
        return self.offsets[1:] - 1

    @property
    def start_time(self) -> np.ndarray:
        """The timestamp of each session's first event. No session may be empty."""
        return self.timestamps[self.offsets[:-1]]

    @property
    def end_time(self) -> np.ndarray:
        """The timestamp of each session's last event. No session may be empty."""
        return self.timestamps[self.last_event_indices]

    @property
    def session_indices(self) -> np.ndarray:
        return compute_row_indices(self.offsets)

    @property
    def positions(self) -> np.ndarray:
        """Each event's zero-based position in its session."""
        return np.arange(len(self.item_indices)) - np.repeat(self.offsets[:-1], self.lengths)

    @property
    def positions_from_end(self) -> np.ndarray:
        return np.repeat(self.last_event_indices, self.lengths) - np.arange(len(self.item_indices))

    def take(
        self, rows: np.ndarray, lengths: np.ndarray | None = None, skip: np.ndarray | int = 0
    ) -> Sessions:
        """Return the sessions at `rows`, each sliced to [skip, skip + lengths) if those are given."""
        starts = self.offsets[rows] + skip
        offsets, events = expand_spans(
            starts, self.offsets[rows + 1] - starts if lengths is None else lengths
        )
        return Sessions(offsets, self.item_indices[events], self.timestamps[events], self.event_types[events])

    def slice(self, start: int, stop: int | None = None) -> Sessions:
        """Return the sessions [start, stop), sharing the event arrays."""
        offsets = self.offsets[start : None if stop is None else stop + 1]
        events = np.s_[offsets[0] : offsets[-1]]
        return Sessions(
            offsets - offsets[0], self.item_indices[events], self.timestamps[events], self.event_types[events]
        )

    def iter_batch_slices(self, max_sessions: int, max_events: int) -> Iterator[builtins.slice]:
        """Yield batch slices that cover all sessions. A session over `max_events` is a separate batch."""
        start = 0
        while start < len(self):
            event_limit_stop = np.searchsorted(self.offsets, self.offsets[start] + max_events, "right") - 1
            stop = max(start + 1, min(start + max_sessions, int(event_limit_stop)))
            yield slice(start, stop)
            start = stop

    def filter_events(self, event_mask: np.ndarray) -> Sessions:
        """Return the same sessions, with only the events in the mask `event_mask`."""
        return Sessions(
            compute_offsets(event_mask)[self.offsets],
            self.item_indices[event_mask],
            self.timestamps[event_mask],
            self.event_types[event_mask],
        )

    def assign_regular_timestamps(self, end_time: int, interval: int) -> Sessions:
        """Assign timestamps `interval` milliseconds apart, with each session's last event at `end_time`."""
        return replace(self, timestamps=end_time - interval * self.positions_from_end)

    def assign_synthetic_timestamps(self) -> Sessions:
        """Assign synthetic timestamps evenly over _UNDATED_DAYS, so that day counts select fractions."""
        end_time = DAY + (np.arange(len(self)) * (_UNDATED_DAYS * DAY / len(self))).astype(np.int64)
        return replace(self, timestamps=np.repeat(end_time, self.lengths) - self.positions_from_end)

    def concatenate(self, other: Sessions) -> Sessions:
        events = (
            np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("item_indices", "timestamps", "event_types")
        )
        return Sessions(np.concatenate([self.offsets, self.offsets[-1] + other.offsets[1:]]), *events)

    def select_views(self) -> Sessions:
        return self.filter_events(self.event_types == VIEW)

    def count_purchases_after_view(self) -> int:
        return int(_count_purchases_after_view(self.offsets, self.event_types))

    def compute_repeat_mask(self) -> np.ndarray:
        """Return a mask of the events whose item was viewed earlier in the session."""
        return _compute_repeat_mask(
            self.offsets, self.item_indices, self.event_types, int(self.item_indices.max(initial=0)) + 1
        )


@compiled
def _count_purchases_after_view(offsets: np.ndarray, event_types: np.ndarray) -> int:
    purchase_count = 0
    for session in range(len(offsets) - 1):
        has_view = False
        for event in range(offsets[session], offsets[session + 1]):
            has_view |= event_types[event] == VIEW
            purchase_count += has_view and event_types[event] == PURCHASE
    return purchase_count


@compiled
def _compute_repeat_mask(
    offsets: np.ndarray, item_indices: np.ndarray, event_types: np.ndarray, item_count: int
) -> np.ndarray:
    is_repeat = np.empty(len(item_indices), np.bool_)
    last_view_session = np.full(item_count, -1, np.int64)
    for session in range(len(offsets) - 1):
        for event in range(offsets[session], offsets[session + 1]):
            is_repeat[event] = last_view_session[item_indices[event]] == session
            if event_types[event] == VIEW:
                last_view_session[item_indices[event]] = session
    return is_repeat
