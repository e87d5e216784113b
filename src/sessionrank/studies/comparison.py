"""The comparison study: train each recipe on each data set and seed, and compare with the first recipe."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np
from pydantic import Field, field_validator

from sessionrank.config.recipes import Recipe
from sessionrank.config.search_space import Choice, parse_space
from sessionrank.config.settings import CommaList, Settings
from sessionrank.data.dataset import Dataset
from sessionrank.data.ids import IdMap
from sessionrank.data.split import Holdout, split_by_time
from sessionrank.errors import ConfigError, DataError
from sessionrank.evaluation.metrics import Metric, format_metric_name, parse_metrics
from sessionrank.evaluation.scoring import compute_session_ranks
from sessionrank.inference.model import Model
from sessionrank.jobs.job import Job
from sessionrank.jobs.runner import Runner
from sessionrank.models.ranking import compute_holdout_ranks
from sessionrank.readers.interactions import RawInteractions
from sessionrank.readers.source import DataSource
from sessionrank.readers.submission import SUBMISSION_LENGTH, Labels
from sessionrank.runtime.hashing import compute_digest
from sessionrank.runtime.state import State
from sessionrank.studies.directory import compute_data_fingerprint
from sessionrank.studies.effects import Effect, estimate_effects
from sessionrank.studies.replicates import build_job_inputs, build_seeded_recipes, run_job_groups
from sessionrank.workflows.training import TemporalSplit, fit_validate_refit

_DEFAULT_METRIC_NAMES = ("p@20", "mrr@20", "mrr@100")


class ComparisonOptions(Settings):
    seeds: int = Field(3, ge=1, le=100)
    test: bool = False  # report on the labelled test part, not on validation
    metrics: CommaList[str] | None = None

    @field_validator("metrics")
    @classmethod
    def _validate_metrics(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        parse_metrics(names)
        return names

    def get_metrics(self) -> dict[str, Metric]:
        """Return the metrics by their titles, such as "MRR@20"."""
        return {
            format_metric_name(str(metric)): metric
            for metric in parse_metrics(self.metrics, _DEFAULT_METRIC_NAMES)
        }


@dataclass(frozen=True)
class ComparisonRow:
    """One recipe on one data set. Its dictionaries are keyed by metric title."""

    recipe: str
    mean: dict[str, float] = field(default_factory=dict)
    seed_std: dict[str, float] = field(default_factory=dict)
    gain: dict[str, Effect] = field(default_factory=dict)  # over the first recipe
    seconds: float = 0.0  # of one seed's training
    failure: str | None = None


@dataclass(frozen=True)
class Comparison:
    options: ComparisonOptions
    tables: dict[str, list[ComparisonRow]]  # by data set


@dataclass(frozen=True)
class EvaluationDataset:
    """A data set with the rows that are scored: its holdout, or `test` if that is given."""

    data: Dataset
    train: Dataset
    holdout: Holdout | None
    test: tuple[RawInteractions, Labels, IdMap | None] | None

    @classmethod
    def from_source(cls, source: DataSource, use_test: bool) -> EvaluationDataset:
        data = source.read_training_data()
        train, holdout = split_by_time(data)
        if not use_test and (holdout is None or len(holdout.labels) < 2):
            raise DataError(f"{source.name} is too small to hold out a validation period.")
        return cls(
            data, train, holdout, (*source.get_labelled_test(), source.candidates) if use_test else None
        )

    def compute_digest(self) -> str:
        """Return the part of a job's key that identifies the scored rows. Study format 1 fixes its layout."""
        holdout_key = test_key = None
        if holdout := self.holdout:
            inputs = holdout.inputs
            holdout_key = (
                [inputs.offsets, inputs.item_indices, inputs.timestamps, inputs.event_types],
                holdout.labels,
                holdout.candidates,
            )
        if self.test:
            interactions, labels, candidates = self.test
            test_key = (
                [
                    [interactions.session_ids.ids],
                    interactions.session_indices,
                    [interactions.item_ids.ids],
                    interactions.item_indices,
                    interactions.timestamps,
                    interactions.id_types,
                ],
                [labels.name, [labels.sessions.ids], labels.session_indices, labels.item_ids],
                None if candidates is None else [candidates.ids],
            )
        return compute_digest([holdout_key, test_key]).hex()

    def get_cluster_ids(self) -> np.ndarray:
        """Return an id for each scored row. Prefixes of one session share it, as they are not independent."""
        if self.test:
            labels = self.test[1]
            return np.arange(len(labels.sessions)) if labels.cluster_ids is None else labels.cluster_ids
        assert self.holdout
        return self.holdout.session_indices


