"""Recipes: a registered model's name and its settings, from a built-in name or a TOML file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from sessionrank.config.model import ModelSettings
from sessionrank.config.resources import read_toml, resolve_config_path
from sessionrank.errors import ConfigError, suggest_name
from sessionrank.registry import MODELS, Entry
from sessionrank.runtime.plugins import compute_source_digest

_OPTIONAL_TABLES = ("features", "edges", "weights")
# The settings that do not change the meaning of trained weights.
_TRAINING_KEY = re.compile(r"(^|\.)(stages\.|(seed|device|precision|batch_size|negatives|\w*dropout)$)")

type Values = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    name: str
    model: str
    settings: ModelSettings
    search: Values = field(default_factory=dict)  # overrides the model's default search space
    vary: Values = field(default_factory=dict)  # the grid of settings that `compare` evaluates

    @classmethod
    def load(
        cls,
        name: str | Path,
        overrides: Mapping[str, Any] | None = None,
        seed: int | None = None,
        task: str = "purchase",
    ) -> Recipe:
        """`overrides` has dotted keys for nested settings, such as "stages.clicks.epochs".

        For the task "click", a recipe with a `for_clicks` key is replaced by the recipe that it names.
        """
        if not isinstance(name, str | os.PathLike):
            raise ConfigError(f"recipe must be a name or a path, not a {type(name).__name__}.")
        values = _read_recipe(resolve_config_path(name, "recipe"), (), task)
        return cls.parse(Path(name).stem, _apply_overrides(values, _add_seed(overrides, seed), task))

    @classmethod
    def parse(cls, name: str, values: Mapping[str, Any]) -> Recipe:
        settings = dict(values)
        model = str(settings.pop("model", ""))
        search, vary = settings.pop("search", {}), settings.pop("vary", {})
        if not model:
            raise ConfigError(
                f"Recipe {name}: 'model' is missing. {suggest_name(model, MODELS.list_names())}"
            )
        try:
            settings_type = MODELS.get_settings_type(model)
        except ConfigError as error:
            raise ConfigError(f"Recipe {name}: {error}") from None
        if members := _get_members(settings):
            settings["members"] = settings["members"] | {
                key: cls.parse(f"{name}, member {key}", member).to_dict() for key, member in members.items()
            }
        return cls(name, model, settings_type.parse(settings, f"Recipe {name}"), search, vary)

    def with_overrides(self, overrides: Mapping[str, Any]) -> Recipe:
        return self.parse(self.name, _apply_overrides(self.to_dict(), overrides))

    def load_compatible(
        self, name: str | Path, overrides: Mapping[str, Any] | None, seed: int | None, task: str
    ) -> Recipe:
        """Load a recipe for incremental training. Raise if a model of this recipe cannot use it."""
        if str(name) == self.name and not Path(name).is_file():
            requested = self.with_overrides(_add_seed(overrides, seed))
        else:
            requested = self.load(name, overrides, seed, task)
        old_values, new_values = self.to_flat_dict(), requested.to_flat_dict()
        for key in old_values | new_values:
            may_change = key in old_values and key in new_values and _TRAINING_KEY.search(key)
            if old_values.get(key) != new_values.get(key) and not may_change:
                raise ConfigError(
                    f"The model has {key}={old_values.get(key)}, which --from cannot change to "
                    f"{new_values.get(key)}. Use its recipe, {self.name}, without that setting, "
                    "or train a new model."
                )
        return requested

    @property
    def stages(self) -> Mapping[str, Any]:
        """Empty, unless the model is a network."""
        return getattr(self.settings, "stages", {})

    def to_dict(self) -> Values:
        """Return every setting, defaults included, in the form that `parse` takes. It names no other file."""
        return {"model": self.model, **self.settings.model_dump(mode="json")}

    def to_flat_dict(self) -> Values:
        """Return `to_dict` with dotted keys."""
        return dict(_flatten_values(self.to_dict()))

    def compute_plugin_digest(self) -> str:
        """Return a digest of the source of the plugins that the recipe uses, or "" if it uses none."""
        return compute_source_digest(self._iter_registry_entries())

    def _iter_registry_entries(self) -> Iterator[Entry]:
        yield MODELS.get_entry(self.model)
        yield from self.settings.iter_registry_entries()
        for name, member in getattr(self.settings, "members", {}).items():
            yield from self.parse(name, member)._iter_registry_entries()


def _add_seed(overrides: Mapping[str, Any] | None, seed: int | None) -> Values:
    if overrides is not None and not (
        isinstance(overrides, Mapping) and all(isinstance(key, str) for key in overrides)
    ):
        raise ConfigError(f"settings must be a dictionary with keys such as 'width', not {overrides!r}.")
    return {**(overrides or {}), **({} if seed is None else {"seed": seed})}


def _flatten_values(values: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from (
            _flatten_values(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
        )


def _apply_overrides(values: Values, overrides: Mapping[str, Any], task: str = "purchase") -> Values:
    for pattern, value in overrides.items():
        for key in _expand_key(values, pattern):
            values = _resolve_values(_nest_override(values, key, value), values, Path(), (), task)
    return values


def _read_recipe(path: Path, ancestors: tuple[Path, ...], task: str) -> Values:
    if path.resolve() in ancestors:
        raise ConfigError(f"{path} is its own base or member. Remove the circular 'base' reference.")
    values, ancestors = read_toml(path), (*ancestors, path.resolve())
    if (click_recipe := values.pop("for_clicks", None)) and task == "click":
        return _read_recipe(resolve_config_path(str(click_recipe), "recipe", path.parent), ancestors, task)
    return _resolve_values(values, {}, path.parent, ancestors, task)


def _resolve_values(
    values: Values, defaults: Values, directory: Path, ancestors: tuple[Path, ...], task: str
) -> Values:
    """Merge `values` into their `base` recipe, or else into `defaults`, and inline every file they name."""
    if "base" in values:
        defaults = _read_recipe(
            resolve_config_path(str(values["base"]), "recipe", directory), ancestors, task
        )
    merged = _merge_tables(defaults, {key: value for key, value in values.items() if key != "base"})
    if isinstance(values.get("features"), str | Path):
        merged["features"] = read_toml(resolve_config_path(values["features"], "feature set", directory))
    for name, member in _get_members(values).items():
        merged["members"][name] = _resolve_values(
            member, _get_members(defaults).get(name, {}), directory, ancestors, task
        )
    return merged


def _get_members(values: Values) -> dict[str, Values]:
    """Return the members that are tables. The settings' validation reports any other value."""
    members = values.get("members")
    if not isinstance(members, dict):
        return {}
    return {name: member for name, member in members.items() if isinstance(member, dict)}


