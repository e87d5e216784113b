"""Learned state as a flat dictionary of arrays."""

from collections.abc import Mapping

import numpy as np

type State = dict[str, np.ndarray]


def flatten_state(states: Mapping[str, State]) -> State:
    """Merge `states`, prefixing each key with its state's name. `extract_state` is the inverse."""
    return {f"{name}/{key}": array for name, state in states.items() for key, array in state.items()}


def extract_state(state: State, name: str) -> State:
    return {key.removeprefix(f"{name}/"): array for key, array in state.items() if key.startswith(f"{name}/")}


def encode_text(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


def decode_text(array: np.ndarray) -> str:
    return array.tobytes().decode()
