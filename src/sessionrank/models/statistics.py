"""Statistics of the training data that ranking needs, independent of the model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sessionrank.data.dataset import Dataset
from sessionrank.features.popularity import compute_recent_popularity
from sessionrank.runtime.state import State


@dataclass(frozen=True)
class TrainingStatistics:
    popularity: np.ndarray  # float32 [items]
    masks_viewed_items: bool
    end_time: int
    view_interval: int = 0  # milliseconds; undated views are spaced by it, so time features match training

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        return cls(
            compute_recent_popularity(data),
            not data.has_repeat_labels,
            data.end_time,
            data.median_view_interval,
        )

    def sort_by_popularity(self, item_indices: np.ndarray) -> np.ndarray:
        return item_indices[np.lexsort((item_indices, -self.popularity[item_indices]))].astype(np.int32)

    def state_dict(self) -> State:
        return {
            "popularity": self.popularity,
            "masks_viewed_items": np.array([self.masks_viewed_items]),
            "end_time": np.array([self.end_time]),
            "view_interval": np.array([self.view_interval]),
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        scalars = (state[key].item() for key in ("masks_viewed_items", "end_time", "view_interval"))
        return cls(state["popularity"], *scalars)
