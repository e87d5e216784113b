"""Settings of blends and of the reranker."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sessionrank.config.model import ModelSettings
from sessionrank.config.search_space import Choice, Range, SearchSpace
from sessionrank.config.settings import CommaList, Settings
from sessionrank.errors import suggest_name
from sessionrank.registry import RERANKER_FEATURES, Entry


class EnsembleSettings(ModelSettings):
    members: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], dict[str, Any]] = Field(
        min_length=1, description="a recipe for each name; names hold letters, digits, `_` and `-`"
    )
    weights: dict[str, Annotated[float, Field(ge=0)]] | Literal["fitted"] = Field(
        "fitted", description="`fitted`, or a table with one weight for each member, scaled to a sum of 1"
    )
    folds: int = Field(
        1, ge=1, le=20, description="periods before validation on which weights and the reranker are fitted"
    )
    shortlist: int = Field(
        50, ge=2, le=1000, description="candidates for each session, chosen by the members' unweighted mean"
    )

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if self.weights != "fitted":
            for name in self.weights.keys() - self.members.keys():
                hint = suggest_name(name, self.members)[:-1]
                raise ValueError(f"'weights' names '{name}', which is not a member. {hint}")
            if missing := [name for name in self.members if name not in self.weights]:
                raise ValueError(
                    f"member '{missing[0]}' has no weight. Weight every member, or set weights=fitted"
                )
            if not any(self.weights.values()):
                raise ValueError("all weights are 0")
        return self


class BlendSettings(EnsembleSettings):
    method: Literal["score", "rank"] = Field(
        "score",
        description="`score`: the softmax of the weighted log probabilities. `rank`: weight x (101 - rank)",
    )

    def get_search_space(self) -> SearchSpace:
        weighted_members = () if self.weights == "fitted" else self.weights
        return {"method": Choice.from_values("score", "rank")} | {
            f"weights.{name}": Range(low=0.0, high=1.0) for name in weighted_members
        }


class TreeSettings(Settings):
    trees: int = Field(600, ge=0, description="maximum number of trees; the validation loss selects how many")
    leaves: int = Field(16, ge=2, le=4096, description="leaves of each tree")
    rate: float = Field(0.06, gt=0, le=1, description="learning rate")
    shrinkage: float = Field(50.0, ge=0, description="L2 penalty on a leaf's value")
    feature_share: float = Field(0.25, gt=0, le=1, description="fraction of features sampled for each tree")


class RerankerSettings(EnsembleSettings, TreeSettings):
    hidden: int = Field(
        0, ge=0, le=1024, description="hidden units of an MLP whose output is averaged with the trees'"
    )
    # Omitted when empty, because saved studies identify a job by the text of its resolved recipe.
    extra_features: CommaList[str] = Field(
        (), exclude_if=lambda names: not names, description="registered reranker features to add"
    )

    def iter_registry_entries(self) -> Iterator[Entry]:
        yield from super().iter_registry_entries()
        yield from map(RERANKER_FEATURES.get_entry, self.extra_features)

    def get_search_space(self) -> SearchSpace:
        return {
            "leaves": Range(low=4, high=64, log=True),
            "rate": Range(low=0.02, high=0.3, log=True),
            "shrinkage": Range(low=1.0, high=500.0, log=True),
            "feature_share": Range(low=0.1, high=1.0),
            "shortlist": Range(low=20, high=120),
            "hidden": Choice.from_values(0, 32, 128),
        }
