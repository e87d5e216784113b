"""Replicating a training run over seeds, and confirming a selection on an independent period."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sessionrank.config.recipes import Recipe
from sessionrank.jobs.job import Job
from sessionrank.jobs.runner import Runner
from sessionrank.runtime.cache import Cache
from sessionrank.runtime.state import State
from sessionrank.studies.effects import Effect, estimate_effects
from sessionrank.studies.folds import TemporalFold, evaluate_recipe

type Overrides = Mapping[str, Any]


def build_seeded_recipes(recipe: Recipe, seed_count: int, overrides: Overrides) -> dict[int, Recipe]:
    """Return `recipe` with `overrides`, for each of `seed_count` consecutive seeds from the recipe's."""
    seeds = [(recipe.settings.seed + offset) % 2**32 for offset in range(seed_count)]
    return {seed: recipe.with_overrides({**overrides, "seed": seed}) for seed in seeds}


def build_job_inputs(recipe: Recipe, *inputs: Any) -> tuple[Any, ...]:
    """Return a study job's `inputs`, extended so that editing a plugin of `recipe` changes its key."""
    return *inputs, *filter(None, [recipe.compute_plugin_digest()])


def build_seed_jobs(
    title: str,
    recipe: Recipe,
    overrides: Overrides,
    fold: TemporalFold,
    seed_count: int,
    cache: Cache | None = None,
) -> list[Job]:
    return [
        Job(
            f"{fold.name}, {title}, seed {seed}",
            partial(evaluate_recipe, seeded_recipe, fold, cache),
            build_job_inputs(seeded_recipe, fold.name, overrides, seed),
        )
        for seed, seeded_recipe in build_seeded_recipes(recipe, seed_count, overrides).items()
    ]


def run_job_groups[K](
    runner: Runner, groups: Mapping[K, Sequence[Job]]
) -> tuple[dict[K, State], dict[K, str]]:
    """Return the stacked arrays of each group that succeeded, and a failure for each other group."""
    all_results = iter(runner.run_jobs([job for jobs in groups.values() for job in jobs]))
    arrays, failures = {}, {}
    for name, jobs in groups.items():
        results = [next(all_results) for _ in jobs]
        if failure := next((result.failure for result in results if result.failure), None):
            failures[name] = failure
        else:
            arrays[name] = {
                key: np.stack([result.arrays[key] for result in results]) for key in results[0].arrays
            }
    return arrays, failures


@dataclass(frozen=True)
class Confirmation:
    seed_count: ClassVar[int] = 5  # a single comparison cannot pool its seed variance with others

    period: str
    effect: Effect | None = None
    failure: str | None = None  # set if `effect` is None

    @property
    def confirmed(self) -> bool:
        return self.effect is not None and self.effect.sign > 0


def confirm_proposal(
    runner: Runner, recipe: Recipe, proposal: Overrides, fold: TemporalFold, cache: Cache | None = None
) -> Confirmation:
    """Compare `recipe` with and without the overrides of `proposal`."""
    groups = {
        name: build_seed_jobs(name, recipe, overrides, fold, Confirmation.seed_count, cache)
        for name, overrides in {"recipe": {}, "proposal": proposal}.items()
    }
    arrays, failures = run_job_groups(runner, groups)
    for name, failure in failures.items():
        return Confirmation(str(fold), failure=f"The {name} failed. {failure}")
    (effect,) = estimate_effects(
        arrays["recipe"]["ranks"], [arrays["proposal"]["ranks"]], cluster_ids=fold.holdout.session_indices
    )
    return Confirmation(str(fold), effect)
