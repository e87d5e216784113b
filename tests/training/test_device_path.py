"""After `collate` and one transfer, a step uses only tensors on the network's device.

The meta device computes nothing, but takes the same code path as CUDA, and raises on any read-back.
"""

import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import BUILTIN_RECIPES
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sessionrank.config.recipes import Recipe
from sessionrank.data.examples import SessionBatch
from sessionrank.models.factory import build_recommender
from sessionrank.nn.batch import INFERENCE, to_device
from sessionrank.training.trainer import Trainer, build_stage_examples

META = torch.device("meta")
NETWORK_RECIPES = [
    *("sihg4sr-v3", "sihg4sr-v2", "transformer", "fpmc", "gru4rec", "narm", "stamp", "sr-gnn", "sgnn-hn"),
    *("gce-gnn", "s2-dhcn", "cotrec", "sgc-gnn"),
]


class HostAccessRecorder(TorchDispatchMode):
    """Records operators on CPU tensors or host data, and calls into numpy from outside torch."""

    def __init__(self):
        super().__init__()
        self.accesses = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor) and x.dim()]
        is_from_host = operator is torch.ops.aten.lift_fresh.default
        if any(tensor.is_cpu or is_from_host for tensor in tensors):
            self.accesses.append(str(operator))
        return result

    def record_numpy_call(self, frame, event, function):
        if event == "call":
            module, caller = frame.f_globals.get("__name__"), frame.f_back
        elif event == "c_call":
            module, caller = function.__module__ or type(function.__self__).__module__, frame
        else:
            return
        if str(module).startswith("numpy") and not caller.f_globals["__name__"].startswith(
            ("torch", "numpy")
        ):
            self.accesses.append(f"numpy call in {caller.f_code.co_qualname}")


@contextmanager
def forbid_host_access():
    profiler = sys.getprofile()
    with HostAccessRecorder() as recorder:
        sys.setprofile(recorder.record_numpy_call)
        try:
            yield
        finally:
            sys.setprofile(profiler)
    assert not recorder.accesses, f"host access: {recorder.accesses}"


def test_recipes_cover_every_network():
    recipes = [Recipe.load(name) for name in BUILTIN_RECIPES]
    expected = {recipe.model for recipe in recipes if recipe.stages}
    assert {recipe.model for recipe in recipes if recipe.name in NETWORK_RECIPES} == expected


@pytest.mark.parametrize("name", NETWORK_RECIPES)
def test_training_step_and_inference_use_only_device_tensors(name, data):
    data = data.take_oldest(100)
    recipe = Recipe.load(name, {"width": 8, "repeat_gate": True, "negatives": 20, "precision": "bfloat16"})
    network, stage = (
        build_recommender(recipe, data.catalogue).network.to(META),
        next(iter(recipe.stages.values())),
    )
    network.fit_statistics(data)
    trainer = Trainer(network.train(), stage, data, examples := build_stage_examples(data, stage))
    batch = to_device(trainer.objective.collate(examples[:8], trainer.rng), META)
    network.on_step_start()
    with forbid_host_access():
        trainer.objective.compute_loss(batch).backward()
    assert {weights.grad.device for weights in network.parameters() if weights.numel()} == {META}

    with torch.no_grad():
        network = network.eval().prepare_for_inference()
        batch = to_device(
            network.collate(SessionBatch.from_sessions(data.sessions.slice(0, 2)), INFERENCE), META
        )
        with forbid_host_access():
            assert network(batch).vectors.device == META


@pytest.mark.parametrize(
    "access_host",
    [
        lambda table, rows: table[rows],
        lambda table, rows: table[torch.from_numpy(rows).to(META)],
        lambda table, rows: table * table.new_tensor([0.5, 0.5]),
        lambda table, rows: table[: len(np.unique(rows))],
        lambda table, rows: table[: rows.cumsum()[-1]],
        lambda table, rows: torch.rand(2),
    ],
    ids=["numpy index", "transfer", "list", "numpy function", "numpy method", "CPU random numbers"],
)
def test_host_access_is_detected(access_host):
    table, rows = torch.zeros(2, 2, device=META), np.arange(2)
    with pytest.raises(AssertionError, match="host access"), forbid_host_access():
        access_host(table, rows)
