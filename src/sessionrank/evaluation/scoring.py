"""Scoring ranked lists against labels, for both a model's evaluation and a submission file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sessionrank.data.ids import UNKNOWN
from sessionrank.errors import DataError
from sessionrank.evaluation.intervals import compute_bootstrap_interval
from sessionrank.evaluation.metrics import (
    MISS,
    PRIMARY_METRIC,
    Metric,
    MetricNames,
    find_label_ranks,
    parse_metrics,
    summarize_ranks,
)
from sessionrank.readers.interactions import read_candidates
from sessionrank.readers.submission import Labels, Submission
from sessionrank.readers.tables import Source, get_source_name
from sessionrank.runtime.progress import log

_MASKING_SAMPLE_SIZE, _MIN_CHANCE_HITS = 2000, 30


def score(
    submission: Source,
    labels: Source,
    candidates: Source | None = None,
    against: Source | None = None,
    *,
    metrics: MetricNames = None,
) -> dict[str, Any]:
    """Validate a submission as the leaderboard would, and compute its metrics.

    Args:
        submission: A file or frame with the columns session_id, item_id and rank.
        labels: A file or frame with the columns session_id and item_id.
        candidates: A file or frame with the column item_id. Any other item in `submission` is an error.
        against: Another submission. It adds the paired difference "mrr@100 gain".
        metrics: Names such as "mrr@20". The default is MRR and P at 10, 20 and 100.

    Returns:
        Each metric under its name, the 95% intervals under "intervals", and the count under "sessions".
    """
    parsed_metrics, name = parse_metrics(metrics), get_source_name(submission)
    lists = Submission.read(submission, None if candidates is None else read_candidates(candidates))
    if short_list_count := int((lists.lists == UNKNOWN).any(axis=1).sum()):
        log.warning(f"Sessions with fewer than {lists.lists.shape[1]} items: {short_list_count:,}")
    ground_truth = Labels.read(labels)
    ranks = compute_session_ranks(lists, ground_truth, name)
    _check_labels_not_masked(lists, ground_truth, name)
    summary = summarize_submission(lists, ground_truth, ranks, name, parsed_metrics)
    if against is not None:
        other_ranks = compute_session_ranks(Submission.read(against), ground_truth, get_source_name(against))
        gains, key = PRIMARY_METRIC(ranks) - PRIMARY_METRIC(other_ranks), f"{PRIMARY_METRIC} gain"
        summary[key], summary["intervals"][key] = float(gains.mean()), compute_bootstrap_interval(gains)
    return summary


def summarize_submission(
    submission: Submission, labels: Labels, ranks: np.ndarray, name: str, metrics: Sequence[Metric] = ()
) -> dict[str, Any]:
    if unlabelled_count := len(submission.sessions) - len(labels.sessions):
        log.warning(f"Sessions of {name} that have no label and are not scored: {unlabelled_count:,}")
    if multi_label_count := int((np.bincount(labels.session_indices) > 1).sum()):
        log.warning(
            f"Sessions of {labels.name} with several labels, scored by the best rank: {multi_label_count:,}"
        )
    return summarize_ranks(ranks, labels.cluster_ids, metrics)


def compute_session_ranks(submission: Submission, labels: Labels, name: str = "the test part") -> np.ndarray:
    """Return, for each labelled session, the rank of its label; the best rank, if it has several."""
    rows = labels.find_rows(submission.sessions, name)
    item_indices = submission.items.match(labels.item_ids)
    ranks = find_label_ranks(submission.lists[rows], item_indices)
    is_hit = (ranks != MISS) & (item_indices != UNKNOWN)  # an unlisted label must not match an empty rank
    best_ranks = np.full(len(labels.sessions), np.inf)
    np.minimum.at(best_ranks, labels.session_indices[is_hit], ranks[is_hit])
    return np.where(np.isfinite(best_ranks), best_ranks, MISS).astype(np.int64)


def _check_labels_not_masked(submission: Submission, labels: Labels, name: str) -> None:
    """Raise if labels are in the upper half of their session's list far less often than by chance.

    A model does that when the labels were part of its input, because it masks input items.
    """
    rows = labels.find_rows(submission.sessions, name)[:_MASKING_SAMPLE_SIZE]
    item_indices = submission.items.match(labels.item_ids)[:_MASKING_SAMPLE_SIZE]
    is_listed = item_indices != UNKNOWN
    rows, item_indices = rows[is_listed], item_indices[is_listed]
    upper_halves = submission.lists[rows, : (submission.lists.shape[1] + 1) // 2]
    hit_count, chance_count = (
        int((find_label_ranks(lists, item_indices) != MISS).sum())
        for lists in (upper_halves, np.roll(upper_halves, len(rows) // 2, axis=0))
    )
    if chance_count >= _MIN_CHANCE_HITS and hit_count * _MIN_CHANCE_HITS < chance_count:
        raise DataError(
            f"{name} ranks the labels of {labels.name} far below chance ({hit_count:,} hits, against "
            f"{chance_count:,} with shuffled sessions). Most likely the input of `predict` held these "
            "purchases, so the model treated them as viewed and masked them. Use `sessionrank evaluate MODEL "
            "--data LOG`, which predicts each purchase from the events before it."
        )
