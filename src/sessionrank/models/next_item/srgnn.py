"""SR-GNN (Wu et al., 2019): a gated graph layer on the session's graph, then its last item and attention."""

import torch
from torch import Tensor

from sessionrank.config.networks.next_item import ClickSettings
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.sessions import Sessions
from sessionrank.models.next_item.base import ClickNetwork, Clicks
from sessionrank.models.next_item.session_graph import SessionGraphBatch, collate_session_graphs
from sessionrank.nn.batch import CollateContext
from sessionrank.nn.dense import Dense
from sessionrank.nn.gated import AdditiveAttention, GatedGraphLayer


class SRGNN(ClickNetwork):
    def __init__(self, settings: ClickSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        width = settings.width
        self.layer, self.attention = GatedGraphLayer(width), AdditiveAttention(width, width)
        self.out = Dense(2 * width, width)

    def collate_inputs(self, sessions: Sessions, context: CollateContext) -> SessionGraphBatch:
        return collate_session_graphs(sessions, self.item_embedding, context)[0]

    def encode(self, clicks: Clicks, inputs: SessionGraphBatch) -> Tensor:
        nodes = self.layer(self.embed_inputs(inputs.items), inputs.neighbor_bags)
        vectors = nodes.index_select(0, inputs.click_nodes)
        last = clicks.select_last(vectors)
        return self.out(torch.cat([last, self.attention(vectors, last, clicks.session_indices)], dim=1))
