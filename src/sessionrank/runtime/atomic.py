"""Atomic output: each path holds its old or its new content at every instant."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sessionrank.runtime.filesystem import (
    copy_permissions,
    copy_to_stream,
    exchange_paths,
    is_stream,
    resolve_path,
    sync_directory,
    sync_tree,
)
from sessionrank.runtime.locking import DIRECTORY_LOCK_FILE, lock_directory
from sessionrank.runtime.staging import StagingDirectory, create_staging_directory

NO_SPACE_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def stage_directory(
    directory: Path, before_publish: Callable[[Path], None] = lambda _: None
) -> Iterator[Path]:
    """Yield an empty directory whose entries move into `directory` if the block ends without an error.

    After an error or Ctrl-C, `directory` is unchanged. Replaced entries keep their permissions, and
    symlinks and streams are written through. Entering early detects an unwritable `directory`.

    Args:
        directory: The output directory, created if it is missing.
        before_publish: Called with the yielded path while no other run can publish in `directory`.
            Entries of the same name are replaced, so this is where to apply the overwrite policy.
    """
    resolved = resolve_path(directory)
    missing_directories = [path for path in (resolved, *resolved.parents) if not path.exists()]
    try:
        resolved.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(resolved) as staging:
            yield staging.new
            with lock_directory(resolved):
                before_publish(staging.new)
                _publish_entries(staging)
    except OSError as error:
        # A failed write names no file, or one in the staging directory that no longer exists.
        if error.errno in NO_SPACE_ERRNOS and Path(str(error.filename or resolved)).is_relative_to(resolved):
            raise OSError(error.errno, os.strerror(error.errno), str(directory)) from error
        raise
    finally:
        for path in missing_directories:
            with suppress(OSError):  # removes only empty directories
                path.rmdir()


@contextmanager
def stage_file(path: Path, before_publish: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Like `stage_directory` for one file: yield a temporary path of the same name that replaces `path`."""
    if is_stream(path):  # its directory, such as /dev, is not for staging
        with tempfile.TemporaryDirectory(prefix="sessionrank-") as temporary_directory:
            yield (temporary_path := Path(temporary_directory, path.name))
            copy_to_stream(temporary_path, path)
    else:
        target = resolve_path(path)
        with stage_directory(target.parent, lambda _: before_publish()) as staging_directory:
            yield (temporary_path := staging_directory / path.name)
            temporary_path.replace(staging_directory / target.name)


def _publish_entries(staging: StagingDirectory) -> None:
    """Replace all targets or none. Whatever needs disk space precedes the first replacement."""
    directory = staging.path.parent
    with ExitStack() as stack:
        replacements = []
        for source in sorted(staging.new.iterdir()):
            if source.name == DIRECTORY_LOCK_FILE:  # left by a nested `stage_directory`
                continue
            target = directory / source.name
            if is_stream(target):
                copy_to_stream(source, target)
            elif target.is_symlink():  # which may lead to another file system
                target = resolve_path(target)
                target_staging = stack.enter_context(create_staging_directory(target.parent))
                shutil.move(source, target_staging.new / target.name)
                stack.enter_context(lock_directory(target.parent))
                replacements.append(_Replacement(target_staging, target))
            else:
                replacements.append(_Replacement(staging, target))
        try:
            for replacement in replacements:
                replacement.apply()
            for parent in {replacement.target.parent for replacement in replacements}:
                sync_directory(parent)
        except BaseException:
            for replacement in reversed(replacements):
                replacement.roll_back()
            raise


class _Replacement:
    """The move of one staged entry to `target`, which can be rolled back from any point."""

    def __init__(self, staging: StagingDirectory, target: Path) -> None:
        self.source, self.backup, self.target = staging.new / target.name, staging.old / target.name, target
        if target.exists() and target.is_dir() != self.source.is_dir():  # an exchange would delete it
            code = errno.EISDIR if target.is_dir() else errno.ENOTDIR
            raise OSError(code, os.strerror(code), str(target))
        sync_tree(self.source)
        copy_permissions(target, self.source)
        self.source_status = self.source.stat()

    def apply(self) -> None:
        if self.target.exists():
            if exchange_paths(self.source, self.target):
                return
            if self.target.is_dir():  # `recover_directory` restores it after a kill before the next rename
                self.target.replace(self.backup)
            else:
                try:
                    self.backup.hardlink_to(self.target)
                except OSError:
                    shutil.copy2(self.target, self.backup)
        self.source.replace(self.target)

    def roll_back(self) -> None:
        """Infer the progress from the file system, because Ctrl-C can follow any system call."""
        if self.source.exists():
            if not self.target.exists():
                if self.backup.exists():
                    self.backup.replace(self.target)
            elif os.path.samestat(self.target.stat(), self.source_status):
                exchange_paths(self.source, self.target)
            return
        if not self.backup.is_file():
            self.target.replace(self.source)
        if self.backup.exists():
            self.backup.replace(self.target)
