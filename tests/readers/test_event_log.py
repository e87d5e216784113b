"""Reading an event log and its item table."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import train_small_model

import sessionrank
from sessionrank import EventLog, InputError
from sessionrank.data import limits
from sessionrank.data.sessions import PURCHASE

START = 1_622_505_600  # 2021-06-01, UTC
ROWS = [("a", "007", 0), ("a", "7", 60), ("b", "NA", 100), ("b", "007", 130), ("b", "9" * 19, 200)]
SESSIONS = [["007", "7"], ["NA", "007", "9" * 19]]


def list_session_items(data):
    items = np.array(data.catalogue.items.ids.to_pylist(), object)[data.sessions.item_indices]
    return [session.tolist() for session in np.split(items, data.sessions.offsets[1:-1])]


def get_attribute_rows(data):
    return set(zip(*(column.to_pylist() for column in data.catalogue.to_rows()), strict=True))


def build_log(**columns):
    table = pd.DataFrame(ROWS, columns=["session_id", "item_id", "time"])
    return table.assign(time=table["time"] + START).assign(**columns)


def write_text_file(tmp_path, text, name="log.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.csv", lambda rows, path: rows.to_csv(path, index=False)),
        ("log.tsv", lambda rows, path: rows.to_csv(path, index=False, sep="\t")),
        ("log.csv.gz", lambda rows, path: rows.to_csv(path, index=False, sep=";")),
        ("log.parquet", lambda rows, path: rows.to_parquet(path)),
        (
            "log.csv",
            lambda rows, path: rows.to_csv(path, index=False, header=["VisitID", "Product Id", "TS"]),
        ),
        (
            "log.csv",
            lambda rows, path: path.write_text("Export\n\n" + rows[::-1].to_csv(index=False) + ",,\n"),
        ),
    ],
)
def test_file_variants_preserve_sessions_and_ids(name, write, tmp_path):
    write(build_log(), tmp_path / name)
    data = EventLog(tmp_path / name).read_training_data()
    assert list_session_items(data) == SESSIONS
    assert data.sessions.timestamps.tolist() == [1000 * (START + second) for *_, second in ROWS]


@pytest.mark.parametrize(
    "format_values",
    [
        lambda times: {"time": times.astype("datetime64[ms]").astype("int64")},
        lambda times: {"time": times},
        lambda times: {"time": times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")},
        lambda times: {"time": (times + pd.Timedelta(hours=2)).dt.strftime("%Y-%m-%dT%H:%M:%S+02:00")},
        lambda times: {"time": times.dt.strftime("%d %b %Y %H:%M:%S")},
        lambda times: {"time": "2021-06-01", "timeframe": (times - times.dt.floor("D")).dt.seconds},
        lambda times: {"date": "2021-06-01", "time": times.dt.strftime("%H:%M:%S")},
    ],
)
def test_time_formats_give_equal_timestamps(format_values):
    data = EventLog(
        build_log(**format_values(pd.to_datetime(build_log()["time"], unit="s")))
    ).read_training_data()
    assert data.sessions.timestamps.tolist() == [1000 * (START + second) for *_, second in ROWS]


def test_undated_log_uses_row_order():
    data = EventLog(build_log().drop(columns="time")[::-1]).read_training_data()
    assert list_session_items(data) == [items[::-1] for items in SESSIONS[::-1]]
    assert not data.has_timestamps


def test_user_events_split_by_timeout_without_session_column():
    assert list_session_items(EventLog(build_log(user_id="u")).read_training_data()) == SESSIONS
    user_log = build_log(user_id="u").drop(columns="session_id")
    assert list_session_items(EventLog(user_log).read_training_data()) == [SESSIONS[0] + SESSIONS[1]]
    assert list_session_items(EventLog(user_log, gap=1).read_training_data()) == [
        ["007", "7", "NA", "007"],
        ["9" * 19],
    ]


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("session,item,sku\n1,x,p\n1,y,q\n", "item=sku", "item=sku"),
        ("session,visit id,item\n1,5,x\n1,5,y\n", "session='visit id'", "session=visit id"),
        ("session,item,date\n1,x,01/02/2021\n1,y,01/02/2021\n", "dates=day-first", "2021-02-01"),
        ("session,item,date\n1,x,01/02/2021\n1,y,01/02/2021\n", "dates=month-first", "2021-01-02"),
        ("session,item,wann\n1,x,2021-02-03\n1,y,2021-02-03\n", "time=wann", "2021-02-03"),
        ("session,item,event\n1,x,view\n1,y,kauf\n", "purchase=kauf", "'kauf' as purchase"),
        ("session,item,date\n1,x,3/1/24 13:44\n1,y,3/1/24 13:45\n", "dates=month-first", "2024-03-01"),
        (
            "user,item,date,at\n1,x,2021-02-03,1622505600\n1,y,2021-02-03,1622505601\n",
            "time=at",
            "2021-06-01",
        ),
        ("session,item,type\n1,x,click\n1,y,impression\n1,z,click\n", "event=type", "2 views"),
        (
            "session,item,date\n1,x,2021-02-04\n1,y,2021-02-04\n2,x,2021-02-03\n",
            "ties=reversed",
            "newest first",
        ),
        (
            "visit,user,item,ts\n1,a,x,1622505600\n1,a,y,1622505601\n1,b,x,1622505602\n1,c,x,1622505603\n",
            "session=none",
            "3 sessions",
        ),
        ("1,x,1622505600\n1,y,1622505601\n", "columns=session,item,time", "2021-06-01"),
    ],
)
def test_ambiguous_column_error_suggests_read_option(cli, tmp_path, text, option, expected):
    status, _, message = cli("check", write_text_file(tmp_path, text))
    assert status == 2
    assert f"--read {option}" in message
    status, output, _ = cli("check", tmp_path / "log.csv", "--read", *shlex.split(option))
    assert status == 0
    assert expected in output


@pytest.mark.parametrize("separator", ",\t")
def test_unclosed_quote_is_rejected_and_multiline_cell_is_read(tmp_path, separator):
    rows = [separator.join([str(index // 2), f"item {index}", "shirt"]) for index in range(20)]
    header = separator.join(["session", "item", "title"])
    multiline_rows = [
        header,
        *rows[:5],
        rows[5].replace("shirt", '"Best\nred, green, blue\nshirt"'),
        *rows[6:],
    ]
    assert (
        len(
            EventLog(write_text_file(tmp_path, "\n".join(multiline_rows)))
            .read_training_data()
            .sessions.item_indices
        )
        == 20
    )
    rows[5] = rows[5].replace("shirt", '"Best shirt')
    for later_title in "shirt", '24" screen':
        text = "\n".join([header, *rows[:15], rows[15].replace("shirt", later_title), *rows[16:]])
        with pytest.raises(InputError, match="row 7 opens a quote"):
            EventLog(write_text_file(tmp_path, text + "\n")).read_training_data()


def test_compact_datetime_is_not_unix_time():
    data = EventLog(build_log(time="202106010001")).read_training_data()
    assert set(data.sessions.timestamps) == {1000 * (START + 60)}


def test_ga4_session_id_is_scoped_by_device():
    rows = build_log(ga_session_id=START).rename(columns={"session_id": "user_pseudo_id"})
    assert list_session_items(EventLog(rows).read_training_data()) == SESSIONS


def test_purchase_sorts_after_tied_views():
    rows = build_log(time=START, event=["purchase", "view", "purchase", "view", "view"])
    assert list_session_items(EventLog(rows, task="purchase").read_training_data()) == [
        ["7", "007"],
        ["007", "9" * 19, "NA"],
    ]


def test_predict_reuses_saved_read_options(event_log_frames, tmp_path):
    events = event_log_frames[0].rename(columns={"item_id": "asin"})
    banners = events.groupby("session_id").tail(1).assign(event="banner", asin=events["asin"][0])
    searches = events[:1].assign(session_id="searcher", event="search", asin="")
    noisy_log = pd.concat([events, banners, searches])
    sessionrank.train("covisitation", EventLog(noisy_log, item="asin", skip="banner")).save(
        tmp_path / "model"
    )
    model = sessionrank.load(tmp_path / "model")
    lists, expected_lists = model.predict(noisy_log, top=3), model.predict(event_log_frames[0], top=3)
    pd.testing.assert_frame_equal(lists[:-3], expected_lists, check_flags=False)
    assert lists["item_id"][-3:].tolist() == model.recommend([], top=3)["item_id"].tolist()
    with pytest.raises(InputError, match="'banner' is not known"):
        model.predict(noisy_log.rename(columns={"asin": "item_id"}))


def test_item_table_joins_on_column_with_log_ids(event_log_frames):
    events, items = event_log_frames
    table = items.rename(columns={"item_id": "ID"}).assign(SKU="sku-" + items["item_id"])
    model = sessionrank.train("covisitation", EventLog(events, table))
    assert get_attribute_rows(model.training_data) == get_attribute_rows(
        EventLog(events, items).read_training_data()
    )
    extended_model = model.with_items(table[:1].assign(ID="new"))
    assert extended_model.items.ids.to_pylist() == [*model.items.ids.to_pylist(), "new"]
    assert get_attribute_rows(model.with_items(table[["ID", "price"]]).training_data) == get_attribute_rows(
        model.training_data
    )


@pytest.mark.parametrize("format_values", ["${:,}".format, lambda price: f"{price:,} €".replace(",", ".")])
def test_thousands_separator_preserves_price_bins(event_log_frames, format_values):
    events, items = event_log_frames[0], event_log_frames[1][["item_id"]]
    prices = 99 + 10 * np.arange(len(items))
    formatted_log, numeric_log = (
        EventLog(events, items.assign(price=values)) for values in (list(map(format_values, prices)), prices)
    )
    assert get_attribute_rows(formatted_log.read_training_data()) == get_attribute_rows(
        numeric_log.read_training_data()
    )


def test_repeated_event_options_accumulate(cli, tmp_path):
    log = write_text_file(tmp_path, "session,item,event\n1,x,zoom\n1,y,share\n1,z,buy\n")
    output = cli("check", log, "--read", "view=zoom", "--read", "view=share")[1]
    assert "1 sessions, 3 views" in output


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (build_log(), {"item": "itm_id"}, "no such column.*item_id"),
        (build_log(), {"gaps": 3}, "unknown setting 'gaps'"),
        (build_log(), {"task": "purchase"}, "no purchase follows a view"),
        (build_log(session_id=list("abcde")), {}, "no session has two events"),
        (build_log(), {"attributes": pd.DataFrame({"item_id": ["7"], "colour": [""]})}, "no attribute"),
        (build_log(time="1.62251E+12"), {}, "rounded these times"),
        (build_log(item_id="1.23457E+18"), {}, "rounded"),
        (build_log(time=["2021-06-01"] * 4 + ["soon"]), {}, "row 5: cannot read 'soon'"),
        (build_log(), {"attributes": pd.DataFrame({"item_id": ["x"], "colour": ["red"]})}, "names no item"),
    ],
)
def test_invalid_input_error_names_cause(rows, options, message):
    with pytest.raises(InputError, match=message):
        EventLog(rows, **options).read_training_data()


def test_task_defaults_by_purchase_count(event_log_frames):
    events = event_log_frames[0]
    sparse_purchases = events[(events["event"] == "view") | (events["session_id"].astype(int) % 10 == 0)]
    tasks = [
        EventLog(events),
        EventLog(sparse_purchases),
        EventLog(sparse_purchases, task="purchase"),
        EventLog(events, task="click"),
    ]
    assert [log.read_training_data().task for log in tasks] == ["purchase", "click", "purchase", "click"]


def test_repeat_and_multiple_purchases_are_preserved():
    rows = build_log(event=["view", "view", "view", "purchase", "purchase"], item_id=list("xyzzy"))
    data = EventLog(rows, task="purchase").read_training_data()
    assert list_session_items(data) == [["x", "y"], ["z", "z", "y"]]
    assert (data.sessions.event_types == PURCHASE).tolist() == [False, False, False, True, True]
    assert data.has_repeat_labels


def test_item_table_layouts_give_equal_attributes(event_log_frames):
    events, items = event_log_frames
    wide_data = EventLog(events, items).read_training_data()
    assert get_attribute_rows(wide_data) == get_attribute_rows(
        EventLog(events, items.melt("item_id", var_name="attribute")).read_training_data()
    )
    euro_items = items.assign(price=items["price"].str.replace(".", ",") + " EUR").rename(columns=str.upper)
    euro_items.loc[::2, "BRAND"] = euro_items["BRAND"].str.title()
    assert get_attribute_rows(wide_data) == get_attribute_rows(
        EventLog(events, euro_items).read_training_data()
    )
    with_footer = pd.concat([items, pd.DataFrame({"item_id": ["Total"], "price": ["9999.5"]})])
    assert get_attribute_rows(wide_data) == get_attribute_rows(
        EventLog(events, with_footer).read_training_data()
    )
    bins = {
        item: int(value[4:]) for item, category, value in get_attribute_rows(wide_data) if category == "price"
    }
    bins_by_price = [bins[item] for item in items["item_id"][items["price"].astype(float).argsort()]]
    assert bins_by_price == sorted(bins_by_price)
    assert np.bincount(bins_by_price)[1:].tolist() == [20] * 10


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("recipe", ["covisitation", pytest.param("transformer", marks=pytest.mark.slow)])
def test_model_is_invariant_to_row_order_and_id_names(recipe, seed, event_log_frames):
    events, items = event_log_frames[0][:3000], event_log_frames[1]
    rng = np.random.default_rng(seed)
    names = {name: f"{rng.integers(2**62):x}" for name in [*items["item_id"], *events["session_id"].unique()]}

    def rename_and_shuffle(table):
        ids = {column: table[column].map(names) for column in table if column.endswith("_id")}
        return table.assign(**ids).sample(frac=1, random_state=seed)

    seen_items = items[items["item_id"].isin(events["item_id"])]
    first, second = (
        train_small_model(recipe, EventLog(events, seen_items)),
        train_small_model(recipe, EventLog(rename_and_shuffle(events), rename_and_shuffle(seen_items))),
    )
    viewed = rng.choice(seen_items["item_id"], 3)
    expected = first.recommend(viewed, top=50)
    pd.testing.assert_frame_equal(
        second.recommend(map(names.get, viewed), top=50),
        expected.assign(item_id=expected["item_id"].map(names)),
    )


def test_evaluate_excludes_training_sessions(event_log_frames):
    events = event_log_frames[0]
    start = events.groupby("session_id")["date"].transform("min")
    model = sessionrank.train("covisitation", events[start < "2021-05-30"])
    later_events = events[start > events["date"][start < "2021-05-30"].max()]
    lists = model.predict(later_events[later_events["event"] == "view"]).merge(
        later_events[later_events["event"] == "purchase"]
    )
    summary = model.evaluate(events)
    assert summary["sessions"] == later_events["session_id"].nunique()
    assert summary["mrr@100"] == pytest.approx((1 / lists["rank"]).sum() / summary["sessions"])
    with pytest.raises(InputError, match="Use a later log"):
        model.evaluate(events[start < "2021-05-30"])


def test_size_limit_error_names_limit(monkeypatch):
    crawler = pd.DataFrame({"session_id": "bot", "item_id": np.arange(limits.MAX_SESSION_EVENTS + 1) % 7})
    with pytest.raises(InputError, match="Session 'bot' has 100,001 events, and the limit is 100,000"):
        sessionrank.train("best", crawler)
    tags = [f"tag-{index}" for index in range(limits.MAX_ITEM_ATTRIBUTES + 1)] * 2
    table = pd.DataFrame(
        {"item_id": np.repeat(["7", "NA"], len(tags) // 2), "attribute": "tag", "value": tags}
    )
    with pytest.raises(InputError, match=re.escape("2,001 attributes, and the limit is 2,000")):
        sessionrank.train("best", EventLog(build_log(), table))
    monkeypatch.setattr(limits, "MAX_ITEMS", 3)
    with pytest.raises(InputError, match="4 items, and the limit is 3"):
        sessionrank.train("best", build_log())
