"""Tuning with the Optuna and SigOpt engines."""

import json
import sqlite3
import threading
import tomllib
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle

import numpy as np
import optuna
import psutil
import pytest
from helpers import ReportParser, build_small_settings, edit_csv, kill_process, start_cli_process, wait_until
from optuna.trial import TrialState

import sessionrank
from sessionrank.config.recipes import Recipe
from sessionrank.config.resources import list_builtin_files
from sessionrank.config.search_space import Choice, Range
from sessionrank.errors import ConfigError
from sessionrank.models.baselines.covisitation import Covisitation
from sessionrank.studies.effects import Effect
from sessionrank.studies.folds import build_study_folds, evaluate_recipe
from sessionrank.studies.replicates import Confirmation
from sessionrank.studies.tuning.sigopt import SigOpt
from sessionrank.studies.tuning.space import resolve_search_space
from sessionrank.studies.tuning.trial import run_trial

# This position_decay ignores all views but the last, so the search can improve on it.
MISTUNED_RECIPE = """
base = "covisitation"
position_decay = 0.01
search = { position_decay = { low = 0.01, high = 1 }, reach = [1, 10] }
"""
OUT_OF_MEMORY_PLUGIN = """
import numpy as np
import torch

import sessionrank
from sessionrank.models.baselines.popularity import Popularity


class Settings(Popularity.settings_type):
    allocator: str = "none"


@sessionrank.register_model("allocating")
class Allocating(Popularity):
    settings_type = Settings

    def fit(self, *arguments):
        if library := {"numpy": np, "torch": torch}.get(self.settings.allocator):
            library.empty(2**60, dtype=library.uint8)  # exceeds any address space
        super().fit(*arguments)
"""


def read_trials(directory):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{directory}/trials.db").trials


@pytest.fixture
def mistuned_recipe(tmp_path):
    (path := tmp_path / "mistuned.toml").write_text(MISTUNED_RECIPE)
    return path


@pytest.fixture
def run_tune(cli, mistuned_recipe, dressipi_directory, tmp_path):
    """A function from a trial count to the CLI's result for the study in `tmp_path / "study"`."""
    options = "--data", dressipi_directory, "--out", tmp_path / "study", "--workers", 1
    return lambda trial_count: cli("tune", mistuned_recipe, *options, "--trials", trial_count)


@pytest.mark.slow
@pytest.mark.parametrize("tuner", ["optuna", "sigopt"])
def test_tuner_improves_recipe_without_test_labels(cli, dressipi_copy, mistuned_recipe, tmp_path, tuner):
    edit_csv(dressipi_copy / "test_leaderboard_purchases.csv", lambda rows: rows.add_prefix("no"))
    directory = tmp_path / "a study?"
    options = "--data", dressipi_copy, "--out", directory, "--tuner", tuner, "--trials", 10
    status, stdout, _ = cli("tune", mistuned_recipe, *options)
    assert (status, "gain is confirmed" in stdout) == (0, True)
    trials = read_trials(str(directory).replace("?", "%3F"))
    assert [trial.user_attrs["source"] for trial in trials] == ["start"] + [tuner] * 9
    assert trials[0].params == {"position_decay": 0.01, "reach": 10}
    assert len({trial.params["position_decay"] for trial in trials}) > 5

    scores = [
        sessionrank.train(recipe, dressipi_copy).validation["mrr@100"]
        for recipe in (mistuned_recipe, directory / "tuned.toml")
    ]
    assert scores == [trials[0].value, max(trial.value for trial in trials)]
    report = ReportParser(directory / "report.html")
    assert report.tags.count("svg") == 2
    assert all(link.startswith("#") for link in report.links)


def test_unconfirmed_gain_keeps_start_settings(run_tune, tmp_path, monkeypatch):
    confirmation = Confirmation("period", Effect(gain=0.01, low=-0.01, high=0.03, error=0.01))
    monkeypatch.setattr("sessionrank.studies.tuning.study.confirm_proposal", lambda *_: confirmation)
    status, stdout, _ = run_tune(4)
    assert (status, "gain is not confirmed" in stdout) == (0, True)
    start, *later_trials = read_trials(tmp_path / "study")
    assert max(trial.value for trial in later_trials) > start.value
    tuned = tomllib.loads((tmp_path / "study/tuned.toml").read_text())
    assert {key: tuned[key] for key in start.params} == {"position_decay": 0.01, "reach": 10}


@pytest.mark.parametrize("intact_byte_count", [0, 4096], ids=["header", "pages"])
def test_corrupt_database_exits_2(run_tune, tmp_path, intact_byte_count):
    assert run_tune(1)[0] == 0
    content = (path := tmp_path / "study/trials.db").read_bytes()
    path.write_bytes(content[:intact_byte_count].ljust(len(content), b"x"))
    status, _, stderr = run_tune(2)
    assert status == 2
    assert f"{path} is damaged" in stderr


