"""The session graphs against reference implementations in plain Python."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from helpers import generate_catalogue, generate_sessions, to_item_lists

from sessionrank.graphs.attribute_graph import build_attribute_graphs, get_attribute_relations
from sessionrank.graphs.level_graph import NGRAM_SIZES, build_level_graphs
from sessionrank.graphs.structure import REVERSE_SUFFIX


@pytest.fixture(params=range(5))
def graph_inputs(request):
    rng = np.random.default_rng(request.param)
    catalogue, sessions = generate_catalogue(rng), generate_sessions(rng, session_count=30)
    return (
        sessions,
        catalogue,
        rng.integers(3, size=(len(sessions.item_indices), 2), dtype=np.int32) + np.int32([0, 3]),
    )


def get_features(catalogue, item):
    return catalogue.feature_indices[catalogue.offsets[item] : catalogue.offsets[item + 1]].tolist()


def count_feature_edges(sessions, catalogue, bins):
    """Count the edges from (session, feature) to (session, item), one for each view."""
    return Counter(
        ((s, feature), (s, item))
        for s, item, event_bins in zip(sessions.session_indices, sessions.item_indices, bins, strict=True)
        for feature in [*get_features(catalogue, item), *event_bins + len(catalogue.feature_category)]
    )


def get_node_names(graphs):
    return {
        node_type: list(zip(n.session_indices, n.node_ids, strict=True))
        for node_type, n in graphs.nodes.items()
    }


def assert_edges(graphs, names, expected):
    assert expected.keys() == graphs.relations.keys()
    assert all(len(set(nodes)) == len(nodes) for nodes in names.values())
    for relation, (source, target, _) in graphs.relations.items():
        forward, reverse = graphs.edges[relation], graphs.edges[relation + REVERSE_SUFFIX]
        for edges in (
            (forward.sources, forward.targets, forward.weights),
            (reverse.targets, reverse.sources, reverse.weights),
        ):
            actual = [((names[source][a], names[target][b]), n) for a, b, n in zip(*edges, strict=True)]
            assert sorted(actual) == sorted(Counter(expected[relation]).items()), relation


def test_attribute_graph_matches_its_definition(graph_inputs):
    sessions, catalogue, _ = graph_inputs
    graphs, session_items = (
        build_attribute_graphs(*graph_inputs, get_attribute_relations(True, True)),
        to_item_lists(sessions),
    )
    feature_edges, names = count_feature_edges(*graph_inputs), get_node_names(graphs)
    catalogue_features = {(s, f) for (s, f), _ in feature_edges if f < len(catalogue.feature_category)}
    expected = {
        "describes": feature_edges,
        "contains": {((s, catalogue.feature_category[f]), (s, f)) for s, f in catalogue_features},
        "precedes": {((s, a), (s, b)) for s, items in enumerate(session_items) for a, b in pairwise(items)},
    }
    assert_edges(graphs, names, expected)
    assert set(names["feature"]) == {feature for feature, _ in feature_edges}
    assert [names["item"][node] for node in graphs.last_nodes["item"]] == [
        (s, v[-1]) for s, v in enumerate(session_items)
    ]


def test_level_graph_matches_its_definition(graph_inputs):
    sessions, catalogue, _ = graph_inputs
    graphs, ngram_rows = build_level_graphs(*graph_inputs)
    names = get_node_names(graphs)
    for level, rows in ngram_rows.items():
        ngrams = graphs.nodes["item"].ids[rows[graphs.nodes[level].rows]]
        names[level] = list(zip(graphs.nodes[level].session_indices, map(tuple, ngrams), strict=True))

    expected, expected_last_nodes = (
        {relation: set() for relation in graphs.relations},
        {level: [] for level in graphs.nodes},
    )
    for s, items in enumerate(to_item_lists(sessions)):

        def add_edges(relation, pairs, s=s):
            expected[relation] |= {((s, a), (s, b)) for a, b in pairs}

        for level, size in NGRAM_SIZES.items():
            ngrams = [tuple(items[k : k + size]) for k in range(len(items) - size + 1)] or [
                (items[0],) * size
            ]
            add_edges(f"{level}_{level}", pairwise(ngrams))
            add_edges(f"item_{level}", zip(items, ngrams[1:], strict=False))
            add_edges(f"{level}_item", zip(ngrams, items[size:], strict=False))
            expected_last_nodes[level].append((s, ngrams[-1]))
        occurrences = [(k, f) for k, item in enumerate(items) for f in get_features(catalogue, item)]
        add_edges("item_item", pairwise(items))
        for category in range(len(catalogue.categories)):
            chain = list(
                pairwise((k, f) for k, f in occurrences if catalogue.feature_category[f] == category)
            )
            add_edges("feature_feature", ((a, b) for (_, a), (_, b) in chain))
            add_edges("item_item", ((items[a], items[b]) for (a, _), (b, _) in chain if a != b))
        values = [f for _, f in reversed(occurrences)]
        expected_last_nodes["feature"].append((s, max(values, key=values.count)) if values else None)
        expected_last_nodes["item"].append((s, items[-1]))

    expected["feature_item"] = count_feature_edges(*graph_inputs)
    expected["item_feature"] = {(b, a): n for (a, b), n in expected["feature_item"].items()}
    assert_edges(graphs, names, expected)
    assert {
        level: [names[level][n] if n >= 0 else None for n in graphs.last_nodes[level]]
        for level in expected_last_nodes
    } == expected_last_nodes


def test_edge_dropout_keeps_item_to_item_edges(graph_inputs):
    graphs = build_level_graphs(*graph_inputs)[0]
    dropped = graphs.drop_edges(0.3, np.random.default_rng(0))
    kept_fraction = {
        name: len(edges.sources) / len(graphs.edges[name].sources) for name, edges in dropped.edges.items()
    }
    assert kept_fraction["item_item"] == 1
    assert (
        kept_fraction["feature_item"]
        == kept_fraction["feature_item" + REVERSE_SUFFIX]
        == pytest.approx(0.7, abs=0.07)
    )
