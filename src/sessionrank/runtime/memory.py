"""The memory that this process may still allocate, within any container's limit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# By controller name in /proc/self/cgroup (empty for cgroup v2): the limit, the usage, the reclaimable cache.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_available_bytes(root: Path = Path("/")) -> int:
    """psutil reports the host's memory, even in a container. `root` holds proc/ and sys/."""
    return min([psutil.virtual_memory().available, *_iter_cgroup_available_bytes(root)])


def _iter_cgroup_available_bytes(root: Path) -> Iterator[int]:
    """Yield the unused bytes of each limited cgroup that contains this process, ancestors included."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, cgroup = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, cache_key = _CGROUP_FILES[controller]
        relative_path = Path(cgroup.lstrip("/"))
        for ancestor in relative_path, *relative_path.parents:
            directory = root / "sys/fs/cgroup" / controller / ancestor
            with suppress(OSError, ValueError):  # not mounted in this container, or the limit is "max"
                limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield limit - usage + int(statistics.get(cache_key, 0))
