"""Checkpoints: the training state, written to the cache after each epoch so that training can resume."""

import json
from dataclasses import dataclass, field
from typing import Any

import torch

from sessionrank.runtime.cache import Cache
from sessionrank.runtime.state import State, decode_text, encode_text, extract_state, flatten_state


@dataclass
class TrainingState:
    """The state of a run, during the stage named `stage`."""

    stage: str
    epoch: int = 0
    best_epoch: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)  # of all stages so far
    epochs: dict[str, int] = field(default_factory=dict)  # the best epoch count of each earlier stage
    # "initial_rng_state" (at the start of the stage), "best", "network" and "trainer".
    states: dict[str, State] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    cache: Cache
    key: bytes

    def load(self, title: str) -> TrainingState | None:
        if (arrays := self.cache.get(f"{title}, last checkpoint", self.key)) is None:
            return None
        metadata = json.loads(decode_text(arrays["metadata"]))
        return TrainingState(
            **metadata | {"states": {name: extract_state(arrays, name) for name in metadata["states"]}}
        )

    def save(self, state: TrainingState) -> None:
        metadata = json.dumps(vars(state) | {"states": list(state.states)})
        self.cache.put(self.key, flatten_state(state.states) | {"metadata": encode_text(metadata)})

    def delete(self) -> None:
        self.cache.drop(self.key)


def get_rng_state(device: torch.device) -> State:
    state = {"cpu": torch.get_rng_state().numpy()}
    return state | ({"cuda": torch.cuda.get_rng_state().numpy()} if device.type == "cuda" else {})


def set_rng_state(state: State) -> None:
    torch.set_rng_state(torch.tensor(state["cpu"]))
    if "cuda" in state:
        torch.cuda.set_rng_state(torch.tensor(state["cuda"]))
