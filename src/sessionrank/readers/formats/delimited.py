"""CSV, TSV and RecBole's atomic files."""

import csv
import io
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from sessionrank.readers.formats.encoding import read_utf8
from sessionrank.readers.formats.headers import MAX_HEADER_ROW, ExpectedColumns, build_grid, score_headers
from sessionrank.readers.formats.quoting import standardize_quotes, strip_spaces_before_quotes

_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 4 << 20  # also the limit on the size of a row
_MAX_HEADER_CHARACTERS = 100_000  # below the field size limit of the csv module
_MAX_SLICES = 1000  # beyond this, the overhead for each chunk costs more than a copy


def read_delimited(path: Path, expected_columns: ExpectedColumns) -> pa.Table:
    """Return a grid with a row for each record. Blank lines are not records."""
    content = read_utf8(path)
    if not content or content.isspace():
        return build_grid([])
    if not content.endswith((b"\n", b"\r")) and len(content) < _BLOCK_BYTES:
        content += b"\n"  # Arrow rejects a single unterminated line
    delimiter, column_count = _select_delimiter(content, expected_columns)
    if b'"' not in content:
        return _parse_rows(content, delimiter, column_count)
    content = strip_spaces_before_quotes(content, delimiter)
    if b'\\"' in content:
        return _parse_rows(standardize_quotes(content, delimiter, column_count), delimiter, column_count)
    # Strict validation is slow, and rows can have merged only if parsing fails or a cell spans lines.
    try:
        grid = _parse_rows(content, delimiter, column_count)
    except (pa.ArrowInvalid, csv.Error):
        standardize_quotes(content, delimiter, column_count)
        raise
    line_break = "\n" if b"\n" in content[:_BLOCK_BYTES].rstrip() else "\r"
    if any(pc.any(pc.match_substring(column, line_break)).as_py() for column in grid.columns):
        standardize_quotes(content, delimiter, column_count)
    return grid


def _select_delimiter(content: bytes, expected_columns: ExpectedColumns) -> tuple[str, int]:
    """Return the header's delimiter and cell count. In other rows, commas in text could be misdetected."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    lines = [line[:_MAX_HEADER_CHARACTERS] for line in islice(filter(str.strip, text), MAX_HEADER_ROW)]
    candidates = [
        (delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for delimiter in _DELIMITERS
        for line in lines or [" "]
    ]
    scores = score_headers([cells for _, cells in candidates], expected_columns)
    best_index = max(range(len(candidates)), key=lambda index: (scores[index], len(candidates[index][1])))
    return candidates[best_index][0], len(candidates[best_index][1])


def _parse_rows(content: bytes, delimiter: str, column_count: int) -> pa.Table:
    irregular_rows: dict[int, str] = {}

    def collect_row(row: arrow_csv.InvalidRow) -> str:
        irregular_rows[row.number - 1] = row.text
        return "skip"

    names = [str(index) for index in range(column_count)]
    reader = arrow_csv.open_csv(
        pa.BufferReader(content),
        # Arrow numbers the irregular rows only on a single thread.
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
        arrow_csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=b'"' in content, invalid_row_handler=collect_row
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    # The parser over-allocates each batch by about half, which a copy releases.
    table = pa.Table.from_batches((pa.concat_batches([batch]) for batch in reader), reader.schema)
    return build_grid(_insert_rows(table, irregular_rows, delimiter) if irregular_rows else table.columns)


def _insert_rows(table: pa.Table, rows: dict[int, str], delimiter: str) -> list[pa.ChunkedArray]:
    """Insert `rows` at their indices: short ones padded, and extra cells joined in one more column."""
    column_count, records = table.num_columns, []
    for text in rows.values():
        cells = next(csv.reader([text + "\n"], delimiter=delimiter))
        extra_text = "".join(cells[column_count:])
        records.append([*cells[:column_count], extra_text] if extra_text else cells[:column_count])
    columns = [pa.array(cells, pa.string()) for cells in zip_longest(*records)]
    inserted = pa.table(columns, [str(index) for index in range(len(columns))])
    if inserted.num_columns > column_count:
        table = table.append_column(str(column_count), pa.nulls(len(table), pa.string()))
    for name in table.column_names[inserted.num_columns :]:
        inserted = inserted.append_column(name, pa.nulls(len(inserted), pa.string()))
    # Runs of rows are sliced, not copied: a title line must not double the memory of a large file.
    insert_indices = np.fromiter(rows, np.int64) - np.arange(len(rows))
    slices, table_start, inserted_start = [], 0, 0
    for insert_index, row_count in zip(*np.unique(insert_indices, return_counts=True), strict=True):
        slices += [table[table_start:insert_index], inserted.slice(inserted_start, row_count)]
        table_start, inserted_start = insert_index, inserted_start + row_count
    merged = pa.concat_tables([*slices, table[table_start:]])
    return (merged.combine_chunks() if len(slices) > _MAX_SLICES else merged).columns
