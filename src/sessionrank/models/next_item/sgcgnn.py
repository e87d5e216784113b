"""SGC-GNN (Chu and Jia, 2022): the ongoing session's graph (OSG), and a global graph of items and sessions'
context nodes (GCSG), which is contrasted with a copy of itself under edge dropout.
"""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import diags_array
from torch import Tensor
from torch.nn import functional as F

from sessionrank.config.networks.next_item import SGCGNNSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.score_matrix import Cells
from sessionrank.data.sessions import Sessions
from sessionrank.graphs.global_graph import build_incidence_matrix, count_transitions, select_top_k_neighbors
from sessionrank.graphs.structure import Edges
from sessionrank.kernels.ragged import compute_lengths
from sessionrank.models.next_item.base import Clicks, PositionalReadout
from sessionrank.models.next_item.global_graph import GlobalGraphNetwork, NeighborBatch
from sessionrank.models.next_item.session_graph import SessionGraphBatch, collate_session_graphs
from sessionrank.nn.batch import INFERENCE, BatchArray, CollateContext, to_device
from sessionrank.nn.dense import Dense
from sessionrank.nn.functional import dropout, l2_normalize, pool_by_attention
from sessionrank.nn.gated import GatedGraphLayer, Highway
from sessionrank.nn.item_embedding import ItemBatch
from sessionrank.nn.network import Encoding
from sessionrank.runtime.state import State

_PREDECESSORS, _SUCCESSORS, _CONTEXTS = "before", "after", "held by"  # relation names, which are saved keys
_CONTEXT_CHUNK_SIZE = 8192  # sessions encoded at once, which bounds memory


class GCSGBatch(NamedTuple):
    """The global neighborhood of some items."""

    predecessors: NeighborBatch
    successors: NeighborBatch
    context_rows: BatchArray  # [items * contexts], into the context table, whose final row is padding
    context_mask: BatchArray  # bool [items, contexts, 1], false for padding
    context_counts: BatchArray  # [items]


class SGCInputs(NamedTuple):
    osg: SessionGraphBatch
    node_items: BatchArray
    gcsg: GCSGBatch
    augmented_gcsg: GCSGBatch | None  # with edge dropout; None without the self-supervised loss


