"""Finding and reading TOML files: recipes and feature sets, built-in or the user's."""

import tomllib
from pathlib import Path
from typing import Any

from sessionrank.errors import ConfigError, suggest_name

DEFAULT_RECIPE = "best"
DEFAULT_STUDY_RECIPE = "sihg4sr-light"  # a study trains its recipe tens or hundreds of times

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel holds the directories inside the package; a checkout holds them at its top level.
_RESOURCE_DIRECTORY = (
    _PACKAGE_DIRECTORY / "builtin"
    if (_PACKAGE_DIRECTORY / "builtin").is_dir()
    else _PACKAGE_DIRECTORY.parents[1]
)
_DIRECTORY_NAMES = {"recipe": "experiments", "feature set": "features"}


def list_builtin_files(kind: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((_RESOURCE_DIRECTORY / _DIRECTORY_NAMES[kind]).glob("*.toml"))}


def resolve_config_path(name: str | Path, kind: str, base_directory: Path = Path()) -> Path:
    """Return the built-in file of `kind` called `name`, or else the path `name` under `base_directory`."""
    builtin_files = list_builtin_files(kind)
    path = builtin_files.get(str(name), base_directory / name)
    if not path.is_file():
        path_text = "" if path == Path(name) else f" ({path})"
        hint = suggest_name(str(name), builtin_files)
        raise ConfigError(f"'{name}' is neither a built-in {kind} nor a file{path_text}. {hint}")
    return path


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
