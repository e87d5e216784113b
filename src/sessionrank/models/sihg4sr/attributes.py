"""SIHG4SR V1, V3 and V3_enhanced: one graph layer over items and attributes, an item view and a side view."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from sessionrank.config.networks.sihg4sr import SIHG4SRSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.examples import SessionBatch
from sessionrank.data.ids import IdMap
from sessionrank.graphs.attribute_graph import build_attribute_graphs, get_attribute_relations
from sessionrank.models.sihg4sr.base import GraphBatch, GraphNetwork
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.functional import l2_normalize
from sessionrank.nn.item_embedding import init_embeddings
from sessionrank.nn.network import Encoding
from sessionrank.nn.readout import Readout, ReadoutIndex, apply_readouts


class AttributeBatch(NamedTuple):
    graphs: GraphBatch
    session_indices: BatchArray  # [item nodes]
    last_nodes: BatchArray  # [sessions]
    feature_bags: Bags  # average each item node's feature nodes
    category_bags: Bags | None  # average each session's category nodes
    readout: ReadoutIndex


class SIHG4SR(GraphNetwork):
    settings_type = SIHG4SRSettings
    settings: SIHG4SRSettings
    saved_names: ClassVar = {"category_embeddings": "categories"}
    view_weights: Tensor

    def __init__(self, settings: SIHG4SRSettings, catalogue: Catalogue) -> None:
        relations = get_attribute_relations(settings.item_edges, settings.category_nodes)
        super().__init__(settings, catalogue, relations, use_activation=False)
        category_count = len(catalogue.categories) * settings.category_nodes
        self.category_embeddings = nn.Parameter(init_embeddings(category_count, settings.width))
        if settings.category_nodes:
            self.id_counts["category"] = category_count
        self.readouts = nn.ModuleList(Readout(settings.width) for _ in range(2))
        # In float64, so that exact scoring uses `side_share` unrounded.
        view_weights = torch.tensor([1 - settings.side_share, settings.side_share], dtype=torch.float64)
        self.register_buffer("view_weights", view_weights, persistent=False)

    def collate(self, session_batch: SessionBatch, context: CollateContext) -> AttributeBatch:
        sessions = session_batch.sessions
        bins = self.derived_features.compute_bins(sessions, context.training)
        graphs = build_attribute_graphs(sessions, self.catalogue, bins, self.relations)
        session_indices, edges = graphs.nodes["item"].session_indices, graphs.forward_edges["describes"]
        categories = graphs.nodes.get("category")
        return AttributeBatch(
            self.collate_graphs(graphs, context),
            session_indices,
            graphs.last_nodes["item"],
            Bags.from_means(edges.offsets, edges.sources, len(graphs.nodes["feature"]), context),
            None if categories is None else Bags.from_segment_means(categories.offsets, context),
            ReadoutIndex.from_views([session_indices] * len(self.readouts), len(sessions)),
        )

    def forward(self, batch: AttributeBatch) -> Encoding:
        views = self._compute_views(batch)
        last_vectors = [view.index_select(0, batch.last_nodes) for view in views]
        vectors = apply_readouts(self.readouts, last_vectors, views, batch.readout, self.settings.last_share)
        return Encoding(self.settings.scale * vectors, self.view_weights.to(views[0].dtype))

    def _compute_views(self, batch: AttributeBatch) -> list[Tensor]:
        """Return the item view and the side view, each [item nodes, width]."""
        # Every node's output includes its session's mean input. That term is unchanged by averaging nodes,
        # so it is added afterwards, to far fewer rows.
        outputs, means = self.apply_layer(batch.graphs, self.embed_inputs(batch.graphs))
        item_view = l2_normalize(outputs["item"] + means["item"].index_select(0, batch.session_indices))

        item_features = batch.feature_bags(outputs["feature"])  # [item nodes, width]
        session_term, weight = means["feature"], 1.0  # [sessions, width]
        if batch.category_bags is not None:
            weight = self.settings.feature_share
            categories = batch.category_bags(outputs["category"]) + means["category"]
            session_term = weight * session_term + (1 - weight) * categories
        return [item_view, weight * item_features + session_term.index_select(0, batch.session_indices)]

    def embed_ids(self, node_type: str, ids: Any) -> Tensor:
        if node_type == "category":
            return self.category_embeddings.index_select(0, ids)
        return super().embed_ids(node_type, ids)

    def get_row_ids(self) -> dict[str, IdMap]:
        categories = (
            {"category_embeddings": self.catalogue.categories} if self.settings.category_nodes else {}
        )
        return super().get_row_ids() | categories

    def get_embedding_tables(self) -> list[Tensor]:
        return [*super().get_embedding_tables(), self.category_embeddings]
