"""Select the columns of an event log that describe the item, and extract one value per item."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.ids import UNKNOWN, IdMap
from sessionrank.errors import DataError
from sessionrank.readers.logs.attribute_values import CODE_NAME_PATTERN, MIN_NUMERIC_SHARE, parse_quantities
from sessionrank.readers.logs.columns import COLUMN_ALIASES
from sessionrank.readers.logs.event_types import MAX_EVENT_TYPES
from sessionrank.readers.tables import SourceTable, clear_placeholders

_SAMPLE_ROW_COUNT = 100_000
_MIN_PAIR_COUNT = 5
_MIN_KAPPA = 0.5  # chance-corrected agreement between two rows of one item
_MIN_RANK_CORRELATION = 0.8  # between two rows of one item, for numbers that change, such as prices
_MAX_ROW_CORRELATION = 0.95  # a number that follows the row index this closely is a counter or a time
_MIN_FILL_RATIO = 2 / 3  # other rows to purchase rows; above 0 because cart rows fill the same columns
_MAX_MODAL_VALUE_SHARE = 0.5  # a role column with a more frequent value identifies no session, user or time
_TIME_PATTERN = (
    r"^(\d{4}[-/]\d\d?[-/]\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?:\d\d:\d\d|1\d{9}(\d{3}){0,3}(\.\d+)?$)"
)
# Short-lived items agree on the day, and items that one customer reorders agree on the customer.
_CALENDAR_NAMES = ["month", "week", "day", "weekday", "day of week", "hour", "minute"]
_VISITOR_NAME_PATTERN = re.compile(
    r"(?i)(user|customer|visitor|client|member|account|device|session|order|transaction)[ _-]?(id|email)$"
)
_PURCHASE_PATTERN = r"(?i)^(purchase|buy|order|transaction)$"

# These two reasons are a lack of evidence, which an earlier model's use of the column overrides.
CONSTANT_REASON = "same value in every row"
TOO_FEW_REPEATS_REASON = "too few items recur to test it"


def classify_columns(
    source_table: SourceTable,
    item_column_index: int,
    role_column_indices: Collection[int],
    is_purchase: np.ndarray,
) -> dict[int, str]:
    """Map each named column without a role to the reason for dropping it, or to "" if it describes items."""
    column_indices = [
        index
        for index, name in source_table.get_unused_columns({item_column_index, *role_column_indices}).items()
        if name
    ]
    if not column_indices:
        return {}
    sample, sampled_rows = _sample_rows(source_table)
    items = sample.get_text(item_column_index)
    has_item, item_indices = _is_filled(items), IdMap.encode(items)[1]
    purchase_mask = is_purchase[sampled_rows] & has_item
    if purchase_mask.sum() == has_item.sum():  # a log of orders: there are no view rows to compare with
        purchase_mask[:] = False
    view_mask = has_item & ~purchase_mask
    role_columns = [sample.get_text(index) for index in role_column_indices if index != item_column_index]
    pairs = _pair_rows(item_indices, view_mask, role_columns)
    roles = {
        index: role
        for role, aliases in COLUMN_ALIASES.items()
        for index in source_table.find_columns(aliases)
    }
    roles |= dict.fromkeys(source_table.find_columns(_CALENDAR_NAMES), "time")

    def find_drop_reason(index: int) -> str:
        if index in roles:
            return f"{roles[index]} column"
        if _VISITOR_NAME_PATTERN.search(source_table.header[index].strip()):
            return "identifies a visitor or an order"
        cells = pc.utf8_lower(clear_placeholders(sample.get_text(index)))
        is_filled = _is_filled(cells)
        if not (is_filled & has_item).any():
            return "empty"
        item_has_value = np.bincount(item_indices, is_filled)[item_indices] > 0
        purchase_fill = _compute_mean(is_filled[purchase_mask & item_has_value])
        if _compute_mean(is_filled[view_mask & item_has_value]) < _MIN_FILL_RATIO * purchase_fill:
            return "filled mainly in purchase rows"
        is_code = bool(CODE_NAME_PATTERN.search(source_table.header[index].strip()))
        if not is_code and _is_time(cells.filter(is_filled)):
            return "time column"
        return _find_disagreement_reason(cells, view_mask, pairs, is_code)

    return {index: find_drop_reason(index) for index in column_indices}


def find_log_roles(
    source_table: SourceTable, item_column_index: int, role_names: Collection[str], is_long: bool
) -> tuple[list[int], np.ndarray] | None:
    """Return the role column indices and the purchase mask of an item table that is an event log, else None.

    Items also recur in tables of tags or variants, so a log needs a session, user or time column too.
    """
    sample = _sample_rows(source_table)[0]
    items = sample.get_text(item_column_index)
    item_indices = IdMap.encode(items)[1]
    pairs = _pair_rows(item_indices, _is_filled(items), [])
    other_indices = [
        index for index, name in source_table.get_unused_columns([item_column_index]).items() if name
    ]
    if not pairs.size:
        return None
    column_indices = source_table.find_columns([*COLUMN_ALIASES["session"], *COLUMN_ALIASES["user"]])
    if not is_long:
        column_indices += source_table.find_columns([*role_names, *COLUMN_ALIASES["time"]])
        column_indices += [
            index
            for index in other_indices
            if _is_time(sample.get_text(index)) and not CODE_NAME_PATTERN.search(source_table.header[index])
        ]
    column_indices = [index for index in other_indices if index in column_indices]
    if not any(
        np.not_equal(*IdMap.encode(sample.get_text(index))[1][pairs]).mean() > 0.5 for index in column_indices
    ):
        return None
    event_column_indices = [index for index in other_indices if _has_purchase_events(sample.get_text(index))]
    event_column_indices = event_column_indices or source_table.find_columns(COLUMN_ALIASES["event"])
    if not event_column_indices:
        return column_indices, np.zeros(source_table.body.shape[0], bool)
    event_indices = IdMap.encode(source_table.get_text(event_column_indices[0]))[1]
    # Views are the most frequent event type, whatever their name.
    return column_indices, event_indices != np.bincount(event_indices).argmax()


def select_modal_values(
    cells: pa.ChunkedArray, item_indices: np.ndarray, is_purchase: np.ndarray
) -> tuple[np.ndarray, pa.Array]:
    """Return item indices and each one's most frequent value. The result does not depend on row order.

    Purchase rows count only for an item that has no value in other rows.
    """
    values, value_indices = IdMap.encode(cells)
    keys = (item_indices.astype(np.int64) * len(values) + value_indices) * 2 + is_purchase
    counts = pc.value_counts(keys[(item_indices != UNKNOWN) & _is_filled(values.ids)[value_indices]])
    keys = counts.field("values").to_numpy()
    item, value = np.divmod(keys // 2, len(values))
    text_rank = pc.rank(values.ids).to_numpy()
    order = np.lexsort((text_rank[value], -counts.field("counts").to_numpy(), keys % 2, item))
    modal_rows = order[np.diff(item[order], prepend=-1) != 0]
    return item[modal_rows], values.ids.take(value[modal_rows])


def _sample_rows(source_table: SourceTable) -> tuple[SourceTable, np.ndarray]:
    row_count = source_table.body.shape[0]
    if row_count <= _SAMPLE_ROW_COUNT:
        return source_table, np.arange(row_count)
    rows = np.sort(np.random.default_rng(0).choice(row_count, _SAMPLE_ROW_COUNT, replace=False))
    # Table.take would first concatenate the chunks of every column.
    batches, start = [], 0
    for batch in source_table.body.to_batches():
        first, last = np.searchsorted(rows, [start, start + len(batch)])
        batches.append(batch.take(rows[first:last] - start))
        start += len(batch)
    return replace(source_table, body=pa.Table.from_batches(batches).combine_chunks()), rows


def _pair_rows(
    item_indices: np.ndarray, row_mask: np.ndarray, role_columns: list[pa.ChunkedArray]
) -> np.ndarray:
    """Return [2, pairs] random row pairs that share the item and differ in every column of `role_columns`.

    Rows of one session or user also agree on the device or the country, so they are no evidence.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(row_mask))
    rows = rows[np.argsort(item_indices[rows], kind="stable")]
    pairs = np.stack([rows[:-1], rows[1:]])
    pairs = pairs[:, np.equal(*item_indices[pairs])]
    for cells in role_columns if pairs.size else ():
        indices = IdMap.encode(cells)[1]
        if np.bincount(indices[rows]).max() <= _MAX_MODAL_VALUE_SHARE * len(rows):
            pairs = pairs[:, np.not_equal(*indices[pairs])]
    return pairs


