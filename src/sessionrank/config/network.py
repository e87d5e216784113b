"""The settings that every network has, and those of one training stage."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sessionrank.config.model import ModelSettings
from sessionrank.config.search_space import Choice, Range, SearchSpace
from sessionrank.config.settings import Settings

MAX_WIDTH = 2048


class Stage(Settings):
    """One training stage. It starts from the weights of the previous stage."""

    target: Literal["click", "purchase", "hidden"] = Field(
        description="`click`: every next event, the purchase included. `purchase`: the purchase only, or the "
        "next click if that is the task. `hidden`: every event, masked and predicted from the others"
    )
    epochs: int = Field(ge=0, description="maximum epoch count; the best epoch on validation is kept")
    patience: int = Field(
        2, ge=1, description="epochs without a better validation MRR@100 before early stopping"
    )
    days: float | None = Field(
        None, gt=0, description="train on the sessions of this many latest days; all sessions if unset"
    )
    order: Literal["shuffled", "fixed", "oldest-first"] = Field(
        "shuffled", description="`shuffled`, `fixed` (one random order for all epochs) or `oldest-first`"
    )
    cut: bool | Literal["auto"] = Field(
        "auto",
        description="truncate purchase examples at random to their first 50-100%; `auto` follows the data",
    )
    recency_weights: bool = Field(
        False, description="weight the loss from 0.5 for the oldest session to 1 for the newest"
    )
    optimiser: Literal["adamw", "adam", "sgd"] = Field(
        "adamw", description="`adamw`, `adam` or `sgd`; the last two apply weight decay as an L2 penalty"
    )
    resume: bool = Field(
        False, description="keep the optimiser state of the previous stage, if it used the same optimiser"
    )
    rate: float = Field(1e-3, gt=0, description="learning rate")
    weight_decay: float = Field(0.0, ge=0, description="weight decay coefficient")
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum, or Adam's first beta")
    decay_every: int | None = Field(
        None,
        ge=1,
        description="epochs between learning rate decays; if unset, the rate warms up over the first 5% of "
        "the stage and falls linearly to 0",
    )
    decay: float = Field(0.1, gt=0, le=1, description="multiplies the rate every `decay_every` epochs")


class NetworkSettings(ModelSettings):
    uses_event_features: ClassVar[bool] = True

    width: int = Field(256, ge=1, le=MAX_WIDTH, description="embedding dimension")
    scale: float = Field(12.0, gt=0, description="multiplies cosine similarities to give logits")
    item_attributes: bool = Field(True, description="add attribute embeddings to an item's id embedding")
    item_hidden: int = Field(
        0, ge=0, le=8192, description="hidden units of an MLP on the item embeddings; 0 disables it"
    )
    id_dropout: float = Field(
        0.05, ge=0, lt=1, description="probability that a training step drops an item's id embedding"
    )
    repeat_gate: bool | Literal["auto"] = Field(
        "auto",
        description="mix a softmax over the viewed items with one over the others; `auto` enables it where "
        "labels repeat viewed items",
    )
    batch_size: int = Field(
        512, ge=1, description="examples per step; reduced, to at least 32, so that an epoch has 24 steps"
    )
    negatives: Annotated[int, Field(ge=0)] | Literal["auto"] = Field(
        "auto",
        description="negatives sampled for each step's softmax; 0 uses all items. `auto`: 2,048 if a stage "
        "has over 25,000 items and does not run oldest first",
    )
    fewest_events: int = Field(1, ge=1, description="items with fewer events are removed before training")
    shortest_session: int = Field(1, ge=1, description="shorter sessions are then removed too")
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="`cpu` or `cuda`; `auto` uses CUDA if it is available"
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto",
        description="of matrix products in training: `float32` or `bfloat16`; `auto` uses bfloat16 if the "
        "hardware supports it",
    )
    stages: Mapping[str, Stage] = Field(min_length=1, description="training stages, run in file order")

    @model_validator(mode="after")
    def _validate_negatives(self) -> Self:
        is_chronological = any(stage.order == "oldest-first" for stage in self.stages.values())
        if self.negatives not in (0, "auto") and is_chronological:
            raise ValueError("'negatives' needs shuffled batches, but a stage runs oldest first")
        return self

    @property
    def vector_width(self) -> int:
        """The dimension of the session and item vectors that the network outputs."""
        return self.width

    @property
    def is_reference(self) -> bool:
        """Whether this is a reference implementation, which runs unoptimised on the CPU in float32."""
        return False

    def get_search_space(self) -> SearchSpace:
        space: SearchSpace = {
            "width": Choice.from_values(64, 128, 192, 256),
            "item_hidden": Choice.from_values(0, 256, 512),
            "scale": Range(low=8.0, high=20.0),
            "id_dropout": Range(low=0.0, high=0.4),
            "batch_size": Choice.from_values(256, 512, 1024),
        }
        for name, stage in self.stages.items():
            if stage.epochs:
                space[f"stages.{name}.epochs"] = Range(low=1, high=stage.epochs + 1)
                space[f"stages.{name}.rate"] = Range.from_center(stage.rate, 3)
            if stage.epochs and stage.weight_decay:
                space[f"stages.{name}.weight_decay"] = Range.from_center(stage.weight_decay, 5)
        return space
