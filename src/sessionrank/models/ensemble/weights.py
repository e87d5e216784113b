"""Fitting the members' weights by maximum likelihood of the held-out labels."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

_L2_PENALTY = 5.0  # towards uniform weights; it matters only with few sessions


def fit_weights(folds: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each fold is member scores [sessions, shortlist, members], and each label's index in its shortlist.

    The likelihood of a softmax is concave in the weights, so unlike MRR it has one smooth optimum.
    """
    folds = [(scores.astype(float), label_indices) for scores, label_indices in folds]
    member_count = folds[0][0].shape[2]
    session_count = 1 + sum(len(label_indices) for _, label_indices in folds)
    uniform = np.full(member_count, 1 / member_count)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = _L2_PENALTY * ((weights - uniform) ** 2).sum(), 2 * _L2_PENALTY * (weights - uniform)
        for scores, label_indices in folds:
            label_cells = np.arange(len(label_indices)), label_indices
            log_probabilities = log_softmax(scores @ weights, axis=1)
            loss -= log_probabilities[label_cells].sum()
            expected_scores = np.exp(log_probabilities).ravel() @ scores.reshape(-1, member_count)
            gradient += expected_scores - scores[label_cells].sum(axis=0)
        return loss / session_count, gradient / session_count

    weights = minimize(
        compute_loss, uniform, jac=True, method="L-BFGS-B", bounds=[(0, None)] * member_count
    ).x
    return weights if weights.any() else uniform
