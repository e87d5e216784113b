"""Parquet files."""

from pathlib import Path

import pyarrow as pa

from sessionrank.readers.formats.headers import ExpectedColumns


def read_parquet(path: Path, expected_columns: ExpectedColumns) -> pa.Table:
    from pyarrow.parquet import ParquetFile

    with pa.OSFile(str(path)) as file:
        return ParquetFile(file, page_checksum_verification=True).read()
