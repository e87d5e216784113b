"""Assigning roles (session, item, time and so on) to the columns of a log."""

import re
from collections.abc import Mapping
from typing import Any, NoReturn

import pandas as pd
import pyarrow.compute as pc

from sessionrank.data.sessions import PURCHASE, VIEW
from sessionrank.errors import ConfigError, DataError, suggest_name
from sessionrank.readers.logs.event_types import CART, MAX_EVENT_TYPES, SKIPPED, detect_canonical_types
from sessionrank.readers.logs.options import NONE, LogOptions, format_options
from sessionrank.readers.logs.times import DATE_PARTS
from sessionrank.readers.tables import Source, SourceTable, open_source_table


def _add_id_suffixes(*names: str) -> list[str]:
    suffixes = ("", " id", " key", " no", " number", " code", " hash", " id hash")
    return [name + suffix for name in names for suffix in suffixes]


COLUMN_ALIASES = {
    "session": [*_add_id_suffixes("session", "visit"), "sid", "user session", "ga session id"],
    "user": [*_add_id_suffixes("user", "visitor", "customer", "client", "cookie"), "uid", "user pseudo id"],
    "item": [
        *_add_id_suffixes("item", "product", "sku", "article"),
        *("iid", "aid", "stock code", "product sku hash"),
    ],
    "time": [
        *(prefix + name for prefix in ("", "event ") for name in ("time", "timestamp", "date", "datetime")),
        *("ts", "created at", "occurred at", "unix time", "server timestamp epoch ms"),
    ],
    "offset": ["timeframe", "offset", "time offset", "elapsed"],
    "order": [
        *(
            "step",
            "sequence",
            "seq",
            "order",
            "sequence number",
            "event order",
            "event index",
            "event number",
        ),
        *("click order", "hit number"),
    ],
    "event": [
        name + suffix
        for name in ("event", "action", "behavior", "behaviour", "interaction")
        for suffix in ("", " type", " name")
    ],
}

_SAMPLE_ROW_COUNT = 50_000
_MIN_DISTINCT_SHARE = 0.9  # of the sequence numbers within a session; order ids and flags repeat
_TIME_OF_DAY_PATTERN = r"^\d{1,2}:\d\d"
_TIMESTAMP_PATTERN = r"^(\d{4}[-/]\d\d?[-/]\d|\d\d?[-/.]\d\d?[-/.]\d{4}|1\d{9}(\d{3})?(\.\d+)?$)"
_DATE_ONLY_PATTERN = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]00:00:00)?$"
# Values that suggest a timestamp only together with the column's name.
_WEAK_TIMESTAMP_PATTERN = r"^(\d{8,19}(\.\d+)?$|\d\d?[-/.]\d\d?[-/.]\d\d|.*\d:\d\d|.*[A-Za-z]{3}.* \d{4}$)"
_TIME_NAME_PATTERN = re.compile(r"time|date|epoch|unix|\b(ts|dt|at|day|when)\b")
_EVENT_NAME_PATTERN = re.compile(
    r"event|\baction|behaviou?r|interaction|activity|purchase|bought|\bbuy|convert|conversion|transaction"
    r"|^(is )?order(ed)?$|\b(type|kind)\b"
)


def open_log(
    source: Source, options: LogOptions, schema: Mapping[str, Any]
) -> tuple[SourceTable, LogOptions]:
    """Open `source`. If it has the columns of a model's saved `schema`, the saved options become defaults."""
    saved_columns = schema.get("columns", [])
    aliases = [*(_get_aliases(role, options) for role in COLUMN_ALIASES), *([name] for name in saved_columns)]
    source_table = open_source_table(source, aliases, options.columns)
    if saved_columns and all(source_table.find_columns([name]) for name in saved_columns):
        options = LogOptions.parse(schema["options"] | options.model_dump(exclude_unset=True), "--read")
    return source_table, options


