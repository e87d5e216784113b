"""STAMP (Liu et al., 2018): attention queried by the last click and the mean, scored trilinearly."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from sessionrank.config.networks.next_item import ClickSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.models.next_item.base import ClickNetwork, Clicks
from sessionrank.nn.gated import AdditiveAttention
from sessionrank.nn.item_embedding import ItemBatch


class STAMP(ClickNetwork):
    saved_names: ClassVar = {"memory_projection": "general", "last_projection": "current"}

    def __init__(self, settings: ClickSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        width = settings.width
        self.attention = AdditiveAttention(width, 2 * width)
        self.memory_projection, self.last_projection = nn.Linear(width, width), nn.Linear(width, width)

    def encode(self, clicks: Clicks, inputs: ItemBatch) -> Tensor:
        items = self.embed_inputs(inputs)
        last, mean = clicks.select_last(items), clicks.compute_mean(items)
        memory = mean + self.attention(items, torch.cat([last, mean], dim=1), clicks.session_indices)
        return self.memory_projection(memory).tanh() * self.last_projection(last).tanh()
