"""Funnel rows, duplicated rows and crawlers must not change the model or its metrics."""

import numpy as np
import pandas as pd
import pytest

import sessionrank
from sessionrank import EventLog
from sessionrank.data.examples import Examples
from sessionrank.data.split import split_by_time
from sessionrank.readers.dressipi import DressipiDirectory
from sessionrank.reports.data_check import summarize_data

START = 1_622_505_600
FUNNEL_TYPES = ["add_to_wishlist", "add_to_cart", "begin_checkout", "add_payment_info"]


@pytest.fixture(scope="module")
def events(event_log_frames):
    return event_log_frames[0].assign(date=pd.to_datetime(event_log_frames[0]["date"], format="ISO8601"))


def build_log(*sessions):
    """Each session is a string of events: "a" views item a, "+a" adds it to the cart, "$a" buys it."""
    types = {"": "view", "+": "add_to_cart", "$": "purchase"}
    rows = [
        (index, token[-1], START + 1000 * index + 7 * position, types[token[:-1]])
        for index, session in enumerate(sessions)
        for position, token in enumerate(session.split())
    ]
    return pd.DataFrame(rows, columns=["session_id", "item_id", "time", "event"])


def list_examples(log, task):
    data = EventLog(log, task=task).read_training_data()
    examples, ids = (
        Examples.from_sessions(data.sessions, task),
        np.array(data.catalogue.items.ids.to_pylist()),
    )
    inputs = examples.build_session_batch().sessions
    prefixes = np.split(ids[inputs.item_indices], inputs.offsets[1:-1])
    return [
        f"{''.join(prefix)}>{label}" for prefix, label in zip(prefixes, ids[examples.labels], strict=True)
    ]


def add_funnel_rows(events, rng, types=FUNNEL_TYPES):
    """Replace 70% of the purchases with a funnel of `types` and a purchase, at one-minute intervals."""
    purchases = events[events["event"] == "purchase"].sample(frac=0.7, random_state=rng)
    steps = [
        purchases.assign(event=name, date=purchases["date"] + pd.Timedelta(minutes=index))
        for index, name in enumerate([*types, "purchase"])
    ]
    return pd.concat([events.drop(purchases.index), *steps]).sample(frac=1, random_state=rng)


def add_crawler(events, rng, length):
    dates = events["date"].max() - pd.to_timedelta(np.arange(length) + 60, unit="s")
    items = rng.choice(events["item_id"].unique(), length)
    crawler = pd.DataFrame({"session_id": "crawler", "item_id": items, "date": dates, "event": "view"})
    return pd.concat([events, crawler])


def assert_same_model(actual_log, expected_log, **options):
    actual, expected = (
        sessionrank.train("covisitation", EventLog(log, **options)) for log in (actual_log, expected_log)
    )
    assert actual.validation == expected.validation
    assert actual.training_data.has_repeat_labels == expected.training_data.has_repeat_labels
    for name, array in vars(expected.training_data.sessions).items():
        np.testing.assert_array_equal(getattr(actual.training_data.sessions, name), array)


@pytest.mark.parametrize(
    ("session", "expected"),
    [
        ("a b +c $c", ["ab>c"]),
        ("a +c b c +c d $c", ["a>c"]),
        ("a +b c +d e $d $b", ["a>b", "abc>d"]),
        ("a +b +b c +d $d", ["abc>d"]),
        ("a b +b $b", ["ab>b"]),
        ("a +b c $b $b", ["a>b", "a>b"]),
        ("a +b $b c +b $b", ["a>b", "abc>b"]),
        ("+a b $a $c", ["ab>c"]),
    ],
)
def test_purchase_input_ends_before_first_funnel_row(session, expected):
    assert list_examples(build_log(session), "purchase") == expected


def test_funnel_is_one_click_and_ends_with_its_session():
    assert list_examples(build_log("a +b +b $b", "a +c", "b d $c"), "click") == ["a>b", "a>c", "b>d", "bd>c"]


@pytest.mark.parametrize("seed", range(3))
def test_random_funnels_never_leak_the_label(seed):
    rng = np.random.default_rng(seed)
    sessions = [
        " ".join(rng.choice(["", "", "+", "$"]) + rng.choice(list("abcd")) for _ in range(8))
        for _ in range(200)
    ]
    log = build_log(*sessions)
    data = EventLog(log, task="purchase").read_training_data()
    is_same_session = np.diff(data.sessions.session_indices) == 0
    assert (np.diff(data.sessions.timestamps)[is_same_session] >= 0).all()
    assert data.sessions.event_types.sum() == (log["event"] == "purchase").sum()
    examples, ids = Examples.from_sessions(data.sessions, "purchase"), data.catalogue.items.ids.to_pylist()
    for session, end, label in zip(
        examples.session_indices, examples.input_lengths, examples.labels, strict=True
    ):
        tokens = sessions[int(data.session_ids[session].as_py())].split()
        cart, purchase = f"+{ids[label]}", f"${ids[label]}"
        if tokens.count(purchase) == 1 and cart in tokens[: tokens.index(purchase)]:
            last_input_time = data.sessions.timestamps[data.sessions.offsets[session] + end - 1] // 1000
            assert (last_input_time - START) % 1000 < 7 * tokens.index(cart)


