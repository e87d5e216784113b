"""The base of blends and of the reranker: the members, and their training order over the folds."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import combinations
from typing import Self

import numpy as np

from sessionrank.config.ensembles import EnsembleSettings
from sessionrank.config.recipes import Recipe
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.split import Holdout
from sessionrank.jobs.job import Job
from sessionrank.models.ensemble.candidates import CandidateGenerator
from sessionrank.models.ensemble.out_of_fold import (
    FeatureExtractor,
    ShortlistExamples,
    build_examples,
    iter_folds,
    pad_candidates,
    subsample_holdout,
)
from sessionrank.models.ensemble.weights import fit_weights
from sessionrank.models.factory import build_recommender
from sessionrank.models.recommender import DEFAULT_CONTEXT, EnsembleMember, Recommender, TrainingContext
from sessionrank.models.statistics import TrainingStatistics
from sessionrank.runtime.progress import log
from sessionrank.runtime.state import State, extract_state, flatten_state


class Ensemble[S: EnsembleSettings](Recommender[S]):
    def __init__(self, settings: S, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.members: dict[str, Recommender] = {}
        for name, values in settings.members.items():
            seed = (values["seed"] + settings.seed * len(settings.members)) % 2**32
            self.members[name] = build_recommender(Recipe.parse(name, values | {"seed": seed}), catalogue)
        for (name, values), (other_name, other_values) in combinations(settings.members.items(), 2):
            if values == other_values:
                log.warning(
                    f"Note: members '{name}' and '{other_name}' have identical settings. Use distinct seeds"
                )
        weights = [1.0 if settings.weights == "fitted" else settings.weights[name] for name in self.members]
        self.weights = np.array(weights) / sum(weights)
        for path, member, _ in Ensemble.iter_members(self):
            member.member_path = path

    def iter_members(self) -> Iterator[EnsembleMember]:
        for (name, member), weight in zip(self.members.items(), self.weights, strict=True):
            yield EnsembleMember(name, member, float(weight / self.weights.sum()))
            yield from (inner._replace(path=f"{name}/{inner.path}") for inner in member.iter_members())

    @property
    def fold_count(self) -> int:
        """The number of folds, which is 0 if no weights are fitted to the members' scores."""
        return self.settings.folds * (self.settings.weights == "fitted" and len(self.members) > 1)

    def fit(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext = DEFAULT_CONTEXT
    ) -> None:
        context.runner.precompute(self.iter_fit_jobs(data, validation, context))
        self._fold_examples: list[ShortlistExamples] = []
        for train_data, holdout in reversed(list(iter_folds(data, self.fold_count))):
            sizes = f"{len(train_data.sessions):,} training sessions, {len(holdout.labels):,} labels"
            log.info(f"{self.member_path} fold: {sizes}".strip())
            self._fit_members(train_data, holdout, context)
            self._fold_examples += self._build_examples(holdout)
        self._fit_members(data, validation, context)
        self._validation_examples = self._build_examples(validation) if validation and self.fold_count else []
        self._fit_combiner(self._fold_examples, self._validation_examples, context)

    def refit(self, data: Dataset, context: TrainingContext = DEFAULT_CONTEXT) -> None:
        """The validation period becomes one more fold, and the members train on it too."""
        self._fit_combiner(self._fold_examples + self._validation_examples, [], context)
        self._fold_examples, self._validation_examples = [], []
        context.runner.precompute(self.iter_refit_jobs(data, context))
        for member in self.members.values():
            member.refit(data, context)
        self._fit_statistics(data)

    def fit_incremental(self, base: Self, data: Dataset, context: TrainingContext = DEFAULT_CONTEXT) -> None:
        """The members are updated, and their weights are kept."""
        context.runner.precompute(self.iter_incremental_jobs(base, data, context))
        for name, member in self.members.items():
            member.fit_incremental(base.members[name], data, context)
        self.weights = base.weights
        self._fit_statistics(data)

    def iter_fit_jobs(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext
    ) -> Iterator[Job]:
        for train_data, holdout in [(data, validation), *iter_folds(data, self.fold_count)]:
            for member in self.members.values():
                yield from member.iter_fit_jobs(train_data, holdout, context)

    def iter_refit_jobs(self, data: Dataset, context: TrainingContext) -> Iterator[Job]:
        for member in self.members.values():
            yield from member.iter_refit_jobs(data, context)

    def iter_incremental_jobs(self, base: Self, data: Dataset, context: TrainingContext) -> Iterator[Job]:
        for name, member in self.members.items():
            yield from member.iter_incremental_jobs(base.members[name], data, context)

    def _fit_members(self, data: Dataset, validation: Holdout | None, context: TrainingContext) -> None:
        for member in self.members.values():
            member.fit(data, validation, context)
        self._fit_statistics(data)

    def _fit_statistics(self, data: Dataset) -> None:
        """Compute the counts that must cover the same data as the members."""
        self.statistics = TrainingStatistics.from_dataset(data)
        self.history = [
            record | {"member": "/".join(filter(None, (name, record.get("member"))))}
            for name, member in self.members.items()
            for record in member.history
        ]

    def _fit_combiner(
        self, folds: list[ShortlistExamples], validation: list[ShortlistExamples], context: TrainingContext
    ) -> None:
        if self.settings.weights == "fitted" and folds:
            member_count = len(self.members)
            self.weights = fit_weights(
                [(fold.features[..., :member_count], fold.label_indices) for fold in folds]
            )

    def _build_generator(self, candidates: np.ndarray) -> CandidateGenerator:
        return CandidateGenerator(self.members.values(), self.statistics, candidates)

    @abstractmethod
    def _build_feature_extractor(self, candidates: np.ndarray) -> FeatureExtractor: ...

    def _build_examples(self, holdout: Holdout) -> list[ShortlistExamples]:
        """Return one element, or none if no label is on its shortlist."""
        candidates = pad_candidates(holdout.candidates, self.statistics, self.settings.shortlist)
        inputs, labels = subsample_holdout(holdout, self.get_known_item_mask(), self.settings.folds + 1)
        generator, extractor = self._build_generator(candidates), self._build_feature_extractor(candidates)
        examples = build_examples(inputs, labels, candidates, generator, extractor, self.settings.shortlist)
        return [examples] if examples else []

    def get_known_item_mask(self) -> np.ndarray:
        return np.any([member.get_known_item_mask() for member in self.members.values()], axis=0)

    def state_dict(self) -> State:
        members = flatten_state({name: member.state_dict() for name, member in self.members.items()})
        return {"weights": self.weights} | flatten_state(
            {"members": members, "statistics": self.statistics.state_dict()}
        )

    def load_state_dict(self, state: State) -> None:
        self.weights = state["weights"]
        self.statistics = TrainingStatistics.from_state_dict(extract_state(state, "statistics"))
        for name, member in self.members.items():
            member.load_state_dict(extract_state(state, f"members/{name}"))
