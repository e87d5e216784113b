"""Detecting whether a candidate list was derived from the test labels."""

import numpy as np

from sessionrank.data.dataset import Dataset

_WINDOW_DAYS = 7
_MIN_TERCILE_SIZE = 50  # items; with fewer, the listing rates are too noisy to compare
_MIN_STOCK_RATE_RATIO = 0.7


def is_purchase_list(data: Dataset, candidates: np.ndarray) -> bool:
    """Return whether `candidates` are the items purchased in the test period, as opposed to a stock list.

    A rare item is far less likely than a popular one to be purchased in a period, and about as likely to be
    in stock. So this compares the listing rates of the least and most popular terciles of recent items.
    """
    event_counts = np.bincount(data.sessions.slice(data.find_window_start(_WINDOW_DAYS)).item_indices)
    recent_items = np.flatnonzero(event_counts)
    if (tercile_size := len(recent_items) // 3) < _MIN_TERCILE_SIZE:
        return True
    is_listed = np.isin(recent_items[np.argsort(event_counts[recent_items], kind="stable")], candidates)
    return bool(is_listed[:tercile_size].mean() < _MIN_STOCK_RATE_RATIO * is_listed[-tercile_size:].mean())
