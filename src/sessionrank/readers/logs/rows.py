"""Decoding the text columns of a log to arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import PURCHASE
from sessionrank.errors import DataError
from sessionrank.readers.dates import parse_numbers
from sessionrank.readers.logs.columns import map_columns, open_log
from sessionrank.readers.logs.event_types import (
    SKIPPED,
    EventTypes,
    check_purchase_option,
    compute_skipped_mask,
    read_event_types,
)
from sessionrank.readers.logs.options import NONE, LogOptions, format_options
from sessionrank.readers.logs.session_ids import read_session_ids
from sessionrank.readers.logs.times import Times, compute_null_time_mask, read_times
from sessionrank.readers.tables import Source, SourceTable, Table

# In sessions to predict, these column names break a tie.
_PREFERRED_COLUMNS = {"session": "session_id", "item": "item_id", "time": "date"}


@dataclass(frozen=True)
class UnusedColumns:
    """The text of a log, kept only if it has columns that are not decoded."""

    source_table: SourceTable
    column_indices: list[int]
    role_column_indices: Mapping[str, int]
    is_purchase: np.ndarray  # [source rows]


@dataclass(frozen=True)
class LogMetadata:
    options: LogOptions  # with a model's saved options as defaults
    column_names: Mapping[str, str]  # by role
    required_columns: list[str]  # the names that a later log needs for `options` to apply to it
    id_types: Mapping[str, str]  # of "session_id" and "item_id" in the source
    skipped_groups: pa.ChunkedArray  # in sessions to predict: groups that have only skipped rows
    unused_columns: UnusedColumns | None
    descriptions: dict[str, str]  # how the log was interpreted
    notes: list[str]
    dropped_rows: dict[str, int]  # by reason


@dataclass(frozen=True)
class LogRows:
    table: Table  # without its columns: it only locates rows
    indices: np.ndarray  # [events], the table rows that are not skipped; reversed if ties are
    groups: IdMap  # the ids in the session column, or else in the user column
    group_indices: np.ndarray  # [events]
    items: IdMap
    item_indices: np.ndarray  # [events]
    times: Times  # [table rows]
    sequence: np.ndarray | None  # [table rows]
    event_types: EventTypes  # [table rows]
    metadata: LogMetadata

    @classmethod
    def read(
        cls,
        source: Source,
        options: LogOptions,
        schema: Mapping[str, Any],
        is_training: bool,
        known_items: IdMap | None,
    ) -> LogRows:
        """Read `source`. A row with no item or group id is dropped if `is_training`, else an error."""
        source_table, options = open_log(source, options, schema)
        columns = map_columns(source_table, options, {} if is_training else _PREFERRED_COLUMNS)
        group_role = "session" if "session" in columns else "user"
        used = {role: index for role, index in columns.items() if role != "user" or group_role == "user"}
        is_skipped = np.zeros(len(source_table.body), bool)
        if not is_training and "event" in columns:  # a skipped event, such as a search, may have no item
            is_skipped = compute_skipped_mask(source_table.get_text(columns["event"]), options)
        required = {role: index for role, index in used.items() if role != "order"}
        table = source_table.select_columns(
            required, [group_role, "item"], not is_training, is_training, ~is_skipped
        )
        notes = [table.dropped_message] if table.dropped_message else []
        dropped_rows = {"repeated_header": len(source_table.repeated_headers)}
        dropped_rows["incomplete"] = len(table.row_mask) - len(table)
        if is_training and (is_null := compute_null_time_mask(table, options)).any():
            dropped_rows["placeholder_time"] = null_count = int(is_null.sum())
            first_location = table.format_row_location(int(is_null.argmax()))
            notes.append(
                f"rows dropped for a placeholder time, such as 0: {null_count:,} (first: {first_location})"
            )
            table = _filter_rows(table, ~is_null)

        event_types, times = read_event_types(table, options), read_times(table, options)
        if is_training and not schema:  # a later export for a model may have no purchases
            check_purchase_option(event_types, options, source_table.name)
        if group_role == "session" and len(table):
            group_ids = read_session_ids(source_table, table, columns, times, options, is_training)
        else:
            group_ids = table.get_ids(group_role)
        item_ids, sequence = (
            table.get_ids("item", known_items),
            _read_sequence(source_table, table, columns, options),
        )
        canonical_types = event_types.canonical_types[event_types.indices]
        indices = np.flatnonzero(canonical_types != SKIPPED)
        dropped_rows["skipped_event_type"] = len(table) - len(indices)
        if is_training and not len(indices):
            raise DataError(
                f"{source_table.name} has no view and no purchase. Its events are {event_types.describe()}."
            )
        if is_reversed := sequence is None and _has_reversed_ties(source_table, group_ids, times, options):
            indices, times = (
                indices[::-1].copy(),
                times._replace(description=f"{times.description}; newest first"),
            )
        if is_reversed or len(indices) < len(table):
            group_ids, item_ids = group_ids.take(indices), item_ids.take(indices)

        unused_columns = None
        if column_indices := list(source_table.get_unused_columns(used.values())):
            is_purchase = np.zeros(len(table.row_mask), bool)
            is_purchase[table.row_mask] = canonical_types == PURCHASE
            unused_columns = UnusedColumns(source_table, column_indices, columns, is_purchase)
        metadata = LogMetadata(
            options=options,
            column_names={role: source_table.header[index] for role, index in columns.items()},
            required_columns=[source_table.header[index] for index in required.values()],
            id_types={"session_id": table.id_types[group_role], "item_id": table.id_types["item"]},
            skipped_groups=_read_skipped_groups(source_table, columns[group_role], is_skipped),
            unused_columns=unused_columns,
            descriptions={"columns": _describe_columns(source_table, used)},
            notes=notes,
            dropped_rows={reason: row_count for reason, row_count in dropped_rows.items() if row_count},
        )
        encoded_ids = *IdMap.encode(group_ids), *IdMap.encode(item_ids)
        return cls(replace(table, columns={}), indices, *encoded_ids, times, sequence, event_types, metadata)

    def iter_other_columns(self) -> Iterator[pa.ChunkedArray]:
        """Yield the columns other than group, item and time, without a DataFrame's exported row index."""
        yield pa.chunked_array([self.event_types.indices])
        if self.sequence is not None:
            yield pa.chunked_array([self.sequence])
        if unused := self.metadata.unused_columns:
            for index in unused.column_indices:
                name = unused.source_table.header[index]
                if name != "index" and not name.startswith("Unnamed: "):
                    yield unused.source_table.get_text(index).filter(self.table.row_mask)


