"""Writing tables in the format that the file suffix specifies: CSV, compressed CSV or Parquet."""

import gzip
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from sessionrank.data.ids import escape_formulas
from sessionrank.errors import ConfigError
from sessionrank.readers.sql import connect_duckdb
from sessionrank.runtime.atomic import NO_SPACE_ERRNOS
from sessionrank.runtime.overwrite import HEAD_BYTE_COUNT, read_head

_PARQUET_SUFFIXES = ".parquet", ".pq"
_CODEC_BY_SUFFIX = {".gz": "gzip", ".zst": "zstd"}
_CODEC_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_PARQUET_MAGIC = b"PAR1"
# CSV under one of these names would be unreadable to any program that trusts the name.
_UNSUPPORTED_SUFFIXES = {
    *(".xlsx", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".feather", ".arrow"),
    *(".zip", ".bz2", ".xz"),
}
_GZIP_LEVEL = 6  # zlib's default; the default of `gzip` and pyarrow, 9, is several times slower
_ROW_GROUP_SIZE = 2**20


def is_parquet_path(path: Path) -> bool:
    return path.suffix.lower() in _PARQUET_SUFFIXES


def check_table_format(path: Path) -> None:
    """Raise `ConfigError` if the suffix of `path` specifies a format that `write_table` cannot write."""
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise ConfigError(f"{path}: cannot write {path.suffix} files. Use .csv, .csv.gz or .parquet.")


def write_table(table: pa.Table, path: Path) -> None:
    """Write Parquet, or CSV with formulas escaped, according to the suffix of `path`."""
    if is_parquet_path(path):
        _write_parquet(table, path)
    elif path.suffix.lower() in _CODEC_BY_SUFFIX:
        write_csv_batches([table], path)
    else:
        _write_csv(table, path, header=True)


def write_csv_batches(batches: Iterable[pa.Table], path: Path) -> int:
    """Write `batches` as one CSV file, holding one in memory at a time. Return the row count."""
    row_count, batch_path = 0, path.with_name(f"{path.name}.part")
    with path.open("wb") as file, _open_compressor(file, path) as output:
        for index, batch in enumerate(batches):
            _write_csv(batch, batch_path, header=index == 0)
            row_count += batch.num_rows
            with batch_path.open("rb") as batch_file:
                shutil.copyfileobj(batch_file, output)
            batch_path.unlink()
    return row_count


def read_header_line(path: Path) -> str:
    """Return the column names of a table file as a CSV line, or "" if it is unreadable.

    The content decides the format, because release 0.4.1 wrote CSV under the name of a Parquet file.
    """
    head = read_head(path)
    try:
        if head.startswith(_PARQUET_MAGIC):
            import pyarrow.parquet as pq

            with path.open("rb") as file:
                return ",".join(pq.read_schema(file).names) + "\n"
        for magic, codec in _CODEC_BY_MAGIC.items():
            if head.startswith(magic):
                with pa.input_stream(path, compression=codec) as stream:
                    head = stream.read(HEAD_BYTE_COUNT)
                break
    except (pa.ArrowException, OSError):
        return ""
    return "".join(head.decode(errors="replace").partition("\n")[:2])


def _open_compressor(file: Any, path: Path) -> Any:
    codec = _CODEC_BY_SUFFIX.get(path.suffix.lower())
    if codec == "gzip":
        return gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)  # the same table gives the same bytes
    return pa.CompressedOutputStream(file, codec) if codec else file


def _write_csv(table: pa.Table, path: Path, header: bool) -> None:
    """Quote only the cells that need it, which pyarrow's writer cannot."""
    table = pa.table([_escape_column(column) for column in table.columns], table.column_names)
    try:
        connect_duckdb().from_arrow(table).write_csv(str(path.absolute()), header=header)
    except duckdb.IOException as error:
        for code in NO_SPACE_ERRNOS:  # DuckDB reports errno only as text
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(path)) from None
        raise OSError(str(error)) from None


def _escape_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Escape each distinct text value once."""
    if _is_text(column.type):
        column = column.dictionary_encode()
    if not (pa.types.is_dictionary(column.type) and _is_text(column.type.value_type) and len(column)):
        return column
    encoded = column.combine_chunks()
    values = escape_formulas(encoded.dictionary.cast(pa.string()))
    return pa.chunked_array([pa.DictionaryArray.from_arrays(encoded.indices, values, safe=False)])


def _is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string())


def _write_parquet(table: pa.Table, path: Path) -> None:
    """Decode dictionary columns, or each row group would repeat the dictionary and load as categorical."""
    import pyarrow.parquet as pq

    schema = pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in table.schema
    )
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for batch in table.to_batches(_ROW_GROUP_SIZE):
            writer.write_batch(batch.cast(schema))
