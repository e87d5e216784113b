"""Gradient boosting of a softmax over each session's shortlist, from given initial logits."""

import sys
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from sessionrank.config.ensembles import TreeSettings

_MAX_BINS = 63
_MIN_LEAF_HESSIAN = 10.0  # about the expected number of labels in a leaf
_EARLY_STOPPING_ROUNDS = 50
# On macOS, torch and LightGBM each load a separate libomp, which is reported to crash the process
# (pytorch issue 191933, LightGBM issue 6595).
_ISOLATE_LIGHTGBM = sys.platform == "darwin"


class ListwiseDataset:
    def __init__(self, features: np.ndarray, init_scores: np.ndarray, label_indices: np.ndarray) -> None:
        """`features` is [sessions, shortlist, columns], and `init_scores` [sessions, shortlist]."""
        self.features, self.init_scores = features.reshape(-1, features.shape[2]), init_scores
        self.label_indices = label_indices
        self._label_cells = np.arange(len(label_indices)), label_indices

    def compute_gradients(self, logits: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        gradient = softmax(logits.reshape(self.init_scores.shape).astype(np.float32), axis=1)
        hessian = gradient * (1 - gradient)
        gradient[self._label_cells] -= 1
        return gradient.ravel(), hessian.ravel()

    def compute_loss(self, logits: np.ndarray) -> float:
        log_probabilities = log_softmax(logits.reshape(self.init_scores.shape).astype(np.float32), axis=1)
        return -float(log_probabilities[self._label_cells].mean())


def train_booster(
    settings: TreeSettings, seed: int, train_set: ListwiseDataset, validation_set: ListwiseDataset | None
) -> tuple[str, list[float]]:
    """Return LightGBM's model text (empty if 0 trees are best), and the validation loss by tree count."""
    if _ISOLATE_LIGHTGBM:
        from sessionrank.jobs.local import call_in_subprocess

        return call_in_subprocess(_train_booster, settings, seed, train_set, validation_set)
    return _train_booster(settings, seed, train_set, validation_set)


def _train_booster(
    settings: TreeSettings, seed: int, train_set: ListwiseDataset, validation_set: ListwiseDataset | None
) -> tuple[str, list[float]]:
    import lightgbm

    def convert_dataset(dataset: ListwiseDataset, reference: Any = None) -> lightgbm.Dataset:
        return lightgbm.Dataset(dataset.features, init_score=dataset.init_scores.ravel(), reference=reference)

    parameters = {
        "objective": "none",
        "metric": "none",
        "num_leaves": settings.leaves,
        "learning_rate": settings.rate,
        "lambda_l2": settings.shrinkage,
        "feature_fraction": settings.feature_share,
        "min_sum_hessian_in_leaf": _MIN_LEAF_HESSIAN,
        "max_bin": _MAX_BINS,
        "feature_pre_filter": False,
        "seed": seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    booster, losses, best_tree_count = lightgbm.Booster(parameters, convert_dataset(train_set)), [], 0
    if validation_set:
        booster.add_valid(convert_dataset(validation_set, booster.train_set), "validation")
        losses.append(validation_set.compute_loss(validation_set.init_scores))
    for tree_count in range(1, settings.trees + 1):
        booster.update(fobj=train_set.compute_gradients)
        best_tree_count = tree_count
        if validation_set:
            results = booster.eval_valid(
                lambda logits, _: ("loss", validation_set.compute_loss(logits), False)
            )
            losses.append(results[0][2])
            best_tree_count = int(np.argmin(losses))
            if tree_count - best_tree_count >= _EARLY_STOPPING_ROUNDS:
                break
    return booster.model_to_string(num_iteration=best_tree_count) if best_tree_count else "", losses
