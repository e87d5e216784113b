"""Tables of views (session_id, item_id, date) and of candidates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import VIEW, Sessions
from sessionrank.readers.dates import read_dates
from sessionrank.readers.tables import Source, read_table


@dataclass(frozen=True)
class RawInteractions:
    """Rows as read. Item indices refer to `item_ids`; `to_sessions` maps them to a model's catalogue."""

    session_ids: IdMap
    session_indices: np.ndarray
    item_ids: IdMap
    item_indices: np.ndarray
    timestamps: np.ndarray | None
    id_types: Mapping[str, str] = field(default_factory=dict)  # by column, where the source had types

    @classmethod
    def read(cls, source: Source, require_dates: bool = False) -> RawInteractions:
        required = ["session_id", "item_id", *["date"] * require_dates]
        table = read_table(source, required, ["date"])
        timestamps = read_dates(table, "date") if "date" in table.columns else None
        return cls(
            *IdMap.encode(table.get_ids("session_id")), *IdMap.encode(table.get_ids("item_id")), timestamps
        )

    def to_sessions(self, items: IdMap, end_time: int, interval: int) -> Sessions:
        """Group the rows. Undated views end at `end_time`, `interval` milliseconds apart.

        Items outside `items` are UNKNOWN.
        """
        sessions = Sessions.from_events(
            len(self.session_ids),
            self.session_indices,
            items.match(self.item_ids.ids)[self.item_indices],
            np.full(len(self.item_indices), end_time) if self.timestamps is None else self.timestamps,
            np.full(len(self.item_indices), VIEW, np.uint8),
        )
        return sessions.assign_regular_timestamps(end_time, interval) if self.timestamps is None else sessions


def read_candidates(source: Source, known: IdMap | None = None) -> IdMap:
    return IdMap.from_columns(read_table(source, ["item_id"]).get_ids("item_id", known))
