"""The feature sets that an ablation evaluates, and the selection of its proposal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from sessionrank.config.feature_sets import FeatureSet
from sessionrank.studies.effects import Effect


@dataclass(frozen=True)
class Variant:
    """A change to the baseline, which has every category and no derived feature."""

    leave_out: tuple[str, ...] = ()
    derived: tuple[str, ...] = ()

    def __str__(self) -> str:
        changes = {"without": self.leave_out, "with": self.derived}
        phrases = [f"{prefix} {' + '.join(names)}" for prefix, names in changes.items() if names]
        return ", ".join(phrases) or "baseline"

    @classmethod
    def from_feature_set(cls, feature_set: FeatureSet) -> Variant:
        return cls(feature_set.leave_out, feature_set.derived)

    def to_feature_set(self, base: FeatureSet) -> dict[str, Any]:
        """Return the variant as a feature set's table, with the bins and edges of `base`."""
        return {
            "leave_out": list(self.leave_out),
            "derived": list(self.derived),
            "bins": base.bins,
            "edges": {name: list(edges) for name, edges in base.edges.items() if name in self.derived},
        }


BASELINE = Variant()


def build_combinations(effects: Mapping[Variant, Effect], max_count: int) -> list[Variant]:
    """Return up to `max_count` variants that each remove several categories with a positive removal gain.

    They are prefixes of those categories sorted by gain, with geometrically spaced sizes from 2 to all.
    """
    removals = sorted(_select_improving_removals(effects), key=lambda variant: -effects[variant].gain)
    names = [variant.leave_out[0] for variant in removals]
    if len(names) < 2:
        return []
    sizes = np.maximum(np.geomspace(2, len(names), max_count).round(), 2 + np.arange(max_count)).astype(int)
    prefixes = [tuple(names[:size]) for size in sizes]
    # Other subsets are used only if there are fewer than `max_count` distinct prefixes.
    subsets = (subset for size in range(2, len(names)) for subset in combinations(names, size))
    return [
        Variant(subset)
        for subset in list(dict.fromkeys(chain(prefixes, islice(subsets, max_count))))[:max_count]
    ]


def propose_variant(effects: Mapping[Variant, Effect], current: Variant = BASELINE) -> Variant:
    """Return the variant to confirm, which is the union of three selections.

    These are the changes of `current` without a significant loss, the derived features that gain more than
    one standard error, and the smallest improving removal within one standard error of the best.
    """
    leave_out: tuple[str, ...] = ()
    if removals := _select_improving_removals(effects):
        best = max(removals.values(), key=lambda effect: effect.gain)
        near_best = [variant for variant, effect in removals.items() if effect.gain >= best.gain - best.error]
        leave_out = min(
            near_best, key=lambda variant: (len(variant.leave_out), -effects[variant].gain)
        ).leave_out
    regressions = {variant for variant, effect in effects.items() if effect.sign < 0}
    leave_out = *(name for name in current.leave_out if Variant((name,)) not in regressions), *leave_out
    derived = [name for name in current.derived if Variant(derived=(name,)) not in regressions]
    derived += [
        name for variant, effect in effects.items() if effect.gain > effect.error for name in variant.derived
    ]
    return Variant(tuple(dict.fromkeys(leave_out)), tuple(dict.fromkeys(derived)))


def _select_improving_removals(effects: Mapping[Variant, Effect]) -> dict[Variant, Effect]:
    return {variant: effect for variant, effect in effects.items() if variant.leave_out and effect.gain > 0}
