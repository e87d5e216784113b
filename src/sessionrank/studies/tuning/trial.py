"""The job that runs one trial in a worker."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from sessionrank.config.recipes import Recipe
from sessionrank.models.recommender import EpochRecord
from sessionrank.runtime.cache import Cache
from sessionrank.runtime.state import State
from sessionrank.studies.folds import TemporalFold, evaluate_recipe

_PRUNER = optuna.pruners.MedianPruner(n_startup_trials=4, n_min_trials=3)
_STEPS_PER_STAGE = 100


def run_trial(
    recipe: Recipe,
    params: Mapping[str, Any],
    fold: TemporalFold,
    cache: Cache | None,
    completed_trials: Sequence[FrozenTrial],
) -> State:
    """Return the "ranks", unless the trial was pruned, and a network's validation "curve" [(step, score)].

    A worker cannot access the study's storage, so it prunes against an in-memory copy of `completed_trials`.
    """
    recipe = recipe.with_overrides(params)
    if not recipe.stages:
        return evaluate_recipe(recipe, fold, cache)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    local_study = optuna.create_study(direction="maximize", pruner=_PRUNER)
    local_study.add_trials(completed_trials)
    trial, curve = local_study.ask(), list[tuple[int, float]]()

    def report_epoch(record: EpochRecord) -> None:
        # The learning rate decays over a stage, so trials are compared at equal fractions of each stage.
        stage_index = list(recipe.stages).index(record["stage"])
        fraction = record["epoch"] / recipe.stages[record["stage"]].epochs
        step = _STEPS_PER_STAGE * stage_index + int(_STEPS_PER_STAGE * fraction)
        curve.append((step, record["mrr@100"]))
        trial.report(record["mrr@100"], step)
        if step < _STEPS_PER_STAGE * len(recipe.stages) and trial.should_prune():
            raise optuna.TrialPruned

    try:
        return evaluate_recipe(recipe, fold, on_epoch_end=report_epoch) | {"curve": np.array(curve)}
    except optuna.TrialPruned:
        return {"curve": np.array(curve)}
