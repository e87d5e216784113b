"""Worker processes on this machine."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

import loky  # unlike multiprocessing, it does not run the user's script again in each worker
import psutil

from sessionrank.jobs.job import JobResult, execute_job
from sessionrank.runtime.memory import get_available_bytes
from sessionrank.runtime.plugins import PluginSnapshot
from sessionrank.runtime.state import State
from sessionrank.runtime.threads import build_thread_environment, get_core_count

_BYTES_PER_WORKER = 2 * 2**30
_PARENT_POLL_SECONDS = 0.5

# loky restarts a worker whose memory has grown. That is no leak here: trials differ in size.
warnings.filterwarnings("ignore", "A worker was restarted", module="loky")


def get_default_worker_count() -> int:
    return max(1, min(get_core_count(), get_available_bytes() // _BYTES_PER_WORKER))


class LocalPool:
    """One executor for each worker, since a worker's death fails all the jobs of a shared executor."""

    worker_lost_errors: tuple[type[Exception], ...] = (loky.process_executor.TerminatedWorkerError,)

    def __init__(self, worker_count: int) -> None:
        self.slot_count = worker_count
        self._environment = build_thread_environment(max(1, get_core_count() // worker_count))
        self._plugins = PluginSnapshot.capture()
        self._latest_futures: dict[loky.ProcessPoolExecutor, Future[JobResult]] = {}

    def submit(self, function: Callable[[], State]) -> Future[JobResult]:
        while True:
            idle_executors = (executor for executor, future in self._latest_futures.items() if future.done())
            executor = next(idle_executors, None) or loky.ProcessPoolExecutor(
                1,
                initializer=_initialize_worker,
                initargs=(os.getpid(), self._plugins),
                env=self._environment,
            )
            try:
                self._latest_futures[executor] = executor.submit(execute_job, function)
                return self._latest_futures[executor]
            except self.worker_lost_errors:
                del self._latest_futures[executor]

    def close(self) -> None:
        for executor in self._latest_futures:
            executor.shutdown(kill_workers=True)


def call_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    """Return `function(*arguments)`, computed in a new interpreter that shares no library with this one."""
    executor = loky.ProcessPoolExecutor(1, initializer=_initialize_worker, initargs=(os.getpid(),))
    try:
        return executor.submit(function, *arguments).result()
    finally:
        executor.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int, plugins: PluginSnapshot | None = None) -> None:
    """Leave Ctrl-C to the parent, exit when the parent does, and register its plugins."""

    def watch_parent() -> None:
        # On Windows, os.getppid() keeps returning the id of a parent that has exited.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch_parent, daemon=True).start()
    if plugins:
        plugins.restore()
