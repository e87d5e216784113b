"""The report of a submission: one self-contained HTML file."""

import json
from typing import Any

import numpy as np

from sessionrank.evaluation import metrics
from sessionrank.evaluation.intervals import compute_bootstrap_interval
from sessionrank.models.recommender import EnsembleMember
from sessionrank.readers.submission import SUBMISSION_LENGTH
from sessionrank.reports import charts, formats
from sessionrank.workflows.run_record import ROOT_PATH, Run, SplitEvaluation

_MAX_PLOTTED_FEATURES = 25
_MAX_LENGTH_BY_BUCKET = {"1": 1, "2": 2, "3-4": 4, "5-9": 9, "10 or more": np.inf}
_QUARTILE_NAMES = ("least popular quartile", "second quartile", "third quartile", "most popular quartile")

type _Estimate = tuple[float, float, float]  # a mean, and the bounds of its confidence interval


def render_report(run: Run) -> str:
    """Return the HTML report of `run`."""
    recommender = run.model.recommender
    members = [EnsembleMember(ROOT_PATH, recommender, None), *recommender.iter_members()]
    last_split = next(reversed(run.evaluations), None)
    return formats.render_html(
        "submission.html",
        run=run,
        rows=[_build_member_row(member, run) for member in members],
        learning_curves=_plot_learning_curves(members, run.model.recipe.name),
        rerankers=[
            _plot_reranker(member) for member in members if member.recommender.get_feature_importance()
        ],
        breakdown_split=last_split,
        breakdowns=_compute_breakdowns(run.evaluations[last_split]) if last_split else {},
        recipe=json.dumps(run.model.recipe.to_dict(), indent=2),
    )


def _compute_reciprocal_ranks(evaluation: SplitEvaluation, member_path: str) -> np.ndarray:
    return metrics.compute_reciprocal_ranks(evaluation.ranks[member_path], SUBMISSION_LENGTH)


def _estimate_mean(
    values: np.ndarray, evaluation: SplitEvaluation, rows: np.ndarray | slice = slice(None)
) -> _Estimate:
    cluster_ids = None if evaluation.cluster_ids is None else evaluation.cluster_ids[rows]
    return float(values[rows].mean()), *compute_bootstrap_interval(values[rows], cluster_ids)


def _build_member_row(member: EnsembleMember, run: Run) -> dict[str, Any]:
    cells = []
    for evaluation in run.evaluations.values():
        values = _compute_reciprocal_ranks(evaluation, member.path)
        deltas = values - _compute_reciprocal_ranks(evaluation, ROOT_PATH)
        delta = _estimate_mean(deltas, evaluation) if member.path else None
        cells.append((_estimate_mean(values, evaluation), delta))
    *parents, name = (member.path or run.model.recipe.name).split("/")
    return {"name": name, "depth": len(parents) + bool(member.path), "weight": member.weight, "cells": cells}


def _plot_learning_curves(members: list[EnsembleMember], root_name: str) -> str | None:
    curves = {}
    for path, recommender, _ in members:
        scores = [record["mrr@100"] for record in recommender.history if record["mrr@100"] is not None]
        if scores and not any(recommender.iter_members()):
            curves[path or root_name] = scores
    return charts.plot_curves(curves, 1, "epoch, over all stages", "validation MRR@100") if curves else None


def _plot_reranker(member: EnsembleMember) -> dict[str, str | None]:
    losses = member.recommender.validation_losses.tolist()
    importances = sorted(member.recommender.get_feature_importance().items(), key=lambda entry: -entry[1])
    return {
        "path": member.path,
        "curve": charts.plot_curves({"loss": losses}, 0, "trees", "validation loss") if losses else None,
        "importance": charts.plot_bars(dict(importances[:_MAX_PLOTTED_FEATURES]), "fraction of split gain"),
    }


def _compute_breakdowns(evaluation: SplitEvaluation) -> dict[str, list[tuple[str, int, _Estimate]]]:
    """Return the name, row count and MRR@100 of each non-empty group, by the title of its breakdown."""
    values, event_counts = _compute_reciprocal_ranks(evaluation, ROOT_PATH), evaluation.label_event_counts
    is_seen = event_counts > 0
    length_buckets = np.searchsorted(list(_MAX_LENGTH_BY_BUCKET.values()), evaluation.session_lengths)
    edges = np.quantile(event_counts[is_seen], [0.25, 0.5, 0.75]) if is_seen.any() else np.empty(0)
    quartiles = np.where(is_seen, np.searchsorted(edges, event_counts), -1)
    row_masks_by_title = {
        "Views in the session": {
            name: length_buckets == index for index, name in enumerate(_MAX_LENGTH_BY_BUCKET)
        },
        "Popularity of the label in training": {
            name: quartiles == index for index, name in enumerate(_QUARTILE_NAMES)
        },
        "Cold items": {"label not in training": ~is_seen, "label in training": is_seen},
    }
    return {
        title: [
            (name, int(row_mask.sum()), _estimate_mean(values, evaluation, row_mask))
            for name, row_mask in row_masks.items()
            if row_mask.any()
        ]
        for title, row_masks in row_masks_by_title.items()
    }
