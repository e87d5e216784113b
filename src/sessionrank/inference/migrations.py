"""Migrations of saved models from each released format to the next. Their keys and names are frozen."""

import json
from typing import Any

from sessionrank.runtime.state import State, encode_text

_WINDOWS = ("1 day", "3 days", "7 days", "all days")
_SIMILARITIES = (
    *("co-views", "recent co-views", "next views", "purchases"),
    *("co-view cosine", "attribute cosine", "attribute Jaccard"),
)
_RATES = ("revisit rate", "immediate repeat rate", "first event rate", "last event rate", "session length")
# Format 3 identified the reranker's columns by position. These are their names in format 4, in that order.
_FORMAT_3_COLUMNS = [
    *(f"candidate: {event_type}, {window}" for event_type in ("views", "purchases") for window in _WINDOWS),
    *("candidate: trend, 1 day", "candidate: trend, 3 days", "candidate: conversion"),
    *("candidate: days since first seen", "candidate: days since last seen", "candidate: similar items"),
    *("candidate: share among similar items", "candidate: listing odds"),
    *("last item: views, all days", "last item: trend, 3 days", "last item: conversion"),
    *("last item: days since first seen", "last item: similar items"),
    *("session: views", "session: distinct items", "session: views of the last item", "session: minutes"),
    *("session: hour", "session: days after training"),
    *(f"{name}: {pooling}" for pooling in ("last item", "mean", "maximum") for name in _SIMILARITIES),
    *("candidate: views in the session", "candidate: events since its view"),
]
_FORMAT_3_REVISIT_COLUMNS = [
    *(f"{subject}: {name}" for subject in ("candidate", "last item", "session's items") for name in _RATES),
    *("session: share of revisits", "session: revisits in the last 3", "session: last run length"),
    *("session: previous run length", "candidate: decayed views", "candidate: events since its first view"),
    *("candidate: new items since its view", "candidate: runs", "candidate: times after the last item"),
    *("candidate: times before the last item", "candidate: first view after the last item's"),
]
_FORMAT_3_KEYS = {
    "vstan": {"worth": "session_weights"},
    "lightgbm": {
        "curve": "validation_losses",
        "counts/item": "features/items/statistics",
        "counts/pair_offsets": "features/pairs/offsets",
        "counts/pair_item": "features/pairs/item_indices",
        "counts/pair_counts": "features/pairs/counts",
        "counts/pair_totals": "features/pairs/totals",
        "counts/rarity": "features/pairs/idf",
        "counts/revisit_rates": "features/revisits/rates",
        "network/knee": "mlp/log_scale",
        "network/centre": "mlp/mean",
        "network/gain": "mlp/inverse_std",
        **{f"network/{key}": f"mlp/{key}" for key in ("low", "high", "hidden", "bias", "output")},
    },
}


def migrate_arrays(format_version: int, recipe: dict[str, Any], arrays: State) -> State:
    """Return `arrays` with the keys of the current format. `recipe` is the one saved with them."""
    arrays = dict(arrays)
    if format_version == 3:
        _migrate_statistics(arrays, "")
        _migrate_recommender(arrays, "model/", recipe)
    return arrays


def _migrate_statistics(arrays: State, prefix: str) -> None:
    masks_viewed_items, end_time, view_interval = arrays.pop(f"{prefix}habits/facts").reshape(3, 1)
    arrays[f"{prefix}statistics/popularity"] = arrays.pop(f"{prefix}habits/popularity")
    arrays[f"{prefix}statistics/masks_viewed_items"] = masks_viewed_items.astype(bool)
    arrays[f"{prefix}statistics/end_time"] = end_time
    arrays[f"{prefix}statistics/view_interval"] = view_interval


def _migrate_recommender(arrays: State, prefix: str, recipe: dict[str, Any]) -> None:
    for old_key, new_key in _FORMAT_3_KEYS.get(recipe["model"], {}).items():
        if prefix + old_key in arrays:
            arrays[prefix + new_key] = arrays.pop(prefix + old_key)
    if members := recipe.get("members"):
        _migrate_statistics(arrays, prefix)
        for name, member in members.items():
            _migrate_recommender(arrays, f"{prefix}members/{name}/", member)
    if recipe["model"] == "lightgbm":
        has_revisits = bool(len(arrays[f"{prefix}features/revisits/rates"]))
        columns = [
            *(f"member: {name}" for name in recipe["members"]),
            *_FORMAT_3_COLUMNS,
            *_FORMAT_3_REVISIT_COLUMNS * has_revisits,
            *("blend: share", "blend: gap to the best"),
        ]
        features = ["items", "session", "pairs", *["revisits"] * has_revisits]
        arrays[f"{prefix}names"] = encode_text(json.dumps({"features": features, "columns": columns}))
