"""The job runner, with real worker processes."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import build_small_settings, read_csv, wait_until

import sessionrank
from sessionrank.errors import ConfigError, TrainingError
from sessionrank.jobs import local
from sessionrank.jobs.job import Job
from sessionrank.jobs.runner import Runner
from sessionrank.runtime.memory import get_available_bytes
from sessionrank.runtime.result_store import ResultStore
from sessionrank.training.trainer import Trainer


@pytest.mark.slow
def test_job_failure_or_worker_death_is_isolated(tmp_path, monkeypatch):
    def run_job(name):
        with (tmp_path / name).open("a") as attempt_log:
            attempt_log.write("x")
        if name == "diverges":
            raise TrainingError("Training diverged")
        if name == "allocates":
            np.empty(2**50)
        if name == "always dies" or (name == "dies once" and (tmp_path / name).read_text() == "x"):
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.5 * (name == "slow"))
        return {"threads": np.array([int(os.environ["OMP_NUM_THREADS"])])}

    monkeypatch.setattr(local, "get_core_count", lambda: 7)
    names = ["slow", "always dies", "diverges", "allocates", "dies once", "fast"]
    jobs = [Job(name, partial(run_job, name), name) for name in names]
    with Runner(ResultStore(tmp_path / "jobs"), workers=2) as runner:
        results = dict(zip(names, runner.run_jobs(jobs), strict=True))
        runner.run_jobs(jobs)
    assert [len((tmp_path / name).read_text()) for name in names] == [1, 3, 1, 1, 2, 1]
    assert [name for name in names if results[name].failure] == names[1:4]
    assert "diverged" in results["diverges"].failure
    assert all("memory" in results[name].failure for name in ("always dies", "allocates"))

    with Runner(ResultStore(tmp_path / "jobs"), workers=1) as runner:
        *rerun_results, crash_result = runner.run_jobs([*jobs[2:], Job("bug", lambda: 1 / 0)])
    # Only the out-of-memory job runs again.
    assert [len((tmp_path / name).read_text()) for name in names[2:]] == [1, 2, 2, 1]
    assert (rerun_results[0].failure, "ZeroDivisionError" in crash_result.failure) == (
        results["diverges"].failure,
        True,
    )
    assert rerun_results[-1].arrays["threads"].item() == 3


def test_workers_stay_within_the_thread_limit(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert Runner().pool.slot_count == 1


@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "usage_file", "cache_key"),
    [
        ("0::/", "", "memory.max", "memory.current", "inactive_file"),
        ("0::/pod/container", "pod", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/docker/1",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_available_memory_respects_the_cgroup_limit(
    tmp_path, membership, directory, limit_file, usage_file, cache_key
):
    assert get_available_bytes(tmp_path) > 10**6  # no cgroups, as on macOS and Windows
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{membership}\n")
    (cgroup := tmp_path / "sys/fs/cgroup" / directory).mkdir(parents=True)
    (cgroup / usage_file).write_text("700\n")
    (cgroup / "memory.stat").write_text(f"anon 500\n{cache_key} 200\n")
    (cgroup / limit_file).write_text("1000\n")
    assert get_available_bytes(tmp_path) == 500
    (cgroup / limit_file).write_text("max\n")
    assert get_available_bytes(tmp_path) > 10**6


def test_worker_count_follows_available_memory(monkeypatch):
    monkeypatch.setattr(local, "get_core_count", lambda: 64)
    monkeypatch.setattr(local, "get_available_bytes", lambda: 7 * 2**30)
    assert Runner().pool.slot_count == 3


@pytest.mark.slow
def test_worker_exits_with_parent_when_getppid_is_constant():
    """On Windows, os.getppid keeps returning the id of a parent that has exited."""
    code = (
        "import os, sys; from sessionrank.jobs.local import _initialize_worker; parent = int(sys.argv[1]); "
        "os.getppid = lambda: parent; _initialize_worker(parent); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], **pipes) as parent,
        subprocess.Popen([sys.executable, "-c", code, str(parent.pid)], **pipes) as worker,
    ):
        worker.stdout.readline()
        assert psutil.Process(worker.pid).status() != psutil.STATUS_ZOMBIE
        parent.kill()
        wait_until(lambda: worker.poll() is not None)
        assert worker.returncode == 1


@pytest.mark.slow
def test_ensemble_trained_in_workers_matches_in_process(dressipi_directory, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "sessionrank")
    settings = build_small_settings("fast")
    views = read_csv(dressipi_directory / "test_final_sessions.csv")
    in_process_model = sessionrank.train(
        "fast", dressipi_directory, settings=settings, cache=False, workers=1
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "train_epoch", lambda *_: pytest.fail("a network of a fold trained in this process")
        )
        patch.setattr("sessionrank.models.ensemble.base.Ensemble.refit", lambda *_: None)
        worker_model = sessionrank.train(
            "fast", dressipi_directory, settings=settings, cache=tmp_path, workers=2
        )
        assert "reused from" not in caplog.text
        cached_model = sessionrank.train("fast", dressipi_directory, settings=settings, cache=tmp_path)
        assert "reused from" in caplog.text
    losses = [
        pd.DataFrame(model.history).query("run == 'fit'")["loss"]
        for model in (in_process_model, worker_model)
    ]
    np.testing.assert_allclose(*losses, rtol=1e-3)
    assert worker_model.validation["mrr@100"] == pytest.approx(
        in_process_model.validation["mrr@100"], abs=0.01
    )
    pd.testing.assert_frame_equal(cached_model.predict(views), worker_model.predict(views))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--workers", 0], "from 1 up"),
        (["--workers", 2, "--ray", "auto"], "--ray"),
        (["--ray", "x"], "HOST:PORT" if sys.version_info < (3, 15) else "no build for Python 3.15"),
    ],
)
def test_invalid_workers_or_ray_option_exits_2(cli, dressipi_directory, tmp_path, options, cause):
    status, _, error = cli(
        "train", "popularity", "--data", dressipi_directory, "--out", tmp_path / "model", *options
    )
    assert (status, cause in error) == (2, True)


@pytest.mark.parametrize("options", [{"workers": True}, {"workers": 1.5}, {"ray": 6379}])
def test_runner_rejects_options_of_wrong_type(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Runner(**options)
