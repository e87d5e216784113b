"""Find the sessions that two exports share. Saved models have no session ids, so events are compared."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from sessionrank.data.sessions import Sessions
from sessionrank.data.time import DAY, MINUTE
from sessionrank.kernels.compiler import compiled
from sessionrank.kernels.ragged import compute_offsets, group_by_key, search_span

UNMATCHED = -1

type _ArrayQuadruple = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

_SECOND = 1000
_MAX_TIMESTAMP = 2**62
_TIME_RESOLUTIONS = (_SECOND, MINUTE, 60 * MINUTE, DAY)
_MIN_RESOLUTION_SHARE = 0.1  # of the sessions; fewer have round times by chance
_MAX_CANDIDATE_COUNT = 1000  # alignments tried per session, which keeps the time linear
_MAX_TIE_DISTANCE = 16  # events of one timestamp may be reordered by this many positions
# With coarse times, short sessions of different visitors can be equal. Such matches count only if this
# share of the longer sessions in the common period also match.
_MIN_SHARE_FOR_IDENTICAL, _MIN_SHARE_FOR_SIMILAR = 0.2, 0.6
_CONCLUSIVE_EVENT_COUNT = 4
_OVERLAP_RUN_LENGTH = 50  # consecutive undated sessions whose recurrence shows an overlap
_MAX_OPEN_SESSION_COUNT = 2000  # last sessions of an undated export that may have continued after it
_MIN_CUMULATIVE_SHARE = 0.9  # of the known events, which must recur in a cumulative undated export


@dataclass(frozen=True)
class Overlap:
    """Known session k's events [known_start[k], known_stop[k]) are events [start[k], stop[k]) of the later
    session target[k]. Positions count from each session's first event.
    """

    target: np.ndarray  # or UNMATCHED
    known_start: np.ndarray
    known_stop: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def from_prefixes(cls, known: Sessions, target: np.ndarray) -> Overlap:
        """Build an overlap in which each matched session of `known` is a prefix of its `target`."""
        zeros = np.zeros(len(known), np.int64)
        return cls(target, zeros, known.lengths.copy(), zeros.copy(), known.lengths.copy())


class _Selection(NamedTuple):
    sessions: Sessions
    rows: np.ndarray
    resolution: np.ndarray  # [sessions]
    merge_before: int  # trailing repeats before this time are merged rows; later ones are new views


def match_by_time(known: Sessions, later: Sessions, end_time: int) -> Overlap:
    """Match sessions that are equal up to time precision, then those that an export's period truncates.

    `end_time` is when the export of the known sessions ended.
    """
    overlap = Overlap.from_prefixes(known, np.full(len(known), UNMATCHED))
    target, is_matched = overlap.target, np.zeros(len(later), bool)
    known_rows, later_rows = _select_period(known, later), _select_period(later, known)
    known_resolution = _infer_resolution(known, known_rows)
    later_resolution = _infer_resolution(later, later_rows)

    def select_unmatched_sessions() -> tuple[_Selection, _Selection]:
        return (
            _Selection(known, known_rows[target[known_rows] == UNMATCHED], known_resolution, _MAX_TIMESTAMP),
            _Selection(later, later_rows[~is_matched[later_rows]], later_resolution, end_time),
        )

    def match_equal_sessions(resolution: int) -> None:
        selections = select_unmatched_sessions()
        if all(len(selection.rows) for selection in selections):
            subsets = [selection.sessions.take(selection.rows) for selection in selections]
            pairings = [  # an export either truncates or rounds its times
                _pair_equal_hashes(*(_hash_sessions(subset, resolution, shift) for subset in subsets))
                for shift in sorted({0, resolution // 2})
            ]
            first, second = max(pairings, key=lambda pairs: len(pairs[0]))
            target[selections[0].rows[first]], is_matched[selections[1].rows[second]] = (
                selections[1].rows[second],
                True,
            )

    match_equal_sessions(1)
    is_identical = target != UNMATCHED
    for resolution in np.union1d(known_resolution[known_rows], later_resolution[later_rows]).tolist():
        match_equal_sessions(resolution)
    # With day resolution, a popular item starts more sessions than `_align_selections` tries,
    # so prefix hashes are compared first.
    queries, targets = select_unmatched_sessions()
    if len(queries.rows) and len(targets.rows) and later_resolution[targets.rows].max() > _SECOND:
        matches = _match_prefixes(known.take(queries.rows), later.take(targets.rows), use_times=True)
        rows = queries.rows[matches != UNMATCHED]
        target[rows] = targets.rows[matches[matches != UNMATCHED]]
        is_matched[target[rows]] = True
    equal_counts = known.lengths * (target != UNMATCHED)

    rows, matches, start, stop, known_stop, aligned_counts = _align_selections(*select_unmatched_sessions())
    target[rows], overlap.start[rows], overlap.stop[rows] = matches, start, stop
    overlap.known_stop[rows], equal_counts[rows], is_matched[matches] = known_stop, aligned_counts, True

    # The later export may also begin within a known session.
    matches, rows, known_start, known_stop, stop, aligned_counts = _align_selections(
        *reversed(select_unmatched_sessions())
    )
    target[rows], overlap.stop[rows], equal_counts[rows] = matches, stop, aligned_counts
    overlap.known_start[rows], overlap.known_stop[rows] = known_start, known_stop

    is_coarse = np.maximum(known_resolution, later_resolution[target]) > _SECOND
    min_counts = np.where(is_coarse, _CONCLUSIVE_EVENT_COUNT, np.where(is_identical, 1, 2))
    if (is_inconclusive := (target != UNMATCHED) & (equal_counts < min_counts)).any():
        event_count = min(_count_common_events(known, later), _count_common_events(later, known))
        min_share = np.where(is_identical, _MIN_SHARE_FOR_IDENTICAL, _MIN_SHARE_FOR_SIMILAR)
        target[is_inconclusive & (equal_counts[equal_counts > 1].sum() < min_share * event_count)] = UNMATCHED
    return overlap


def match_by_order(known: Sessions, later: Sessions, is_truncated: bool) -> tuple[Overlap, int]:
    """Match undated sessions. Also return how many leading sessions of `later` were learned before.

    Equal sessions are common without times, so only the recurrence of nearly all known sessions, or of a
    long run of them, shows an overlap. `is_truncated` means that `known` lacks its oldest sessions.
    """
    if not is_truncated and len(later.item_indices) >= _MIN_CUMULATIVE_SHARE * len(known.item_indices):
        target, weights = _match_prefixes(known, later), known.lengths * (known.lengths > 2)
        if weights[target != UNMATCHED].sum() > _MIN_CUMULATIVE_SHARE * weights.sum():
            return Overlap.from_prefixes(known, target), 0
    target = np.full(len(known), UNMATCHED)
    known_count, later_count = _find_common_run(
        *(_hash_prefixes(sessions)[sessions.last_event_indices] for sessions in (known, later))
    )
    if 0 < later_count < len(later):
        matches = _match_prefixes(known.slice(known_count), later.slice(later_count))
        target[known_count:] = np.where(matches == UNMATCHED, UNMATCHED, matches + later_count)
    return Overlap.from_prefixes(known, target), later_count


def _select_period(sessions: Sessions, other: Sessions) -> np.ndarray:
    """Return the sessions that overlap the period of `other` at any time resolution."""
    first, last = other.timestamps.min() - DAY, other.timestamps.max() + DAY
    return np.flatnonzero((sessions.end_time > first) & (sessions.start_time < last))


def _count_common_events(sessions: Sessions, other: Sessions) -> int:
    """Count the events within the period of `other`, in sessions that have at least two there."""
    is_common = (sessions.timestamps >= other.timestamps.min()) & (
        sessions.timestamps <= other.timestamps.max()
    )
    event_counts = np.diff(compute_offsets(is_common)[sessions.offsets])
    return int(event_counts[event_counts > 1].sum())


def _infer_resolution(sessions: Sessions, rows: np.ndarray) -> np.ndarray:
    """Return each session's time resolution, at least a second. A model may hold exports of several."""
    resolutions = np.full(len(sessions), _SECOND)
    divisors = np.gcd.reduceat(sessions.timestamps % DAY, sessions.offsets[:-1])
    for resolution in _TIME_RESOLUTIONS[1:]:
        is_round = divisors % resolution == 0
        if is_round[rows].sum() > _MIN_RESOLUTION_SHARE * len(rows):
            resolutions[is_round] = resolution
    return resolutions


