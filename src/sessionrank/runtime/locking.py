"""Advisory locks between processes and threads. The system releases them when their process dies."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

DIRECTORY_LOCK_FILE = ".sessionrank-publish-lock"  # used only where a directory itself cannot be locked
OWNER_LOCK_FILE = ".sessionrank-lock"  # held for the lifetime of a study run or a staging directory

_HAS_FLOCK = sys.platform != "win32"
_locked_directories: ContextVar[tuple[Path, ...]] = ContextVar("locked_directories", default=())


class LockHeldError(Exception):
    """A non-blocking attempt found the lock held."""


@contextmanager
def acquire_lock(path: Path, *, blocking: bool = True) -> Iterator[bool]:
    """Hold an exclusive lock on `path`: a directory, or a lock file that is created if it is missing.

    Yields False, and holds nothing, if the file system or the permissions allow no lock.
    With `blocking=False`, raises `LockHeldError` instead of waiting.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context((_acquire_flock if _HAS_FLOCK else _acquire_file_lock)(path, blocking))
            is_locked = True
        except (OSError, NotImplementedError):
            is_locked = False
        yield is_locked


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Wait until no other run replaces or reads entries of `directory`. Reentrant within a thread."""
    directory = Path(os.path.realpath(directory))
    with ExitStack() as stack:
        if directory not in _locked_directories.get() and directory.is_dir():
            token = _locked_directories.set((*_locked_directories.get(), directory))
            stack.callback(_locked_directories.reset, token)
            stack.enter_context(acquire_lock(directory))
        yield


@contextmanager
def _acquire_flock(path: Path, blocking: bool) -> Iterator[None]:
    import fcntl

    # Locking a directory needs no write permission and creates no file. NFS locks only writable files.
    is_read_only = path.is_dir() or (path.exists() and not os.access(path, os.W_OK))
    descriptor = os.open(path, os.O_RDONLY if is_read_only else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
        except BlockingIOError:
            raise LockHeldError(path) from None
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a fork copied the descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _acquire_file_lock(path: Path, blocking: bool) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(path / DIRECTORY_LOCK_FILE if path.is_dir() else path).acquire(blocking=blocking)
    except Timeout:
        raise LockHeldError(path) from None
    with lock:
        yield
