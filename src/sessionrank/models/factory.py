"""Building an untrained recommender from a recipe."""

from typing import Any, cast

from sessionrank.config.recipes import Recipe
from sessionrank.data.catalogue import Catalogue
from sessionrank.errors import ConfigError
from sessionrank.features.attributes import select_attributes
from sessionrank.models.recommender import Recommender
from sessionrank.registry import MODELS


def build_recommender(recipe: Recipe, catalogue: Catalogue) -> Recommender:
    """Return an untrained recommender, which is restricted to the attributes in the recipe's feature set."""
    model_type, catalogue = MODELS.get(recipe.model), select_attributes(recipe.settings.features, catalogue)
    if issubclass(model_type, Recommender):
        return model_type(recipe.settings, catalogue)
    # Imported here, so that count-based models never load torch.
    from sessionrank.models.neural import NeuralRecommender
    from sessionrank.nn.network import Network

    if not issubclass(model_type, Network):
        raise ConfigError(f"The model '{recipe.model}' must be a subclass of Recommender or of Network.")
    return NeuralRecommender(
        model_type, cast(Any, recipe.settings), catalogue, recipe.compute_plugin_digest()
    )
