"""The public methods of `Model`, as a server calls them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import train_small_model

import sessionrank
from sessionrank import EventLog, InputError
from sessionrank.data.limits import MAX_INPUT_LENGTH

SESSION = pd.DataFrame({"session_id": ["s"], "item_id": ["i"]})


@pytest.fixture(scope="module")
def model(event_log_frames):
    return train_small_model("fast", EventLog(*event_log_frames))


@pytest.fixture(scope="module")
def items(event_log_frames):
    return event_log_frames[0]["item_id"].value_counts().index.tolist()


def test_allowed_and_exclude_filter_full_ranking(model, items):
    full_ranking = model.recommend(items[:2], top=1000)
    allowed, excluded = items[5::3], items[5:40]
    for options, expected_ids in [
        ({"allowed": [*allowed, "unknown"]}, set(allowed)),
        ({"exclude": iter([*excluded, "unknown"])}, set(full_ranking["item_id"]) - set(excluded)),
        ({"allowed": set(allowed), "exclude": excluded}, set(allowed) - set(excluded)),
        ({"allowed": []}, set()),
    ]:
        expected, actual = (
            full_ranking[full_ranking["item_id"].isin(expected_ids)][:20],
            model.recommend(items[:2], 20, **options),
        )
        assert actual["item_id"].tolist() == expected["item_id"].tolist()
        assert actual["score"].tolist() == expected["score"].tolist()
        assert actual["rank"].tolist() == list(range(1, len(actual) + 1))
    with pytest.raises(InputError, match="list of item ids as 'exclude'"):
        model.recommend(items[:2], exclude=items[0])


def test_allowed_item_may_be_outside_candidates(network_model):
    non_candidates = np.setdiff1d(np.arange(len(network_model.items)), network_model.candidates)
    ids = network_model.items.ids.take(non_candidates[:4]).to_pylist()
    assert set(network_model.recommend(ids[:1], allowed=ids[1:])["item_id"]) == set(ids[1:])


def test_long_session_is_truncated_but_fully_masked(model, items):
    latest = (items[1:11] * MAX_INPUT_LENGTH)[:MAX_INPUT_LENGTH]
    top_item = model.recommend(latest)["item_id"][0]
    long_session_result = model.recommend([top_item, *latest * 1000], top=5)
    assert long_session_result["item_id"].tolist() == model.recommend(latest, top=6)["item_id"][1:].tolist()


def test_concurrent_recommend_matches_sequential(model, items, tmp_path):
    sessions = [items[start : start + 1 + start % 4] for start in range(60)]
    model.save(tmp_path / "model")
    with ThreadPoolExecutor(8) as threads:  # on a model that has never been called
        concurrent_results = list(threads.map(sessionrank.load(tmp_path / "model").recommend, sessions))
    for session, actual in zip(sessions, concurrent_results, strict=True):
        pd.testing.assert_frame_equal(actual, model.recommend(session))


def test_with_items_scores_new_items_without_mutating_model(model, event_log_frames, items, tmp_path):
    table = event_log_frames[1].set_index("item_id")
    duplicates = table.loc[items[:20]].rename(lambda item: f"new {item}").assign(season="unseen")
    model.with_items(duplicates.reset_index()).save(tmp_path / "model")
    extended = sessionrank.load(tmp_path / "model")
    assert len(extended.items) == len(model.items) + 20
    ranks = [
        extended.recommend([f"new {item}"], top=220).set_index("item_id")["rank"][item] for item in items[:20]
    ]
    assert np.median(ranks) <= 3
    is_duplicate_first = [
        extended.recommend([item], 1, allowed=duplicates.index)["item_id"][0] == f"new {item}"
        for item in items[:20]
    ]
    assert np.mean(is_duplicate_first) > 0.6
    assert model.recommend([f"new {items[0]}"]).attrs["fallback_sessions"] == 1
    with pytest.raises(InputError, match="no attribute value that the model was trained on"):
        model.with_items(pd.DataFrame({"item_id": ["x", "y"], "farbe": "rot"}))


def test_integer_ids_survive_save_and_load(tmp_path):
    max_id = 2**63 - 1
    event_log = pd.DataFrame({"session": [1, 1, 2, 2], "item": [max_id, max_id - 1, max_id, max_id - 1]})
    sessionrank.train("covisitation", event_log).save(tmp_path / "model")
    assert sessionrank.load(tmp_path / "model").recommend([max_id], top=1)["item_id"].tolist() == [max_id - 1]


def test_predict_uses_latest_session_of_each_user(model, items):
    event_log = pd.DataFrame(
        {"user": "u", "product": items[:3], "time": ["2021-06-01 09:00", *["2021-06-01 12:00"] * 2]}
    )
    latest = pd.DataFrame({"session_id": "u", "item_id": items[1:3], "date": "2021-06-01 12:00"})
    pd.testing.assert_frame_equal(model.predict(event_log), model.predict(latest))


@pytest.mark.parametrize(
    "call",
    [
        lambda model: sessionrank.load(None),
        lambda model: sessionrank.load(b"model"),
        lambda model: model.save(3),
        lambda model: model.recommend(None),
        lambda model: model.recommend([], top=True),
        lambda model: model.recommend([], top=2.0),
        lambda model: model.recommend([], allowed=3),
        lambda model: model.recommend([], exclude=None),
        lambda model: model.predict(3),
        lambda model: model.predict(None),
        lambda model: model.predict(SESSION, top="3"),
        lambda model: model.predict(SESSION, candidates=3),
        lambda model: model.evaluate(3),
        lambda model: model.evaluate(SESSION, metrics=3),
        lambda model: model.with_items(3),
        lambda model: model.with_items(None),
    ],
)
def test_argument_of_wrong_type_raises_input_error(call, model):
    with pytest.raises(InputError):
        call(model)
