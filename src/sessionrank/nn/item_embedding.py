"""Item embeddings from ids and attributes, which exist for cold-start items too."""

import copy
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank.data.catalogue import Catalogue
from sessionrank.kernels.ragged import compute_lengths, compute_offsets
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import INFERENCE, BatchArray, CollateContext, to_device
from sessionrank.nn.dense import FeedForward

_MAX_PRECOMPUTED_ELEMENTS = 2**23  # items x width
_MLP_GAIN = 0.15  # item embeddings have a far smaller norm than the MLP's normalised input


def init_embeddings(row_count: int, width: int) -> Tensor:
    return torch.empty(row_count, width).uniform_(-(width**-0.5), width**-0.5)


class ItemBatch(NamedTuple):
    """The input of `ItemEmbedding`: `indices` into its precomputed table if it has one, or else bags."""

    indices: BatchArray = None
    id_bags: Bags | None = None
    feature_bags: Bags | None = None  # None if no item has attributes


class ItemEmbedding(nn.Module):
    """An item's id embedding, plus the sum of its n attribute embeddings divided by sqrt(n).

    Only items that occur in training have an id embedding. Training drops ids at random, so that the
    attribute embeddings alone are predictive.
    """

    saved_names: ClassVar = {"feature_embeddings": "table", "id_embeddings": "ids", "mlp": "mixer"}

    def __init__(
        self,
        catalogue: Catalogue,
        width: int,
        id_dropout: float,
        use_attributes: bool = True,
        hidden_width: int = 0,
    ) -> None:
        """A `hidden_width` above 0 adds a residual MLP."""
        super().__init__()
        self.catalogue = catalogue if use_attributes else catalogue.drop_attributes()
        self.id_dropout = id_dropout
        self.feature_embeddings = nn.Parameter(init_embeddings(len(catalogue.feature_category), width))
        self.id_embeddings = nn.Parameter(torch.empty(0, width))  # one row per trained item
        self.sparse_gradient = False  # of `id_embeddings`
        self.mlp = FeedForward(width, hidden_width, 0.0, _MLP_GAIN) if hidden_width else nn.Identity()
        self.trained_item_indices = np.empty(0, np.int32)
        self.id_rows = np.full(len(catalogue.items), -1, np.int32)  # each item's row in `id_embeddings`
        self._precomputed: Tensor | None = None

    def add_id_embeddings(self, item_indices: np.ndarray) -> None:
        """Add a row for each of the distinct items that has none. This invalidates existing optimisers."""
        new_items = item_indices[self.id_rows[item_indices] < 0].astype(np.int32)
        if not len(new_items):
            return
        self.id_rows[new_items] = len(self.trained_item_indices) + np.arange(len(new_items))
        self.trained_item_indices = np.concatenate([self.trained_item_indices, new_items])
        # An item with attributes starts as their embeddings alone.
        new_rows = torch.zeros(len(new_items), self.id_embeddings.shape[1])
        has_no_attributes = torch.from_numpy(~self.catalogue.has_attributes[new_items])
        new_rows[has_no_attributes] = init_embeddings(int(has_no_attributes.sum()), new_rows.shape[1])
        old_rows = self.id_embeddings.detach()
        self.id_embeddings = nn.Parameter(torch.cat([old_rows, new_rows.to(old_rows)]))

    def prepare_for_inference(self) -> Self:
        """Return a shallow copy that has all embeddings precomputed, if the catalogue is small."""
        prepared, item_count = copy.copy(self), len(self.id_rows)
        if item_count * self.id_embeddings.shape[1] <= _MAX_PRECOMPUTED_ELEMENTS:
            batch = self.collate(np.arange(item_count), INFERENCE)
            prepared._precomputed = self(to_device(batch, self.id_embeddings.device))
        return prepared

    def collate(self, item_indices: np.ndarray, context: CollateContext) -> ItemBatch:
        if self._precomputed is not None:
            return ItemBatch(item_indices)
        rows = self.id_rows[item_indices]
        uses_id = rows >= 0
        if context.rng and self.id_dropout:
            is_dropped = context.rng.random(len(rows)) < self.id_dropout
            uses_id &= ~(is_dropped & self.catalogue.has_attributes[item_indices])
        rows = rows[uses_id]
        weights, row_count = np.ones(len(rows), np.float32), len(self.trained_item_indices)
        id_bags = Bags.from_weights(
            compute_offsets(uses_id), rows, weights, row_count, context, self.sparse_gradient
        )
        if not len(self.catalogue.feature_indices):
            return ItemBatch(None, id_bags)
        offsets, features = self.catalogue.get_item_features(item_indices)
        sizes, feature_count = compute_lengths(offsets), len(self.catalogue.feature_category)
        weights = (1 / np.sqrt(np.maximum(sizes, 1))).astype(np.float32).repeat(sizes)
        return ItemBatch(None, id_bags, Bags.from_weights(offsets, features, weights, feature_count, context))

    def forward(self, batch: ItemBatch) -> Tensor:
        """Return [items, width]."""
        if batch.id_bags is None:
            assert self._precomputed is not None
            return self._precomputed.index_select(0, batch.indices)
        vectors = batch.id_bags(self.id_embeddings)
        if batch.feature_bags is not None:
            vectors = vectors + batch.feature_bags(self.feature_embeddings)
        return self.mlp(vectors)
