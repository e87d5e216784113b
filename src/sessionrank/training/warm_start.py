"""Incremental training: weights remapped to a changed catalogue, shortened stages, and replay."""

import math
from collections.abc import Mapping

import numpy as np

from sessionrank.config.network import Stage
from sessionrank.data.dataset import Dataset
from sessionrank.data.examples import Examples
from sessionrank.data.ids import UNKNOWN
from sessionrank.nn.network import Network
from sessionrank.nn.saved_keys import get_saved_keys
from sessionrank.runtime.state import State

_REPLAY_RATIO = 2  # old examples per new one, against catastrophic forgetting
_MIN_REPLAY_EXAMPLES = 60_000  # inexpensive, and most effective in a stage with few examples
_RATE_EXPONENT = 0.25


def remap_embeddings(trained: Network, untrained: Network) -> State:
    """Return the parameters of `trained`, with rows in the order of the catalogue of `untrained`.

    Rows of new features and categories keep the initial values of `untrained`.
    """
    state, initial_state = trained.get_parameter_state(), untrained.get_parameter_state()
    old_ids, saved_keys = trained.get_row_ids(), get_saved_keys(untrained)
    for name, new_ids in untrained.get_row_ids().items():
        key, old_rows = f"weights/{saved_keys[name]}", old_ids[name].index(new_ids.ids)
        is_known = old_rows != UNKNOWN
        initial_state[key][is_known] = state[key][old_rows[is_known]]
        state[key] = initial_state[key]
    return state


def build_fine_tuning_stages(
    stages: Mapping[str, Stage], best_epochs: Mapping[str, int], data: Dataset
) -> dict[str, Stage]:
    """Scale each stage's epochs and learning rate down by the fraction of events that are new."""
    assert data.new_session_mask is not None
    new_fraction = data.sessions.lengths[data.new_session_mask].sum() / len(data.sessions.item_indices)
    return {
        name: stage.model_copy(
            update={
                "epochs": math.ceil(new_fraction * min(best_epochs[name], stage.epochs)),
                "rate": float(stage.rate * new_fraction**_RATE_EXPONENT),
            }
        )
        for name, stage in stages.items()
    }


def select_replay_examples(examples: Examples, new_session_mask: np.ndarray) -> Examples:
    """Return all examples of the new sessions, and a sample of the others."""
    is_new = new_session_mask[examples.session_indices]
    probability = max(_REPLAY_RATIO * int(is_new.sum()), _MIN_REPLAY_EXAMPLES) / max((~is_new).sum(), 1)
    rng = np.random.default_rng(len(new_session_mask))
    return examples[is_new | (rng.random(len(is_new)) < probability)]