def _filter_rows(table: Table, mask: np.ndarray) -> Table:
    row_mask = table.row_mask.copy()
    row_mask[table.row_mask] = mask
    return replace(
        table, columns={role: cells.filter(mask) for role, cells in table.columns.items()}, row_mask=row_mask
    )


def _read_skipped_groups(
    source_table: SourceTable, column_index: int, is_skipped: np.ndarray
) -> pa.ChunkedArray:
    """Return the normalized ids of the groups whose rows are all in the mask `is_skipped`."""
    if not is_skipped.any():
        return pa.chunked_array([], pa.string())
    has_group = pc.not_equal(source_table.get_text(column_index), "").to_numpy()
    table = source_table.select_columns(
        {"group": column_index}, ["group"], allow_empty=True, row_filter=has_group
    )
    group_ids, is_skipped = table.get_ids("group"), is_skipped[table.row_mask]
    skipped_ids = group_ids.filter(is_skipped)
    return skipped_ids.filter(pc.invert(pc.is_in(skipped_ids, pc.unique(group_ids.filter(~is_skipped)))))


def _read_sequence(
    source_table: SourceTable, table: Table, columns: Mapping[str, int], options: LogOptions
) -> np.ndarray | None:
    """Return the order column as numbers, or None. Rows without a number follow those with one."""
    if "order" not in columns or not len(table):
        return None
    text = source_table.get_text(columns["order"]).filter(table.row_mask)
    if (numbers := parse_numbers(text)) is None:
        numbers = pd.to_numeric(text.to_pandas(), errors="coerce").to_numpy(float, na_value=np.inf)
        if options.order and np.isinf(numbers).all():
            raise DataError(
                f"{source_table.name}: the order column '{options.order}' holds no numbers. Name a column of "
                f"sequence numbers, or add {format_options('order', NONE)}."
            )
    return numbers


def _has_reversed_ties(
    source_table: SourceTable, group_ids: pa.ChunkedArray, times: Times, options: LogOptions
) -> bool:
    """In a log sorted newest first, tied rows are reversed too, unless it was sorted by date only."""
    if options.ties != "auto":
        return options.ties == "reversed"
    timestamps = times.values
    if not (
        times.has_timestamps
        and len(timestamps)
        and timestamps[0] > timestamps[-1]
        and (timestamps[1:] <= timestamps[:-1]).all()
    ):
        return False
    group_indices = IdMap.encode(group_ids)[1]
    order = np.argsort(group_indices, kind="stable")
    is_tied = (np.diff(timestamps[order]) == 0)[np.diff(group_indices[order]) == 0]
    if 2 * is_tied.sum() > len(is_tied):
        raise DataError(
            f"{source_table.name} runs newest first, and most rows of a session share their time, so "
            f"their order is ambiguous. Add {format_options('ties', 'as-listed', 'reversed')}."
        )
    return True


def _describe_columns(source_table: SourceTable, columns: Mapping[str, int]) -> str:
    unused = source_table.get_unused_columns(columns.values()).values()
    used = ", ".join(f"{role}={source_table.header[index].strip()}" for role, index in columns.items())
    return used + (f"; no role: {', '.join(unused)}" if unused else "")
