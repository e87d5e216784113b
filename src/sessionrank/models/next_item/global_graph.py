"""The base of the networks that read a graph over all training sessions, which is saved with them.

A training example's session has added its label to that graph, which no session in inference has. To avoid
that leak, training splits the sessions into folds, and a batch of one fold reads the graph of the others.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from sessionrank.config.networks.next_item import GlobalGraphSettings
from sessionrank.data.dataset import Dataset
from sessionrank.data.examples import Examples
from sessionrank.data.sessions import Sessions
from sessionrank.graphs.structure import Edges
from sessionrank.models.next_item.base import ClickNetwork
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import CollateContext
from sessionrank.nn.item_embedding import ItemBatch
from sessionrank.runtime.state import State, extract_state, flatten_state

NEIGHBOR_RELATION = "near"  # of the networks with one relation; a saved key
_LEAKED_EXAMPLE_WEIGHT = 1e-3  # not 0, because a batch may hold only such examples
_SAVED_EDGE_KEYS = {"offsets": "offsets", "sources": "source", "weights": "count"}  # by field of `Edges`


class NeighborBatch(NamedTuple):
    items: ItemBatch  # the distinct neighbors
    mean_bags: Bags


class GlobalGraphNetwork(ClickNetwork):
    settings: GlobalGraphSettings
    fold_count: ClassVar[int] = 8
    item_vectors_use_graph: ClassVar[bool] = True  # whether `collate_items` reads the graph

    @abstractmethod
    def build_global_graph(self, sessions: Sessions) -> dict[str, Edges]:
        """Return the edges into every catalogue item, by relation name. Sessions may be empty."""

    def fit_statistics(self, data: Dataset) -> None:
        super().fit_statistics(data)
        event_folds = self.assign_folds(data.sessions)[data.sessions.session_indices]
        self._out_of_fold_graphs = [
            self.build_global_graph(data.sessions.filter_events(event_folds != fold))
            for fold in range(self.fold_count)
        ]
        self._full_graph = self.build_global_graph(data.sessions)

    def reweight_examples(self, examples: Examples) -> Examples:
        """Down-weight examples whose label occurs in only one fold.

        That label has no edges in the out-of-fold graph, which leaks the target.
        """
        if not self.item_vectors_use_graph:
            return examples
        sessions = examples.sessions
        event_folds = self.assign_folds(sessions)[sessions.session_indices]
        item_fold_pairs = np.unique(sessions.item_indices * np.int64(self.fold_count) + event_folds)
        item_fold_counts = np.bincount(item_fold_pairs // self.fold_count)
        is_leaked = (item_fold_counts[examples.labels] == 1) & ~sessions.compute_repeat_mask()[
            examples.event_indices
        ]
        weights = np.where(is_leaked, _LEAKED_EXAMPLE_WEIGHT * examples.weights, examples.weights)
        return replace(examples, weights=weights)

    def select_edges(self, relation: str, item_indices: np.ndarray, context: CollateContext) -> Edges:
        """Return the edges into the items: in training, from the graph without the batch's fold."""
        graph = self._out_of_fold_graphs[context.fold] if context.training else self._full_graph
        return graph[relation].select_targets(item_indices)

    def collate_neighbors(self, edges: Edges, context: CollateContext) -> NeighborBatch:
        items, rows = np.unique(edges.sources, return_inverse=True)
        weights = edges.weights / np.bincount(edges.targets, edges.weights)[edges.targets].astype(np.float32)
        mean_bags = Bags.from_weights(edges.offsets, rows, weights, len(items), context)
        return NeighborBatch(self.item_embedding.collate(items, context), mean_bags)

    def average_neighbors(self, batch: NeighborBatch) -> Tensor:
        """Return the edge-weighted mean of each target's sources, or zeros if it has none."""
        return batch.mean_bags(self.embed_items(batch.items))

    def get_statistics_state(self) -> State:
        return flatten_state(
            {
                f"edges/{relation}": {key: getattr(edges, field) for field, key in _SAVED_EDGE_KEYS.items()}
                for relation, edges in self._full_graph.items()
            }
        )

    def load_statistics_state(self, state: State) -> None:
        relations = sorted({key.partition("/")[0] for key in extract_state(state, "edges")})
        self._full_graph = {
            relation: Edges(
                **{field: state[f"edges/{relation}/{key}"] for field, key in _SAVED_EDGE_KEYS.items()}
            )
            for relation in relations
        }
