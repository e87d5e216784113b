"""GRU4Rec (Hidasi et al., 2016): a GRU's final state."""

from torch import Tensor, nn

from sessionrank.config.networks.next_item import ClickSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.models.next_item.base import Clicks
from sessionrank.models.next_item.recurrent import RecurrentInputs, RecurrentNetwork


class GRU4Rec(RecurrentNetwork):
    def __init__(self, settings: ClickSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.out = nn.Linear(settings.width, settings.width)

    def encode(self, clicks: Clicks, inputs: RecurrentInputs) -> Tensor:
        return self.out(clicks.select_last(self.compute_states(inputs)))
