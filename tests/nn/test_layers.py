"""Custom layers and gradients, against autograd on reference implementations."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import build_sessions, generate_catalogue
from network_helpers import TRAINING, assert_same_function, to_cpu
from torch.nn import functional as F

from sessionrank.nn import dispatch, functional
from sessionrank.nn.bags import Bags
from sessionrank.nn.batch import INFERENCE
from sessionrank.nn.functional import dropout, l2_normalize, linear
from sessionrank.nn.gated import SessionGRU
from sessionrank.nn.item_embedding import ItemEmbedding
from sessionrank.nn.readout import ReadoutIndex, pool_by_additive_attention


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_l2_normalize_matches_torch_and_keeps_zero_vectors():
    assert_same_function(l2_normalize, lambda x: F.normalize(x, dim=-1), torch.randn(2, 5, 7))
    assert not l2_normalize(torch.zeros(1, 3)).any()


@pytest.mark.parametrize("is_amd_cpu", [False, True])
@pytest.mark.parametrize("row_count", [0, 1, 32, 33, 48, 64, 1001])
def test_linear_matches_torch(row_count, is_amd_cpu, monkeypatch):
    monkeypatch.setattr(functional, "_IS_AMD_CPU", is_amd_cpu)
    inputs, weight = torch.randn(row_count, 9), torch.randn(5, 9)
    assert_same_function(linear, F.linear, inputs, weight)
    with torch.no_grad():
        actual = linear(inputs, weight)
        torch.testing.assert_close(actual, F.linear(inputs, weight))
    assert actual.is_contiguous()


def test_mean_bags_match_a_matrix_product():
    bags = to_cpu(Bags.from_means(np.array([0, 2, 2, 5]), np.array([3, 0, 1, 3, 3], np.int32), 5, TRAINING))
    matrix = torch.tensor([[1 / 2, 0, 0, 1 / 2, 0], [0, 0, 0, 0, 0], [0, 1 / 3, 0, 2 / 3, 0]])
    assert_same_function(bags, lambda table: matrix @ table, torch.randn(5, 4))


@pytest.mark.parametrize("rate", [0.1, 0.6])
def test_dropout_has_its_rate_in_every_column_and_keeps_the_mean(rate):
    outputs = dropout(torch.ones(100_000, 4), rate, training=True)
    assert (outputs == 0).float().mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert outputs.mean().item() == pytest.approx(1, abs=0.01)


def test_item_embedding_is_the_id_embedding_plus_the_attribute_sum():
    catalogue = generate_catalogue(np.random.default_rng(0))
    embedding = ItemEmbedding(catalogue, 4, id_dropout=0.5).eval()
    embedding.add_id_embeddings(np.array([5, 29]))
    id_embeddings = torch.nn.init.normal_(embedding.id_embeddings)

    def sum_attributes(item_index):
        rows = embedding.feature_embeddings[catalogue.get_item_features(np.array([item_index]))[1]]
        return rows.sum(0) / len(rows) ** 0.5

    expected = [id_embeddings[0] + sum_attributes(5), sum_attributes(6), id_embeddings[1], torch.zeros(4)]
    batch = to_cpu(embedding.collate(np.array([5, 6, 29, 28], np.int32), INFERENCE))
    torch.testing.assert_close(embedding(batch), torch.stack(expected))


@pytest.mark.parametrize("has_kernel", [True, False], ids=["kernel", "torch"])
@pytest.mark.parametrize("key_scale", [1, 100], ids=["unsaturated", "saturated"])
def test_additive_attention_matches_its_definition(has_kernel, key_scale, monkeypatch):
    monkeypatch.setattr(dispatch, "has_cpu_kernel", lambda tensor: has_kernel)
    session_indices = np.array([0, 0, 1, 2, 2, 2, 0, 2], np.int32)

    def compute_reference(keys, query, score_weights, vectors):
        def pool_session(readout, session):
            rows = np.flatnonzero(session_indices == session)
            scores = (keys[rows, readout] + query[readout, session]).sigmoid() @ score_weights[readout]
            return scores.softmax(0) @ vectors[rows]

        return torch.stack(
            [torch.stack([pool_session(readout, s) for s in range(3)]) for readout in range(2)]
        )

    index = to_cpu(ReadoutIndex.from_views([session_indices], 3))
    inputs = (
        key_scale * torch.randn(10, 2, 37),
        torch.randn(2, 3, 37),
        torch.randn(2, 37),
        torch.randn(10, 37),
    )
    assert_same_function(partial(pool_by_additive_attention, index), compute_reference, *inputs)


def test_session_gru_matches_torch_on_ragged_sessions():
    gru, reference = SessionGRU(4), torch.nn.GRU(4, 4, bias=False)
    reference.weight_ih_l0.data = gru.cell.input_projection.weight
    reference.weight_hh_l0.data = gru.cell.state_projection.weight
    inputs, sessions = torch.randn(13, 4), build_sessions([0, 0], [0] * 5, [0], [0] * 5)
    expected = torch.cat([reference(session_inputs)[0] for session_inputs in inputs.split([2, 5, 1, 5])])
    torch.testing.assert_close(gru(inputs, to_cpu(gru.collate(sessions))), expected)
