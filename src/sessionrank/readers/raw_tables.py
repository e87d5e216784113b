"""Reading a file, directory or frame as one flat table, with the source location of each row."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.errors import DataError, InputError
from sessionrank.readers.formats import get_format_reader
from sessionrank.readers.formats.directory import extract_archive, is_archive, list_files, parse_partitions
from sessionrank.readers.formats.frames import resolve_unnamed_index
from sessionrank.readers.formats.headers import (
    MAX_HEADER_ROW,
    RECBOLE_TYPE_SUFFIX,
    ExpectedColumns,
    find_columns,
    get_grid_rows,
    is_grid,
    normalize_column_name,
    score_headers,
)
from sessionrank.readers.formats.nested import flatten_table
from sessionrank.readers.formats.roles import have_different_roles
from sessionrank.readers.formats.text import convert_to_text, get_value_type
from sessionrank.readers.sql import report_out_of_memory
from sessionrank.runtime.progress import log


@dataclass(frozen=True)
class RowRange:
    """The consecutive rows that came from one file or frame."""

    name: str
    row_count: int
    first_row: int  # the number in the source of the row after the header
    source_indices: np.ndarray | None = None  # relative to `first_row`; None if no row was added or removed


def locate_row(row_ranges: Sequence[RowRange], index: int) -> tuple[str, int]:
    """Return the source's name and row number of row `index` of the concatenated `row_ranges`."""
    for row_range in row_ranges:
        if index < row_range.row_count:
            offset = index if row_range.source_indices is None else row_range.source_indices[index]
            return row_range.name, row_range.first_row + int(offset)
        index -= row_range.row_count
    raise IndexError(index)


@dataclass(frozen=True)
class RawTable:
    body: pa.Table  # an unnamed column has the name ""
    row_ranges: Sequence[RowRange]
    repeated_headers: Sequence[tuple[str, int]] = ()  # the name and row number of each that was dropped
    float_types: Mapping[int, pa.DataType] = field(default_factory=dict)  # by column index
    is_escaped: bool = False  # a text file, in which formulas may have an apostrophe prefix


def read_path(path: Path, name: str, expected_columns: ExpectedColumns, names: Sequence[str]) -> RawTable:
    """Read a file, an archive or a directory. `name` is for messages; `names` replace the header."""
    with report_read_errors(name, is_file=True):
        if path.is_dir():
            return _read_directory(path, name, expected_columns, names)
        if not path.is_file():
            raise DataError(f"{name} is {'not a regular file' if path.exists() else 'missing'}.")
        if is_archive(path):
            with extract_archive(path) as directory:
                return _read_directory(directory, name, expected_columns, names)
        return build_raw_table(get_format_reader(path)(path, expected_columns), name, expected_columns, names)


def build_raw_table(
    table: pa.Table, name: str, expected_columns: ExpectedColumns, names: Sequence[str]
) -> RawTable:
    """Resolve the header and the nested columns of what a format reader returned."""
    first_row, source_indices, repeated_headers = 1, None, []
    if not (has_no_schema := is_grid(table)):
        table = resolve_unnamed_index(table)
    elif table.num_columns and not names:
        table, first_row = _extract_header(table, name, expected_columns)
        if header_indices := _find_repeated_headers(table, name, first_row):
            row_mask = np.ones(len(table), bool)
            row_mask[header_indices] = False
            table, source_indices = table.filter(row_mask), np.flatnonzero(row_mask)
            repeated_headers = [(name, first_row + index) for index in header_indices]
        table = _apply_recbole_types(table)
    if names and table.num_columns:
        if (unnamed_count := table.num_columns - len(names)) < 0:
            raise DataError(f"{name} has fewer columns than the {len(names)} that were named.")
        table = table.rename_columns([*names, *[""] * unnamed_count])
    if has_no_schema:
        _validate_cell_counts(table, RowRange(name, len(table), first_row, source_indices))
    table, parent_indices = flatten_table(
        table, expected_columns, lambda row: f"{name}, row {first_row + row}"
    )
    if parent_indices is not None:
        source_indices = parent_indices if source_indices is None else source_indices[parent_indices]
    value_types = enumerate(map(get_value_type, table.schema.types))
    float_types = {index: data_type for index, data_type in value_types if pa.types.is_floating(data_type)}
    return RawTable(
        table,
        [RowRange(name, len(table), first_row, source_indices)],
        repeated_headers,
        float_types,
        has_no_schema,
    )


@contextmanager
def report_read_errors(name: str, is_file: bool) -> Iterator[None]:
    """Turn the errors of the parsing libraries into a DataError that names the source."""
    try:
        with report_out_of_memory(name):
            yield
    except InputError:
        raise
    except (OSError, ValueError, csv.Error, pa.ArrowException) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())[:400].rstrip(".")
        is_corrupt = isinstance(error, pa.ArrowException) or getattr(error, "errno", 0) is None
        hint = " The file may be corrupt: export it again." if is_file and is_corrupt else ""
        raise DataError(f"{name} cannot be read: {cause}.{hint}") from None


def _extract_header(grid: pa.Table, name: str, expected_columns: ExpectedColumns) -> tuple[pa.Table, int]:
    """Return the rows below the header under its names, and the row number of the first."""
    rows = get_grid_rows(grid.slice(0, MAX_HEADER_ROW))
    scores = score_headers(rows, expected_columns)
    header_index = max(range(len(rows)), key=lambda index: (scores[index], any(rows[index])))
    if header_index:
        log.warning(f"Note: {name}: rows skipped above the header: {header_index}")
    return grid.slice(header_index + 1).rename_columns(rows[header_index]), header_index + 2


