"""Funnel events (wishlist, cart, checkout), which would leak the purchase label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sessionrank.data.sessions import PURCHASE, VIEW, Sessions
from sessionrank.kernels.compiler import compiled
from sessionrank.kernels.ragged import compute_offsets
from sessionrank.readers.logs.event_types import CART, infer_canonical_type
from sessionrank.readers.logs.options import LogOptions

_DROPPED = -1
# An event type's conversion rate is the share of its events whose item is purchased later in the session.
_MIN_CONVERSION_RATIO = 2.0  # of an inferred funnel step, to the most frequent view type
_MIN_CONVERSION_TO_OVERRIDE = 0.5  # of a type that the `view` option lists
_MIN_CONVERSION_COUNT = 5


def collapse_funnels(sessions: Sessions) -> Sessions:
    """Return `sessions` with each item's CART events collapsed into one event, at the first one's time.

    That event is the item's purchase if one follows, so every input that predicts the purchase ends before
    the item was chosen. Otherwise it is a VIEW. No session becomes empty.
    """
    if not (sessions.event_types == CART).any():
        return sessions
    targets = _compute_target_indices(sessions.offsets, sessions.item_indices, sessions.event_types)
    is_kept = targets != _DROPPED
    sources = np.flatnonzero(is_kept)
    sources = sources[np.argsort(targets[sources], kind="stable")]
    offsets, event_types = compute_offsets(is_kept)[sessions.offsets], sessions.event_types[sources]
    event_types[event_types == CART] = VIEW
    # The first step's timestamp is the same in an export that ends before the purchase and in a later one.
    timestamps = sessions.timestamps[targets[sources]]
    return replace(
        sessions,
        offsets=offsets,
        item_indices=sessions.item_indices[sources],
        timestamps=timestamps,
        event_types=event_types,
    )


def infer_funnel_types(
    sessions: Sessions, type_indices: np.ndarray, names: Sequence[str], options: LogOptions
) -> list[int]:
    """Return the indices of the event types with unrecognised `names` that convert like funnel steps."""
    is_view = sessions.event_types == VIEW
    event_counts = np.bincount(type_indices[is_view], minlength=len(names))
    unrecognized = [
        index
        for index, name in enumerate(names)
        if event_counts[index] and infer_canonical_type(name) is None
    ]
    if not unrecognized or np.count_nonzero(event_counts) < 2:
        return []
    is_converted = _compute_conversion_mask(sessions.offsets, sessions.item_indices, sessions.event_types)
    conversion_counts = np.bincount(type_indices[is_view & is_converted], minlength=len(names))
    conversion_rates = conversion_counts / np.maximum(event_counts, 1)
    view_names = set(map(str.casefold, options.view))
    return [
        index
        for index in unrecognized
        if conversion_counts[index] >= _MIN_CONVERSION_COUNT
        and conversion_rates[index] >= _MIN_CONVERSION_RATIO * conversion_rates[event_counts.argmax()]
        and (
            names[index].casefold() not in view_names or conversion_rates[index] > _MIN_CONVERSION_TO_OVERRIDE
        )
    ]


@compiled
def _compute_target_indices(
    offsets: np.ndarray, item_indices: np.ndarray, event_types: np.ndarray
) -> np.ndarray:
    """Return the index that each event moves to, or _DROPPED."""
    targets = np.arange(len(item_indices))
    first_step = np.full(item_indices.max() + 1, -1, np.int64)  # by item; valid if within the current session
    for session in range(len(offsets) - 1):
        start = offsets[session]
        for event in range(start, offsets[session + 1]):
            step = first_step[item_indices[event]]
            if event_types[event] == CART:
                if step >= start and targets[step] != _DROPPED:
                    targets[event] = _DROPPED
                else:  # after a purchase of the item, a new funnel begins
                    first_step[item_indices[event]] = event
            elif event_types[event] == PURCHASE and step >= start:
                targets[event], targets[step] = step, _DROPPED
    return targets


@compiled
def _compute_conversion_mask(
    offsets: np.ndarray, item_indices: np.ndarray, event_types: np.ndarray
) -> np.ndarray:
    is_converted = np.empty(len(item_indices), np.bool_)
    purchase_session = np.full(item_indices.max() + 1, -1, np.int64)
    for session in range(len(offsets) - 1):
        for event in range(offsets[session + 1] - 1, offsets[session] - 1, -1):
            is_converted[event] = purchase_session[item_indices[event]] == session
            if event_types[event] == PURCHASE:
                purchase_session[item_indices[event]] = session
    return is_converted
