"""The batch of the networks that run a gated graph layer on each session's click graph."""

from typing import NamedTuple

import numpy as np

from sessionrank.data.sessions import Sessions
from sessionrank.graphs.click_graph import build_click_graphs
from sessionrank.graphs.structure import Nodes
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.gated import GatedGraphLayer
from sessionrank.nn.item_embedding import ItemBatch, ItemEmbedding


class SessionGraphBatch(NamedTuple):
    items: ItemBatch  # of the nodes
    neighbor_bags: list[Bags]  # for `GatedGraphLayer`
    node_sessions: BatchArray  # int64 [nodes]
    click_nodes: BatchArray  # [clicks]


def collate_session_graphs(
    sessions: Sessions, item_embedding: ItemEmbedding, context: CollateContext
) -> tuple[SessionGraphBatch, Nodes]:
    """Return the batch, and the nodes from which a caller can derive further arrays."""
    nodes, edges, click_nodes = build_click_graphs(sessions)
    items, neighbor_bags = (
        item_embedding.collate(nodes.node_ids, context),
        GatedGraphLayer.collate(edges, context),
    )
    return SessionGraphBatch(items, neighbor_bags, nodes.session_indices.astype(np.int64), click_nodes), nodes
