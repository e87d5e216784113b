"""The submission workflow: train, rank each test part, and evaluate the model and its members."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sessionrank.config.recipes import Recipe
from sessionrank.data.dataset import Dataset
from sessionrank.data.split import Holdout
from sessionrank.errors import DataError
from sessionrank.evaluation.scoring import compute_session_ranks
from sessionrank.inference.model import Model
from sessionrank.models.ranking import compute_holdout_ranks
from sessionrank.models.recommender import Recommender, TrainingContext
from sessionrank.readers.interactions import RawInteractions
from sessionrank.readers.source import DataSource
from sessionrank.readers.submission import SUBMISSION_LENGTH, Labels, Submission
from sessionrank.runtime.progress import log
from sessionrank.workflows.run_record import ROOT_PATH, SplitEvaluation
from sessionrank.workflows.training import TemporalSplit, fit_validate_refit, train_model


def check_submittable(source: DataSource, required_paths: list[Path]) -> None:
    for path in required_paths:
        if not path.exists():
            raise DataError(f"{path} is missing, and a submission needs it. `train` works without it.")
    if source.candidates is not None and len(source.candidates) < SUBMISSION_LENGTH:
        log.warning(
            f"Note: with {len(source.candidates)} candidates, the lists cannot reach rank {SUBMISSION_LENGTH}"
        )


def train_and_evaluate_members(
    recipe: Recipe, data: Dataset, context: TrainingContext
) -> tuple[Model, dict[str, SplitEvaluation]]:
    """Return the model, and under "validation" its members' ranks if any sessions were held out."""
    evaluations = {}

    def evaluate_members(
        recommender: Recommender, train_data: Dataset, holdout: Holdout, ranks: np.ndarray
    ) -> None:
        member_ranks = {
            member.path: compute_holdout_ranks(member.recommender, train_data, holdout)
            for member in recommender.iter_members()
        }
        evaluations["validation"] = SplitEvaluation(
            {ROOT_PATH: ranks} | member_ranks,
            holdout.inputs.lengths,
            _count_item_events(train_data)[holdout.labels],
            holdout.session_indices,
        )

    return train_model(recipe, data, context, evaluate_members), evaluations


def iter_test_predictions(
    model: Model, source: DataSource, data: Dataset
) -> Iterator[tuple[str, Submission, dict[str, Any]]]:
    """Yield each test part's name, lists and summary. With labels, it has popularity's metrics too."""
    recipe = Recipe.load("popularity")
    baseline = Model.from_training(recipe, fit_validate_refit(recipe, TemporalSplit(data, None)), data, None)
    for name, views in source.tests.items():
        prediction, labels = model.rank(views, SUBMISSION_LENGTH, None), source.labels.get(name)
        summary = prediction.summarize(labels)
        if labels is not None:
            summary["popularity"] = baseline.rank(views, SUBMISSION_LENGTH, None).summarize(labels)
        yield name, prediction.submission, summary


def evaluate_test_part(
    model: Model, submission: Submission, views: RawInteractions, labels: Labels, data: Dataset
) -> SplitEvaluation:
    ranks = {ROOT_PATH: compute_session_ranks(submission, labels)}
    for member in model.recommender.iter_members():
        lists = replace(model, recommender=member.recommender).rank(views, SUBMISSION_LENGTH, None).submission
        ranks[member.path] = compute_session_ranks(lists, labels)
    first_labels = model.items.index(labels.item_ids)[np.unique(labels.session_indices, return_index=True)[1]]
    lengths = np.bincount(views.session_indices)[views.session_ids.index(labels.sessions.ids)]
    return SplitEvaluation(ranks, lengths, _count_item_events(data)[first_labels], labels.cluster_ids)


def _count_item_events(data: Dataset) -> np.ndarray:
    """The extra last entry is the count at index UNKNOWN."""
    return np.bincount(data.sessions.item_indices, minlength=len(data.catalogue.items) + 1)
