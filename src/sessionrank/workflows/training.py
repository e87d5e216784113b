"""The training workflow: fit on the earlier days, validate on the last ones, then refit on all."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from sessionrank.config.recipes import Recipe
from sessionrank.data.dataset import Dataset
from sessionrank.data.incremental import merge_datasets
from sessionrank.data.split import Holdout, split_by_time
from sessionrank.evaluation.metrics import format_estimate, summarize_ranks
from sessionrank.inference.model import Model
from sessionrank.models.factory import build_recommender
from sessionrank.models.ranking import compute_holdout_ranks
from sessionrank.models.recommender import DEFAULT_CONTEXT, Recommender, TrainingContext
from sessionrank.readers.source import DataSource
from sessionrank.runtime.progress import log

# Receives the fitted recommender, its training data and the holdout, before the refit.
type Validator = Callable[[Recommender, Dataset, Holdout], None]


@dataclass(frozen=True)
class TemporalSplit:
    train: Dataset
    holdout: Holdout | None  # None if the data is too small
    refit_data: Dataset | None = None  # `train` and the held-out sessions; None skips the refit

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        return cls(*split_by_time(data), data)


def fit_validate_refit(
    recipe: Recipe,
    split: TemporalSplit,
    context: TrainingContext = DEFAULT_CONTEXT,
    validate: Validator | None = None,
) -> Recommender:
    """Every command and study trains through this function, so that their scores are comparable."""
    recommender = build_recommender(recipe, split.train.catalogue)
    recommender.fit(split.train, split.holdout, context)
    if split.holdout is not None:
        if validate:
            validate(recommender, split.train, split.holdout)
        if split.refit_data is not None:
            recommender.refit(split.refit_data, context)
    return recommender


def train_model(
    recipe: Recipe, data: Dataset, context: TrainingContext, on_validation: Callable[..., None] | None = None
) -> Model:
    """`on_validation` receives the arguments of a `Validator`, and then the labels' ranks."""
    start_time, split, summary = time.perf_counter(), TemporalSplit.from_dataset(data), None
    log.info(
        f"Training {recipe.name} on {len(split.train.sessions):,} of {len(data.sessions):,} sessions. "
        f"Viewed items {'may be recommended' if data.has_repeat_labels else 'are masked'}."
    )
    if split.holdout is None:
        log.warning(f"Note: too few {data.task}s to hold any out, so nothing was validated")

    def validate(recommender: Recommender, train_data: Dataset, holdout: Holdout) -> None:
        nonlocal summary
        ranks = compute_holdout_ranks(recommender, train_data, holdout)
        summary = summarize_ranks(ranks, holdout.session_indices)
        log.info(f"Validation on the last {len(ranks):,} {data.task}s: {format_estimate(summary)}")
        if on_validation:
            on_validation(recommender, train_data, holdout, ranks)

    recommender = fit_validate_refit(recipe, split, context, validate)
    log.info(f"Trained in {time.perf_counter() - start_time:.1f} s")
    return Model.from_training(recipe, recommender, data, summary)


def train_incrementally(base: Model, recipe: Recipe, source: DataSource, context: TrainingContext) -> Model:
    """Update `base` with the sessions and items of `source` that are new to it."""
    start_time, source = time.perf_counter(), source.with_saved_schema(base.training_data)
    log_schema_and_notes(source, new_data := source.read_training_data())
    data = merge_datasets(base.training_data, new_data, source.name)
    new_session_count = 0 if data.new_session_mask is None else int(data.new_session_mask.sum())
    new_item_count = len(data.catalogue.items) - len(base.items)
    if new_item_count == len(new_data.catalogue.items):
        log.warning(
            f"Note: no item of {source.name} is in the model's catalogue. Check the format of its item ids"
        )
    if not new_session_count:
        log.warning(f"Note: the model was already trained on every session of {source.name}")
    log.info(
        f"Updating {recipe.name} with {new_session_count:,} new sessions and {new_item_count:,} new items"
    )
    model = base.fit_incremental(recipe, data, context)
    log.info(f"Trained in {time.perf_counter() - start_time:.1f} s")
    return model


def log_schema_and_notes(source: DataSource, data: Dataset) -> None:
    """Log the inferred schema of `source`, and the notes of `data` as warnings."""
    for name, choice in source.inferred_schema.items():
        log.info(f"{name.capitalize()}: {choice}")
    for note in data.notes:
        log.warning(f"Note: {note}")
