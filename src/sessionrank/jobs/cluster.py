"""Workers on a Ray cluster, one for each of its CPUs."""

import logging
import pickle
import socket
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, redirect_stdout
from typing import Any

import cloudpickle

from sessionrank.errors import ConfigError
from sessionrank.jobs.job import JobResult, execute_job
from sessionrank.runtime.hashing import compute_code_digest
from sessionrank.runtime.plugins import PluginSnapshot
from sessionrank.runtime.state import State
from sessionrank.runtime.threads import build_thread_environment

try:
    import ray
    from ray import exceptions
except ImportError:
    raise ConfigError(
        "--ray needs Ray, which has no build for Python 3.15 or later. Use Python 3.14, or --workers."
        if sys.version_info >= (3, 15)
        else '--ray needs Ray. Install it with: pip install ".[ray]"'
    ) from None

_CONNECT_TIMEOUT_SECONDS = 5


class RayPool:
    worker_lost_errors: tuple[type[Exception], ...] = (
        exceptions.WorkerCrashedError,
        exceptions.NodeDiedError,
        exceptions.LocalRayletDiedError,
        exceptions.OutOfMemoryError,
        exceptions.ObjectLostError,
    )

    def __init__(self, address: str) -> None:
        self._cleanup = ExitStack()
        if not ray.is_initialized():  # the host program's connection is left open
            _connect(address)
            self._cleanup.enter_context(redirect_stdout(sys.stderr))  # Ray prints warnings to stdout
            self._cleanup.callback(ray.shutdown)
        runtime_env = {"env_vars": build_thread_environment(1)}
        self._remote_function = ray.remote(num_cpus=1, max_retries=0, runtime_env=runtime_env)(_execute_task)
        self._plugins = PluginSnapshot.capture()
        self._tasks: dict[Future[JobResult], Any] = {}

    @property
    def slot_count(self) -> int:
        """The cluster's current CPU count. It is at least 1, so that a job can wait for a node to join."""
        return max(1, int(ray.cluster_resources().get("CPU", 0)))

    def submit(self, function: Callable[[], State]) -> Future[JobResult]:
        # As bytes: Ray would pass arrays read-only, and every kernel would compile again for that type.
        task = self._remote_function.remote(compute_code_digest(), self._plugins, cloudpickle.dumps(function))
        self._tasks = {future: pending for future, pending in self._tasks.items() if not future.done()}
        self._tasks[future := task.future()] = task
        return future

    def close(self) -> None:
        for future, task in self._tasks.items():
            if not future.done():
                ray.cancel(task, force=True)
        self._cleanup.close()


def _connect(address: str) -> None:
    try:
        if address != "auto":  # Ray itself would retry for many minutes
            host, _, port = address.rpartition("://")[2].rpartition(":")
            socket.create_connection((host.strip("[]"), int(port or 0)), _CONNECT_TIMEOUT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except exceptions.AuthenticationError as error:
        raise ConfigError(f"Authentication with the Ray cluster at '{address}' failed. {error}") from None
    except (OSError, ValueError, OverflowError, RuntimeError, exceptions.RayError) as error:
        raise ConfigError(
            f"Could not connect to a Ray cluster at '{address}': {error}. "
            "Pass the HOST:PORT that `ray start --head` prints."
        ) from None


def _execute_task(code_digest: bytes, plugins: PluginSnapshot, pickled_function: bytes) -> JobResult:
    if code_digest != compute_code_digest():
        raise ConfigError(
            f"The Ray node {socket.gethostname()} has another version of sessionrank or of its libraries. "
            "Install the same versions on every node."
        )
    plugins.restore()
    return execute_job(pickle.loads(pickled_function))
