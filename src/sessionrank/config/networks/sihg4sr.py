"""The settings of the SIHG4SR variants."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from sessionrank.config.network import MAX_WIDTH, NetworkSettings, Stage
from sessionrank.config.search_space import Choice, Range, SearchSpace

_DATE_FIELD_COUNT = 4  # month, day, weekday and hour

_LastShare = Annotated[
    float,
    Field(ge=0, le=1, description="weight of the last item in a session vector; attention has the rest"),
]


class GraphStage(Stage):
    edge_dropout: float = Field(
        0.0, ge=0, lt=1, description="probability of dropping an edge, except from item to item"
    )


class GraphSettings(NetworkSettings):
    # The kernel stores the index of the maximal head in one byte.
    heads: int = Field(8, ge=1, le=255, description="attention heads, each of the full width")
    dropout: float = Field(
        0.1, ge=0, lt=1, description="dropout on item embeddings, the graph layer's inputs and its attention"
    )
    last_share: _LastShare = 0.7
    backend: Literal["tuned", "dgl"] = Field(
        "tuned", description="`dgl` runs the same weights on DGL's layers, on the CPU in float32"
    )
    stages: Mapping[str, GraphStage] = Field(min_length=1, description="training stages, run in file order")

    @property
    def is_reference(self) -> bool:
        return self.backend == "dgl"

    def get_search_space(self) -> SearchSpace:
        return super().get_search_space() | {
            "heads": Choice.from_values(1, 2, 4),
            "dropout": Range(low=0.0, high=0.4),
            "last_share": Range(low=0.2, high=0.9),
        }


class SIHG4SRSettings(GraphSettings):
    item_edges: bool = Field(False, description="add an edge from each item to the next one viewed")
    category_nodes: bool = Field(True, description="add a node for each attribute category")
    feature_share: float = Field(
        0.7, ge=0, le=1, description="weight of feature nodes in the side view; category nodes have the rest"
    )
    side_share: float = Field(
        0.7, ge=0, le=1, description="weight of the side view in the prediction; the item view has the rest"
    )

    def get_search_space(self) -> SearchSpace:
        return super().get_search_space() | {
            "item_edges": Choice.from_values(False, True),
            "side_share": Range(low=0.1, high=0.9),
        }


class LevelSettings(GraphSettings):
    width: int = Field(128, ge=1, le=MAX_WIDTH, description="embedding dimension")
    last_share: _LastShare = 0.4
    date_width: int = Field(
        14, ge=1, le=256, description="embedding dimension of a first-seen month, day, weekday and hour"
    )

    @property
    def vector_width(self) -> int:
        return self.width + _DATE_FIELD_COUNT * self.date_width
