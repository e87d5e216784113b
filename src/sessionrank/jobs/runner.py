"""Running jobs in parallel, and storing each result as soon as it arrives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Self

from sessionrank.errors import ConfigError, TrainingError
from sessionrank.jobs.job import Job, JobResult, WorkerPool
from sessionrank.runtime.cache import Cache
from sessionrank.runtime.progress import log
from sessionrank.runtime.result_store import ResultStore
from sessionrank.runtime.state import State, decode_text, encode_text

_MAX_ATTEMPTS = 3  # of a job whose worker dies
_FAILURE_KEY = "failure"  # among a study's stored arrays
_WORKER_LOST_MESSAGE = "The worker died on every attempt, most likely for lack of memory."
# Below these sizes, one process with all the threads finishes before workers would.
_MIN_PARALLEL_JOBS, _MIN_PARALLEL_EVENTS = 4, 400_000


class Runner:
    """A context manager, on whose exit its workers stop.

    Args:
        store: Where results are stored: the training cache, a study's result store, or None.
        workers: The number of local processes. The default depends on the cores, memory and job count.
        ray: The address of a Ray cluster to use instead of local processes.
    """

    def __init__(
        self, store: ResultStore | None = None, workers: int | None = None, ray: str | None = None
    ) -> None:
        if workers is not None and (ray or type(workers) is not int or workers < 1):
            raise ConfigError("--workers takes an integer from 1 up, and cannot be combined with --ray.")
        if not isinstance(ray, str | None):
            raise ConfigError(f"ray must be an address such as 'HOST:PORT' or 'auto', not {ray!r}.")
        self.store, self._worker_count, self._ray_address = store, workers, ray
        self._pool: WorkerPool | None = None
        self._precomputed: dict[bytes, State] = {}
        self._failures: dict[bytes, JobResult] = {}  # not retried in this run
        self._logged_warnings: set[str] = set()

    def __enter__(self) -> Self:
        if self._ray_address:
            from sessionrank.jobs.cluster import RayPool

            self._pool = RayPool(self._ray_address)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.close()
        self._pool, self._precomputed = None, {}

    @property
    def checkpoint_cache(self) -> Cache | None:
        """Where jobs may save checkpoints. A cluster shares no disk, and a study stores only results."""
        return self.store if isinstance(self.store, Cache) and not self._ray_address else None

    @property
    def pool(self) -> WorkerPool:
        if self._pool is None:
            from sessionrank.jobs.local import LocalPool, get_default_worker_count

            self._pool = LocalPool(self._worker_count or get_default_worker_count())
        return self._pool

    def stream_results(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, JobResult]]:
        """Yield results as they arrive. `jobs` advances only for an idle worker, so it may use them."""
        pending, retries = iter(jobs), list[tuple[Job, int]]()
        running: dict[Future[JobResult], tuple[Job, int]] = {}
        while True:
            while not running or len(running) < self.pool.slot_count:
                job, attempt_count = retries.pop() if retries else (next(pending, None), 0)
                if job is None:
                    break
                running[self.pool.submit(job.function)] = job, attempt_count + 1
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, attempt_count = running.pop(future)
                if not isinstance(future.exception(), self.pool.worker_lost_errors):
                    self._log_warnings(result := future.result())
                    yield job, result
                elif attempt_count < _MAX_ATTEMPTS:
                    log.warning(f"Note: a worker died, so '{job.title}' is retried")
                    retries.append((job, attempt_count))
                else:
                    yield job, JobResult(failure=_WORKER_LOST_MESSAGE, is_retryable=True)

    def run_jobs(self, jobs: Sequence[Job]) -> list[JobResult]:
        """Return each job's result, from the store where it has one. A failure does not stop the others."""
        results = {job: result for job in jobs if (result := self._load_result(job))}
        for job, result in self.stream_results([job for job in jobs if job not in results]):
            results[job] = result
            self._save_result(job, result)
            status = f"failed. {result.failure}" if result.failure else f"{result.seconds:.1f} s"
            log.info(f"[{len(results)}/{len(jobs)}] {job.title}: {status}")
        return [results[job] for job in jobs]

    def precompute(self, jobs: Iterable[Job]) -> None:
        """Run `jobs` ahead of `get_or_compute`, if running them in parallel is faster than in sequence."""
        if self._worker_count == 1:
            return
        distinct_jobs = {job.key: job for job in jobs if job.key not in self._precomputed}
        missing_jobs = [job for job in distinct_jobs.values() if not (self.store and self.store.has(job.key))]
        missing_jobs.sort(key=lambda job: -job.event_count)
        if self._ray_address:
            results = self.run_jobs(missing_jobs)
        elif (worker_count := self._choose_worker_count(missing_jobs)) > 1:
            with Runner(self.store, worker_count) as runner:  # so that its workers' memory is freed at once
                results = runner.run_jobs(missing_jobs)
        else:
            return
        for job, result in zip(missing_jobs, results, strict=True):
            if result.failure:
                raise TrainingError(f"{job.title}: {result.failure}")
            self._precomputed[job.key] = result.arrays

    def get_or_compute(self, job: Job, *, in_process: bool = False) -> State:
        """Return the precomputed or stored result, or compute it: on any cluster, unless `in_process`."""
        if self._ray_address and not in_process:
            self.precompute([job])
        if self._precomputed and job.key in self._precomputed:
            return self._precomputed.pop(job.key)
        if self.store is None:
            return job.function()
        if (arrays := self.store.get(job.title, job.key)) is None:
            self.store.put(job.key, arrays := job.function())
        return arrays

    def _load_result(self, job: Job) -> JobResult | None:
        if self.store is None or (arrays := self.store.get(job.title, job.key)) is None:
            return self._failures.get(job.key)
        return (
            JobResult(failure=decode_text(arrays[_FAILURE_KEY]))
            if _FAILURE_KEY in arrays
            else JobResult(arrays)
        )

    def _save_result(self, job: Job, result: JobResult) -> None:
        """A study also stores deterministic failures, so that resuming it does not repeat them."""
        if result.failure:
            self._failures[job.key] = result
            if self.store and not (result.is_retryable or isinstance(self.store, Cache)):
                self.store.put(job.key, {_FAILURE_KEY: encode_text(result.failure)})
        elif self.store:
            self.store.put(job.key, result.arrays)

    def _choose_worker_count(self, jobs: Sequence[Job]) -> int:
        from sessionrank.jobs.local import get_default_worker_count

        event_count = sum(job.event_count for job in jobs)
        is_large = len(jobs) >= _MIN_PARALLEL_JOBS and event_count >= _MIN_PARALLEL_EVENTS
        return min(len(jobs), self._worker_count or (get_default_worker_count() if is_large else 1))

    def _log_warnings(self, result: JobResult) -> None:
        for message in result.warnings:
            if message not in self._logged_warnings:
                self._logged_warnings.add(message)
                log.warning(message)
