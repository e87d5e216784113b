"""The files of a directory or a zip archive that are parts of one table."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

from sessionrank.readers.formats import is_registered_format

# Hidden files, Spark's markers, Excel's locks and documentation. "_date=..." is a partition.
_METADATA_NAME = re.compile(r"(?i)\.|_[^=]*$|~\$|(readme|licen[sc]e|thumbs\.db|desktop\.ini)\b")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_archive(path: Path) -> bool:
    return path.suffix.casefold() == ".zip" and path.is_file()


@contextmanager
def extract_archive(path: Path) -> Iterator[Path]:
    """Yield a temporary directory with the members of the zip archive `path`."""
    with TemporaryDirectory(prefix="sessionrank-") as directory:
        try:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(directory)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ValueError(f"{error}. Create the archive again, with no password") from None
        yield Path(directory)


def list_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the files of a known format and the others, relative to `directory`, in natural order."""
    paths = []
    for parent, directory_names, file_names in directory.walk(on_error=_raise_error, follow_symlinks=True):
        directory_names[:] = [name for name in directory_names if not _METADATA_NAME.match(name)]
        paths += [
            parent.relative_to(directory) / name for name in file_names if not _METADATA_NAME.match(name)
        ]
    paths.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
    known = [path for path in paths if is_registered_format(path) or is_archive(directory / path)]
    return known, sorted(set(paths) - set(known))


def parse_partitions(relative_path: Path) -> dict[str, str]:
    """Return the columns that Hive partitioning stores in directory names, as in `event=view/`."""
    pairs = (name.split("=", 1) for name in relative_path.parent.parts if "=" in name)
    return {unquote(key): "" if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def _raise_error(error: OSError) -> None:
    raise error