def map_columns(
    source_table: SourceTable, options: LogOptions, preferred: Mapping[str, str]
) -> dict[str, int]:
    """Return the column index of each role in the log. A `preferred` name breaks a tie."""
    explicit = {
        role: _find_explicit_columns(source_table, role, getattr(options, role)) for role in COLUMN_ALIASES
    }
    reserved = {index for column_indices in explicit.values() for index in column_indices or ()}
    matches = {
        role: [index for index in source_table.find_columns(COLUMN_ALIASES[role]) if index not in reserved]
        if column_indices is None
        else column_indices
        for role, column_indices in explicit.items()
    }
    times_of_day = [
        index
        for index in source_table.find_columns(COLUMN_ALIASES["time"])
        if source_table.matches_pattern(index, _TIME_OF_DAY_PATTERN)
    ]
    dates = [index for index in matches["time"] if index not in times_of_day]
    date_parts = {} if dates or options.time else _find_date_parts(source_table, reserved)
    if dates or date_parts:
        matches["time"] = dates
        matches["offset"] += times_of_day if explicit["offset"] is None and "hour" not in date_parts else []
    if matches["session"] and len(matches["user"]) > 1:
        matches["user"] = []
    order_column_indices = matches.pop("order")
    columns = {}
    for role, column_indices in matches.items():
        if len(column_indices) > 1 and role in preferred:
            named_indices = source_table.find_columns([preferred[role]])
            column_indices = [
                index
                for index in named_indices
                if not source_table.matches_pattern(index, _DATE_ONLY_PATTERN)
            ] or column_indices
        if len(column_indices) > 1:
            _raise_ambiguous_column(source_table, role, column_indices)
        if column_indices:
            columns[role] = column_indices[0]
    columns |= date_parts
    _validate_required_columns(source_table, columns)
    if not options.order:
        order_column_indices = [
            index for index in order_column_indices if _is_sequence(source_table, index, columns)
        ]
    if order_column_indices:
        columns["order"] = order_column_indices[0]
    if not options.time:
        _check_unused_time_columns(source_table, columns)
    if "order" in columns and not columns.keys() & {"time", "year", "offset"} and explicit["time"] is None:
        columns["time"] = columns.pop("order")
    if options.event is None:
        _detect_event_column(source_table, columns, options)
    if "event" not in columns and (options.purchase or options.view or options.cart or options.skip):
        raise DataError(
            f"{source_table.name}: the event column is not known. Add {format_options('event', 'NAME')}."
        )
    return columns


def _get_aliases(role: str, options: LogOptions) -> list[str]:
    return [getattr(options, role)] if getattr(options, role) else COLUMN_ALIASES[role]


def _find_explicit_columns(source_table: SourceTable, role: str, name: str | None) -> list[int] | None:
    if name is None:
        return None
    column_indices = [
        index for index, cell in enumerate(source_table.header) if cell.strip() == name
    ] or source_table.find_columns([name])
    if not column_indices and name.casefold() != NONE:
        raise ConfigError(
            f"{format_options(role, name)}: {source_table.name} has no such column. "
            f"{suggest_name(name, source_table.header)}"
        )
    return column_indices


def _find_date_parts(source_table: SourceTable, reserved: set[int]) -> dict[str, int]:
    """Return the indices of the year, month and day columns and any finer ones, or {} if one is absent."""
    parts = {}
    for part in DATE_PARTS:
        column_indices = source_table.find_columns(
            [part, f"event {part}", f"{part} of month", f"{part} of day"]
        )
        if len(column_indices) != 1 or column_indices[0] in reserved:
            break
        parts[part] = column_indices[0]
    return parts if "day" in parts and source_table.matches_pattern(parts["day"], r"^\d\d?(\.0)?$") else {}


def _validate_required_columns(source_table: SourceTable, columns: Mapping[str, int]) -> None:
    for role, is_present in ("item", "item" in columns), ("session", columns.keys() & {"session", "user"}):
        if not is_present:
            raise DataError(
                f"{source_table.name} has no {role} column with a recognized name, such as {role}_id. "
                f"Its header is: {', '.join(filter(None, source_table.header))}. "
                f"Add {format_options(role, 'NAME')}"
                + (f" or {format_options('user', 'NAME')}" if role == "session" else "")
                + ". If it has no header, name its columns in order, as in --read columns=session,item,time."
            )


def _sample_rows(source_table: SourceTable, index: int, columns: Mapping[str, int]) -> pd.DataFrame:
    """Return the distinct (group, item, value, date) tuples of the first rows."""
    group_column_index = columns["session" if "session" in columns else "user"]
    # A user's sessions differ by date. A session column needs no date, so the group column is reused.
    date_column_index = (
        group_column_index
        if "session" in columns
        else columns.get("time", columns.get("day", group_column_index))
    )
    column_indices = {
        "group": group_column_index,
        "item": columns["item"],
        "value": index,
        "date": date_column_index,
    }
    cells = {
        name: source_table.get_text(index, _SAMPLE_ROW_COUNT).to_pandas()
        for name, index in column_indices.items()
    }
    return pd.DataFrame(cells).drop_duplicates()


def _is_sequence(source_table: SourceTable, index: int, columns: Mapping[str, int]) -> bool:
    if not source_table.matches_pattern(index, r"^-?\d+(\.\d+)?$"):
        return False
    if index not in source_table.find_columns(["order"]):  # the only alias with other common meanings
        return True
    rows = _sample_rows(source_table, index, columns)
    if rows["value"].nunique() <= 2 and rows["group"].value_counts().max() > 2:
        return False
    return bool((~rows.duplicated(["group", "date", "value"])).mean() >= _MIN_DISTINCT_SHARE)


