"""The search space of a recipe."""

from typing import Any

from sessionrank.config.recipes import Recipe
from sessionrank.config.search_space import Choice, Range, SearchSpace, parse_space
from sessionrank.config.settings import InvalidValueError
from sessionrank.errors import ConfigError, suggest_name


def resolve_search_space(
    recipe: Recipe, stored: SearchSpace | None = None
) -> tuple[SearchSpace, dict[str, Any]]:
    """Return the space to search, widened to contain the recipe's values, and those values."""
    space = (
        parse_space(recipe.search, f"Recipe {recipe.name}") or stored or recipe.settings.get_search_space()
    )
    if not space:
        raise ConfigError(f"Recipe {recipe.name} has nothing to tune. Add a [search] table.")
    values = recipe.to_flat_dict()
    for key, domain in space.items():
        if key not in values:
            raise ConfigError(
                f"Recipe {recipe.name}: unknown setting '{key}' in [search]. {suggest_name(key, values)}"
            )
        if type(values[key]) not in ((int, float) if isinstance(domain, Range) else (int, float, bool, str)):
            raise ConfigError(
                f"Recipe {recipe.name}: '{key}' is {values[key]!r}, which cannot start this search. "
                "Set it to one of the values in [search]."
            )
    space = {key: domain.widen(values[key]) for key, domain in space.items()}
    for key, domain in space.items():
        for value in domain.values if isinstance(domain, Choice) else (domain.low, domain.high):
            _validate_value(recipe, key, value)
    return space, {key: values[key] for key in space}


def _validate_value(recipe: Recipe, key: str, value: Any) -> None:
    """Raise only if `value` is invalid in itself. A conflict with another setting may not recur."""
    try:
        recipe.with_overrides({key: value})
    except ConfigError as error:
        if isinstance(error, InvalidValueError) and f".{key}".endswith(f".{error.key}"):
            raise ConfigError(f"{error} Remove that value from [search].") from None
