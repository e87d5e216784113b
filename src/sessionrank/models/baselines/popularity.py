"""The simplest baseline: the same recently popular items for every session."""

import numpy as np

from sessionrank.config.baselines import PopularitySettings
from sessionrank.data.dataset import Dataset
from sessionrank.data.score_matrix import Scorer
from sessionrank.data.split import Holdout
from sessionrank.features.popularity import compute_recent_popularity
from sessionrank.models.recommender import DEFAULT_CONTEXT, Recommender, TrainingContext
from sessionrank.runtime.state import State


class Popularity(Recommender[PopularitySettings]):
    settings_type = PopularitySettings

    def fit(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext = DEFAULT_CONTEXT
    ) -> None:
        self.popularity = compute_recent_popularity(data, self.settings.half_life_days)

    def get_known_item_mask(self) -> np.ndarray:
        return self.popularity > 0

    def build_scorer(self, candidates: np.ndarray) -> Scorer:
        scores = self.popularity[candidates]
        return lambda sessions, masked_cells: np.tile(scores, (len(sessions), 1))

    def state_dict(self) -> State:
        return {"share": self.popularity}

    def load_state_dict(self, state: State) -> None:
        self.popularity = state["share"]
