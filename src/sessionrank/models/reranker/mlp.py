"""A small MLP on the reranker's features. It learns smooth effects from fewer examples than trees."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sessionrank.models.reranker.trees import ListwiseDataset
from sessionrank.runtime.state import State

_MAX_EPOCHS, _BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY, _DROPOUT = 16, 128, 5e-3, 0.1, 0.1
_MAX_SESSIONS = 640_000  # summed over epochs, so a large training set gets fewer epochs
_SAMPLE_SIZE = 100_000  # rows from which the features' scaling is estimated


def train_mlp(dataset: ListwiseDataset, hidden_size: int, seed: int) -> State:
    """Return the MLP's state. `dataset.features` is scaled in place, to avoid a copy."""
    generator = torch.Generator().manual_seed(seed)
    features = torch.from_numpy(dataset.features)
    sample = features[torch.randint(len(features), (_SAMPLE_SIZE,), generator=generator)]
    # Shares and counts are heavy-tailed, so they become log1p(x / log_scale). Signed features are logs
    # already, and get a log_scale beyond their range.
    scaling = {"low": sample.amin(0), "high": sample.amax(0)}
    scaling["log_scale"] = torch.where(scaling["low"] < 0, 30, sample.mean(0) / 3 + 1e-12)
    std, mean = torch.std_mean(_scale_features(sample, scaling | {"mean": 0, "inverse_std": 1}), dim=0)
    scaling |= {"mean": mean, "inverse_std": 1 / std.clamp_min(0.01)}
    for chunk in features.split(_SAMPLE_SIZE):
        chunk[:] = _scale_features(chunk, scaling)
    inputs = features.unflatten(0, dataset.init_scores.shape)
    init_scores, labels = torch.from_numpy(dataset.init_scores), torch.from_numpy(dataset.label_indices)

    input_size = features.shape[1]
    weights = {"hidden": torch.randn(hidden_size, input_size, generator=generator) / (3 * input_size) ** 0.5}
    weights |= {"bias": torch.zeros(hidden_size), "output": torch.zeros(hidden_size)}
    parameters = [tensor.requires_grad_() for tensor in weights.values()]
    optimizer = torch.optim.AdamW(parameters, weight_decay=_WEIGHT_DECAY)
    epoch_count = min(_MAX_EPOCHS, max(_MAX_SESSIONS // len(labels), 1))
    permutations = [torch.randperm(len(labels), generator=generator) for _ in range(epoch_count)]
    batches = torch.cat(permutations).split(_BATCH_SIZE)
    for step, rows in enumerate(batches):
        schedule = min(10 * (step + 1) / len(batches), 1 - step / len(batches))
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * schedule
        dropout_mask = (torch.rand(hidden_size, generator=generator) >= _DROPOUT) / (1 - _DROPOUT)
        logits = _compute_logits(
            inputs.index_select(0, rows), weights | {"output": weights["output"] * dropout_mask}
        )
        optimizer.zero_grad()
        F.cross_entropy(init_scores[rows] + logits, labels[rows]).backward()
        optimizer.step()
    return {name: tensor.detach().numpy() for name, tensor in (scaling | weights).items()}


def predict_logits(state: State, features: np.ndarray) -> np.ndarray:
    """Return the residual logits. They are computed in float64, so that they do not depend on the batch."""
    tensors = {name: torch.from_numpy(array).double() for name, array in state.items()}
    return _compute_logits(_scale_features(torch.from_numpy(features).double(), tensors), tensors).numpy()


def _scale_features(features: Tensor, scaling: Mapping[str, Any]) -> Tensor:
    """Clamp to the training range first, so that the MLP does not extrapolate."""
    ratio = features.clamp(scaling["low"], scaling["high"]).div_(scaling["log_scale"])
    return ratio.abs().log1p_().copysign_(ratio).sub_(scaling["mean"]).mul_(scaling["inverse_std"])


def _compute_logits(inputs: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    return F.silu(F.linear(inputs, weights["hidden"], weights["bias"])) @ weights["output"]
