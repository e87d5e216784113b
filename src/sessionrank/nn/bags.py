"""Embedding bags: weighted sums of table rows, that is, a sparse matrix times a dense one."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sessionrank.kernels.ragged import compute_lengths, compute_row_indices, group_by_key
from sessionrank.nn.batch import BatchArray, CollateContext
from sessionrank.nn.functional import Function


class Bags(NamedTuple):
    """Bag b sums the table rows rows[offsets[b] : offsets[b + 1]], each times a constant weight.

    In training, the constructors add the transpose, through which the gradient is several times faster
    than torch's. Their `row_count` is that of the table.
    """

    offsets: BatchArray  # int32 [bags + 1]
    rows: BatchArray  # int32 [entries]
    weights: BatchArray  # float32 [entries]
    transpose: Bags | None = None
    gradient_rows: BatchArray = None  # int64; if set, the gradient is sparse and has only these rows

    @classmethod
    def from_weights(
        cls,
        offsets: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
        row_count: int,
        context: CollateContext,
        sparse_gradient: bool = False,
    ) -> Bags:
        rows = rows.astype(np.int32, copy=False)
        if not context.training:
            return cls(offsets.astype(np.int32), rows, weights)
        keys, gradient_rows = rows, None
        if sparse_gradient:
            distinct_rows, inverse = np.unique(rows, return_inverse=True)
            keys, gradient_rows = inverse.astype(np.int32), distinct_rows.astype(np.int64)
            row_count = len(distinct_rows)
        row_offsets, order = group_by_key(keys, row_count)
        transpose = cls(row_offsets.astype(np.int32), compute_row_indices(offsets)[order], weights[order])
        return cls(offsets.astype(np.int32), rows, weights, transpose, gradient_rows)

    @classmethod
    def from_means(
        cls, offsets: np.ndarray, rows: np.ndarray, row_count: int, context: CollateContext
    ) -> Bags:
        """Return bags that average their rows. An empty bag gives zeros."""
        sizes = compute_lengths(offsets)
        weights = (1 / np.maximum(sizes, 1)).astype(np.float32).repeat(sizes)
        return cls.from_weights(offsets, rows, weights, row_count, context)

    @classmethod
    def from_segment_means(cls, offsets: np.ndarray, context: CollateContext) -> Bags:
        """Return bags that average the consecutive rows offsets[b] to offsets[b + 1]."""
        row_count = int(offsets[-1])
        return cls.from_means(offsets, np.arange(row_count, dtype=np.int32), row_count, context)

    @classmethod
    def from_sums(cls, rows: np.ndarray, row_count: int, context: CollateContext) -> Bags:
        """Return unweighted bags of equal size, from `rows` [bags, size]."""
        offsets = np.arange(0, rows.size + 1, rows.shape[1])
        return cls.from_weights(offsets, rows.ravel(), np.ones(rows.size, np.float32), row_count, context)

    def __call__(self, table: Tensor) -> Tensor:
        """Return [bags, width], from `table` [rows, width]."""
        if self.transpose is not None:
            return _BagSum.call(table, self)
        return _sum_bags(table, self)


def _sum_bags(table: Tensor, bags: Bags) -> Tensor:
    if table.requires_grad and not torch.is_grad_enabled():
        table = table.detach()  # otherwise torch builds the index arrays of its backward pass
    weights = bags.weights if bags.weights.dtype == table.dtype else bags.weights.to(table.dtype)
    return torch.embedding_bag(
        table.contiguous(), bags.rows, bags.offsets, per_sample_weights=weights, include_last_offset=True
    )[0]


class _BagSum(Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, bags: Bags) -> Tensor:
        ctx.bags, ctx.table_shape = bags, table.shape
        return _sum_bags(table, bags)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        grad_table, rows = _sum_bags(grad, ctx.bags.transpose), ctx.bags.gradient_rows
        if rows is not None:
            grad_table = torch.sparse_coo_tensor(
                rows[None], grad_table, ctx.table_shape, check_invariants=False, is_coalesced=True
            )
        return grad_table, None
