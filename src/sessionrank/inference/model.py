"""A trained model: a recommender together with the ids that it was trained on."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sessionrank.config.recipes import Recipe
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.ids import UNKNOWN, IdMap, select_id_type
from sessionrank.data.incremental import extend_catalogue, truncate_history
from sessionrank.data.sessions import Sessions
from sessionrank.errors import ConfigError, DataError
from sessionrank.evaluation.metrics import Metric, MetricNames, parse_metrics
from sessionrank.evaluation.scoring import compute_session_ranks, summarize_submission
from sessionrank.inference.dataset_serialization import deserialize_dataset, serialize_dataset
from sessionrank.inference.migrations import migrate_arrays
from sessionrank.inference.model_directory import ModelArchive, read_archive, write_archive
from sessionrank.models.factory import build_recommender
from sessionrank.models.ranking import RankedLists, TopKRanker
from sessionrank.models.recommender import DEFAULT_CONTEXT, Recommender, TrainingContext
from sessionrank.models.statistics import TrainingStatistics
from sessionrank.readers.interactions import RawInteractions, read_candidates
from sessionrank.readers.layouts import Data, open_data
from sessionrank.readers.logs.attributes import Attributes
from sessionrank.readers.logs.log import EventLog
from sessionrank.readers.submission import SUBMISSION_LENGTH, Labels, Submission
from sessionrank.readers.tables import Source, get_source_name
from sessionrank.runtime.progress import log
from sessionrank.runtime.state import extract_state, flatten_state

Ids = Iterable[object]


@dataclass(frozen=True)
class Prediction:
    submission: Submission
    scores: np.ndarray  # [sessions, ranks]
    fallback_count: int  # sessions with no known item, which are ranked by recent popularity
    unknown_view_count: int  # views of items outside the catalogue, which are skipped

    def __str__(self) -> str:
        return (
            f"{len(self.scores):,} sessions, of which {self.fallback_count:,} had no known item and fell "
            f"back to popularity; {self.unknown_view_count:,} views of items outside the catalogue"
        )

    def summarize(self, labels: Labels | None, metrics: Sequence[Metric] = ()) -> dict[str, Any]:
        """Return the session counts and, if there are `labels`, the `metrics`."""
        metric_values = {}
        if labels is not None:
            ranks = compute_session_ranks(self.submission, labels)
            metric_values = summarize_submission(self.submission, labels, ranks, "the test part", metrics)
        return {"sessions": len(self.scores), **metric_values, "fallback_sessions": self.fallback_count}


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model, as `train` and `load` return it. It takes and returns the user's ids."""

    recipe: Recipe
    recommender: Recommender = field(repr=False)
    training_data: Dataset = field(repr=False)  # the latest training sessions, and the full catalogue
    statistics: TrainingStatistics = field(repr=False)
    validation: dict[str, Any] | None = field(repr=False)  # metrics on the held-out days, before the refit

    @classmethod
    def from_training(
        cls, recipe: Recipe, recommender: Recommender, data: Dataset, validation: dict[str, Any] | None
    ) -> Model:
        """Wrap a `recommender` that was built from `recipe` and trained on `data`."""
        statistics = TrainingStatistics.from_dataset(data)
        return cls(recipe, recommender, truncate_history(data), statistics, validation)

    @property
    def catalogue(self) -> Catalogue:
        return self.training_data.catalogue

    @property
    def candidates(self) -> np.ndarray:
        """The indices of the items that are ranked by default."""
        candidates = self.training_data.candidates
        return np.arange(len(self.items)) if candidates is None else candidates

    @property
    def items(self) -> IdMap:
        return self.catalogue.items

    @property
    def history(self) -> list[dict[str, Any]]:
        """One entry per training epoch. In an ensemble, an entry also names its member."""
        return self.recommender.history

    def recommend(
        self, items: Ids, top: int = 10, allowed: Ids | None = None, exclude: Ids = ()
    ) -> pd.DataFrame:
        """Rank items for one session. Ids outside the catalogue are ignored in every argument.

        Args:
            items: The ids of the viewed items, oldest first.
            top: The maximum number of rows.
            allowed: If given, only these items are returned. Scores do not change, unless one of them is
                not among the model's candidates: then the full catalogue is scored.
            exclude: Items that are not returned. Scores do not change.

        Returns:
            The columns item_id, rank and score. `attrs["fallback_sessions"]` is 1 if the session has no
            known item and was ranked by recent popularity.
        """
        viewed_indices = self._lookup_item_indices(items, "items")
        excluded_indices = self._lookup_item_indices(exclude, "exclude")
        ranker, allowed_mask = self._candidate_ranker, None
        if allowed is not None or len(excluded_indices):
            allowed_mask = np.full(len(self.items) + 1, allowed is None)  # index -1 is UNKNOWN
            if allowed is not None:
                allowed_mask[self._lookup_item_indices(allowed, "allowed")] = True
                if allowed_mask[self.candidates].sum() < allowed_mask[:-1].sum():
                    ranker = self._catalogue_ranker
            allowed_mask[excluded_indices] = False
        session = Sessions.from_items(viewed_indices).assign_regular_timestamps(
            self.statistics.end_time, self.statistics.view_interval
        )
        lists = ranker.rank(session, _parse_top(top), allowed_mask)
        item_ids = self._typed_item_ids.take(lists.item_indices[0])
        ranks = np.arange(1, len(item_ids) + 1)
        frame = pd.DataFrame({"item_id": item_ids, "rank": ranks, "score": lists.scores[0]}, copy=False)
        frame.attrs["fallback_sessions"] = int(lists.is_fallback.sum())
        return frame

    def predict(
        self, sessions: Source | EventLog, top: int = SUBMISSION_LENGTH, candidates: Source | None = None
    ) -> pd.DataFrame:
        """Rank items for every session of an event log.

        Args:
            sessions: An event log, as a path, a frame or an `EventLog`.
            top: The maximum number of rows per session.
            candidates: A file or frame with the column item_id. It replaces the model's candidates.

        Returns:
            The columns session_id, item_id, rank and score. `attrs["fallback_sessions"]` counts the
            sessions that have no known item and were ranked by recent popularity.
        """
        prediction = self.rank_log(sessions, top, candidates)
        frame = prediction.submission.to_frame()
        if prediction.fallback_count:
            log.warning(f"Note: {prediction}")
        frame.attrs["fallback_sessions"] = prediction.fallback_count
        return frame.assign(score=prediction.scores.ravel())

    def evaluate(self, data: Data, *, metrics: MetricNames = None) -> dict[str, Any]:
        """Compute metrics on labelled test sessions.

        Args:
            data: A Dressipi or SR-GNN directory, of which the first labelled test part is used, or an event
                log, of which the sessions after the training period are used.
            metrics: Names such as "mrr@20". The default is MRR and P at 10, 20 and 100.

        Returns:
            Each metric under its name, the 95% intervals under "intervals", and the counts under "sessions"
            and "fallback_sessions".
        """
        parsed_metrics = parse_metrics(metrics)
        source = open_data(data).with_saved_schema(self.training_data)
        views, labels = source.get_labelled_test()
        return self.rank(views, SUBMISSION_LENGTH, source.candidates).summarize(labels, parsed_metrics)

    def with_items(self, attributes: Source) -> Model:
        """Return a model with additional items, which it scores by their attributes. `self` is unchanged.

        Args:
            attributes: An item attribute table, as a file or a frame. Only the attribute values that
                occurred in training have an effect.
        """
        if not len(self.catalogue.feature_indices):
            raise ConfigError("with_items needs a model that was trained with item attributes.")
        table = Attributes.read(attributes, self.items, "", self.catalogue)
        new_catalogue = replace(table.build_catalogue(IdMap.from_columns()), id_type=self.catalogue.id_type)
        if (self.catalogue.features.index(new_catalogue.features.ids) == UNKNOWN).all():
            raise DataError(
                f"{get_source_name(attributes)} has no attribute value that the model was trained on. The "
                f"model's categories include: {', '.join(self.catalogue.categories.ids[:10].to_pylist())}."
            )
        data = extend_catalogue(self.training_data, new_catalogue)
        extended_model = self.fit_incremental(self.recipe, data, DEFAULT_CONTEXT)
        extended_model.recommender.history = self.history
        return replace(extended_model, validation=self.validation)

    def save(self, path: str | Path) -> None:
        """Write the model atomically.

        Args:
            path: The output directory. It must be missing, be empty, or hold a model, which is replaced.
        """
        directory, data_archive = _parse_path(path), serialize_dataset(self.training_data)
        metadata = {
            "name": self.recipe.name,
            "recipe": self.recipe.to_dict(),
            "data": data_archive.metadata,
            "validation": self.validation,
            "history": self.history,
        }
        states = {
            "data": data_archive.arrays,
            "statistics": self.statistics.state_dict(),
            "model": self.recommender.state_dict(),
        }
        write_archive(directory, ModelArchive(metadata, data_archive.ids, flatten_state(states)))

    def fit_incremental(self, recipe: Recipe, data: Dataset, context: TrainingContext) -> Model:
        """Return a new model, warm-started from this one.

        Args:
            recipe: A recipe that is compatible with this model's.
            data: `training_data`, extended by new sessions or items.
            context: The job runner and the callbacks.
        """
        recommender = build_recommender(recipe, data.catalogue)
        recommender.fit_incremental(self.recommender, data, context)
        return Model.from_training(recipe, recommender, data, None)

    def rank_log(self, sessions: Source | EventLog, top: int, candidates: Source | None) -> Prediction:
        """Return the result of `predict` as arrays.

        Args:
            sessions, top, candidates: As for `predict`.
        """
        event_log = sessions if isinstance(sessions, EventLog) else EventLog(sessions)
        views = event_log.with_saved_schema(self.training_data).read_prediction_input()
        return self.rank(views, top, None if candidates is None else read_candidates(candidates, self.items))

    def rank(self, views: RawInteractions, top: int, candidates: IdMap | None) -> Prediction:
        """Rank items for sessions that have already been read.

        Args:
            views: The sessions' events.
            top: The maximum length of a list.
            candidates: The items to rank, or None for the model's candidates.
        """
        top = _parse_top(top)
        sessions = views.to_sessions(self.items, self.statistics.end_time, self.statistics.view_interval)
        if candidates is None:
            items, lists = self.items, self._candidate_ranker.rank(sessions, top)
        else:
            candidates = IdMap.from_columns(self.items.respell(candidates.ids))
            items = IdMap.from_columns(self.items.ids, candidates.ids)
            lists = self._rank_candidates(items.index(candidates.ids), sessions, top)
        return Prediction(
            Submission(views.session_ids, items, lists.item_indices, views.id_types),
            lists.scores,
            fallback_count=int(lists.is_fallback.sum()),
            unknown_view_count=int((sessions.item_indices == UNKNOWN).sum()),
        )

    def _rank_candidates(self, candidates: np.ndarray, sessions: Sessions, top: int) -> RankedLists:
        """Candidates with an index beyond the catalogue cannot be scored, and only pad short lists."""
        is_unknown = candidates >= len(self.items)
        if is_unknown.all():
            raise DataError(
                "None of the candidates is in the model's catalogue. Use the item ids of the training data."
            )
        if is_unknown.any():
            log.warning(f"Candidates outside the model's catalogue, ranked last: {is_unknown.sum():,}")
        lists = TopKRanker(self.recommender, self.statistics, candidates[~is_unknown]).rank(sessions, top)
        padding = np.tile(candidates[is_unknown][: top - lists.item_indices.shape[1]], (len(sessions), 1))
        scores = np.hstack([lists.scores, np.full(padding.shape, -np.inf, np.float32)])
        return RankedLists(np.hstack([lists.item_indices, padding]), scores, lists.is_fallback)

    def _lookup_item_indices(self, ids: Ids, parameter_name: str) -> np.ndarray:
        if isinstance(ids, str | bytes | pd.DataFrame) or not isinstance(ids, Iterable):
            raise ConfigError(
                f"recommend takes a list of item ids as '{parameter_name}', not a {type(ids).__name__}."
            )
        return self.items.lookup(ids)

    @cached_property
    def _typed_item_ids(self) -> pd.api.extensions.ExtensionArray:
        """The item ids, in the dtype that they had in the training data."""
        return self.items.ids.to_pandas().astype(select_id_type(self.items.ids, self.catalogue.id_type)).array

    @cached_property
    def _candidate_ranker(self) -> TopKRanker:
        return TopKRanker(self.recommender, self.statistics, self.candidates)

    @cached_property
    def _catalogue_ranker(self) -> TopKRanker:
        return TopKRanker(self.recommender, self.statistics, np.arange(len(self.items)))


def load(path: str | Path) -> Model:
    """Load a saved model. It needs no training files, and loading runs no code from `path`.

    Args:
        path: A directory written by `Model.save`, or by the commands `train` and `submit`.
    """
    archive = read_archive(_parse_path(path))
    metadata = archive.metadata
    arrays = migrate_arrays(metadata["sessionrank_format"], metadata["recipe"], archive.arrays)
    data = deserialize_dataset(ModelArchive(metadata["data"], archive.ids, extract_state(arrays, "data")))
    recipe = Recipe.parse(metadata["name"], metadata["recipe"])
    recommender = build_recommender(recipe, data.catalogue)
    recommender.load_state_dict(extract_state(arrays, "model"))
    recommender.history = metadata["history"]
    statistics = TrainingStatistics.from_state_dict(extract_state(arrays, "statistics"))
    return Model(recipe, recommender, data, statistics, metadata["validation"])


def _parse_top(top: int) -> int:
    if isinstance(top, bool) or not isinstance(top, Integral) or top < 1:
        raise ConfigError(f"top must be an integer >= 1, not {top!r}.")
    return int(top)


def _parse_path(path: str | Path) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"A model's directory must be a path, not a {type(path).__name__}.")
    return Path(path)
