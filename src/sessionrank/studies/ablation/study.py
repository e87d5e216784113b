"""The ablation study: evaluate single changes, then combinations, then confirm one proposal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from sessionrank.config.recipes import Recipe
from sessionrank.config.settings import Settings
from sessionrank.data.dataset import Dataset
from sessionrank.errors import ConfigError, TrainingError
from sessionrank.evaluation.metrics import compute_primary_score
from sessionrank.jobs.job import Job
from sessionrank.jobs.runner import Runner
from sessionrank.kernels.ragged import compute_row_indices
from sessionrank.registry import EVENT_FEATURES
from sessionrank.runtime.progress import log
from sessionrank.runtime.state import State
from sessionrank.studies.ablation import quick
from sessionrank.studies.ablation.variants import BASELINE, Variant, build_combinations, propose_variant
from sessionrank.studies.effects import Effect, compute_seed_std, estimate_effects
from sessionrank.studies.folds import TemporalFold
from sessionrank.studies.replicates import (
    Confirmation,
    build_job_inputs,
    build_seed_jobs,
    build_seeded_recipes,
    confirm_proposal,
    run_job_groups,
)

type _SharedStates = list[tuple[Recipe, State]]  # one per seed


class AblationOptions(Settings):
    full: bool = False  # retrain every stage for every variant
    seeds: int = Field(3, ge=2, le=100)
    combinations: int = Field(8, ge=0, le=100)
    sample: int = Field(6, ge=0)  # categories on which quick training is checked against full retraining


class CategoryCoverage(NamedTuple):
    value_count: int
    item_fraction: float  # of items that have the category
    event_fraction: float  # of events on those items


@dataclass(frozen=True)
class VariantResults:
    """The effects of variants relative to the baseline, all from one training mode: quick or full."""

    baseline_mrr: float
    seed_std: float  # of the baseline's MRR@100
    effects: dict[Variant, Effect]
    failures: dict[Variant, str]


@dataclass(frozen=True)
class Ablation:
    recipe: Recipe
    is_quick: bool
    seed_count: int
    comparison_count: int
    period: str
    coverage: dict[str, CategoryCoverage]
    results: VariantResults
    retrained_results: VariantResults | None  # of a sample of variants, to check quick training
    proposal: Variant
    confirmation: Confirmation | None

    @property
    def confirmed_feature_set(self) -> dict[str, Any] | None:
        is_confirmed = self.confirmation and self.confirmation.confirmed
        return self.proposal.to_feature_set(self.recipe.settings.features) if is_confirmed else None


def list_single_variants(recipe: Recipe, data: Dataset) -> list[Variant]:
    categories = [Variant((name,)) for name in data.catalogue.categories.ids.to_pylist()]
    derived = [
        Variant(derived=(name,))
        for name in EVENT_FEATURES.list_names()
        if recipe.settings.uses_event_features
    ]
    if not categories + derived:
        raise ConfigError(
            f"Nothing to ablate: the items have no attributes, and {recipe.name} takes no derived features."
        )
    return categories + derived


def run_ablation(
    recipe: Recipe, folds: tuple[TemporalFold, TemporalFold], options: AblationOptions, runner: Runner
) -> Ablation:
    validation_fold, confirmation_fold = folds
    variants = list_single_variants(recipe, validation_fold.train)
    is_quick = not options.full and len(quick.get_active_stages(recipe)) > 1
    if not (options.full or is_quick):
        log.warning(f"Note: {recipe.name} has no first stage to share, so every variant is retrained in full")
    comparison_count = len(variants) + options.combinations
    evaluator = _VariantEvaluator(recipe, validation_fold, options.seeds, comparison_count, runner)
    shared_states = evaluator.train_shared_stages() if is_quick else None
    results = evaluator.evaluate_variants(variants, shared_states)
    variants += build_combinations(results.effects, options.combinations)
    results = evaluator.evaluate_variants(variants, shared_states)

    sample = _sample_categories(results.effects, options.sample) if is_quick else []
    retrained_results = evaluator.evaluate_variants(sample) if sample else None
    current = Variant.from_feature_set(recipe.settings.features)
    proposal, confirmation = propose_variant(results.effects, current), None
    if proposal != current or not recipe.settings.features.attributes:
        confirmation = confirm_proposal(runner, recipe, _build_overrides(recipe, proposal), confirmation_fold)
    return Ablation(
        recipe,
        is_quick,
        options.seeds,
        comparison_count,
        str(validation_fold),
        _compute_coverage(validation_fold.train),
        results,
        retrained_results,
        proposal,
        confirmation,
    )


@dataclass(frozen=True)
class _VariantEvaluator:
    recipe: Recipe
    fold: TemporalFold
    seed_count: int
    comparison_count: int
    runner: Runner

    def evaluate_variants(
        self, variants: Sequence[Variant], shared_states: _SharedStates | None = None
    ) -> VariantResults:
        """Train the last stage from `shared_states`, or every stage if that is None."""
        groups = {variant: self._build_jobs(variant, shared_states) for variant in (BASELINE, *variants)}
        results, failures = run_job_groups(self.runner, groups)
        if BASELINE in failures:
            raise TrainingError(f"The baseline failed, so no variant can be compared. {failures[BASELINE]}")
        ranks = {variant: arrays["ranks"] for variant, arrays in results.items()}
        baseline = ranks.pop(BASELINE)
        effects = estimate_effects(
            baseline,
            list(ranks.values()),
            self.comparison_count,
            cluster_ids=self.fold.holdout.session_indices,
        )
        return VariantResults(
            compute_primary_score(baseline),
            compute_seed_std(baseline),
            dict(zip(ranks, effects, strict=True)),
            failures,
        )

    def train_shared_stages(self) -> _SharedStates:
        """Train all stages but the last, with every feature, once per seed."""
        derived = EVENT_FEATURES.list_names() if self.recipe.settings.uses_event_features else ()
        overrides = _build_overrides(self.recipe, Variant(derived=tuple(derived)))
        recipes = build_seeded_recipes(self.recipe, self.seed_count, overrides)
        jobs = [
            Job(
                f"shared stages, seed {seed}",
                partial(quick.train_shared_stages, recipe, self.fold),
                build_job_inputs(recipe, "shared", seed),
            )
            for seed, recipe in recipes.items()
        ]
        results = self.runner.run_jobs(jobs)
        for failure in filter(None, (result.failure for result in results)):
            raise TrainingError(f"The shared stages failed, so no variant can be compared. {failure}")
        return [(recipe, result.arrays) for recipe, result in zip(recipes.values(), results, strict=True)]

    def _build_jobs(self, variant: Variant, shared_states: _SharedStates | None) -> list[Job]:
        if shared_states is None:
            overrides = _build_overrides(self.recipe, variant)
            return build_seed_jobs(str(variant), self.recipe, overrides, self.fold, self.seed_count)
        return [
            Job(
                f"quick, {variant}, seed {recipe.settings.seed}",
                partial(quick.train_last_stage, recipe, self.fold, state, variant),
                build_job_inputs(recipe, "quick", (variant.leave_out, variant.derived), recipe.settings.seed),
            )
            for recipe, state in shared_states
        ]


def _build_overrides(recipe: Recipe, variant: Variant) -> dict[str, Any]:
    """Return the overrides that replace the feature set of `recipe` with `variant`."""
    feature_set = variant.to_feature_set(recipe.settings.features)
    # The built-in name resets the recipe's feature set. Dotted keys alone would be merged into it.
    return {"features": "all-attributes"} | {f"features.{key}": value for key, value in feature_set.items()}


def _sample_categories(effects: Mapping[Variant, Effect], max_count: int) -> list[Variant]:
    """Return up to `max_count` single-category variants, evenly spaced in the order of their gains."""
    variants = [variant for variant in effects if len(variant.leave_out) == 1]
    variants.sort(key=lambda variant: effects[variant].gain)
    indices = np.linspace(0, len(variants) - 1, min(max_count, len(variants))).round().astype(int)
    return [variants[index] for index in indices]


def _compute_coverage(data: Dataset) -> dict[str, CategoryCoverage]:
    catalogue, item_count, event_items = data.catalogue, len(data.catalogue.items), data.sessions.item_indices
    row_categories = catalogue.feature_category[catalogue.feature_indices].astype(np.int64)
    pair_keys = np.unique(row_categories * item_count + compute_row_indices(catalogue.offsets))
    category_indices, item_indices = np.divmod(pair_keys, item_count)
    event_fractions = np.bincount(event_items, minlength=item_count) / len(event_items)
    columns = (
        np.bincount(catalogue.feature_category),
        np.bincount(category_indices) / item_count,
        np.bincount(category_indices, event_fractions[item_indices]),
    )
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return dict(zip(catalogue.categories.ids.to_pylist(), map(CategoryCoverage._make, rows), strict=True))
