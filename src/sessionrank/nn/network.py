"""The network contract: `collate` builds index arrays on the CPU, and `forward` computes on tensors only."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank.config.network import NetworkSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.examples import Examples, SessionBatch
from sessionrank.data.ids import IdMap
from sessionrank.data.score_matrix import Cells
from sessionrank.data.sessions import PURCHASE, VIEW, Sessions
from sessionrank.features.derived import DerivedFeatures
from sessionrank.nn.batch import CollateContext
from sessionrank.nn.functional import l2_normalize
from sessionrank.nn.item_embedding import ItemEmbedding
from sessionrank.nn.saved_keys import get_saved_keys
from sessionrank.runtime.state import State, extract_state, flatten_state

_GATE_WIDTH = 32
_FIBONACCI_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Encoding(NamedTuple):
    """The output of `Network.forward`. Each view has its own softmax, and the probabilities are averaged."""

    vectors: Tensor  # [views, sessions, width]; their dot products with item vectors are the logits
    view_weights: Tensor  # [views], summing to 1
    auxiliary_loss: Tensor | float = 0.0
    in_session_logits: Tensor | None = None  # replace the logits of `Network.get_in_session_items`


class Network(nn.Module, ABC):
    """A session encoder and an item encoder. The loss, the training loop and scoring are shared.

    A subclass implements `collate` and `forward`. Every other method has a default.
    """

    settings_type: ClassVar[type[NetworkSettings]] = NetworkSettings
    saved_names: ClassVar[dict[str, str]] = {"item_embedding": "items", "repeat_gate": "gate"}
    fold_count: ClassVar[int] = 1  # of the training sessions; all examples of a batch are in one fold

    def __init__(self, settings: NetworkSettings, catalogue: Catalogue) -> None:
        super().__init__()
        self.settings = settings
        self.catalogue = catalogue
        self.item_embedding = ItemEmbedding(
            catalogue, settings.width, settings.id_dropout, settings.item_attributes, settings.item_hidden
        )
        self.derived_features = DerivedFeatures(settings.features)
        self.use_repeat_gate, self.target_event_type = False, PURCHASE
        # From a session vector to the logit that the label is a viewed item.
        self.repeat_gate = nn.Sequential(
            nn.Linear(settings.vector_width, _GATE_WIDTH), nn.ReLU(), nn.Linear(_GATE_WIDTH, 1)
        )

    @property
    def device(self) -> torch.device:
        return self.item_embedding.id_embeddings.device

    # Sessions and items to vectors.

    @abstractmethod
    def collate(self, session_batch: SessionBatch, context: CollateContext) -> Any:
        """Return one batch of numpy arrays, nested as `to_device` allows, for non-empty sessions.

        It must read neither weights nor `self.training`, and take random numbers from `context.rng` only.
        """

    @abstractmethod
    def forward(self, batch: Any) -> Encoding:
        """Encode a batch whose arrays are now tensors, using only those and the weights.

        In inference, a session's vectors must not depend on the other sessions.
        """

    def collate_items(self, item_indices: np.ndarray, context: CollateContext) -> Any:
        """Like `collate`, for any items of the catalogue."""
        return self.item_embedding.collate(item_indices, context)

    def encode_items(self, batch: Any) -> Tensor:
        """Like `forward`, for a batch from `collate_items`. Return [items, vector_width]."""
        return l2_normalize(self.item_embedding(batch))

    def get_in_session_items(self, batch: Any) -> Cells | None:
        """Return the distinct (session, item) indices of `Encoding.in_session_logits`, from a numpy batch."""
        return None

    # Training.

    def fit_statistics(self, data: Dataset) -> None:
        """Compute the statistics of `data` before training. They are not learned parameters."""
        self.derived_features.fit(data)
        self.target_event_type = PURCHASE if data.task == "purchase" else VIEW
        repeat_gate = self.settings.repeat_gate
        self.use_repeat_gate = data.has_repeat_labels if repeat_gate == "auto" else repeat_gate

    def reweight_examples(self, examples: Examples) -> Examples:
        """Return a stage's examples with the loss weights that this network needs."""
        return examples

    def assign_folds(self, sessions: Sessions) -> np.ndarray:
        """Return each session's fold. It is a hash of the end time, so it is the same in any batch."""
        hashes = sessions.end_time.astype(np.uint64) * _FIBONACCI_HASH_MULTIPLIER >> np.uint64(40)
        return hashes.astype(np.int64) % self.fold_count

    def set_feature_mask(self, catalogue: Catalogue, derived_names: Collection[str]) -> None:
        """Restrict the inputs to the attributes in `catalogue` and the features in `derived_names`."""
        self.catalogue = catalogue
        if self.settings.item_attributes:
            self.item_embedding.catalogue = catalogue
        derived = self.derived_features
        derived.enabled_mask = np.array([name in derived_names for name in derived.names], bool)

    def on_epoch_start(self) -> None:
        """Called before each epoch."""

    def on_step_start(self) -> None:
        """Called before each training step's forward pass, under its autocast."""

    def on_optimizer_step(self) -> None:
        """Called after each optimiser step, for example to constrain weights."""

    def prepare_for_inference(self) -> Self:
        """Return a shallow copy with precomputed tables, which is valid until the weights change."""
        prepared = copy.copy(self)
        prepared._modules = dict(self._modules)
        prepared.item_embedding = self.item_embedding.prepare_for_inference()
        return prepared

    # State. The string keys are part of the model format.

    def get_statistics_state(self) -> State:
        """Return the subclass's results of `fit_statistics` that inference needs."""
        return {}

    def load_statistics_state(self, state: State) -> None:
        """The inverse of `get_statistics_state`."""

    def get_parameter_state(self) -> State:
        """Return a copy of the weights, the trained item indices and `use_repeat_gate`."""
        keys = get_saved_keys(self)
        weights = {keys[path]: tensor.cpu().numpy().copy() for path, tensor in self.state_dict().items()}
        return flatten_state({"weights": weights}) | {
            "live_items": self.item_embedding.trained_item_indices,
            "gated": np.array([self.use_repeat_gate]),
        }

    def load_parameter_state(self, state: State) -> None:
        with torch.random.fork_rng(devices=[]):  # the new rows are overwritten below
            self.item_embedding.add_id_embeddings(state["live_items"])
        paths = {key: path for path, key in get_saved_keys(self).items()}
        weights = extract_state(state, "weights")
        self.load_state_dict({paths.get(key, key): torch.from_numpy(array) for key, array in weights.items()})
        self.use_repeat_gate = bool(state["gated"][0])

    def export_state(self) -> State:
        """Return the parameters and the statistics that inference needs."""
        statistics = flatten_state(
            {"derived": self.derived_features.state_dict(), "counts": self.get_statistics_state()}
        )
        return self.get_parameter_state() | {"asked_for": np.array([self.target_event_type])} | statistics

    def import_state(self, state: State) -> None:
        """The inverse of `export_state`."""
        self.load_parameter_state(state)
        self.derived_features.load_state_dict(extract_state(state, "derived"))
        self.load_statistics_state(extract_state(state, "counts"))
        self.target_event_type = int(state["asked_for"][0])

    def get_row_ids(self) -> dict[str, IdMap]:
        """Return, by parameter name, the ids of the rows of each table of features or categories."""
        return {"item_embedding.feature_embeddings": self.catalogue.features}
