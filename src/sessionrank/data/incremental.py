"""Merge a model's training data with a later export."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.ids import IdMap
from sessionrank.data.limits import MAX_SAVED_EVENTS, MAX_SESSION_EVENTS
from sessionrank.data.overlap import UNMATCHED, Overlap, match_by_order, match_by_time
from sessionrank.data.sessions import PURCHASE, Sessions
from sessionrank.errors import DataError
from sessionrank.kernels.ragged import compute_offsets, expand_spans


def truncate_history(data: Dataset) -> Dataset:
    """Return the latest sessions, without their ids."""
    first_session = int(
        np.searchsorted(data.sessions.offsets, len(data.sessions.item_indices) - MAX_SAVED_EVENTS)
    )
    sessions = data.sessions.slice(first_session)
    return replace(
        data, sessions=sessions, session_ids=pa.nulls(len(sessions)), notes=[], new_session_mask=None
    )


def merge_datasets(known: Dataset, later: Dataset, source_name: str) -> Dataset:
    """Merge so that shared events count once: `later` may hold only the new days or the full history.

    A session that has new events replaces its earlier version, and is flagged in `new_session_mask`.
    """
    if later.task != known.task:
        raise DataError(
            f"The model predicts {known.task}s, but the task of {source_name} is {later.task}. "
            "Train a new model."
        )
    if later.has_timestamps != known.has_timestamps:
        raise DataError(
            f"{source_name} has {'times' if later.has_timestamps else 'no times'}, unlike the model's "
            "training data. Export it in the same way, or train a new model."
        )
    later_catalogue = _respell_items(later.catalogue, known.catalogue)
    catalogue = known.catalogue.merge(later_catalogue, allow_new_features=True)
    item_indices = catalogue.items.index(later_catalogue.items.ids)
    unchanged, new = _merge_sessions(
        known, replace(later.sessions, item_indices=item_indices[later.sessions.item_indices])
    )
    if not len(new):  # no example would train new features
        catalogue = known.catalogue.merge(later_catalogue, allow_new_features=False)
    sessions = unchanged.concatenate(new)
    sessions = sessions if later.has_timestamps else sessions.assign_synthetic_timestamps()
    data = replace(
        later,
        catalogue=catalogue,
        sessions=sessions,
        session_ids=pa.nulls(len(sessions)),
        candidates=None if later.candidates is None else np.sort(item_indices[later.candidates]),
        truncate_sessions=known.truncate_sessions or later.truncate_sessions,
        end_time_override=max(known.end_time, later.end_time) if later.has_timestamps else None,
        new_session_mask=np.arange(len(sessions)) >= len(unchanged),
    )
    return data.take(np.argsort(sessions.end_time, kind="stable"))


def extend_catalogue(known: Dataset, later_catalogue: Catalogue) -> Dataset:
    """Add items or attributes, but no session. New items become candidates."""
    catalogue = known.catalogue.merge(
        _respell_items(later_catalogue, known.catalogue), allow_new_features=False
    )
    candidates = known.candidates
    if candidates is not None:
        candidates = np.append(candidates, np.arange(len(known.catalogue.items), len(catalogue.items)))
    return replace(
        known,
        catalogue=catalogue,
        candidates=candidates,
        new_session_mask=np.zeros(len(known.sessions), bool),
    )


def _respell_items(later: Catalogue, known: Catalogue) -> Catalogue:
    """Use the model's spelling of each item id and category, which may not be normalized."""
    return replace(
        later,
        items=IdMap(known.items.respell(later.items.ids)),
        categories=IdMap(known.respell_categories(later.categories.ids)),
    )


def _merge_sessions(data: Dataset, later: Sessions) -> tuple[Sessions, Sessions]:
    """Return the sessions of `data` that are unchanged, and the sessions that are new or have changed."""
    known = data.sessions
    # If true, the model was also trained on older sessions that it did not save.
    is_truncated = len(known.item_indices) > MAX_SAVED_EVENTS - MAX_SESSION_EVENTS
    if data.has_timestamps:
        overlap = match_by_time(known, later, data.end_time)
        is_new = later.end_time > known.end_time[0] if is_truncated else np.ones(len(later), bool)
    else:
        overlap, learned_count = match_by_order(known, later, is_truncated)
        is_new = np.arange(len(later)) >= learned_count
    is_new &= _flag_changed_sessions(known, later, overlap)
    is_replaced = (overlap.target != UNMATCHED) & is_new[overlap.target]
    unchanged, new = known.take(np.flatnonzero(~is_replaced)), later.take(np.flatnonzero(is_new))

    # Events outside the later export's period move to the session that replaces their session.
    rows = np.flatnonzero(is_replaced & (overlap.known_stop - overlap.known_start < known.lengths))
    if len(rows):
        before = known.take(rows, overlap.known_start[rows])
        after = known.take(rows, skip=overlap.known_stop[rows])
        target_indices = compute_offsets(is_new)[overlap.target[rows]]
        events = before.concatenate(new).concatenate(after)
        session_indices = np.concatenate([target_indices, np.arange(len(new)), target_indices])[
            events.session_indices
        ]
        new = Sessions.from_events(
            len(new), session_indices, events.item_indices, events.timestamps, events.event_types
        )
    return unchanged, new


def _flag_changed_sessions(known: Sessions, later: Sessions, overlap: Overlap) -> np.ndarray:
    """Mask the later sessions that have an event or a purchase which their known versions lack."""
    rows = np.flatnonzero(overlap.target != UNMATCHED)
    target = overlap.target[rows]
    is_shared = np.zeros(len(later.item_indices), bool)
    is_shared[
        expand_spans(later.offsets[target] + overlap.start[rows], (overlap.stop - overlap.start)[rows])[1]
    ] = True
    known_purchase_counts = np.diff(compute_offsets(known.event_types == PURCHASE)[known.offsets])
    later_purchase_counts = np.diff(compute_offsets(later.event_types == PURCHASE)[later.offsets])
    gains_purchase = later_purchase_counts > np.bincount(target, known_purchase_counts[rows], len(later))
    return ~np.logical_and.reduceat(is_shared, later.offsets[:-1]) | gains_purchase
