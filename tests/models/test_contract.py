"""The contract suite, for every built-in model."""

import pytest
from helpers import RECIPES, build_small_settings

from sessionrank.config.recipes import Recipe
from sessionrank.registry import MODELS
from sessionrank.testing import ModelContract

BUILTIN_MODELS = [name for name, entry in MODELS.entries.items() if entry.is_builtin]


def test_every_model_has_a_recipe():
    assert {Recipe.load(name).model for name in RECIPES} == set(BUILTIN_MODELS)


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_registered_settings_are_those_of_the_model_class(name):
    assert MODELS.get_settings_type(name) is MODELS.get(name).settings_type


@pytest.mark.slow
class TestBuiltinModels(ModelContract):
    @pytest.fixture(scope="class", params=RECIPES)
    @classmethod
    def recipe(cls, request):
        return request.param

    @pytest.fixture(scope="class")
    @classmethod
    def settings(cls, recipe):
        return build_small_settings(recipe)

    def learns_associations(self, model):
        return model.recipe.model not in ("popularity", "repeat")
