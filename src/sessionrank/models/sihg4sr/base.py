"""The base of all SIHG4SR variants: node embeddings, edge dropout and the graph layer."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank.config.networks.sihg4sr import GraphSettings, GraphStage
from sessionrank.data.catalogue import Catalogue
from sessionrank.graphs.structure import Graphs, Relation
from sessionrank.models.sihg4sr.layer import GraphLayer
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import INFERENCE, CollateContext, to_device
from sessionrank.nn.functional import dropout, l2_normalize
from sessionrank.nn.item_embedding import init_embeddings
from sessionrank.nn.network import Network


class GraphBatch(NamedTuple):
    ids: dict[str, Any]  # by node type, the input of `embed_ids`
    mean_bags: dict[str, Bags]  # by node type; they average each session's inputs
    layer: Any


class GraphNetwork(Network):
    settings: GraphSettings
    saved_names: ClassVar = {"bin_embeddings": "bins"}

    def __init__(
        self,
        settings: GraphSettings,
        catalogue: Catalogue,
        relations: Mapping[str, Relation],
        use_activation: bool,
    ) -> None:
        super().__init__(settings, catalogue)
        layer_type = GraphLayer
        if settings.backend == "dgl":
            from sessionrank.models.sihg4sr.dgl_layer import DGLGraphLayer

            layer_type = DGLGraphLayer
        self.relations = relations
        self.bin_embeddings = nn.Parameter(init_embeddings(len(self.derived_features), settings.width))
        self.layer = layer_type(relations, settings.width, settings.heads, settings.dropout, use_activation)
        self.id_counts = {  # of the node types whose input depends on the id alone
            "item": len(catalogue.items),
            "feature": len(catalogue.feature_category) + len(self.derived_features),
        }
        self._precomputed_features: Tensor | None = None

    def collate_graphs(self, graphs: Graphs, context: CollateContext) -> GraphBatch:
        if context.rng and isinstance(context.stage, GraphStage) and context.stage.edge_dropout:
            graphs = graphs.drop_edges(context.stage.edge_dropout, context.rng)
        ids = {name: self._collate_ids(name, graphs.nodes[name].ids, context) for name in self.id_counts}
        mean_bags = {
            node_type: Bags.from_means(nodes.offsets, nodes.rows, len(nodes.ids), context)
            for node_type, nodes in graphs.nodes.items()
        }
        return GraphBatch(ids, mean_bags, self.layer.collate(graphs, context))

    def _collate_ids(self, node_type: str, ids: np.ndarray, context: CollateContext) -> Any:
        return self.item_embedding.collate(ids, context) if node_type == "item" else ids

    def embed_ids(self, node_type: str, ids: Any) -> Tensor:
        if node_type == "item":
            return l2_normalize(dropout(self.item_embedding(ids), self.settings.dropout, self.training))
        features = self._precomputed_features
        return (self._concatenate_features() if features is None else features).index_select(0, ids)

    def _concatenate_features(self) -> Tensor:
        return torch.cat([self.item_embedding.feature_embeddings, self.bin_embeddings])

    def embed_inputs(self, batch: GraphBatch) -> dict[str, Tensor]:
        """Return [distinct ids, width] for each node type in `id_counts`."""
        return {node_type: self.embed_ids(node_type, ids) for node_type, ids in batch.ids.items()}

    def apply_layer(self, batch: GraphBatch, tables: dict[str, Tensor]) -> tuple[dict[str, Tensor], ...]:
        """Return, by node type, the layer's outputs [nodes, width] and the mean inputs [sessions, width]."""
        means = {node_type: bags(tables[node_type]) for node_type, bags in batch.mean_bags.items()}
        return self.layer(batch.layer, tables), means

    def prepare_for_inference(self) -> Self:
        prepared = super().prepare_for_inference()

        def embed_all(node_type: str) -> Tensor:
            ids = prepared._collate_ids(node_type, np.arange(self.id_counts[node_type]), INFERENCE)
            return prepared.embed_ids(node_type, to_device(ids, self.device))

        prepared._precomputed_features = self._concatenate_features()
        prepared.layer = self.layer.prepare_for_inference(self.id_counts, embed_all)
        return prepared

    def get_embedding_tables(self) -> list[Tensor]:
        return [
            self.item_embedding.feature_embeddings,
            self.item_embedding.id_embeddings,
            self.bin_embeddings,
        ]

    @torch.no_grad()
    def on_optimizer_step(self) -> None:
        """Clip embedding rows to norm 1."""
        for table in self.get_embedding_tables():
            if table.grad is not None and table.grad.is_sparse:  # only these rows have changed
                rows = table.grad.coalesce().indices()[0]
                table.index_copy_(0, rows, _clip_row_norms(table.index_select(0, rows)))
            else:
                _clip_row_norms(table)


def _clip_row_norms(rows: Tensor) -> Tensor:
    """Clip to norm 1 in place."""
    return rows.div_(torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_(min=1))
