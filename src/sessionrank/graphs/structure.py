"""A batch of heterogeneous session graphs: nodes by type, and edges by relation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sessionrank.kernels.compiler import compiled
from sessionrank.kernels.ragged import compute_offsets, compute_row_indices, expand_spans, group_by_key

REVERSE_SUFFIX = "_back"  # of the name of a reverse relation and of its operator


class Relation(NamedTuple):
    source: str  # node type
    target: str  # node type
    operator: str  # relations with the same operator share weights; the name is a saved key


def add_reverse_relations(relations: Mapping[str, Relation]) -> dict[str, Relation]:
    reverse_relations = {
        name + REVERSE_SUFFIX: Relation(target, source, operator + REVERSE_SUFFIX)
        for name, (source, target, operator) in relations.items()
    }
    return {**relations, **reverse_relations}


@dataclass(frozen=True)
class Nodes:
    """The nodes of one type. Many share an id, so their vectors are a table with one row per distinct id."""

    offsets: np.ndarray  # int64 [sessions + 1]
    rows: np.ndarray  # int32 [nodes], indices into `ids`
    ids: np.ndarray  # int32 [rows], the distinct ids of the batch

    @classmethod
    def from_ids(cls, offsets: np.ndarray, ids: np.ndarray) -> tuple[Nodes, np.ndarray]:
        """Return one node per distinct id of each session, and the node index of each entry of `ids`."""
        *fields, entry_nodes = _assign_nodes(
            offsets, ids.astype(np.int32, copy=False), int(ids.max(initial=0)) + 1
        )
        return cls(*fields), entry_nodes

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def node_ids(self) -> np.ndarray:
        return self.ids[self.rows]

    @cached_property
    def session_indices(self) -> np.ndarray:
        return compute_row_indices(self.offsets)


@dataclass(frozen=True)
class Edges:
    """The edges of one relation, grouped by target node. Parallel edges are one edge with a weight."""

    offsets: np.ndarray  # int64 [target nodes + 1]
    sources: np.ndarray  # int32 [edges]
    weights: np.ndarray  # float32 [edges]

    @classmethod
    def from_pairs(
        cls, sources: np.ndarray, targets: np.ndarray, target_count: int, count_duplicates: bool = False
    ) -> Edges:
        """Merge pairs given in any order. An edge's weight is 1, or its pair count if `count_duplicates`."""
        pairs = np.sort(targets.astype(np.int64) << 32 | sources)
        return cls(*_merge_pairs(pairs, target_count, count_duplicates))

    @cached_property
    def targets(self) -> np.ndarray:
        return compute_row_indices(self.offsets)

    def reverse(self, source_count: int) -> Edges:
        offsets, order = group_by_key(self.sources, source_count)
        return Edges(offsets, self.targets[order], self.weights[order])

    def select_targets(self, targets: np.ndarray) -> Edges:
        """Return the edges into `targets`, which are renumbered from 0."""
        starts = self.offsets[targets]
        offsets, edge_indices = expand_spans(starts, self.offsets[targets + 1] - starts)
        return Edges(offsets, self.sources[edge_indices], self.weights[edge_indices])

    def pad_sources(self, width: int, fill_value: int) -> np.ndarray:
        """Return each target's sources as [targets, width]."""
        sources = np.full((len(self.offsets) - 1, width), fill_value, np.int32)
        sources[np.arange(width) < np.diff(self.offsets)[:, None]] = self.sources
        return sources

    def filter(self, mask: np.ndarray) -> Edges:
        return Edges(compute_offsets(mask)[self.offsets], self.sources[mask], self.weights[mask])

    def drop_edges(self, rate: float, rng: np.random.Generator) -> Edges:
        return self.filter(rng.random(len(self.sources)) >= rate)


@dataclass(frozen=True)
class Graphs:
    """The disjoint union of one graph per session."""

    relations: Mapping[str, Relation]  # without the reverse relations
    nodes: dict[str, Nodes]  # by node type
    forward_edges: dict[str, Edges]  # by relation
    last_nodes: dict[str, np.ndarray]  # by node type, [sessions]; -1 if a session has no such node

    @cached_property
    def edges(self) -> dict[str, Edges]:
        """The edges of every relation in `add_reverse_relations(relations)`."""
        reverse_edges = {
            name + REVERSE_SUFFIX: self.forward_edges[name].reverse(len(self.nodes[relation.source]))
            for name, relation in self.relations.items()
        }
        return {**self.forward_edges, **reverse_edges}

    def drop_edges(self, rate: float, rng: np.random.Generator) -> Graphs:
        """Drop each edge, and its reverse, with probability `rate`. Item-to-item edges are kept."""
        remaining_edges = {
            name: self.forward_edges[name].drop_edges(rate, rng)
            for name, relation in self.relations.items()
            if not relation.source == relation.target == "item"
        }
        return replace(self, forward_edges=self.forward_edges | remaining_edges)


@compiled
def _assign_nodes(offsets: np.ndarray, ids: np.ndarray, id_count: int) -> tuple[np.ndarray, ...]:
    node_offsets = np.zeros(len(offsets), np.int64)
    node_rows = np.empty(len(ids), np.int32)
    row_ids = np.empty(len(ids), np.int32)
    entry_nodes = np.empty(len(ids), np.int32)
    latest_nodes = np.full(id_count, -1, np.int32)
    node_count = row_count = 0
    for session in range(len(offsets) - 1):
        for entry in range(offsets[session], offsets[session + 1]):
            latest_node = latest_nodes[ids[entry]]
            if latest_node < node_offsets[session]:  # first occurrence in this session
                if latest_node < 0:  # and in the batch
                    row_ids[row_count] = ids[entry]
                    node_rows[node_count] = row_count
                    row_count += 1
                else:
                    node_rows[node_count] = node_rows[latest_node]
                latest_nodes[ids[entry]] = node_count
                node_count += 1
            entry_nodes[entry] = latest_nodes[ids[entry]]
        node_offsets[session + 1] = node_count
    return node_offsets, node_rows[:node_count], row_ids[:row_count], entry_nodes


@compiled
def _merge_pairs(pairs: np.ndarray, target_count: int, count_duplicates: bool) -> tuple[np.ndarray, ...]:
    """Return the fields of `Edges`. `pairs` holds target << 32 | source, sorted."""
    offsets, edge_count = np.zeros(target_count + 1, np.int64), 0
    sources, weights = np.empty(len(pairs), np.int32), np.ones(len(pairs), np.float32)
    for index, pair in enumerate(pairs):
        if index and pair == pairs[index - 1]:
            weights[edge_count - 1] += count_duplicates
        else:
            sources[edge_count] = pair & 0xFFFFFFFF
            offsets[(pair >> 32) + 1] += 1
            edge_count += 1
    for target in range(target_count):
        offsets[target + 1] += offsets[target]
    return offsets, sources[:edge_count], weights[:edge_count]
