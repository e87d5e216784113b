"""Contract tests that every model must pass, on synthetic data."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest

from sessionrank.api import train
from sessionrank.inference.model import Model, load
from sessionrank.readers.synthetic import write_demo

# Each viewed item precedes a distinct purchase, so popularity alone cannot predict both.
_LAST_DAY_PAIRS = {"lead-a": "late-a", "lead-b": "late-b"}
_SESSIONS_PER_PAIR = 200


def _read_csv(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def _append_rows(path: Path, rows: pd.DataFrame) -> None:
    pd.concat([_read_csv(path), rows]).to_csv(path, index=False)


def _predict_all_scores(model: Model, sessions: pd.DataFrame) -> pd.DataFrame:
    lists = model.predict(sessions, top=len(model.items))
    return lists.pivot(index="session_id", columns="item_id", values="score")


class ModelContract:
    """Subclass it in a pytest module, after loading any plugin.

    Example:
        class TestMyModel(ModelContract):
            recipe_path = "my_model.toml"

    To test several recipes, override the fixtures `recipe` and `settings` in place of the attributes.

    Attributes:
        recipe_path: A built-in recipe's name, or the path of a TOML file.
        overrides: Settings that make the recipe train quickly, as for `sessionrank.train`.
    """

    recipe_path: str | Path
    overrides: dict[str, Any] | None = None

    def learns_associations(self, model: Model) -> bool:
        """Override it to return False for a baseline that learns no relation between items."""
        return True

    @pytest.fixture(scope="class")
    @classmethod
    def recipe(cls) -> str | Path:
        return cls.recipe_path

    @pytest.fixture(scope="class")
    @classmethod
    def settings(cls) -> dict[str, Any] | None:
        return cls.overrides

    @pytest.fixture(scope="class")
    @classmethod
    def directory(cls, tmp_path_factory: pytest.TempPathFactory) -> Path:
        """A Dressipi directory, in which `_LAST_DAY_PAIRS` occur on the last training day only."""
        write_demo(
            directory := tmp_path_factory.mktemp("contract"), sessions=4000, items=600, days=20, seed=1
        )
        session_ids = [f"late{index}" for index in range(_SESSIONS_PER_PAIR * len(_LAST_DAY_PAIRS))]
        times = pd.date_range("2021-05-31 23:00:00", periods=len(session_ids), freq="2s")
        for name, item_ids, delay in (
            ("train_sessions.csv", _LAST_DAY_PAIRS.keys(), "0s"),
            ("train_purchases.csv", _LAST_DAY_PAIRS.values(), "1s"),
        ):
            columns = {
                "item_id": [*item_ids] * _SESSIONS_PER_PAIR,
                "date": (times + pd.Timedelta(delay)).astype(str),
            }
            _append_rows(directory / name, pd.DataFrame({"session_id": session_ids} | columns))
        _append_rows(directory / "candidate_items.csv", pd.DataFrame({"item_id": _LAST_DAY_PAIRS.values()}))
        return directory

    @pytest.fixture(scope="class")
    @classmethod
    def sessions(cls, directory: Path) -> pd.DataFrame:
        return _read_csv(directory / "test_leaderboard_sessions.csv")

    @pytest.fixture(scope="class")
    @classmethod
    def popularity(cls, directory: Path) -> Model:
        return train("popularity", directory, cache=False)

    @pytest.fixture(scope="class")
    @classmethod
    def cache(cls, tmp_path_factory: pytest.TempPathFactory) -> Path:
        return tmp_path_factory.mktemp("contract-cache")

    @pytest.fixture(scope="class")
    @classmethod
    def model(
        cls, recipe: str | Path, settings: dict[str, Any] | None, directory: Path, cache: Path
    ) -> Model:
        return train(recipe, directory, settings=settings, cache=cache)

    def test_learns_the_synthetic_pattern(self, model: Model, popularity: Model, directory: Path) -> None:
        random_mrr = (1 / np.arange(1, 101)).sum() / len(model.candidates)
        threshold = (
            3 * popularity.evaluate(directory)["mrr@100"]
            if self.learns_associations(model)
            else 2 * random_mrr
        )
        assert model.evaluate(directory)["mrr@100"] > threshold

    def test_lists_have_full_length_and_only_unviewed_candidates(
        self, model: Model, sessions: pd.DataFrame, directory: Path
    ) -> None:
        lists = model.predict(sessions)
        assert lists["rank"].tolist() == list(range(1, 101)) * sessions["session_id"].nunique()
        assert not lists.duplicated(["session_id", "item_id"]).any()
        assert lists["item_id"].isin(_read_csv(directory / "candidate_items.csv")["item_id"]).all()
        assert lists.merge(sessions).empty
        assert (lists.groupby("session_id")["score"].diff().dropna() <= 0).all()

    def test_scores_do_not_depend_on_the_batch(self, model: Model, sessions: pd.DataFrame) -> None:
        expected = _predict_all_scores(model, sessions)
        shuffled = sessions[sessions["session_id"].isin(expected.index[::3])].sample(frac=1, random_state=0)
        single_sessions = [
            sessions[sessions["session_id"] == session_id] for session_id in expected.index[:8]
        ]
        for batch in (shuffled, *single_sessions):
            actual = _predict_all_scores(model, batch)
            np.testing.assert_allclose(actual, expected.loc[actual.index], rtol=1e-5, atol=1e-7)

    def test_recommend_agrees_with_predict(self, model: Model, sessions: pd.DataFrame) -> None:
        for _, session in list(sessions.groupby("session_id"))[:5]:
            undated = session.sort_values("date").drop(columns="date")
            expected = model.predict(undated, top=10).drop(columns="session_id")
            pd.testing.assert_frame_equal(model.recommend(undated["item_id"], top=10), expected)

    def test_save_and_load_round_trip(self, model: Model, sessions: pd.DataFrame, tmp_path: Path) -> None:
        model.save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        pd.testing.assert_frame_equal(loaded.predict(sessions), model.predict(sessions), check_exact=True)
        assert (loaded.recipe.to_dict(), loaded.history) == (model.recipe.to_dict(), model.history)

    def test_session_with_no_known_item_falls_back_to_popularity(
        self, model: Model, popularity: Model
    ) -> None:
        popular_ids = popularity.recommend([], top=20)["item_id"].tolist()
        sessions = pd.DataFrame({"session_id": [1, 2, 2], "item_id": ["?", "?", popular_ids[0]]})
        lists = model.predict(sessions, top=20)
        assert lists[lists["session_id"] == 1]["item_id"].tolist() == popular_ids
        assert lists.attrs["fallback_sessions"] == 1
        assert lists["item_id"][20:].tolist() == model.recommend([popular_ids[0]], top=20)["item_id"].tolist()

    def test_training_is_deterministic_and_ignores_the_test_files(
        self,
        model: Model,
        recipe: str | Path,
        settings: dict[str, Any] | None,
        sessions: pd.DataFrame,
        directory: Path,
        cache: Path,
        tmp_path: Path,
    ) -> None:
        for path in shutil.copytree(directory, tmp_path / "data").glob("test_*.csv"):
            rows = _read_csv(path)
            rows.assign(item_id=rows["item_id"].to_numpy()[::-1]).to_csv(path, index=False)
        # A blend reuses its members, which are tested separately.
        reuses_members = model.recipe.model == "ensemble"
        retrained = train(recipe, tmp_path / "data", settings=settings, cache=reuses_members and cache)
        pd.testing.assert_frame_equal(retrained.predict(sessions), model.predict(sessions), check_exact=True)

    def test_refit_includes_validation_data(self, model: Model) -> None:
        self._assert_predicts_pairs(model, _LAST_DAY_PAIRS)

    def test_incremental_training_learns_new_items(self, model: Model) -> None:
        rarest_items = model.recommend([], top=len(model.candidates))["item_id"].iloc[-2:]
        pairs = dict(zip(rarest_items, ["new-a", "new-b"], strict=True))
        item_ids = [item_id for pair in pairs.items() for item_id in pair] * _SESSIONS_PER_PAIR
        events = pd.DataFrame({"session_id": np.arange(len(item_ids)) // 2, "item_id": item_ids})
        events["event"] = ["view", "purchase"] * (len(events) // 2)
        events["date"] = pd.date_range("2021-06-01", periods=len(events), freq="min")
        self._assert_predicts_pairs(train(model.recipe.name, events, start=model, cache=False), pairs)

    def _assert_predicts_pairs(self, model: Model, pairs: dict[str, str]) -> None:
        for viewed_id, purchased_id in pairs.items():
            result = model.recommend([viewed_id], top=len(pairs) + len(_LAST_DAY_PAIRS))
            assert result.attrs["fallback_sessions"] == 0
            is_exact = self.learns_associations(model)
            assert purchased_id in result["item_id"].tolist()[: 1 if is_exact else None]
