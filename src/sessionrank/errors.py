"""Exceptions that mean "the input is invalid", as opposed to a bug."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """An error that the user can fix. The message names the input, the location and the fix."""


class DataError(InputError):
    """A data file or frame cannot be read or used."""


class ConfigError(InputError):
    """A recipe, setting, option or plugin is invalid."""


class TrainingError(InputError):
    """Training diverged, or had no examples."""


class ModelFormatError(InputError):
    """A saved model is missing, damaged or of an unsupported format."""


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that points from a misspelled `name` to the closest of `valid_names`."""
    options = sorted(valid_names)
    matches = [option for option in options if option.endswith(f".{name}")]
    matches = matches or get_close_matches(name, options, n=1)
    if matches:
        return f"Did you mean {' or '.join(map(repr, matches))}?"
    return f"Choose from: {', '.join(options)}."