def expand_recipe(recipe: Recipe) -> Iterator[Recipe]:
    """Yield one recipe for each combination of the values in its `vary` table."""
    space = parse_space(recipe.vary, f"Recipe {recipe.name}", "vary")
    choices = [domain.values for domain in space.values() if isinstance(domain, Choice)]
    if len(choices) < len(space):
        raise ConfigError(f"Recipe {recipe.name}: [vary] takes lists of values, not ranges.")
    for values in product(*choices):
        overrides = dict(zip(space, values, strict=True))
        name = " ".join([recipe.name, *(f"{key}={value}" for key, value in overrides.items())])
        yield replace(recipe.with_overrides(overrides), name=name)


def run_comparison(
    recipes: Mapping[str, Sequence[Recipe]],
    datasets: Mapping[str, EvaluationDataset],
    options: ComparisonOptions,
    runner: Runner,
) -> Comparison:
    """`recipes` and `datasets` are keyed by the data set's name."""
    groups: dict[tuple[str, int], list[Job]] = {}
    for name, dataset in datasets.items():
        data_key = compute_data_fingerprint(dataset.data), dataset.compute_digest()
        for index, recipe in enumerate(recipes[name]):
            groups[name, index] = [
                Job(
                    f"{name}, {recipe.name}, seed {seed}",
                    partial(_train_and_rank, replicate, dataset),
                    build_job_inputs(replicate, data_key, json.dumps(replicate.to_dict())),
                )
                for seed, replicate in build_seeded_recipes(recipe, options.seeds, {}).items()
            ]
    results, failures = run_job_groups(runner, groups)
    tables = {}
    for name, dataset in datasets.items():
        rows, ranks = [], {}
        for index, recipe in enumerate(recipes[name]):
            if result := results.get((name, index)):
                ranks[index] = result["ranks"]
                rows.append(ComparisonRow(recipe.name, seconds=float(result["seconds"].mean())))
            else:
                rows.append(ComparisonRow(recipe.name, failure=failures[name, index]))
        for title, metric in options.get_metrics().items():
            _add_metric(rows, title, metric, ranks, dataset.get_cluster_ids())
        tables[name] = rows
    return Comparison(options, tables)


def _add_metric(
    rows: list[ComparisonRow],
    title: str,
    metric: Metric,
    ranks: dict[int, np.ndarray],
    cluster_ids: np.ndarray,
) -> None:
    """`ranks` holds [seeds, scored rows] for the index of each row that did not fail."""
    for index, recipe_ranks in ranks.items():
        seed_means = metric(recipe_ranks).mean(axis=1)
        rows[index].mean[title] = float(seed_means.mean())
        if len(seed_means) > 1:
            rows[index].seed_std[title] = float(seed_means.std(ddof=1))
    if 0 in ranks and np.ptp(cluster_ids):
        # A single seed is duplicated, so that the interval covers the sessions alone.
        baseline, *others = (np.repeat(array, 1 + (len(array) == 1), axis=0) for array in ranks.values())
        gains = estimate_effects(baseline, others, len(rows) - 1, metric, cluster_ids)
        for index, gain in zip(list(ranks)[1:], gains, strict=True):
            rows[index].gain[title] = gain


def _train_and_rank(recipe: Recipe, dataset: EvaluationDataset) -> State:
    start_time = time.perf_counter()
    split = TemporalSplit(dataset.train, dataset.holdout, dataset.data if dataset.test else None)
    recommender = fit_validate_refit(recipe, split)
    seconds = np.array([time.perf_counter() - start_time])
    if dataset.test:
        interactions, labels, candidates = dataset.test
        prediction = Model.from_training(recipe, recommender, dataset.data, None).rank(
            interactions, SUBMISSION_LENGTH, candidates
        )
        ranks = compute_session_ranks(prediction.submission, labels)
    else:
        assert dataset.holdout
        ranks = compute_holdout_ranks(recommender, dataset.train, dataset.holdout)
    return {"ranks": ranks.astype(np.uint8), "seconds": seconds}
