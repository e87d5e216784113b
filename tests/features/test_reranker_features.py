"""Reranker features against reference computations."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from helpers import build_sessions, to_item_lists

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import VIEW
from sessionrank.data.time import DAY
from sessionrank.features.popularity import compute_recent_popularity
from sessionrank.features.reranker.collector import FeatureCollector
from sessionrank.features.reranker.items import compute_listing_odds, compute_minhash_buckets


def compute_jaccard(first, second):
    return len(first & second) / len(first | second)


def test_reranker_features_match_reference(data):
    train_data, catalogue = data.take_oldest(1500), data.catalogue
    test_sessions = data.sessions.slice(1500, 1520).select_views()
    candidates = np.arange(0, 600, 3, dtype=np.int32)
    collector = FeatureCollector(["items", "session", "pairs"], catalogue)
    collector.fit(train_data)
    values = np.zeros((20, 200, len(collector.column_names)), np.float32)
    shortlist = np.tile(np.arange(200), (20, 1))
    write_features = collector.build_writer(
        candidates, compute_recent_popularity(train_data), train_data.end_time
    )
    write_features(test_sessions, shortlist, values)

    events, purchase_weights = train_data.sessions, Counter()
    for session, time in zip(to_item_lists(events), events.end_time, strict=True):
        for distance, item in enumerate(session[-2::-1][:10]):
            purchase_weights[item, session[-1]] += 0.85**distance * 0.5 ** (
                (train_data.end_time - time) / (30 * DAY)
            )
    totals = np.bincount([item for item, _ in purchase_weights], list(purchase_weights.values()), 600) + 3
    item_features = [set(catalogue.get_item_features(np.array([item]))[1]) for item in range(600)]
    recent_views = events.item_indices[
        (events.event_types == VIEW) & (events.timestamps >= train_data.end_time - 3 * DAY)
    ]
    for row, viewed_items in enumerate(to_item_lists(test_sessions)):
        actual = dict(zip(collector.column_names, values[row].T, strict=True))
        latest_items = list(dict.fromkeys(viewed_items[::-1]))[:12]
        purchase_probabilities = [
            [purchase_weights[item, candidate] / totals[item] for candidate in candidates]
            for item in latest_items
        ]
        similarities = [
            [compute_jaccard(item_features[item], item_features[candidate]) for candidate in candidates]
            for item in latest_items
        ]
        expected = {
            "purchases: last item": purchase_probabilities[0],
            "purchases: mean": np.average(
                purchase_probabilities, axis=0, weights=0.7 ** np.arange(len(latest_items))
            ),
            "attribute Jaccard: maximum": np.max(similarities, axis=0),
            "candidate: views, 3 days": np.bincount(recent_views, minlength=600)[candidates]
            / len(recent_views),
            "candidate: views in the session": [viewed_items.count(candidate) for candidate in candidates],
            "session: distinct items": len(set(viewed_items)),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, rtol=1e-4, err_msg=name)


def test_revisit_features_match_hand_computed_values():
    catalogue = Catalogue.from_ids(IdMap.from_count(4))
    collector = FeatureCollector(["revisits"], catalogue)
    collector.fit(Dataset(catalogue, build_sessions([0, 0, 1, 0], [2, 1]), pa.nulls(2)))
    values = np.zeros((2, 3, len(collector.column_names)), np.float32)
    write_features = collector.build_writer(np.arange(4, dtype=np.int32), np.ones(4, np.float32), 0)
    write_features(build_sessions([3], [1, 0, 0, 1, 2, 1, 1]), np.tile([0, 2, 3], (2, 1)), values)
    actual = dict(zip(collector.column_names, values[1].T, strict=True))
    revisit_rate = np.array([(2 + 5 / 3) / 8, 5 / 3 / 7, 5 / 3 / 6, 1 / 3])
    expected = {
        "candidate: revisit rate": revisit_rate[[0, 2, 3]],
        "last item: revisit rate": revisit_rate[1],
        "session's items: revisit rate": revisit_rate[[1, 0, 0, 1, 2, 1, 1]].mean(),
        "session: share of revisits": 4 / 7,
        "session: revisits in the last 3": 2,
        "session: last run length": 2,
        "session: previous run length": 1,
        "candidate: decayed views": [0.8**5 + 0.8**4, 0.8**2, 0],
        "candidate: events since its first view": [6, 3, 0],
        "candidate: new items since its view": [1, 0, 0],
        "candidate: runs": [1, 1, 0],
        "candidate: times after the last item": [1, 1, 0],
        "candidate: first view after the last item's": [1, 4, 0],
    }
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-5, err_msg=name)


def test_minhash_collision_rate_follows_jaccard_similarity():
    features = {"a": range(20), "identical": range(20), "similar": range(1, 21), "dissimilar": range(14, 34)}
    rows = [(item, str(category), "1") for item, categories in features.items() for category in categories]
    columns = (pa.chunked_array([list(column)]) for column in zip(*rows, strict=True))
    buckets = compute_minhash_buckets(
        Catalogue.from_rows(
            IdMap.from_columns(pa.array([*features, "no attributes 1", "no attributes 2"])), *columns
        )
    )
    assert (buckets == buckets[:, :1]).mean(axis=0)[1:4] == pytest.approx([1, (19 / 21) ** 8, 0], abs=0.2)
    assert (buckets[:, 4] != buckets[:, 5]).all()


def test_listing_odds_decrease_with_popularity():
    popularity, candidates = np.arange(1000, 0, -1.0), np.r_[:500, 500:1000:4]
    assert compute_listing_odds(popularity, candidates)[[100, -30]] == pytest.approx([0, np.log(4)], abs=0.05)
    assert not compute_listing_odds(popularity, np.arange(1000)).any()
