"""The graph layer against DGL, with the CPU kernels and with the torch implementations."""

import numpy as np
import pytest
import torch
from helpers import build_sessions, generate_catalogue, generate_sessions

from sessionrank.config.recipes import Recipe
from sessionrank.data.examples import SessionBatch
from sessionrank.graphs.attribute_graph import build_attribute_graphs, get_attribute_relations
from sessionrank.graphs.level_graph import build_level_graphs
from sessionrank.models.factory import build_recommender
from sessionrank.models.sihg4sr.dgl_layer import DGLGraphLayer
from sessionrank.models.sihg4sr.layer import GraphLayer
from sessionrank.nn import dispatch
from sessionrank.nn.batch import INFERENCE, CollateContext, to_device

RELATIONS = {
    "v1": get_attribute_relations(item_edges=True, category_nodes=False),
    "v3": get_attribute_relations(item_edges=True, category_nodes=True),
    "v3-enhanced": get_attribute_relations(item_edges=False, category_nodes=True),
}


def compute_outputs_and_gradients(layer, graphs, width, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    tables = {
        node_type: torch.randn(len(nodes.ids), width, generator=generator).to(device).requires_grad_()
        for node_type, nodes in graphs.nodes.items()
    }
    batch = layer.collate(graphs, CollateContext(np.random.default_rng(0)))
    outputs = layer.to(device)(to_device(batch, torch.device(device)), tables)
    loss = sum(
        (outputs[k] * torch.randn(outputs[k].shape, generator=generator).to(device)).sum() for k in tables
    )
    inputs = {**tables, **dict(layer.named_parameters())}
    gradients = torch.autograd.grad(loss, list(inputs.values()))
    results = {**outputs, **{f"d/d {name}": g for name, g in zip(inputs, gradients, strict=True)}}
    return {name: tensor.detach().cpu() for name, tensor in results.items()}


def build_graphs_and_layers(variant, width, heads, seed):
    rng = np.random.default_rng(seed)
    sessions, catalogue = generate_sessions(rng), generate_catalogue(rng)
    graph_inputs = sessions, catalogue, rng.integers(4, size=(len(sessions.item_indices), 1), dtype=np.int32)
    graphs = (
        build_level_graphs(*graph_inputs)[0].drop_edges(0.2, rng)
        if variant == "v2"
        else build_attribute_graphs(*graph_inputs, RELATIONS[variant])
    )
    torch.manual_seed(seed)
    layer, dgl_layer = (
        layer_type(graphs.relations, width, heads, 0.1, variant == "v2").eval()
        for layer_type in (GraphLayer, DGLGraphLayer)
    )
    dgl_layer.load_state_dict(layer.state_dict())
    return graphs, layer, dgl_layer


# No seed has two heads that tie within rounding, where the gradient of the maximum is discontinuous.
@pytest.mark.parametrize("variant", [*RELATIONS, "v2"])
@pytest.mark.parametrize("use_cpu_kernels", [True, False], ids=["kernels", "torch"])
@pytest.mark.parametrize(("width", "heads", "seed"), [(8, 1, 0), (19, 3, 1), (80, 4, 2), (256, 8, 4)])
def test_outputs_and_gradients_equal_dgl(variant, width, heads, seed, use_cpu_kernels, monkeypatch):
    monkeypatch.setattr(dispatch, "has_cpu_kernel", lambda tensor: use_cpu_kernels)
    graphs, layer, dgl_layer = build_graphs_and_layers(variant, width, heads, seed)
    expected = compute_outputs_and_gradients(dgl_layer, graphs, width)
    torch.testing.assert_close(
        compute_outputs_and_gradients(layer, graphs, width), expected, atol=2e-4, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["sihg4sr-v1", "sihg4sr-v2", "sihg4sr-v3"])
@torch.no_grad()
def test_precomputed_tables_give_the_same_encoding(name, data):
    network = build_recommender(Recipe.load(name, {"width": 80, "heads": 2}), data.catalogue).network.eval()
    network.fit_statistics(data)
    network.item_embedding.add_id_embeddings(np.arange(0, 300, 2))
    session_batch = SessionBatch.from_sessions(data.sessions.slice(0, 20))
    actual, expected = (
        model(to_device(model.collate(session_batch, INFERENCE), model.device)).vectors
        for model in (network.prepare_for_inference(), network)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("variant", ["v3", "v2"])
def test_cuda_matches_cpu(variant):
    graphs, layer, _ = build_graphs_and_layers(variant, 64, 4, 0)
    expected = compute_outputs_and_gradients(layer, graphs, 64)
    torch.testing.assert_close(
        compute_outputs_and_gradients(layer, graphs, 64, "cuda"), expected, atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("variant", ["v3", "v2"])
def test_bfloat16_kernels_match_torch_implementation_with_dropout(variant, monkeypatch):
    graphs, layer, _ = build_graphs_and_layers(variant, 64, 4, 0)
    results = []
    for use_cpu_kernels in (True, False):
        monkeypatch.setattr(
            dispatch, "has_cpu_kernel", lambda tensor, use_cpu_kernels=use_cpu_kernels: use_cpu_kernels
        )
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16):
            results.append(compute_outputs_and_gradients(layer.train(), graphs, 64))
    for name, expected in results[1].items():
        assert (results[0][name] - expected).norm() <= 0.02 * expected.norm() + 1e-4, name


@pytest.mark.parametrize("layer_type", [GraphLayer, DGLGraphLayer])
def test_layer_adds_only_the_bias_without_attributes(layer_type):
    sessions, catalogue = build_sessions([29], [28, 27, 28]), generate_catalogue(np.random.default_rng(0))
    graphs = build_attribute_graphs(sessions, catalogue, np.empty(0), RELATIONS["v3-enhanced"])
    layer = layer_type(graphs.relations, 8, 2, 0, False)
    tables = {node_type: torch.randn(len(nodes.ids), 8) for node_type, nodes in graphs.nodes.items()}
    expected = tables["item"] + layer.operators["describes"].bias.max(dim=0).values
    batch = to_device(layer.collate(graphs, INFERENCE), torch.device("cpu"))
    torch.testing.assert_close(layer(batch, tables)["item"], expected)
