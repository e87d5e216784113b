"""Cluster bootstrap intervals, with sessions as the resampling unit."""

import numpy as np

_RESAMPLE_COUNT = 2000
_QUANTIZATION_LEVELS = 512  # of cluster totals; the rounding error is far below the interval's width


def compute_bootstrap_interval(
    values: np.ndarray, cluster_ids: np.ndarray | None = None
) -> tuple[float, float]:
    """Return the 95% percentile interval of the mean. For a paired comparison, pass the differences.

    Resampling changes only how often each distinct value occurs, so those counts are drawn directly, at a
    cost that does not grow with the number of sessions.
    """
    bounds = values.min(), values.max()
    if (totals := aggregate_clusters(values, cluster_ids)) is not values:
        step = np.ptp(totals) / _QUANTIZATION_LEVELS
        quantized = np.round(totals / step) * step if step else totals
        values = quantized - quantized.mean() + totals.mean()
    distinct_values, value_counts = np.unique(values, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(values), value_counts / len(values), _RESAMPLE_COUNT)
    low, high = np.quantile(draws @ distinct_values / len(values), [0.025, 0.975]).clip(*bounds)
    return float(low), float(high)


def aggregate_clusters(values: np.ndarray, cluster_ids: np.ndarray | None) -> np.ndarray:
    """Return one pseudo-value for each cluster, along the last axis of `values`.

    They have the mean of `values`, and the variance of that mean when clusters are resampled: this is
    the linearization of a ratio estimator. With one row in each cluster, `values` itself is returned.
    """
    if cluster_ids is None:
        return values
    distinct, cluster_indices = np.unique(cluster_ids, return_inverse=True)
    if len(distinct) == len(cluster_ids):
        return values
    mean = values.mean(axis=-1, keepdims=True)
    residual_sums = np.apply_along_axis(lambda row: np.bincount(cluster_indices, row), -1, values - mean)
    return mean + residual_sums * len(distinct) / len(cluster_ids)
