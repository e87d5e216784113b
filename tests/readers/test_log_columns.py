"""Column roles, time formats, in-log attributes and the `check` summary."""

import json

import numpy as np
import pandas as pd
import pytest

import sessionrank
from sessionrank import EventLog, InputError
from sessionrank.data.split import split_by_time
from sessionrank.readers.dressipi import DressipiDirectory
from sessionrank.reports.data_check import format_data_summary, summarize_data

START = 1_622_552_400  # 2021-06-01 13:00:00 UTC


def build_log(**columns):
    rows = {"session_id": [1, 1, 1, 2, 2, 2], "item_id": list("abcbca"), "time": START + 7 * np.arange(6)}
    return pd.DataFrame(rows).assign(**columns)


def list_sessions(log, **options):
    data = EventLog(log, **options).read_training_data()
    items = np.array(data.catalogue.items.ids.to_pylist())[data.sessions.item_indices]
    return ["".join(session) for session in np.split(items, data.sessions.offsets[1:-1])]


@pytest.mark.parametrize(
    "text",
    [
        "2021-06-01 14:00:00 BST",
        "2021-06-01 06:00:00 PDT",
        "2021-06-01 15:00:00 CEST",
        "2021-06-01 18:30:00 IST",
        "2021-06-01 07:00:00 -0600",
        "2021-06-01 15:00:00 +0200 CEST",
        "2021-06-01 15:00:00 GMT+2",
        "2021-06-01 14:00:00 Europe/London",
        "2021-06-01 13:00:00 UTC",
        "2021-06-01 01:00:00 PM",
        "2021-06-01 9:00 AM EDT",
        "2021-06-01 13",
        "2021/06/01 13:00",
        "Tue, 01 Jun 2021 13:00:00 GMT",
    ],
)
def test_time_formats(text):
    assert set(EventLog(build_log(time=text)).read_training_data().sessions.timestamps) == {1000 * START}


def test_unknown_time_zone_is_rejected():
    with pytest.raises(InputError, match=r"row 1.*time zone"):
        EventLog(build_log(time="2021-06-01 13:00:00 AST")).read_training_data()


@pytest.mark.parametrize("month", [6, 6.0, "Jun"])
def test_date_parts_and_order_column(month):
    log = build_log(year=2021, month=month, day=[2, 2, 2, 1, 1, 1], order=[3, 1, 2, 1, 3, 2])
    log = log.drop(columns="time")
    assert list_sessions(log) == ["bac", "bca"]
    assert summarize_data(EventLog(log))["start_time"] == "2021-06-01T00:00:00Z"


def test_order_column_replaces_missing_times():
    assert list_sessions(build_log(order=[3, 1, 2, 1, 3, 2]).drop(columns="time")) == ["bca", "bac"]


@pytest.mark.parametrize("values", [926_485_219 + np.arange(6), "6/1/21 13:00", "Jun 1, 2021"])
def test_unrecognized_time_column_suggests_option(values):
    with pytest.raises(InputError, match="--read time=clickTime"):
        EventLog(build_log(clickTime=values).drop(columns="time")).read_training_data()


@pytest.mark.parametrize(
    ("valid", "placeholder"), [(START, 0), ("2021-06-01 13:00:00", "0000-00-00 00:00:00")]
)
def test_placeholder_time_is_dropped_and_counted(valid, placeholder):
    summary = summarize_data(EventLog(build_log(time=[valid] * 5 + [placeholder])))
    assert (summary["event_count"], summary["dropped_rows"]) == (5, {"placeholder_time": 1})


def test_step_zero_is_not_a_placeholder():
    assert list_sessions(build_log(time=[0, 1, 2, 0, 1, 2])) == ["abc", "bca"]


def test_coded_event_column_suggests_options():
    log = build_log(type=[0, 0, 2, 0, 0, 2])
    with pytest.raises(InputError, match="--read event=type with --read purchase=VALUE"):
        EventLog(log).read_training_data()
    assert summarize_data(EventLog(log, event="type", purchase=2))["purchase_count"] == 2


@pytest.mark.parametrize(
    "columns",
    [
        {"event_type": "event_product", "product_action": ["detail", "add", "purchase"] * 2},
        {"event_type": "pageview", "product_action": ["detail", "detail", "purchase"] * 2},
        {"type": ["clicks", "carts", "orders"] * 2},
    ],
)
def test_event_column_is_detected_by_its_values(columns):
    assert summarize_data(EventLog(build_log(**columns)))["purchase_count"] == 2


