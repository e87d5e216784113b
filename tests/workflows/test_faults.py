"""Fault injection: SIGKILL, SIGINT, a full disk and concurrent runs."""

import re
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import build_small_settings, read_csv, snapshot_directory, start_cli_process

import sessionrank
from sessionrank.readers.synthetic import write_demo
from sessionrank.runtime import atomic
from sessionrank.training.checkpoint import Checkpoint
from sessionrank.training.trainer import Trainer

KILL_IN_SECOND_EPOCH_SCRIPT = """
import os, signal, sys
from sessionrank.cli.main import main
from sessionrank.training.trainer import Trainer

def step(self, batch, rate, step=Trainer.step):
    if self.step_count * self.batch_size > 1.5 * len(self.examples):
        os.kill(os.getpid(), signal.SIGKILL)
    return step(self, batch, rate)

Trainer.step = step
main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A process that was started in the background ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    write_demo(
        directory := tmp_path_factory.mktemp("data_directory"), sessions=300, items=150, days=10, seed=3
    )
    return directory


@pytest.fixture
def submission_directory(data_directory, tmp_path):
    sessionrank.submit(data_directory, tmp_path / "submission", "popularity")
    return tmp_path / "submission"


@pytest.mark.slow
def test_killed_training_resumes_to_identical_submission(cli, data_directory, tmp_path):
    settings = [
        argument
        for pair in build_small_settings("transformer").items()
        for argument in ("--set", "{}={}".format(*pair))
    ]
    command = ["submit", "--data", str(data_directory), "--recipe", "transformer", *settings, "--out"]
    cached_command = [*command, str(tmp_path / "resumed"), "--cache", str(tmp_path / "cache")]
    killed_process = subprocess.run(
        [sys.executable, "-c", KILL_IN_SECOND_EPOCH_SCRIPT, *cached_command], check=False, timeout=240
    )
    assert killed_process.returncode == -signal.SIGKILL
    stderr = cli(*cached_command)[2]
    assert re.findall(r"\bfit, hidden, epoch (\d+)", stderr) == ["2"]
    cli(*command, tmp_path / "uninterrupted", "--no-cache")
    for name in "leaderboard.csv", "model/arrays.safetensors":
        assert (tmp_path / "resumed" / name).read_bytes() == (tmp_path / "uninterrupted" / name).read_bytes()


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [("sgc-gnn", {"stages.clicks.epochs": 2}), ("sihg4sr-v3-published", {"stages.purchases.order": "fixed"})],
)
@pytest.mark.slow
def test_resuming_from_every_checkpoint_gives_identical_weights(
    recipe, overrides, data_directory, tmp_path, monkeypatch
):
    # Makes SGC-GNN use the lazy optimiser.
    monkeypatch.setattr("sessionrank.training.trainer._MAX_DENSE_ID_ROWS", 0)
    settings, epochs = build_small_settings(recipe) | overrides, []
    uninterrupted = sessionrank.train(recipe, data_directory, settings=settings, cache=False)

    def save_and_interrupt(self, state, save=Checkpoint.save):
        save(self, state)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Checkpoint, "save", save_and_interrupt)
    monkeypatch.setattr(
        Trainer,
        "train_epoch",
        lambda *arguments, epoch=Trainer.train_epoch: epochs.append(1) or epoch(*arguments),
    )
    for _ in uninterrupted.history:
        with pytest.raises(KeyboardInterrupt):
            sessionrank.train(recipe, data_directory, settings=settings, cache=tmp_path)
    resumed = sessionrank.train(recipe, data_directory, settings=settings, cache=tmp_path)
    assert len(epochs) == len(uninterrupted.history) > 2
    np.testing.assert_equal(resumed.recommender.state_dict(), uninterrupted.recommender.state_dict())
    assert len(list(tmp_path.iterdir())) == 2  # the fit and the refit, and no checkpoint


# Five entries are replaced. Without an exchange, the model directory takes two renames.
@pytest.mark.parametrize(
    ("can_exchange", "rename_count"),
    [
        *((True, rename_count) for rename_count in range(1, 6)),
        *((False, rename_count) for rename_count in range(1, 7)),
    ],
)
def test_sigint_while_publishing_keeps_previous_submission(
    can_exchange, rename_count, data_directory, submission_directory, monkeypatch
):
    before, countdown = snapshot_directory(submission_directory), iter(range(rename_count, -100, -1))

    def interrupt_after(rename):
        def wrapper(source, target):
            result = rename(source, target)
            if submission_directory in (source.parent, target.parent) and next(countdown) == 1:
                signal.raise_signal(signal.SIGINT)
            return result

        return wrapper

    exchange = interrupt_after(atomic.exchange_paths) if can_exchange else lambda *_: False
    monkeypatch.setattr(atomic, "exchange_paths", exchange)
    monkeypatch.setattr(Path, "replace", interrupt_after(Path.replace))
    monkeypatch.setattr("sessionrank.reports.submission.render_report", lambda run: "")
    with pytest.raises(KeyboardInterrupt):
        sessionrank.submit(data_directory, submission_directory, "covisitation")
    assert snapshot_directory(submission_directory) == before


@pytest.mark.parametrize("max_file_bytes", [2_000, 200_000])  # below the size of the model, or of the lists
def test_full_disk_reports_cause_and_keeps_previous_submission(
    max_file_bytes, cli, data_directory, submission_directory
):
    sessionrank.submit(data_directory, submission_directory, "covisitation")
    before, limits = snapshot_directory(submission_directory), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        status, _, message = cli(
            "submit", "--data", data_directory, "--out", submission_directory, "--recipe", "covisitation"
        )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "too large" in message) == (2, True)
    assert snapshot_directory(submission_directory) == before


@pytest.mark.slow
def test_concurrent_submit_is_atomic(data_directory, submission_directory, tmp_path):
    command = ["submit", "--data", data_directory, "--out", submission_directory, "--recipe"]
    processes = [start_cli_process(*command, recipe) for recipe in ("covisitation", "repeat")]
    outputs = [process.communicate(timeout=240) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    run_log = read_csv(submission_directory / "ledger.csv")
    model = sessionrank.load(submission_directory / "model")
    assert sorted(run_log["recipe"]) == ["covisitation", "popularity", "repeat"]
    assert model.recipe.name == run_log["recipe"].iloc[-1]
    lists = model.predict(data_directory / "test_final_sessions.csv")
    assert lists["item_id"].tolist() == read_csv(submission_directory / "final.csv")["item_id"].tolist()


@pytest.mark.parametrize("has_flock", [True, False])  # False is the Windows implementation
def test_model_loads_during_concurrent_saves(data_directory, tmp_path, monkeypatch, has_flock):
    monkeypatch.setattr("sessionrank.runtime.locking._HAS_FLOCK", has_flock)
    models = [sessionrank.train(recipe, data_directory) for recipe in ("covisitation", "repeat")]

    def save_and_load(index):
        models[index % 2].save(tmp_path / "model")
        return sessionrank.load(tmp_path / "model").recipe.name

    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(save_and_load, range(120))) <= {"covisitation", "repeat"}
    lock_files = set() if has_flock else {".sessionrank-publish-lock"}
    assert {path.name for path in tmp_path.iterdir()} - lock_files == {"model"}


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("final.csv", "submit --recipe popularity --data {data} --out {directory}"),
        ("report.html", "submit --recipe popularity --data {data} --out {directory}"),
        ("model/notes.txt", "submit --recipe popularity --data {data} --out {directory}"),
        ("feature_views.csv", "features --data {data} --out {directory}"),
        (
            "output.csv",
            "predict {source}/model {data}/test_final_sessions.csv --out {directory}/output.csv",
        ),
        (
            "output.csv",
            "ensemble {source}/final.csv {source}/final.csv --out {directory}/output.csv",
        ),
    ],
)
def test_out_replaces_only_sessionrank_files(
    name, command, cli, data_directory, submission_directory, tmp_path
):
    directory = tmp_path / "directory"
    arguments = [
        argument.format(data=data_directory, directory=directory, source=submission_directory)
        for argument in command.split()
    ]
    assert [cli(*arguments)[0], cli(*arguments)[0]] == [0, 0]
    (directory / name).write_text("user data\n")
    before = snapshot_directory(directory)
    status, _, message = cli(*arguments)
    assert (status, Path(name).name in message) == (2, True)
    assert snapshot_directory(directory) == before
