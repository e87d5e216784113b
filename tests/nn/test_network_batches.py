"""Moving batches to a device, and the keys under which weights are saved."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch
from network_helpers import to_cpu
from torch import nn

from sessionrank.nn.batch import Groups
from sessionrank.nn.saved_keys import get_saved_keys


@dataclass(frozen=True)
class Batch:
    groups: dict
    size: int


def test_to_device_keeps_the_structure_and_shares_memory_on_the_cpu():
    array = np.arange(3)
    batch = to_cpu(Batch({"key": [Groups(array, None), (array, "text")]}, 3))
    groups, (tensor, text) = batch.groups["key"]
    assert (groups.order, text, batch.size) == (None, "text", 3)
    assert groups.offsets.data_ptr() == tensor.data_ptr() == array.ctypes.data


def test_to_device_copies_read_only_arrays():
    array = np.frombuffer(bytes(8), np.int32)
    assert to_cpu(array).data_ptr() != array.ctypes.data


class Encoder(nn.Module):
    saved_names: ClassVar = {"embeddings": "table"}

    def __init__(self):
        super().__init__()
        self.embeddings = nn.Parameter(torch.zeros(1))


def test_saved_names_are_inherited_nested_and_default_to_the_attribute():
    class Subclass(Encoder):
        saved_names: ClassVar = {"encoders": "blocks"}

    module = Subclass()
    module.encoders, module.output = nn.ModuleList([Encoder()]), nn.Linear(1, 1, bias=False)
    assert list(get_saved_keys(module).values()) == ["table", "blocks.0.table", "output.weight"]


def test_duplicate_saved_key_is_rejected():
    module = Encoder()
    module.table = nn.Parameter(torch.zeros(1))
    with pytest.raises(TypeError, match="saved key 'table'"):
        get_saved_keys(module)
