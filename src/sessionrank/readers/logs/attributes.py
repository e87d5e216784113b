"""Item attributes from a long table, a wide table or the unused columns of an event log."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.catalogue import Catalogue, normalize_attribute_text
from sessionrank.data.ids import UNKNOWN, IdMap, normalize_ids
from sessionrank.errors import DataError
from sessionrank.kernels.ragged import group_by_key
from sessionrank.readers.logs.attribute_columns import (
    CONSTANT_REASON,
    TOO_FEW_REPEATS_REASON,
    classify_columns,
    find_log_roles,
    select_modal_values,
)
from sessionrank.readers.logs.attribute_values import (
    CODE_NAME_PATTERN,
    MIN_NUMERIC_SHARE,
    bin_numbers,
    compute_bin_edges,
    parse_quantities,
    split_values,
)
from sessionrank.readers.logs.columns import COLUMN_ALIASES
from sessionrank.readers.tables import Source, SourceTable, clear_placeholders, open_source_table
from sessionrank.runtime.progress import log

_NAME_COLUMNS = ["attribute", "attribute name", "feature", "property", "key", "name", "feature category id"]
_VALUE_COLUMNS = ["value", "attribute value", "feature value", "property value", "feature value id"]
_SCHEMA = pa.schema({"item": pa.string(), "category": pa.string(), "value": pa.string()})
_SUMMARY_PATTERN = r"(?i)^((grand |sub)?(totals?|sum):?|\(?[\d,.]+ (rows?|records?|row\(s\))( .*|\))?)$"
_FREE_TEXT_PATTERN = r"\s|^[-=_*#+]+$"
_NO_SHARED_VALUE_REASON = "no two items share a value"


@dataclass(frozen=True)
class Attributes:
    items: IdMap  # every item that the table lists
    rows: pa.Table  # columns item, category and value
    bin_edges: dict[str, list[float]]
    id_column: str
    description: str
    kept_columns: list[str]
    dropped_columns: dict[str, str]  # name: reason

    @classmethod
    def read(
        cls,
        source: Source,
        seen_items: IdMap,
        item_column: str,
        known: Catalogue | None,
        role_names: Collection[str] = (),
    ) -> Attributes:
        """Read an item table. `role_names` are the log's session, user, time and event columns.

        Values in `known` keep their meaning. Any other value that only one item has is dropped.
        """
        id_names = [[known.id_column if known else ""], [item_column], COLUMN_ALIASES["item"], ["id"]]
        source_table = open_source_table(
            source, [[name for names in id_names for name in names if name], _VALUE_COLUMNS]
        )
        index = _find_item_column_index(source_table, id_names, seen_items)
        long_column_indices = _find_long_column_indices(source_table, index)
        if roles := find_log_roles(source_table, index, role_names, long_column_indices is not None):
            items = IdMap.from_columns(source_table.select_columns({"item": index}, ["item"]).get_ids("item"))
            attributes = cls.from_log(source_table, index, *roles, items, known)
            role_columns = {
                source_table.header[column_index].strip(): "session, user, time or event column"
                for column_index in roles[0]
            }
            return replace(attributes, dropped_columns=role_columns | attributes.dropped_columns)
        return _read_item_table(source_table, index, long_column_indices, seen_items, known)

    @classmethod
    def from_log(
        cls,
        source_table: SourceTable,
        item_column_index: int,
        role_column_indices: Collection[int],
        is_purchase: np.ndarray,
        items: IdMap,
        known: Catalogue | None,
    ) -> Attributes:
        """Extract the attributes in the unused columns of a log. `kept_columns` may be empty."""
        reasons = classify_columns(source_table, item_column_index, role_column_indices, is_purchase)
        names = {index: source_table.header[index].strip() for index in reasons}
        for index, reason in reasons.items():
            if reason in (CONSTANT_REASON, TOO_FEW_REPEATS_REASON) and _has_category(known, names[index]):
                reasons[index] = ""
        dropped = {names[index]: reason for index, reason in reasons.items() if reason}
        builder, columns = _AttributeBuilder(source_table.name, known), []
        if selected := [index for index, reason in reasons.items() if not reason]:
            spellings, spelling_indices = IdMap.encode(source_table.get_text(item_column_index))
            ids = normalize_ids(pa.chunked_array([spellings.ids]), lambda _: source_table.name)
            exact_indices = items.index(spellings.ids)  # the reader may have kept a model's spelling
            item_by_spelling = np.where(exact_indices == UNKNOWN, items.index(ids), exact_indices)
            item_indices = item_by_spelling[spelling_indices]
            for index in selected:
                cells = clear_placeholders(source_table.get_text(index))
                indices, values = select_modal_values(cells, item_indices, is_purchase)
                try:
                    builder.add_rows(_build_rows(items.ids.take(indices), names[index], values))
                    columns.append(names[index])
                except DataError:  # an inferred attribute must not make the log unreadable
                    dropped[names[index]] = "a comma could mark thousands or decimals"
        return builder.build_attributes(
            items, source_table.header[item_column_index], "columns of the log", columns, dropped
        )

    def build_catalogue(self, leading_items: IdMap) -> Catalogue:
        """Build a catalogue of `leading_items`, followed by the table's other items."""
        catalogue = Catalogue.from_rows(
            IdMap.from_columns(leading_items.ids, self.items.sorted().ids), *self.rows.columns
        )
        return replace(catalogue, bin_edges=self.bin_edges, id_column=self.id_column)


