"""The training cache: results kept under a digest of their settings, their data and the code."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from platformdirs import user_cache_path

from sessionrank.errors import ConfigError
from sessionrank.runtime.hashing import compute_code_digest
from sessionrank.runtime.progress import log
from sessionrank.runtime.result_store import ENTRY_SUFFIX, ResultStore
from sessionrank.runtime.state import State

type CacheOption = bool | str | Path

_MAX_BYTES = 4 * 2**30  # beyond it, the least recently used entries are evicted
_DIRECTORY_MODE = 0o700


@dataclass(frozen=True)
class Cache(ResultStore):
    """Only its owner can read it, because entries may hold training sessions. A failed write is a miss."""

    file_mode: ClassVar[int] = 0o600
    hit_titles: list[str] = field(default_factory=list)

    @classmethod
    def from_option(cls, option: CacheOption) -> "Cache | None":
        """`option` is a directory, True for the user's cache directory, or False for no cache."""
        if option is False or option is None:
            return None
        if option is True:
            directory = user_cache_path("sessionrank")
            with suppress(OSError):  # it may exist with a wider mode
                directory.chmod(_DIRECTORY_MODE)
            return cls(directory)
        if not isinstance(option, str | os.PathLike):
            raise ConfigError(f"cache must be a directory, True or False, not {option!r}.")
        return cls(Path(option))

    def get(self, title: str, key: bytes) -> State | None:
        if (arrays := super().get(title, key)) is not None:
            self.hit_titles.append(title)
            log.info(f"{title}: reused from {self.directory}")
            with suppress(OSError):
                self._get_path(key).touch()
        return arrays

    def put(self, key: bytes, arrays: State) -> None:
        try:
            self.directory.mkdir(_DIRECTORY_MODE, parents=True, exist_ok=True)
            super().put(key, arrays)
            self._evict_entries()
        except OSError as error:
            log.warning(f"Note: this training is not cached: {error}")

    def _get_path(self, key: bytes) -> Path:
        return super()._get_path(hashlib.sha256(compute_code_digest() + key).digest())

    def _evict_entries(self) -> None:
        total_bytes = 0
        with suppress(FileNotFoundError):  # another process is evicting too
            paths = self.directory.glob(f"*{ENTRY_SUFFIX}")
            for path in sorted(paths, key=lambda path: -path.stat().st_mtime):
                total_bytes += path.stat().st_size
                if total_bytes > _MAX_BYTES:
                    path.unlink()
