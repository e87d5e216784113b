"""Named text columns from a file, a directory or a frame. Every table is read through this module."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.ids import TEXT, IdMap, normalize_ids
from sessionrank.errors import DataError
from sessionrank.readers.formats.frames import ArrowStream, get_integer_dtypes, is_frame, read_frame
from sessionrank.readers.formats.headers import ExpectedColumns, find_columns
from sessionrank.readers.formats.text import convert_to_text
from sessionrank.readers.raw_tables import (
    RowRange,
    build_raw_table,
    locate_row,
    read_path,
    report_read_errors,
)
from sessionrank.readers.sql import report_out_of_memory
from sessionrank.runtime.progress import log

if TYPE_CHECKING:
    import pandas as pd

type Source = str | Path | pd.DataFrame | ArrowStream

# What databases and analytics exports write for a missing value. "NA", "0" and "None" can be real ids.
NULL_PLACEHOLDERS = ("NULL", "null", "\\N", "(not set)")
_SAMPLE_ROW_COUNT = 200  # from which a column's content is inferred
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}  # by the width of the float type


@dataclass(frozen=True)
class Table:
    """Trimmed text columns, with no empty cell."""

    name: str
    columns: dict[str, pa.ChunkedArray]
    row_ranges: Sequence[RowRange]
    row_mask: np.ndarray  # a mask of the source's rows that `columns` hold
    dropped_message: str  # the number of dropped rows for each reason, as a message
    id_types: dict[str, str]  # of each column: TEXT, or the integer type in which the source holds it
    float_types: Mapping[str, pa.DataType]  # of the columns that the source holds as floats
    is_escaped: bool

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def format_row_location(self, row: int) -> str:
        """Return the file name and row number of `row`, for a message."""
        name, row_number = locate_row(self.row_ranges, np.flatnonzero(self.row_mask)[row])
        return f"{name}, row {row_number}"

    def get_ids(self, column: str, known: IdMap | None = None) -> pa.ChunkedArray:
        """Return `column` as normalised ids. An id in `known` keeps its spelling."""
        if column in self.float_types:
            self._validate_float_ids(column)
        return normalize_ids(
            self.columns[column], self.format_row_location, is_escaped=self.is_escaped, known=known
        )

    def _validate_float_ids(self, column: str) -> None:
        import pandas as pd

        bit_width, values = self.float_types[column].bit_width, self.columns[column]
        exponent, distinct = _SIGNIFICAND_BITS[bit_width], pc.unique(values)
        is_inexact = np.abs(pd.to_numeric(distinct.to_pylist(), errors="coerce")) >= 2**exponent
        if is_inexact.any():
            value = distinct[int(is_inexact.argmax())]
            raise DataError(
                f"{self.format_row_location(pc.index(values, value).as_py())}: the id {value} is stored as "
                f"float{bit_width}, which rounds ids from 2^{exponent}, so distinct ids may have merged. "
                "Export or read the column as text or integers."
            )


def get_source_name(source: Source) -> str:
    """Return the name of `source` for messages. Raises DataError unless it is a path or a frame."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if not is_frame(source):
        type_name = type(source).__name__
        hint = " Call its collect() first." if type_name == "LazyFrame" else ""
        raise DataError(f"Expected a file's path or a DataFrame, not a {type_name}.{hint}")
    return "the DataFrame"


