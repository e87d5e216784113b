"""Settings of the count-based recommenders."""

from pydantic import Field

from sessionrank.config.model import ModelSettings
from sessionrank.config.search_space import Range, SearchSpace

POPULARITY_HALF_LIFE_DAYS = 3.0


class PopularitySettings(ModelSettings):
    half_life_days: float = Field(
        POPULARITY_HALF_LIFE_DAYS, gt=0, description="half-life of an event's weight"
    )

    def get_search_space(self) -> SearchSpace:
        return {"half_life_days": Range(low=0.2, high=60.0, log=True)}


class CovisitationSettings(ModelSettings):
    reach: int = Field(10, ge=1, description="maximum distance, in events, between the two items of a pair")
    distance_decay: float = Field(
        0.7, gt=0, le=1, description="factor on a pair's weight for each event between its items"
    )
    backward_weight: float = Field(
        0.5, ge=0, description="weight of a pair from the later item to the earlier"
    )
    purchase_weight: float = Field(2.0, gt=0, description="weight of a pair that ends in a purchase")
    half_life_days: float = Field(30.0, gt=0, description="half-life of a pair's weight")
    damping: float = Field(
        0.5, ge=0, le=1, description="an input item's counts are divided by their sum to this power"
    )
    position_decay: float = Field(
        0.7, gt=0, le=1, description="factor on an input item's weight for each event after it"
    )

    def get_search_space(self) -> SearchSpace:
        return {
            "distance_decay": Range(low=0.2, high=1.0),
            "backward_weight": Range(low=0.0, high=1.5),
            "purchase_weight": Range(low=0.5, high=10.0, log=True),
            "half_life_days": Range(low=2.0, high=200.0, log=True),
            "damping": Range(low=0.0, high=1.0),
            "position_decay": Range(low=0.2, high=1.0),
        }


class VSTANSettings(ModelSettings):
    neighbours: int = Field(1000, ge=1, description="most similar training sessions that vote")
    sample: int = Field(2000, ge=1, description="latest sessions of each input item, searched for neighbours")
    position_decay: float = Field(
        0.7, gt=0, le=1, description="factor on an input item's weight for each event after it"
    )
    distance_decay: float = Field(
        0.7, gt=0, le=1, description="factor on a neighbour's item for each step from the shared item"
    )
    half_life_days: float = Field(30.0, gt=0, description="half-life of a neighbour's similarity")
    purchase_weight: float = Field(2.0, gt=0, description="weight of the item that a neighbour bought")
    idf: float = Field(1.0, ge=0, description="exponent of an item's inverse document frequency")

    def get_search_space(self) -> SearchSpace:
        return {
            "neighbours": Range(low=50, high=3000, log=True),
            "position_decay": Range(low=0.2, high=1.0),
            "distance_decay": Range(low=0.2, high=1.0),
            "half_life_days": Range(low=2.0, high=200.0, log=True),
            "purchase_weight": Range(low=0.5, high=10.0, log=True),
            "idf": Range(low=0.0, high=3.0),
        }