def _check_unused_time_columns(source_table: SourceTable, columns: Mapping[str, int]) -> None:
    """Raise if an unused column may hold the timestamps, or more precise ones."""
    unused = source_table.get_unused_columns(columns.values())
    candidates = [index for index in unused if source_table.matches_pattern(index, _TIMESTAMP_PATTERN)]
    if "time" not in columns and "year" not in columns:
        candidates += [
            index
            for index, name in unused.items()
            if index not in candidates
            and _TIME_NAME_PATTERN.search(_split_words(name))
            and source_table.matches_pattern(index, _WEAK_TIMESTAMP_PATTERN)
        ]
        fallback = source_table.header[columns["order"]].strip() if "order" in columns else NONE
        _raise_if_candidates(
            source_table, "time", candidates or source_table.find_columns(["day", "week"]), fallback
        )
        return
    precise = [index for index in candidates if not source_table.matches_pattern(index, _DATE_ONLY_PATTERN)]
    if "year" in columns:
        if not columns.keys() & {"offset", "hour", "order"}:
            _raise_if_candidates(source_table, "time", precise, NONE)
    elif "offset" not in columns and source_table.matches_pattern(columns["time"], _DATE_ONLY_PATTERN):
        _raise_if_candidates(source_table, "time", precise, source_table.header[columns["time"]].strip())


def _detect_event_column(source_table: SourceTable, columns: dict[str, int], options: LogOptions) -> None:
    """Set columns["event"] if a column's values identify it, or raise if one may hold the event types."""
    unused = source_table.get_unused_columns(columns.values())
    if not unused:
        return
    current_types = (
        detect_canonical_types(source_table.get_text(columns["event"]), options)
        if "event" in columns
        else set()
    )
    if PURCHASE in current_types:
        return
    column_types = {
        index: detect_canonical_types(source_table.get_text(index), options)
        for index in unused
        if len(pc.unique(source_table.get_text(index, _SAMPLE_ROW_COUNT))) <= MAX_EVENT_TYPES
    }
    named_indices = [
        index for index in column_types if _EVENT_NAME_PATTERN.search(_split_words(unused[index]))
    ]
    if "event" in columns:  # a coarse event type, such as "event_product", can hide a finer one
        candidates = [
            index
            for index in named_indices
            if PURCHASE in column_types[index] and len(column_types[index]) > 1
        ]
        if len(candidates) == 1 and SKIPPED not in current_types:
            columns["event"] = candidates[0]
        else:
            _raise_if_candidates(
                source_table, "event", candidates, source_table.header[columns["event"]].strip()
            )
        return
    candidates = [
        index
        for index, types in column_types.items()
        if (len(types - {None}) > 1 and (VIEW in types or None not in types))
        or (index in named_indices and PURCHASE in types and len(types) > 1)
    ]
    candidates = [index for index in candidates if index in named_indices] or candidates
    if len(candidates) == 1 and (
        PURCHASE in column_types[candidates[0]] or column_types[candidates[0]] == {VIEW, CART}
    ):
        columns["event"] = candidates[0]
    elif candidates:
        _raise_if_candidates(source_table, "event", candidates, NONE)
    elif coded_indices := [
        index for index in named_indices if _varies_by_event(source_table, index, columns)
    ]:
        name = unused[coded_indices[0]]
        values = ", ".join(
            sorted(pc.unique(source_table.get_text(coded_indices[0])).to_pylist())[:MAX_EVENT_TYPES]
        )
        raise DataError(
            f"{source_table.name}: '{name}' may hold each row's event (values: {values}). Add "
            f"{format_options('event', name)} with {format_options('purchase', 'VALUE')}, or "
            f"{format_options('event', NONE)}."
        )


def _varies_by_event(source_table: SourceTable, index: int, columns: Mapping[str, int]) -> bool:
    """Return whether the column varies within items and within sessions, unlike a product or device type."""
    rows = _sample_rows(source_table, index, columns)
    return all(rows.groupby(key)["value"].nunique().max() > 1 for key in ("item", "group"))


def _split_words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).casefold()


def _raise_ambiguous_column(source_table: SourceTable, role: str, column_indices: list[int]) -> NoReturn:
    names = [source_table.header[index].strip() for index in column_indices]
    if len(set(names)) < len(names):
        raise DataError(f"{source_table.name} has {len(names)} columns named '{names[0]}'. Keep one.")
    raise DataError(
        f"{source_table.name}: the {role} could be in {' or '.join(map(repr, names))}. "
        f"Add {format_options(role, *names)}."
    )


def _raise_if_candidates(
    source_table: SourceTable, role: str, column_indices: list[int], fallback: str
) -> None:
    if names := [source_table.header[index].strip() for index in column_indices]:
        raise DataError(
            f"{source_table.name}: '{names[0]}' may hold each row's {role}. "
            f"Add {format_options(role, *names, fallback)}."
        )
