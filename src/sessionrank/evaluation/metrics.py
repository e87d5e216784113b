"""Ranking metrics. A metric maps the labels' ranks and a cutoff K to one value for each session."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sessionrank.errors import ConfigError
from sessionrank.evaluation.intervals import compute_bootstrap_interval
from sessionrank.registry import METRICS

MISS = 0  # the rank of a label that is not in the list
MAX_CUTOFF = 100  # the length of the lists that are evaluated
DEFAULT_METRIC_NAMES = tuple(f"{name}@{k}" for name in ("mrr", "p") for k in (10, 20, MAX_CUTOFF))

type MetricNames = str | Sequence[str] | None


@dataclass(frozen=True)
class Metric:
    """A registered metric at a cutoff."""

    name: str
    k: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(.+)@(\d{1,9})", text.strip()) if isinstance(text, str) else None
        if not match or not 1 <= int(match[2]) <= MAX_CUTOFF:
            raise ConfigError(
                f"A metric is NAME@K with K from 1 to {MAX_CUTOFF}, as in mrr@20, not {text!r}."
            )
        name = match[1] if match[1] in METRICS else match[1].lower()
        METRICS.get_entry(name)
        return cls(name, int(match[2]))

    def __call__(self, ranks: np.ndarray) -> np.ndarray:
        """Return a value for each of `ranks`, which may have any shape."""
        values = np.asarray(METRICS.get(self.name)(ranks.astype(np.int64), self.k), float)
        if values.shape != ranks.shape or not np.isfinite(values).all():
            raise ConfigError(f"The metric '{self.name}' must return one finite value for each rank.")
        return values

    def __str__(self) -> str:
        return f"{self.name}@{self.k}"


# The challenge's metric, which selects epochs, trials and features.
PRIMARY_METRIC = Metric("mrr", MAX_CUTOFF)


def parse_metrics(names: MetricNames, default_names: Sequence[str] = DEFAULT_METRIC_NAMES) -> list[Metric]:
    """`names` is a list such as ["mrr@20", "p@10"], or that as comma-separated text."""
    names = names.split(",") if isinstance(names, str) else names
    if names is not None and not isinstance(names, list | tuple):
        raise ConfigError(f"metrics must be a list of names such as mrr@20, not a {type(names).__name__}.")
    return list(dict.fromkeys(map(Metric.parse, names or default_names)))


def find_label_ranks(lists: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the 1-based position of each row's label in its list, or MISS."""
    matches = lists == labels[:, None]
    return np.where(matches.any(axis=1), matches.argmax(axis=1) + 1, MISS)


def compute_hits(ranks: np.ndarray, k: int) -> np.ndarray:
    """Return 1 for each rank within `k`, else 0. The mean is the hit rate, called P@K in the literature."""
    return ((ranks != MISS) & (ranks <= k)).astype(float)


def compute_reciprocal_ranks(ranks: np.ndarray, k: int) -> np.ndarray:
    return compute_hits(ranks, k) / np.maximum(ranks, 1)


def compute_primary_score(ranks: np.ndarray) -> float:
    return float(PRIMARY_METRIC(ranks).mean())


def summarize_ranks(
    ranks: np.ndarray, cluster_ids: np.ndarray | None = None, metrics: Sequence[Metric] = ()
) -> dict[str, Any]:
    """Return means under keys such as "mrr@100", and their intervals under "intervals".

    Rows with equal `cluster_ids` come from one session, and are resampled together.
    """
    values = {str(metric): metric(ranks) for metric in metrics or parse_metrics(None)}
    return {
        **{key: float(metric_values.mean()) for key, metric_values in values.items()},
        "intervals": {key: compute_bootstrap_interval(values[key], cluster_ids) for key in values},
        "sessions": len(ranks),
    }


def format_metric_name(key: str) -> str:
    """Return "MRR@100 gain" for "mrr@100 gain"."""
    name, separator, suffix = key.partition("@")
    return name.upper() + separator + suffix


def format_estimate(summary: Mapping[str, Any], key: str = str(PRIMARY_METRIC)) -> str:
    low, high = summary["intervals"][key]
    return f"{format_metric_name(key)} {summary[key]:.4f} (95% interval {low:.4f} to {high:.4f})"
