"""Blending submission files."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import sessionrank
from sessionrank.errors import ConfigError


def build_submission(lists):
    rows = [
        (session_id, item, rank) for session_id, items in lists.items() for rank, item in enumerate(items, 1)
    ]
    return pd.DataFrame(rows, columns=["session_id", "item_id", "rank"])


@pytest.mark.parametrize("seed", range(4))
def test_file_blend_matches_borda_count(cli, tmp_path, seed):
    rng, weights = np.random.default_rng(seed), [4, 3, 3]
    submissions = [
        {session_id: rng.permutation(150)[: rng.integers(1, 101)] for session_id in range(9)} for _ in weights
    ]
    for index, lists in enumerate(submissions):
        build_submission(lists).sample(frac=1, random_state=index).to_csv(
            tmp_path / f"{index}.csv", index=False, sep=",;\t"[index]
        )
    paths = sorted(tmp_path.iterdir())
    assert cli("ensemble", *paths, "--weights", "0.4,0.3,0.3", "--out", tmp_path / "blend.csv")[0] == 0

    borda_scores = {session_id: Counter() for session_id in range(9)}
    for weight, lists in zip(weights, submissions, strict=True):
        for session_id, items in lists.items():
            borda_scores[session_id].update(
                {item: weight * (101 - rank) for rank, item in enumerate(items, 1)}
            )
    expected = build_submission(
        {
            session_id: [item for item, _ in item_scores.most_common(100)]
            for session_id, item_scores in borda_scores.items()
        }
    )
    actual = pd.read_csv(tmp_path / "blend.csv").sort_values(["session_id", "rank"], ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected)
    pd.testing.assert_frame_equal(
        sessionrank.blend([build_submission(lists) for lists in submissions], weights), expected
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.csv"], "two or more"),
        (["a.csv", "other.csv"], "lacks session"),
        (["a.csv", "repeated.csv"], "is repeated"),
        (["a.csv", "a.csv", "--weights", "1"], "2 submissions but 1 weights"),
        (["a.csv", "a.csv", "--weights", "1,nan"], "must be finite"),
        (["a.csv", "a.csv", "--weights", "1,abc"], "takes numbers"),
        (["a.csv", "out.csv"], "would change the input"),
    ],
)
def test_invalid_blend_arguments_exit_2(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name, lists in {"a": {1: [1, 2]}, "other": {2: [1]}, "repeated": {1: [1, 1]}}.items():
        build_submission(lists).to_csv(f"{name}.csv", index=False)
    status, _, stderr = cli("ensemble", *arguments, "--out", "out.csv")
    assert (status, message in stderr, (tmp_path / "out.csv").exists()) == (2, True, False)


@pytest.mark.parametrize("weights", [1, "12", ["1", "2"], [1, None], [True, False], {0: 1, 1: 2}, [[1], [2]]])
def test_non_numeric_weights_are_rejected(weights):
    with pytest.raises(ConfigError, match="weights must be a list of numbers"):
        sessionrank.blend([build_submission({1: [1, 2]})] * 2, weights)
