"""The contract of a reranker feature."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import Sessions
from sessionrank.runtime.state import State


@dataclass(frozen=True)
class ScoringContext:
    """The values shared by all batches of one scorer."""

    candidates: np.ndarray  # indices of the items that may be recommended
    popularity: np.ndarray  # float32 [items]: each item's share of recent demand
    end_time: int  # of the training data
    memo: dict[str, Any] = field(default_factory=dict)  # for values that depend on the fields above alone


@dataclass(frozen=True)
class CandidateBatch:
    sessions: Sessions  # none is empty, and all items are in the catalogue
    item_indices: np.ndarray  # int32 [sessions, shortlist]
    context: ScoringContext


class RerankerFeature(ABC):
    """One or more columns of the reranker's input. A saved reranker identifies them by `column_names`."""

    column_names: ClassVar[Sequence[str]]

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue

    def fit(self, data: Dataset) -> State:
        """Return the arrays that `compute` needs. They are saved with the model.

        It is called for each fold, with only the sessions before those that will be scored.
        """
        return {}

    @abstractmethod
    def compute(self, state: State, batch: CandidateBatch) -> np.ndarray:
        """Return finite values that broadcast to [sessions, shortlist, columns].

        A session's values must not depend on the other sessions of the batch.
        """
