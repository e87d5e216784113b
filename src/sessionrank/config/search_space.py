"""Search spaces: the settings that `tune` may vary, in a form shared by all tuners."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import StrictBool, StrictInt, StrictStr, model_validator

from sessionrank.config.settings import Settings
from sessionrank.errors import ConfigError

Value = StrictBool | StrictInt | float | StrictStr


class Range(Settings):
    """A closed interval: of integers if both bounds are integers."""

    low: StrictInt | float
    high: StrictInt | float
    log: bool = False

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("'low' must be below 'high', and above 0 on a log scale")
        return self

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @classmethod
    def from_center(cls, value: float, factor: float) -> Range:
        return cls(low=value / factor, high=value * factor, log=True)

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.is_integer else math.inf

    def widen(self, value: Any) -> Range:
        """Return the smallest range that contains this one and `value`."""
        number_type = type(value)
        low, high = number_type(min(self.low, value)), number_type(max(self.high, value))
        return Range(low=low, high=high, log=self.log and low > 0)


class Choice(Settings):
    values: tuple[Value, ...]

    @model_validator(mode="after")
    def _validate_values(self) -> Self:
        if len(set(self.values)) < max(2, len(self.values)):
            raise ValueError("a list must hold two or more values, all distinct")
        return self

    @classmethod
    def from_values(cls, *values: Any) -> Choice:
        return cls(values=values)

    @property
    def size(self) -> float:
        return len(self.values)

    def widen(self, value: Any) -> Choice:
        return self if value in self.values else Choice.from_values(*self.values, value)


SearchSpace = dict[str, Range | Choice]  # by dotted key


def parse_space(table: Any, source: str, table_name: str = "search") -> SearchSpace:
    """Parse the recipe table `table_name`: a list is a choice, and a table with `low` or `high` a range."""

    def iter_dimensions(value: Any, key: str) -> Iterator[tuple[str, Range | Choice]]:
        if isinstance(value, list):
            yield key, Choice.parse({"values": value}, f"{source}, {table_name}.{key}")
        elif not isinstance(value, Mapping):
            full_key = f"{table_name}.{key}".rstrip(".")
            raise ConfigError(
                f"{source}: '{full_key}' must be a list of values, or {{ low = ..., high = ... }}."
            )
        elif value.keys() & {"low", "high"}:
            yield key, Range.parse(value, f"{source}, {table_name}.{key}")
        else:
            for name, nested_value in value.items():
                yield from iter_dimensions(nested_value, f"{key}.{name}".lstrip("."))

    return dict(iter_dimensions(table, ""))


def serialize_space(space: SearchSpace) -> dict[str, Any]:
    """Return the table that `parse_space` parses to `space`."""
    return {
        key: list(dimension.values) if isinstance(dimension, Choice) else dimension.model_dump()
        for key, dimension in space.items()
    }
