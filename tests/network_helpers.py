"""Helpers for tests of layers and networks."""

import numpy as np
import torch

from sessionrank.nn.batch import CollateContext, to_device

TRAINING = CollateContext(np.random.default_rng(0))


def to_cpu(batch):
    return to_device(batch, torch.device("cpu"))


def assert_same_function(function, reference, *inputs):
    """Compare the outputs, and the gradients in a random direction."""
    inputs = [x.requires_grad_() for x in inputs]
    actual, expected = function(*inputs), reference(*inputs)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(actual)
    gradients = [torch.autograd.grad(y, inputs, direction) for y in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
