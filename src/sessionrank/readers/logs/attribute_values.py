"""Turn the cells of one item attribute into values: split lists and bin numbers."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.catalogue import normalize_attribute_text
from sessionrank.data.ids import UNKNOWN, IdMap
from sessionrank.errors import DataError
from sessionrank.kernels.ragged import compute_offsets, compute_row_indices, expand_spans

MIN_NUMERIC_SHARE = 0.8  # of an attribute's values; the others, such as "n/a", stay text
CODE_NAME_PATTERN = re.compile(r"(\b|_)(?i:id|code)$")  # an attribute name whose numbers are not quantities

_BIN_COUNT = 10
_UNIT_PATTERN = "^[a-z]{3} | [a-z]{3}$|[\\s'\u2019$€£¥%]"
_DECIMAL_POINT_PATTERN = r"[-+]?(\d{1,15}|[1-9]\d{0,2}(,\d{3})+)?(\.\d+)?([eE][-+]?\d\d?)?"
_DECIMAL_COMMA_PATTERN = r"[-+]?(\d{1,15}|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"
_LIST_LITERAL = re.compile(r"\[(.*)\]|\{([^:]*)\}|\((.*,.*)\)", re.DOTALL)  # JSON, Python, numpy or SQL
_LIST_ELEMENT = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,]+))""")


def split_values(rows: pa.Table, known_values: IdMap) -> pa.Table:
    """Give each element of a multi-valued cell a separate row. A cell in `known_values` is not split.

    List literals and `|` always split. Commas and semicolons also occur inside names, so they split only
    where the cells are combinations of a smaller set of elements, or of elements in `known_values`.
    """
    cells, cell_indices = IdMap.encode(rows["value"])
    if not pc.any(pc.match_substring_regex(cells.ids, r"^[\[{]|[|;]|(^|\D),|,(\D|$)")).as_py():
        return rows
    texts, is_known = cells.ids.to_pylist(), known_values.index(cells.ids) != UNKNOWN
    lists = [[text] if known else _parse_list(text) for text, known in zip(texts, is_known, strict=True)]
    for separator in ";," if all(parts == [text] for parts, text in zip(lists, texts, strict=True)) else "":
        split = [
            [text] if known else [part.strip() for part in text.split(separator)]
            for text, known in zip(texts, is_known, strict=True)
        ]
        distinct = pa.array({part for parts in split for part in parts}, pa.string())
        known_count = (known_values.index(distinct) != UNKNOWN).sum()
        if len(distinct) < len(texts) or known_count > is_known.sum():
            lists = split
            break
    lengths = np.array([len(parts) for parts in lists])
    elements = pa.array([part.strip() for parts in lists for part in parts], pa.string())
    offsets, element_indices = expand_spans(compute_offsets(lengths)[cell_indices], lengths[cell_indices])
    values = normalize_attribute_text(elements).take(element_indices)
    return (
        rows.take(compute_row_indices(offsets)).set_column(2, "value", values).filter(pc.field("value") != "")
    )


def _parse_list(text: str) -> list[str]:
    if not (literal := _LIST_LITERAL.fullmatch(text)):
        return text.split("|")
    content = "".join(literal.groups(""))
    if re.fullmatch(r"[\d\s.]+", content):  # numpy prints numbers without commas
        return content.split()
    return ["".join(groups) for groups in _LIST_ELEMENT.findall(content)]


def parse_quantities(column: pa.ChunkedArray, location: str) -> np.ndarray:
    """Return NaN for a non-numeric cell. All cells use the same decimal separator."""
    values, value_indices = IdMap.encode(column)
    text = pd.Series(values.ids.to_pylist(), dtype=str).str.replace(_UNIT_PATTERN, "", regex=True)
    is_short = text.str.fullmatch(r"\d{1,3}")
    long_numbers = text[text.str.fullmatch(r"[\d.,]+") & ~is_short]
    if is_short.any() and long_numbers.str.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+").all():  # as in 99 and 1.049
        text = text.str.replace("[.,]", "", regex=True)
    spellings = [
        text.where(text.str.fullmatch(_DECIMAL_POINT_PATTERN)).str.replace(",", ""),
        text.where(text.str.fullmatch(_DECIMAL_COMMA_PATTERN)).str.replace(".", "").str.replace(",", "."),
    ]
    by_point, by_comma = (
        pd.to_numeric(spelling, errors="coerce").to_numpy(float, na_value=np.nan) for spelling in spellings
    )
    point_count, comma_count = np.isfinite(by_point).sum(), np.isfinite(by_comma).sum()
    ambiguous = np.flatnonzero((np.abs(by_point - by_comma) > 0) & text.str.contains(",").to_numpy())
    if point_count == comma_count >= MIN_NUMERIC_SHARE * len(text) and len(ambiguous):
        raise DataError(
            f"{location}: the comma in {values.ids[ambiguous[0]].as_py()!r} could mark thousands or "
            "decimals. Write numbers like 1234.5."
        )
    return (by_comma if comma_count > point_count else by_point)[value_indices]


def compute_bin_edges(numbers: np.ndarray) -> list[float]:
    return np.unique(np.nanquantile(numbers, np.arange(1, _BIN_COUNT) / _BIN_COUNT)).tolist()


def bin_numbers(rows: pa.Table, numbers: np.ndarray, edges: list[float]) -> pa.Table:
    """Replace each number by its bin. Integers may be codes, so they also keep their raw value."""
    is_number = np.isfinite(numbers)
    bin_names = pa.array([f"bin {index + 1}" for index in range(len(edges) + 1)])
    columns = [bin_names.take(np.searchsorted(edges, numbers[is_number]))]
    if (numbers[is_number] % 1 == 0).all():
        columns.append(pa.array(numbers[is_number]).cast(pa.string()))
    binned = [rows.filter(is_number).set_column(2, "value", column) for column in columns]
    return pa.concat_tables([rows.filter(~is_number), *binned])