class _AttributeBuilder:
    """Collects (item, category, value) rows, with lists split and numbers binned."""

    def __init__(self, source_name: str, known: Catalogue | None) -> None:
        self.source_name, self.known = source_name, known
        self.bin_edges = dict(known.bin_edges) if known else {}
        self.tables = [_SCHEMA.empty_table()]
        self.binned_categories: set[str] = set()

    def add_rows(self, rows: pa.Table, are_codes: bool = False) -> None:
        categories, category_indices = IdMap.encode(rows["category"])
        offsets, order = group_by_key(category_indices, len(categories))
        for index, name in enumerate(categories.ids.to_pylist()):
            group = split_values(
                rows.take(order[offsets[index] : offsets[index + 1]]), self._get_values(name)
            )
            is_known_text = name not in self.bin_edges and _has_category(self.known, name)
            if len(group) and not (are_codes or is_known_text or CODE_NAME_PATTERN.search(name)):
                numbers = parse_quantities(group["value"], f"{self.source_name}, '{name}'")
                if name not in self.bin_edges and np.isfinite(numbers).mean() >= MIN_NUMERIC_SHARE:
                    self.bin_edges[name] = compute_bin_edges(numbers)
                if name in self.bin_edges:
                    group = bin_numbers(group, numbers, self.bin_edges[name])
                    self.binned_categories.add(name)
            self.tables.append(group)

    def build_attributes(
        self, items: IdMap, id_column: str, layout: str, columns: list[str], dropped: dict[str, str]
    ) -> Attributes:
        rows = _drop_unshared_values(pa.concat_tables(self.tables), self.known)
        categories = normalize_attribute_text(pa.array(columns, pa.string()))
        is_kept = IdMap.from_columns(rows["category"]).index(categories) != UNKNOWN
        kept_columns = [name for name, is_column_kept in zip(columns, is_kept, strict=True) if is_column_kept]
        dropped = dropped | {name: _NO_SHARED_VALUE_REASON for name in columns if name not in kept_columns}
        description = layout + (
            f"; binned: {', '.join(sorted(self.binned_categories))}" if self.binned_categories else ""
        )
        return Attributes(items, rows, self.bin_edges, id_column, description, kept_columns, dropped)

    def _get_values(self, category: str) -> IdMap:
        """Return the values that the earlier model has in `category`."""
        if self.known is None:
            return IdMap.from_columns()
        mask = self.known.feature_category == self.known.find_categories([category])[0]
        return IdMap.from_columns(self.known.feature_value.filter(mask))


def _has_category(known: Catalogue | None, name: str) -> bool:
    return known is not None and known.find_categories([name])[0] != UNKNOWN


def _find_item_column_index(source_table: SourceTable, id_names: list[list[str]], seen_items: IdMap) -> int:
    """Prefer the earlier model's id column, then the one with most `seen_items`, then the first name."""
    matches = [source_table.find_columns(names) for names in id_names]
    seen_item_counts = {
        index: (seen_items.index(pc.unique(source_table.get_text(index))) != UNKNOWN).sum()
        for column_indices in matches
        for index in column_indices
    }
    best_matches = (
        [
            column_index
            for column_index in column_indices
            if seen_item_counts[column_index] == max(seen_item_counts.values())
        ]
        for column_indices in matches
    )
    column_indices = matches[0] or next(filter(None, best_matches), [])
    if len(column_indices) != 1:
        raise DataError(
            f"{source_table.name} needs one column of item ids, and has {len(column_indices) or 'none'} "
            f"among: {', '.join(filter(None, source_table.header))}. "
            f"Name it {id_names[0][0] or id_names[1][0] or 'item_id'}."
        )
    return column_indices[0]


