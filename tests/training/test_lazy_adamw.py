"""The lazy optimiser for large id embedding tables."""

import numpy as np
import torch
from helpers import SMALL_SETTINGS
from network_helpers import TRAINING, to_cpu

import sessionrank
from sessionrank.nn.bags import Bags
from sessionrank.training import trainer
from sessionrank.training.lazy_adamw import LazyAdamW


def test_lazy_adamw_matches_adamw_without_momentum():
    rng = np.random.default_rng(0)
    lazy, dense = (torch.linspace(-1, 1, 200).view(50, 4).requires_grad_() for _ in range(2))
    optimizer, reference = (
        LazyAdamW(lazy, 0.5),
        torch.optim.AdamW([dense], betas=(0.0, 0.999), weight_decay=0.5),
    )
    for step in range(300):
        rate, direction = 0.02 * rng.random(), torch.tensor(rng.normal(size=(6, 4)))
        lazy.grad = dense.grad = None
        for _ in range(2):  # a step reads its inputs, and then its candidates
            arrays = np.arange(0, 13, 2), rng.integers(45, size=12), np.ones(12, np.float32)
            sparse_bags = to_cpu(Bags.from_weights(*arrays, 50, TRAINING, sparse_gradient=True))
            dense_bags = to_cpu(Bags.from_weights(*arrays, 50, TRAINING))
            ((sparse_bags(lazy) + dense_bags(dense)) * direction).sum().backward()
        reference.param_groups[0]["lr"] = rate
        optimizer.step(rate)
        reference.step()
        if step % 100 == 99:
            optimizer.apply_pending_decay()
            torch.testing.assert_close(lazy, dense, atol=1e-4, rtol=1e-4)


def test_lazy_adamw_trains_a_network_as_well_as_dense_adamw(dressipi_directory, network_model, monkeypatch):
    monkeypatch.setattr(trainer, "_MAX_DENSE_ID_ROWS", 0)
    model = sessionrank.train(
        "sihg4sr-v3-enhanced", dressipi_directory, settings=SMALL_SETTINGS | {"negatives": 300}, cache=False
    )
    assert model.validation["mrr@100"] > 0.9 * network_model.validation["mrr@100"]
    assert model.recommender.network.item_embedding.id_embeddings.norm(dim=1).max() <= 1 + 1e-5