class SGCGNN(GlobalGraphNetwork):
    settings_type = SGCGNNSettings
    settings: SGCGNNSettings
    saved_names: ClassVar = {
        "item_query": "to_items",
        "context_query": "to_context",
        "context_readout": "start",
    }

    def __init__(self, settings: SGCGNNSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        width = settings.width
        self.osg, self.osg_highway = GatedGraphLayer(width), Highway(width)
        self.gcsg, self.gcsg_highway = GatedGraphLayer(width), Highway(width)
        # Each is the product of the paper's query and key matrices.
        self.item_query, self.context_query = Dense(width, width), Dense(width, width)
        self.context_readout, self.readout = PositionalReadout(settings), PositionalReadout(settings)
        # The context of each session in the global graph, and a row of zeros. It has no gradient.
        self._context_table: Tensor | None = None
        self._steps_since_refresh = 0

    def build_global_graph(self, sessions: Sessions) -> dict[str, Edges]:
        item_count, settings = len(self.catalogue.items), self.settings
        transitions = count_transitions(sessions, item_count)
        recency = build_incidence_matrix(sessions, item_count).T @ diags_array(
            np.arange(1.0, len(sessions) + 1)
        )
        return {
            _PREDECESSORS: select_top_k_neighbors(transitions.T, settings.neighbours),
            _SUCCESSORS: select_top_k_neighbors(transitions, settings.neighbours),
            _CONTEXTS: select_top_k_neighbors(recency, settings.contexts),
        }

    def collate_inputs(self, sessions: Sessions, context: CollateContext) -> SGCInputs:
        osg, nodes = collate_session_graphs(sessions, self.item_embedding, context)
        items, augmented_gcsg = nodes.node_ids, None
        if context.training and self.settings.ssl_weight:
            augmented_gcsg = self._collate_gcsg(items, context, self.settings.ssl_dropout)
        return SGCInputs(osg, items, self._collate_gcsg(items, context), augmented_gcsg)

    def get_in_session_items(self, batch: tuple[Clicks, SGCInputs]) -> Cells:
        _, inputs = batch
        return inputs.osg.node_sessions, inputs.node_items

    def collate_items(self, item_indices: np.ndarray, context: CollateContext) -> tuple[ItemBatch, GCSGBatch]:
        return self.item_embedding.collate(item_indices, context), self._collate_gcsg(item_indices, context)

    def _collate_gcsg(
        self, item_indices: np.ndarray, context: CollateContext, edge_dropout: float = 0
    ) -> GCSGBatch:
        edges = [
            self.select_edges(name, item_indices, context) for name in (_PREDECESSORS, _SUCCESSORS, _CONTEXTS)
        ]
        if context.rng and edge_dropout:
            edges = [relation_edges.drop_edges(edge_dropout, context.rng) for relation_edges in edges]
        predecessors, successors, contexts = edges
        padding_row = len(self._context_sessions)
        context_rows = contexts.pad_sources(self.settings.contexts, padding_row)
        return GCSGBatch(
            self.collate_neighbors(predecessors, context),
            self.collate_neighbors(successors, context),
            context_rows.ravel(),
            (context_rows < padding_row)[..., None],
            compute_lengths(contexts.offsets),
        )

    def forward(self, batch: tuple[Clicks, SGCInputs]) -> Encoding:
        settings, (clicks, inputs) = self.settings, batch
        sessions, click_nodes = inputs.osg.node_sessions, inputs.osg.click_nodes
        osg = embeddings = self.embed_inputs(inputs.osg.items)
        for _ in range(settings.layers):
            osg = self.osg(dropout(osg, settings.dropout, self.training), inputs.osg.neighbor_bags)

        contexts = self._encode_contexts(clicks, embeddings.index_select(0, click_nodes)).index_select(
            0, sessions
        )
        gcsg = self._apply_gcsg(inputs.gcsg, embeddings, contexts)
        nodes = self._combine_graphs(self.osg_highway(embeddings, osg), gcsg)
        vectors = settings.scale * self.normalize_vectors(
            self.readout(clicks, nodes.index_select(0, click_nodes))
        )
        in_session_logits = (vectors.index_select(0, sessions) * nodes).sum(dim=1)

        loss: Tensor | float = 0.0
        if inputs.augmented_gcsg is not None:
            query = self.context_query(contexts) / settings.width**0.5
            pooled_views = [
                pool_by_attention((query * view).sum(1, keepdim=True), view, sessions, len(vectors))
                for view in (gcsg, self._apply_gcsg(inputs.augmented_gcsg, embeddings, contexts))
            ]
            loss = settings.ssl_weight * _compute_info_nce(
                l2_normalize(torch.cat(pooled_views)), settings.temperature
            )
        return Encoding(vectors[None], vectors.new_ones(1), loss, in_session_logits)

    def encode_items(self, batch: tuple[ItemBatch, GCSGBatch]) -> Tensor:
        """Outside a session, an item's embedding replaces its OSG vector."""
        items, gcsg = batch
        embeddings = self.embed_items(items)
        is_known = embeddings.detach().any(dim=1, keepdim=True)  # masks the layer's bias for unknown items
        return self._combine_graphs(embeddings, self._apply_gcsg(gcsg, embeddings)) * is_known

    def _combine_graphs(self, osg: Tensor, gcsg: Tensor) -> Tensor:
        unweighted, weighted = (osg, gcsg) if self.settings.mu_on == "gcsg" else (gcsg, osg)
        return self.normalize_vectors(unweighted + self.settings.mu * weighted)

    def _apply_gcsg(
        self, batch: GCSGBatch, embeddings: Tensor, ongoing_contexts: Tensor | None = None
    ) -> Tensor:
        """Apply one GCSG layer. `ongoing_contexts` adds to each item the context node of its session."""
        messages = self.average_neighbors(batch.predecessors), self.average_neighbors(batch.successors)
        updated = self.gcsg.update_nodes(embeddings, *messages)

        assert self._context_table is not None, "call on_step_start or prepare_for_inference first"
        contexts = self._context_table.index_select(0, batch.context_rows).unflatten(
            0, batch.context_mask.shape[:2]
        )
        query = self.item_query(embeddings) / self.settings.width**0.5
        with torch.autocast("cpu", enabled=False):  # many small products, which are slower in bfloat16
            gates = (contexts @ query.to(embeddings.dtype)[..., None]).sigmoid() * batch.context_mask
            context_sum, gate_sum = (gates.mT @ contexts)[:, 0], gates.sum(dim=1)
        if ongoing_contexts is None:
            counts = batch.context_counts.clamp_min(1)
        else:
            gate, counts = (
                (query * ongoing_contexts).sum(dim=1, keepdim=True).sigmoid(),
                batch.context_counts + 1,
            )
            context_sum, gate_sum = context_sum + gate * ongoing_contexts, gate_sum + gate
        return self.gcsg_highway(embeddings, updated + (context_sum - gate_sum * updated) / counts[:, None])

    def _encode_contexts(self, clicks: Clicks, vectors: Tensor) -> Tensor:
        if self.settings.context_start == "attention":
            return self.normalize_vectors(self.context_readout(clicks, vectors))
        return self.normalize_vectors(clicks.compute_mean(vectors))

    @torch.no_grad()
    def _refresh_context_table(self, context: CollateContext) -> None:
        items = self.item_embedding.collate(np.arange(len(self.catalogue.items)), context)
        embeddings, chunks = self.embed_items(to_device(items, self.device)), []
        for start in range(0, len(self._context_sessions), _CONTEXT_CHUNK_SIZE):
            sessions = self.truncate_sessions(
                self._context_sessions.slice(start, start + _CONTEXT_CHUNK_SIZE)
            )
            batch: Any = Clicks.from_sessions(sessions, INFERENCE), sessions.item_indices
            clicks, click_items = to_device(batch, self.device)
            chunks.append(self._encode_contexts(clicks, embeddings[click_items]))
        self._context_table, self._steps_since_refresh = F.pad(torch.cat(chunks), (0, 0, 0, 1)), 0

    def on_epoch_start(self) -> None:
        self._context_table = None  # so that an epoch is the same after resuming from a checkpoint

    def on_step_start(self) -> None:
        if self._context_table is None or self._steps_since_refresh > self.settings.refresh:
            self._refresh_context_table(CollateContext(np.random.default_rng(int(torch.randint(2**62, ())))))
        self._steps_since_refresh += 1

    def prepare_for_inference(self) -> Self:
        prepared = super().prepare_for_inference()
        prepared._refresh_context_table(INFERENCE)
        return prepared

    def fit_statistics(self, data: Dataset) -> None:
        super().fit_statistics(data)
        graphs = self._full_graph, *self._out_of_fold_graphs
        # Only sessions with a context edge are kept, so the cost is proportional to the item count.
        session_indices = np.unique(np.concatenate([graph[_CONTEXTS].sources for graph in graphs]))
        for graph in graphs:
            sources = session_indices.searchsorted(graph[_CONTEXTS].sources).astype(np.int32)
            graph[_CONTEXTS] = replace(graph[_CONTEXTS], sources=sources)
        self._context_sessions, self._context_table = data.sessions.take(session_indices), None

    def get_statistics_state(self) -> State:
        sessions = self._context_sessions
        return super().get_statistics_state() | {"offsets": sessions.offsets, "item": sessions.item_indices}

    def load_statistics_state(self, state: State) -> None:
        super().load_statistics_state(state)
        unused = np.zeros(len(state["item"]), np.uint8)  # times and event types
        self._context_sessions = Sessions(state["offsets"], state["item"], unused, unused)


def _compute_info_nce(vectors: Tensor, temperature: float) -> Tensor:
    """Rows k and k + n / 2 of the n rows are a positive pair, and all other rows are their negatives."""
    rows = torch.arange(len(vectors), device=vectors.device)
    logits = (vectors @ vectors.T / temperature).float().masked_fill(rows[:, None] == rows, -torch.inf)
    return F.cross_entropy(logits, rows.roll(len(rows) // 2))
