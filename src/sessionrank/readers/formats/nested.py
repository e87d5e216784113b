"""Flattening struct and list columns to rows."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.errors import DataError
from sessionrank.readers.formats.headers import (
    ExpectedColumns,
    find_columns,
    normalize_column_name,
    score_headers,
)
from sessionrank.readers.formats.text import is_list_type


def flatten_table(
    table: pa.Table, expected_columns: ExpectedColumns, format_location: Callable[[int], str]
) -> tuple[pa.Table, np.ndarray | None]:
    """Return the flat table, and the index in `table` of each row (None if the rows are unchanged).

    A list is expanded to rows only if it holds one of `expected_columns` that no scalar column holds.
    Expanding another, such as an item's tags, would duplicate events.
    """
    source_indices, table = None, _cast_view_columns(table)
    while True:
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        list_indices = [index for index, field in enumerate(table.schema) if is_list_type(field.type)]
        scalar_names = [name for index, name in enumerate(table.column_names) if index not in list_indices]
        missing_columns = [
            aliases
            for aliases in expected_columns
            if list_indices and not find_columns(scalar_names, aliases)
        ]
        required_indices = [
            index
            for index in list_indices
            if score_headers([_list_names(table.field(index))], missing_columns)[0]
        ]
        if not required_indices:
            return table, source_indices
        lengths = {
            index: pc.list_value_length(table.column(index)).fill_null(0).to_numpy() for index in list_indices
        }
        list_lengths = lengths[required_indices[0]]
        for index in required_indices[1:]:
            if (mismatches := np.flatnonzero(lengths[index] != list_lengths)).size:
                row = mismatches[0] if source_indices is None else source_indices[mismatches[0]]
                raise DataError(
                    f"{format_location(row)}: the lists '{table.field(required_indices[0]).name}' and "
                    f"'{table.field(index).name}' differ in length. Give each one value for each event."
                )
        parallel_indices = [index for index in list_indices if np.array_equal(lengths[index], list_lengths)]
        table, parent_indices = _expand_lists(table, parallel_indices, list_lengths, missing_columns)
        source_indices = parent_indices if source_indices is None else source_indices[parent_indices]


def _list_names(field: pa.Field) -> list[str]:
    """Return the candidate column names of the elements of a list column."""
    if pa.types.is_struct(field.type.value_type):
        return [name for child in field.type.value_type for name in _list_child_names(field.name, child.name)]
    return _list_singular_names(field.name)


def _list_singular_names(name: str) -> list[str]:
    key = normalize_column_name(name)
    return [name, *(key.removesuffix(suffix) for suffix in ("s", "list", "sequence", "seq"))]


def _list_child_names(parent: str, child: str) -> list[str]:
    return [child, f"{parent}.{child}", f"{parent.removesuffix('s')}.{child}"]


def _select_name(candidates: list[str], expected_columns: ExpectedColumns) -> str:
    scores = score_headers([[name] for name in candidates], expected_columns)
    return next((name for name, score in zip(candidates, scores, strict=True) if score), candidates[0])


def _expand_lists(
    table: pa.Table, list_indices: list[int], lengths: np.ndarray, expected_columns: ExpectedColumns
) -> tuple[pa.Table, np.ndarray]:
    """An empty list becomes one row of nulls, so that it is counted when it is dropped."""
    parent_indices = np.repeat(np.arange(len(table)), np.maximum(lengths, 1))
    is_empty = (lengths == 0)[parent_indices]
    element_indices = pa.array(np.cumsum(~is_empty) - 1, mask=is_empty) if is_empty.any() else None
    names, columns = [], []
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if index not in list_indices:
            names.append(name)
            columns.append(column.take(parent_indices))
            continue
        elements = pc.list_flatten(column)
        children = [(_select_name(_list_singular_names(name), expected_columns), elements)]
        if pa.types.is_struct(elements.type):
            children = []
            for field, values in zip(elements.type, elements.flatten(), strict=True):
                candidates = _list_child_names(name, field.name)[field.name in table.column_names :]
                children.append((_select_name(candidates, expected_columns), values))
        for child_name, values in children:
            names.append(child_name)
            columns.append(values if element_indices is None else values.take(element_indices))
    return pa.table(columns, names), parent_indices


def _cast_view_columns(table: pa.Table) -> pa.Table:
    """Arrow cannot take or filter the view types that polars exports."""
    for index, field in enumerate(table.schema):
        if (data_type := _replace_view_types(field.type)) != field.type:
            table = table.set_column(index, field.name, table.column(index).cast(data_type))
    return table


def _replace_view_types(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_replace_view_types(field.type)) for field in data_type])
    if is_list_type(data_type):
        value_type = _replace_view_types(data_type.value_type)
        return data_type if value_type == data_type.value_type else pa.large_list(value_type)
    if pa.types.is_string_view(data_type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(data_type) else data_type