def _find_disagreement_reason(
    cells: pa.ChunkedArray, row_mask: np.ndarray, pairs: np.ndarray, is_code: bool
) -> str:
    """Return "" if the paired rows agree far more often than chance, else the reason to drop the column."""
    is_filled, indices = _is_filled(cells), IdMap.encode(cells)[1]
    if len(np.unique(indices[row_mask])) == 1:
        return CONSTANT_REASON
    if len(np.unique(indices[row_mask & is_filled])) > 1:  # otherwise a flag, whose empty cells mean "no"
        pairs = pairs[:, is_filled[pairs].all(axis=0)]
    if pairs.shape[1] < _MIN_PAIR_COUNT:
        return TOO_FEW_REPEATS_REASON
    chance_agreement = np.square(np.bincount(indices[pairs].ravel()) / pairs.size).sum()
    if chance_agreement == 1:
        return TOO_FEW_REPEATS_REASON
    if np.equal(*indices[pairs]).mean() - chance_agreement >= _MIN_KAPPA * (1 - chance_agreement):
        return ""
    return "" if not is_code and _is_rank_stable(cells, pairs) else "varies within an item"


def _is_rank_stable(cells: pa.ChunkedArray, pairs: np.ndarray) -> bool:
    """Return whether the cells are numbers that keep their rank among items, as changing prices do."""
    if pc.mean(pc.match_substring_regex(cells.take(pairs[0]), r"^\D{0,4}\d[\d.,' ]*\D{0,4}$")).as_py() < 0.5:
        return False
    try:
        numbers = parse_quantities(cells.take(pairs.ravel()), "").reshape(pairs.shape)
    except DataError:
        return False
    if np.isfinite(numbers).mean() < MIN_NUMERIC_SHARE:
        return False
    frame = pd.DataFrame({"first": numbers[0], "second": numbers[1], "row": pairs[0]})
    _, pair_correlation, row_correlation = frame.corr(method="spearman")["first"]
    return bool(pair_correlation >= _MIN_RANK_CORRELATION and abs(row_correlation) < _MAX_ROW_CORRELATION)


def _has_purchase_events(cells: pa.ChunkedArray) -> bool:
    values = pc.unique(cells)
    is_purchase = pc.match_substring_regex(values, _PURCHASE_PATTERN)
    return len(values) <= MAX_EVENT_TYPES and bool(pc.any(is_purchase).as_py())


def _is_time(cells: pa.ChunkedArray) -> bool:
    return (pc.mean(pc.match_substring_regex(cells, _TIME_PATTERN)).as_py() or 0) >= MIN_NUMERIC_SHARE


def _is_filled(cells: pa.ChunkedArray | pa.Array) -> np.ndarray:
    return np.asarray(pc.not_equal(cells, ""))


def _compute_mean(mask: np.ndarray) -> float:
    return float(mask.mean()) if len(mask) else 0.0