@pytest.mark.parametrize("task", ["purchase", "click"])
@pytest.mark.parametrize("seed", range(2))
def test_model_is_invariant_to_funnel_rows(events, task, seed):
    log = add_funnel_rows(events, np.random.default_rng(seed))
    assert_same_model(log, events, task=task)
    summary = summarize_data(EventLog(log, task=task))
    assert (summary["event_count"], summary["purchase_count"]) == (len(log), 2000)


def test_funnel_type_with_unknown_name_is_inferred_and_saved(events):
    log = add_funnel_rows(events, np.random.default_rng(0), ["3"])
    codes = {"event": {"view": "1", "purchase": "4"}}
    log = log.replace(codes)
    assert_same_model(log, events.replace(codes), purchase=4)
    assert EventLog(log, purchase=4).read_training_data().source_schema["options"]["cart"] == ["3"]


def test_evaluate_and_incremental_training_ignore_funnel_rows_and_crawlers(events):
    rng = np.random.default_rng(0)
    is_early = events.groupby("session_id")["date"].transform("min") < "2021-05-29"
    model = sessionrank.train("covisitation", events[is_early])
    log = add_crawler(add_funnel_rows(events, rng), rng, 3000)
    actual, expected = (pd.json_normalize(model.evaluate(source)) for source in (log, events))
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12)  # row order changes the order of summation
    updated = sessionrank.train("covisitation", log, start=model).training_data
    assert (len(updated.sessions), len(updated.sessions.item_indices)) == (2000, len(events))


@pytest.mark.parametrize("task", ["purchase", "click"])
def test_session_exported_between_cart_and_purchase_is_learned_once(task):
    log = build_log("a b $c", "b c $a", "a d +b +b $b", "c a +d b $d")
    earlier_log = log[(log["session_id"] < 2) | (log["event"] != "purchase")]
    model = sessionrank.train("covisitation", EventLog(earlier_log, task=task))
    actual = sessionrank.train("covisitation", log, start=model).training_data.sessions
    expected = EventLog(log, task=task).read_training_data().sessions
    assert (actual.item_indices.tolist(), actual.event_types.tolist()) == (
        expected.item_indices.tolist(),
        expected.event_types.tolist(),
    )


@pytest.mark.parametrize("seed", range(3))
def test_duplicated_rows_are_dropped_and_counted(events, seed):
    copies = events.sample(frac=0.3 * (seed + 1), replace=True, random_state=seed)
    log = pd.concat([events, copies]).sample(frac=1, random_state=seed)
    assert_same_model(log, events)
    summary = summarize_data(EventLog(log))
    assert (summary["event_count"], summary["dropped_rows"]) == (len(events), {"duplicate": len(copies)})


@pytest.mark.parametrize("resolution", ["none", "D", "h", "min", "session"])
def test_identical_rows_are_kept_without_precise_times(events, resolution):
    if resolution == "none":
        log = events.drop(columns="date")
    elif resolution == "session":
        log = events.assign(date=events.groupby("session_id")["date"].transform("min"))
    else:
        log = events.assign(date=events["date"].dt.floor(resolution))
    assert log.duplicated().any()
    assert summarize_data(EventLog(log))["event_count"] == len(log)


def test_rows_that_differ_in_any_column_are_not_duplicates():
    log = build_log("a b c $d").iloc[[0, 1, 2, 3, 3]].assign(size=["", "", "", "S", "M"])
    assert summarize_data(EventLog(log))["purchase_count"] == 2


@pytest.mark.parametrize(("seed", "length"), [(0, 400), (1, 5000), (2, 100_001)])
def test_crawler_is_dropped_and_counted(events, seed, length):
    views = events[events["event"] == "view"]
    log = add_crawler(views, np.random.default_rng(seed), length)
    assert_same_model(log, views)
    summary = summarize_data(EventLog(log))
    assert (summary["event_count"], summary["dropped_rows"]) == (len(views), {"long_session": length})
    assert "'crawler'" in summary["notes"][0]


def test_crawler_is_dropped_from_a_dressipi_directory(dressipi_copy, data):
    item = data.catalogue.items.ids[0]
    with (dressipi_copy / "train_sessions.csv").open("a") as file:
        file.writelines(f"crawler,{item},2021-05-30 10:00:00.{index:03}\n" for index in range(1000))
    actual = DressipiDirectory(dressipi_copy).read_training_data()
    np.testing.assert_array_equal(actual.sessions.item_indices, data.sessions.item_indices)
    assert "crawlers" in actual.notes[-1]


def test_long_session_is_capped_in_validation(events):
    log = add_crawler(events[events["event"] == "view"], np.random.default_rng(0), 150)
    holdout = split_by_time(EventLog(log).read_training_data())[1]
    assert np.bincount(holdout.session_indices).max() == 50
    assert len(holdout.session_indices) == len(holdout.labels)
