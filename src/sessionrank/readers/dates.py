"""Parsing dates to milliseconds since 1970 (UTC). One format applies to all cells of a column."""

from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.time import DAY
from sessionrank.errors import DataError
from sessionrank.readers.sql import connect_duckdb
from sessionrank.readers.tables import Table
from sessionrank.readers.time_zones import has_zone_abbreviation, split_zones

MILLISECONDS_PER_UNIT = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
_YEAR_1973, _YEAR_2200 = 10**11, 7_258_118_400_000
_SPREADSHEET_EPOCH_DAYS = 25_569  # the serial number of 1970-01-01
_NUMBER_PATTERN = r"^-?\d+(\.\d+)?([eE][-+]?\d\d?)?$"
_SHORT_YEAR_PATTERN = r"^\d\d?[-/.]\d\d?[-/.]\d\d( |$)"
_TIME_FORMATS = [" %H:%M:%S.%f", " %H:%M:%S", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p", " %H", " %I %p"]
_DATE_FORMATS = {"day-first": ["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"], "month-first": ["%m/%d/%Y", "%m-%d-%Y"]}
_ISO_HINT = "Write dates like 2021-05-31 13:44:52."


def _build_strptime_sql(*date_formats: str) -> str:
    return f"try_strptime(text, {[date + time for date in date_formats for time in _TIME_FORMATS]})"


_ISO_SQL = "try_cast(text AS TIMESTAMPTZ)"
_YEAR_FIRST_SQL = (
    f"coalesce({_ISO_SQL}, {_build_strptime_sql('%Y-%m-%d', '%Y/%m/%d', '%Y.%m.%d')}, "
    "try_strptime(text, '%Y-%m-%dT%H'))"
)
_COMPACT_SQL = "try_strptime(text, ['%Y%m%d', '%Y%m%d%H%M', '%Y%m%d%H%M%S'])"
_MONTH_NAME_SQL = _build_strptime_sql(
    "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y"
)


def read_dates(
    table: Table,
    column: str,
    order: str = "auto",
    unit: str = "auto",
    ambiguity_hint: str = _ISO_HINT,
    numbers: np.ndarray | None = None,
) -> np.ndarray:
    """Parse `column`. `order` is that of day and month, and `unit` that of numeric timestamps.

    `ambiguity_hint` ends the error for an ambiguous order. `numbers` is the column, if already parsed.
    """
    text = table.columns[column]
    if numbers is not None or (numbers := parse_numbers(text)) is not None:
        return _convert_numbers(table, column, numbers, unit)
    if not has_zone_abbreviation(text) and not (times := _parse_timestamps(text, _ISO_SQL)).null_count:
        return times.to_numpy()
    local_times, utc_offsets, is_unknown_zone = split_zones(text)
    if is_unknown_zone.any():
        _raise_invalid_date(table, column, is_unknown_zone, "Write its time zone as an offset, like +01:00.")
    return _parse_local_times(table, column, local_times, order, ambiguity_hint) - utc_offsets


def parse_numbers(text: pa.ChunkedArray) -> np.ndarray | None:
    """Return the cells as float64, or None unless every cell is a number."""
    for cells in text[:1], text:
        if not (
            _is_all_true(pc.ascii_is_decimal(cells))
            or _is_all_true(pc.match_substring_regex(cells, _NUMBER_PATTERN))
        ):
            return None
    return text.cast(pa.float64()).to_numpy()


def query_cells(text: pa.ChunkedArray, query: str) -> pa.ChunkedArray:
    """Run `query` on the table `cells`, whose only column is `text`."""
    return connect_duckdb().register("cells", pa.table({"text": text})).sql(query).to_arrow_table().column(0)


def _parse_local_times(
    table: Table, column: str, text: pa.ChunkedArray, order: str, ambiguity_hint: str
) -> np.ndarray:
    year_first = _parse_timestamps(text, _YEAR_FIRST_SQL)
    if not year_first.null_count:
        return year_first.to_numpy()
    if order == "auto":
        expressions = [_build_strptime_sql(*formats) for formats in _DATE_FORMATS.values()]
    else:  # a two-digit year needs an explicit order, because it could also come first
        formats = _DATE_FORMATS[order]
        expressions = [_build_strptime_sql(*(date.replace("%Y", "%y") for date in formats), *formats)]
    results = [
        year_first,
        *(_parse_timestamps(text, expression) for expression in (*expressions, _MONTH_NAME_SQL)),
    ]
    best, second_best, *_ = sorted(results, key=lambda result: result.null_count)
    if best.null_count:
        is_invalid = best.is_null()
        if best.null_count == len(text):  # possibly a numeric column with an invalid cell
            is_invalid = pc.invert(pc.match_substring_regex(text, _NUMBER_PATTERN))
        has_short_years = order == "auto" and _is_all_true(
            pc.match_substring_regex(text, _SHORT_YEAR_PATTERN)
        )
        _raise_invalid_date(
            table, column, is_invalid.to_numpy(), ambiguity_hint if has_short_years else _ISO_HINT
        )
    if not second_best.null_count and not best.equals(second_best):
        row = pc.index(pc.equal(best, second_best), False).as_py()
        raise DataError(
            f"{table.format_row_location(row)}: the date {text[row].as_py()!r} could be day first or "
            f"month first, and no other row disambiguates it. {ambiguity_hint}"
        )
    return best.to_numpy()


def _convert_numbers(table: Table, column: str, numbers: np.ndarray, unit: str) -> np.ndarray:
    """Convert Unix times (in the unit that puts them after 1973), dates such as 20210531, or serial days."""
    min_time, text = 0.0, table.columns[column]
    if not _is_all_true(pc.ascii_is_decimal(text)):
        is_rounded = pc.match_substring_regex(text, r"^\d(\.\d{1,5})?[eE]\+?(09|1\d)$").to_numpy()
        if is_rounded.mean() > 0.5:
            hint = "A spreadsheet has rounded these times. Export them again, in full."
            _raise_invalid_date(table, column, is_rounded, hint)
    if unit == "auto":
        pattern = r"^(19|20)\d{6}(\d{4}|\d{6})?$"
        is_compact = all(_is_all_true(pc.match_substring_regex(cells, pattern)) for cells in (text[:1], text))
        if is_compact and not (dates := _parse_timestamps(text, _COMPACT_SQL)).null_count:
            return dates.to_numpy()
        median, min_time = np.median(numbers), _YEAR_1973
        unit = next(
            (
                name
                for name, scale in MILLISECONDS_PER_UNIT.items()
                if min_time <= median * scale <= _YEAR_2200
            ),
            "s",
        )
    timestamps = (
        (numbers - _SPREADSHEET_EPOCH_DAYS) * DAY if unit == "days" else numbers * MILLISECONDS_PER_UNIT[unit]
    ).round()
    if (is_out_of_range := (timestamps < min_time) | (timestamps > _YEAR_2200)).any():
        hint = "Give all rows Unix times in one unit, or dates like 2021-05-31 13:44:52."
        _raise_invalid_date(table, column, is_out_of_range, hint)
    return timestamps.astype(np.int64)


def _raise_invalid_date(table: Table, column: str, is_invalid: np.ndarray, hint: str) -> NoReturn:
    row = int(is_invalid.argmax())
    raise DataError(
        f"{table.format_row_location(row)}: cannot read {table.columns[column][row].as_py()!r} as a date "
        f"({is_invalid.sum():,} invalid in its column). {hint}"
    )


def _parse_timestamps(text: pa.ChunkedArray, expression: str) -> pa.ChunkedArray:
    """Return null where `expression` fails. The range check rejects 18/12/20 as a date in the year 18."""
    query = f"""SELECT CASE WHEN ms BETWEEN 0 AND {_YEAR_2200} THEN ms END
                FROM (SELECT epoch_ms({expression}) AS ms FROM cells)"""
    return query_cells(text, query)


def _is_all_true(mask: pa.ChunkedArray) -> bool:
    return bool(pc.all(mask).as_py())
