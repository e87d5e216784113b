"""One reader for each file format, registered under its suffixes."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from sessionrank.readers.formats.compression import get_format_suffix
from sessionrank.readers.formats.headers import ExpectedColumns
from sessionrank.registry import READERS

# A reader returns named columns of any type, or the result of `headers.build_grid`.
# Only formats with no schema need `ExpectedColumns`, to recognise the header row.
type FormatReader = Callable[[Path, ExpectedColumns], pa.Table]


def get_format_reader(path: Path) -> FormatReader:
    """Return the reader for the suffix of `path`. An unknown suffix means delimited text."""
    suffix = get_format_suffix(path)
    return READERS.get(suffix if suffix and suffix in READERS else ".csv")


def is_registered_format(path: Path) -> bool:
    """Spark and Hive write parts with no suffix, which count as delimited text."""
    return not (suffix := get_format_suffix(path)) or suffix in READERS
