"""The base of the next-item networks, which encode a session's latest clicks as one vector."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank.config.network import NetworkSettings
from sessionrank.config.networks.next_item import ClickSettings
from sessionrank.data.examples import SessionBatch
from sessionrank.data.sessions import Sessions
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.dense import Dense
from sessionrank.nn.functional import dropout, l2_normalize
from sessionrank.nn.gated import AdditiveAttention
from sessionrank.nn.item_embedding import ItemBatch, init_embeddings
from sessionrank.nn.network import Encoding, Network


class Clicks(NamedTuple):
    """The index arrays of a batch's clicks. The methods map [clicks, width] to [sessions, width]."""

    session_indices: BatchArray  # int64 [clicks]
    positions_from_end: BatchArray  # [clicks]
    last_indices: BatchArray  # [sessions]
    mean_bags: Bags

    @classmethod
    def from_sessions(cls, sessions: Sessions, context: CollateContext) -> "Clicks":
        session_indices, last_indices = sessions.session_indices.astype(np.int64), sessions.last_event_indices
        positions_from_end = last_indices[session_indices] - np.arange(len(session_indices))
        mean_bags = Bags.from_segment_means(sessions.offsets, context)
        return cls(session_indices, positions_from_end, last_indices, mean_bags)

    def select_last(self, vectors: Tensor) -> Tensor:
        return vectors.index_select(0, self.last_indices)

    def compute_mean(self, vectors: Tensor) -> Tensor:
        return self.mean_bags(vectors)


class ClickNetwork(Network):
    """A subclass implements `encode`, and `collate_inputs` if it needs more than each click's item."""

    settings_type: ClassVar[type[NetworkSettings]] = ClickSettings
    settings: ClickSettings

    def collate(self, session_batch: SessionBatch, context: CollateContext) -> tuple[Clicks, Any]:
        sessions = self.truncate_sessions(session_batch.sessions)
        return Clicks.from_sessions(sessions, context), self.collate_inputs(sessions, context)

    def collate_inputs(self, sessions: Sessions, context: CollateContext) -> Any:
        """Return the `inputs` of `encode`. The default is each click's item, for `embed_inputs`."""
        return self.item_embedding.collate(sessions.item_indices, context)

    def forward(self, batch: tuple[Clicks, Any]) -> Encoding:
        vectors = self.encode(*batch).to(self.item_embedding.id_embeddings.dtype)
        loss = self.compute_auxiliary_loss(*batch, vectors) if self.training else 0.0
        return Encoding(
            self.settings.scale * self.normalize_vectors(vectors)[None], vectors.new_ones(1), loss
        )

    def encode(self, clicks: Clicks, inputs: Any) -> Tensor:
        """Return [sessions, width]. A subclass implements either this or `forward`."""
        raise NotImplementedError

    def compute_auxiliary_loss(self, clicks: Clicks, inputs: Any, session_vectors: Tensor) -> Tensor | float:
        return 0.0

    def encode_items(self, batch: Any) -> Tensor:
        return self.embed_items(batch)

    def truncate_sessions(self, sessions: Sessions) -> Sessions:
        """Keep the latest `window` clicks of each session."""
        if sessions.lengths.max() <= self.settings.window:
            return sessions
        return sessions.filter_events(sessions.positions_from_end < self.settings.window)

    def embed_items(self, items: ItemBatch) -> Tensor:
        return self.normalize_vectors(self.item_embedding(items))

    def embed_inputs(self, items: ItemBatch) -> Tensor:
        """Return the embeddings of clicked items, with dropout."""
        return dropout(self.embed_items(items), self.settings.dropout, self.training)

    def normalize_vectors(self, vectors: Tensor) -> Tensor:
        return l2_normalize(vectors) if self.settings.cosine else vectors


class PositionalReadout(nn.Module):
    """Additive attention over the clicks, with reversed position embeddings and their mean as the query."""

    saved_names: ClassVar = {"position_embeddings": "positions", "projection": "project"}

    def __init__(self, settings: ClickSettings) -> None:
        super().__init__()
        width = settings.width
        self.position_embeddings = nn.Parameter(init_embeddings(settings.window, width))  # already projected
        self.projection, self.attention = Dense(width, width), AdditiveAttention(width, width)

    def forward(self, clicks: Clicks, vectors: Tensor) -> Tensor:
        positions = self.position_embeddings.index_select(0, clicks.positions_from_end)
        keys = torch.tanh(self.projection(vectors) + positions)
        # The attention weights start near 0 with either sign, and after L2 normalisation a negative sum
        # never changes sign. Adding the mean makes it start positive.
        mean = clicks.compute_mean(vectors)
        return mean + self.attention(vectors, mean, clicks.session_indices, keys)
