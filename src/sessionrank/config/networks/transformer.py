"""The settings of the Transformer."""

from typing import Self

from pydantic import Field, model_validator

from sessionrank.config.network import MAX_WIDTH, NetworkSettings
from sessionrank.config.search_space import Choice, Range, SearchSpace


class TransformerSettings(NetworkSettings):
    width: int = Field(128, ge=1, le=MAX_WIDTH, description="embedding dimension")
    layers: int = Field(2, ge=1, le=24, description="Transformer blocks")
    heads: int = Field(4, ge=1, description="attention heads, which divide the width between them")
    views: int = Field(
        1, ge=1, le=8, description="softmaxes that are mixed, with scales from `scale` to twice that"
    )
    dropout: float = Field(0.1, ge=0, lt=1, description="dropout on item embeddings and in each block")
    window: int = Field(24, ge=1, le=512, description="input events: those nearest to the masked position")

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self

    def get_search_space(self) -> SearchSpace:
        return super().get_search_space() | {
            "layers": Range(low=1, high=3),
            "heads": Choice.from_values(2, 4, 8),
            "dropout": Range(low=0.0, high=0.4),
        }
