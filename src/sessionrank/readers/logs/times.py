"""The timestamp of each row of a log or, if it has none, the row's rank."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.time import DAY
from sessionrank.errors import DataError
from sessionrank.readers.dates import MILLISECONDS_PER_UNIT, parse_numbers, query_cells, read_dates
from sessionrank.readers.logs.options import NONE, LogOptions, format_options
from sessionrank.readers.tables import Table

DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")

_MIN_UNIX_SECONDS = 10**8  # in 1973; smaller numbers are not timestamps
_SPREADSHEET_DAYS = 30_000, 75_000  # 1982 to 2105
_TIME_OF_DAY_SQL = "coalesce(try_cast(text AS TIME), try_strptime(text, ['%I:%M:%S %p', '%I:%M %p'])::TIME)"
_MONTH_SQL = "SELECT coalesce(month(try_strptime(text, ['%b', '%B']))::VARCHAR, text) FROM cells"
# What databases write for a missing timestamp.
_NULL_TIMES = pa.array(
    ["0", "0.0", "-1"]
    + [
        day + suffix
        for day in ("0000-00-00", "0001-01-01", "1900-01-01", "1970-01-01")
        for separator in " T"
        for fraction in ("", ".000", ".000000")
        for zone in ("", "Z", "+00", "+00:00", " UTC")
        for suffix in ("", f"{separator}00:00:00{fraction}{zone}")
    ]
)


class Times(NamedTuple):
    values: np.ndarray
    has_timestamps: bool  # if False, the values are only an order
    description: str


def compute_null_time_mask(table: Table, options: LogOptions) -> np.ndarray:
    """Return a mask of the rows whose time is a placeholder such as 0. Sequence numbers may be 0."""
    if "time" not in table.columns or options.time_unit == "order":
        return np.zeros(len(table), bool)
    is_null = pc.is_in(table.columns["time"], _NULL_TIMES).to_numpy()
    if not 0 < is_null.sum() <= len(table) / 2:
        return np.zeros(len(table), bool)
    numbers = parse_numbers(table.columns["time"].filter(~is_null))
    return is_null & (numbers is None or numbers.min() >= _MIN_UNIX_SECONDS // 10)


def read_times(table: Table, options: LogOptions) -> Times:
    if table.columns.keys() >= set(DATE_PARTS[:3]):
        table = replace(table, columns={**table.columns, "time": _join_date_parts(table)})
    if "time" not in table.columns:
        if "offset" in table.columns:
            return Times(_read_offsets(table, options)[0], False, "only an order, from the offset")
        return Times(np.arange(len(table)), False, "none: row order is used")
    numbers = parse_numbers(table.columns["time"])
    if numbers is not None and _is_sequence(table, numbers, options):
        return Times(
            np.unique(numbers, return_inverse=True)[1], False, "only an order: the values are not dates"
        )
    hint = f"Add {format_options('dates', 'day-first', 'month-first')}."
    timestamps = read_dates(table, "time", options.dates, options.time_unit, hint, numbers)
    description = "dates" if numbers is None else "numbers"
    # Next to full timestamps, a column named "offset" has another meaning.
    if "offset" in table.columns and (options.offset or len(np.unique(timestamps % DAY)) <= 2):
        offsets, offset_description = _read_offsets(table, options)
        return Times(timestamps + offsets, True, f"{description}, plus {offset_description}")
    return Times(timestamps, True, description)


def _join_date_parts(table: Table) -> pa.ChunkedArray:
    year, month, day, *time_parts = (table.columns.get(part, "00") for part in DATE_PARTS)
    if parse_numbers(month) is None:
        month = query_cells(month, _MONTH_SQL).cast(pa.string())
    year = pc.if_else(pc.equal(pc.binary_length(year), 2), pc.binary_join_element_wise("20", year, ""), year)
    date = pc.binary_join_element_wise(year, month, day, "-")
    text = pc.binary_join_element_wise(date, pc.binary_join_element_wise(*time_parts, ":"), " ")
    return pc.replace_substring_regex(text, r"\.0([- :])", r"\1")  # integers that were stored as floats


def _is_sequence(table: Table, numbers: np.ndarray, options: LogOptions) -> bool:
    if options.time_unit != "auto":
        return options.time_unit == "order"
    if _SPREADSHEET_DAYS[0] < numbers.min() and numbers.max() < _SPREADSHEET_DAYS[1]:
        raise DataError(
            f"{table.format_row_location(0)}: the time {table.columns['time'][0]} could be a spreadsheet "
            f"serial day or a sequence number. Add {format_options('time_unit', 'days', 'order')}."
        )
    if numbers.max() >= _MIN_UNIX_SECONDS:
        return False
    return not pc.all(pc.match_substring_regex(table.columns["time"], r"^(19|20)\d\d[01]\d[0-3]\d$")).as_py()


def _read_offsets(table: Table, options: LogOptions) -> tuple[np.ndarray, str]:
    """Return the offsets in milliseconds, and a description of their format."""
    text = table.columns["offset"]
    if (numbers := parse_numbers(text)) is not None:
        unit = options.offset_unit
        if unit == "auto":
            unit = "s" if numbers.max() < 86_400 else "ms"
        return (numbers * MILLISECONDS_PER_UNIT[unit]).round().astype(np.int64), f"an offset in {unit}"
    offsets = query_cells(text, f"SELECT epoch_ms({_TIME_OF_DAY_SQL}) FROM cells")
    if offsets.null_count:
        is_valid = pc.or_(offsets.is_valid(), pc.match_substring_regex(text, r"^\d+(\.\d+)?$"))
        row = max(pc.index(is_valid, False).as_py(), 0)
        raise DataError(
            f"{table.format_row_location(row)}: the offset {text[row].as_py()!r} is neither a number nor "
            f"a time of day like the others. Correct it, or add {format_options('offset', NONE)}."
        )
    return offsets.to_numpy(), "a time of day"
