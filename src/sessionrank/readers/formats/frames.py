"""In-memory tables: pandas, and anything with the Arrow stream interface, such as polars."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from sessionrank.readers.formats.text import format_bytes

if TYPE_CHECKING:
    import pandas as pd

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # pandas' name for it in Arrow and Parquet
_TIME_NAME = re.compile(r"(?i)time|date|^ts$")


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def is_frame(value: object) -> bool:
    if hasattr(value, "iloc"):
        return getattr(value, "ndim", None) == 2
    return hasattr(type(value), "__arrow_c_stream__") and hasattr(value, "schema")


def read_frame(frame: Any) -> pa.Table:
    """Return the columns of `frame`, and the levels of a pandas index that are not also columns."""
    if not hasattr(frame, "iloc"):
        return pa.RecordBatchReader.from_stream(frame).read_all()
    names = [str(name) for name in frame.columns]
    columns = [_convert_series(frame.iloc[:, index]) for index in range(len(names))]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if values.dtype.kind not in "iu" if name is None else str(name) not in names:
            names.append(f"__index_level_{level}__" if name is None else str(name))
            columns.append(_convert_series(values.to_series()))
    return pa.table(columns, names)


def get_integer_dtypes(frame: Any) -> dict[str, str]:
    """Return pandas' names of the integer types by column, which distinguish `Int64` from `int64`."""
    dtypes = frame.dtypes.items() if hasattr(frame, "iloc") else ()
    return {str(name): str(dtype) for name, dtype in dtypes if dtype.kind in "iu"}


def resolve_unnamed_index(table: pa.Table) -> pa.Table:
    """Name an unnamed pandas index `time` if it holds the only times, and otherwise drop it."""
    indices = [index for index, name in enumerate(table.column_names) if _UNNAMED_INDEX.fullmatch(name)]
    for index in reversed(indices):
        column, table = table.column(index), table.remove_column(index)
        if _has_timestamps(column):
            has_times = any(map(_TIME_NAME.search, table.column_names))
            table = table.append_column("index" if has_times else "time", column)
    return table


def _has_timestamps(column: pa.ChunkedArray) -> bool:
    return len(column) > 0 and (
        pa.types.is_timestamp(column.type) or bool(re.match(r"\d{4}-\d\d-\d\d", str(column[0].as_py())))
    )


def _convert_series(series: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Keep the type where it affects reading. Any other column, such as one of mixed types, becomes text."""
    from pandas.api.types import infer_dtype

    values = series.cat.categories if series.dtype == "category" else series
    is_typed = values.dtype.kind in "iufMS" or hasattr(values.dtype, "pyarrow_dtype")
    if is_typed or infer_dtype(values) in ("bytes", "floating", "mixed"):
        with suppress(
            pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, TypeError
        ):
            return pa.array(series, from_pandas=True)
    if series.dtype == object and infer_dtype(series).startswith("mixed"):
        series = series.map(
            lambda value: format_bytes(value) if isinstance(value, bytes) else str(value), na_action="ignore"
        )
    return pa.array(series.astype("string"))
