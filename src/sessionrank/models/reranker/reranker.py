"""The LightGBM reranker: trees that correct the members' weighted blend, on each session's shortlist."""

import copy
import json
from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np
from scipy.special import log_softmax, softmax

from sessionrank.config.ensembles import RerankerSettings, TreeSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.score_matrix import Cells, Scorer
from sessionrank.data.sessions import Sessions
from sessionrank.data.split import Holdout
from sessionrank.errors import ModelFormatError
from sessionrank.features.reranker.collector import FeatureCollector, select_feature_names
from sessionrank.jobs.job import Job
from sessionrank.models.ensemble.base import Ensemble
from sessionrank.models.ensemble.candidates import Shortlists
from sessionrank.models.ensemble.out_of_fold import FeatureExtractor, ShortlistExamples
from sessionrank.models.ensemble.score_normalization import compute_log_probabilities, compute_weighted_sum
from sessionrank.models.recommender import DEFAULT_CONTEXT, EnsembleMember, TrainingContext
from sessionrank.models.reranker.residual import ResidualModel, train_residual_model
from sessionrank.models.reranker.trees import ListwiseDataset
from sessionrank.runtime.progress import log
from sessionrank.runtime.state import State, decode_text, encode_text, extract_state, flatten_state

_MIN_SESSIONS = 100  # with their label on the shortlist; with fewer, only the blend is used
_BLEND_COLUMNS = ["blend: share", "blend: gap to the best"]


