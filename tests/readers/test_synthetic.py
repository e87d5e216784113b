"""The synthetic data has the structure that its ground truth declares."""

import json

import pandas as pd
import pytest
from helpers import read_csv

from sessionrank import InputError
from sessionrank.readers.synthetic import write_demo


@pytest.fixture(scope="module")
def events(dressipi_directory):
    views = pd.read_csv(
        dressipi_directory / "train_sessions.csv", parse_dates=["date"], date_format="ISO8601"
    )
    purchased_items = pd.read_csv(dressipi_directory / "train_purchases.csv").set_index("session_id")[
        "item_id"
    ]
    return views.sort_values("date").assign(
        purchased_item=lambda rows: rows["session_id"].map(purchased_items)
    )


def test_seed_determines_files(tmp_path):
    contents = []
    for seed in (0, 0, 1):
        write_demo(tmp_path, 200, 50, 5, seed)
        contents.append({path.name: path.read_bytes() for path in tmp_path.glob("*.csv")})
    assert contents[0] == contents[1]
    assert contents[0]["train_sessions.csv"] != contents[2]["train_sessions.csv"]


def test_session_statistics_match_dressipi(events):
    assert not (events["item_id"] == events["purchased_item"]).any()
    assert 0.1 < events.duplicated(["session_id", "item_id"]).mean() < 0.35
    view_intervals = events.groupby("session_id")["date"].diff().dt.total_seconds()
    assert 5 < view_intervals.quantile(0.25) < view_intervals.quantile(0.75) / 3


def test_only_useful_categories_correlate_views_with_purchases(dressipi_directory, events):
    ground_truth = json.loads((dressipi_directory / "demo.json").read_text())
    attributes = pd.read_csv(dressipi_directory / "item_features.csv").drop_duplicates(
        ["item_id", "feature_category_id"]
    )
    values = attributes.pivot(
        index="item_id", columns="feature_category_id", values="feature_value_id"
    ).fillna(0)
    viewed, purchased_items = (
        values.loc[events[column]].reset_index(drop=True) for column in ("item_id", "purchased_item")
    )
    shuffled = purchased_items.sample(frac=1, random_state=0).reset_index(drop=True)
    excess_match_rate = (viewed == purchased_items).mean() - (viewed == shuffled).mean()
    assert excess_match_rate[ground_truth["useful_categories"]].min() > 0.3
    assert excess_match_rate[ground_truth["useless_categories"]].abs().max() < 0.1


def test_item_popularity_drifts(dressipi_directory, events):
    test_purchases = read_csv(dressipi_directory / "test_leaderboard_purchases.csv")["item_id"].astype(int)
    assert 0.02 < (~test_purchases.isin({*events["item_id"], *events["purchased_item"]})).mean() < 0.4
    assert (
        test_purchases.astype(str).isin(read_csv(dressipi_directory / "candidate_items.csv")["item_id"]).all()
    )
    period_correlations = pd.crosstab(events["item_id"], pd.cut(events["date"], 4, labels=False)).corr()
    assert period_correlations[3][2] > period_correlations[3][0] + 0.1


@pytest.mark.parametrize("has_previous_demo", [False, True])
def test_real_data_is_never_overwritten(tmp_path, has_previous_demo):
    if has_previous_demo:
        write_demo(tmp_path, 200, 50, 5, 0)
    (tmp_path / "train_sessions.csv").write_text("user data")
    with pytest.raises(InputError, match="not demo data"):
        write_demo(tmp_path, 200, 50, 5, 0)
    assert (tmp_path / "train_sessions.csv").read_text() == "user data"