@dataclass(frozen=True)
class SourceTable:
    """A source's header and all its rows, before any column is selected."""

    name: str
    header: list[str]
    body: pa.Table
    row_ranges: Sequence[RowRange]
    integer_types: Mapping[int, str]  # of the columns that the source holds as integers
    float_types: Mapping[int, pa.DataType]  # of the columns that the source holds as floats
    repeated_headers: Sequence[tuple[str, int]]  # the file name and row number of each; not in `body`
    is_escaped: bool  # a text file, in which formulas may have an apostrophe prefix
    _text_cache: dict[int, pa.ChunkedArray] = field(default_factory=dict, init=False, repr=False)

    def find_columns(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the columns with any of `names`, ignoring case, spacing and punctuation."""
        return find_columns(self.header, names)

    def get_unused_columns(self, used: Collection[int]) -> dict[int, str]:
        """Return the names of the columns that are not in `used`, by index."""
        return {index: name.strip() for index, name in enumerate(self.header) if name and index not in used}

    def get_text(self, column_index: int, row_count: int | None = None) -> pa.ChunkedArray:
        """Return the first `row_count` cells (default: all) of a column, trimmed. A null is empty."""
        if column_index in self._text_cache:
            return self._text_cache[column_index][:row_count]
        with report_out_of_memory(self.name):
            cells = convert_to_text(self.body.column(column_index)[:row_count])
        if row_count is None:
            self._text_cache[column_index] = cells
        return cells

    def matches_pattern(self, column_index: int, pattern: str) -> bool:
        """Return whether the non-empty cells at the top of column `column_index` all match `pattern`."""
        cells = [cell for cell in self.get_text(column_index, _SAMPLE_ROW_COUNT).to_pylist() if cell]
        return bool(cells) and all(re.match(pattern, cell) for cell in cells)

    def select_columns(
        self,
        columns: Mapping[str, int],
        required: Sequence[str],
        allow_empty: bool = False,
        drop_incomplete: bool = False,
        row_filter: np.ndarray | bool = True,
    ) -> Table:
        """Select `columns` (name to index) in the rows of the mask `row_filter`.

        A column that is not `required` is omitted if all its cells are empty. Any other empty cell is an
        error, but `drop_incomplete` drops the rows in which a required column is empty or a placeholder.
        """
        with report_out_of_memory(self.name):
            cells = {column: self.get_text(index) for column, index in columns.items()}
            filled_masks = {column: pc.not_equal(values, "").to_numpy() for column, values in cells.items()}
            present_columns = [column for column in cells if column in required or filled_masks[column].any()]
            is_filled = np.logical_or.reduce(list(filled_masks.values()))
            row_mask, messages = is_filled & row_filter, []
            if self.repeated_headers:
                header_count, location = (
                    len(self.repeated_headers),
                    self._format_location(*self.repeated_headers[0]),
                )
                messages.append(
                    f"rows dropped for repeating the header: {header_count:,} (first: {location})"
                )
            if (empty_rows := np.flatnonzero(~is_filled & row_filter)).size:
                messages.append(self._format_dropped_rows("having no value in any used column", empty_rows))
            for column in sorted(present_columns, key=lambda column: column not in required):
                header_name = self.header[columns[column]].strip()
                can_drop = drop_incomplete and column in required
                if (rows := np.flatnonzero(row_mask & ~filled_masks[column])).size:
                    if not can_drop or rows.size == row_mask.sum():
                        self._raise_missing_value(cells, rows, f"'{header_name}' is empty")
                    row_mask[rows] = False
                    messages.append(self._format_dropped_rows(f"an empty '{header_name}'", rows))
                if can_drop and (rows := np.flatnonzero(row_mask & _find_placeholders(cells[column]))).size:
                    placeholder = cells[column][rows[0]].as_py()
                    if rows.size == row_mask.sum():
                        self._raise_missing_value(cells, rows, f"'{header_name}' is {placeholder}")
                    row_mask[rows] = False
                    messages.append(
                        self._format_dropped_rows(f"a missing '{header_name}', such as {placeholder}", rows)
                    )
            if not row_mask.any() and not allow_empty:
                raise DataError(f"{self.name} has a header but no rows. Export it again.")
            selected = {
                name: cells[name] if row_mask.all() else cells[name].filter(row_mask)
                for name in present_columns
            }
        id_types = {name: self.integer_types.get(columns[name], TEXT) for name in present_columns}
        float_types = {
            name: self.float_types[columns[name]]
            for name in present_columns
            if columns[name] in self.float_types
        }
        return Table(
            self.name,
            selected,
            self.row_ranges,
            row_mask,
            "; ".join(messages),
            id_types,
            float_types,
            self.is_escaped,
        )

    def _format_location(self, name: str, row_number: int) -> str:
        return f"row {row_number}" if name == self.name else f"{name}, row {row_number}"

    def _format_dropped_rows(self, reason: str, rows: np.ndarray) -> str:
        location = self._format_location(*locate_row(self.row_ranges, rows[0]))
        return f"rows dropped for {reason}: {rows.size:,} (first: {location})"

    def _raise_missing_value(
        self, cells: Mapping[str, pa.ChunkedArray], rows: np.ndarray, problem: str
    ) -> None:
        name, row_number = locate_row(self.row_ranges, rows[0])
        row_text = ",".join(values[rows[0]].as_py() for values in cells.values())
        raise DataError(
            f"{name}, row {row_number} ({row_text}): {problem}, in {rows.size:,} of its rows. "
            "Fill it in or remove those rows."
        )


def _find_placeholders(cells: pa.ChunkedArray) -> np.ndarray:
    return pc.is_in(cells, pa.array(NULL_PLACEHOLDERS)).to_numpy()


def clear_placeholders(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `cells` with each of NULL_PLACEHOLDERS replaced by an empty string."""
    is_placeholder = _find_placeholders(cells)
    return pc.if_else(is_placeholder, "", cells) if is_placeholder.any() else cells


def open_source_table(
    source: Source, expected_columns: ExpectedColumns, names: Sequence[str] = ()
) -> SourceTable:
    """Read `source`. The header of a text file is the row that matches most `expected_columns`.

    `names` are the header of a source that has none.
    """
    name = get_source_name(source)
    if isinstance(source, str | os.PathLike):
        if not name:
            raise DataError("The path is empty. Name a file or a directory.")
        raw_table = read_path(Path(source), name, expected_columns, names)
        if not raw_table.body.num_columns:
            raise DataError(f"{name} is empty. Export it again.")
    else:
        with report_read_errors(name, is_file=False):
            raw_table = build_raw_table(read_frame(source), name, expected_columns, names)
    body, pandas_dtypes = raw_table.body, get_integer_dtypes(source)
    integer_types = {
        index: pandas_dtypes.get(column.name, str(column.type))
        for index, column in enumerate(body.schema)
        if pa.types.is_integer(column.type)
    }
    return SourceTable(
        name,
        body.column_names,
        body,
        raw_table.row_ranges,
        integer_types,
        raw_table.float_types,
        raw_table.repeated_headers,
        raw_table.is_escaped,
    )


def read_table(source: Source, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read the `required` columns of `source`, and those of `optional` that it has."""
    source_table, columns = open_source_table(source, [[column] for column in required]), {}
    for column in (*required, *optional):
        indices = source_table.find_columns([column])
        if not indices and column in required:
            raise DataError(
                f"{source_table.name} has no column '{column}'. It needs a header with "
                f"{', '.join(required)}; it has: {', '.join(filter(None, source_table.header))}."
            )
        if len(indices) > 1:
            raise DataError(f"{source_table.name} has {len(indices)} columns named '{column}'. Keep one.")
        if indices:
            columns[column] = indices[0]
    if (table := source_table.select_columns(columns, required)).dropped_message:
        log.warning(f"Note: {table.name}: {table.dropped_message}")
    return table
