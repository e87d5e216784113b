"""Converting typed columns to the text that a CSV export of them would hold."""

import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.ids import format_bytes
from sessionrank.readers.sql import connect_duckdb

VALUE_SEPARATOR = "|"  # between the values of a multi-valued cell
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def is_list_type(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not isinstance(
        data_type, pa.MapType
    )


def get_value_type(data_type: pa.DataType) -> pa.DataType:
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def convert_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` as trimmed strings, in which a null or NaN is empty."""
    return pa.chunked_array(map(_trim_chunk, _cast_to_string(column).chunks), pa.string())


def _trim_chunk(chunk: pa.Array) -> pa.Array:
    """Return `chunk` itself if nothing changes, so that a large file is not held in memory twice."""
    chunk = chunk.fill_null("") if chunk.null_count else chunk
    trimmed = pc.utf8_trim_whitespace(chunk)
    return chunk if trimmed.equals(chunk) else trimmed


def _cast_to_string(column: pa.ChunkedArray) -> pa.ChunkedArray:
    data_type = column.type
    if data_type in _TEXT_TYPES or pa.types.is_integer(data_type):
        return column.cast(pa.string())
    if pa.types.is_dictionary(data_type):
        chunks = [_cast_array(chunk.dictionary).take(chunk.indices) for chunk in column.chunks]
    elif data_type in _BINARY_TYPES or pa.types.is_fixed_size_binary(data_type):
        encoded = column.cast(pa.large_binary()).combine_chunks().dictionary_encode()
        texts = pa.array(map(format_bytes, encoded.dictionary.to_pylist()), pa.string())
        chunks = [texts.take(encoded.indices)]
    elif is_list_type(data_type) and not pa.types.is_nested(data_type.value_type):
        chunks = [_join_values(chunk) for chunk in column.chunks]
    else:
        if pa.types.is_floating(data_type):
            column = column.cast(pa.float32()) if data_type == pa.float16() else column
            column = pc.if_else(pc.is_nan(column), None, column)
        connection = connect_duckdb().register("cells", pa.table({"cell": column}))
        return connection.sql("SELECT cell::VARCHAR FROM cells").to_arrow_table().column(0).cast(pa.string())
    return pa.chunked_array(chunks, pa.string())


def _cast_array(array: pa.Array) -> pa.Array:
    return convert_to_text(pa.chunked_array([array])).combine_chunks()


def _join_values(lists: pa.Array) -> pa.Array:
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0).cast(pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, _cast_array(lists.flatten())), VALUE_SEPARATOR)
