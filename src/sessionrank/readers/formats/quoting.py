"""Validation of the quotes of delimited text. Arrow's parser accepts any, and would merge rows."""

import csv
import io
import re
from collections.abc import Iterator

_BACKSLASH_ESCAPE = re.compile(rb'\\(["\\])')
_QUOTING_HINT = 'Enclose the cell in quotes, and write each quote inside it as ""'


class QuotingError(ValueError):
    def __init__(self, row_number: int, problem: str) -> None:
        super().__init__(f"row {row_number} {problem}. {_QUOTING_HINT}")
        self.row_number = row_number


def strip_spaces_before_quotes(content: bytes, delimiter: str) -> bytes:
    """Return `content` with `a, "b"` as `a,"b"`. Arrow would keep those quotes as part of the value."""
    if f'{delimiter} "'.encode() not in content:
        return content
    # The pattern consumes each quoted cell, so text inside one is never changed.
    return re.sub(rf'(?m)(^|[{delimiter}]) *("(?:[^"]++|"")*+")'.encode(), rb"\1\2", content)


def standardize_quotes(content: bytes, delimiter: str, column_count: int) -> bytes:
    """Return `content` with valid RFC 4180 quoting.

    Backslash escapes, as Spark and MySQL write them, are converted only if that gives more regular rows.
    """
    errors, candidates = [], []
    for candidate in _iter_escape_variants(content):
        try:
            irregular_count = _count_irregular_rows(candidate, delimiter, column_count)
        except QuotingError as error:
            errors.append(error)
            continue
        if not irregular_count:
            return candidate
        candidates.append((irregular_count, candidate))
    if not candidates:
        raise max(errors, key=lambda error: error.row_number)
    return min(candidates, key=lambda pair: pair[0])[1]


def _iter_escape_variants(content: bytes) -> Iterator[bytes]:
    yield content
    if b'\\"' in content:
        # A parser's escape option would also strip the backslash of \N and of paths.
        yield _BACKSLASH_ESCAPE.sub(lambda match: b'""' if match[1] == b'"' else match[1], content)


def _count_irregular_rows(content: bytes, delimiter: str, column_count: int) -> int:
    """Return the number of rows that do not have `column_count` cells. Invalid quotes raise QuotingError."""
    record_lines: list[str] = []

    def iter_lines() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""):
            record_lines.append(line)
            yield line

    row_number, irregular_count = 1, 0
    try:
        for cells in csv.reader(iter_lines(), delimiter=delimiter, strict=True):
            if len(record_lines) > 1 and _has_merged_rows(cells, record_lines, delimiter, column_count):
                raise QuotingError(row_number, "opens a quote that encloses the following rows")
            irregular_count += len(cells) not in (0, column_count)
            row_number += bool(cells)
            record_lines.clear()
    except csv.Error as error:
        raise QuotingError(row_number, f"opens a quote that does not end with its cell ({error})") from None
    return irregular_count


def _has_merged_rows(cells: list[str], lines: list[str], delimiter: str, column_count: int) -> bool:
    """Return whether a later line of a multi-line record has the cell patterns of its first line.

    An unpaired quote that an inch mark closes some rows later is valid CSV, so no parser rejects it.
    """
    quoted_index = next(index for index, cell in enumerate(cells) if "\n" in cell or "\r" in cell)
    first, *others = (line.rstrip("\r\n").split(delimiter) for line in lines)
    indices, min_cell_count = list(range(quoted_index)), quoted_index + 1
    if quoted_index < 2:  # too few leading cells to compare, so add the trailing ones
        indices, min_cell_count = [*indices, *range(quoted_index + 1 - column_count, 0)], column_count
    return len(first) >= min_cell_count and any(
        len(other) >= min_cell_count and _have_same_patterns(first, other, indices) for other in others
    )


def _have_same_patterns(first: list[str], second: list[str], indices: list[int]) -> bool:
    """Compare the presence of digits and spaces, which separates ids and times from free text."""
    pairs = [(first[index].strip('"'), second[index].strip('"')) for index in indices]
    matches = [
        all(bool(re.search(pattern, left)) == bool(re.search(pattern, right)) for pattern in (r"\d", " "))
        for left, right in pairs
        if left and right
    ]
    return not indices or 3 * sum(matches) >= 2 * max(len(matches), 1)
