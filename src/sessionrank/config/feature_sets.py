"""Feature sets: which item attributes a model may use, and which event features are derived for it."""

from itertools import pairwise
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from sessionrank.config.settings import CommaList, Settings
from sessionrank.registry import EVENT_FEATURES

MAX_BINS = 100


class FeatureSet(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    attributes: bool = Field(default=True, description="false leaves out every category")
    leave_out: CommaList[str] = Field(default=(), description="categories to ignore")
    derived: CommaList[str] = Field(default=(), description="registered event features to derive")
    bins: int = Field(default=5, ge=2, le=MAX_BINS, description="quantile bins of each derived feature")
    edges: dict[str, CommaList[float]] = Field(
        default_factory=dict, description="fixed, right-closed bin edges by feature, in place of quantiles"
    )

    @model_validator(mode="after")
    def _validate_derived(self) -> Self:
        for name in self.derived:
            EVENT_FEATURES.get_entry(name)
        if len(set(self.derived)) < len(self.derived):
            raise ValueError("'derived' names a feature twice")
        for name, edges in self.edges.items():
            if name not in self.derived:
                raise ValueError(f"'{name}' has edges, but 'derived' does not name it")
            if not 0 < len(edges) < MAX_BINS or any(low >= high for low, high in pairwise(edges)):
                raise ValueError(
                    f"the edges of '{name}' must be 1 to {MAX_BINS - 1} strictly increasing numbers"
                )
        return self
