"""The graph of SIHG4SR V2: item n-grams of length 1 to 3 as three levels, and features as a fourth."""

import numpy as np

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.sessions import Sessions
from sessionrank.graphs.attribute_graph import build_feature_nodes
from sessionrank.graphs.structure import Edges, Graphs, Nodes, Relation
from sessionrank.kernels.compiler import compiled
from sessionrank.kernels.ragged import compute_row_indices, expand_spans

NGRAM_SIZES = {"pair": 2, "triple": 3}
LEVELS = ("item", *NGRAM_SIZES, "feature")
LEVEL_RELATIONS = {
    **{f"{level}_{level}": Relation(level, level, f"{level}_chain") for level in LEVELS},
    **{f"item_{level}": Relation("item", level, "across") for level in LEVELS[1:]},
    **{f"{level}_item": Relation(level, "item", "across") for level in LEVELS[1:]},
}


def build_level_graphs(
    sessions: Sessions, catalogue: Catalogue, bins: np.ndarray
) -> tuple[Graphs, dict[str, np.ndarray]]:
    """Return the graphs and, for each n-gram level, its items' rows in the item table: [n-gram rows, n]."""
    items, event_nodes = Nodes.from_ids(sessions.offsets, sessions.item_indices)
    features, feature_edges = build_feature_nodes(items, event_nodes, catalogue, bins)
    edges = {"feature_item": feature_edges, "item_feature": feature_edges.reverse(len(features))}
    last_nodes = {"item": event_nodes[sessions.last_event_indices]}
    graphs = Graphs(LEVEL_RELATIONS, {"item": items, "feature": features}, edges, last_nodes)
    _add_category_chains(graphs, sessions, event_nodes, catalogue)
    return graphs, {level: _add_ngram_level(graphs, level, sessions, event_nodes) for level in NGRAM_SIZES}


def _add_category_chains(
    graphs: Graphs, sessions: Sessions, event_nodes: np.ndarray, catalogue: Catalogue
) -> None:
    """Connect consecutive occurrences of each category in a session: both their features and their items."""
    features, edges = graphs.nodes["feature"], graphs.forward_edges
    feature_counts = catalogue.offsets[sessions.item_indices + 1] - catalogue.offsets[sessions.item_indices]
    # One entry per event and catalogue feature.
    entry_offsets, edge_indices = expand_spans(edges["feature_item"].offsets[event_nodes], feature_counts)
    events, nodes = compute_row_indices(entry_offsets), edges["feature_item"].sources[edge_indices]
    categories = catalogue.feature_category[features.ids[features.rows[nodes]]]
    previous = _find_previous_occurrence(
        entry_offsets[sessions.offsets], categories, len(catalogue.categories)
    )
    later = np.flatnonzero(previous >= 0)
    earlier = previous[later]
    edges["feature_feature"] = Edges.from_pairs(nodes[earlier], nodes[later], len(features))

    # Adjacent events are always connected, so that items without attributes have edges too.
    is_distant = events[later] - events[earlier] > 1
    next_events = np.flatnonzero(sessions.positions)
    sources = event_nodes[np.concatenate([next_events - 1, events[earlier[is_distant]]])]
    targets = event_nodes[np.concatenate([next_events, events[later[is_distant]]])]
    edges["item_item"] = Edges.from_pairs(sources, targets, len(graphs.nodes["item"]))

    # A session's last feature node is its most frequent one. Ties are broken by recency.
    sort_keys = np.bincount(nodes, minlength=len(features))[nodes] << 32 | np.arange(len(nodes))
    max_keys = np.full(len(sessions), -1)
    np.maximum.at(max_keys, features.session_indices[nodes], sort_keys)
    graphs.last_nodes["feature"] = np.append(nodes, np.int32(-1))[max_keys.astype(np.int32)]


@compiled
def _find_previous_occurrence(offsets: np.ndarray, keys: np.ndarray, key_count: int) -> np.ndarray:
    """Return, for each entry, the previous index in its row with the same key, or -1."""
    previous, latest = np.empty(len(keys), np.int64), np.full(key_count, -1, np.int64)
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            previous[index] = latest[keys[index]] if latest[keys[index]] >= offsets[row] else -1
            latest[keys[index]] = index
    return previous


def _add_ngram_level(graphs: Graphs, level: str, sessions: Sessions, event_nodes: np.ndarray) -> np.ndarray:
    """A session shorter than the n-gram gets one dummy node without edges: its first item, repeated."""
    size, items, edges = NGRAM_SIZES[level], graphs.nodes["item"], graphs.forward_edges
    offsets, starts = expand_spans(sessions.offsets[:-1], np.maximum(sessions.lengths - size + 1, 1))
    session_indices = compute_row_indices(offsets)
    is_complete = (sessions.lengths >= size)[session_indices]
    item_rows = items.rows[event_nodes[starts[:, None] + np.arange(size) * is_complete[:, None]]]
    ids = item_rows[:, 0]
    for column in item_rows.T[1:]:
        keys = ids.astype(np.int64) << 32 | column
        _, first_indices, ids = np.unique(keys, return_index=True, return_inverse=True)
    ngrams, nodes = Nodes.from_ids(offsets, ids)
    graphs.nodes[level], graphs.last_nodes[level] = ngrams, nodes[offsets[1:] - 1]

    later = np.flatnonzero(starts > sessions.offsets[session_indices])  # n-grams with a predecessor
    previous_items, final_items = event_nodes[starts[later] - 1], event_nodes[starts[later] + size - 1]
    edges[f"{level}_{level}"] = Edges.from_pairs(nodes[later - 1], nodes[later], len(ngrams))
    edges[f"item_{level}"] = Edges.from_pairs(previous_items, nodes[later], len(ngrams))
    edges[f"{level}_item"] = Edges.from_pairs(nodes[later - 1], final_items, len(items))
    return item_rows[first_indices[ngrams.ids]]
