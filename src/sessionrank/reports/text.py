"""Plain-text reports."""

from collections.abc import Mapping
from typing import Any

from sessionrank.evaluation import metrics


def format_fields(fields: Mapping[str, str]) -> str:
    width = max(map(len, fields)) + 2
    return "\n".join(f"{name:<{width}}{value}" for name, value in fields.items())


def format_metrics(summary: Mapping[str, Any]) -> str:
    counts = [f"{key.replace('_', ' ')}: {summary[key]:,}" for key in summary if key.endswith("sessions")]
    return "\n".join([*(metrics.format_estimate(summary, key) for key in summary["intervals"]), *counts])


def format_submission(path: str, summary: Mapping[str, Any]) -> str:
    counts = (
        f"{summary['sessions']:,} sessions, of which {summary['fallback_sessions']:,} fell back to popularity"
    )
    if "mrr@100" not in summary:
        return f"{path}: not scored (no labels); {counts}"
    baseline_mrr = summary["popularity"]["mrr@100"]
    return f"{path}: {metrics.format_estimate(summary)} against {baseline_mrr:.4f} for popularity; {counts}"


def replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
