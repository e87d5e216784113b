"""The sampled softmax."""

import numpy as np
import pytest

import sessionrank
from sessionrank.config.recipes import Recipe
from sessionrank.training.sampling import NegativeSampler


def test_sampled_softmax_normalizer_is_unbiased():
    rng, targets = np.random.default_rng(0), np.arange(0, 2000, 2)
    labels, logits = 2 * (1000 * rng.random(20_000) ** 3).astype(int), rng.normal(size=2000)
    sampler, totals = NegativeSampler(targets, labels, 64, 100), []
    for _ in range(500):
        items, correction = sampler.sample_negatives(rng.choice(labels, 64), rng.choice(targets, 50), rng)
        totals.append(np.exp(logits[items] + correction).sum())
    assert np.mean(totals) == pytest.approx(np.exp(logits[targets]).sum(), rel=0.03)


def test_sampling_with_time_ordered_batches_is_rejected():
    with pytest.raises(sessionrank.InputError, match="oldest first"):
        Recipe.load("narm", {"negatives": 100, "stages.clicks.order": "oldest-first"})
