"""The reranker's correction to the blend's logits: trees, optionally averaged with an MLP."""

from collections.abc import Callable, Sequence

import numpy as np

from sessionrank.config.ensembles import TreeSettings
from sessionrank.kernels.cpu.forest import Forest
from sessionrank.models.reranker.trees import ListwiseDataset, train_booster
from sessionrank.runtime.state import State, decode_text, encode_text, extract_state, flatten_state


def train_residual_model(
    train_set: ListwiseDataset,
    validation_set: ListwiseDataset | None,
    settings: TreeSettings,
    seed: int,
    hidden_size: int,
) -> State:
    """Return the state of a `ResidualModel`, and under "losses" the validation loss after each tree."""
    model_text, losses = train_booster(settings, seed, train_set, validation_set)
    state = {"trees": encode_text(model_text), "losses": np.array(losses)}
    if hidden_size and model_text:
        from sessionrank.models.reranker.mlp import train_mlp

        state |= flatten_state({"mlp": train_mlp(train_set, hidden_size, seed)})
    return state


class ResidualModel:
    """`column_names` are its inputs, in the order of training. With no `state`, it predicts zeros."""

    def __init__(self, state: State | None = None, column_names: Sequence[str] = ()) -> None:
        self.column_names = list(column_names)
        self._model_text = decode_text(state["trees"]) if state else ""
        self._mlp_state = extract_state(state or {}, "mlp")
        self._forest = Forest(self._model_text) if self._model_text else None

    def build_predictor(self, column_names: list[str]) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function of float32 [rows, column_names]. Columns are matched by name."""
        if not (forest := self._forest):
            return lambda features: np.zeros(len(features))
        columns = (
            None if column_names == self.column_names else list(map(column_names.index, self.column_names))
        )

        def predict_residuals(features: np.ndarray) -> np.ndarray:
            features = features if columns is None else features.take(columns, axis=1)
            tree_logits = forest(features).astype(float)
            if not self._mlp_state:
                return tree_logits
            from sessionrank.models.reranker.mlp import predict_logits

            return (tree_logits + predict_logits(self._mlp_state, features)) / 2

        return predict_residuals

    def get_feature_importance(self) -> dict[str, float]:
        gains = self._forest.sum_gains(len(self.column_names)) if self._forest else np.zeros(1)
        return (
            dict(zip(self.column_names, (gains / gains.sum()).tolist(), strict=True)) if gains.any() else {}
        )

    def state_dict(self) -> State:
        return {"trees": encode_text(self._model_text)} | flatten_state({"mlp": self._mlp_state})
