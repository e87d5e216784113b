"""Mapping the values of a log's event column to canonical event types."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import PURCHASE, VIEW
from sessionrank.errors import ConfigError, DataError, suggest_name
from sessionrank.readers.formats.headers import normalize_column_name
from sessionrank.readers.logs.options import NONE, LogOptions, format_options
from sessionrank.readers.tables import Table

# Only readers see these two types. CART is any funnel step: wishlist, cart or checkout.
SKIPPED, CART = 2, 3
CANONICAL_TYPE_NAMES = {VIEW: "view", CART: "cart", PURCHASE: "purchase", SKIPPED: "skip"}
MAX_EVENT_TYPES = 50

_KEYWORDS = {
    VIEW: "view viewed click clicked pageview pv detail viewitem selectitem productview productviewed "
    "productclick itemview",
    CART: "add productadded fav favorite favourite like addpaymentinfo addshippinginfo",
    PURCHASE: "purchase purchased buy bought order ordered ordercompleted transaction sale conversion",
    SKIPPED: "remove productremoved refund return cancel search impression",
}
_TYPE_BY_KEYWORD = {
    word + suffix: canonical_type
    for canonical_type, words in _KEYWORDS.items()
    for word in words.split()
    for suffix in ("", "s")
}
_FUNNEL_PATTERN = re.compile("cart|basket|tobag|wishlist|checkout|favou?rite")
_REMOVAL_PATTERN = re.compile("remove|delete")
_COMPLETION_PATTERN = re.compile("complete|success|finish")  # "checkout_completed" may be the purchase


class EventTypes(NamedTuple):
    names: list[str]  # the distinct values of the event column; [""] if there is none
    canonical_types: np.ndarray  # [names]: VIEW, CART, PURCHASE or SKIPPED
    indices: np.ndarray  # [rows], into `names`

    def describe(self) -> str:
        if self.names == [""]:
            return "all are views"
        row_counts = np.bincount(self.indices).tolist()
        types = sorted(
            zip(row_counts, self.names, self.canonical_types, strict=True), key=lambda row: (-row[0], row[1])
        )
        return ", ".join(
            f"{name!r} as {CANONICAL_TYPE_NAMES[canonical_type]} ({row_count:,})"
            for row_count, name, canonical_type in types[:MAX_EVENT_TYPES]
        )


def detect_canonical_types(column: pa.ChunkedArray, options: LogOptions) -> set[int | None]:
    """Return the canonical types in `column`; none if it has over MAX_EVENT_TYPES distinct values."""
    for cells in column[: 100 * MAX_EVENT_TYPES], column:
        if len(values := pc.unique(cells)) > MAX_EVENT_TYPES:
            return set()
    canonical_types = {get_canonical_type(value, options) for value in values.to_pylist()}
    return canonical_types | {VIEW} if options.purchase else canonical_types


def compute_skipped_mask(column: pa.ChunkedArray, options: LogOptions) -> np.ndarray:
    event_types, type_indices = IdMap.encode(column)
    is_skipped = [get_canonical_type(name, options) == SKIPPED for name in event_types.ids.to_pylist()]
    return np.array(is_skipped, bool)[type_indices]


def read_event_types(table: Table, options: LogOptions) -> EventTypes:
    """Decode the event column. An unknown type is a view if `options.purchase` is set, and else an error."""
    if "event" not in table.columns:
        return EventTypes([""], np.array([VIEW], np.uint8), np.zeros(len(table), np.uint8))
    event_types, type_indices = IdMap.encode(table.columns["event"])
    names = event_types.ids.to_pylist()
    canonical_types = [get_canonical_type(name, options) for name in names]
    if None in canonical_types and not options.purchase:
        unknown = sorted(
            name
            for name, canonical_type in zip(names, canonical_types, strict=True)
            if canonical_type is None
        )
        index = canonical_types.index(None)
        view, cart, skip, purchase = (
            format_options(key, names[index]) for key in ("view", "cart", "skip", "purchase")
        )
        location = table.format_row_location(int(np.argmax(type_indices == index)))
        raise DataError(
            f"{location}: the event {names[index]!r} is not known "
            f"(unknown: {', '.join(unknown[:MAX_EVENT_TYPES])}). Add {view}, {cart}, {skip} or {purchase}; "
            f"each takes a list, as in a,b. If the column holds no events, add "
            f"{format_options('event', NONE)}."
        )
    canonical_type_array = np.array(
        [VIEW if canonical_type is None else canonical_type for canonical_type in canonical_types], np.uint8
    )
    return EventTypes(names, canonical_type_array, type_indices.astype(np.min_scalar_type(len(names))))


def check_purchase_option(event_types: EventTypes, options: LogOptions, source_name: str) -> None:
    """Raise ConfigError if `options.purchase` matches no row, while unknown types are read as views."""
    if not options.purchase or PURCHASE in event_types.canonical_types:
        return
    if unknown := [name for name in event_types.names if name and get_canonical_type(name, options) is None]:
        raise ConfigError(
            f"{format_options('purchase', ','.join(options.purchase))}: {source_name} has no such event. "
            f"{suggest_name(options.purchase[0], unknown[:MAX_EVENT_TYPES])} If the log has no purchases, "
            f"list its unknown events under {format_options('view', 'NAME')}."
        )


def get_canonical_type(event_type: str, options: LogOptions) -> int | None:
    """Return the canonical type that `options` assign to `event_type`, or else the one its name implies."""
    inferred_type = infer_canonical_type(event_type)
    for canonical_type, option in CANONICAL_TYPE_NAMES.items():
        if event_type.casefold() in map(str.casefold, getattr(options, option)):
            # A funnel step listed under `view` would still leak the purchase.
            return CART if canonical_type == VIEW and inferred_type == CART else canonical_type
    return inferred_type


def infer_canonical_type(event_type: str) -> int | None:
    key = normalize_column_name(event_type)
    if _FUNNEL_PATTERN.search(key) and not _COMPLETION_PATTERN.search(key):
        return SKIPPED if _REMOVAL_PATTERN.search(key) else CART
    return _TYPE_BY_KEYWORD.get(key)
