"""A baseline with no parameters: the session's viewed items, by click count and then by recency."""

import numpy as np

from sessionrank.config.model import ModelSettings
from sessionrank.data.dataset import Dataset
from sessionrank.data.score_matrix import Cells, Scorer, build_item_columns
from sessionrank.data.sessions import Sessions
from sessionrank.data.split import Holdout
from sessionrank.models.recommender import DEFAULT_CONTEXT, Recommender, TrainingContext
from sessionrank.runtime.state import State


class Repeat(Recommender[ModelSettings]):
    def fit(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext = DEFAULT_CONTEXT
    ) -> None:
        pass

    def build_scorer(self, candidates: np.ndarray) -> Scorer:
        item_columns = build_item_columns(candidates, len(self.catalogue.items))

        def score(sessions: Sessions, masked_cells: Cells) -> np.ndarray:
            scores = np.zeros((len(sessions), len(candidates)), np.float32)
            is_candidate = item_columns[sessions.item_indices] >= 0
            cells = sessions.session_indices[is_candidate], item_columns[sessions.item_indices[is_candidate]]
            np.maximum.at(scores, cells, 1 / (2 + sessions.positions_from_end[is_candidate]))
            np.add.at(scores, cells, 1)
            return scores

        return score

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass
