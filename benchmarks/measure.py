"""Measurement utilities. As a script, it prints the wall time and peak memory of a `sessionrank` command."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

_POLL_INTERVAL_SECONDS = 0.25
# A child inherits its parent's peak RSS, so the command is spawned by a minimal launcher process.
_LAUNCHER = """
import os, sys, time
start_time = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start_time, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Measurement:
    stdout: str
    seconds: float
    peak_gb: float  # includes workers, as a sampled sum of RSS that counts shared pages once per process


def run_python(*arguments: object, python: str = sys.executable) -> Measurement:
    """Run `python` with `arguments` in a new process, to isolate its memory and allocator state."""
    command, peak_total_rss = [sys.executable, "-S", "-c", _LAUNCHER, python, *map(str, arguments)], 0
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen(command, stdout=output)
        while child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                descendants = psutil.Process(child.pid).children(recursive=True)
                peak_total_rss = max(
                    peak_total_rss, sum(process.memory_info().rss for process in descendants)
                )
            time.sleep(_POLL_INTERVAL_SECONDS)
        if child.returncode:
            sys.exit(child.returncode)
        output.seek(0)
        stdout, _, usage = output.read().rstrip().rpartition("\n")
    seconds, max_rss = map(float, usage.split())
    return Measurement(
        stdout, seconds, max(max_rss * (1 if sys.platform == "darwin" else 1024), peak_total_rss) / 1e9
    )


def measure_rate(run_batch: Callable[[], int], seconds: float) -> float:
    """Return the units per second of `run_batch`, which returns a count. Warm-up takes `seconds / 2`."""
    for duration in seconds / 2, seconds:
        start_time, unit_count = time.perf_counter(), 0
        while time.perf_counter() - start_time < duration:
            unit_count += run_batch()
    return unit_count / (time.perf_counter() - start_time)


if __name__ == "__main__":
    run = run_python("-m", "sessionrank", *sys.argv[1:])
    print(f"{run.stdout}\n{run.seconds:.1f} s, {run.peak_gb:.1f} GB")
