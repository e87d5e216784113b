"""Rows that a log holds more than once, as overlapping exports do."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import Sessions
from sessionrank.data.time import MINUTE
from sessionrank.kernels.compiler import compiled

# Limits on the share of consecutive events with different items and equal timestamps. Above them,
# timestamps belong to an order or a batch, or are too coarse to identify an event.
_MAX_TIE_SHARE = 0.5
_MAX_TIE_SHARE_IN_MINUTES = 0.1
_COARSE_RESOLUTION = 15 * MINUTE  # hours and days are multiples of this in every time zone


def find_duplicates(
    sessions: Sessions, row_indices: np.ndarray, other_columns: Iterable[pa.ChunkedArray]
) -> np.ndarray:
    """Return the indices of events that equal an earlier one in session, item, time and `other_columns`.

    `row_indices` maps events to rows of `other_columns`. If timestamps do not distinguish a session's events,
    identical rows are repeated events, and the result is empty.
    """
    if not len(sessions.item_indices):
        return np.empty(0, np.int64)
    is_candidate, tie_share = _find_candidates(sessions.offsets, sessions.item_indices, sessions.timestamps)
    candidates = np.flatnonzero(is_candidate)
    if not len(candidates) or not _has_precise_times(sessions.timestamps, tie_share):
        return candidates[:0]
    groups, rows = np.searchsorted(sessions.offsets, candidates, "right"), row_indices[candidates]
    groups = _refine_groups(groups, sessions.item_indices[candidates])
    groups = _refine_groups(groups, pd.factorize(sessions.timestamps[candidates])[0])
    for column in other_columns:
        groups = _refine_groups(groups, IdMap.encode(column.take(rows))[1])
    return candidates[pd.Index(groups).duplicated()]


def _refine_groups(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.factorize(groups << 32 | codes)[0]


def _has_precise_times(timestamps: np.ndarray, tie_share: float) -> bool:
    resolution = np.gcd.reduce(timestamps)
    if resolution % _COARSE_RESOLUTION == 0:
        return False
    return tie_share < (_MAX_TIE_SHARE_IN_MINUTES if resolution % MINUTE == 0 else _MAX_TIE_SHARE)


@compiled
def _find_candidates(
    offsets: np.ndarray, item_indices: np.ndarray, timestamps: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return a mask of the events that share session, item and time with another, and the tie share."""
    is_candidate = np.zeros(len(item_indices), np.bool_)
    last_event = np.full(item_indices.max() + 1, -1, np.int64)
    pair_count = tie_count = 0
    for session in range(len(offsets) - 1):
        start = offsets[session]
        for event in range(start, offsets[session + 1]):
            previous = last_event[item_indices[event]]
            last_event[item_indices[event]] = event
            if previous >= start and timestamps[previous] == timestamps[event]:
                is_candidate[previous] = is_candidate[event] = True
            elif event > start:
                pair_count += 1
                tie_count += timestamps[event - 1] == timestamps[event]
    return is_candidate, tie_count / pair_count if pair_count else 1.0
