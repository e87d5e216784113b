"""The keys under which weights are saved, which are independent of attribute names.

A module may declare `saved_names`, a dict from attribute name to saved name. Subclasses inherit the entries,
and an attribute without an entry is saved under its attribute name.
"""

from collections import Counter

from torch import nn


def get_saved_keys(module: nn.Module) -> dict[str, str]:
    """Return the saved key for each key of `module.state_dict()`."""
    saved_keys = {path: _get_saved_key(module, path) for path in module.state_dict()}
    if duplicates := [key for key, weight_count in Counter(saved_keys.values()).items() if weight_count > 1]:
        raise TypeError(
            f"{type(module).__name__} has several weights with the saved key '{duplicates[0]}'. "
            "Rename the attribute, or give it another name in `saved_names`."
        )
    return saved_keys


def _get_saved_key(module: nn.Module, path: str) -> str:
    attribute, _, remainder = path.partition(".")
    tables = (vars(base).get("saved_names", {}) for base in type(module).__mro__)
    name = next((table[attribute] for table in tables if attribute in table), attribute)
    return f"{name}.{_get_saved_key(module.get_submodule(attribute), remainder)}" if remainder else name
