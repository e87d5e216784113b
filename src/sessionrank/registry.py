"""The registries of named components. Recipes and saved models hold these names, and never import paths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any

from sessionrank.errors import ConfigError, suggest_name

ENTRY_POINT_GROUP = "sessionrank.plugins"


@dataclass(frozen=True)
class Entry:
    target: Any  # the component, or "module:attribute" to import it on first use
    settings: Any = None  # of a model: its settings class in the same forms, if not `target.settings_type`

    @property
    def module_name(self) -> str:
        return self.target.partition(":")[0] if isinstance(self.target, str) else self.target.__module__

    @property
    def is_builtin(self) -> bool:
        return self.module_name.startswith("sessionrank.")


class Registry:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.entries: dict[str, Entry] = {}

    def register(self, name: str, target: Any = None, *, settings: Any = None) -> Any:
        """Register a component, or return a decorator that does.

        Args:
            name: The name that recipes, options and saved models use for it.
            target: The class or function, or "module:attribute" to import it on first use.
                If omitted, the call returns a decorator.
            settings: For a model, its settings class in either form. The default is the model's
                `settings_type`, which imports the model whenever a recipe is parsed.
        """
        if not isinstance(name, str) or not name:
            raise ConfigError(f"Register a {self.kind} with its name as the first argument, not {name!r}.")
        if target is None:
            return lambda decorated: self.register(name, decorated, settings=settings)
        entry, existing = Entry(target, settings), self.entries.get(name)
        if existing and existing.module_name != entry.module_name:  # one module may be loaded again
            raise ConfigError(
                f"The {self.kind} '{name}' is already registered by {existing.module_name}. Use another name."
            )
        self.entries[name] = entry
        return target

    def get(self, name: str) -> Any:
        return _resolve_target(self.get_entry(name).target)

    def get_settings_type(self, name: str) -> Any:
        return _resolve_target(self.get_entry(name).settings) or self.get(name).settings_type

    def get_entry(self, name: str) -> Entry:
        if name not in self:
            raise ConfigError(
                f"The {self.kind} {name!r} is not registered. {suggest_name(name, self.entries)} If a plugin "
                "defines it, pass --plugin FILE_OR_MODULE or call sessionrank.load_plugin."
            )
        return self.entries[name]

    def list_names(self) -> list[str]:
        _load_entry_points()
        return list(self.entries)

    def __contains__(self, name: str) -> bool:
        return name in self.entries or name in self.list_names()


def _resolve_target(target: Any) -> Any:
    return resolve_name(target) if isinstance(target, str) else target


@cache
def _load_entry_points() -> None:
    """Import the installed plugins. It is deferred to the first unknown name, as the scan is slow."""
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:
            raise ConfigError(
                f"The installed plugin {entry_point.value} failed to load: {error!r}"
            ) from error


MODELS = Registry("model")
EVENT_FEATURES = Registry("event feature")
RERANKER_FEATURES = Registry("reranker feature")
METRICS = Registry("metric")
READERS = Registry("reader")
REGISTRIES = (MODELS, EVENT_FEATURES, RERANKER_FEATURES, METRICS, READERS)

register_model: Callable[..., Any] = MODELS.register
register_event_feature: Callable[..., Any] = EVENT_FEATURES.register
register_reranker_feature: Callable[..., Any] = RERANKER_FEATURES.register
register_metric: Callable[..., Any] = METRICS.register
register_reader: Callable[..., Any] = READERS.register
