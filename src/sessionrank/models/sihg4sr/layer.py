"""The heterogeneous graph attention layer: the relations are summed per head, then max-pooled over heads."""

import copy
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank.graphs.structure import Graphs, Relation, add_reverse_relations
from sessionrank.nn.batch import BatchArray, CollateContext, Groups
from sessionrank.nn.functional import dropout, get_padding_row_count, linear
from sessionrank.nn.graph_attention import (
    EdgeIndex,
    Messages,
    NodeIndex,
    aggregate_max_over_heads,
    compute_edge_softmax,
)

_MAX_PRECOMPUTED_ELEMENTS = 2**26  # of the value tables of one layer
_SOURCE, _TARGET = 0, 1

type _Projection = tuple[str, str]  # an operator, and a source node type that it projects
type _Role = tuple[str, int]  # an operator, and _SOURCE or _TARGET


class LayerBatch(NamedTuple):
    nodes: dict[str, NodeIndex]  # by node type
    edges: dict[str, EdgeIndex]  # by relation
    projected_rows: dict[_Projection, BatchArray]  # of the input table; absent if values are precomputed


class AttentionOperator(nn.Module):
    """The weights of one graph attention operator. Every head has the full width."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()

        def init_parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-(width**-0.5), width**-0.5))

        self.projection = init_parameter(head_count * width, width)
        self.attention = init_parameter(head_count, 2, width)  # for sources and for targets
        self.bias = init_parameter(head_count, width)

    def fold_attention(self) -> Tensor:
        """Return a W as [2, heads, width]. As a . (W x) = x . (a W), targets are never projected."""
        return (self.attention @ self.projection.unflatten(0, self.bias.shape)).transpose(0, 1)

    def project_values(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.projection).unflatten(1, self.bias.shape)  # [rows, heads, width]


class GraphLayer(nn.Module):
    def __init__(
        self,
        relations: Mapping[str, Relation],
        width: int,
        head_count: int,
        dropout_rate: float,
        use_activation: bool,
    ) -> None:
        """With `use_activation`, a LeakyReLU follows every operator."""
        super().__init__()
        self.relations = add_reverse_relations(relations)
        self.dropout_rate, self.use_activation = dropout_rate, use_activation
        names = dict.fromkeys(relation.operator for relation in self.relations.values())
        self.operators = {name: AttentionOperator(width, head_count) for name in names}
        for name, operator in self.operators.items():
            self.add_module(name, operator)
        self._roles: dict[str, list[_Role]] = {}  # by node type
        self._projections: dict[_Projection, list[str]] = {}  # the relations that use each
        for name, (source, target, operator_name) in self.relations.items():
            self._projections.setdefault((operator_name, source), []).append(name)
            for node_type, side in (source, _SOURCE), (target, _TARGET):
                if (operator_name, side) not in self._roles.setdefault(node_type, []):
                    self._roles[node_type].append((operator_name, side))
        self._precomputed_attention: dict[str, Tensor] = {}
        self._precomputed_values: dict[_Projection, Tensor] = {}  # one row per id

    def prepare_for_inference(self, id_counts: Mapping[str, int], embed_all: Callable[[str], Tensor]) -> Self:
        """Return a shallow copy with precomputed values for the smallest tables.

        `embed_all` returns the inputs of all ids of a node type in `id_counts`.
        """
        prepared, capacity, embed_all = copy.copy(self), _MAX_PRECOMPUTED_ELEMENTS, cache(embed_all)
        prepared._precomputed_attention, prepared._precomputed_values = self._fold_attention(), {}
        by_size = sorted(
            (id_counts[source], name, source) for name, source in self._projections if source in id_counts
        )
        for id_count, name, source in by_size:
            operator = self.operators[name]
            if (capacity := capacity - id_count * operator.bias.numel()) >= 0:
                prepared._precomputed_values[name, source] = operator.project_values(
                    embed_all(source)
                ).float()
        return prepared

    def collate(self, graphs: Graphs, context: CollateContext) -> Any:
        training = context.training
        batch = LayerBatch({}, {}, {})
        for node_type, nodes in graphs.nodes.items():
            by_row = Groups.from_keys(nodes.rows, len(nodes.ids)) if training else None
            batch.nodes[node_type] = NodeIndex(nodes.rows, by_row)
        for projection, names in self._projections.items():
            sources = graphs.nodes[projection[1]]
            source_rows = [sources.rows[graphs.edges[name].sources] for name in names]
            if (values := self._precomputed_values.get(projection)) is not None:
                value_row_of_input, value_count = sources.ids, values.shape[0]
            else:
                projected_rows, value_row_of_input = _select_projected_rows(source_rows, len(sources.ids))
                batch.projected_rows[projection], value_count = projected_rows, len(projected_rows)
            for name, rows in zip(names, source_rows, strict=True):
                edges, value_rows = graphs.edges[name], value_row_of_input[rows]
                targets = edges.targets if training else None
                by_value_row = Groups.from_keys(value_rows, value_count) if training else None
                batch.edges[name] = EdgeIndex(
                    edges.offsets, edges.weights, rows, value_rows, targets, by_value_row
                )
        return batch

    def forward(self, batch: Any, tables: dict[str, Tensor]) -> dict[str, Tensor]:
        """Map, for each node type, inputs [distinct ids, width] to outputs [nodes, width]."""
        rate = self.dropout_rate
        tables = {node_type: dropout(table, rate, self.training) for node_type, table in tables.items()}
        values = self._precomputed_values | {
            (name, source): self.operators[name].project_values(tables[source].index_select(0, rows))
            for (name, source), rows in batch.projected_rows.items()
        }
        scores = self._compute_scores(tables)
        incoming: dict[str, list[Messages]] = {node_type: [] for node_type in tables}
        for relation, (source, target, name) in self.relations.items():
            edges = batch.edges[relation]
            weights = compute_edge_softmax(
                edges, batch.nodes[target], scores[source][name, _SOURCE], scores[target][name, _TARGET]
            )
            weights = dropout(weights, rate, self.training)
            incoming[target].append(Messages(edges, weights, values[name, source], self.operators[name].bias))
        return {
            node_type: aggregate_max_over_heads(
                messages, batch.nodes[node_type], tables[node_type], self.use_activation
            )
            for node_type, messages in incoming.items()
        }

    def _fold_attention(self) -> dict[str, Tensor]:
        """Return [roles * heads, width] for each node type."""
        folded = {name: operator.fold_attention() for name, operator in self.operators.items()}
        return {
            node_type: torch.cat([folded[name][side] for name, side in roles])
            for node_type, roles in self._roles.items()
        }

    def _compute_scores(self, tables: dict[str, Tensor]) -> dict[str, dict[_Role, Tensor]]:
        """Return [rows, heads] for each node type and role, in full precision, from one product per type."""
        scores = {}
        with torch.autocast("cuda" if tables["item"].is_cuda else "cpu", enabled=False):
            for node_type, attention in (self._precomputed_attention or self._fold_attention()).items():
                roles = self._roles[node_type]
                stacked = F.linear(tables[node_type], attention).unflatten(1, (len(roles), -1))
                scores[node_type] = dict(
                    zip(roles, stacked.transpose(0, 1).contiguous().unbind(), strict=True)
                )
        return scores


def _select_projected_rows(source_rows: list[np.ndarray], row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the padded input rows that are the source of an edge, and each input row's index among them.

    Only these are projected: in short sessions, most n-gram nodes have no edge.
    """
    is_source = np.zeros(row_count, bool)
    for rows in source_rows:
        is_source[rows] = True
    selected = np.flatnonzero(is_source)
    if padding := get_padding_row_count(len(selected)):
        selected = np.append(selected, np.zeros(padding, np.int64))
    return selected, is_source.cumsum(dtype=np.int32) - 1
