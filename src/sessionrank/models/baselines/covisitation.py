"""Co-visitation: items that occurred in training sessions near the ones just viewed."""

import numpy as np
from scipy.sparse import csr_array

from sessionrank.config.baselines import CovisitationSettings
from sessionrank.data.dataset import Dataset
from sessionrank.data.score_matrix import Cells, Scorer
from sessionrank.data.sessions import PURCHASE, Sessions
from sessionrank.data.split import Holdout
from sessionrank.features.cooccurrence import count_pairs
from sessionrank.features.popularity import compute_recency_weights
from sessionrank.models.recommender import DEFAULT_CONTEXT, Recommender, TrainingContext
from sessionrank.runtime.state import State


class Covisitation(Recommender[CovisitationSettings]):
    settings_type = CovisitationSettings

    def fit(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext = DEFAULT_CONTEXT
    ) -> None:
        settings, sessions = self.settings, data.sessions
        weights = compute_recency_weights(data, settings.half_life_days)
        weights *= np.where(sessions.event_types == PURCHASE, settings.purchase_weight, 1)
        forward = count_pairs(
            sessions, len(self.catalogue.items), weights, settings.reach, settings.distance_decay
        )
        pairs = forward + settings.backward_weight * forward.T
        pairs.eliminate_zeros()
        pairs.data /= np.repeat(pairs.sum(axis=1) ** settings.damping, np.diff(pairs.indptr))
        self.pairs = pairs.astype(np.float32)

    def get_known_item_mask(self) -> np.ndarray:
        return np.diff(self.pairs.indptr) > 0

    def build_scorer(self, candidates: np.ndarray) -> Scorer:
        pairs = self.pairs[:, candidates]

        def score(sessions: Sessions, masked_cells: Cells) -> np.ndarray:
            weights = (self.settings.position_decay**sessions.positions_from_end).astype(np.float32)
            # With another index dtype than that of `pairs`, scipy would copy `pairs` on every call.
            indices = (
                sessions.item_indices.astype(pairs.indices.dtype),
                sessions.offsets.astype(pairs.indptr.dtype),
            )
            return (csr_array((weights, *indices), (len(sessions), pairs.shape[0])) @ pairs).toarray()

        return score

    def state_dict(self) -> State:
        return {"weight": self.pairs.data, "item": self.pairs.indices, "offsets": self.pairs.indptr}

    def load_state_dict(self, state: State) -> None:
        shape = (len(self.catalogue.items),) * 2
        self.pairs = csr_array((state["weight"], state["item"], state["offsets"]), shape)
