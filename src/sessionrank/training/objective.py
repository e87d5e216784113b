"""The training objective of one stage, in two steps: `collate` on the CPU, and `compute_loss` on tensors."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sessionrank.config.network import Stage
from sessionrank.data.dataset import Dataset
from sessionrank.data.examples import Examples
from sessionrank.data.score_matrix import build_item_columns, find_viewed_cells
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.network import Network
from sessionrank.nn.softmax import SoftmaxIndex, collate_softmax, compute_label_loss
from sessionrank.training.hardware import get_training_precision
from sessionrank.training.sampling import NegativeSampler

_MAX_FULL_SOFTMAX_ITEMS, _DEFAULT_NEGATIVE_COUNT = 25_000, 2048  # for negatives="auto"


class TrainingBatch(NamedTuple):
    """All arrays that one step reads."""

    sessions: Any  # from `Network.collate`
    items: Any  # from `Network.collate_items`, for the columns of the softmax
    softmax: SoftmaxIndex
    label_columns: BatchArray  # [sessions]
    weights: BatchArray  # [sessions]


class Objective:
    """Weighted cross-entropy over a full or sampled softmax, plus the network's auxiliary loss."""

    def __init__(
        self, network: Network, stage: Stage, data: Dataset, examples: Examples, batch_size: int
    ) -> None:
        self.network, self.stage = network, stage
        self.precision = get_training_precision(network.settings, network.device)
        # The softmax covers only the items that occur in the stage's sessions.
        self.target_items = np.flatnonzero(np.bincount(examples.sessions.item_indices)).astype(np.int32)
        negative_count = network.settings.negatives
        if negative_count == "auto":
            is_large = len(self.target_items) > _MAX_FULL_SOFTMAX_ITEMS
            negative_count = _DEFAULT_NEGATIVE_COUNT if is_large and stage.order != "oldest-first" else 0
        self.sampler = (
            NegativeSampler(self.target_items, examples.labels, batch_size, negative_count)
            if negative_count
            else None
        )
        self._masks_viewed_items = network.use_repeat_gate or not data.has_repeat_labels
        self._items = self.target_items  # of the latest softmax
        self._item_columns = build_item_columns(self.target_items, len(data.catalogue.items))

    def collate(self, examples: Examples, rng: np.random.Generator) -> TrainingBatch:
        """Build the batch of `examples`, which must all be in one fold. It reads no weights."""
        network, session_batch, labels = self.network, examples.build_session_batch(), examples.labels
        first_session = int(examples.session_indices[0])
        fold = int(network.assign_folds(examples.sessions.slice(first_session, first_session + 1))[0])
        # A separate stream, so that the state of `rng` is independent of the sampling in the network.
        context = CollateContext(np.random.default_rng(rng.integers(2**62)), self.stage, fold)
        sessions = network.collate(session_batch, context)
        in_session_items, correction = network.get_in_session_items(sessions), None
        if self.sampler:
            needs_viewed_items = network.use_repeat_gate or in_session_items is not None
            viewed_items = session_batch.sessions.item_indices if needs_viewed_items else labels
            self._item_columns[self._items] = -1  # reused, so that a step's cost is independent of its size
            self._items, correction = self.sampler.sample_negatives(labels, viewed_items, rng)
            self._item_columns[self._items] = np.arange(len(self._items))
        softmax = collate_softmax(
            (len(examples), len(self._items)),
            find_viewed_cells(session_batch.sessions, self._item_columns, self._masks_viewed_items),
            self._item_columns,
            in_session_items,
            network.use_repeat_gate,
            correction,
        )
        items = network.collate_items(self._items, context)
        return TrainingBatch(sessions, items, softmax, self._item_columns[labels], examples.weights)

    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        """Return the scalar loss of a batch of tensors."""
        network = self.network
        with self.enable_autocast():
            encoding, item_vectors = network(batch.sessions), network.encode_items(batch.items)
        losses = compute_label_loss(
            encoding, item_vectors, batch.softmax, network.repeat_gate, batch.label_columns, self.precision
        )
        return (losses * batch.weights).sum() / batch.weights.sum() + encoding.auxiliary_loss

    def enable_autocast(self) -> torch.autocast:
        device_type = "cuda" if self.network.device.type == "cuda" else "cpu"
        return torch.autocast(device_type, torch.bfloat16, enabled=self.precision == torch.bfloat16)
