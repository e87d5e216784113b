"""Incremental training of a model on later data."""

import numpy as np
import pandas as pd
import pytest
from helpers import train_small_model

import sessionrank
from sessionrank import EventLog, InputError
from sessionrank.data import incremental


@pytest.fixture(scope="module")
def split_logs(event_log_frames):
    """The earlier and the later events."""
    start = event_log_frames[0].groupby("session_id")["date"].transform("min")
    return event_log_frames[0][start < "2021-05-30"], event_log_frames[0][start >= "2021-05-30"]


@pytest.fixture(scope="module")
def base_model(split_logs, event_log_frames):
    return train_small_model("sihg4sr-v3-enhanced", EventLog(split_logs[0], event_log_frames[1]))


def get_scores(model, viewed):
    return model.recommend(viewed, top=1000).set_index("item_id")["score"].sort_index()


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_incremental_counts_equal_full_retraining(split_logs, has_timestamps):
    earlier_events, later_events = (
        rows if has_timestamps else rows.drop(columns="date") for rows in split_logs
    )
    full_log = pd.concat([earlier_events, later_events])
    start, viewed = sessionrank.train("covisitation", earlier_events), later_events["item_id"][-3:]
    expected = get_scores(sessionrank.train("covisitation", full_log), viewed)
    overlapping = full_log[full_log["session_id"].isin(full_log["session_id"].unique()[1000:])]
    for rows in later_events, full_log, overlapping:
        pd.testing.assert_series_equal(
            get_scores(sessionrank.train("covisitation", rows, start=start), viewed), expected
        )


@pytest.mark.slow
def test_embeddings_are_remapped_by_feature_name(base_model, split_logs, event_log_frames):
    """A new category and a new value sort before the old ones, so that every row index changes."""
    items = event_log_frames[1]
    new_items = pd.DataFrame({"item_id": ["a", "b"], "brand": "0", "a": "x"})
    later_events = pd.DataFrame({"session_id": "s", "item_id": ["a", "b"], "date": "2021-05-29"})
    zero_epochs = {"stages.clicks.epochs": 0, "stages.purchases.epochs": 0}
    log = EventLog(later_events, pd.concat([new_items, items[::-1]]).fillna(""))
    updated_model = sessionrank.train("sihg4sr-v3-enhanced", log, start=base_model, settings=zero_epochs)
    assert len(updated_model.catalogue.features) == len(base_model.catalogue.features) + 2
    before, after = (
        get_scores(model, items["item_id"][:3])[items["item_id"][3:]] for model in (base_model, updated_model)
    )
    np.testing.assert_allclose(after / after.sum(), before / before.sum(), rtol=1e-3)


@pytest.mark.slow
def test_warm_start_learns_new_items_without_forgetting(cli, split_logs, event_log_frames, tmp_path):
    earlier_events, later_events = split_logs
    train_small_model("fast", EventLog(earlier_events, event_log_frames[1])).save(
        model_directory := tmp_path / "model"
    )
    before = sessionrank.load(model_directory)
    # Each new item has a distinct label, so no ranking by popularity has both labels first.
    labels = {"new-a": "label-a", "new-b": "label-b"}
    new_events = pd.DataFrame(
        {
            "session_id": np.repeat(np.arange(600), 2),
            "item_id": np.ravel(list(labels.items()) * 300),
            "event": ["view", "purchase"] * 600,
            "date": ["2021-05-30 00:00", "2021-05-30 00:01"] * 600,
        }
    )
    new_events.to_csv(log_path := tmp_path / "today.csv", index=False)
    assert (
        cli("train", "fast", "--data", log_path, "--from", model_directory, "--out", model_directory)[0] == 0
    )
    after = sessionrank.load(model_directory)
    for item_id, label in labels.items():
        recommendations = after.recommend([item_id])
        assert recommendations.attrs["fallback_sessions"] == 0
        assert recommendations["item_id"][0] == label
    assert {entry["run"] for entry in after.history} == {"update"}
    assert after.evaluate(later_events)["mrr@100"] > 0.85 * before.evaluate(later_events)["mrr@100"]


@pytest.mark.slow
def test_known_sessions_leave_model_unchanged(base_model, split_logs, event_log_frames, caplog):
    updated_model = sessionrank.train(
        "sihg4sr-v3-enhanced", EventLog(split_logs[0], event_log_frames[1]), start=base_model
    )
    assert "already trained on every session" in caplog.text
    viewed = event_log_frames[1]["item_id"][:3]
    pd.testing.assert_frame_equal(updated_model.recommend(viewed), base_model.recommend(viewed))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "settings", "transform", "message"),
    [
        ("vstan", {}, lambda rows: rows, "has model=sihg4sr"),
        ("sihg4sr-v3-enhanced", {"width": 64}, lambda rows: rows, "has width=32"),
        ("sihg4sr-v3-enhanced", {}, lambda rows: rows.drop(columns="date"), "has no times"),
        ("sihg4sr-v3-enhanced", {}, lambda rows: EventLog(rows, task="click"), "predicts purchases"),
    ],
)
def test_incompatible_recipe_or_data_is_rejected(
    base_model, split_logs, recipe, settings, transform, message
):
    with pytest.raises(InputError, match=message):
        sessionrank.train(recipe, transform(split_logs[1]), start=base_model, settings=settings)


def test_undated_partial_session_is_not_duplicated(event_log_frames):
    events = event_log_frames[0].drop(columns="date")
    model = sessionrank.train("covisitation", events[: events.index[events["event"] == "purchase"][1500]])
    updated_model = sessionrank.train("covisitation", events, start=model)
    assert len(updated_model.training_data.sessions) == events["session_id"].nunique()


def test_truncated_history_is_not_flagged_as_new(event_log_frames, monkeypatch):
    monkeypatch.setattr(incremental, "MAX_SAVED_EVENTS", 2000)
    data = EventLog(event_log_frames[0]).read_training_data()
    assert not incremental.merge_datasets(incremental.truncate_history(data), data, "").new_session_mask.any()


def test_end_time_advances_after_long_gap(event_log_frames, tmp_path):
    late_events = event_log_frames[0][:20].assign(date=lambda rows: rows["date"].str.replace("2021", "2022"))
    model = sessionrank.train(
        "covisitation", late_events, start=sessionrank.train("covisitation", event_log_frames[0])
    )
    model.save(tmp_path / "model")
    assert (
        sessionrank.load(tmp_path / "model").training_data.end_time
        == EventLog(late_events).read_training_data().end_time
    )