def _find_long_column_indices(source_table: SourceTable, item_column_index: int) -> tuple[int, int] | None:
    """Return the indices of the name and value columns, if the header fits a long table."""
    names, values = (
        source_table.find_columns(_NAME_COLUMNS) or source_table.find_columns(["category"]),
        source_table.find_columns(_VALUE_COLUMNS),
    )
    is_long = len(names) == len(values) == 1 and item_column_index not in (*names, *values)
    return (names[0], values[0]) if is_long else None


def _read_item_table(
    source_table: SourceTable,
    item_column_index: int,
    long_column_indices: tuple[int, int] | None,
    seen_items: IdMap,
    known: Catalogue | None,
) -> Attributes:
    names = {
        column_index: name
        for column_index, name in source_table.get_unused_columns([item_column_index]).items()
        if name
    }
    cells = {index: clear_placeholders(source_table.get_text(index)) for index in names}
    is_footer = _find_footer_rows(source_table.get_text(item_column_index), list(cells.values()), seen_items)
    table = source_table.select_columns({"item": item_column_index}, ["item"], row_filter=~is_footer)
    if table.dropped_message:
        log.warning(f"Note: {table.name}: {table.dropped_message}")
    ids, cells = (
        table.get_ids("item", known.items if known else None),
        {column_index: column.filter(table.row_mask) for column_index, column in cells.items()},
    )
    items, are_codes = IdMap.from_columns(ids), False
    if long_column_indices and (len(names) == 2 or len(items) < len(ids)):
        layout, are_codes = (
            "a long table",
            bool(CODE_NAME_PATTERN.search(source_table.header[long_column_indices[1]])),
        )
        rows = _build_rows(ids, *(cells[index] for index in long_column_indices))
        columns = pc.unique(rows["category"]).to_pylist()
        dropped = {
            name: "not part of a long table"
            for column_index, name in names.items()
            if column_index not in long_column_indices
        }
    else:
        tables = {
            column_index: _build_rows(ids, name, cells[column_index]) for column_index, name in names.items()
        }
        layout, rows = "a wide table", pa.concat_tables([_SCHEMA.empty_table(), *tables.values()])
        columns = [name for column_index, name in names.items() if len(tables[column_index])]
        dropped = {name: "empty" for column_index, name in names.items() if not len(tables[column_index])}
    if not len(rows):
        raise DataError(f"{source_table.name} has item ids, but no attribute. Add a named column for each.")
    if is_footer.any():
        layout += f"; footer rows dropped: {is_footer.sum():,}"
    builder = _AttributeBuilder(source_table.name, known)
    builder.add_rows(rows, are_codes)
    return builder.build_attributes(items, source_table.header[item_column_index], layout, columns, dropped)


def _find_footer_rows(ids: pa.ChunkedArray, columns: list[pa.ChunkedArray], seen_items: IdMap) -> np.ndarray:
    """Mask totals, row counts and trailing lines of free text. An id in `seen_items` is never a footer."""
    is_footer = np.array(pc.match_substring_regex(ids, _SUMMARY_PATTERN))
    has_value = np.zeros(len(ids), bool)
    for column in columns:
        has_value |= pc.not_equal(column, "").to_numpy()
    end = int(np.flatnonzero(has_value & ~is_footer).max(initial=-1)) + 1
    if end < len(ids) and not pc.any(pc.match_substring_regex(ids[:end], _FREE_TEXT_PATTERN)).as_py():
        is_footer[end:] |= pc.match_substring_regex(ids[end:], _FREE_TEXT_PATTERN).to_numpy()
    return is_footer & (seen_items.index(ids) == UNKNOWN)


def _build_rows(
    ids: pa.ChunkedArray | pa.Array, category: pa.ChunkedArray | str, values: pa.ChunkedArray | pa.Array
) -> pa.Table:
    categories = pa.repeat(category, len(ids)) if isinstance(category, str) else category
    rows = pa.table([ids, *map(normalize_attribute_text, (categories, values))], schema=_SCHEMA)
    return rows.filter((pc.field("category") != "") & (pc.field("value") != ""))


def _drop_unshared_values(rows: pa.Table, known: Catalogue | None) -> pa.Table:
    """Drop titles, links and other values that relate an item to no other, unless `known` has them."""
    rows = rows.group_by(rows.column_names, use_threads=False).aggregate([])
    names = Catalogue.format_feature_names(rows["category"], rows["value"])
    feature_indices = IdMap.encode(names)[1]
    is_shared = np.bincount(feature_indices)[feature_indices] > 1
    return rows.filter(is_shared | (known.features.index(names) != UNKNOWN) if known else is_shared)
