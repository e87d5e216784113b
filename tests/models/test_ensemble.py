"""Blends and the reranker: reference results, synthetic patterns, and absence of label leakage."""

import subprocess
import sys
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from helpers import build_small_settings, read_csv, to_item_lists, write_recipe
from scipy.special import softmax

import sessionrank
from sessionrank.config.recipes import Recipe
from sessionrank.data.split import split_by_time
from sessionrank.models.baselines.covisitation import Covisitation
from sessionrank.models.ensemble.base import Ensemble
from sessionrank.models.ensemble.weights import fit_weights
from sessionrank.models.factory import build_recommender

NESTED_RECIPE = """
model = "ensemble"
method = "{method}"
weights = {{ inner = 3, popularity = 1 }}
members.popularity.base = "popularity"

[members.inner]
model = "ensemble"
method = "{method}"
weights = {{ covisitation = 0.25, vstan = 0.75 }}
members.covisitation.base = "covisitation"
members.vstan.base = "vstan"
"""


@pytest.fixture(scope="module")
def views(dressipi_directory):
    return read_csv(dressipi_directory / "test_leaderboard_sessions.csv")


@pytest.fixture(scope="module")
def baselines(dressipi_directory):
    return {
        name: sessionrank.train(name, dressipi_directory) for name in ("popularity", "covisitation", "vstan")
    }


def test_nested_rank_blend_matches_borda_count(baselines, dressipi_directory, views, tmp_path):
    model = sessionrank.train(write_recipe(tmp_path, NESTED_RECIPE.format(method="rank")), dressipi_directory)
    items_by_popularity = baselines["popularity"].recommend([], top=10_000)["item_id"].tolist()

    def blend_by_rank(*weighted_lists):
        scores = Counter()
        for weight, items in weighted_lists:
            scores.update({item: weight * (101 - rank) for rank, item in enumerate(items, 1)})
        return sorted(scores, key=lambda item: (-scores[item], items_by_popularity.index(item)))[:100]

    for _, session in list(views.groupby("session_id"))[:20]:
        lists = {name: member.predict(session)["item_id"] for name, member in baselines.items()}
        inner = blend_by_rank((0.25, lists["covisitation"]), (0.75, lists["vstan"]))
        assert model.predict(session)["item_id"].tolist() == blend_by_rank(
            (0.75, inner), (0.25, lists["popularity"])
        )


def test_nested_score_blend_matches_weighted_geometric_mean(baselines, dressipi_directory, views, tmp_path):
    model = sessionrank.train(
        write_recipe(tmp_path, NESTED_RECIPE.format(method="score")), dressipi_directory
    )
    viewed_items, candidate_count = views["item_id"][:1], len(model.candidates)

    def get_scores(recommender):
        return (
            recommender.recommend(viewed_items, top=candidate_count)
            .set_index("item_id")["score"]
            .sort_index()
            .clip(lower=0)
        )

    def blend_by_score(*weighted_scores):
        return np.prod(
            [
                (scores / scores.sum() + 0.01 / candidate_count) ** weight
                for weight, scores in weighted_scores
            ],
            axis=0,
        )

    is_scored = get_scores(model) > 0
    inner = is_scored * blend_by_score(
        (0.25, get_scores(baselines["covisitation"])), (0.75, get_scores(baselines["vstan"]))
    )
    expected = blend_by_score((0.75, inner), (0.25, get_scores(baselines["popularity"])))
    np.testing.assert_allclose(
        get_scores(model)[is_scored], (expected / expected.sum())[is_scored], rtol=1e-4
    )


def test_fit_weights_recovers_true_weights():
    rng, true_weights = np.random.default_rng(0), np.array([1.2, 0.0, 0.4])
    member_scores = rng.normal(size=(6000, 10, 3))
    labels = np.array([rng.choice(10, p=row) for row in softmax(member_scores @ true_weights, axis=1)])
    assert fit_weights([(member_scores, labels)]) == pytest.approx(true_weights, abs=0.06)


@pytest.mark.parametrize("method", ["rank", "score"])
def test_fitted_weights_favour_better_member(method, dressipi_directory, tmp_path):
    recipe = write_recipe(tmp_path, NESTED_RECIPE.format(method=method))
    model = sessionrank.train(recipe, dressipi_directory, settings={"weights": "fitted"})
    weights = {member.path: member.weight for member in model.recommender.iter_members()}
    assert weights["inner"] > 0.7
    assert weights["inner/vstan"] == 0.75


