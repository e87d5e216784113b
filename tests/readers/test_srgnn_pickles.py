"""Reading SR-GNN directories."""

import os

import numpy as np
import pytest
from click_data import build_prefix_rows, generate_walks, write_pickles
from helpers import to_item_lists

import sessionrank
from sessionrank.data.split import split_by_time
from sessionrank.readers.layouts import open_data


def read_sessions(directory):
    data = open_data(directory).read_training_data()
    ids = np.array(data.catalogue.items.ids.to_pylist(), int)
    return [ids[session].tolist() for session in to_item_lists(data.sessions)]


@pytest.mark.parametrize("min_prefix_length", [1, 2])
def test_sessions_are_reconstructed_from_prefixes_and_split_intact(tmp_path, min_prefix_length):
    sessions = [*generate_walks(300, 0), [7, 7, 7, 7], [7, 7, 7], [7, 7, 7]]
    assert (
        read_sessions(write_pickles(tmp_path, train=build_prefix_rows(sessions, min_prefix_length)))
        == sessions
    )
    data = open_data(tmp_path).read_training_data()
    train_data, holdout = split_by_time(data)
    expected = build_prefix_rows(to_item_lists(data.sessions)[len(train_data.sessions) :], min_prefix_length)
    assert sorted(zip(to_item_lists(holdout.inputs), holdout.labels, strict=True)) == sorted(
        zip(*expected, strict=True)
    )


def test_shuffled_rows_require_all_train_seq(tmp_path):
    sessions = generate_walks(50, 0)
    write_pickles(tmp_path, train=tuple(column[::-1] for column in build_prefix_rows(sessions)))
    with pytest.raises(sessionrank.InputError, match="are not consecutive"):
        read_sessions(tmp_path)
    with pytest.raises(sessionrank.InputError, match="same export"):
        read_sessions(write_pickles(tmp_path, all_train_seq=sessions + generate_walks(5, 1)))
    assert read_sessions(write_pickles(tmp_path, all_train_seq=sessions)) == sessions


def test_pickle_with_code_is_rejected_without_execution(cli, tmp_path):
    class MaliciousPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    status, _, error = cli("check", write_pickles(tmp_path, train=([[1], MaliciousPayload()], [2, 3])))
    assert (status, "mkdir" in error, (tmp_path / "ran").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([[1, 2], [3, 4], [5, 6]], "a pair"),
        (([[1], [2]], [3]), "2 prefixes, but 1 labels"),
        (([[1], []], [3, 4]), "row 2 is empty"),
        *((([[1], invalid], [3, 4]), "integers") for invalid in (["2"], [2.5], [None], [[2]], 2, [2**70])),
        (([], []), "non-empty lists"),
        ((np.ones((2, 2), int), [3, 4]), "numpy"),
    ],
)
def test_invalid_content_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(sessionrank.InputError, match=message):
        read_sessions(write_pickles(tmp_path, train=content))
