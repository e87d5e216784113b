"""S2-DHCN (Xia et al., 2021): items convolved over the hypergraph whose edges are the training sessions."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sessionrank.data.sessions import Sessions
from sessionrank.graphs.global_graph import build_incidence_matrix, normalize_rows, select_top_k_neighbors
from sessionrank.graphs.structure import Edges
from sessionrank.models.next_item.contrastive import ContrastiveNetwork
from sessionrank.models.next_item.global_graph import NEIGHBOR_RELATION

_MAX_HYPEREDGE_CLICKS = 100  # a hyperedge's item pairs grow quadratically


class DHCN(ContrastiveNetwork):
    def build_global_graph(self, sessions: Sessions) -> dict[str, Edges]:
        sessions = sessions.filter_events(sessions.positions_from_end < _MAX_HYPEREDGE_CLICKS)
        incidence = build_incidence_matrix(sessions, len(self.catalogue.items))
        adjacency = incidence.T @ normalize_rows(incidence)
        return {NEIGHBOR_RELATION: select_top_k_neighbors(adjacency, self.settings.neighbours)}

    def compute_ssl_loss(self, inputs: None, item_view: Tensor, session_view: Tensor) -> Tensor:
        """A session's two views are a positive pair. Shuffling rows and columns of one gives negatives."""
        rows, columns = (torch.randperm(size, device=item_view.device) for size in item_view.shape)
        positive, negative = (
            (view * session_view).sum(dim=1) for view in (item_view, item_view[rows][:, columns])
        )
        return (F.softplus(-positive) + F.softplus(negative)).mean()
