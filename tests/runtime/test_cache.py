"""The training cache hits if and only if the recipe, the data and the code match."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import append_lines, build_small_settings, edit_csv, read_csv

import sessionrank
from sessionrank.readers.synthetic import write_demo
from sessionrank.runtime import cache
from sessionrank.training.trainer import Trainer

RECIPE = "sihg4sr-v3-enhanced"


@pytest.fixture
def small_dataset_directory(tmp_path):
    write_demo(tmp_path / "data", sessions=200, items=60, days=5, seed=0)
    return tmp_path / "data"


@pytest.fixture
def train(small_dataset_directory, tmp_path, monkeypatch):
    """A function that returns a model, and whether any epoch was trained for it."""
    epochs, train_epoch = [], Trainer.train_epoch
    monkeypatch.setattr(
        Trainer, "train_epoch", lambda *arguments: epochs.append(1) or train_epoch(*arguments)
    )

    def train_model(name=RECIPE, data=small_dataset_directory, cache=tmp_path / "cache", **overrides):
        epochs.clear()
        settings = build_small_settings(name) | overrides
        return sessionrank.train(name, data, settings=settings, cache=cache), bool(epochs)

    return train_model


def test_cache_hit_gives_identical_model(train, small_dataset_directory, tmp_path):
    first, trained = train()
    second, retrained = train(data=shutil.copytree(small_dataset_directory, tmp_path / "moved"))
    assert (trained, retrained, second.history) == (True, False, first.history)
    views = read_csv(small_dataset_directory / "test_final_sessions.csv")
    for model in (second, train(cache=False)[0]):
        pd.testing.assert_frame_equal(model.predict(views), first.predict(views), check_exact=True)


@pytest.mark.slow
def test_ensemble_reuses_cached_members_after_weight_change(train, small_dataset_directory):
    for variant in ("v1", "v2", "v3", "v3-enhanced"):
        train(f"sihg4sr-{variant}")
    views = read_csv(small_dataset_directory / "test_final_sessions.csv")
    first, trained = train("intel-ensemble")
    second, retrained = train("intel-ensemble", **{"weights.level-1": 9})
    assert (trained, retrained) == (False, False)
    assert not first.predict(views).equals(second.predict(views))


@pytest.mark.slow
def test_changed_recipe_data_or_code_misses_cache(train, small_dataset_directory, monkeypatch):
    train()
    for overrides in (
        {"seed": 1},
        {"dropout": 0.2},
        {"stages.purchases.rate": 0.001},
        {"features.leave_out": "7"},
    ):
        assert train(**overrides)[1], overrides
    edit_csv(
        small_dataset_directory / "train_purchases.csv",
        lambda rows: rows.assign(item_id=np.roll(rows["item_id"], 1)),
    )
    assert train()[1]
    append_lines(
        small_dataset_directory / "item_features.csv",
        f"{read_csv(small_dataset_directory / 'train_sessions.csv')['item_id'][0]},7,1",
    )
    assert train()[1]
    assert not train()[1]
    monkeypatch.setattr(cache, "compute_code_digest", lambda: b"another version")
    assert train()[1]


def test_corrupt_entry_or_unwritable_cache_retrains(train, tmp_path):
    train()
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert train()[1]
    (tmp_path / "file").touch()
    assert train(cache=tmp_path / "file")[1]


def test_eviction_respects_size_limit_and_skips_unrelated_files(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 20_000)
    (tmp_path / "unrelated.bin").write_bytes(bytes(50_000))
    for key in range(5):
        cache.Cache(tmp_path).put(bytes([key]), {"a": np.zeros(1000)})
    assert (len(list(tmp_path.iterdir())), (tmp_path / "unrelated.bin").exists()) == (3, True)


def test_cache_is_readable_by_its_owner_only(tmp_path, monkeypatch):
    (tmp_path / "default").mkdir(0o755)
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / "default")
    for option in True, tmp_path / "named":
        store = cache.Cache.from_option(option)
        store.put(b"key", {"a": np.zeros(1)})
        modes = [path.stat().st_mode & 0o777 for path in (store.directory, *store.directory.iterdir())]
        assert modes == [0o700, 0o600]
