"""The options that several commands share, and their conversion to the Python calls' arguments."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import sessionrank
from sessionrank.config.resources import list_builtin_files
from sessionrank.errors import ConfigError

if TYPE_CHECKING:
    from sessionrank.readers.source import DataSource


def _load_plugins(plugins: list[str] | None) -> list[str] | None:
    for plugin in plugins or ():
        sessionrank.load_plugin(plugin)
    return plugins


DATA_HELP = "An event log (a file, or a directory of parts), or a directory in the Dressipi or SR-GNN layout."
RECIPE_HELP = f"A TOML file, or one of: {', '.join(list_builtin_files('recipe'))}."
FEATURES_HELP = f"A TOML file, or one of: {', '.join(list_builtin_files('feature set'))}."

Data = Annotated[Path, Option(help=DATA_HELP)]
ModelDirectory = Annotated[Path, Argument(help="A saved model's directory.")]
Seed = Annotated[int | None, Option(help="Overrides the recipe's seed.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Overrides one of the recipe's settings.")
]
Read = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE",
        help="How to read an event log, as in item=sku, task=click or attributes=items.csv.",
    ),
]
Candidates = Annotated[Path | None, Option(help="A file with an item_id column: the items allowed.")]
CacheDirectory = Annotated[
    Path | None, Option("--cache", help="The training cache's directory. [default: the user's cache]")
]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the training cache.")]
Workers = Annotated[int | None, Option(help="Local processes that train in parallel. [default: automatic]")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Train on the Ray cluster at HOST:PORT.")]
StudyDirectory = Annotated[Path, Option("--out", help="The study's directory. An existing study is resumed.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Metrics = Annotated[str | None, Option(metavar="NAME@K,...", help="Registered metrics, as in mrr@20,p@5.")]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="FILE_OR_MODULE",
        callback=_load_plugins,
        help="A plugin to load. May be repeated.",
    ),
]


def open_source(data: Path, read: list[str] | None) -> "DataSource":
    from sessionrank.readers.layouts import open_data

    source = open_data(data)
    if read and not isinstance(source, sessionrank.EventLog):
        raise ConfigError(f"--read is for an event log, and {data} is a {source.layout} directory. Omit it.")
    return open_log(data, read) if read else source


def open_log(path: Path, read: list[str] | None) -> "sessionrank.EventLog":
    """Open `path` with the --read options `read`. The values of a repeated key are concatenated."""
    options: dict[str, str] = {}
    for key, value in _iter_assignments("--read", read):
        options[key] = f"{options[key]},{value}" if key in options else value
    return sessionrank.EventLog(path, **options)


def get_cache_option(cache: Path | None, no_cache: bool) -> bool | Path:
    return not no_cache and (cache or True)


def build_training_options(
    seed: int | None, overrides: list[str] | None, workers: int | None, ray: str | None
) -> dict[str, Any]:
    """Return the keyword arguments that all training calls share."""
    return {
        "seed": seed,
        "settings": dict(_iter_assignments("--set", overrides)),
        "workers": workers,
        "ray": ray,
    }


def _iter_assignments(option: str, arguments: list[str] | None) -> Iterator[tuple[str, str]]:
    for key, separator, value in (argument.partition("=") for argument in arguments or ()):
        if not separator:
            raise ConfigError(f"{option} takes KEY=VALUE, not '{key}'.")
        yield key.strip(), value.strip()
