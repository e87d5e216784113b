"""Incremental training counts each event once, for any overlap between exports."""

import numpy as np
import pandas as pd
import pytest

from sessionrank import EventLog
from sessionrank.data.incremental import merge_datasets, truncate_history
from sessionrank.data.sessions import PURCHASE

START = pd.Timestamp("2024-03-01")


def generate_events(seed, mean_interval_seconds, session_count=400, item_count=300):
    rng = np.random.default_rng(seed)
    session = np.repeat(np.arange(session_count), rng.integers(1, 12, session_count))
    elapsed = pd.Series(rng.exponential(mean_interval_seconds, len(session)) + 0.01).groupby(session).cumsum()
    seconds = rng.uniform(0, 5 * 86_400, session_count)[session] + elapsed
    time = START + pd.to_timedelta(seconds, "s").dt.floor("ms")
    items = rng.integers(item_count, size=len(session))
    return pd.DataFrame({"session_id": session, "item_id": items, "time": time})


def merge_exports(exports, **options):
    data = EventLog(exports[0], **options).read_training_data()
    for export in exports[1:]:
        later_export = EventLog(export, **options).with_saved_schema(data).read_training_data()
        data = merge_datasets(truncate_history(data), later_export, "export")
    return data


def list_sessions(data):
    items = np.array(data.catalogue.items.ids.to_pylist())[data.sessions.item_indices]
    return sorted(session.tolist() for session in np.split(items, data.sessions.offsets[1:-1]))


def round_times(events, method, unit):
    return events.assign(time=getattr(events["time"].dt, method)(unit))


@pytest.mark.parametrize("is_coarse_first", [False, True])
@pytest.mark.parametrize("method", ["floor", "round"])
@pytest.mark.parametrize("unit", ["s", "min", "h", "D"])
def test_time_precision_adds_no_session(unit, method, is_coarse_first):
    events = generate_events(0, 30)
    exports = [events, round_times(events, method, unit)]
    data = merge_exports(exports[::-1] if is_coarse_first else exports)
    assert len(data.sessions) == 400
    assert not data.new_session_mask.any()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("window_days", [2, 100])
@pytest.mark.parametrize("units", [["ms"] * 5, ["ms", "s", "ms", "min", "s"]])
def test_long_lived_sessions_over_daily_exports_equal_one_export(seed, window_days, units):
    events = generate_events(seed, 6000)
    events = events[events["time"] < START + pd.Timedelta(days=5)]
    day = (events["time"] - START).dt.days
    exports = [
        round_times(events[day.between(last_day - window_days + 1, last_day)], "floor", unit)
        for last_day, unit in enumerate(units)
    ]
    assert list_sessions(merge_exports(exports)) == list_sessions(merge_exports([events]))


def test_extended_sessions_match_at_day_resolution():
    events = round_times(generate_events(0, 20_000), "floor", "D")
    exports = [events[events["time"] <= START + pd.Timedelta(days=last_day)] for last_day in (1, 2, 3, 100)]
    data, expected = merge_exports(exports), merge_exports([events])
    assert (len(data.sessions), len(data.sessions.item_indices)) == (400, len(expected.sessions.item_indices))


def test_older_or_repeated_export_adds_no_events():
    events = generate_events(0, 6000)
    day = (events["time"] - START).dt.days
    fragments = [events[day == index] for index in range(day.max() + 1)]
    for exports in [events, events[day < 3]], [events, events[day == 2]], [*fragments[:5], events[day < 5]]:
        data = merge_exports(exports)
        assert not data.new_session_mask.any()
        assert len(data.sessions.item_indices) == len(merge_exports(exports[:-1]).sessions.item_indices)


@pytest.mark.parametrize("unit", ["ms", "D"])
def test_distinct_sessions_in_same_period_are_not_merged(unit):
    exports = [round_times(generate_events(seed, 30, item_count=50), "floor", unit) for seed in (0, 1)]
    assert len(merge_exports(exports).sessions) == 800


def test_cart_row_that_becomes_a_purchase_replaces_its_session():
    rows = [("a", "view"), ("b", "add_to_cart"), ("c", "view"), ("b", "checkout")]
    earlier_export = pd.DataFrame([("x", "view"), ("y", "purchase"), *rows], columns=["item_id", "event"])
    earlier_export = earlier_export.assign(
        session_id=[1, 1, 2, 2, 2, 2], time=START + pd.to_timedelta(np.arange(6) * 7, "s")
    )
    later_export = earlier_export[:-1].replace({"event": {"add_to_cart": "purchase"}})
    next_day = earlier_export[:2].assign(session_id=3, time=earlier_export["time"][:2] + pd.Timedelta(days=1))
    for export in later_export, pd.concat([later_export, next_day]):
        data = merge_exports([earlier_export, export], task="purchase")
        assert list_sessions(data) == list_sessions(merge_exports([export], task="purchase"))
        assert (data.sessions.event_types == PURCHASE).sum() == export["session_id"].nunique()


def test_undated_cumulative_exports_equal_last_export():
    events = generate_events(0, 20_000).sort_values("time").drop(columns="time")
    exports = [events[: len(events) * quarter // 4] for quarter in range(1, 5)]
    assert list_sessions(merge_exports(exports)) == list_sessions(merge_exports([events]))


@pytest.mark.parametrize("task", ["purchase", "click"])
def test_funnels_that_span_daily_exports_equal_one_export(task):
    views = generate_events(0, 6000).assign(event="view")
    selected = views.groupby("session_id").sample(random_state=0)
    steps = {"add_to_cart": 0.1, "checkout": 5, "purchase": 9}
    funnels = [
        selected.assign(event=event, time=selected["time"] + pd.Timedelta(hours=hours))
        for event, hours in steps.items()
    ]
    events = pd.concat([views, *funnels]).sort_values("time")
    exports = [events[events["time"] < START + pd.Timedelta(days=days)] for days in (1, 2, 3, 4, 100)]
    actual, expected = (merge_exports(logs, task=task) for logs in (exports, [events]))
    assert len(actual.sessions) == 400
    assert (actual.sessions.event_types == PURCHASE).sum() == (
        expected.sessions.event_types == PURCHASE
    ).sum()
    assert list_sessions(actual) == list_sessions(expected)
