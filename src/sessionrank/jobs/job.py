"""A job, its result, and how a worker process executes it."""

from __future__ import annotations

import logging
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property
from logging.handlers import BufferingHandler
from typing import Any, Protocol

from sessionrank.errors import InputError
from sessionrank.runtime import progress
from sessionrank.runtime.hashing import compute_digest
from sessionrank.runtime.progress import log
from sessionrank.runtime.state import State

_OUT_OF_MEMORY_MESSAGES = ("can't allocate memory", "out of memory", "bad_alloc")  # of torch and LightGBM
_MAX_WARNINGS = 1000


@dataclass(frozen=True, eq=False)
class Job:
    title: str
    function: Callable[[], State]  # it includes its data, so workers need no shared disk
    inputs: Any = None  # the values that determine its result, hashed into `key`
    event_count: int = 0  # of its training data: an estimate of its cost

    @cached_property
    def key(self) -> bytes:
        return compute_digest(self.inputs)


@dataclass(frozen=True)
class JobResult:
    arrays: State = field(default_factory=dict)
    failure: str | None = None
    is_retryable: bool = False  # whether another attempt, perhaps on another machine, might succeed
    seconds: float = 0.0
    warnings: tuple[str, ...] = ()


class WorkerPool(Protocol):
    worker_lost_errors: tuple[type[Exception], ...]  # what a future raises when its worker has died

    @property
    def slot_count(self) -> int: ...

    def submit(self, function: Callable[[], State]) -> Future[JobResult]: ...

    def close(self) -> None:
        """Stop the workers, and any job that is still running."""


def execute_job(function: Callable[[], State]) -> JobResult:
    """Call `function` in a worker, and capture its failure and warnings."""
    start_time, progress.is_worker_process = time.perf_counter(), True
    log.handlers, log.propagate = [handler := BufferingHandler(_MAX_WARNINGS)], False
    log.setLevel(logging.WARNING)
    try:
        result = JobResult(function())
    except InputError as error:
        result = JobResult(failure=str(error))
    except Exception as error:
        if isinstance(error, MemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES):
            result = JobResult(failure="The job ran out of memory.", is_retryable=True)
        else:
            log.warning(traceback.format_exc())
            result = JobResult(failure=f"The job crashed with {error!r}.", is_retryable=True)
    warnings = tuple(record.getMessage() for record in handler.buffer)
    return replace(result, seconds=time.perf_counter() - start_time, warnings=warnings)
