"""Thread limits. OMP_NUM_THREADS limits every library, in this process and in its workers."""

import os
import sys


def get_thread_limit() -> int | None:
    value = os.environ.get("OMP_NUM_THREADS", "")
    return (int(value) or None) if value.isdecimal() else None


def get_core_count() -> int:
    """Return the cores that this process may use, within any container's quota and OMP_NUM_THREADS."""
    import loky

    return min(loky.cpu_count(), get_thread_limit() or sys.maxsize)


def build_thread_environment(thread_count: int) -> dict[str, str]:
    """Return the environment variables that limit a worker process to `thread_count` threads."""
    return {f"{library}_NUM_THREADS": str(thread_count) for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")}


def limit_numba_threads() -> None:
    """Call before importing numba, which ignores OMP_NUM_THREADS and overrides it for torch and LightGBM."""
    if "numba" not in sys.modules and (limit := get_thread_limit()):
        os.environ.setdefault("NUMBA_NUM_THREADS", str(limit))


def sync_thread_counts() -> None:
    """Set numba's thread count to torch's, and restore torch's, which numba's initialisation resets."""
    import numba
    import torch

    thread_count = torch.get_num_threads()
    numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(thread_count)