def _hash_events(*columns: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = pd.util.hash_array(hashes + column.astype(np.uint64) + np.uint64(1))
    return hashes


def _hash_sessions(sessions: Sessions, resolution: int, shift: int) -> np.ndarray:
    """Hash each session's items and times, and its event order if `resolution` is 1.

    Rounding loses the order of close events. Event types are excluded, since a cart row becomes a purchase
    once the order is exported.
    """
    order = [sessions.positions] if resolution == 1 else []
    hashes = _hash_events(sessions.item_indices, (sessions.timestamps + shift) // resolution, *order)
    return np.add.reduceat(hashes, sessions.offsets[:-1])


def _hash_prefixes(sessions: Sessions, use_times: bool = False) -> np.ndarray:
    """Hash the items of each event's session up to and including that event."""
    hashes = _hash_events(sessions.item_indices, sessions.positions, sessions.timestamps * use_times)
    totals = np.cumsum(hashes)
    return totals - np.repeat((totals - hashes)[sessions.offsets[:-1]], sessions.lengths)


def _pair_equal_hashes(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of equal hashes, compared as multisets: each entry is paired at most once."""
    first_order, second_order = np.argsort(first, kind="stable"), np.argsort(second, kind="stable")
    first, second = first[first_order], second[second_order]
    match_indices = np.searchsorted(second, first) + np.arange(len(first)) - np.searchsorted(first, first)
    is_paired = match_indices < np.searchsorted(second, first, "right")
    return first_order[is_paired], second_order[match_indices[is_paired]]


def _find_common_run(known_hashes: np.ndarray, later_hashes: np.ndarray) -> tuple[int, int]:
    """Return the stop index in each export of their last common run of sessions, or (0, 0)."""
    run_length = min(_OVERLAP_RUN_LENGTH, len(known_hashes))
    lowest_end = max(len(known_hashes) - _MAX_OPEN_SESSION_COUNT, run_length - 1)
    for end in range(len(known_hashes), lowest_end, -_OVERLAP_RUN_LENGTH // 2):
        starts = np.arange(len(later_hashes) - run_length + 1)
        for step, session_hash in enumerate(known_hashes[end - run_length : end]):
            starts = starts[later_hashes[starts + step] == session_hash]
        if len(starts):
            return end, int(starts[0]) + run_length
    return 0, 0


def _match_prefixes(known: Sessions, later: Sessions, use_times: bool = False) -> np.ndarray:
    """Match each session of `known` to a distinct one of `later` that equals it or else extends it."""
    hashes = _hash_prefixes(known, use_times)[known.last_event_indices]
    target, is_matched = np.full(len(hashes), UNMATCHED), np.zeros(len(later), bool)
    prefix_hashes, session_indices = _hash_prefixes(later, use_times), later.session_indices
    rows, later_rows = _pair_equal_hashes(hashes, prefix_hashes[later.last_event_indices])
    target[rows], is_matched[later_rows] = later_rows, True
    rows = np.flatnonzero(target == UNMATCHED)
    events = np.flatnonzero(~is_matched[session_indices] & np.isin(prefix_hashes, hashes[rows]))
    candidates: dict[int, list[int]] = {}
    for prefix_hash, row in zip(
        prefix_hashes[events].tolist(), session_indices[events].tolist(), strict=True
    ):
        candidates.setdefault(prefix_hash, []).append(row)
    for row in rows[np.argsort(-known.lengths[rows], kind="stable")] if candidates else ():
        remaining = candidates.get(int(hashes[row]), [])
        while remaining and target[row] == UNMATCHED:
            if not is_matched[candidate := remaining.pop()]:
                target[row], is_matched[candidate] = candidate, True
    return target


def _align_selections(queries: _Selection, targets: _Selection) -> tuple[np.ndarray, ...]:
    """Find each query session's first event in a target session whose following events agree with it.

    Returns, for each match: the query session, the target session, the start and stop of the target's
    aligned events, the stop of the query's, and the number of equal events.
    """
    result = np.full((5, len(queries.rows)), UNMATCHED)
    if len(queries.rows) and len(targets.rows):
        query, target = queries.sessions.take(queries.rows), targets.sessions.take(targets.rows)
        by_time = np.argsort(target.timestamps, kind="stable")
        item_offsets, order = group_by_key(
            target.item_indices[by_time], int(max(query.item_indices.max(), target.item_indices.max())) + 1
        )
        by_item = by_time[order]
        _align_sessions(
            (query.offsets, query.item_indices, query.timestamps, queries.resolution[queries.rows]),
            (target.offsets, target.item_indices, target.timestamps, targets.resolution[targets.rows]),
            np.argsort(-query.lengths, kind="stable"),
            (item_offsets, by_item, target.timestamps[by_item], target.session_indices),
            (queries.merge_before, targets.merge_before),
            result,
        )
    is_found = result[0] != UNMATCHED
    return queries.rows[is_found], targets.rows[result[0, is_found]], *result[1:, is_found]


@compiled
def _align_sessions(
    queries: _ArrayQuadruple,
    targets: _ArrayQuadruple,
    query_order: np.ndarray,
    index: _ArrayQuadruple,
    merge_before: tuple[int, int],
    result: np.ndarray,
) -> None:
    query_offsets, query_item, query_time, query_resolution = queries
    target_offsets, target_item, target_time, target_resolution = targets
    item_offsets, indexed_event, indexed_time, target_of_event = index
    is_aligned = np.zeros(len(target_item), np.bool_)
    last_match_attempt = np.full(len(item_offsets) - 1, -1, np.int64)  # by item
    attempt, max_target_resolution = 0, target_resolution.max()
    for query in query_order:
        first, last = query_offsets[query], query_offsets[query + 1]
        item, time = query_item[first], query_time[first]
        radius = max(query_resolution[query], max_target_resolution)
        best_score = best_start = best_stop = 0
        low = search_span(indexed_time, item_offsets[item], item_offsets[item + 1], time - radius + 1)
        for entry in range(low, min(low + _MAX_CANDIDATE_COUNT, item_offsets[item + 1])):
            if indexed_time[entry] >= time + radius:
                break
            anchor = indexed_event[entry]
            target = target_of_event[anchor]
            tolerance = max(query_resolution[query], target_resolution[target])
            if is_aligned[anchor] or abs(indexed_time[entry] - time) >= tolerance:
                continue
            attempt += 1
            base, stop = target_offsets[target], target_offsets[target + 1]
            i, j, equal_count = first, anchor, 0
            while i < last and j < stop:
                if query_item[i] == target_item[j] and abs(query_time[i] - target_time[j]) < tolerance:
                    last_match_attempt[query_item[i]] = attempt
                    i, j, equal_count = i + 1, j + 1, equal_count + 1
                    continue
                # A repeated item may be a cart or checkout row that the other export merged into a purchase.
                skip_query = last_match_attempt[query_item[i]] == attempt
                skip_target = last_match_attempt[target_item[j]] == attempt
                if skip_query and (not skip_target or query_time[i] <= target_time[j]):
                    i += 1
                elif skip_target:
                    j += 1
                elif _has_tie(targets, j, anchor, stop, query_item[i], query_time[i], tolerance) and _has_tie(
                    queries, i, first, last, target_item[j], target_time[j], tolerance
                ):
                    i, j, equal_count = i + 1, j + 1, equal_count + 1
                else:
                    break
            if i < last and j < stop:
                continue
            aligned_stop = j
            while i < last and last_match_attempt[query_item[i]] == attempt:
                if query_time[i] + tolerance > merge_before[0]:
                    break
                i += 1
            while j < stop and last_match_attempt[target_item[j]] == attempt:
                if target_time[j] + tolerance > merge_before[1]:
                    break
                j += 1
            score = 4 * equal_count + 2 * (anchor == base) + (i == last)
            if score > best_score:
                best_score, best_start, best_stop = score, anchor, aligned_stop
                result[0, query], result[1, query], result[2, query] = target, anchor - base, j - base
                result[3, query], result[4, query] = i - first, equal_count
        is_aligned[best_start:best_stop] = True


@compiled
def _has_tie(
    sessions: _ArrayQuadruple, event: int, start: int, stop: int, item: int, time: int, tolerance: int
) -> bool:
    """Return whether an event near `event`, within [start, stop), has `item` at `time`."""
    for other in range(max(start, event - _MAX_TIE_DISTANCE), min(stop, event + _MAX_TIE_DISTANCE)):
        if sessions[1][other] == item and abs(sessions[2][other] - time) < tolerance:
            return True
    return False
