"""A metric: sessionrank evaluate MODEL --data DATA --plugin custom_metric.py --metrics rbp@20"""

import numpy as np

import sessionrank

PERSISTENCE = 0.8  # the probability that a user examines the next item


@sessionrank.register_metric("rbp")
def compute_rank_biased_precision(ranks, k):
    """Return one value for each label. Ranks start at 1, and 0 means that the label is not in the list."""
    return np.where((ranks >= 1) & (ranks <= k), (1 - PERSISTENCE) * PERSISTENCE ** (ranks - 1.0), 0.0)
