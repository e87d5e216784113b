"""Test sessions are excluded from training, and the prefixes of one test session form one cluster."""

import pickle

import numpy as np
import pandas as pd
import pytest

from sessionrank.config.feature_sets import FeatureSet
from sessionrank.features.attributes import select_attributes
from sessionrank.readers.dressipi import DressipiDirectory
from sessionrank.readers.srgnn import SRGNNDirectory


def write_views(path, sessions):
    rows = [
        (session, item, f"2021-05-0{session} 10:00:0{position}")
        for session, items in sessions.items()
        for position, item in enumerate(items)
    ]
    pd.DataFrame(rows, columns=["session_id", "item_id", "date"]).to_csv(path, index=False)


@pytest.fixture
def directory(tmp_path):
    write_views(tmp_path / "train_sessions.csv", {1: "abc", 2: "bcd", 3: "cda", 4: "dab"})
    (tmp_path / "train_purchases.csv").write_text("session_id,item_id\n1,d\n2,a\n3,b\n4,c\n")
    return tmp_path


def test_dressipi_drops_test_sessions_and_keeps_id_collisions(directory):
    write_views(directory / "test_leaderboard_sessions.csv", {1: "abc", 3: "cb", 5: "dab"})
    write_views(directory / "test_final_sessions.csv", {2: "bc"})
    data = DressipiDirectory(directory).read_training_data()
    assert data.session_ids.to_pylist() == ["3", "4"]
    assert "training sessions dropped for also being final sessions: 1" in data.notes


def test_dressipi_categories_ignore_letter_case(directory):
    (directory / "item_features.csv").write_text(
        "item_id,feature_category_id,feature_value_id\na,Colour,Red\nb,colour,red\n"
    )
    catalogue = DressipiDirectory(directory).read_training_data().catalogue
    assert len(catalogue.categories) == len(catalogue.features) == 1
    for name in "Colour", "colour":
        assert not len(select_attributes(FeatureSet(leave_out=[name]), catalogue).feature_indices)


@pytest.mark.parametrize("order", ["published", "reversed", "shuffled"])
def test_srgnn_prefixes_of_one_session_form_one_cluster(order, tmp_path):
    rng = np.random.default_rng(0)
    sessions = [rng.integers(1, 10_000, rng.integers(2, 7)).tolist() for _ in range(50)]
    rows = [
        (session[:end], session[end], index)
        for index, session in enumerate(sessions)
        for end in range(len(session) - 1, 0, -1)
    ]
    if order != "published":
        rows = rows[::-1] if order == "reversed" else [rows[row] for row in rng.permutation(len(rows))]
    prefixes, labels, expected = map(list, zip(*rows, strict=True))
    (tmp_path / "test.txt").write_bytes(pickle.dumps((prefixes, labels)))
    actual = SRGNNDirectory(tmp_path).labels["leaderboard"].cluster_ids
    assert pd.factorize(actual)[0].tolist() == pd.factorize(np.array(expected))[0].tolist()
