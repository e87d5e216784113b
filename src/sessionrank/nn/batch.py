"""Batches: nested containers of index arrays, which `collate` builds and `to_device` turns into tensors."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from sessionrank.config.network import Stage
from sessionrank.kernels.ragged import group_by_key

# A field of a batch: a numpy array after `collate`, and a tensor after `to_device`.
type BatchArray = Any


@dataclass(frozen=True)
class CollateContext:
    """The inputs of `collate`, apart from its sessions and the network's fitted statistics."""

    rng: np.random.Generator | None = None  # the source of all host-side randomness; None in inference
    stage: Stage | None = None  # None in inference
    fold: int = 0  # of the batch's sessions, in training

    @property
    def training(self) -> bool:
        return self.rng is not None


INFERENCE = CollateContext()


class Groups(NamedTuple):
    """The indices of the entries with key k are order[offsets[k] : offsets[k + 1]]."""

    offsets: BatchArray  # int64 [keys + 1]
    order: BatchArray  # int64 [entries]

    @classmethod
    def from_keys(cls, keys: np.ndarray, key_count: int) -> "Groups":
        return cls(*group_by_key(keys, key_count))


def to_device[T](batch: T, device: torch.device) -> T:
    """Return `batch` with each numpy array replaced by a tensor on `device`. On the CPU they share memory.

    `batch` may nest tuples, named tuples, lists, dicts and dataclasses. Other values pass through.
    """
    is_cpu = device.type == "cpu"

    def convert(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            tensor = torch.from_numpy(value if value.flags.writeable else value.copy())
            return tensor if is_cpu else tensor.to(device)
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(convert, value))
        if value is None:
            return None
        if isinstance(value, dict):
            return {key: convert(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return [convert(entry) for entry in value]
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{f.name: convert(getattr(value, f.name)) for f in fields(value)})
        return value

    return convert(batch)
