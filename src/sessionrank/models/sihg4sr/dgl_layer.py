"""The graph layer on DGL's graphs and modules, with the same weights: the test oracle and speed baseline."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from sessionrank.errors import ConfigError
from sessionrank.graphs.structure import Graphs, Relation, add_reverse_relations
from sessionrank.models.sihg4sr.layer import GraphLayer
from sessionrank.nn.batch import CollateContext
from sessionrank.nn.graph_attention import LEAKY_RELU_SLOPE

os.environ.setdefault("DGLBACKEND", "pytorch")  # otherwise DGL prints to stdout and writes to $HOME
try:
    import dgl
    from dgl.nn import GATConv, HeteroGraphConv
except ImportError as error:
    raise ConfigError(f"backend=dgl needs DGL ({error}). Run `make setup`, or set backend=tuned.") from None


class DGLGraphLayer(GraphLayer):
    def __init__(
        self,
        relations: Mapping[str, Relation],
        width: int,
        head_count: int,
        dropout_rate: float,
        use_activation: bool,
    ) -> None:
        super().__init__(relations, width, head_count, dropout_rate, use_activation)
        options = {
            "feat_drop": dropout_rate,
            "attn_drop": dropout_rate,
            "negative_slope": LEAKY_RELU_SLOPE,
            "activation": nn.LeakyReLU(LEAKY_RELU_SLOPE) if use_activation else None,
        }
        # The modules' initial weights are never used: `forward` substitutes this layer's.
        with torch.random.fork_rng(devices=[]):
            modules = {name: GATConv(width, width, head_count, **options) for name in self.relations}
        for module in modules.values():
            module.res_fc = nn.Identity()  # every head adds the node's input unchanged
        # Not registered as a submodule, so that both backends have the same state dict.
        self.__dict__["convolution"] = HeteroGraphConv(modules, aggregate="sum")

    def prepare_for_inference(self, id_counts: Mapping[str, int], embed_all: Callable[[str], Tensor]) -> Self:
        return self

    def collate(self, graphs: Graphs, context: CollateContext) -> Any:
        heterographs = [_build_heterograph(graphs, index) for index in range(len(graphs.last_nodes["item"]))]
        # GATConv fails on a node type without nodes, so each type gets one isolated padding node.
        no_edges: dict[Any, Any] = dict.fromkeys(heterographs[0].canonical_etypes, ([], []))
        padding = dgl.heterograph(no_edges, dict.fromkeys(graphs.nodes, 1))
        node_rows = {node_type: nodes.rows for node_type, nodes in graphs.nodes.items()}
        return dgl.batch([*heterographs, padding]), node_rows

    def forward(self, batch: Any, tables: dict[str, Tensor]) -> dict[str, Tensor]:
        graph, node_rows = batch
        inputs = {name: F.pad(table[node_rows[name]], (0, 0, 0, 1)) for name, table in tables.items()}
        weights: dict[str, Tensor] = {}
        for name, relation in self.relations.items():
            operator = self.operators[relation.operator]
            weights[f"mods.{name}.fc.weight"] = operator.projection
            weights[f"mods.{name}.attn_l"] = operator.attention[None, :, 0]
            weights[f"mods.{name}.attn_r"] = operator.attention[None, :, 1]
            weights[f"mods.{name}.bias"] = operator.bias.flatten()
        convolution = self.__dict__["convolution"].train(self.training)
        outputs = functional_call(convolution, weights, (graph, inputs))
        return {node_type: heads.max(dim=1).values[:-1] for node_type, heads in outputs.items()}


def _build_heterograph(graphs: Graphs, session_index: int) -> "dgl.DGLGraph":
    """Return one session's graph, in which an edge of weight n is n parallel edges."""
    starts = {name: nodes.offsets[session_index] for name, nodes in graphs.nodes.items()}
    counts = {
        name: int(nodes.offsets[session_index + 1] - starts[name]) for name, nodes in graphs.nodes.items()
    }
    pairs = {}
    for name, (source, target, _) in add_reverse_relations(graphs.relations).items():
        edges = graphs.edges[name]
        indices = np.arange(edges.offsets[starts[target]], edges.offsets[starts[target] + counts[target]])
        indices = np.repeat(indices, edges.weights[indices].astype(int))
        endpoints = edges.sources[indices] - starts[source], edges.targets[indices] - starts[target]
        pairs[source, name, target] = tuple(torch.from_numpy(nodes).long() for nodes in endpoints)
    return dgl.heterograph(pairs, counts)
