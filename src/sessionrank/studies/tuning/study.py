"""The tuning study: run trials on validation within the budget, then confirm the best one."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import optuna
from optuna.trial import FrozenTrial, TrialState
from pydantic import Field, model_validator

from sessionrank.config.recipes import Recipe
from sessionrank.config.search_space import SearchSpace
from sessionrank.config.settings import Settings
from sessionrank.errors import TrainingError
from sessionrank.jobs.job import Job
from sessionrank.jobs.runner import Runner
from sessionrank.runtime.cache import Cache
from sessionrank.runtime.progress import log
from sessionrank.studies.folds import TemporalFold
from sessionrank.studies.replicates import Confirmation, confirm_proposal
from sessionrank.studies.tuning.sigopt import SigOpt
from sessionrank.studies.tuning.trial import run_trial
from sessionrank.studies.tuning.trial_store import TrialStore

DEFAULT_TRIALS = 20
_MIN_TRIALS_FOR_IMPORTANCE = 8
_FINISHED_STATES = TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL


class TuningOptions(Settings):
    tuner: Literal["optuna", "sigopt"] = "optuna"
    trials: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)  # no trial starts after this time
    sigopt_url: str | None = Field(None, pattern=r"^https?://")

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        if self.sigopt_url and self.tuner != "sigopt":
            raise ValueError("--sigopt-url needs --tuner sigopt")
        return self

    def has_budget(self, trial_count: int, seconds: float) -> bool:
        if self.minutes is None:
            return trial_count < (self.trials or DEFAULT_TRIALS)
        return trial_count < (self.trials or trial_count + 1) and seconds < 60 * self.minutes


@dataclass(frozen=True)
class Tuning:
    recipe: Recipe
    period: str
    space: SearchSpace
    start: dict[str, Any]  # the recipe's values before tuning
    trials: list[FrozenTrial]  # the first uses `start`
    best: FrozenTrial
    importance: dict[str, float]
    seconds: float
    confirmation: Confirmation | None  # None if no trial scored above the first

    @property
    def selected_params(self) -> dict[str, Any]:
        """The best trial's values if their gain is confirmed or the first trial failed, and else `start`."""
        is_confirmed = self.confirmation is not None and self.confirmation.confirmed
        has_failed_start = self.trials[0].state != TrialState.COMPLETE
        return self.start | self.best.params if is_confirmed or has_failed_start else self.start


def run_tuning(
    recipe: Recipe,
    folds: tuple[TemporalFold, TemporalFold],
    options: TuningOptions,
    store: TrialStore,
    runner: Runner,
    cache: Cache | None,
) -> Tuning:
    validation_fold, confirmation_fold = folds
    _run_trials(recipe, validation_fold, options, store, runner, cache)
    trials, completed = store.get_trials(*_FINISHED_STATES), store.get_trials(TrialState.COMPLETE)
    if not completed:
        raise TrainingError(f"No trial succeeded. The first failure: {trials[0].user_attrs['failure']}")
    best, confirmation, importance = max(completed, key=lambda trial: trial.values[0]), None, {}
    if best.number:
        confirmation = confirm_proposal(runner, recipe, store.get_params(best), confirmation_fold, cache)
    if len(completed) >= _MIN_TRIALS_FOR_IMPORTANCE and len({trial.value for trial in completed}) > 1:
        importance = optuna.importance.get_param_importances(store.study)
    return Tuning(
        recipe,
        str(validation_fold),
        store.space,
        store.start,
        trials,
        best,
        importance,
        store.seconds,
        confirmation,
    )


def format_trial_result(trial: FrozenTrial) -> str:
    if trial.state == TrialState.COMPLETE:
        return f"{trial.value:.4f}"
    return "pruned" if trial.state == TrialState.PRUNED else f"failed. {trial.user_attrs.get('failure', '')}"


def _run_trials(
    recipe: Recipe,
    fold: TemporalFold,
    options: TuningOptions,
    store: TrialStore,
    runner: Runner,
    cache: Cache | None,
) -> None:
    start_time, trial_numbers = time.perf_counter() - store.seconds, dict[Job, int]()
    sigopt = None
    if options.tuner == "sigopt":
        budget = options.trials or 10 * len(store.space)
        sigopt = SigOpt(recipe.name, store.space, options.sigopt_url, budget, runner.pool.slot_count)
        for trial in store.get_trials(TrialState.COMPLETE, TrialState.FAIL):
            sigopt.observe(store.get_params(trial), trial.value)

    def iter_trials() -> Iterator[FrozenTrial]:
        yield from store.get_trials(TrialState.RUNNING)  # left by a killed run
        while True:
            trial_count = len(store.get_trials(TrialState.RUNNING, *_FINISHED_STATES))
            seed = (recipe.settings.seed * 1_000_003 + trial_count) % 2**32
            if not trial_count:
                yield store.start_trial(store.start, "start", seed)
            elif options.has_budget(trial_count, time.perf_counter() - start_time) and not store.is_exhausted:
                running = [store.get_params(trial) for trial in store.get_trials(TrialState.RUNNING)]
                yield store.start_trial(
                    sigopt.suggest(running, seed) if sigopt else None, options.tuner, seed
                )
            else:
                return

    def iter_jobs() -> Iterator[Job]:
        for trial in iter_trials():
            # SigOpt uses final scores only, and the first trial is the baseline, so neither is pruned.
            completed = store.get_trials(TrialState.COMPLETE) if trial.number and not sigopt else []
            job = Job(
                f"trial {trial.number}",
                partial(run_trial, recipe, store.get_params(trial), fold, cache, completed),
            )
            trial_numbers[job] = trial.number
            yield job

    for job, result in runner.stream_results(iter_jobs()):
        trial = store.finish_trial(trial_numbers.pop(job), result, time.perf_counter() - start_time)
        log.info(f"Trial {trial.number}: {format_trial_result(trial)} ({result.seconds:.1f} s)")
        if sigopt:
            sigopt.observe(store.get_params(trial), trial.value)
