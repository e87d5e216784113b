"""The two temporal folds of a study, and the job that trains and evaluates a recipe on one."""

from dataclasses import dataclass

import numpy as np

from sessionrank.config.recipes import Recipe
from sessionrank.data.dataset import Dataset
from sessionrank.data.split import Holdout, split_by_time
from sessionrank.errors import DataError
from sessionrank.jobs.runner import Runner
from sessionrank.models.ranking import compute_holdout_ranks
from sessionrank.models.recommender import EpochCallback, Recommender, TrainingContext
from sessionrank.runtime.cache import Cache
from sessionrank.runtime.state import State
from sessionrank.workflows.training import TemporalSplit, fit_validate_refit

_MIN_LABELS = 30


@dataclass(frozen=True)
class TemporalFold:
    name: str
    train: Dataset
    holdout: Holdout
    allows_early_stopping: bool  # whether `holdout` may select epochs and trees, which biases its score up

    def compute_ranks(self, recommender: Recommender) -> State:
        return {"ranks": compute_holdout_ranks(recommender, self.train, self.holdout).astype(np.uint8)}

    def __str__(self) -> str:
        period = self.train.format_period(self.holdout.inputs.end_time)
        return f"{len(self.holdout.labels):,} {self.train.task}s ({period})"


def build_study_folds(data: Dataset) -> tuple[TemporalFold, TemporalFold]:
    """Return validation, on which a study selects, and the period before it, which confirms the selection."""
    folds: list[TemporalFold] = []
    for name in ("validation", "confirmation"):
        data, holdout = split_by_time(data)
        if holdout is None or len(holdout.labels) < _MIN_LABELS:
            raise DataError(
                "The data is too small for a study, which holds out two periods of at least "
                f"{_MIN_LABELS} {data.task}s each. That requires about 250 such sessions."
            )
        folds.append(TemporalFold(name, data, holdout, allows_early_stopping=not folds))
    return folds[0], folds[1]


def evaluate_recipe(
    recipe: Recipe, fold: TemporalFold, cache: Cache | None = None, on_epoch_end: EpochCallback | None = None
) -> State:
    """Return the labels' "ranks". With `cache`, an ensemble reuses the members of earlier jobs."""
    context = TrainingContext(Runner(None if recipe.stages else cache, workers=1), on_epoch_end)
    split = (
        TemporalSplit(fold.train, fold.holdout)
        if fold.allows_early_stopping
        else TemporalSplit.from_dataset(fold.train)
    )
    return fold.compute_ranks(fit_validate_refit(recipe, split, context))
