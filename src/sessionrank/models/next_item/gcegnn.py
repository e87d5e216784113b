"""GCE-GNN (Wang et al., 2020): attention over the session's edges, plus attention over global neighbors."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank.config.networks.next_item import GCEGNNSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.sessions import Sessions
from sessionrank.graphs.click_graph import build_click_graphs
from sessionrank.graphs.global_graph import count_transitions, select_top_k_neighbors
from sessionrank.graphs.structure import Edges
from sessionrank.models.next_item.base import Clicks, PositionalReadout
from sessionrank.models.next_item.global_graph import NEIGHBOR_RELATION, GlobalGraphNetwork
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.dense import Dense
from sessionrank.nn.functional import dropout, pool_by_attention
from sessionrank.nn.item_embedding import ItemBatch, init_embeddings

_MAX_CLICK_DISTANCE = 3  # between global neighbors
_LEAKY_RELU_SLOPE = 0.2
_SELF_LOOP, _INCOMING, _OUTGOING = 0, 1, 2  # edge types; an edge in both directions has their sum


class LocalEdges(NamedTuple):
    targets: BatchArray
    sources: BatchArray
    edge_types: BatchArray


class GlobalEdges(NamedTuple):
    items: ItemBatch  # the distinct sources
    source_rows: BatchArray  # [edges], into `items`
    targets: BatchArray  # [edges]
    log_weights: BatchArray  # [edges]


class GCEInputs(NamedTuple):
    items: ItemBatch  # of the nodes
    node_sessions: BatchArray
    click_nodes: BatchArray
    local_edges: LocalEdges
    global_edges: GlobalEdges


class GCEGNN(GlobalGraphNetwork):
    settings_type = GCEGNNSettings
    settings: GCEGNNSettings
    item_vectors_use_graph = False
    saved_names: ClassVar = {"edge_type_embeddings": "kinds", "edge_weight_projection": "by_weight"}

    def __init__(self, settings: GCEGNNSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        width = settings.width
        self.edge_type_embeddings = nn.Parameter(init_embeddings(4, width))
        self.hidden, self.score, self.merge = Dense(width, width), Dense(width, 1), Dense(2 * width, width)
        self.edge_weight_projection = nn.Parameter(init_embeddings(1, width))
        self.readout = PositionalReadout(settings)

    def build_global_graph(self, sessions: Sessions) -> dict[str, Edges]:
        counts = count_transitions(sessions, len(self.catalogue.items), _MAX_CLICK_DISTANCE)
        return {NEIGHBOR_RELATION: select_top_k_neighbors(counts + counts.T, self.settings.neighbours)}

    def collate_inputs(self, sessions: Sessions, context: CollateContext) -> GCEInputs:
        nodes, click_edges, click_nodes = build_click_graphs(sessions)
        edges = self.select_edges(NEIGHBOR_RELATION, nodes.node_ids, context)
        neighbors, source_rows = np.unique(edges.sources, return_inverse=True)
        global_edges = GlobalEdges(
            self.item_embedding.collate(neighbors, context),
            source_rows,
            edges.targets.astype(np.int64),
            np.log1p(edges.weights),
        )
        items, local_edges = (
            self.item_embedding.collate(nodes.node_ids, context),
            _collate_local_edges(click_edges),
        )
        return GCEInputs(items, nodes.session_indices, click_nodes, local_edges, global_edges)

    def encode(self, clicks: Clicks, inputs: GCEInputs) -> Tensor:
        nodes = self.embed_inputs(inputs.items)
        means = clicks.compute_mean(nodes.index_select(0, inputs.click_nodes))
        local_outputs = self._aggregate_local(nodes, inputs.local_edges)
        global_outputs = self._aggregate_global(
            nodes, means.index_select(0, inputs.node_sessions), inputs.global_edges
        )
        return self.readout(clicks, (local_outputs + global_outputs).index_select(0, inputs.click_nodes))

    def _aggregate_local(self, nodes: Tensor, edges: LocalEdges) -> Tensor:
        sources = nodes.index_select(0, edges.sources)
        edge_vectors = self.edge_type_embeddings.index_select(0, edges.edge_types)
        scores = (nodes.index_select(0, edges.targets) * sources * edge_vectors).sum(1, keepdim=True)
        return pool_by_attention(F.leaky_relu(scores, _LEAKY_RELU_SLOPE), sources, edges.targets, len(nodes))

    def _aggregate_global(self, nodes: Tensor, session_means: Tensor, edges: GlobalEdges) -> Tensor:
        """`session_means` is [nodes, width]."""
        sources = self.embed_items(edges.items).index_select(0, edges.source_rows)
        hidden = self.hidden(sources * session_means.index_select(0, edges.targets))
        hidden = hidden + (edges.log_weights[:, None] * self.edge_weight_projection).to(hidden.dtype)
        scores = self.score(F.leaky_relu(hidden, _LEAKY_RELU_SLOPE))
        pooled = pool_by_attention(scores, sources, edges.targets, len(nodes))
        outputs = self.merge(torch.cat([nodes, pooled], dim=1)).relu()
        return dropout(outputs, self.settings.global_dropout, self.training)


def _collate_local_edges(click_edges: Edges) -> LocalEdges:
    """Return the click edges in both directions, and a self-loop for every node."""
    node_count = len(click_edges.offsets) - 1
    edges, nodes = click_edges.filter(click_edges.sources != click_edges.targets), np.arange(node_count)
    pairs = np.hstack([(edges.targets, edges.sources), (edges.sources, edges.targets), (nodes, nodes)])
    pair_types = np.repeat([_INCOMING, _OUTGOING, _SELF_LOOP], [len(edges.sources)] * 2 + [node_count])
    keys, edge_indices = np.unique(pairs[0] * node_count + pairs[1], return_inverse=True)
    targets, sources = np.divmod(keys, node_count)
    return LocalEdges(targets, sources, np.bincount(edge_indices, pair_types).astype(np.int64))
