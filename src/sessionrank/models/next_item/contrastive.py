"""The base of S2-DHCN and COTREC: an item view that predicts, and a session view for self-supervision."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from sessionrank.config.networks.next_item import ContrastiveSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.sessions import Sessions
from sessionrank.graphs.global_graph import build_incidence_matrix
from sessionrank.models.next_item.base import Clicks, PositionalReadout
from sessionrank.models.next_item.global_graph import NEIGHBOR_RELATION, GlobalGraphNetwork, NeighborBatch
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.functional import dropout
from sessionrank.nn.item_embedding import ItemBatch


class SessionViewBatch(NamedTuple):
    items: ItemBatch  # of the clicks
    adjacency: BatchArray  # [sessions, sessions]: Jaccard similarities, with rows that sum to 1
    ssl_inputs: Any


class ContrastiveInputs(NamedTuple):
    item_view: tuple[ItemBatch, NeighborBatch]  # of the clicks
    session_view: SessionViewBatch | None  # None in inference, or without the self-supervised loss


class ContrastiveNetwork(GlobalGraphNetwork):
    settings_type = ContrastiveSettings
    settings: ContrastiveSettings

    def __init__(self, settings: ContrastiveSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.readout = PositionalReadout(settings)

    def collate_ssl_inputs(self, sessions: Sessions, context: CollateContext) -> Any:
        """Return the `inputs` of `compute_ssl_loss`."""
        return None

    @abstractmethod
    def compute_ssl_loss(self, inputs: Any, item_view: Tensor, session_view: Tensor) -> Tensor:
        """Return the self-supervised loss between the two views, each [sessions, width]."""

    def collate_items(
        self, item_indices: np.ndarray, context: CollateContext
    ) -> tuple[ItemBatch, NeighborBatch]:
        edges = self.select_edges(NEIGHBOR_RELATION, item_indices, context)
        return self.item_embedding.collate(item_indices, context), self.collate_neighbors(edges, context)

    def encode_items(self, batch: tuple[ItemBatch, NeighborBatch]) -> Tensor:
        """Return the mean of an item's embedding and of one graph convolution."""
        items, neighbors = batch
        return self.normalize_vectors((self.embed_items(items) + self.average_neighbors(neighbors)) / 2)

    def collate_inputs(self, sessions: Sessions, context: CollateContext) -> ContrastiveInputs:
        item_view = self.collate_items(sessions.item_indices, context)
        if not (context.training and self.settings.ssl_weight):
            return ContrastiveInputs(item_view, None)
        incidence = build_incidence_matrix(sessions, len(self.catalogue.items))
        overlaps = (incidence @ incidence.T).toarray()
        jaccard = overlaps / (overlaps.diagonal()[:, None] + overlaps.diagonal() - overlaps)
        session_view = SessionViewBatch(
            self.item_embedding.collate(sessions.item_indices, context),
            jaccard / jaccard.sum(axis=1, keepdims=True),
            self.collate_ssl_inputs(sessions, context),
        )
        return ContrastiveInputs(item_view, session_view)

    def encode(self, clicks: Clicks, inputs: ContrastiveInputs) -> Tensor:
        vectors = self.encode_items(inputs.item_view)
        return self.readout(clicks, dropout(vectors, self.settings.dropout, self.training))

    def compute_auxiliary_loss(
        self, clicks: Clicks, inputs: ContrastiveInputs, session_vectors: Tensor
    ) -> Tensor | float:
        if (batch := inputs.session_view) is None:
            return 0.0
        means = clicks.compute_mean(self.embed_items(batch.items))
        session_view = (means + batch.adjacency @ means) / 2
        return self.settings.ssl_weight * self.compute_ssl_loss(
            batch.ssl_inputs, session_vectors, session_view
        )
