"""The next-item task, the global graph networks, and comparisons."""

from dataclasses import replace

import numpy as np
import pytest
from click_data import build_prefix_rows, generate_walks, write_pickles
from helpers import ReportParser, build_sessions, build_small_settings, read_csv, to_item_lists
from network_helpers import TRAINING

import sessionrank
from sessionrank.config.recipes import Recipe
from sessionrank.config.resources import list_builtin_files
from sessionrank.data.examples import Examples
from sessionrank.models.factory import build_recommender
from sessionrank.nn.batch import INFERENCE
from sessionrank.readers.layouts import open_data
from sessionrank.studies.comparison import expand_recipe
from sessionrank.training.trainer import Trainer

SAMPLED_SOFTMAX_SETTINGS = {"negatives": 32, "stages.clicks.epochs": 4, "dropout": 0}
# SGC-GNN's session vector is a weighted sum of its items' vectors, so under cosine scoring the last click
# outranks the label for more steps than this test runs. The repeat gate or unnormalised logits avoid that.
DOT_PRODUCT_SETTINGS = {"cosine": False, "scale": 2, "stages.clicks.rate": 0.03}


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    return write_pickles(
        tmp_path_factory.mktemp("clicks"),
        train=build_prefix_rows(generate_walks(1500, 0)),
        test=build_prefix_rows(generate_walks(200, 1)),
    )


def test_repeat_baseline_matches_reference_mrr(clicks):
    reciprocal_ranks = []
    for prefix, label in zip(*build_prefix_rows(generate_walks(200, 1)), strict=True):
        ranking = sorted(set(prefix), key=lambda item: (-prefix.count(item), prefix[::-1].index(item)))
        reciprocal_ranks.append(1 / (1 + ranking.index(label)) if label in ranking else 0)
    # Popular items fill the lists, and match a few labels by chance.
    difference = sessionrank.train("repeat", clicks).evaluate(clicks)["mrr@20"] - np.mean(reciprocal_ranks)
    assert 0 <= difference < 0.01


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sr-gnn", SAMPLED_SOFTMAX_SETTINGS),
        ("sgc-gnn", SAMPLED_SOFTMAX_SETTINGS | DOT_PRODUCT_SETTINGS),
        ("sgc-gnn-repeat", SAMPLED_SOFTMAX_SETTINGS),
        ("fast", {}),
        ("best", {}),
    ],
)
def test_submit_learns_the_next_click(clicks, tmp_path, name, settings):
    result = sessionrank.submit(
        clicks, tmp_path, name, settings=build_small_settings(name, "click") | settings
    )
    result = result["leaderboard"]
    assert result["mrr@20"] > 0.7
    assert result["p@20"] > 0.95
    assert sessionrank.load(tmp_path / "model").evaluate(clicks)["mrr@20"] == result["mrr@20"]


@pytest.mark.parametrize("name", ["best", "fast"])
def test_for_clicks_recipe_applies_only_to_the_click_task(name):
    click_recipe = Recipe.load(f"{name}-clicks").to_dict()
    assert Recipe.load(name, task="click").to_dict() == click_recipe != Recipe.load(name).to_dict()


def test_filters_remove_rare_items_and_then_short_sessions(data):
    small_data = replace(data.take_oldest(3), sessions=build_sessions([1, 2, 9], [8, 1], [2, 2, 1]))
    assert to_item_lists(small_data.apply_filters(2, 2).sessions) == [[1, 2], [2, 2, 1]]


@pytest.mark.parametrize("name", ["gce-gnn", "s2-dhcn", "cotrec", "sgc-gnn"])
def test_global_graph_excludes_the_training_examples_session(clicks, name, monkeypatch):
    """No two sessions share an item, so any edge into an example's items comes from its session."""
    data = open_data(clicks).read_training_data().take_oldest(100)
    data = replace(data, sessions=build_sessions(*np.arange(300).reshape(100, 3)))
    network = build_recommender(Recipe.load(name, {"width": 8, "device": "cpu"}), data.catalogue).network
    network.fit_statistics(data)

    def count_edges(items, context):
        relations = {key.split("/")[1] for key in network.get_statistics_state() if key.startswith("edges/")}
        return sum(len(network.select_edges(relation, items, context).sources) for relation in relations)

    edge_counts, original_collate = [], network.collate

    def collate(session_batch, context):
        edge_counts.append(count_edges(session_batch.sessions.item_indices, context))
        return original_collate(session_batch, context)

    monkeypatch.setattr(network, "collate", collate)
    stage = network.settings.stages["clicks"]
    Trainer(network, stage, data, Examples.from_sessions(data.sessions, "click")).train_epoch("")
    assert set(edge_counts) == {0}
    assert 0 < count_edges(np.arange(300), TRAINING) < count_edges(np.arange(300), INFERENCE)


def test_label_in_a_single_fold_is_down_weighted(clicks):
    data = open_data(clicks).read_training_data().take_oldest(100)
    data = replace(data, sessions=build_sessions(*([0, 1, item, item] for item in range(2, 102))))
    network = build_recommender(Recipe.load("sgc-gnn", {"width": 8}), data.catalogue).network
    weights = network.reweight_examples(Examples.from_sessions(data.sessions, "click")).weights
    np.testing.assert_allclose(weights, [1, 0, 1] * 100, atol=0.01)


def test_compare_matches_train_and_reuses_finished_jobs(cli, clicks, dressipi_directory, tmp_path):
    (tmp_path / "=reach.toml").write_text('model = "covisitation"\nvary.reach = [1, 3]')
    options = (
        "--data",
        clicks,
        "--data",
        dressipi_directory,
        "--out",
        tmp_path / "study",
        "--seeds",
        2,
        "--test",
        "--workers",
        1,
    )
    assert cli("compare", "popularity", *options)[2].count("] ") == 4
    status, output, progress = cli("compare", "popularity", tmp_path / "=reach.toml", *options)
    assert (status, progress.count("] ")) == (0, 8)

    table = read_csv(tmp_path / "study/comparison.csv").set_index(["data", "recipe", "metric"])
    for directory in (clicks, dressipi_directory):
        baseline, expected = (
            sessionrank.train(name, directory, settings=settings).evaluate(directory)["p@20"]
            for name, settings in (("popularity", {}), ("covisitation", {"reach": 3}))
        )
        row = table.loc[(directory.name, "'=reach reach=3", "P@20")]["mean":"high"].astype(float)
        assert row[:3].tolist() == pytest.approx([expected, 0, expected - baseline], abs=1e-6)
        assert 0 < row["low"] < row["gain"] < row["high"]
        assert f"P@20 {expected:.4f}" in output
    assert ReportParser(tmp_path / "study/report.html").tags.count("svg") == 2


def test_study_recipes_expand_to_the_published_variant_counts():
    studies = [Recipe.load(name) for name in list_builtin_files("recipe") if "-study-" in name]
    assert [
        len({recipe.settings.model_dump_json() for recipe in expand_recipe(study)}) for study in studies
    ] == [
        2,
        7,
        12,
    ]
