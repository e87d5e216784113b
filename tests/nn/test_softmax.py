"""The output softmax and its loss, against autograd on reference implementations."""

import numpy as np
import pytest
import torch
from network_helpers import assert_same_function, to_cpu
from torch.nn import functional as F

from sessionrank.nn.network import Encoding
from sessionrank.nn.softmax import collate_softmax, compute_label_loss, compute_probabilities

SHAPE = 3, 6  # sessions and items
ITEM_COLUMNS = np.array([0, 1, 2, 3, 4, 5, -1])  # item 6 is not a candidate


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def assert_same_softmax(compute_reference, index, labels, gate=None, in_session_logits=None):
    """`compute_reference` maps item vectors and the fields of an encoding to probabilities."""
    index, labels = to_cpu(index), torch.tensor(labels)
    inputs = [torch.randn(6, 8), torch.randn(2, 3, 8), torch.tensor([0.3, 0.7])]
    inputs += [] if in_session_logits is None else [in_session_logits]

    def compute_loss(items, vectors, weights, logits=None):
        encoding = Encoding(vectors, weights, in_session_logits=logits)
        return compute_label_loss(encoding, items, index, gate, labels, torch.float32)

    def compute_reference_loss(*inputs):
        return F.nll_loss(compute_reference(*inputs).clamp_min(1e-30).log(), labels, reduction="none")

    with torch.no_grad():
        encoding = Encoding(*inputs[1:3], in_session_logits=in_session_logits)
        torch.testing.assert_close(
            compute_probabilities(encoding, inputs[0], index, gate), compute_reference(*inputs)
        )
    assert_same_function(compute_loss, compute_reference_loss, *inputs)


def compute_logits(items, vectors, in_session_logits):
    logits = vectors @ items.T
    if in_session_logits is not None:
        logits[:, [0, 0, 2], [1, 4, 0]] = in_session_logits[[0, 1, 3]]
    return logits


@pytest.fixture(params=[False, True], ids=["dot products", "in-session logits"])
def in_session(request):
    """The in-session items that `compute_logits` expects, and their logits."""
    return (
        ((np.array([0, 0, 1, 2]), np.array([1, 4, 6, 0])), torch.randn(4)) if request.param else (None, None)
    )


def test_softmax_excludes_masked_cells(in_session):
    masked = np.array([0, 0, 2]), np.array([3, 4, 0])

    def compute_reference(items, vectors, weights, in_session_logits=None):
        logits = compute_logits(items, vectors, in_session_logits)
        logits[:, masked[0], masked[1]] = -torch.inf
        return (weights[:, None, None] * logits.softmax(-1)).sum(0)

    index = collate_softmax(SHAPE, masked, ITEM_COLUMNS, in_session[0])
    assert_same_softmax(compute_reference, index, [1, 4, 5], in_session_logits=in_session[1])


def test_repeat_gate_mixes_softmaxes_over_viewed_and_other_items(in_session):
    viewed = np.array([0, 0, 0, 2]), np.array([1, 4, 1, 0])
    is_viewed, gate = torch.zeros(SHAPE, dtype=torch.bool), torch.nn.Linear(8, 1)
    is_viewed[viewed] = True

    def compute_reference(items, vectors, weights, in_session_logits=None):
        logits = compute_logits(items, vectors, in_session_logits)
        p_repeat = gate(vectors).sigmoid() * is_viewed.any(1, keepdim=True)
        repeat, explore = (logits.masked_fill(mask, -1e9).softmax(-1) for mask in (~is_viewed, is_viewed))
        return (weights[:, None, None] * (p_repeat * repeat + (1 - p_repeat) * explore)).sum(0)

    index = collate_softmax(SHAPE, viewed, ITEM_COLUMNS, in_session[0], use_repeat_gate=True)
    assert_same_softmax(compute_reference, index, [4, 4, 5], gate, in_session[1])
