"""The base class of all settings, and the formatting of its validation errors."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self, TypeGuard, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from sessionrank.errors import ConfigError, suggest_name


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [entry.strip(" '\"") for entry in value.strip("[]").split(",") if entry.strip()]
    return value


T = TypeVar("T")
CommaList = Annotated[tuple[T, ...], BeforeValidator(_split_commas)]  # a list, written as "a,b" in `--set`


class InvalidValueError(ConfigError):
    """A setting's value is invalid regardless of the other settings."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key  # dotted, within the innermost recipe


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        """Validate `values`. A `ConfigError` starts with `source`, and names the invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as exception:
            errors = exception.errors()
        # A misspelled key also causes a "missing" error for the intended key. Report the misspelling.
        first_error = min(errors, key=lambda error: error["type"] != "extra_forbidden")
        key = _get_error_key(first_error, values)
        if first_error["type"] == "extra_forbidden":
            hint = suggest_name(key, cls._iter_valid_keys(values))
            raise ConfigError(f"{source}: unknown setting '{key}'. {hint}")
        # A setting with a union type has one error per alternative.
        first_message, *other_messages = (
            error["msg"].removeprefix("Value error, ")
            for error in errors
            if _get_error_key(error, values) == key
        )
        reason = ", or ".join(
            [first_message, *(text.removeprefix("Input should be ") for text in other_messages)]
        )
        if not key:
            raise ConfigError(f"{source}: {reason}.")
        if first_error["type"] == "missing" or isinstance(first_error["input"], dict):
            raise ConfigError(f"{source}: setting '{key}': {reason}.")
        raise InvalidValueError(f"{source}: setting '{key}' = {first_error['input']!r}: {reason}.", key)

    @classmethod
    def _iter_valid_keys(cls, values: Mapping[str, Any]) -> Iterator[str]:
        """Yield every valid dotted key, including those of nested tables such as features and stages."""
        for name, field in cls.model_fields.items():
            yield name
            if _is_settings_type(field.annotation):
                yield from (f"{name}.{key}" for key in field.annotation.model_fields)
            for element_type in filter(_is_settings_type, get_args(field.annotation)):
                for table in values[name] if isinstance(values.get(name), Mapping) else ():
                    yield from (f"{name}.{table}.{key}" for key in element_type.model_fields)


def _get_error_key(error: Mapping[str, Any], values: Any) -> str:
    """Return the dotted key of a pydantic `error`, without the type names that its location includes."""
    path = []
    for segment in error["loc"]:
        if isinstance(values, Mapping) and (segment in values or error["type"] == "missing"):
            path.append(str(segment))
            values = values.get(segment)
    return ".".join(path)


def _is_settings_type(annotation: Any) -> TypeGuard[type[Settings]]:
    return isinstance(annotation, type) and issubclass(annotation, Settings)
