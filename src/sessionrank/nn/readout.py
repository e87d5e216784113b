"""The attention readout from node vectors to session vectors, with a CPU kernel and a torch form."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank.kernels.cpu import readout as cpu_kernels
from sessionrank.nn import dispatch
from sessionrank.nn.batch import BatchArray, Groups
from sessionrank.nn.dispatch import downcast_float64, view_as_arrays
from sessionrank.nn.functional import Function, get_padding_row_count, l2_normalize, linear, segment_softmax


class Readout(nn.Module):
    """The attention weights of one view."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(width, width, bias=False)
        self.query = nn.Linear(width, width)
        self.score = nn.Linear(width, 1, bias=False)


class ReadoutIndex(NamedTuple):
    """The session of each node of all views, which are concatenated."""

    session_indices: BatchArray  # int32 [nodes]
    by_session: Groups

    @classmethod
    def from_views(cls, view_sessions: Sequence[np.ndarray], session_count: int) -> "ReadoutIndex":
        session_indices = np.concatenate(view_sessions)
        return cls(session_indices, Groups.from_keys(session_indices, session_count))


def apply_readouts(
    readouts: Iterable[Any],
    last_vectors: Sequence[Tensor],
    views: Sequence[Tensor],
    index: ReadoutIndex,
    last_share: float,
) -> Tensor:
    """Return [views, sessions, width]: each view's last vector, mixed with attention over all views' nodes.

    `last_vectors` are [sessions, width] and `views` are [nodes, width], one of each per readout.
    """
    readouts, first_view = list(readouts), views[0]
    padding_row_count = get_padding_row_count(index.session_indices.shape[0])
    vectors = torch.cat([*views, first_view.new_zeros(padding_row_count, first_view.shape[1])])
    score_weights = torch.cat([readout.score.weight for readout in readouts])
    key_weights = torch.cat([readout.key.weight for readout in readouts])
    keys = linear(vectors, key_weights).unflatten(1, score_weights.shape)
    query = torch.stack([readout.query(last) for readout, last in zip(readouts, last_vectors, strict=True)])
    pooled = pool_by_additive_attention(index, keys, query.to(first_view.dtype), score_weights, vectors)
    return l2_normalize(torch.lerp(pooled, torch.stack(list(last_vectors)), last_share))


def pool_by_additive_attention(
    index: ReadoutIndex, keys: Tensor, query: Tensor, score_weights: Tensor, vectors: Tensor
) -> Tensor:
    """Sum each session's `vectors`, weighted by the softmax of score_weights . sigmoid(key + query).

    `keys` is [rows, readouts, width]; rows beyond those of `index` are padding. `query` and the result are
    [readouts, sessions, width].
    """
    if dispatch.has_cpu_kernel(vectors):
        tensors = downcast_float64(keys, query, score_weights, vectors)
        return _CPUAttentionPooling.call(index.by_session, *tensors).to(vectors.dtype)
    row_count, sessions = len(index.session_indices), index.session_indices.long()
    hidden = (keys[:row_count] + query.transpose(0, 1)[sessions]).sigmoid()
    attention = segment_softmax((hidden * score_weights).sum(dim=2), sessions, query.shape[1])
    return torch.zeros_like(query).index_add(1, sessions, attention.T[..., None] * vectors[:row_count])


class _CPUAttentionPooling(Function):
    @staticmethod
    def forward(ctx: Any, by_session: Groups, *inputs: Tensor) -> Tensor:
        keys, query, _, _ = inputs
        attention, output = query.new_empty(keys.shape[:2]), torch.zeros_like(query)
        ctx.groups = by_session.offsets.numpy(), by_session.order.numpy()
        cpu_kernels.pool_by_attention(*ctx.groups, *view_as_arrays(*inputs, attention, output))
        ctx.save_for_backward(*inputs, attention, output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        keys, query, _, vectors, _, _ = saved = ctx.saved_tensors
        grad_keys = keys.new_empty(keys.shape)
        grad_keys[len(ctx.groups[1]) :] = 0  # padding rows
        grad_query, grad_score_terms, grad_vectors = (x.new_zeros(x.shape) for x in (query, query, vectors))
        arrays = view_as_arrays(*saved, grad, grad_keys, grad_query, grad_score_terms, grad_vectors)
        cpu_kernels.pool_by_attention_backward(*ctx.groups, *arrays)
        return None, grad_keys, grad_query, grad_score_terms.sum(dim=1), grad_vectors
