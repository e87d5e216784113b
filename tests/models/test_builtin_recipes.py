"""Short checks of the built-in recipes, including those that skip the full contract suite."""

import pytest
from helpers import BUILTIN_RECIPES, DERIVED_RECIPES, read_csv, train_small_model

import sessionrank
from sessionrank.readers.synthetic import write_demo

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    write_demo(directory := tmp_path_factory.mktemp("data"), sessions=2000, items=600, days=20, seed=1)
    return directory


@pytest.fixture(scope="module")
def popularity_score(data_directory):
    return train_small_model("popularity", data_directory).evaluate(data_directory)["mrr@100"]


@pytest.mark.parametrize("name", sorted(DERIVED_RECIPES))
def test_derived_recipe_outperforms_popularity(name, data_directory, popularity_score):
    assert train_small_model(name, data_directory).evaluate(data_directory)["mrr@100"] > 2 * popularity_score


@pytest.mark.parametrize("name", BUILTIN_RECIPES)
@pytest.mark.parametrize("session_count", [1, 40])
def test_trains_on_few_sessions_without_attributes_or_candidates(
    name, session_count, dressipi_directory, tmp_path
):
    session_ids = read_csv(dressipi_directory / "train_purchases.csv")["session_id"][:session_count]
    for file_name in ("train_sessions.csv", "train_purchases.csv"):
        rows = read_csv(dressipi_directory / file_name)
        rows[rows["session_id"].isin(session_ids)].to_csv(tmp_path / file_name, index=False)
    model = train_small_model(name, tmp_path)
    model.save(tmp_path / "model")
    viewed_id = read_csv(tmp_path / "train_sessions.csv")["item_id"][0]
    ranked_ids = sessionrank.load(tmp_path / "model").recommend([viewed_id], top=10_000)["item_id"].tolist()
    assert sorted(ranked_ids) == sorted(model.items.ids.to_pylist())
    assert ranked_ids[-1] == viewed_id
