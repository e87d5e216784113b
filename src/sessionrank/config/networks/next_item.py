"""The settings of the next-item networks."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from sessionrank.config.network import MAX_WIDTH, NetworkSettings
from sessionrank.config.search_space import Range, SearchSpace

# Fields whose default differs between networks.
_Cosine = Annotated[bool, Field(description="L2-normalise session and item vectors")]
_Dropout = Annotated[float, Field(ge=0, lt=1, description="dropout on the clicked items' embeddings")]
_Layers = Annotated[int, Field(ge=1, le=12, description="gated graph layers on the session graph")]
_Neighbours = Annotated[
    int, Field(ge=1, le=1000, description="global graph edges kept for each item, by descending weight")
]
_Scale = Annotated[float, Field(gt=0, description="multiplies the logits")]
_SSLWeight = Annotated[float, Field(ge=0, description="weight of the self-supervised loss")]


class ClickSettings(NetworkSettings):
    uses_event_features: ClassVar[bool] = False

    width: int = Field(100, ge=2, le=MAX_WIDTH, description="embedding dimension")
    window: int = Field(20, ge=1, le=512, description="input clicks: the latest of a session")
    dropout: _Dropout = 0.0
    cosine: _Cosine = False
    scale: _Scale = 1.0
    repeat_gate: bool | Literal["auto"] = Field(
        False, description=NetworkSettings.model_fields["repeat_gate"].description
    )

    def get_search_space(self) -> SearchSpace:
        return super().get_search_space() | {
            "scale": Range.from_center(self.scale, 2),
            "dropout": Range(low=0.0, high=0.6),
        }


class FPMCSettings(ClickSettings):
    width: int = Field(
        200,
        ge=2,
        le=MAX_WIDTH,
        multiple_of=2,
        description="embedding dimension: half for an item as the last click, half as the next",
    )

    @property
    def vector_width(self) -> int:
        return self.width // 2


class SGNNHNSettings(ClickSettings):
    layers: _Layers = 1
    cosine: _Cosine = True
    scale: _Scale = 12.0


class GlobalGraphSettings(ClickSettings):
    neighbours: _Neighbours = 12


class GCEGNNSettings(GlobalGraphSettings):
    global_dropout: float = Field(0.5, ge=0, lt=1, description="dropout on the global graph layer's output")


class ContrastiveSettings(GlobalGraphSettings):
    neighbours: _Neighbours = 20
    ssl_weight: _SSLWeight = 0.01


class SGCGNNSettings(GlobalGraphSettings):
    cosine: _Cosine = True
    scale: _Scale = 12.0
    dropout: _Dropout = 0.1
    layers: _Layers = 1
    contexts: int = Field(
        12, ge=1, le=100, description="context nodes per item: the latest training sessions that contain it"
    )
    context_start: Literal["attention", "mean"] = Field(
        "attention", description="pooling that initialises a context node: `attention` or `mean`"
    )
    refresh: int = Field(200, ge=1, description="steps between updates of the training sessions' contexts")
    mu: float = Field(0.3, ge=0, description="weight of one graph's item vectors in the sum of both")
    mu_on: Literal["gcsg", "osg"] = Field(
        "gcsg", description="the graph that `mu` weights: `gcsg` (the paper's equation) or `osg` (its text)"
    )
    ssl_weight: _SSLWeight = 0.1
    ssl_dropout: float = Field(0.3, ge=0, lt=1, description="edge dropout in the contrastive view")
    temperature: float = Field(0.2, gt=0, description="temperature of the InfoNCE loss")

    def get_search_space(self) -> SearchSpace:
        return super().get_search_space() | {
            "mu": Range(low=0.0, high=1.5),
            "ssl_weight": Range(low=0.0, high=1.0),
        }
