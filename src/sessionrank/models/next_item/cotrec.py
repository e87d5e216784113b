"""COTREC (Xia et al., 2021): items convolved over transitions, and two views that pseudo-label each other."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sessionrank.data.sessions import Sessions
from sessionrank.graphs.global_graph import count_transitions, select_top_k_neighbors
from sessionrank.graphs.structure import Edges
from sessionrank.models.next_item.contrastive import ContrastiveNetwork
from sessionrank.models.next_item.global_graph import NEIGHBOR_RELATION
from sessionrank.nn.batch import CollateContext
from sessionrank.nn.functional import l2_normalize

_POSITIVE_COUNT, _TEMPERATURE, _PERTURBATION_NORM = 10, 0.2, 0.2
_MAX_CANDIDATES = 1024  # for pseudo-labels, sampled from the batch's items


class COTREC(ContrastiveNetwork):
    def build_global_graph(self, sessions: Sessions) -> dict[str, Edges]:
        transitions = count_transitions(sessions, len(self.catalogue.items))
        return {NEIGHBOR_RELATION: select_top_k_neighbors(transitions, self.settings.neighbours)}

    def collate_ssl_inputs(self, sessions: Sessions, context: CollateContext) -> Any:
        assert context.rng is not None
        return self.collate_items(
            context.rng.permutation(np.unique(sessions.item_indices))[:_MAX_CANDIDATES], context
        )

    def compute_ssl_loss(self, inputs: Any, item_view: Tensor, session_view: Tensor) -> Tensor:
        candidates = l2_normalize(self.encode_items(inputs))
        views = l2_normalize(item_view), l2_normalize(session_view)
        logits = [(view @ candidates.T).float() / _TEMPERATURE for view in views]
        losses = [_compute_info_nce(*pair) for pair in zip(logits, logits[::-1], strict=True)]

        total = losses[0] + losses[1]
        for loss, view_logits, other_view in zip(losses, logits, views[::-1], strict=True):
            # The other view should be robust to the perturbation of the items that raises this loss most.
            gradient = torch.autograd.grad(loss, candidates, retain_graph=True)[0]
            perturbed = candidates + _PERTURBATION_NORM * l2_normalize(gradient)
            log_probabilities = ((other_view @ perturbed.T).float() / _TEMPERATURE).log_softmax(dim=1)
            target = view_logits.detach().softmax(dim=1)
            total = total + F.kl_div(log_probabilities, target, reduction="batchmean")
        return total


def _compute_info_nce(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """The teacher's top items are the positives, and the rest of its top 10% the negatives."""
    top_count = min(max(logits.shape[1] // 10, 2 * _POSITIVE_COUNT), logits.shape[1])
    top_logits = logits.gather(1, teacher_logits.topk(top_count, dim=1).indices)
    return (top_logits.logsumexp(dim=1) - top_logits[:, :_POSITIVE_COUNT].logsumexp(dim=1)).mean()
