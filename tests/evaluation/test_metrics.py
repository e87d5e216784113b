"""Metrics, bootstrap intervals, and the validation of submissions."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap

import sessionrank
from sessionrank import InputError
from sessionrank.evaluation import metrics
from sessionrank.evaluation.intervals import compute_bootstrap_interval

RANX_SCRIPT = """
import json, sys, ranx
arguments = json.load(sys.stdin)
qrels, run = ranx.Qrels(arguments["qrels"]), ranx.Run(arguments["run"])
print(json.dumps(ranx.evaluate(qrels, run, arguments["metrics"])))
"""


@pytest.mark.slow
def test_metrics_match_ranx():
    rng = np.random.default_rng(0)
    lists = {
        f"s{session}": [f"i{index}" for index in rng.permutation(150)[: rng.integers(90, 101)]]
        for session in range(300)
    }
    labels = {
        session: {f"i{index}" for index in rng.integers(170, size=rng.integers(1, 3))} for session in lists
    }
    rows = [(session, item, rank) for session, items in lists.items() for rank, item in enumerate(items, 1)]
    actual = sessionrank.score(
        pd.DataFrame(rows, columns=["session_id", "item_id", "rank"]).sample(frac=1, random_state=0),
        pd.DataFrame(
            [(session, item) for session, items in labels.items() for item in items],
            columns=["session_id", "item_id"],
        ),
    )
    reference_input = {
        "qrels": {session: dict.fromkeys(items, 1) for session, items in labels.items()},
        "run": {
            session: {item: -float(rank) for rank, item in enumerate(items)}
            for session, items in lists.items()
        },
        "metrics": [f"{name}@{k}" for name in ("mrr", "hit_rate") for k in (10, 20, 100)],
    }
    output = subprocess.check_output(
        [sys.executable, "-c", RANX_SCRIPT],
        input=json.dumps(reference_input).encode(),
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},  # compiling ranx takes far longer than interpreting it
        timeout=240,
    )
    expected = json.loads(output)
    for k in (10, 20, 100):
        assert actual[f"mrr@{k}"] == pytest.approx(expected[f"mrr@{k}"], abs=1e-12)
        assert actual[f"p@{k}"] == pytest.approx(expected[f"hit_rate@{k}"], abs=1e-12)


def test_interval_matches_scipy_bootstrap():
    values = metrics.compute_reciprocal_ranks(np.random.default_rng(0).integers(30, size=2000), 100)
    expected = bootstrap((values,), np.mean, method="percentile", n_resamples=4000, rng=0).confidence_interval
    assert compute_bootstrap_interval(values) == pytest.approx(expected, abs=0.001)


def test_clustered_interval_matches_session_bootstrap():
    rng = np.random.default_rng(0)
    lengths = rng.geometric(0.2, 1500)
    cluster_ids = np.repeat(np.arange(len(lengths)), lengths)
    values = (rng.random(len(cluster_ids)) < rng.beta(0.5, 1, len(lengths))[cluster_ids]).astype(float)
    expected = bootstrap(
        (np.bincount(cluster_ids, values), lengths),
        lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=4000,
        rng=0,
    ).confidence_interval
    assert compute_bootstrap_interval(values, cluster_ids) == pytest.approx(expected, abs=0.002)
    assert np.ptp(compute_bootstrap_interval(values)) < 0.6 * np.ptp(expected)


def test_score_detects_labels_in_prediction_input(event_log_frames):
    events, _ = event_log_frames
    model, purchases = sessionrank.train("covisitation", events), events[events["event"] == "purchase"]
    with pytest.raises(InputError, match=r"held these purchases.*evaluate"):
        sessionrank.score(model.predict(events), purchases)
    assert sessionrank.score(model.predict(events[events["event"] == "view"]), purchases)["mrr@100"] > 0.1


VALID_ROWS = ["a,x,1", "a,y,2", "b,y,1", "b,x,2"]


@pytest.fixture
def score(tmp_path):
    def score_rows(rows, candidates=None):
        (tmp_path / "submission.csv").write_text("\n".join(["session_id,item_id,rank", *rows]))
        (tmp_path / "labels.csv").write_text("session_id,item_id\na,y\nb,y\n")
        candidate_frame = candidates and pd.DataFrame({"item_id": candidates})
        return sessionrank.score(tmp_path / "submission.csv", tmp_path / "labels.csv", candidate_frame)

    return score_rows


def test_score_matches_hand_computed_value(score):
    assert score(VALID_ROWS, ["x", "y"])["mrr@100"] == 0.75
    assert score(["a,x,1.0", "a,y,2E+00", "b,y,01"])["mrr@100"] == 0.75


def test_rank_gaps_are_kept_and_short_lists_are_reported(score, caplog):
    assert score(["a,y,4", "b,x,1", "c,y,1"])["mrr@100"] == 0.125
    assert "fewer than 4 items: 3" in caplog.text
    assert "not scored: 1" in caplog.text


def test_unlisted_label_does_not_match_empty_rank(score):
    assert score(["a,x,2", "b,x,2"])["mrr@100"] == 0


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (VALID_ROWS[:2], "session 'b' is missing"),
        ([*VALID_ROWS, "a,x,3"], "row 6: item 'x' of session 'a' is repeated"),
        ([*VALID_ROWS, "b,z,2"], "row 6: rank '2' of session 'b' is repeated"),
        ([*VALID_ROWS, "b,z,02"], "rank '02' of session 'b' is repeated"),
        *(
            ([*VALID_ROWS, f"b,z,{rank}"], f"rank '{rank}' .* out of range")
            for rank in (0, 101, -3, 3.5, "x", 2**64 + 3)
        ),
        ([*VALID_ROWS, "b,w,3"], "item 'w' of session 'b' is not a candidate"),
        ([], "no rows"),
    ],
)
def test_invalid_submission_is_rejected(score, rows, message):
    with pytest.raises(InputError, match=message):
        score(rows, ["x", "y", "z"])


def test_submission_as_labels_is_rejected():
    rows = pd.DataFrame({"session_id": ["a"], "item_id": ["x"], "rank": [1]})
    with pytest.raises(InputError, match="not a file of labels"):
        sessionrank.score(rows, rows)


def test_gain_is_paired_by_session():
    sessions = np.arange(200)
    labels = pd.DataFrame({"session_id": sessions, "item_id": 1})
    submission, baseline = (labels.assign(rank=np.where(sessions % 2, *ranks)) for ranks in ((1, 4), (2, 4)))
    summary = sessionrank.score(submission, labels, against=baseline[::-1])
    assert summary["mrr@100 gain"] == 0.25
    assert summary["intervals"]["mrr@100 gain"] == pytest.approx((0.215, 0.285), abs=0.006)
