"""Named arrays on disk, as one checksummed safetensors file for each key."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import safetensors.numpy

from sessionrank.runtime.atomic import stage_directory
from sessionrank.runtime.state import State

ENTRY_SUFFIX = ".sessionrank-cache"  # eviction deletes no other file
_CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class ResultStore:
    """A study's job results. Entries stay valid after a code change, and are never evicted."""

    directory: Path
    file_mode: ClassVar[int] = 0o666  # before the umask

    def has(self, key: bytes) -> bool:
        return os.path.isfile(self._get_path(key))  # noqa: PTH113 (it never raises)

    def get(self, title: str, key: bytes) -> State | None:
        """Return the entry, or None if it is absent or corrupt. `title` names it in the log."""
        with suppress(OSError):
            stored = self._get_path(key).read_bytes()
            if stored[:_CHECKSUM_BYTES] == hashlib.sha256(content := stored[_CHECKSUM_BYTES:]).digest():
                return safetensors.numpy.load(content)
        return None

    def put(self, key: bytes, arrays: State) -> None:
        content = safetensors.numpy.save(
            {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        )
        with stage_directory(self.directory) as staging_directory:
            path = staging_directory / self._get_path(key).name
            path.touch(self.file_mode)
            path.write_bytes(hashlib.sha256(content).digest() + content)

    def drop(self, key: bytes) -> None:
        with suppress(OSError):
            self._get_path(key).unlink()

    def _get_path(self, key: bytes) -> Path:
        return self.directory / f"{key.hex()}{ENTRY_SUFFIX}"
