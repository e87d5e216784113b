"""Plugins of every kind: in recipes, workers, studies, the cache and saved models."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import build_small_settings, read_csv

import sessionrank
from sessionrank import ConfigError, registry
from sessionrank.config.recipes import Recipe
from sessionrank.readers.synthetic import write_demo
from sessionrank.runtime import plugins
from sessionrank.testing import ModelContract
from sessionrank.training.trainer import Trainer

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL_SETTINGS = {"width": 16, "device": "cpu", "stages.clicks.epochs": 1}
EVENT_FEATURE = """
import sessionrank

@sessionrank.register_event_feature("position")
def compute_positions(batch):
    return {expression}
"""
COUNTING_MODEL = """
import numpy as np
import sessionrank

class Settings(sessionrank.ModelSettings):
    power: float = {power}

@sessionrank.register_model("counts")
class Counts(sessionrank.Recommender):
    settings_type = Settings

    def fit(self, data, validation, context):
        self.counts = np.bincount(data.sessions.item_indices, minlength=len(self.catalogue.items))

    def build_scorer(self, candidates):
        scores = (1.0 + self.counts[candidates]) ** ({sign} * self.settings.power)
        return lambda sessions, masked_cells: np.tile(scores, (len(sessions), 1))

    def state_dict(self):
        return dict(counts=self.counts)

    def load_state_dict(self, state):
        self.counts = state["counts"]