class Reranker(Ensemble[RerankerSettings]):
    settings_type = RerankerSettings

    def __init__(self, settings: RerankerSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self._residual = ResidualModel()

    @property
    def fold_count(self) -> int:
        return self.settings.folds

    @property
    def column_names(self) -> list[str]:
        return [*(f"member: {name}" for name in self.members), *self.features.column_names, *_BLEND_COLUMNS]

    def fit(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext = DEFAULT_CONTEXT
    ) -> None:
        self._max_trees, self.validation_losses = self.settings.trees, np.empty(0)
        # Selected once, so that all folds have the same columns.
        feature_names = select_feature_names(data, self.settings.extra_features)
        self.features = FeatureCollector(feature_names, self.catalogue)
        super().fit(data, validation, context)

    def fit_incremental(self, base: Self, data: Dataset, context: TrainingContext = DEFAULT_CONTEXT) -> None:
        self.features = FeatureCollector(base.features.names, self.catalogue)
        self._residual, self.validation_losses = base._residual, base.validation_losses
        super().fit_incremental(base, data, context)

    def _fit_statistics(self, data: Dataset) -> None:
        super()._fit_statistics(data)
        self.features.fit(data)

    def _build_feature_extractor(self, candidates: np.ndarray) -> FeatureExtractor:
        write_features = self.features.build_writer(
            candidates, self.statistics.popularity, self.statistics.end_time
        )
        member_count, column_count = len(self.members), len(self.column_names)

        def extract_features(sessions: Sessions, shortlists: Shortlists) -> np.ndarray:
            features = np.zeros((*shortlists.columns.shape, column_count), np.float32)
            for column, scores in enumerate(shortlists.member_scores):
                features[..., column] = compute_log_probabilities(scores, shortlists.columns)
            write_features(sessions, shortlists.columns, features[..., member_count : -len(_BLEND_COLUMNS)])
            return features

        return extract_features

    def _apply_blend(self, features: np.ndarray) -> np.ndarray:
        """Return the blend's logits, and complete the columns of `features` that depend on the weights."""
        member_scores = features[..., : len(self.members)]
        logits = log_softmax(compute_weighted_sum(self.weights, member_scores.transpose(2, 0, 1)), axis=1)
        member_scores -= logits[..., None]  # a member's residual is easier to split on than its score
        features[..., -2], features[..., -1] = logits, logits - logits.max(axis=1, keepdims=True)
        return logits

    def _build_dataset(self, folds: list[ShortlistExamples]) -> ListwiseDataset:
        features = np.concatenate([fold.features for fold in folds])
        label_indices = np.concatenate([fold.label_indices for fold in folds])
        return ListwiseDataset(features, self._apply_blend(features), label_indices)

    def _fit_combiner(
        self, folds: list[ShortlistExamples], validation: list[ShortlistExamples], context: TrainingContext
    ) -> None:
        super()._fit_combiner(folds, validation, context)
        session_count = sum(len(fold.label_indices) for fold in folds)
        if session_count < _MIN_SESSIONS:
            log.warning(
                f"Note: the reranker needs {_MIN_SESSIONS} held-out labels on their shortlists and has "
                f"{session_count}, so only the members' blend is used"
            )
            self._max_trees = 0  # the refit must not add trees that were never validated
            self._residual = ResidualModel()
            return
        values = {key: getattr(self.settings, key) for key in TreeSettings.model_fields}
        options = (
            TreeSettings(**values | {"trees": self._max_trees}),
            self.settings.seed,
            self.settings.hidden,
        )
        title = f"{self.member_path} reranker".strip()
        job = Job(
            title,
            partial(self._train_residual, folds, validation, *options),
            (options, self.weights, folds, validation),
        )
        state = context.runner.get_or_compute(job, in_process=True)
        if validation:
            self.validation_losses, self._max_trees = state["losses"], int(state["losses"].argmin())
        log.info(f"{title}: {self._max_trees} trees, from {session_count:,} sessions")
        self._residual = ResidualModel(state, self.column_names)

    def _train_residual(
        self,
        folds: list[ShortlistExamples],
        validation: list[ShortlistExamples],
        settings: TreeSettings,
        seed: int,
        hidden_size: int,
    ) -> State:
        validation_set = self._build_dataset(validation) if validation else None
        return train_residual_model(self._build_dataset(folds), validation_set, settings, seed, hidden_size)

    def build_scorer(self, candidates: np.ndarray) -> Scorer:
        generator, extract_features = (
            self._build_generator(candidates),
            self._build_feature_extractor(candidates),
        )
        predict_residuals = self._residual.build_predictor(self.column_names)

        def score(sessions: Sessions, masked_cells: Cells) -> np.ndarray:
            shortlists = generator.generate_shortlists(sessions, self.settings.shortlist)
            features = extract_features(sessions, shortlists)
            logits = self._apply_blend(features)
            residuals = predict_residuals(features.reshape(logits.size, -1)).reshape(logits.shape)
            probabilities = softmax(logits + residuals, axis=1)
            # Items outside the shortlist follow it, in the order of their mean scores.
            scores = np.maximum(shortlists.mean_scores, 0, out=shortlists.mean_scores)
            scores *= probabilities.min(axis=1, keepdims=True).astype(np.float32)
            np.put_along_axis(scores, shortlists.columns, probabilities, axis=1)
            return scores

        return score

    def get_feature_importance(self) -> dict[str, float]:
        return self._residual.get_feature_importance()

    def iter_members(self) -> Iterator[EnsembleMember]:
        blend = copy.copy(self)
        blend._residual = ResidualModel()
        yield EnsembleMember("(blend, no reranker)", blend, None)
        yield from super().iter_members()

    def state_dict(self) -> State:
        names = {"features": self.features.names, "columns": self._residual.column_names}
        return (
            super().state_dict()
            | self._residual.state_dict()
            | flatten_state({"features": self.features.state_dict()})
            | {"names": encode_text(json.dumps(names)), "validation_losses": self.validation_losses}
        )

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        names, self.validation_losses = json.loads(decode_text(state["names"])), state["validation_losses"]
        self.features = FeatureCollector(names["features"], self.catalogue)
        self.features.load_state_dict(extract_state(state, "features"))
        self._residual = ResidualModel(state, names["columns"])
        if missing := [name for name in names["columns"] if name not in self.column_names]:
            raise ModelFormatError(
                f"The reranker was trained with the column '{missing[0]}', which no registered feature "
                "provides. Load the version of the plugin that trained it with --plugin, or train again."
            )
