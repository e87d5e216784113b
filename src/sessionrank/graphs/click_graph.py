"""The homogeneous session graph: a node per distinct item, and an edge from each click to the next."""

import numpy as np

from sessionrank.data.sessions import Sessions
from sessionrank.graphs.structure import Edges, Nodes


def build_click_graphs(sessions: Sessions) -> tuple[Nodes, Edges, np.ndarray]:
    """Return the nodes, the edges and the node index of each click."""
    nodes, click_nodes = Nodes.from_ids(sessions.offsets, sessions.item_indices)
    return nodes, build_click_edges(sessions, click_nodes, len(nodes)), click_nodes


def build_click_edges(sessions: Sessions, click_nodes: np.ndarray, node_count: int) -> Edges:
    next_clicks = np.flatnonzero(sessions.positions)
    return Edges.from_pairs(click_nodes[next_clicks - 1], click_nodes[next_clicks], node_count)