def test_full_disk_exits_2_and_study_resumes(run_tune, tmp_path):
    resource = pytest.importorskip("resource")
    assert run_tune(1)[0] == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        status, _, stderr = run_tune(2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert "trials.db cannot be written" in stderr
    assert "the disk may be full" in stderr
    assert run_tune(2)[0] == 0
    assert [trial.state for trial in read_trials(tmp_path / "study")] == [TrialState.COMPLETE] * 2


@pytest.mark.slow
def test_out_of_memory_fails_only_its_trial(dressipi_directory, tmp_path):
    (plugin := tmp_path / "allocating.py").write_text(OUT_OF_MEMORY_PLUGIN)
    recipe, directory = tmp_path / "recipe.toml", tmp_path / "study"
    recipe.write_text('model = "allocating"\nsearch.allocator = ["none", "numpy", "torch"]')
    options = "--plugin", plugin, "--data", dressipi_directory, "--out", directory, "--workers", 1
    process = start_cli_process("tune", recipe, *options)
    stderr = process.communicate()[1]
    assert process.returncode == 0, stderr
    assert {
        (trial.params["allocator"], trial.state, "out of memory" in trial.user_attrs.get("failure", ""))
        for trial in read_trials(directory)
    } == {
        ("none", TrialState.COMPLETE, False),
        ("numpy", TrialState.FAIL, True),
        ("torch", TrialState.FAIL, True),
    }
    assert "out of memory" in ReportParser(directory / "report.html").text


@pytest.mark.slow
def test_killed_search_resumes_and_records_divergence(dressipi_directory, tmp_path):
    recipe, directory = tmp_path / "diverging.toml", tmp_path / "study"
    recipe.write_text(
        'base = "transformer"\nlayers = 1\nwidth = 16\nstages.hidden.epochs = 1\ndevice = "cpu"\n'
        "[search]\nstages.hidden.rate = [4e-3, 2e-2, 1e30]\nscale = { low = 10, high = 14 }\n"
    )
    options = "--data", dressipi_directory, "--out", directory, "--trials", 8, "--workers", 2
    process = start_cli_process("tune", recipe, *options)
    next(line for line in process.stderr if line.startswith("Trial 1"))
    with closing(sqlite3.connect(directory / "trials.db")) as database:
        wait_until(
            lambda: database.execute("select 1 from trials where state = 'RUNNING'").fetchall(), process
        )
    kill_process(process)
    finished_trials = [trial for trial in read_trials(directory) if trial.state.is_finished()]
    process = start_cli_process("tune", recipe, *options)
    stderr = process.communicate()[1]
    assert process.returncode == 0, stderr

    trials = read_trials(directory)
    assert all(trials[trial.number] == trial for trial in finished_trials)
    assert stderr.count("Trial ") == len(trials) - len(finished_trials) == 8 - len(finished_trials)
    failed_trials = [trial for trial in trials if trial.state == TrialState.FAIL]
    assert failed_trials == [trial for trial in trials if trial.params.get("stages.hidden.rate") == 1e30]
    assert "diverged" in failed_trials[0].user_attrs["failure"]
    assert "diverged" in ReportParser(directory / "report.html").text


def test_trial_below_median_is_pruned(data):
    recipe = Recipe.load("transformer", build_small_settings("transformer") | {"layers": 1})
    fold, _ = build_study_folds(data.take_oldest(1500))
    unpruned = run_trial(recipe, {}, fold, None, [])
    assert unpruned["curve"][:, 0].tolist() == [50, 100, 200]

    def run_against_median(margin):
        curve = {50: 0.0, 100: unpruned["curve"][:2, 1].max() + margin}
        completed_trials = [optuna.trial.create_trial(value=0.5, intermediate_values=curve)] * 4
        return run_trial(recipe, {}, fold, None, completed_trials)

    np.testing.assert_array_equal(run_against_median(-0.001)["ranks"], unpruned["ranks"])
    assert {name: len(array) for name, array in run_against_median(0.001).items()} == {"curve": 2}


def test_budget_counts_earlier_runs(dressipi_directory, mistuned_recipe, tmp_path):
    for budget, expected_count in [({"minutes": 1e-9}, 1), ({"trials": 3}, 3), ({"minutes": 1e-4}, 3)]:
        study = sessionrank.tune(mistuned_recipe, dressipi_directory, tmp_path / "study", workers=1, **budget)
        assert len(study.trials) == expected_count
        assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))]


def test_edited_output_or_changed_space_is_rejected(dressipi_directory, mistuned_recipe, tmp_path):
    arguments = mistuned_recipe, dressipi_directory, tmp_path / "study"
    sessionrank.tune(*arguments, trials=1, workers=1)
    tuned_recipe = tmp_path / "study/tuned.toml"
    tuned_recipe.write_text("seed = 7\n" + tuned_recipe.read_text())
    with pytest.raises(sessionrank.InputError, match="would be lost"):
        sessionrank.tune(*arguments)
    tuned_recipe.unlink()
    mistuned_recipe.write_text(MISTUNED_RECIPE.replace("[1, 10]", "[2, 10]"))
    with pytest.raises(ConfigError, match="another search space"):
        sessionrank.tune(*arguments)


