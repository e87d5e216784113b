"""The settings that every model has."""

from collections.abc import Iterator
from typing import ClassVar, Self

from pydantic import Field, model_validator

from sessionrank.config.feature_sets import FeatureSet
from sessionrank.config.search_space import SearchSpace
from sessionrank.config.settings import Settings
from sessionrank.registry import EVENT_FEATURES, Entry


class ModelSettings(Settings):
    uses_event_features: ClassVar[bool] = False  # whether the model reads event features

    seed: int = Field(0, ge=0, lt=2**32, description="random seed; an ensemble's shifts every member's")
    features: FeatureSet = Field(FeatureSet(), description="a feature set: a name, a path or a table")

    @model_validator(mode="after")
    def _validate_features(self) -> Self:
        if self.features.derived and not self.uses_event_features:
            raise ValueError(
                "derived features are for SIHG4SR and the Transformer; in an ensemble, set them on a member"
            )
        list(self.iter_registry_entries())  # raises for a name that is not registered
        return self

    def iter_registry_entries(self) -> Iterator[Entry]:
        """Yield the registered features that these settings name."""
        return map(EVENT_FEATURES.get_entry, self.features.derived)

    def get_search_space(self) -> SearchSpace:
        """Return the settings that `tune` varies, unless the recipe has a [search] table."""
        return {}
