"""File operations that the standard library lacks: exchanging paths, copying permissions, streams."""

import ctypes
import errno
import os
import shutil
import stat
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # also the value of RENAME_SWAP on macOS
# EPERM is how some container sandboxes reject a system call. A real denial recurs in the caller's fallback.
_UNSUPPORTED_ERRNOS = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM}
_ACL_ATTRIBUTES = "system.posix_acl_access", "system.posix_acl_default"
_MAX_SYMLINK_DEPTH = 40


def resolve_path(path: Path) -> Path:
    """Follow symlinks, dangling ones too. A symlink loop raises `OSError`."""
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise
    return Path(os.path.realpath(path))


def exchange_paths(first: Path, second: Path) -> bool:
    """Swap two existing paths atomically. Return False if the system or the file system cannot."""
    names = os.fsencode(first), os.fsencode(second)
    if sys.platform == "linux" and hasattr(_load_libc(), "renameat2"):
        status = _load_libc().renameat2(_AT_FDCWD, names[0], _AT_FDCWD, names[1], _RENAME_EXCHANGE)
    elif sys.platform == "darwin" and hasattr(_load_libc(), "renamex_np"):
        status = _load_libc().renamex_np(*names, _RENAME_EXCHANGE)
    else:
        return False
    if status != 0 and (code := ctypes.get_errno()) not in _UNSUPPORTED_ERRNOS:
        raise OSError(code, os.strerror(code), str(second))
    return status == 0


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target`, and each entry below it, the mode, ACL, owner and group of its match in `source`.

    Whatever the user or the file system may not set is skipped.
    """
    if not source.exists() or source.is_dir() != target.is_dir():
        return
    if target.is_dir():
        for entry in target.iterdir():
            copy_permissions(source / entry.name, entry)
    status = source.stat()
    if sys.platform != "win32":
        for owner, group in (-1, status.st_gid), (status.st_uid, -1):  # only root may change the owner
            with suppress(OSError):
                os.chown(target, owner, group)
    if sys.platform == "linux":  # with an ACL, the group bits are its mask and alone would grant more access
        for name in _ACL_ATTRIBUTES:
            with suppress(OSError):
                os.setxattr(target, name, os.getxattr(source, name))
    with suppress(OSError):
        target.chmod(stat.S_IMODE(status.st_mode))


def sync_tree(path: Path) -> None:
    """Flush a file or a directory tree to disk. Some file systems report a full disk only now."""
    if path.is_dir():
        for entry in path.iterdir():
            sync_tree(entry)
        sync_directory(path)
    else:
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Flush the names in `directory`, where the system supports that."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_stream(path: Path) -> bool:
    """Return whether `path` is written in place: a FIFO, a character device or an open descriptor."""
    return _find_descriptor(path) is not None or path.is_fifo() or path.is_char_device()


def copy_to_stream(source: Path, stream: Path) -> None:
    # Reopening /dev/stdout would truncate a file that the shell opened with >>, and fails for a socket.
    descriptor = _find_descriptor(stream)
    with source.open("rb") as reader:
        descriptor = os.open(stream, os.O_WRONLY) if descriptor is None else os.dup(descriptor)
        with os.fdopen(descriptor, "wb") as writer:
            shutil.copyfileobj(reader, writer)


def _find_descriptor(path: Path) -> int | None:
    """Return N if `path` is /dev/fd/N or a chain of symlinks to it, such as /dev/stdout."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
