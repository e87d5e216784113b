"""The DuckDB connection settings that readers and writers share, and their out-of-memory error."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from sessionrank.errors import DataError


def connect_duckdb() -> duckdb.DuckDBPyConnection:
    """Return a private DuckDB connection that downloads nothing and ignores the machine's time zone."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


@contextmanager
def report_out_of_memory(source_name: str) -> Iterator[None]:
    """Turn a failed allocation in Python, Arrow or DuckDB into a DataError that names the source."""
    try:
        yield
    except (MemoryError, duckdb.OutOfMemoryException):
        raise DataError(
            f"Out of memory while reading {source_name}. Export fewer days or columns, or use more memory."
        ) from None
