"""Matching column names, and finding the header row of a format that has no schema."""

import re
import unicodedata
from collections.abc import Sequence

import pyarrow as pa

type ExpectedColumns = Sequence[Sequence[str]]  # the aliases of each column that the caller looks for

MAX_HEADER_ROW = 50
RECBOLE_TYPE_SUFFIX = re.compile(r":(token|float)(_seq)?\s*$")
_GRID_KEY = b"sessionrank.grid"


def normalize_column_name(name: str) -> str:
    """Return `name` without case, spacing, punctuation or a RecBole type."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", RECBOLE_TYPE_SUFFIX.sub("", name))).casefold()


def find_columns(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the indices of the `header` cells that match any of `names`."""
    keys = set(map(normalize_column_name, names)) - {""}
    return [index for index, cell in enumerate(header) if normalize_column_name(cell) in keys]


def score_headers(rows: Sequence[Sequence[str]], expected_columns: ExpectedColumns) -> list[int]:
    """Return how many of `expected_columns` each row names."""
    alias_keys = [set(map(normalize_column_name, aliases)) - {""} for aliases in expected_columns]
    row_keys = (set(map(normalize_column_name, row)) for row in rows)
    return [sum(not keys.isdisjoint(aliases) for aliases in alias_keys) for keys in row_keys]


def build_grid(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Table:
    """Return text columns as a table whose header, if any, is still one of its rows."""
    return pa.table(list(columns), [str(index) for index in range(len(columns))], metadata={_GRID_KEY: b""})


def is_grid(table: pa.Table) -> bool:
    return _GRID_KEY in (table.schema.metadata or {})


def get_grid_rows(grid: pa.Table) -> list[list[str]]:
    return [[cell or "" for cell in row.values()] for row in grid.to_pylist()]
