"""The overwrite policy: output replaces only an empty file, or output of the same kind.

Each writer supplies the predicate that recognises its output.
"""

import codecs
from collections.abc import Callable, Iterable
from pathlib import Path

from sessionrank.errors import ConfigError
from sessionrank.runtime.filesystem import is_stream, resolve_path
from sessionrank.runtime.locking import DIRECTORY_LOCK_FILE, OWNER_LOCK_FILE
from sessionrank.runtime.staging import recover_directory

type PathPredicate = Callable[[Path], bool]

HEAD_BYTE_COUNT = 500
# File managers create and recreate these automatically. The names are in lower case.
_METADATA_FILES = {
    *(".ds_store", ".localized", "icon\r"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini"),
    ".directory",
    *(DIRECTORY_LOCK_FILE, OWNER_LOCK_FILE),
}
_APPLE_DOUBLE_PREFIX = "._"


def check_file_overwritable(path: Path, is_output_file: PathPredicate, description: str) -> None:
    """Raise `ConfigError` if writing the file `path` would destroy user data.

    Args:
        path: The output file. A symlink is resolved to its target. A stream is accepted and never read.
        is_output_file: Recognises a non-empty regular file that may be replaced.
        description: Completes the message "`path` is not ...".
    """
    if is_stream(path) or not path.exists():
        return
    if path.is_dir():
        raise ConfigError(f"{path} is a directory, but the output is a file. Choose another name.")
    if not _is_replaceable(path, is_output_file):
        raise ConfigError(f"{path} is not {description}, and would be lost. Move it, or choose another name.")


def check_directory_overwritable(directory: Path, is_output_entry: PathPredicate, description: str) -> None:
    """Raise `ConfigError` unless `directory` is missing, or holds only metadata files and accepted entries.

    Args:
        directory: The output directory.
        is_output_entry: Recognises an entry that may be present.
        description: Completes the message "`directory` holds NAME, which is not ...".
    """
    if not directory.exists():
        return
    if not directory.is_dir():
        raise ConfigError(f"{directory} is a file, but the output is a directory. Choose another name.")
    recover_directory(directory)
    for entry in sorted(directory.iterdir()):
        if not (is_metadata_file(entry) or is_output_entry(entry)):
            raise ConfigError(
                f"{directory} holds '{entry.name}', which is not {description}. "
                "Move it, or choose another directory."
            )


def check_not_input(path: Path, input_paths: Iterable[Path]) -> None:
    """Raise `ConfigError` if the output `path` is one of `input_paths`, or lies inside one."""
    for input_path in input_paths:
        if not is_stream(path) and resolve_path(path).is_relative_to(resolve_path(input_path)):
            raise ConfigError(f"--out would change the input {input_path}. Choose another name.")


def is_metadata_file(path: Path) -> bool:
    """Return whether `path` is a file manager's metadata or a lock file, neither of which is user data."""
    name = path.name.lower()
    return (name in _METADATA_FILES or name.startswith(_APPLE_DOUBLE_PREFIX)) and path.is_file()


def read_head(path: Path, byte_count: int = HEAD_BYTE_COUNT) -> bytes:
    """Return the start of a regular file, without the byte order mark that a spreadsheet may add."""
    with path.open("rb") as file:
        return file.read(byte_count).removeprefix(codecs.BOM_UTF8)


def match_prefix(*prefixes: str) -> PathPredicate:
    """Return a predicate for files that start with one of `prefixes`."""
    return lambda path: read_head(path).startswith(tuple(prefix.encode() for prefix in prefixes))


def _is_replaceable(path: Path, is_output_file: PathPredicate) -> bool:
    return path.is_file() and (path.stat().st_size == 0 or is_output_file(path))
