"""FPMC (Rendle et al., 2010) without its user term: factorised transitions from the last item."""

from torch import Tensor

from sessionrank.config.networks.next_item import FPMCSettings
from sessionrank.data.sessions import Sessions
from sessionrank.models.next_item.base import ClickNetwork, Clicks
from sessionrank.nn.batch import CollateContext
from sessionrank.nn.item_embedding import ItemBatch


class FPMC(ClickNetwork):
    settings_type = FPMCSettings

    def collate_inputs(self, sessions: Sessions, context: CollateContext) -> ItemBatch:
        return self.item_embedding.collate(sessions.item_indices[sessions.last_event_indices], context)

    def encode(self, clicks: Clicks, inputs: ItemBatch) -> Tensor:
        return self.embed_inputs(inputs)[:, : self.settings.vector_width]

    def encode_items(self, batch: ItemBatch) -> Tensor:
        return self.embed_items(batch)[:, self.settings.vector_width :].contiguous()
