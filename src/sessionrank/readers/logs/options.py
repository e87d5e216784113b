"""The `--read` options of an event log."""

import shlex
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from sessionrank.config.settings import CommaList, Settings

NONE = "none"  # as a column name: read the log without that column


class LogOptions(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    # Column names.
    session: str | None = None
    user: str | None = None
    item: str | None = None
    time: str | None = None
    offset: str | None = None
    order: str | None = None  # sequence numbers, which order events with equal timestamps
    event: str | None = None
    columns: CommaList[str] = ()  # all column names, for a file with no header
    # Values of the event column.
    view: CommaList[str] = ()
    cart: CommaList[str] = ()  # any funnel step: wishlist, cart or checkout
    purchase: CommaList[str] = ()
    skip: CommaList[str] = ()

    task: Literal["auto", "purchase", "click"] = "auto"
    gap: float = Field(30.0, gt=0)  # session timeout in minutes, for logs without a session column
    dates: Literal["auto", "day-first", "month-first"] = "auto"
    time_unit: Literal["auto", "s", "ms", "us", "ns", "days", "order"] = "auto"
    offset_unit: Literal["auto", "s", "ms"] = "auto"
    ties: Literal["auto", "as-listed", "reversed"] = "auto"  # the order of rows with equal timestamps

    @field_validator("view", "cart", "purchase", "skip", mode="before")
    @classmethod
    def _convert_event_code(cls, value: object) -> object:
        return str(value) if isinstance(value, int) else value

    def dump_persistent(self) -> dict[str, Any]:
        """Return the explicitly set options that also apply to a later export with the same schema."""
        return self.model_dump(mode="json", exclude_unset=True, exclude={"columns", "task"})


def format_options(key: str, *values: str) -> str:
    """Return the alternatives `--read key=value`, quoted for a shell."""
    return " or ".join(f"--read {key}={shlex.quote(value)}" for value in values)
