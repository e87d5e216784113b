"""Event features: their values, bins and export, and absence of leakage from later events."""

from dataclasses import replace

import numpy as np
import pandas as pd
from helpers import append_lines, edit_csv, read_csv

from sessionrank.config.feature_sets import FeatureSet
from sessionrank.data.sessions import PURCHASE, VIEW
from sessionrank.data.time import DAY, compute_calendar_fields
from sessionrank.features.derived import DerivedFeatures
from sessionrank.workflows import export_features as export_workflow

FEATURE_NAMES = ["popularity", "purchases", "age", "minutes-to-last", "minutes-from-first"]


def fit_features(data, **overrides):
    derived = DerivedFeatures(FeatureSet(**{"derived": FEATURE_NAMES} | overrides))
    derived.fit(data)
    return derived


def test_values_count_only_events_before_session(data):
    events, sample = data.sessions, data.sessions.take(np.arange(0, len(data.sessions), 97)).select_views()
    expected = []
    for row, item, time in zip(sample.session_indices, sample.item_indices, sample.timestamps, strict=True):
        start, end = sample.start_time[row], sample.end_time[row]
        before = (events.item_indices == item) & (events.timestamps < start)
        counts = [(events.event_types[before] == event_type).sum() for event_type in (VIEW, PURCHASE)]
        age = (start - events.timestamps[before].min(initial=start)) / DAY
        expected.append([*counts, age, (end - time) / 60_000, (time - start) / 60_000])
    np.testing.assert_allclose(fit_features(data).compute_values(sample, point_in_time=True), expected)


def test_future_events_do_not_change_earlier_rows(cli, dressipi_copy, tmp_path):
    def export_views():
        assert cli("features", "--data", dressipi_copy, "--out", tmp_path)[0] == 0
        return read_csv(tmp_path / "feature_views.csv")

    before, cutoff_time = export_views(), "2021-05-24 12:00"
    for name in ("train_sessions.csv", "train_purchases.csv"):
        edit_csv(
            dressipi_copy / name,
            lambda rows: rows.assign(
                item_id=rows["item_id"].mask(rows["date"] > cutoff_time, rows["item_id"][0])
            ),
        )
    append_lines(
        dressipi_copy / "train_sessions.csv", *(f"new,1,2021-05-30 {hour:02}:00:00" for hour in range(24))
    )
    after = export_views()

    def select_sessions(table, is_before_cutoff):
        return table[(table.groupby("session_id")["date"].transform("max") < cutoff_time) == is_before_cutoff]

    assert len(select_sessions(before, True)) > 5000
    pd.testing.assert_frame_equal(select_sessions(after, True), select_sessions(before, True))
    assert (
        select_sessions(after, False)["popularity-bin"].tolist()
        != select_sessions(before, False)["popularity-bin"].tolist()
    )


def test_quantile_bins_are_balanced_and_fixed_bins_are_right_closed(data):
    late_sessions = data.sessions.slice(3000).select_views()
    bin_fractions = np.bincount(
        fit_features(data).compute_bins(late_sessions, point_in_time=True)[:, 0]
    ) / len(late_sessions.item_indices)
    assert 0.1 < bin_fractions.min() < bin_fractions.max() < 0.4

    derived = fit_features(data, derived=["popularity"], edges={"popularity": [1, 15, 111]})
    expected = pd.cut(
        derived.compute_values(late_sessions, True)[:, 0], [-1, 1, 15, 111, np.inf], labels=False
    )
    assert derived.compute_bins(late_sessions, True)[:, 0].tolist() == expected.tolist()


def test_inference_uses_counts_at_end_of_training(data):
    derived, sessions = fit_features(data), data.sessions.slice(0, 50)
    sessions_at_end = replace(sessions, timestamps=np.full(len(sessions.timestamps), data.end_time + 1))
    np.testing.assert_allclose(
        derived.compute_values(sessions_at_end, False),
        derived.compute_values(sessions_at_end, True),
        atol=1e-6,
    )


def test_features_command_omits_excluded_categories(cli, dressipi_directory, tmp_path):
    status, stdout, _ = cli(
        "features", "--data", dressipi_directory, "--out", tmp_path, "--features", "published-v3"
    )
    attributes = read_csv(dressipi_directory / "item_features.csv")
    actual = read_csv(tmp_path / "feature_attributes.csv")
    assert (status, "71 of 73" in stdout, "1, 15, 111, 313" in stdout) == (0, True, True)
    expected = attributes[~attributes["feature_category_id"].isin(["29", "44"])]
    assert sorted(actual.to_numpy().tolist()) == sorted(expected.to_numpy().tolist())


def test_calendar_fields_match_pandas():
    times = pd.to_datetime(np.random.default_rng(0).integers(2 * 10**12, size=200), unit="ms")
    expected = np.stack([times.month - 1, times.day - 1, times.day_of_week, times.hour], axis=1)
    assert compute_calendar_fields(times.as_unit("ms").asi8).tolist() == expected.tolist()


def test_export_is_independent_of_batch_size(data, tmp_path, monkeypatch):
    unbatched_summary = export_workflow.export_features(
        FeatureSet(derived=FEATURE_NAMES), data, tmp_path / "unbatched"
    )
    monkeypatch.setattr(export_workflow, "_BATCH_SIZE", 5000)
    batched_summary = export_workflow.export_features(
        FeatureSet(derived=FEATURE_NAMES), data, tmp_path / "batched"
    )
    assert list(batched_summary.values()) == list(unbatched_summary.values())
    assert len(data.sessions.item_indices) > 10_000
    contents = [
        {path.name: path.read_bytes() for path in directory.iterdir()} for directory in tmp_path.iterdir()
    ]
    assert contents[0] == contents[1]


def test_export_omits_sessions_without_views(data, tmp_path, monkeypatch):
    events = data.sessions
    is_purchase_only = (np.arange(len(events)) % 2 == 1) | (np.arange(len(events)) > len(events) - 600)
    sessions = events.filter_events(
        (events.event_types == PURCHASE) | ~is_purchase_only[events.session_indices]
    )
    monkeypatch.setattr(export_workflow, "_BATCH_SIZE", 500)
    export_workflow.export_features(
        FeatureSet(derived=FEATURE_NAMES), replace(data, sessions=sessions), tmp_path
    )
    rows = pd.read_csv(tmp_path / export_workflow.VIEWS_FILE, dtype={"session_id": str})
    rows["date"] = pd.to_datetime(rows["date"], format="ISO8601")
    assert rows["session_id"].unique().tolist() == data.session_ids.filter(~is_purchase_only).to_pylist()
    time_to_last = rows.groupby("session_id")["date"].transform("max") - rows["date"]
    np.testing.assert_allclose(rows["minutes-to-last"], time_to_last.dt.total_seconds() / 60)
