"""Quick ablation: all stages but the last are trained once, and each variant trains only the last.

Removing a category that a network was always trained with lowers its score, whether or not the category is
useful. So the shared stages apply feature dropout: each step uses a random subset of the features.
"""

from collections.abc import Sequence
from itertools import compress
from typing import cast

import torch

from sessionrank.config.network import Stage
from sessionrank.config.recipes import Recipe
from sessionrank.data.dataset import Dataset
from sessionrank.data.examples import Examples
from sessionrank.models.factory import build_recommender
from sessionrank.models.neural import NeuralRecommender
from sessionrank.nn.network import Network
from sessionrank.runtime.state import State
from sessionrank.studies.ablation.variants import Variant
from sessionrank.studies.folds import TemporalFold
from sessionrank.training.trainer import Trainer

_CATEGORY_DROP_RATE, _DERIVED_KEEP_RATE = 0.15, 0.3  # per step


def get_active_stages(recipe: Recipe) -> list[tuple[str, Stage]]:
    return [(name, stage) for name, stage in recipe.stages.items() if stage.epochs]


def train_shared_stages(recipe: Recipe, fold: TemporalFold) -> State:
    recommender = cast(NeuralRecommender, build_recommender(recipe, fold.train.catalogue))
    recommender.train(
        fold.train, dict(get_active_stages(recipe)[:-1]), trainer_factory=_FeatureDropoutTrainer
    )
    return recommender.state_dict()


def train_last_stage(recipe: Recipe, fold: TemporalFold, shared_state: State, variant: Variant) -> State:
    def create_trainer(network: Network, stage: Stage, data: Dataset, examples: Examples) -> Trainer:
        network.set_feature_mask(data.catalogue.drop_categories(variant.leave_out), variant.derived)
        return _ReseedingTrainer(network, stage, data, examples)

    recommender = cast(NeuralRecommender, build_recommender(recipe, fold.train.catalogue))
    recommender.train(
        fold.train,
        dict(get_active_stages(recipe)[-1:]),
        initial_state=shared_state,
        trainer_factory=create_trainer,
    )
    return fold.compute_ranks(recommender)


class _FeatureDropoutTrainer(Trainer):
    def step(self, examples: Examples, learning_rate: float) -> float:
        catalogue = self.data.catalogue
        dropped = self._sample_names(catalogue.categories.ids.to_pylist(), _CATEGORY_DROP_RATE)
        self.network.set_feature_mask(
            catalogue.drop_categories(dropped),
            self._sample_names(self.network.derived_features.names, _DERIVED_KEEP_RATE),
        )
        return super().step(examples, learning_rate)

    def _sample_names(self, names: Sequence[str], probability: float) -> list[str]:
        return list(compress(names, self.rng.random(len(names)) < probability))


class _ReseedingTrainer(Trainer):
    """Reseeds torch per step, so variants share dropout masks however much RNG state they consume."""

    def step(self, examples: Examples, learning_rate: float) -> float:
        torch.manual_seed(int(self.rng.integers(2**62)))
        return super().step(examples, learning_rate)
