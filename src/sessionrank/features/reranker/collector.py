"""Assembling the named reranker features into one matrix."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import Sessions
from sessionrank.errors import ConfigError
from sessionrank.features.reranker.base import CandidateBatch, RerankerFeature, ScoringContext
from sessionrank.registry import RERANKER_FEATURES
from sessionrank.runtime.state import State, extract_state, flatten_state

# Takes sessions, their shortlists as columns of the candidates, and `out` [sessions, shortlist, columns].
type FeatureWriter = Callable[[Sessions, np.ndarray, np.ndarray], None]


def select_feature_names(data: Dataset, extra_names: Sequence[str]) -> list[str]:
    """Return the default names and `extra_names`. "revisits" is a default only with repeat labels."""
    default_names = ["items", "session", "pairs", *["revisits"] * data.has_repeat_labels]
    return list(dict.fromkeys([*default_names, *extra_names]))


class FeatureCollector:
    def __init__(self, names: list[str], catalogue: Catalogue) -> None:
        self.names = names
        self._features: dict[str, RerankerFeature] = {
            name: RERANKER_FEATURES.get(name)(catalogue) for name in names
        }
        self._states: dict[str, State] = {}
        self.column_names = [column for feature in self._features.values() for column in feature.column_names]
        for column, definition_count in Counter(self.column_names).items():
            if definition_count > 1:
                raise ConfigError(
                    f"The reranker features {names} define the column '{column}' {definition_count} times."
                )

    def fit(self, data: Dataset) -> None:
        self._states = {name: feature.fit(data) for name, feature in self._features.items()}

    def build_writer(self, candidates: np.ndarray, popularity: np.ndarray, end_time: int) -> FeatureWriter:
        context, states = ScoringContext(candidates, popularity, end_time), self._states
        plugin_names = {name for name in self.names if not RERANKER_FEATURES.get_entry(name).is_builtin}

        def write_features(sessions: Sessions, shortlist_columns: np.ndarray, out: np.ndarray) -> None:
            batch, start = CandidateBatch(sessions, candidates[shortlist_columns], context), 0
            for name, feature in self._features.items():
                values = feature.compute(states[name], batch)
                target = out[..., start : (start := start + len(feature.column_names))]
                if name in plugin_names:
                    _validate_values(name, np.asarray(values, np.float32), target.shape)
                target[...] = values

        return write_features

    def state_dict(self) -> State:
        return flatten_state(self._states)

    def load_state_dict(self, state: State) -> None:
        self._states = {name: extract_state(state, name) for name in self.names}


def _validate_values(name: str, values: np.ndarray, shape: tuple[int, ...]) -> None:
    if values.ndim != len(shape) or any(
        size not in (1, expected) for size, expected in zip(values.shape, shape, strict=True)
    ):
        raise ConfigError(
            f"The reranker feature '{name}' returned shape {values.shape}. It must broadcast to {shape}: "
            "[sessions, shortlist, columns]."
        )
    if not np.isfinite(values).all():
        raise ConfigError(f"The reranker feature '{name}' returned NaN or infinity. Values must be finite.")
