"""Grouping the rows of a log into sessions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import PURCHASE, Sessions
from sessionrank.data.time import MINUTE
from sessionrank.kernels.compiler import compiled
from sessionrank.kernels.ragged import compute_offsets, group_by_key
from sessionrank.readers.logs.duplicates import find_duplicates
from sessionrank.readers.logs.event_types import CART
from sessionrank.readers.logs.funnel import infer_funnel_types
from sessionrank.readers.logs.options import LogOptions
from sessionrank.readers.logs.rows import LogMetadata, LogRows
from sessionrank.readers.tables import Source


@dataclass(frozen=True)
class Events:
    sessions: Sessions  # may hold CART events; by their groups' first appearance, then by time
    group_indices: np.ndarray  # [sessions]
    groups: IdMap  # the ids in the session column, or else in the user column
    items: IdMap
    last_rows: np.ndarray  # [sessions], the highest row index of each
    has_timestamps: bool
    schema: dict[str, Any]  # for `Dataset.source_schema`
    metadata: LogMetadata

    @classmethod
    def read(
        cls,
        source: Source,
        options: LogOptions,
        schema: Mapping[str, Any],
        is_training: bool,
        known_items: IdMap | None = None,
    ) -> Events:
        rows = LogRows.read(source, options, schema, is_training, known_items)
        pa.default_memory_pool().release_unused()  # the text is several times larger than the arrays
        metadata, event_types = rows.metadata, rows.event_types
        options, has_timestamps = metadata.options, rows.times.has_timestamps
        sessions, row_indices = _group_events(rows)
        if has_timestamps:
            sessions, row_indices = _drop_duplicates(sessions, row_indices, rows)

        group_indices = np.arange(len(rows.groups))
        if "session" in metadata.column_names:
            grouping = "from the session column"
        elif has_timestamps:
            grouping = f"a user's events, split at gaps of over {options.gap:g} minutes"
            sessions, group_indices = _split_by_timeout(sessions, options.gap * MINUTE)
        else:
            grouping = "one for each user, as there are no times to split by"

        saved_options, type_indices = options.dump_persistent(), event_types.indices[row_indices]
        if is_training and (
            inferred := infer_funnel_types(sessions, type_indices, event_types.names, options)
        ):
            event_types.canonical_types[inferred] = CART
            sessions = replace(sessions, event_types=event_types.canonical_types[type_indices])
            # Saved with the model, because a short later log may not suffice to infer them again.
            saved_options["cart"] = [*options.cart, *(event_types.names[index] for index in inferred)]
        metadata.descriptions.update(
            events=event_types.describe(), times=rows.times.description, sessions=grouping
        )
        last_rows = np.maximum.reduceat(row_indices, sessions.offsets[:-1])
        schema = {"columns": metadata.required_columns, "options": saved_options}
        return cls(
            sessions, group_indices, rows.groups, rows.items, last_rows, has_timestamps, schema, metadata
        )

    def build_session_ids(self) -> pa.Array:
        """Return the groups' ids, numbered as "id #1" if a group has several sessions."""
        group_indices = self.group_indices
        if len(group_indices) == len(self.groups):
            return self.groups.ids
        numbers = pa.array(
            np.arange(len(group_indices)) - compute_offsets(np.bincount(group_indices))[group_indices] + 1
        )
        return pc.binary_join_element_wise(
            self.groups.ids.take(group_indices), numbers.cast(pa.string()), " #"
        )


def _group_events(rows: LogRows) -> tuple[Sessions, np.ndarray]:
    """Return the events of each group (session or user id), oldest first, and the table row of each event."""
    canonical_types = rows.event_types.canonical_types[rows.event_types.indices]
    offsets, order = group_by_key(rows.group_indices, len(rows.groups))
    # Without sequence numbers, purchases follow views of the same timestamp.
    tie_breaker = canonical_types == PURCHASE if rows.sequence is None else rows.sequence
    _sort_groups(offsets, order, rows.indices, rows.times.values, tie_breaker)
    row_indices, item_indices = rows.indices[order], rows.item_indices[order]
    del order
    return Sessions(
        offsets, item_indices, rows.times.values[row_indices], canonical_types[row_indices]
    ), row_indices


def _drop_duplicates(
    sessions: Sessions, row_indices: np.ndarray, rows: LogRows
) -> tuple[Sessions, np.ndarray]:
    """Return `sessions` and `row_indices` without duplicated rows, which `rows.metadata` then counts."""
    duplicates = find_duplicates(sessions, row_indices, rows.iter_other_columns())
    if not (duplicate_count := len(duplicates)):
        return sessions, row_indices
    first_location = rows.table.format_row_location(int(row_indices[duplicates].min()))
    rows.metadata.notes.append(
        f"rows dropped as identical to another row: {duplicate_count:,} (first: {first_location})"
    )
    rows.metadata.dropped_rows["duplicate"] = duplicate_count
    is_kept = np.ones(len(row_indices), bool)
    is_kept[duplicates] = False
    return sessions.filter_events(is_kept), row_indices[is_kept]


@compiled
def _sort_groups(
    offsets: np.ndarray, order: np.ndarray, rows: np.ndarray, timestamps: np.ndarray, tie_breaker: np.ndarray
) -> None:
    """Sort each group of `order` in place and stably, by `timestamps` and `tie_breaker` at rows[order]."""
    for group in range(len(offsets) - 1):
        indices = order[offsets[group] : offsets[group + 1]]
        for position in range(1, len(indices)):
            left, right = rows[indices[position - 1]], rows[indices[position]]
            if (timestamps[left], tie_breaker[left]) > (timestamps[right], tie_breaker[right]):
                indices[:] = indices[np.argsort(tie_breaker[rows[indices]], kind="mergesort")]
                indices[:] = indices[np.argsort(timestamps[rows[indices]], kind="mergesort")]
                break


def _split_by_timeout(user_events: Sessions, timeout: float) -> tuple[Sessions, np.ndarray]:
    """Return the sessions, and the index of each one's user."""
    is_start = np.diff(user_events.timestamps, prepend=0) > timeout
    is_start[user_events.offsets[:-1]] = True
    starts = np.flatnonzero(is_start)
    sessions = replace(user_events, offsets=np.append(starts, len(is_start)))
    return sessions, user_events.session_indices[starts]