"""


def unload_plugins():
    for components in registry.REGISTRIES:
        components.entries = {name: entry for name, entry in components.entries.items() if entry.is_builtin}
    plugins._plugin_files.clear()


@pytest.fixture(autouse=True, scope="class")  # around each class, and each test outside one
def isolated_registries():
    yield
    unload_plugins()


@pytest.fixture(scope="module")
def small_dataset_directory(tmp_path_factory):
    write_demo(directory := tmp_path_factory.mktemp("plugins"), sessions=1200, items=200, days=10, seed=4)
    return directory


def load_source(path, source):
    path.write_text(source)
    return sessionrank.load_plugin(path)


class TestExampleModel(ModelContract):
    recipe_path = EXAMPLES / "custom_model.toml"

    @pytest.fixture(scope="class")
    @classmethod
    def settings(cls):
        sessionrank.load_plugin(EXAMPLES / "custom_model.py")
        return {"device": "cpu"}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example_is_under_40_lines(path):
    assert len(path.read_text().splitlines()) < 40


@pytest.mark.slow
def test_examples_train_in_workers_predict_and_evaluate_outside_the_checkout(
    cli, small_dataset_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "elsewhere"))
    Path("ensemble.toml").write_text(
        'model = "lightgbm"\ntrees = 30\nextra_features = ["long-sessions"]\n'
        'members.custom.base = "custom_model.toml"\nmembers.covisitation.base = "covisitation"\n'
    )
    options = [f"--plugin={name}" for name in ("custom_model.py", "custom_feature.py", "custom_metric.py")]
    status, _, errors = cli(
        "train",
        "ensemble.toml",
        "--data",
        small_dataset_directory,
        "--out",
        "model",
        "--workers",
        2,
        *options,
    )
    assert (status, "[2/2] custom fit" in errors) == (0, True), errors
    importance = sessionrank.load("model").recommender.get_feature_importance()
    assert {"member: custom", "candidate: mean log session length"} <= importance.keys()

    sessions, labels = (
        small_dataset_directory / f"test_leaderboard_{name}.csv" for name in ("sessions", "purchases")
    )
    unload_plugins()
    status, _, errors = cli("predict", "model", sessions, "--out", "lists.csv")
    assert (status, "--plugin" in errors) == (2, True)
    assert cli(*options, "predict", "model", sessions, "--out", "lists.csv")[0] == 0
    ranks = read_csv(labels).merge(read_csv("lists.csv"), how="left")["rank"].astype(float)
    expected = (0.2 * 0.8 ** (ranks - 1)).where(ranks <= 5, 0).mean()
    for command in ["evaluate", "model", "--data", small_dataset_directory], ["score", "lists.csv", labels]:
        summary = json.loads(cli(*command, "--metrics", "rbp@5,mrr@7", "--json", *options)[1])
        assert (list(summary["intervals"]), summary["rbp@5"]) == (["rbp@5", "mrr@7"], pytest.approx(expected))


def test_editing_a_plugin_invalidates_only_its_cache_entries(small_dataset_directory, tmp_path, monkeypatch):
    trained, original_init = [], Trainer.__init__
    monkeypatch.setattr(Trainer, "__init__", lambda *args: trained.append(True) or original_init(*args))
    model_source = (EXAMPLES / "custom_model.py").read_text()

    def is_retrained(recipe, settings):
        trained.clear()
        sessionrank.train(recipe, small_dataset_directory, settings=settings, cache=tmp_path / "cache")
        return bool(trained)

    def get_retraining_flags():
        with_feature = build_small_settings("transformer") | {"layers": 1, "features.derived": "position"}
        return [
            is_retrained(EXAMPLES / "custom_model.toml", SMALL_SETTINGS),
            is_retrained("transformer", with_feature),
        ]

    load_source(tmp_path / "model.py", model_source)
    load_source(tmp_path / "feature.py", EVENT_FEATURE.format(expression="batch.start_times"))
    assert [get_retraining_flags(), get_retraining_flags()] == [[True, True], [False, False]]
    load_source(tmp_path / "model.py", model_source + "# edited\n")
    assert get_retraining_flags() == [True, False]
    load_source(tmp_path / "feature.py", EVENT_FEATURE.format(expression="batch.end_times"))
    assert get_retraining_flags() == [False, True]


def test_plugin_digest_covers_the_local_modules_that_it_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "plugin_layers.py").write_text("def build():\n    import plugin_constants\n")
    load_source(tmp_path / "counts.py", "import plugin_layers" + COUNTING_MODEL.format(power=1.0, sign=1))
    digests = []
    for value in 1, 1, 2:
        (tmp_path / "plugin_constants.py").write_text(f"WIDTH = {value}")
        importlib.invalidate_caches()
        digests.append(Recipe.parse("counts", {"model": "counts"}).compute_plugin_digest())
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.slow
def test_studies_use_plugins_and_plugin_edit_invalidates_results(small_dataset_directory, tmp_path):
    recipe = tmp_path / "counts.toml"
    recipe.write_text('model = "counts"\nsearch.power = { low = 0.5, high = 2.0 }')
    sessionrank.load_plugin(EXAMPLES / "custom_metric.py")
    scores = []
    for sign in 1, -1:
        load_source(tmp_path / "counts.py", COUNTING_MODEL.format(power=1.0, sign=sign))
        study = sessionrank.compare(
            [recipe], [small_dataset_directory], tmp_path / "compare", seeds=1, workers=1, metrics="rbp@20"
        )
        scores.append(next(iter(study.tables.values()))[0].mean["RBP@20"])
    assert scores[0] > 3 * scores[1]
    study = sessionrank.tune(recipe, small_dataset_directory, tmp_path / "tune", trials=2, workers=1)
    assert [trial.value is not None for trial in study.trials] == [True, True]
    load_source(tmp_path / "counts.py", COUNTING_MODEL.format(power=1.0, sign=1))
    with pytest.raises(ConfigError, match="another version of the recipe's plugin"):
        sessionrank.tune(recipe, small_dataset_directory, tmp_path / "tune", trials=3, workers=1)


@pytest.mark.slow
def test_ablation_measures_a_plugin_event_feature(small_dataset_directory, tmp_path):
    load_source(
        tmp_path / "feature.py",
        EVENT_FEATURE.format(expression="batch.sessions.lengths.repeat(batch.sessions.lengths)"),
    )
    data = shutil.copytree(
        small_dataset_directory, tmp_path / "data", ignore=shutil.ignore_patterns("item_features.csv")
    )
    settings = build_small_settings("transformer") | {"layers": 1, "width": 8, "stages.hidden.epochs": 1}
    sessionrank.ablate(data, tmp_path / "study", "transformer", settings=settings, seeds=2, workers=1)
    row = read_csv(tmp_path / "study/effects.csv").set_index("name").loc["position"]
    assert (row["kind"], row["failure"], float(row["low"]) < float(row["high"])) == ("derived", "", True)


def test_reader_plugin_adds_a_file_format(event_log_frames, tmp_path):
    from pyarrow import feather

    sessionrank.register_reader(".feather", lambda path, expected_columns: feather.read_table(path))
    events, _ = event_log_frames
    events.to_feather(tmp_path / "events.feather")
    actual, expected = (
        sessionrank.train("covisitation", data) for data in (tmp_path / "events.feather", events)
    )
    assert actual.validation == expected.validation


def test_entry_point_registers_a_package_without_any_option(tmp_path, monkeypatch):
    shutil.copy(EXAMPLES / "custom_metric.py", tmp_path / "installed_metric.py")
    (metadata := tmp_path / "installed_metric-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: installed-metric\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[sessionrank.plugins]\nmetric = installed_metric\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._load_entry_points.cache_clear()
    labels = pd.DataFrame({"session_id": [1], "item_id": [1]})
    assert sessionrank.score(labels.assign(rank=2), labels, metrics=["rbp@3"])["rbp@3"] == pytest.approx(0.16)


def test_saved_reranker_matches_columns_by_name(small_dataset_directory, tmp_path):
    source = (EXAMPLES / "custom_feature.py").read_text()
    load_source(tmp_path / "feature.py", source)
    settings = {"extra_features": "long-sessions", "folds": 2, "trees": 30, "hidden": 4, "feature_share": 1}
    model = sessionrank.train("lightgbm", small_dataset_directory, settings=settings)
    model.save(tmp_path / "model")
    sessions = small_dataset_directory / "test_final_sessions.csv"
    expected = model.predict(sessions)

    reordered = source.replace("[means, differences]", "[differences, 0 * means, means]")
    reordered += "first, second = LongSessions.column_names\n"
    reordered += "LongSessions.column_names = (second, 'new', first)\n"
    load_source(tmp_path / "feature.py", reordered)
    pd.testing.assert_frame_equal(sessionrank.load(tmp_path / "model").predict(sessions), expected)
    load_source(tmp_path / "feature.py", source.replace("mean log session length", "renamed"))
    with pytest.raises(sessionrank.ModelFormatError, match="mean log session length"):
        sessionrank.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("values", "message"), [("means", "must broadcast"), ("np.full((1, 1, 2), np.nan)", "NaN or infinity")]
)
def test_invalid_reranker_feature_values_are_rejected(small_dataset_directory, tmp_path, values, message):
    source = (EXAMPLES / "custom_feature.py").read_text()
    load_source(tmp_path / "feature.py", source.replace("np.stack([means, differences], axis=2)", values))
    with pytest.raises(ConfigError, match=message):
        sessionrank.train("lightgbm", small_dataset_directory, settings={"extra_features": "long-sessions"})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\nraise KeyError('cause')", r"plugin.py:2: KeyError: 'cause'"),
        ("def broken(", "SyntaxError"),
        ("import sessionrank; sessionrank.register_metric('mrr', len)", "already registered"),
        ("import sessionrank; sessionrank.register_metric(len)", "its name as the first argument"),
    ],
)
def test_invalid_plugin_error_names_cause(tmp_path, source, message):
    with pytest.raises(ConfigError, match=message):
        load_source(tmp_path / "plugin.py", source)


@pytest.mark.parametrize("name", ["os:system", "os.system", "../plugin.py"])
def test_recipe_cannot_name_an_import_path(small_dataset_directory, tmp_path, name):
    (tmp_path / "recipe.toml").write_text(f'model = "{name}"')
    with pytest.raises(ConfigError, match="not registered"):
        sessionrank.train(tmp_path / "recipe.toml", small_dataset_directory)


def test_parsing_every_recipe_imports_no_torch():
    code = (
        "import sys; from sessionrank.config import recipes, resources; "
        "parsed = list(map(recipes.Recipe.load, resources.list_builtin_files('recipe'))); "
        "print(len(parsed), 'torch' in sys.modules)"
    )
    recipe_count, has_torch = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (int(recipe_count) > 30, has_torch) == (True, "False")


def test_public_names_resolve():
    assert np.all([callable(getattr(sessionrank, name)) for name in sessionrank.__all__])
