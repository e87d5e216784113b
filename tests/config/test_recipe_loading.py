"""Recipe files: overrides, members, relative paths and errors."""

import pytest
from helpers import write_recipe

import sessionrank
from sessionrank.config.recipes import Recipe
from sessionrank.errors import ConfigError


def test_networks_prefix_overrides_every_network():
    members = Recipe.load("best", {"networks.device": "cpu"}).to_dict()["members"]
    devices = [member.get("device") for group in members.values() for member in group["members"].values()]
    assert devices == ["cpu"] * 6 + [None] * 2


def test_intel_ensemble_has_published_structure():
    def get_weight_tree(values):
        return {
            name: (values["weights"][name], get_weight_tree(member))
            for name, member in values.get("members", {}).items()
        }

    level_1 = {"v3": (0.4, {}), "v2": (0.3, {}), "v1": (0.3, {})}
    for suffix in ("", "-published"):
        values = Recipe.load(f"intel-ensemble{suffix}").to_dict()
        assert get_weight_tree(values) == {"level-1": (0.6, level_1), "v3-enhanced": (0.4, {})}
        assert values["members"]["level-1"]["members"]["v1"] == Recipe.load(f"sihg4sr-v1{suffix}").to_dict()


def test_recipe_resolves_relative_paths_and_model_inlines_them(dressipi_directory, tmp_path):
    (tmp_path / "set.toml").write_text("leave_out = [7]")
    (tmp_path / "member.toml").write_text('base = "covisitation"\nreach = 2')
    recipe = write_recipe(
        tmp_path, 'base = "lightgbm"\nfeatures = "set.toml"\nmembers.covisitation.base = "member.toml"'
    )
    sessionrank.train(recipe, dressipi_directory, settings={"trees": 2}).save(tmp_path / "model")
    for path in tmp_path.glob("*.toml"):
        path.unlink()
    settings = sessionrank.load(tmp_path / "model").recipe.settings
    assert (settings.features.leave_out, settings.members["covisitation"]["reach"]) == (("7",), 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "recipe.toml"', "its own base or member"),
        ('model = "ensemble"\nmembers.me.base = "recipe.toml"', "its own base or member"),
        ('model = "ensemble"\nmembers = ["vstan"]', "setting 'members'"),
        ('model = "ensemble"\nmembers.a = "vstan"', "setting 'members.a'"),
        ('model = "ensemble"\nmembers.a.reach = 2', "member a: 'model' is missing"),
        ('model = "ensemble"\nweights.a = 0\nmembers.a.base = "vstan"', "all weights are 0"),
    ],
)
def test_invalid_recipe_error_names_cause(text, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        Recipe.load(write_recipe(tmp_path, text))