def test_reranker_trains_out_of_fold_then_refits_members(data, monkeypatch):
    calls, fit, build_examples = [], Covisitation.fit, Ensemble._build_examples

    def record_fit(self, train_data, validation, context):
        calls.append(("members", len(train_data.sessions)))
        fit(self, train_data, validation, context)

    def record_build_examples(self, holdout):
        calls.append(("reranker", holdout.labels.tolist()))
        return build_examples(self, holdout)

    monkeypatch.setattr(Covisitation, "fit", record_fit)
    monkeypatch.setattr(Ensemble, "_build_examples", record_build_examples)
    reranker = build_recommender(Recipe.load("lightgbm", {"folds": 2, "trees": 3}), data.catalogue)
    reranker.fit(*split_by_time(data))
    reranker.refit(data)
    purchases = [session[-1] for session in to_item_lists(data.sessions)]
    fold_boundaries = [2457, 2890, 3400, 4000]
    steps = [
        (("members", start), ("reranker", purchases[start:stop])) for start, stop in pairwise(fold_boundaries)
    ]
    assert calls == [*(step for pair in steps for step in pair), ("members", 4000)]


def test_fit_does_not_train_on_validation_labels(data):
    train_data, holdout = split_by_time(data)
    reranker, scores = build_recommender(Recipe.load("lightgbm", {"folds": 1}), data.catalogue), []
    reranker.fit(train_data, holdout)
    unvalidated = build_recommender(
        Recipe.load("lightgbm", {"folds": 1, "trees": int(reranker.validation_losses.argmin())}),
        data.catalogue,
    )
    unvalidated.fit(train_data, None)
    for recommender in (reranker, unvalidated):
        scores.append(recommender.build_scorer(holdout.candidates)(holdout.inputs, None))
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize("hidden", [0, 16])
def test_reranker_outperforms_covisitation_using_attributes(baselines, dressipi_directory, hidden):
    model = sessionrank.train("lightgbm", dressipi_directory, settings={"hidden": hidden, "trees": 200})
    assert (
        model.evaluate(dressipi_directory)["mrr@100"]
        > 1.05 * baselines["covisitation"].evaluate(dressipi_directory)["mrr@100"]
    )
    importance = model.recommender.get_feature_importance()
    assert sum(fraction for name, fraction in importance.items() if name.startswith("attribute")) > 0.1
    assert importance["candidate: views in the session"] == 0


@pytest.mark.parametrize("name", ["sihg4sr-v2", "sihg4sr-v3", "transformer"])
def test_exact_scores_are_independent_of_batch(name, data):
    member = build_recommender(Recipe.load(name, build_small_settings(name)), data.catalogue)
    member.fit(data.take_oldest(200), None)
    score, sessions = member.build_exact_scorer(np.arange(300)), data.sessions.slice(0, 60)
    no_masked_cells = (np.arange(0),) * 2
    unbatched_scores = np.vstack([score(sessions.slice(row, row + 1), no_masked_cells) for row in range(60)])
    np.testing.assert_array_equal(score(sessions, no_masked_cells), unbatched_scores)
    np.testing.assert_allclose(
        member.build_scorer(np.arange(300))(sessions, no_masked_cells), unbatched_scores, rtol=1e-4
    )


def test_folds_with_fewer_candidates_than_shortlist_are_kept(data):
    reranker = build_recommender(Recipe.load("lightgbm", {"shortlist": 400, "trees": 1}), data.catalogue)
    reranker.fit(*split_by_time(data))
    assert reranker._build_dataset(reranker._fold_examples).init_scores.shape == (
        pytest.approx(368 + 433 + 510, rel=0.03),
        400,
    )


def test_refit_adds_no_unvalidated_trees(data):
    small_data = data.take_oldest(700)
    reranker = build_recommender(Recipe.load("lightgbm", {"folds": 1}), data.catalogue)
    reranker.fit(*split_by_time(small_data))
    reranker.refit(small_data)
    assert not reranker.get_feature_importance()


ISOLATED_LIGHTGBM_SCRIPT = """
import sys
import sessionrank
from sessionrank.models.reranker import trees

def train_without_torch(*arguments):
    from sessionrank.models.reranker.trees import _train_booster
    result = _train_booster(*arguments)
    assert "torch" not in sys.modules
    return result

trees._ISOLATE_LIGHTGBM, trees._train_booster = True, train_without_torch
data, directory = sys.argv[1:]
settings = {"folds": 1, "trees": 20, "hidden": 4}
sessionrank.train("lightgbm", data, settings=settings, cache=False).save(directory)
model = sessionrank.load(directory)
model.recommend([])
assert model.recommender.get_feature_importance()
print("torch" in sys.modules, "lightgbm" in sys.modules)
"""


@pytest.mark.slow
def test_isolated_lightgbm_trains_same_trees_without_torch(dressipi_directory, tmp_path):
    """Isolation is the default on macOS."""
    command = [sys.executable, "-c", ISOLATED_LIGHTGBM_SCRIPT, dressipi_directory, tmp_path / "model"]
    assert subprocess.check_output(command, text=True, timeout=240).split() == ["True", "False"]
    expected = sessionrank.train(
        "lightgbm", dressipi_directory, settings={"folds": 1, "trees": 20, "hidden": 4}
    )
    sessions = dressipi_directory / "test_final_sessions.csv"
    pd.testing.assert_frame_equal(
        sessionrank.load(tmp_path / "model").predict(sessions), expected.predict(sessions)
    )