def test_product_type_and_device_type_are_not_event_columns():
    log = build_log(type=list("122221"), device_type=list("111222"))
    assert list_sessions(log) == ["abc", "bca"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"user_pseudo_id": list("xxxyyy")}, ["abc", "bca"]),
        ({"user_id": list("xyxyxy")}, ["acc", "bba"]),
        ({"user_id": ["", "", "x", "x", "x", "x"]}, ["abcbca"]),
        ({"user_id": ["guest"] * 3 + ["x"] * 3}, ["abcbca"]),
        ({"user_pseudo_id": "x", "user_id": list("yyyzzz")}, ["abcbca"]),
    ],
)
def test_shared_session_id_is_split_by_visitor_but_not_by_login(columns, expected):
    assert list_sessions(build_log(session_id=START, **columns)) == expected


def test_single_day_validates_on_last_sessions_of_the_file(event_log_frames):
    data = EventLog(event_log_frames[0].assign(date="2021-06-01")).read_training_data()
    train_data, holdout = split_by_time(data)
    expected = event_log_frames[0]["session_id"].drop_duplicates(keep="last")[-300:]
    assert data.session_ids[len(train_data.sessions) :].to_pylist() == expected.tolist()
    assert len(holdout.labels) == 300


def test_attributes_in_the_log_are_used_by_default(event_log_frames, tmp_path):
    events, items = event_log_frames
    log = events.merge(items[["item_id", "brand", "price"]]).assign(user_id="u" + events["session_id"])
    log.to_csv(path := tmp_path / "events.csv", index=False)
    for source in EventLog(log), EventLog(log, log), EventLog(path, str(path)):
        assert sorted(source.read_training_data().catalogue.categories.ids.to_pylist()) == ["brand", "price"]
    assert summarize_data(EventLog(log))["kept_attribute_columns"] == ["brand", "price"]
    assert "attribute columns kept" in format_data_summary(EventLog(log))
    model = sessionrank.train("covisitation", EventLog(log, attributes="none"))
    assert not len(model.training_data.catalogue.feature_indices)
    assert not len(
        EventLog(log).with_saved_schema(model.training_data).read_training_data().catalogue.feature_indices
    )


def test_summary_accounts_for_every_row():
    log = build_log(
        event=["view", "add_to_cart", "purchase", "view", "search", "view"], item_id=[*"abbcc", ""]
    )
    summary = json.loads(json.dumps(summarize_data(EventLog(log))))
    assert (
        summary.items()
        >= {
            "task": "click",
            "session_count": 2,
            "event_count": 4,
            "purchase_count": 1,
            "item_count": 3,
            "start_time": "2021-06-01T13:00:00Z",
            "end_time": "2021-06-01T13:00:21Z",
            "dropped_rows": {"incomplete": 1, "skipped_event_type": 1},
        }.items()
    )
    assert summarize_data(EventLog(log.drop(columns="time")))["start_time"] is None


def test_summary_of_a_dressipi_directory(dressipi_directory, data):
    summary = summarize_data(DressipiDirectory(dressipi_directory))
    assert (summary["session_count"], summary["purchase_count"]) == (4000, 4000)
    assert summary["event_count"] == len(data.sessions.item_indices)


def test_misspelled_purchase_option_is_rejected():
    log = build_log(event=["view", "view", "kauf"] * 2)
    with pytest.raises(InputError, match=r"purchase=kuaf.*no such event.*'kauf'"):
        EventLog(log, purchase="kuaf").read_training_data()


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"session_id": ["1.0"] * 3 + ["2.0"] * 2 + ["3.0"]}, ["1", "2", "3"]),
        ({"user_pseudo_id": "u", "ga_session_id": [1, 1, 1, 2, 2, 2]}, ["u.1", "u.2"]),
    ],
)
def test_skipped_rows_add_no_duplicate_session_to_prediction_input(columns, expected):
    log = build_log(event=["view", "view", "search"] * 2).drop(columns="session_id").assign(**columns)
    assert EventLog(log).read_prediction_input().session_ids.ids.to_pylist() == expected


@pytest.mark.parametrize("placeholder", ["NULL", "(not set)"])
def test_null_placeholder_is_not_an_attribute_value(event_log_frames, placeholder):
    events, items = event_log_frames
    log = events.merge(items[["item_id", "brand"]])

    def read_values(*sources):
        return set(EventLog(*sources).read_training_data().catalogue.feature_value.to_pylist())

    def clear_brands(frame):
        return frame.assign(brand=frame["brand"].where(frame.index % 3 > 0, placeholder))

    assert read_values(clear_brands(log)) == set(items["brand"])
    assert read_values(events, clear_brands(items[["item_id", "brand"]])) == set(items["brand"])