def _find_repeated_headers(table: pa.Table, name: str, first_row: int) -> list[int]:
    """Return the indices of the header rows that concatenating files has left among the data."""
    header = table.column_names
    keys = [normalize_column_name(cell) for cell in header]
    if not any(keys):
        return []
    # A later file's byte order mark stays in its first cell, so the last named column is searched.
    search_column = table.column(max(index for index, key in enumerate(keys) if key))
    spellings = [
        form for cell in header if cell for form in (cell, cell.upper(), cell.lower(), f"\ufeff{cell}")
    ]
    candidates = np.flatnonzero(pc.is_in(search_column, pa.array(spellings)).to_numpy()).tolist()
    indices = []
    for index in candidates:
        row_keys = [normalize_column_name(column[index].as_py() or "") for column in table.columns]
        if row_keys == keys:
            indices.append(index)
        elif len(set(row_keys) & set(keys) - {""}) > max(1, len(keys) / 2):
            raise DataError(
                f"{name}, row {first_row + index} is a header whose columns differ from the first. "
                "Put the concatenated files in a directory, and name that instead."
            )
    return indices


def _validate_cell_counts(table: pa.Table, row_range: RowRange) -> None:
    """Reject a row with a value beyond the last named column: its other cells may have shifted."""
    named_count = max((index + 1 for index, name in enumerate(table.column_names) if name), default=None)
    for column in table.columns[named_count:] if named_count else ():
        if (index := pc.index(pc.not_equal(convert_to_text(column), ""), True).as_py()) >= 0:
            raise DataError(
                f"{row_range.name}, row {locate_row([row_range], index)[1]} has more cells than the header "
                "has names. Name every column, and quote values that hold the separator."
            )


def _apply_recbole_types(table: pa.Table) -> pa.Table:
    """Strip the types of a `name:type` header. A sequence type holds values separated by spaces."""
    for index, name in enumerate(table.column_names):
        if match := RECBOLE_TYPE_SUFFIX.search(name):
            column = table.column(index)
            values = pc.utf8_split_whitespace(convert_to_text(column)) if match[2] else column
            table = table.set_column(index, name[: match.start()], values)
    return table


def _read_directory(
    directory: Path, name: str, expected_columns: ExpectedColumns, names: Sequence[str]
) -> RawTable:
    paths, skipped = list_files(directory)
    if not paths:
        raise DataError(f"{name} holds no CSV, Parquet, JSON Lines or xlsx file.")
    if skipped:
        log.warning(f"Note: {name}: files of unknown format not read: {len(skipped):,} (first: {skipped[0]})")
    if have_different_roles("/".join(part for part in path.parts if "=" not in part) for path in paths):
        raise DataError(
            f"{name} holds different tables, according to the file names ({', '.join(map(str, paths[:5]))}). "
            "Extract any archive and name one file, or combine them into one log with an event column."
        )
    parts = []
    for path in paths:
        part = read_path(directory / path, f"{name}/{path}", expected_columns, names)
        for key, value in parse_partitions(path).items():
            if part.body.num_columns and not find_columns(part.body.column_names, [key]):
                part = replace(part, body=part.body.append_column(key, pa.repeat(value, len(part.body))))
        parts.append(part)
    return _concatenate_parts([part for part in parts if len(part.body)] or parts[:1], expected_columns)


def _concatenate_parts(parts: list[RawTable], expected_columns: ExpectedColumns) -> RawTable:
    """Align columns by name. A column that is not expected may be absent from some parts."""
    if len(parts) == 1:
        return parts[0]
    part_indices = [_index_columns(part.body.column_names) for part in parts]
    expected_keys = {normalize_column_name(alias) for aliases in expected_columns for alias in aliases} - {""}
    for part, indices in zip(parts, part_indices, strict=True):
        if any(key in expected_keys for key, _ in indices.keys() ^ part_indices[0].keys()):
            first, other = (
                f"{table.row_ranges[0].name} ({', '.join(table.body.column_names)})"
                for table in (parts[0], part)
            )
            raise DataError(f"{first} and {other} have different columns. Name one file, or separate them.")
    header, columns, float_types = [], list[pa.ChunkedArray](), {}
    for key in dict.fromkeys(key for indices in part_indices for key in indices):
        sources = [(part, indices.get(key)) for part, indices in zip(parts, part_indices, strict=True)]
        present = [(part, index) for part, index in sources if index is not None]
        if part_float_types := [
            part.float_types[index] for part, index in present if index in part.float_types
        ]:
            float_types[len(columns)] = min(part_float_types, key=lambda data_type: data_type.bit_width)
        part_columns = [
            pa.chunked_array([pa.nulls(len(part.body))]) if index is None else part.body.column(index)
            for part, index in sources
        ]
        if len({part_column.type for part_column in part_columns}) > 1:
            part_columns = list(map(convert_to_text, part_columns))
        header.append(present[0][0].body.column_names[present[0][1]])
        columns.append(
            pa.chunked_array(
                [chunk for part_column in part_columns for chunk in part_column.chunks], part_columns[0].type
            )
        )
    return RawTable(
        pa.table(columns, header),
        [row_range for part in parts for row_range in part.row_ranges],
        [location for part in parts for location in part.repeated_headers],
        float_types,
        any(part.is_escaped for part in parts),
    )


def _index_columns(header: Sequence[str]) -> dict[tuple[str, int], int]:
    """Map each column's name key, with its occurrence number among equal keys, to its index."""
    occurrences: Counter[str] = Counter()
    indices = {}
    for index, key in enumerate(map(normalize_column_name, header)):
        indices[key, occurrences[key]] = index
        occurrences[key] += 1
    return indices
