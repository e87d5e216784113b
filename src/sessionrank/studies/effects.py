"""Differences from a baseline, with intervals that cover the sampling of both sessions and seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from sessionrank.evaluation.intervals import aggregate_clusters
from sessionrank.evaluation.metrics import PRIMARY_METRIC

CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class Effect:
    """A change in a metric, with its confidence interval."""

    gain: float
    low: float
    high: float
    error: float  # the standard error of the gain

    @property
    def sign(self) -> int:
        """1 or -1 if the interval excludes 0, and otherwise 0."""
        return (self.low > 0) - (self.high < 0)

    def __str__(self) -> str:
        return f"{self.gain:+.4f} ({self.low:+.4f} to {self.high:+.4f})"


def compute_seed_std(ranks: np.ndarray) -> float:
    """Return the standard deviation of MRR@100 between the seeds of `ranks` [seeds, sessions]."""
    return float(PRIMARY_METRIC(ranks).mean(axis=1).std(ddof=1))


def estimate_effects(
    baseline: np.ndarray,
    variants: Sequence[np.ndarray],
    comparison_count: int = 1,
    metric: Callable[[np.ndarray], np.ndarray] = PRIMARY_METRIC,
    cluster_ids: np.ndarray | None = None,
) -> list[Effect]:
    """Compare each variant with the baseline, from label ranks [seeds, rows] that are paired on both axes.

    Seeds and sessions are crossed random factors; rows with equal `cluster_ids` are one session. A few seeds
    estimate one variant's variance poorly, so it is pooled over all variants, and the unpooled estimate is
    used where it is larger. The intervals are Bonferroni-corrected for `comparison_count` variants.
    """
    if not variants:
        return []

    def compute_values(ranks: np.ndarray) -> np.ndarray:
        return aggregate_clusters(metric(ranks), cluster_ids)

    seed_count, session_count = (baseline_values := compute_values(baseline)).shape
    gain, session_variance, seed_variance, interaction_variance = np.array(
        [_estimate_variances(compute_values(ranks) - baseline_values) for ranks in variants]
    ).T

    run_means = np.array([metric(ranks).mean(axis=1) for ranks in (baseline, *variants)])
    pooled_dof = len(variants) * (seed_count - 1)
    pooled_variance = 2 * np.square(_compute_interaction(run_means)).sum() / pooled_dof / seed_count
    # Both other terms contain the interaction's variance, and it must be counted once.
    prior_variance = interaction_variance + max(pooled_variance - interaction_variance.mean(), 0)
    seed_component = np.maximum(seed_variance, prior_variance) - interaction_variance
    variance = session_variance + seed_component
    seed_dof = min(
        seed_count - 1 + _estimate_prior_dof(seed_variance, prior_variance, seed_count - 1), pooled_dof
    )
    # The Satterthwaite approximation of the degrees of freedom.
    denominator = session_variance**2 / (session_count - 1) + seed_component**2 / seed_dof
    denominator += np.minimum(interaction_variance, session_variance) ** 2 / pooled_dof
    dof = np.divide(variance**2, denominator, out=np.ones(len(denominator)), where=denominator > 0)
    error = np.sqrt(variance)
    margin = stats.t.isf((1 - CONFIDENCE_LEVEL) / 2 / comparison_count, dof) * error
    return [Effect(*row) for row in np.stack([gain, gain - margin, gain + margin, error], axis=1).tolist()]


def _estimate_prior_dof(variances: np.ndarray, prior_variances: np.ndarray, dof: int) -> float:
    """Return the degrees of freedom that pooling adds: few, if `variances` differ by more than chance."""
    is_positive = variances * prior_variances > 0
    ratios = variances[is_positive] / prior_variances[is_positive]
    dispersion = (ratios.var() / ratios.mean() ** 2 - 2 / dof) / (1 + 2 / dof) if len(ratios) else 0
    return 2 / dispersion if dispersion > 0 else np.inf


def _estimate_variances(differences: np.ndarray) -> tuple[float, float, float, float]:
    """Return the mean, and its variance as estimated from the sessions, the seeds and their interaction."""
    seed_count, session_count = differences.shape
    interaction = np.square(_compute_interaction(differences)).sum() / (
        (seed_count - 1) * (session_count - 1)
    )
    return (
        differences.mean(),
        differences.mean(axis=0).var(ddof=1) / session_count,
        differences.mean(axis=1).var(ddof=1) / seed_count,
        interaction / differences.size,
    )


def _compute_interaction(table: np.ndarray) -> np.ndarray:
    return table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
