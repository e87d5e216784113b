"""NARM (Li et al., 2017): a GRU's final state and attention over its states, scored bilinearly."""

import torch
from torch import Tensor

from sessionrank.config.networks.next_item import ClickSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.models.next_item.base import Clicks
from sessionrank.models.next_item.recurrent import RecurrentInputs, RecurrentNetwork
from sessionrank.nn.dense import Dense
from sessionrank.nn.gated import AdditiveAttention


class NARM(RecurrentNetwork):
    def __init__(self, settings: ClickSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        width = settings.width
        self.attention, self.out = AdditiveAttention(width, width), Dense(2 * width, width)

    def encode(self, clicks: Clicks, inputs: RecurrentInputs) -> Tensor:
        states = self.compute_states(inputs)
        last = clicks.select_last(states)
        return self.out(torch.cat([last, self.attention(states, last, clicks.session_indices)], dim=1))
