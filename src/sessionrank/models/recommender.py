"""The recommender contract. A recommender computes scores; `TopKRanker` turns them into lists."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sessionrank.config.model import ModelSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.score_matrix import Scorer
from sessionrank.data.split import Holdout
from sessionrank.jobs.job import Job
from sessionrank.jobs.runner import Runner
from sessionrank.runtime.state import State

type EpochRecord = dict[str, Any]  # an entry of `Recommender.history`
type EpochCallback = Callable[[EpochRecord], None]


@dataclass(frozen=True)
class TrainingContext:
    """The runtime of one training run. It is an argument, so that a fitted model holds no process or cache.

    Attributes:
        runner: Runs jobs, and caches their results. The default runs them in this process.
        on_epoch_end: Receives a network's record of each epoch. It may raise to stop the training.
    """

    runner: Runner = field(default_factory=lambda: Runner(workers=1))
    on_epoch_end: EpochCallback | None = None


DEFAULT_CONTEXT = TrainingContext()


class Recommender[S: ModelSettings](ABC):
    """Subclasses implement `fit`, `build_scorer`, `state_dict` and `load_state_dict`."""

    settings_type: ClassVar[type[ModelSettings]] = ModelSettings

    def __init__(self, settings: S, catalogue: Catalogue) -> None:
        self.settings = settings
        self.catalogue = catalogue
        self.member_path = ""  # within an ensemble, such as "graphs/v3"
        self.history: list[EpochRecord] = []
        self.validation_losses = np.empty(0)  # after each tree, for models that have trees

    @abstractmethod
    def fit(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext = DEFAULT_CONTEXT
    ) -> None:
        """Train on `data`. `validation` may select epochs or trees, and is never trained on."""

    def refit(self, data: Dataset, context: TrainingContext = DEFAULT_CONTEXT) -> None:
        """After `fit` on the earlier days of `data`, train on all of it with the selected epochs or trees."""
        self.fit(data, None, context)

    def fit_incremental(self, base: Self, data: Dataset, context: TrainingContext = DEFAULT_CONTEXT) -> None:
        """Start from `base`, and train on the new sessions of `data`. Counts are recomputed."""
        self.fit(data, None, context)

    def iter_fit_jobs(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext
    ) -> Iterator[Job]:
        """Yield the jobs that `fit` will run, so that an ensemble can precompute them in parallel."""
        return iter(())

    def iter_refit_jobs(self, data: Dataset, context: TrainingContext) -> Iterator[Job]:
        return iter(())

    def iter_incremental_jobs(self, base: Self, data: Dataset, context: TrainingContext) -> Iterator[Job]:
        return iter(())

    def get_known_item_mask(self) -> np.ndarray:
        """Return bool [items]: the items that the model can use as input. Others are skipped."""
        return np.ones(len(self.catalogue.items), bool)

    @abstractmethod
    def build_scorer(self, candidates: np.ndarray) -> Scorer:
        """Return a function from sessions and masked cells to non-negative scores [sessions, candidates].

        Each session holds at least one event, and known items only.
        """

    def build_exact_scorer(self, candidates: np.ndarray) -> Scorer:
        """Return a scorer whose float32 results are bitwise independent of the batch."""
        return self.build_scorer(candidates)

    def iter_members(self) -> Iterator["EnsembleMember"]:
        """Yield the members of an ensemble, at any depth."""
        return iter(())

    def get_feature_importance(self) -> dict[str, float]:
        """Return each reranker feature's share of the trees' gain."""
        return {}

    @abstractmethod
    def state_dict(self) -> State:
        """Return all learned state. Its keys become part of the saved model."""

    @abstractmethod
    def load_state_dict(self, state: State) -> None:
        """The inverse of `state_dict`."""


class EnsembleMember(NamedTuple):
    path: str
    recommender: Recommender
    weight: float | None  # its share of the blend that contains it
