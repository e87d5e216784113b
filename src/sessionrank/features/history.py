"""Point-in-time counts of each item's events."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import PURCHASE
from sessionrank.data.time import DAY
from sessionrank.kernels.compiler import compiled
from sessionrank.kernels.ragged import compute_offsets, group_by_key, search_span


class ItemCounts(NamedTuple):
    views: np.ndarray
    purchases: np.ndarray
    age: np.ndarray  # days since the item's first event; 0 if it has had none

    @classmethod
    def from_dataset(cls, data: Dataset) -> ItemCounts:
        """Return the counts of every item of the catalogue, as of the end of `data`."""
        events, item_count = data.sessions, len(data.catalogue.items)
        purchases = np.bincount(events.item_indices[events.event_types == PURCHASE], minlength=item_count)
        first_times = np.full(item_count, data.end_time)
        np.minimum.at(first_times, events.item_indices, events.timestamps)
        views = np.bincount(events.item_indices, minlength=item_count) - purchases
        return cls(views, purchases, (data.end_time - first_times) / DAY)


class ItemTimeline:
    """Each item's events in time order."""

    def __init__(self, data: Dataset) -> None:
        events = data.sessions
        time_order = np.argsort(events.timestamps, kind="stable")
        self._offsets, item_order = group_by_key(events.item_indices[time_order], len(data.catalogue.items))
        order = time_order[item_order]
        self._times = events.timestamps[order]
        self._cumulative_purchases = compute_offsets(events.event_types[order] == PURCHASE)

    def count_before(self, item_indices: np.ndarray, timestamps: np.ndarray) -> ItemCounts:
        """Return each item's counts strictly before its timestamp."""
        starts = self._offsets[item_indices]
        stops = _search_spans(self._times, starts, self._offsets[item_indices + 1], timestamps)
        purchases = self._cumulative_purchases[stops] - self._cumulative_purchases[starts]
        age = np.where(stops > starts, timestamps - self._times.take(starts, mode="clip"), 0) / DAY
        return ItemCounts(stops - starts - purchases, purchases, age)


@compiled
def _search_spans(
    times: np.ndarray, starts: np.ndarray, stops: np.ndarray, timestamps: np.ndarray
) -> np.ndarray:
    """Return, in each sorted span of `times`, the first index whose time is not before the timestamp."""
    indices = np.empty_like(starts)
    for k in range(len(indices)):
        indices[k] = search_span(times, starts[k], stops[k], timestamps[k])
    return indices
