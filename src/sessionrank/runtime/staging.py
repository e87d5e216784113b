"""Hidden directories in which output is prepared, and recovery of those of killed runs."""

import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sessionrank.runtime.locking import OWNER_LOCK_FILE, LockHeldError, acquire_lock, lock_directory

_PREFIX = ".sessionrank-"
_NAME_PATTERN = re.compile(re.escape(_PREFIX) + "[a-z0-9_]{8}")  # as `tempfile` generates
_MAX_UNLOCKED_AGE_SECONDS = 7 * 24 * 3600  # of a staging directory that has no usable lock file


@dataclass(frozen=True)
class StagingDirectory:
    """A staging directory inside the output directory, so that a rename never crosses file systems."""

    path: Path

    @property
    def new(self) -> Path:
        """The entries to publish."""
        return self.path / "new"

    @property
    def old(self) -> Path:
        """Backups of replaced entries, where paths cannot be exchanged."""
        return self.path / "old"


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[StagingDirectory]:
    """Create a private staging directory in `directory`, locked until it is removed on exit."""
    recover_directory(directory)
    staging = StagingDirectory(Path(tempfile.mkdtemp(prefix=_PREFIX, dir=directory)))
    try:
        with acquire_lock(staging.path / OWNER_LOCK_FILE):
            staging.new.mkdir()  # after locking: `_is_abandoned` relies on this order
            staging.old.mkdir()
            yield staging
    finally:
        with suppress(OSError):  # a later run retries
            _restore_backups(staging)
            _remove_tree(staging.path)


def recover_directory(directory: Path) -> None:
    """Undo replacements in `directory` that a kill interrupted, and delete dead runs' staging directories."""
    try:
        names = list(filter(_NAME_PATTERN.fullmatch, os.listdir(directory)))  # noqa: PTH208 (caches are large)
    except OSError:
        return
    for name in names:
        staging = StagingDirectory(directory / name)
        # An OSError means another user's staging directory, or one that its owner has just removed.
        with suppress(OSError), lock_directory(directory):
            if _is_staging_directory(staging.path):
                _restore_backups(staging)  # a live run would hold the directory lock between its renames
                if _is_abandoned(staging):
                    _remove_tree(staging.path)


def _is_staging_directory(path: Path) -> bool:
    expected_names = {"new", "old", OWNER_LOCK_FILE}
    return not path.is_symlink() and all(entry.name in expected_names for entry in path.iterdir())


def _is_abandoned(staging: StagingDirectory) -> bool:
    lock_file = staging.path / OWNER_LOCK_FILE
    if staging.new.exists() and lock_file.exists():  # release 0.4.1 wrote no lock file
        try:
            with acquire_lock(lock_file, blocking=False) as is_locked:
                if is_locked:
                    return True
        except LockHeldError:
            return False
    return time.time() - staging.path.stat().st_mtime > _MAX_UNLOCKED_AGE_SECONDS


def _restore_backups(staging: StagingDirectory) -> None:
    """Restore each entry that was moved to `old` and whose replacement never left `new`."""
    for backup in list(staging.old.iterdir()) if staging.old.is_dir() else ():
        target = staging.path.parent / backup.name
        if os.path.lexists(staging.new / backup.name) and not os.path.lexists(target):
            backup.rename(target)


def _remove_tree(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except PermissionError:  # a copied mode may be read-only
        for parent, directory_names, file_names in path.walk():
            for name in directory_names + (file_names if os.name == "nt" else []):
                (parent / name).chmod(stat.S_IRWXU)
        shutil.rmtree(path)
