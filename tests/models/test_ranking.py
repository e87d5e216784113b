"""Top-k ranking: ordering, masking, the fallback, candidates and id types."""

import numpy as np
import pandas as pd
import pytest
from helpers import build_sessions, edit_csv, read_csv
from hypothesis import given, settings
from hypothesis import strategies as st

import sessionrank
from sessionrank import InputError
from sessionrank.models.ranking import TopKRanker
from sessionrank.models.statistics import TrainingStatistics


class ConstantRecommender:
    """Returns the same scores for every session."""

    def __init__(self, scores):
        self.scores = np.array(scores, np.float32)

    def get_known_item_mask(self):
        return np.ones(len(self.scores), bool)

    def build_scorer(self, candidates):
        return lambda sessions, masked_cells: np.tile(self.scores[candidates], (len(sessions), 1))


SMALL_VALUES = st.lists(st.integers(0, 3), min_size=12, max_size=12)  # so that ties are common
ITEM_INDICES = st.lists(st.integers(0, 11), min_size=1, unique=True)


@settings(deadline=None, derandomize=True, database=None)
@given(SMALL_VALUES, SMALL_VALUES, ITEM_INDICES, ITEM_INDICES, st.integers(1, 14), st.booleans())
def test_order_is_by_mask_then_score_then_popularity(
    scores, popularity, candidates, viewed_items, top, masks_viewed_items
):
    ranker = TopKRanker(
        ConstantRecommender(scores),
        TrainingStatistics(np.array(popularity, np.float32), masks_viewed_items, 0),
        np.array(candidates),
    )
    expected = sorted(
        candidates,
        key=lambda item: (
            1 if masks_viewed_items and item in viewed_items else -scores[item],
            -popularity[item],
            item,
        ),
    )
    assert ranker.rank(build_sessions(viewed_items), top).item_indices.tolist() == [expected[:top]]


@pytest.mark.parametrize("position", [0, 2])
def test_nan_score_raises(position):
    scores = np.where(np.arange(3) == position, np.nan, 1)
    with pytest.raises(InputError, match="not a number"):
        TopKRanker(
            ConstantRecommender(scores), TrainingStatistics(np.ones(3, np.float32), False, 0), np.arange(3)
        ).rank(build_sessions([0]), 1)


def test_viewed_items_are_unmasked_when_labels_repeat(dressipi_copy):
    viewed_items = read_csv(dressipi_copy / "train_sessions.csv").groupby("session_id")["item_id"].first()
    edit_csv(
        dressipi_copy / "train_purchases.csv",
        lambda rows: rows.assign(item_id=rows["session_id"].map(viewed_items)),
    )
    model = sessionrank.train("covisitation", dressipi_copy)
    popular_id = model.recommend([])["item_id"][0]
    assert model.recommend([popular_id])["item_id"][0] == popular_id


def test_unknown_candidates_rank_last(network_model):
    viewed_id, known_id = network_model.recommend([], top=2)["item_id"]
    session = pd.DataFrame({"session_id": ["s"], "item_id": [viewed_id]})
    lists = network_model.predict(session, candidates=pd.DataFrame({"item_id": ["new", known_id]}))
    assert lists["item_id"].tolist() == [known_id, "new"]
    with pytest.raises(InputError, match="None of the candidates"):
        network_model.predict(session, candidates=pd.DataFrame({"item_id": ["new"]}))


def test_numeric_ids_are_accepted_and_invalid_arguments_rejected(network_model):
    item = network_model.recommend([])["item_id"][0]
    for numeric_id in (int(item), float(item), np.int64(item)):
        pd.testing.assert_frame_equal(network_model.recommend([numeric_id]), network_model.recommend([item]))
    assert network_model.predict(pd.DataFrame({"session_id": [], "item_id": []})).empty
    with pytest.raises(InputError, match="takes a list"):
        network_model.recommend(item)
    with pytest.raises(InputError, match="top must be"):
        network_model.recommend([item], top=0)


def test_undated_views_use_training_view_interval(network_model, dressipi_directory):
    views = read_csv(dressipi_directory / "test_leaderboard_sessions.csv").sort_values("date")
    statistics = network_model.statistics
    assert statistics.view_interval == pytest.approx(np.exp(10.5), rel=0.1)  # the generator's median
    positions_from_end = views.groupby("session_id").cumcount(ascending=False)
    timestamps = pd.to_datetime(
        statistics.end_time - positions_from_end * statistics.view_interval, unit="ms"
    )
    undated, dated = views.drop(columns="date"), views.assign(date=timestamps)
    pd.testing.assert_frame_equal(network_model.predict(undated), network_model.predict(dated))


def test_recommend_reports_fallback(network_model):
    sessions = ["?"], [network_model.recommend([])["item_id"][0]]
    assert [network_model.recommend(items).attrs["fallback_sessions"] for items in sessions] == [1, 0]


def test_integer_ids_keep_their_dtype(network_model, dressipi_directory):
    views = pd.read_csv(dressipi_directory / "test_final_sessions.csv")
    lists = network_model.predict(views, top=3)
    assert lists.dtypes[["session_id", "item_id"]].tolist() == [np.int64, np.int64]
    assert lists["item_id"].astype(str).equals(network_model.predict(views.astype(str), top=3)["item_id"])
    candidates = pd.DataFrame({"item_id": [str(lists["item_id"][0]), "007"]})
    assert "007" in network_model.predict(views, candidates=candidates)["item_id"].tolist()
