"""Stages, early stopping, optimisers and the accuracy of trained networks."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import SMALL_SETTINGS, edit_csv, read_csv

import sessionrank
from sessionrank import InputError
from sessionrank.config.recipes import Recipe
from sessionrank.data.examples import Examples
from sessionrank.data.split import split_by_time
from sessionrank.models import neural
from sessionrank.models.factory import build_recommender
from sessionrank.training.trainer import Trainer

RECIPE = "sihg4sr-v3-enhanced"


def test_early_stopping_restores_the_best_epoch_and_refit_repeats_it(data, monkeypatch):
    overrides = {"stages.clicks.epochs": 9, "stages.clicks.patience": 2, "stages.purchases.epochs": 0}
    recommender = build_recommender(Recipe.load(RECIPE, {**SMALL_SETTINGS, **overrides}), data.catalogue)
    scores, states = iter([0.1, 0.3, 0.2, 0.3]), []

    def get_scripted_score(*_):
        states.append(recommender.network.get_parameter_state())
        return next(scores)

    monkeypatch.setattr(neural, "compute_primary_score", get_scripted_score)
    train_data, holdout = split_by_time(data.take_oldest(500))
    recommender.train(train_data, recommender.settings.stages, holdout)
    np.testing.assert_equal(recommender.network.get_parameter_state(), states[1])
    assert not np.array_equal(states[1]["weights/items.table"], states[3]["weights/items.table"])
    recommender.refit(data.take_oldest(500))
    runs = [(entry["run"], entry["epoch"]) for entry in recommender.history]
    assert runs == [("fit", 1), ("fit", 2), ("fit", 3), ("fit", 4), ("refit", 1), ("refit", 2)]


def test_stage_that_lowers_validation_is_reverted(dressipi_directory):
    overrides = {"stages.purchases.rate": 1, "stages.clicks.epochs": 1}
    model = sessionrank.train(RECIPE, dressipi_directory, settings={**SMALL_SETTINGS, **overrides})
    clicks, purchases, *refit_entries = model.history
    assert purchases["mrr@100"] < clicks["mrr@100"] == model.validation["mrr@100"]
    assert [entry["stage"] for entry in refit_entries] == ["clicks"]


def test_both_stages_run_and_validation_reports_best_epoch(network_model):
    fit_entries = [entry for entry in network_model.history if entry["run"] == "fit"]
    assert [entry["stage"] for entry in fit_entries] == ["clicks", "clicks", "purchases"]
    assert fit_entries[1]["loss"] < fit_entries[0]["loss"]
    assert network_model.validation["mrr@100"] == max(entry["mrr@100"] for entry in fit_entries)


def test_only_purchase_examples_are_recent_truncated_and_weighted(data, monkeypatch):
    batches = []
    monkeypatch.setattr("sessionrank.training.trainer._MIN_STEPS_PER_EPOCH", 1)
    monkeypatch.setattr(Trainer, "step", lambda self, batch, rate: batches.append(batch) or 0.0)
    single_batch_overrides = {"batch_size": 10**6, "stages.clicks.epochs": 1, "stages.purchases.days": 5}
    build_recommender(Recipe.load(RECIPE, {**SMALL_SETTINGS, **single_batch_overrides}), data.catalogue).fit(
        data, None
    )
    clicks, purchases = batches
    assert sorted(clicks.input_lengths) == sorted(
        Examples.from_sessions(data.sessions, "click", repeats=False).input_lengths
    )
    assert set(clicks.weights) == {1}
    assert len(purchases) == pytest.approx(len(data.sessions) / 4, rel=0.05)
    assert purchases.input_lengths.sum() < 0.9 * (purchases.sessions.lengths - 1).sum()
    weights = purchases.weights[np.argsort(purchases.session_indices)]
    assert (weights[0], weights[-1], (np.diff(weights) >= 0).all()) == (0.5, 1, True)


def record_steps(name, data, monkeypatch, **extra_overrides):
    """Fit the recipe `name`, and return the trainer, examples and learning rate of each step."""
    steps, original_step = [], Trainer.step
    monkeypatch.setattr("sessionrank.training.trainer._MIN_STEPS_PER_EPOCH", 1)
    monkeypatch.setattr(Trainer, "step", lambda *step: steps.append(step) or original_step(*step))
    overrides = {"width": 8, "heads": 1, "batch_size": 10**6}
    build_recommender(Recipe.load(name, overrides | extra_overrides), data.catalogue).fit(
        data.take_oldest(200), None
    )
    return steps


def test_published_v3_uses_step_decay_time_order_and_resumed_adam(data, monkeypatch):
    trainers, batches, rates = zip(*record_steps("sihg4sr-v3-published", data, monkeypatch), strict=True)
    assert rates == pytest.approx([1e-3] * 3 + [1e-4] * 4 + [1e-5])
    assert all((np.diff(batch.session_indices) >= 0).all() for batch in batches)
    assert type(trainers[-1].optimizer) is torch.optim.Adam
    assert trainers[-1].optimizer.state[trainers[-1].network.item_embedding.feature_embeddings]["step"] == 8


def test_published_v3_enhanced_uses_sgd_in_last_stage(data, monkeypatch):
    trainers, _, rates = zip(*record_steps("sihg4sr-v3-enhanced-published", data, monkeypatch), strict=True)
    assert rates[4:] == pytest.approx([0.0091] * 3 + [0.00455])
    assert (type(trainers[-1].optimizer), trainers[-1].optimizer.defaults["momentum"]) == (
        torch.optim.SGD,
        0.94,
    )


@pytest.mark.parametrize("truncate_inputs", [True, False])
def test_truncation_follows_its_setting_and_fixed_order_repeats(data, monkeypatch, truncate_inputs):
    steps = record_steps(
        "sihg4sr-v1-published", data, monkeypatch, **{"stages.all-purchases.cut": truncate_inputs}
    )
    first, second = steps[0][1], steps[1][1]
    assert first.session_indices.tolist() == second.session_indices.tolist() != sorted(first.session_indices)
    assert (first.input_lengths.tolist() != second.input_lengths.tolist()) == truncate_inputs


def test_repeat_gate_learns_when_purchases_repeat_views(dressipi_copy):
    for split in ("train", "test_leaderboard"):
        views = (
            read_csv(dressipi_copy / f"{split}_sessions.csv")
            .sort_values("date")
            .groupby("session_id")["item_id"]
        )
        edit_csv(
            dressipi_copy / f"{split}_purchases.csv",
            lambda rows, last=views.last: rows.assign(item_id=rows["session_id"].map(last())),
        )
    (dressipi_copy / "candidate_items.csv").unlink()
    model = sessionrank.train(RECIPE, dressipi_copy, settings=SMALL_SETTINGS)
    assert model.recommender.network.use_repeat_gate
    assert model.evaluate(dressipi_copy)["mrr@100"] > 0.9


def test_embedding_rows_are_clipped_to_norm_one(network_model):
    max_norm = torch.cat(network_model.recommender.network.get_embedding_tables()).norm(dim=1).max().item()
    assert max_norm == pytest.approx(1, abs=1e-5)


def test_loss_uses_example_weights(data):
    recipe = Recipe.load(RECIPE, {**SMALL_SETTINGS, "dropout": 0, "id_dropout": 0, "precision": "float32"})
    examples = Examples.from_sessions(data.sessions, "purchase")
    network = build_recommender(recipe, data.catalogue).network
    network.fit_statistics(data)
    trainer = Trainer(network, recipe.settings.stages["purchases"], data, examples)
    first, second = (trainer.step(examples[k : k + 1], learning_rate=0) for k in (0, 1))
    pair = examples[np.arange(2)]
    pair.weights[:] = 0.5, 1
    assert trainer.step(pair, learning_rate=0) == pytest.approx((0.5 * first + second) / 1.5, rel=1e-5)


def test_cold_start_items_work_as_inputs_and_as_candidates(network_model, dressipi_directory):
    training_items = pd.concat(
        [
            read_csv(dressipi_directory / "train_sessions.csv"),
            read_csv(dressipi_directory / "train_purchases.csv"),
        ]
    )["item_id"]
    views, labels = (
        read_csv(dressipi_directory / f"test_leaderboard_{name}.csv") for name in ("sessions", "purchases")
    )
    random_mrr = (1 / np.arange(1, 101)).sum() / len(network_model.candidates)

    cold_labels = labels[~labels["item_id"].isin(training_items)]
    assert sessionrank.score(network_model.predict(views), cold_labels)["mrr@100"] > 3 * random_mrr

    cold_views = views[~views["item_id"].isin(training_items)]
    lists, cold_view_labels = (
        network_model.predict(cold_views),
        labels[labels["session_id"].isin(cold_views["session_id"])],
    )
    assert lists.attrs["fallback_sessions"] == 0
    popularity = sessionrank.train("popularity", dressipi_directory).predict(cold_views)
    assert (
        sessionrank.score(lists, cold_view_labels)["mrr@100"]
        > 2 * sessionrank.score(popularity, cold_view_labels)["mrr@100"]
    )


def test_only_removing_informative_categories_lowers_mrr(network_model, dressipi_directory, tmp_path):
    metadata, scores = json.loads((dressipi_directory / "demo.json").read_text()), {}
    for kind in ("useful", "useless"):
        (tmp_path / "set.toml").write_text(f"leave_out = {metadata[f'{kind}_categories']}")
        model = sessionrank.train(
            RECIPE, dressipi_directory, settings={**SMALL_SETTINGS, "features": str(tmp_path / "set.toml")}
        )
        scores[kind] = model.evaluate(dressipi_directory)["mrr@100"]
    assert (
        scores["useful"] + 0.02
        < network_model.evaluate(dressipi_directory)["mrr@100"]
        < scores["useless"] + 0.01
    )


@pytest.mark.parametrize("name", [RECIPE, "sihg4sr-v1", "sihg4sr-v2"])
def test_dgl_backend_matches_tuned_backend_losses(name, data):
    deterministic = {**SMALL_SETTINGS, "dropout": 0, "precision": "float32", "device": "cpu"}
    losses = []
    for backend in ("tuned", "dgl"):
        recommender = build_recommender(
            Recipe.load(name, {**deterministic, "backend": backend}), data.catalogue
        )
        recommender.fit(*split_by_time(data.take_oldest(100)))
        losses.append([entry["loss"] for entry in recommender.history])
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_seeds_differ_and_the_global_rng_state_is_unchanged(data, precision):
    initial_rng_state, losses = torch.get_rng_state(), []
    for seed in (0, 1):
        recommender = build_recommender(
            Recipe.load(RECIPE, {**SMALL_SETTINGS, "seed": seed, "precision": precision}), data.catalogue
        )
        recommender.fit(data.take_oldest(100), None)
        losses.append(recommender.history[-1]["loss"])
    assert losses[0] != losses[1]
    assert torch.equal(initial_rng_state, torch.get_rng_state())


def test_diverging_loss_raises_input_error(dressipi_directory):
    with pytest.raises(InputError, match="diverged"):
        sessionrank.train(RECIPE, dressipi_directory, settings={**SMALL_SETTINGS, "stages.clicks.rate": 1e30})


def test_omp_num_threads_is_respected(dressipi_directory):
    code = f"""
import sessionrank
sessionrank.train("vstan", {str(dressipi_directory)!r})
settings = {{"width": 8, "heads": 1, "stages.clicks.epochs": 0}}
sessionrank.train({RECIPE!r}, {str(dressipi_directory)!r}, settings=settings, cache=False)
import numba, torch
print(torch.get_num_threads(), numba.get_num_threads())"""
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1 1\n"
