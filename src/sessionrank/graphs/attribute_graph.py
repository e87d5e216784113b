"""The graph of SIHG4SR V1 and V3: items, their features, and the features' categories."""

from collections.abc import Mapping

import numpy as np

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.sessions import Sessions
from sessionrank.graphs.click_graph import build_click_edges
from sessionrank.graphs.structure import Edges, Graphs, Nodes, Relation
from sessionrank.kernels.ragged import compute_lengths, compute_offsets


def get_attribute_relations(item_edges: bool, category_nodes: bool) -> dict[str, Relation]:
    relations = {"describes": Relation("feature", "item", "describes")}
    if category_nodes:
        relations["contains"] = Relation("category", "feature", "contains")
    if item_edges:
        relations["precedes"] = Relation("item", "item", "precedes")
    return relations


def build_attribute_graphs(
    sessions: Sessions, catalogue: Catalogue, bins: np.ndarray, relations: Mapping[str, Relation]
) -> Graphs:
    """Build the graphs of non-empty sessions. `bins` is [events, derived features]."""
    items, event_nodes = Nodes.from_ids(sessions.offsets, sessions.item_indices)
    features, feature_edges = build_feature_nodes(items, event_nodes, catalogue, bins)
    nodes, edges = {"item": items, "feature": features}, {"describes": feature_edges}
    if "contains" in relations:
        feature_ids = features.node_ids
        has_category = feature_ids < len(catalogue.feature_category)  # false for derived features
        offsets = compute_offsets(has_category)
        category_ids = catalogue.feature_category[feature_ids[has_category]]
        nodes["category"], category_nodes = Nodes.from_ids(offsets[features.offsets], category_ids)
        edges["contains"] = Edges(offsets, category_nodes, np.ones(len(category_ids), np.float32))
    if "precedes" in relations:
        edges["precedes"] = build_click_edges(sessions, event_nodes, len(items))
    return Graphs(relations, nodes, edges, {"item": event_nodes[sessions.last_event_indices]})


def build_feature_nodes(
    items: Nodes, event_nodes: np.ndarray, catalogue: Catalogue, bins: np.ndarray
) -> tuple[Nodes, Edges]:
    """Return the feature nodes and the feature-to-item edges, which are weighted by view count.

    An item's catalogue features come first, in catalogue order. Bin ids follow all catalogue feature ids.
    """
    offsets, feature_ids = catalogue.get_item_features(items.node_ids)
    weights = np.bincount(event_nodes).astype(np.float32).repeat(compute_lengths(offsets))
    if bins.size:
        bin_targets = event_nodes.repeat(bins.shape[1])
        bin_edges = Edges.from_pairs(bins.ravel(), bin_targets, len(items), count_duplicates=True)
        insert_indices = offsets[1:][bin_edges.targets]
        bin_ids = bin_edges.sources + len(catalogue.feature_category)
        feature_ids = np.insert(feature_ids, insert_indices, bin_ids)
        offsets, weights = offsets + bin_edges.offsets, np.insert(weights, insert_indices, bin_edges.weights)
    features, feature_nodes = Nodes.from_ids(offsets[items.offsets], feature_ids)
    return features, Edges(offsets, feature_nodes, weights)
