"""Recency weights of events, and the recent popularity of items."""

import numpy as np

from sessionrank.config.baselines import POPULARITY_HALF_LIFE_DAYS
from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import PURCHASE
from sessionrank.data.time import DAY

_VIEW_WEIGHT = 0.05  # relative to a purchase: enough to order the items that were never purchased


def compute_recency_weights(data: Dataset, half_life_days: float) -> np.ndarray:
    """Return a weight for each event: 1 at the end of `data`, decaying exponentially, and always positive."""
    half_lives = (data.end_time - data.sessions.timestamps) / (half_life_days * DAY)
    return np.exp2(-half_lives.clip(0, 100))


def compute_recent_popularity(data: Dataset, half_life_days: float = POPULARITY_HALF_LIFE_DAYS) -> np.ndarray:
    """Return each item's share of recent demand. It is 0 only for items with no event in `data`."""
    type_weights = np.where(data.sessions.event_types == PURCHASE, 1, _VIEW_WEIGHT)
    weights = compute_recency_weights(data, half_life_days) * type_weights
    demand = np.bincount(data.sessions.item_indices, weights, len(data.catalogue.items))
    return (demand / demand.sum()).astype(np.float32)
