"""SIHG4SR against reference implementations of its equations."""

import numpy as np
import pytest
import torch
from helpers import generate_catalogue, generate_sessions, to_item_lists
from network_helpers import TRAINING, assert_same_function, to_cpu
from torch.nn import functional as F

from sessionrank.config.recipes import Recipe
from sessionrank.data.examples import SessionBatch
from sessionrank.graphs.attribute_graph import build_attribute_graphs
from sessionrank.models.factory import build_recommender
from sessionrank.models.sihg4sr.levels import NGramEncoder
from sessionrank.nn.batch import INFERENCE


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_batched_network_matches_the_equations_for_each_session():
    rng = np.random.default_rng(0)
    catalogue = generate_catalogue(rng, row_count=200)
    sessions = generate_sessions(rng, item_count=27)
    settings = {"width": 16, "heads": 2, "last_share": 0.7, "features": "all-attributes", "device": "cpu"}
    network = build_recommender(Recipe.load("sihg4sr-v3-enhanced", settings), catalogue).network.eval()
    actual = network(to_cpu(network.collate(SessionBatch.from_sessions(sessions), INFERENCE))).vectors

    for s, items in enumerate(to_item_lists(sessions)):
        graph = build_attribute_graphs(sessions.slice(s, s + 1), catalogue, np.empty(0), network.relations)
        ids = {node_type: nodes.ids for node_type, nodes in graph.nodes.items()}  # one row per node
        inputs = {
            "item": network.encode_items(to_cpu(network.collate_items(ids["item"], INFERENCE))),
            "feature": network.item_embedding.feature_embeddings[ids["feature"]],
            "category": network.category_embeddings[ids["category"]],
        }
        outputs = network.layer(to_cpu(network.layer.collate(graph, INFERENCE)), inputs)
        nodes = {node_type: output + inputs[node_type].mean(0) for node_type, output in outputs.items()}
        masks = [np.isin(ids["feature"], catalogue.get_item_features(item[None])[1]) for item in ids["item"]]
        side_view = torch.stack(
            [0.7 * nodes["feature"][mask].mean(0) + 0.3 * nodes["category"].mean(0) for mask in masks]
        )
        views = [F.normalize(nodes["item"]), side_view]
        for v, (view, readout) in enumerate(zip(views, network.readouts, strict=True)):
            last, all_nodes = view[ids["item"].tolist().index(items[-1])], torch.cat(views)
            scores = readout.score(torch.sigmoid(readout.key(all_nodes) + readout.query(last)))
            expected = F.normalize(0.7 * last + 0.3 * (scores.softmax(0) * all_nodes).sum(0), dim=0)
            torch.testing.assert_close(actual[v, s], 12 * expected, atol=1e-4, rtol=1e-4)


def test_ngram_encoding_is_the_mean_plus_the_torch_gru_state():
    encoder, item_rows = NGramEncoder(9), np.random.default_rng(0).integers(6, size=(40, 3), dtype=np.int32)

    def compute_reference(items):
        state = None
        for column in item_rows.T:
            state = encoder.cell(items[column], state)
        return F.normalize(items[item_rows].mean(dim=1) + state)

    batch = to_cpu(encoder.collate(item_rows, 6, TRAINING))
    assert_same_function(lambda items: encoder(items, batch), compute_reference, torch.randn(6, 9))
