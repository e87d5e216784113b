"""Examples, the time split, and the defaults inferred from the data."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import append_lines, build_sessions, edit_csv, read_csv, to_item_lists

from sessionrank.data.examples import Examples
from sessionrank.data.split import split_by_time
from sessionrank.data.time import DAY
from sessionrank.readers.dressipi import DressipiDirectory


def list_examples(examples):
    return list(
        zip(to_item_lists(examples.build_session_batch().sessions), examples.labels.tolist(), strict=True)
    )


def test_click_and_purchase_examples():
    sessions = replace(
        build_sessions([1, 2, 1, 3], [4], [2, 5]), event_types=np.array([0, 0, 0, 1, 0, 0, 1], np.uint8)
    )
    assert list_examples(Examples.from_sessions(sessions, "purchase")) == [([1, 2, 1], 3), ([2], 5)]
    assert list_examples(Examples.from_sessions(sessions, "click")) == [
        ([1], 2),
        ([1, 2], 1),
        ([1, 2, 1], 3),
        ([2], 5),
    ]
    assert list_examples(Examples.from_sessions(sessions, "click", repeats=False)) == [
        ([1], 2),
        ([1, 2, 1], 3),
        ([2], 5),
    ]


def test_hidden_examples_mask_one_event():
    sessions = replace(
        build_sessions([1, 2, 1, 3], [4, 4], [5]), event_types=np.array([0, 0, 0, 1, 0, 0, 0], np.uint8)
    )
    masked, repeating = (Examples.from_sessions(sessions, "hidden", repeats) for repeats in (False, True))
    assert list_examples(masked) == [([2, 3], 1), ([1, 1, 3], 2), ([1, 2, 1], 3)]
    assert (
        masked.build_session_batch().mask_positions.tolist(),
        masked.build_session_batch().target_event_types.tolist(),
    ) == ([0, 1, 3], [0, 0, 1])
    assert list_examples(repeating) == [([2, 1, 3], 1), ([1, 1, 3], 2), ([1, 2, 3], 1), ([1, 2, 1], 3)]
    assert repeating.build_session_batch().mask_positions.tolist() == [0, 1, 2, 3]


def test_holdout_ranks_all_items_without_candidates(data):
    assert len(split_by_time(replace(data, candidates=None))[1].candidates) == len(data.catalogue.items)


def test_recency_weights_are_linear():
    sessions = replace(build_sessions([1, 2], [1, 2], [1, 2]), timestamps=np.array([0, 100, 0, 125, 0, 200]))
    assert Examples.from_sessions(sessions, "click").weight_by_recency(200).weights.tolist() == [
        0.5,
        0.625,
        1,
    ]


def test_truncation_keeps_at_least_half(data):
    examples = Examples.from_sessions(data.sessions, "purchase")
    length_ratios = examples.truncate_inputs(np.random.default_rng(0)).input_lengths / examples.input_lengths
    assert (length_ratios.min() >= 0.5, length_ratios.max(), length_ratios.mean() < 0.95) == (True, 1, True)


def test_holdout_follows_training_data(data):
    train_data, holdout = split_by_time(replace(data, truncate_sessions=False))
    holdout_sessions = to_item_lists(data.sessions)[len(train_data.sessions) :]
    assert len(holdout_sessions) == 600
    assert train_data.sessions.timestamps.max() < data.sessions.end_time[len(train_data.sessions) :].min()
    assert to_item_lists(holdout.inputs) == [events[:-1] for events in holdout_sessions]
    assert holdout.labels.tolist() == [events[-1] for events in holdout_sessions]
    assert set(holdout.candidates) == set(holdout.labels)
    assert len(split_by_time(data)[1].inputs.item_indices) < len(holdout.inputs.item_indices)


def test_holdout_is_capped_at_30_days(data):
    sessions = data.sessions.take(np.arange(40_000) % len(data.sessions))
    long_history = replace(
        data, sessions=replace(sessions, timestamps=sessions.session_indices.astype(np.int64) * DAY // 100)
    )
    train_data, _ = split_by_time(long_history)
    assert round((long_history.end_time - train_data.sessions.timestamps.max()) / DAY) == 30


def test_small_dataset_has_no_holdout(data):
    assert split_by_time(data.take_oldest(5))[1] is None


def test_truncation_requires_longer_training_sessions(dressipi_copy, data):
    assert data.truncate_sessions
    full_sessions = read_csv(dressipi_copy / "train_sessions.csv")
    full_sessions["session_id"] = "test-" + full_sessions["session_id"]
    for split in ("leaderboard", "final"):
        edit_csv(dressipi_copy / f"test_{split}_sessions.csv", lambda _: full_sessions)
    assert not DressipiDirectory(dressipi_copy).read_training_data().truncate_sessions


@pytest.mark.parametrize("year", [2022, 2121])
def test_timestamp_outliers_do_not_move_end_time(dressipi_copy, data, year):
    append_lines(
        dressipi_copy / "train_sessions.csv",
        *(f"typo{index},1,{year}-05-{index + 1:02}" for index in range(30)),
    )
    with_outliers = DressipiDirectory(dressipi_copy).read_training_data()
    assert (with_outliers.end_time, with_outliers.find_window_start(5)) == (
        data.end_time,
        data.find_window_start(5),
    )
    assert "long after the rest" in "".join(with_outliers.notes)


def test_purchase_input_ends_at_last_view():
    sessions = replace(
        build_sessions([1, 2, 3, 4, 5], [6, 7]), event_types=np.array([0, 1, 1, 0, 1, 1, 1], np.uint8)
    )
    assert list_examples(Examples.from_sessions(sessions, "purchase")) == [
        ([1], 2),
        ([1], 3),
        ([1, 2, 3, 4], 5),
    ]


@pytest.mark.parametrize(("repeat_count", "is_masked"), [(20, True), (200, False)])
def test_masking_tolerates_rare_repeats(data, repeat_count, is_masked):
    item_indices = data.sessions.item_indices.copy()
    item_indices[data.sessions.offsets[1 : repeat_count + 1] - 1] = item_indices[
        data.sessions.offsets[:repeat_count]
    ]
    assert (
        replace(data, sessions=replace(data.sessions, item_indices=item_indices)).has_repeat_labels
        != is_masked
    )


def test_sparse_sessions_are_not_timestamp_outliers(data):
    sessions = data.take_oldest(40).sessions
    sparse_data = replace(
        data, sessions=replace(sessions, timestamps=sessions.session_indices.astype(np.int64) * 10 * DAY)
    )
    assert sparse_data.end_time == 390 * DAY
