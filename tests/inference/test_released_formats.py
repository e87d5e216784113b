"""Backward compatibility: every later release must load the models and studies that a release saved."""

import json
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import read_csv

import sessionrank
from sessionrank.errors import ModelFormatError
from sessionrank.inference.model_directory import FORMAT
from sessionrank.jobs.local import LocalPool
from sessionrank.registry import MODELS

RELEASE_DIRECTORY = Path(__file__).parents[1] / "released/0.4.1"
MODEL_NAMES = sorted(path.name for path in (RELEASE_DIRECTORY / "models").iterdir())
STUDY_CALLS = json.loads((RELEASE_DIRECTORY / "studies/calls.json").read_text())


def assert_same_lists(actual, expected):
    """Items may swap only where their scores differ by less than float32 rounding across CPUs."""
    expected = pd.DataFrame(expected)
    np.testing.assert_allclose(actual["score"], expected["score"], rtol=1e-4, atol=1e-7)
    assert actual.drop(columns=["item_id", "score"]).to_dict("list") == expected.drop(
        columns=["item_id", "score"]
    ).to_dict("list")
    scores = expected["score"].to_numpy()
    for row in np.flatnonzero(actual["item_id"].to_numpy() != expected["item_id"].to_numpy()):
        neighbors = scores[max(row - 1, 0) : row + 2]
        assert ((neighbors != scores[row]) & np.isclose(neighbors, scores[row], rtol=1e-5, atol=0)).any()


def assert_released_results(model, name):
    expected = json.loads((RELEASE_DIRECTORY / "models" / name / "expected.json").read_text())
    top = max(expected["predict"]["rank"])
    assert_same_lists(model.predict(pd.DataFrame(expected["sessions"]), top=top), expected["predict"])
    for call in expected["recommend"]:
        assert_same_lists(model.recommend(call["items"], top=top), call["result"])
    assert (model.validation, model.history) == (expected["validation"], expected["history"])


def run_study(name, directory, **overrides):
    call, recipe, keywords = STUDY_CALLS[name]
    data = RELEASE_DIRECTORY / "data/dressipi"
    arguments = {"recipes": recipe, "data": [data]} if call == "compare" else {"recipe": recipe, "data": data}
    return getattr(sessionrank, call)(**arguments, out=directory, workers=1, **keywords | overrides)


def read_trials(directory):
    storage = optuna.storages.RDBStorage(f"sqlite:///{directory}/trials.db")
    trials = optuna.load_study(study_name=None, storage=storage).trials
    storage.engine.dispose()
    return trials


def test_fixtures_cover_every_model_class():
    manifests = [json.loads(path.read_text()) for path in RELEASE_DIRECTORY.glob("models/*/model/model.json")]
    assert {manifest["recipe"]["model"] for manifest in manifests} == set(MODELS.list_names())


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_released_model_gives_same_lists_after_load_and_resave(name, tmp_path):
    model = sessionrank.load(RELEASE_DIRECTORY / "models" / name / "model")
    assert_released_results(model, name)
    model.save(tmp_path / "model")
    assert_released_results(sessionrank.load(tmp_path / "model"), name)


@pytest.mark.parametrize(
    ("version", "remedy"), [(FORMAT + 1, "Upgrade sessionrank"), (2, "Train the model again")]
)
def test_unsupported_format_error_states_remedy(version, remedy, tmp_path):
    directory = shutil.copytree(RELEASE_DIRECTORY / "models/popularity/model", tmp_path / "model")
    manifest = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(json.dumps(manifest | {"sessionrank_format": version}))
    with pytest.raises(ModelFormatError, match=f"has model format {version},.*{remedy}"):
        sessionrank.load(directory)


@pytest.mark.parametrize("name", ["fast-log", "sihg4sr-log", "sgc-gnn"])
@pytest.mark.slow
def test_released_model_trains_incrementally(name):
    model = sessionrank.load(RELEASE_DIRECTORY / "models" / name / "model")
    events = read_csv(RELEASE_DIRECTORY / "data/log/events.csv")
    first_item = events["item_id"].iloc[0]
    new_events = pd.DataFrame(
        {"session_id": np.repeat(np.arange(400), 2), "item_id": [first_item, "new"] * 400}
    )
    dates = pd.date_range(events["date"].max(), periods=801, freq="min")[1:]
    new_events = new_events.assign(session_id="later-" + new_events["session_id"].astype(str))
    updated = sessionrank.train(
        model.recipe.name, new_events.assign(event=["view", "purchase"] * 400, date=dates), start=model
    )
    assert updated.items.ids.to_pylist() == [*model.items.ids.to_pylist(), "new"]
    assert "new" in updated.recommend([first_item], top=10)["item_id"].tolist()


@pytest.mark.parametrize("name", STUDY_CALLS)
def test_released_study_resumes_without_rerunning_jobs(name, tmp_path, monkeypatch):
    directory = shutil.copytree(RELEASE_DIRECTORY / "studies" / name, tmp_path / "study")
    monkeypatch.setattr(LocalPool, "submit", lambda *_: pytest.fail("a finished job ran again"))
    run_study(name, directory)
    assert sorted(path.name for path in directory.glob("jobs/*")) == sorted(
        path.name for path in (RELEASE_DIRECTORY / "studies" / name).glob("jobs/*")
    )
    for path in directory.glob("*.csv"):
        expected = pd.read_csv(RELEASE_DIRECTORY / "studies" / name / path.name)
        pd.testing.assert_frame_equal(pd.read_csv(path), expected)


@pytest.mark.parametrize("name", ["optuna", "sigopt"])
@pytest.mark.slow
def test_released_search_keeps_trials_when_extended(name, tmp_path):
    directory = shutil.copytree(RELEASE_DIRECTORY / "studies" / name, tmp_path / "study")
    released_trials = read_trials(directory)
    study = run_study(name, directory, trials=len(released_trials) + 1)
    assert study.trials[:-1] == released_trials
    assert study.trials[-1].state.is_finished()
