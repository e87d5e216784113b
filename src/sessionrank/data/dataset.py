"""The output of every reader: training sessions and their catalogue, without test sessions."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.limits import (
    MAX_SESSION_EVENTS,
    check_sizes,
    compute_max_session_length,
    describe_long_sessions,
)
from sessionrank.data.sessions import PURCHASE, Sessions
from sessionrank.data.time import DAY, format_day
from sessionrank.errors import ConfigError

# Tolerances, so that a few outliers do not change a default that is derived from the data.
_MAX_REPEAT_SHARE = 0.01  # the maximum share of repeated labels under masking
_MAX_OUTLIER_SHARE = 0.05  # the maximum share of misdated sessions
_MIN_OUTLIER_GAP = 7 * DAY

_GAP_SAMPLE_SIZE = 10_000  # in sessions

Task = Literal["purchase", "click"]


@dataclass(frozen=True)
class Dataset:
    catalogue: Catalogue
    sessions: Sessions  # none is empty; ordered by the time of their last event
    session_ids: pa.Array  # of those sessions
    candidates: np.ndarray | None = None  # the items that may be recommended; None allows all
    truncate_sessions: bool = False  # training sessions are clearly longer than the ones to be predicted
    notes: list[str] = field(default_factory=list)  # warnings about dropped or missing input
    task: Task = "purchase"  # the prediction target
    min_prefix_length: int = 1  # the minimum prefix length of a validation example
    has_timestamps: bool = True  # if False, timestamps are synthetic and encode only the order
    new_session_mask: np.ndarray | None = None  # in incremental training: a mask of the new sessions
    end_time_override: int | None = None  # in incremental training: overrides `end_time`
    source_schema: dict[str, Any] = field(default_factory=dict)  # of a log: its "columns" and its "options"
    has_purchase_list: bool = False  # `candidates` are the test period's purchases, not a stock list

    def __post_init__(self) -> None:
        hint = "Remove it: it is likely a crawler, or a placeholder id of anonymous visitors."
        check_sizes(
            self.sessions.offsets,
            MAX_SESSION_EVENTS,
            lambda index: f"Session '{self.session_ids[index]}'",
            "events",
            hint,
        )

    def drop_long_sessions(self) -> Dataset:
        """Drop the sessions that are outliers in length, and count them in `notes`."""
        lengths = self.sessions.lengths
        if lengths.max() <= (max_length := compute_max_session_length(lengths)):
            return self
        note = describe_long_sessions(lengths, max_length, self.session_ids)
        return replace(self.take(np.flatnonzero(lengths <= max_length)), notes=[*self.notes, note])

    def flag_timestamp_outliers(self) -> Dataset:
        outlier_count = int((self.sessions.end_time > self.end_time).sum())
        note = (
            f"sessions dated long after the rest, taken as of {format_day(self.end_time)}: {outlier_count:,}"
        )
        return replace(self, notes=[*self.notes, note]) if outlier_count else self

    @cached_property
    def end_time(self) -> int:
        """The end time of training. A few sessions after a long gap, such as mistyped years, are ignored:
        otherwise every window of recent days would contain only those.
        """
        if self.end_time_override is not None:
            return self.end_time_override
        end_time = self.sessions.end_time
        interquartile_times = end_time[len(end_time) // 4 : len(end_time) * 3 // 4 + 1]
        mean_gap = (interquartile_times[-1] - interquartile_times[0]) / len(interquartile_times)
        latest_times = end_time[-2 - int(_MAX_OUTLIER_SHARE * len(end_time)) :]
        gaps = np.flatnonzero(np.diff(latest_times) > max(_MIN_OUTLIER_GAP, 20 * mean_gap))
        return int(latest_times[gaps[0] if gaps.size else -1])

    @cached_property
    def has_repeat_labels(self) -> bool:
        """Whether a label can be an item viewed earlier in its session. If not, viewed items are masked."""
        events = self.sessions
        labels = events.event_types == PURCHASE if self.task == "purchase" else events.positions > 0
        return bool(events.compute_repeat_mask()[labels].sum() > _MAX_REPEAT_SHARE * labels.sum())

    @cached_property
    def median_view_interval(self) -> int:
        """The median time from one view to the next, in recent sessions."""
        views = self.sessions.slice(max(len(self.sessions) - _GAP_SAMPLE_SIZE, 0)).select_views()
        gaps = np.diff(views.timestamps)[views.positions[1:] > 0]
        return int(np.median(gaps)) if len(gaps) else 0

    def find_window_start(self, days: float | None) -> int:
        """Return the index of the first session that ended in the last `days` of training."""
        return 0 if days is None else int(np.searchsorted(self.sessions.end_time, self.end_time - days * DAY))

    def take_oldest(self, session_count: int) -> Dataset:
        """Return the dataset of the oldest `session_count` sessions."""
        return replace(
            self, sessions=self.sessions.slice(0, session_count), session_ids=self.session_ids[:session_count]
        )

    def apply_filters(self, min_item_event_count: int, min_session_length: int) -> Dataset:
        """Drop items below `min_item_event_count`, then sessions below `min_session_length`."""
        if min_item_event_count == min_session_length == 1:
            return self
        filtered = self.sessions.filter_events(
            np.bincount(self.sessions.item_indices)[self.sessions.item_indices] >= min_item_event_count
        )
        rows = np.flatnonzero(filtered.lengths >= min_session_length)
        if not len(rows):
            raise ConfigError("The filters leave no session. Lower 'fewest_events' or 'shortest_session'.")
        rows = rows[np.argsort(filtered.take(rows).end_time, kind="stable")]
        return replace(self, sessions=filtered).take(rows)

    def take(self, rows: np.ndarray) -> Dataset:
        new_session_mask = None if self.new_session_mask is None else self.new_session_mask[rows]
        return replace(
            self,
            sessions=self.sessions.take(rows),
            session_ids=self.session_ids.take(rows),
            new_session_mask=new_session_mask,
        )

    def format_period(self, times: np.ndarray) -> str:
        return f"{format_day(times.min())} to {format_day(times.max())}" if self.has_timestamps else "undated"
