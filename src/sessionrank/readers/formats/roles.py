"""Distinguishing the parts of one table from different tables that have the same columns."""

import re
from collections.abc import Iterable

_ROLE_WORD = re.compile(r"(?<![a-z])(purchase|order|buy|transaction|cart|view|click|train|valid|test)")


def have_different_roles(names: Iterable[str]) -> bool:
    """Return whether `names` differ in an event type or a split, which concatenation would discard."""
    return len({frozenset(_ROLE_WORD.findall(name.casefold())) for name in names}) > 1
