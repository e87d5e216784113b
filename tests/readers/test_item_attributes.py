"""Detection of item attribute columns, and parsing of their values."""

import numpy as np
import pandas as pd
import pytest

from sessionrank.data.ids import IdMap
from sessionrank.readers.logs import attribute_columns
from sessionrank.readers.logs.attributes import Attributes
from sessionrank.readers.tables import open_source_table

ITEM_COLUMNS = ["brand", "price", "sale"]


def generate_log(seed, row_count=3000):
    rng = np.random.default_rng(seed)
    session, item = np.arange(row_count) // 6, rng.integers(80, size=row_count)
    item = np.where(np.arange(row_count) % 2, np.roll(item, 1), item)  # repeat views have the same device
    event = rng.choice(["view", "add_to_cart", "purchase"], row_count, p=[0.8, 0.1, 0.1])
    discount = np.where(rng.random(row_count) < 0.6, rng.uniform(0.9, 1, row_count), 1)
    return pd.DataFrame(
        {
            "session_id": session,
            "item_id": item,
            "time": pd.date_range("2024-03-01", periods=row_count, freq="min").astype(str),
            "event": event,
            "brand": [f"brand {index % 7}" for index in item],
            "price": (5 * (item + 1) * discount).round(2),
            "sale": np.where(item % 3, "", "yes"),
            "device": rng.choice(["mobile", "desktop"], row_count, p=[0.95, 0.05])[session],
            "account": rng.integers(10**6, size=row_count)[session],
            "quantity": rng.integers(1, 4, row_count),
            "row": np.arange(row_count),
            "warehouse": np.where(event == "view", "", (item % 4).astype(str)),
            "revenue": np.where(event == "purchase", 5 * item, 0),
            "title": [f"title {index}" for index in item],
        }
    )


def read_from_log(log, known=None):
    source_table = open_source_table(log, [["item_id"]])
    is_purchase = (log["event"] == "purchase").to_numpy()
    return Attributes.from_log(
        source_table, 1, [0, 2, 3], is_purchase, IdMap.from_columns(source_table.get_text(1)), known
    )


def list_rows(attributes):
    return sorted(zip(*attributes.rows.to_pydict().values(), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_only_columns_that_describe_the_item_are_kept(seed, tmp_path, monkeypatch):
    log = generate_log(seed)
    attributes = read_from_log(log)
    assert attributes.kept_columns == ITEM_COLUMNS
    assert set(attributes.dropped_columns) == set(log.columns[7:])
    assert "purchase" in attributes.dropped_columns["warehouse"]
    assert list_rows(read_from_log(log.sample(frac=1, random_state=seed))) == list_rows(attributes)
    assert not read_from_log(log.drop(columns=ITEM_COLUMNS)).kept_columns

    monkeypatch.setattr(attribute_columns, "_SAMPLE_ROW_COUNT", 1000)
    log.to_csv(tmp_path / "log.csv", index=False)
    table_attributes = Attributes.read(tmp_path / "log.csv", attributes.items, "item_id", None)
    assert table_attributes.kept_columns == ITEM_COLUMNS
    assert set(table_attributes.dropped_columns) == set(log.columns) - {"item_id", *ITEM_COLUMNS}


def test_short_later_log_keeps_the_known_columns():
    attributes = read_from_log(generate_log(0))
    known = attributes.build_catalogue(attributes.items)
    assert {"brand", "price"} <= set(read_from_log(generate_log(1)[:4], known).kept_columns)


@pytest.mark.parametrize("format_cell", ["|".join, "; ".join, ",".join, list, tuple, np.array, str])
def test_multi_valued_cells_equal_a_row_for_each_value(format_cell):
    rng = np.random.default_rng(0)
    names = ["ash", "oak", "red fir", "Elm", "yew"]
    tags = [rng.choice(names, rng.integers(1, 4), replace=False).tolist() for _ in range(40)]
    table = pd.DataFrame({"item_id": range(40), "tags": tags})
    expected = Attributes.read(table.explode("tags"), IdMap.from_columns(), "", None)
    actual = Attributes.read(table.assign(tags=list(map(format_cell, tags))), IdMap.from_columns(), "", None)
    assert list_rows(actual) == list_rows(expected)
    assert len(expected.rows) == sum(map(len, tags))


def test_comma_inside_a_name_does_not_split_it():
    table = pd.DataFrame({"item_id": range(4), "brand": ["Acme, Inc", "Bolt, Inc"] * 2})
    assert set(Attributes.read(table, IdMap.from_columns(), "", None).rows["value"].to_pylist()) == {
        "acme, inc",
        "bolt, inc",
    }


@pytest.mark.parametrize(
    "footer", ["(3 rows)", "3 rows selected.", "Exported on 1 March", "Total,9", "-----"]
)
def test_footer_rows_are_dropped(footer, tmp_path):
    (tmp_path / "items.csv").write_text(f"item_id,colour\na,red\nb,red\nc,\n{footer}\n")
    attributes = Attributes.read(tmp_path / "items.csv", IdMap.from_columns(), "", None)
    assert attributes.items.ids.to_pylist() == ["a", "b", "c"]
    assert "footer rows dropped: 1" in attributes.description
