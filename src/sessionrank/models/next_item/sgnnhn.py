"""SGNN-HN (Pan et al., 2020): gated graph layers with a star node, followed by a highway gate."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from sessionrank.config.networks.next_item import SGNNHNSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.sessions import Sessions
from sessionrank.models.next_item.base import ClickNetwork, Clicks
from sessionrank.models.next_item.session_graph import SessionGraphBatch, collate_session_graphs
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import CollateContext
from sessionrank.nn.dense import Dense
from sessionrank.nn.functional import pool_by_attention
from sessionrank.nn.gated import AdditiveAttention, GatedGraphLayer, Highway
from sessionrank.nn.item_embedding import init_embeddings


class SGNNHN(ClickNetwork):
    settings_type = SGNNHNSettings
    settings: SGNNHNSettings
    saved_names: ClassVar = {
        "node_gate_query": "to_nodes",
        "star_query": "to_star",
        "position_embeddings": "positions",
    }

    def __init__(self, settings: SGNNHNSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        width = settings.width
        self.layer, self.highway = GatedGraphLayer(width), Highway(width)
        # Each is the product of the paper's query and key matrices.
        self.node_gate_query, self.star_query = Dense(width, width), Dense(width, width)
        self.position_embeddings = nn.Parameter(init_embeddings(settings.window, width))
        self.attention, self.out = AdditiveAttention(width, 2 * width), Dense(2 * width, width)

    def collate_inputs(self, sessions: Sessions, context: CollateContext) -> tuple[SessionGraphBatch, Bags]:
        graphs, nodes = collate_session_graphs(sessions, self.item_embedding, context)
        return graphs, Bags.from_segment_means(nodes.offsets, context)

    def encode(self, clicks: Clicks, inputs: tuple[SessionGraphBatch, Bags]) -> Tensor:
        graphs, node_mean_bags = inputs
        nodes = embeddings = self.embed_inputs(graphs.items)
        sessions, star = graphs.node_sessions, node_mean_bags(embeddings)

        def compute_scores(query: Tensor, keys: Tensor) -> Tensor:
            return (query.index_select(0, sessions) * keys).sum(1, keepdim=True) / self.settings.width**0.5

        for _ in range(self.settings.layers):
            nodes = self.layer(nodes, graphs.neighbor_bags)
            gate = compute_scores(self.node_gate_query(star), nodes).sigmoid()
            nodes = nodes.lerp(star.index_select(0, sessions), gate)
            star = pool_by_attention(compute_scores(self.star_query(star), nodes), nodes, sessions, len(star))

        vectors = self.highway(embeddings, nodes).index_select(0, graphs.click_nodes)
        vectors = vectors + self.position_embeddings.index_select(0, clicks.positions_from_end)
        last = clicks.select_last(vectors)
        pooled = self.attention(vectors, torch.cat([last, star], dim=1), clicks.session_indices)
        return self.out(torch.cat([last, pooled], dim=1))