def test_search_stops_when_space_is_exhausted(dressipi_directory, tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('model = "covisitation"\nsearch.reach = { low = 8.0, high = 10.0 }')
    study = sessionrank.tune(recipe, dressipi_directory, tmp_path / "study", tuner="sigopt", workers=1)
    assert {trial.params["reach"] for trial in study.trials} == {8, 9, 10}
    assert len(study.trials) < 20


def test_confirmation_holdout_does_not_leak_into_training(data, monkeypatch):
    fit_calls, original_fit = [], Covisitation.fit

    def record_fit(self, *arguments):
        fit_calls.append(arguments)
        original_fit(self, *arguments)

    monkeypatch.setattr(Covisitation, "fit", record_fit)
    _, fold = build_study_folds(data)
    evaluate_recipe(Recipe.load("covisitation"), fold)
    (_, validation, _), (refit_data, _, _) = fit_calls
    assert validation.inputs.timestamps.max() <= refit_data.end_time == fold.train.end_time


@pytest.mark.slow
def test_sigopt_lite_converges_with_parallel_suggestions():
    space = {"rate": Range(low=1e-4, high=1.0, log=True), "gate": Choice.from_values(False, True)}
    tuner, scores = SigOpt("test", space, None, 16, 2), []
    for seed in range(0, 16, 2):
        pair = [first := tuner.suggest([], seed), tuner.suggest([first], seed + 1)]
        assert pair[0] != pair[1]
        for params in pair:
            scores.append(params["gate"] - np.log10(params["rate"] / 0.01) ** 2)
            tuner.observe(params, scores[-1])
    assert max(scores) > 0.97


def test_sigopt_client_retries_gateway_errors(dressipi_directory, mistuned_recipe, tmp_path, monkeypatch):
    from sigoptlite import LocalDriver

    engine, requests = LocalDriver(), []
    is_gateway_down = cycle([True, True, False])
    monkeypatch.setattr("sessionrank.studies.tuning.sigopt._BACKOFF_SECONDS", 0)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request_body = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
            if next(is_gateway_down):
                return self.send_error(502)
            requests.append((self.path.split("/")[-1], self.headers["Authorization"]))
            response_body = json.dumps(
                engine.request("POST", self.path.split("/")[2:], request_body, {})
            ).encode()
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(response_body)

    monkeypatch.setenv("SIGOPT_API_TOKEN", "token")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"tuner": "sigopt", "sigopt_url": f"http://127.0.0.1:{server.server_port}", "workers": 1}
        study = sessionrank.tune(mistuned_recipe, dressipi_directory, tmp_path / "study", trials=3, **options)
        server.shutdown()
    expected_paths = ["experiments", "observations", *["suggestions", "observations"] * 2]
    assert [path for path, _ in requests] == expected_paths
    assert {token for _, token in requests} == {"Basic dG9rZW46"}
    observations = engine.request("GET", ["experiments", "-1", "observations"], {}, {})["data"]
    assert [record["values"][0]["value"] for record in observations] == [
        trial.value for trial in study.trials
    ]
    with pytest.raises(ConfigError, match=r"SigOpt server at .* failed"):
        sessionrank.tune(mistuned_recipe, dressipi_directory, tmp_path / "study", trials=4, **options)


@pytest.mark.parametrize("name", sorted(list_builtin_files("recipe").keys() - {"repeat"}))
def test_default_space_contains_recipe_and_has_valid_bounds(name):
    recipe = Recipe.load(name)
    space, start = resolve_search_space(recipe)
    assert recipe.with_overrides(start).settings == recipe.settings
    for key, domain in space.items():
        values = domain.values if isinstance(domain, Choice) else (domain.low, domain.high)
        assert start[key] in values or values[0] < start[key] < values[1]
        settings = {recipe.with_overrides({key: value}).settings.model_dump_json() for value in values}
        assert len(settings) == len(values)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("search.raech = [1, 2]", "Did you mean 'reach'"),
        ("search.reach = [0, 5]", "Remove that value"),
        ("search.reach = 3", "list of values"),
        ("search.reach = [3]", "two or more"),
        ("search.reach = { low = 5, high = 2 }", "below 'high'"),
        ("search.reach = { low = 1, high = 5, step = 2 }", "unknown setting 'step'"),
        ("search.features.derived = [1, 2]", "cannot start"),
    ],
)
def test_invalid_space_exits_2_without_output(cli, dressipi_directory, tmp_path, search, message):
    (tmp_path / "invalid.toml").write_text(f'model = "covisitation"\n{search}')
    status, _, stderr = cli(
        "tune", tmp_path / "invalid.toml", "--data", dressipi_directory, "--out", tmp_path / "study"
    )
    assert (status, message in stderr, (tmp_path / "study").exists()) == (2, True, False)
