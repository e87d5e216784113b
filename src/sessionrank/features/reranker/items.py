"""Reranker features of the candidate and of the last viewed item: demand, trend, age and similar items.

Counts are shares or ratios, so that they keep their meaning as the training period grows.
"""

from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import PURCHASE
from sessionrank.data.time import DAY
from sessionrank.features.history import ItemCounts
from sessionrank.features.reranker.base import CandidateBatch, RerankerFeature
from sessionrank.runtime.state import State

_WINDOW_DAYS = {"1 day": 1, "3 days": 3, "7 days": 7, "all days": np.inf}
_MAX_AGE_DAYS = 14.0  # a greater age would only reflect the length of the data
_BAND_COUNT, _HASHES_PER_BAND = 24, 8  # two items share a bucket with probability Jaccard ** _HASHES_PER_BAND

STATISTIC_NAMES = [
    *(f"{event_type}, {window}" for event_type in ("views", "purchases") for window in _WINDOW_DAYS),
    *("trend, 1 day", "trend, 3 days", "conversion", "days since first seen", "days since last seen"),
    *("similar items", "share among similar items"),
]
_LAST_ITEM_NAMES = [
    "views, all days",
    "trend, 3 days",
    "conversion",
    "days since first seen",
    "similar items",
]
_LAST_ITEM_COLUMNS = np.array([STATISTIC_NAMES.index(name) for name in _LAST_ITEM_NAMES])


class ItemFeatures(RerankerFeature):
    column_names = (
        *(f"candidate: {name}" for name in (*STATISTIC_NAMES, "listing odds")),
        *(f"last item: {name}" for name in _LAST_ITEM_NAMES),
    )

    @cached_property
    def _minhash_buckets(self) -> np.ndarray:
        return compute_minhash_buckets(self.catalogue)

    def fit(self, data: Dataset) -> State:
        return {"statistics": compute_item_statistics(data, self._minhash_buckets)}

    def compute(self, state: State, batch: CandidateBatch) -> np.ndarray:
        statistics, context = state["statistics"], batch.context
        if "listing odds" not in context.memo:
            odds = np.zeros(len(statistics), np.float32)
            odds[context.candidates] = compute_listing_odds(context.popularity, context.candidates)
            context.memo["listing odds"] = odds
        values = np.empty((*batch.item_indices.shape, len(self.column_names)), np.float32)
        width = len(STATISTIC_NAMES)
        last_items = batch.sessions.item_indices[batch.sessions.last_event_indices]
        values[..., :width] = statistics[batch.item_indices]
        values[..., width] = context.memo["listing odds"][batch.item_indices]
        values[..., width + 1 :] = statistics[last_items[:, None, None], _LAST_ITEM_COLUMNS]
        return values


def compute_item_statistics(data: Dataset, minhash_buckets: np.ndarray) -> np.ndarray:
    """Return float32 [items, STATISTIC_NAMES], as of the end of `data`."""
    events, item_count = data.sessions, len(data.catalogue.items)
    age_days = np.maximum(data.end_time - events.timestamps, 0) / DAY
    is_purchase = events.event_types == PURCHASE
    views, purchases = (
        np.stack(
            [
                np.bincount(events.item_indices[mask & (age_days <= days)], minlength=item_count)
                for days in _WINDOW_DAYS.values()
            ]
        )
        for mask in (~is_purchase, is_purchase)
    )  # [windows, items]
    totals = views + purchases
    expected = totals[-1] * totals.sum(axis=1, keepdims=True) / totals[-1].sum()
    days_since_last_event = np.full(item_count, _MAX_AGE_DAYS)
    np.minimum.at(days_since_last_event, events.item_indices, age_days)

    def sum_over_similar_items(values: np.ndarray) -> np.ndarray:
        return np.mean(
            [np.bincount(buckets, values)[buckets] - values for buckets in minhash_buckets], axis=0
        )

    columns = [
        *(counts / max(counts.sum(), 1) for counts in (*views, *purchases)),
        *((totals + 2) / (expected + 2))[:2],
        (purchases[-1] + 10 * is_purchase.mean()) / (totals[-1] + 10),
        np.minimum(ItemCounts.from_dataset(data).age, _MAX_AGE_DAYS),
        days_since_last_event,
        sum_over_similar_items(totals[2] > 0),
        (totals[2] + 1) / (totals[2] + sum_over_similar_items(totals[2]) + 2),
    ]
    return np.stack(columns, axis=1, dtype=np.float32)


def compute_minhash_buckets(catalogue: Catalogue) -> np.ndarray:
    """Return bucket ids [bands, items]. Items with nearly equal attributes share a bucket in most bands."""
    rng, item_indices = np.random.default_rng(0), np.flatnonzero(catalogue.has_attributes)
    bands = np.tile(np.arange(len(catalogue.items), dtype=np.int32), (_BAND_COUNT, 1))
    for buckets in bands[: _BAND_COUNT if len(item_indices) else 0]:
        hashes = rng.integers(
            2**32, size=(_HASHES_PER_BAND, len(catalogue.feature_category)), dtype=np.uint32
        )
        minima = [
            np.minimum.reduceat(row[catalogue.feature_indices], catalogue.offsets[item_indices])
            for row in hashes
        ]
        signatures = rng.integers(2**32, size=_HASHES_PER_BAND, dtype=np.uint64) @ np.array(minima, np.uint64)
        _, first_indices, inverse = np.unique(signatures, return_index=True, return_inverse=True)
        buckets[item_indices] = item_indices[first_indices[inverse]]
    return bands


def compute_listing_odds(popularity: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return, for each candidate, minus the log of the share of equally popular items that are candidates.

    Being on a list of purchased items is informative for a rare item, and not for a popular one.
    """
    seen_items = np.argsort(-popularity, kind="stable")[: np.count_nonzero(popularity)]
    filter_size = len(seen_items) // 10 + 1
    smoothed = uniform_filter1d(np.isin(seen_items, candidates).astype(float), filter_size)
    listed_share = np.full(len(popularity), smoothed[-1])
    listed_share[seen_items] = smoothed
    return -np.log(np.clip(listed_share[candidates], 1 / filter_size, 1)).astype(np.float32)