def _merge_tables(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: _merge_tables(base.get(key), value) for key, value in overrides.items()}


def _expand_key(values: Values, key: str) -> list[str]:
    """Expand "networks.KEY" to KEY in every network of the recipe. Return any other key unchanged."""

    def iter_network_keys(recipe: Values, prefix: str) -> Iterator[str]:
        if "stages" in recipe:
            yield prefix + key.removeprefix("networks.")
        for name, member in _get_members(recipe).items():
            yield from iter_network_keys(member, f"{prefix}members.{name}.")

    return (key.startswith("networks.") and list(iter_network_keys(values, ""))) or [key]


def _nest_override(values: Values, key: str, value: Any) -> Values:
    """Return a dotted key as nested tables. It is an error to name a stage or member that `values` lacks."""
    *tables, leaf = key.split(".")
    for table in tables:
        if not isinstance(values.get(table), dict) and table not in _OPTIONAL_TABLES:
            table_names = [name for name, entry in values.items() if isinstance(entry, dict)]
            hint = suggest_name(table, table_names) if table_names else ""
            raise ConfigError(f"Unknown setting '{key}': the recipe has no table '{table}'. {hint}".strip())
        values = values[table] if isinstance(values.get(table), dict) else {}
    return reduce(lambda nested, table: {table: nested}, reversed(tables), {leaf: deepcopy(value)})
