"""The base of the networks that run a GRU over the clicks."""

from torch import Tensor

from sessionrank.config.networks.next_item import ClickSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.sessions import Sessions
from sessionrank.models.next_item.base import ClickNetwork
from sessionrank.nn.batch import CollateContext
from sessionrank.nn.gated import PackedOrder, SessionGRU
from sessionrank.nn.item_embedding import ItemBatch

type RecurrentInputs = tuple[ItemBatch, PackedOrder]


class RecurrentNetwork(ClickNetwork):
    def __init__(self, settings: ClickSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.gru = SessionGRU(settings.width)

    def collate_inputs(self, sessions: Sessions, context: CollateContext) -> RecurrentInputs:
        return super().collate_inputs(sessions, context), SessionGRU.collate(sessions)

    def compute_states(self, inputs: RecurrentInputs) -> Tensor:
        """Return the GRU's state after each click, [clicks, width]."""
        items, packing = inputs
        return self.gru(self.embed_inputs(items), packing)
