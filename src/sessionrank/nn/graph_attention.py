"""The two fused operators of graph attention, each with a CPU kernel and a torch form.

Both read tables with one row per distinct id, into which nodes and edges index.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sessionrank.kernels.cpu import graph_attention as cpu_kernels
from sessionrank.kernels.cpu.graph_attention import LEAKY_RELU_SLOPE
from sessionrank.kernels.cpu.simd import LANES
from sessionrank.nn import dispatch
from sessionrank.nn.batch import BatchArray, Groups
from sessionrank.nn.dispatch import downcast_float64, view_as_arrays
from sessionrank.nn.functional import Function, segment_softmax


class NodeIndex(NamedTuple):
    """The nodes of one type."""

    rows: BatchArray  # int32 [nodes], into the type's input table
    by_row: Groups | None  # the nodes grouped by `rows`, in training


class EdgeIndex(NamedTuple):
    """The edges of one relation, grouped by target node."""

    offsets: BatchArray  # int64 [target nodes + 1]
    counts: BatchArray  # float32 [edges], of parallel edges
    source_rows: BatchArray  # int32 [edges], into the source type's input table
    value_rows: BatchArray  # int32 [edges], into `Messages.values`
    targets: BatchArray  # int32 [edges] in training, else None
    by_value_row: Groups | None  # the edges grouped by `value_rows`, in training

    def get_targets(self) -> Tensor:
        if self.targets is not None:
            return self.targets
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.counts))


class Messages(NamedTuple):
    """The messages of one relation to its target nodes."""

    edges: EdgeIndex
    weights: Tensor  # [edges, heads]
    values: Tensor  # [value rows, heads, width]
    bias: Tensor  # [heads, width]


def compute_edge_softmax(
    edges: EdgeIndex, target_nodes: NodeIndex, source_scores: Tensor, target_scores: Tensor
) -> Tensor:
    """Return [edges, heads]: the softmax of LeakyReLU(source score + target score) over each node's edges."""
    if dispatch.has_cpu_kernel(source_scores):
        return _CPUEdgeSoftmax.call(edges, target_nodes, *downcast_float64(source_scores, target_scores))
    targets = edges.get_targets()
    scores = source_scores[edges.source_rows] + target_scores[target_nodes.rows[targets]]
    scores = F.leaky_relu(scores, LEAKY_RELU_SLOPE) + edges.counts.log()[:, None]
    return segment_softmax(scores, targets, len(target_nodes.rows))


def aggregate_max_over_heads(
    incoming: list[Messages], nodes: NodeIndex, residual: Tensor, use_activation: bool
) -> Tensor:
    """Return [nodes, width]: the maximum over heads of the sum of one term per relation.

    A term is the relation's weighted messages plus its bias plus the node's row of `residual`, followed by
    a LeakyReLU if `use_activation`.
    """
    if dispatch.has_cpu_kernel(residual):
        return _aggregate_on_cpu(incoming, nodes, residual, use_activation)
    residual, terms = residual[nodes.rows, None], []
    for edges, weights, values, bias in incoming:
        messages = weights[..., None] * values[edges.value_rows]
        term = (residual + bias).index_add(0, edges.get_targets(), messages)  # [nodes, heads, width]
        terms.append(F.leaky_relu(term, LEAKY_RELU_SLOPE) if use_activation else term)
    return sum(terms[1:], terms[0]).max(dim=1).values


def _aggregate_on_cpu(
    incoming: list[Messages], nodes: NodeIndex, residual: Tensor, use_activation: bool
) -> Tensor:
    if (padding := LANES - residual.shape[1]) > 0:  # the kernel needs at least one SIMD vector per row
        pad = partial(F.pad, pad=(0, padding))
        incoming = [
            Messages(edges, weights, pad(values), pad(bias)) for edges, weights, values, bias in incoming
        ]
        return _aggregate_on_cpu(incoming, nodes, pad(residual), use_activation)[:, :-padding]
    edge_indices, weights, values, biases = zip(*incoming, strict=True)
    bias = torch.stack(biases)
    if not use_activation:  # the terms are linear, so biases and residuals are added once
        bias, residual = bias.sum(dim=0), len(incoming) * residual
    tensors = downcast_float64(bias, residual, *weights, *values)
    return _CPUMaxOverHeads.call(edge_indices, nodes, use_activation, *tensors).to(residual.dtype)


class _CPUEdgeSoftmax(Function):
    @staticmethod
    def forward(
        ctx: Any, edges: EdgeIndex, target_nodes: NodeIndex, source_scores: Tensor, target_scores: Tensor
    ) -> Tensor:
        ctx.indices = edges.offsets.numpy(), edges.source_rows.numpy(), target_nodes.rows.numpy()
        counts = edges.counts.numpy()
        weights = np.empty((len(counts), source_scores.shape[1]), np.float32)
        cpu_kernels.compute_edge_softmax(
            *ctx.indices, counts, *view_as_arrays(source_scores, target_scores), weights
        )
        output = torch.from_numpy(weights)
        ctx.save_for_backward(source_scores, target_scores, output)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = [scores.new_zeros(scores.shape) for scores in ctx.saved_tensors[:2]]
        cpu_kernels.compute_edge_softmax_backward(
            *ctx.indices, *view_as_arrays(*ctx.saved_tensors, grad, *grads)
        )
        return None, None, *grads


class _CPUMaxOverHeads(Function):
    """Avoids the [nodes, heads, width] tensor. For the backward pass it keeps the argmax head as a byte
    and, with the activation, one bit for each relation whose term is negative in that head.
    """

    @staticmethod
    def forward(
        ctx: Any,
        edge_indices: tuple[EdgeIndex, ...],
        nodes: NodeIndex,
        use_activation: bool,
        bias: Tensor,
        residual: Tensor,
        *weights_and_values: Tensor,
    ) -> Tensor:
        node_rows, width = nodes.rows.numpy(), residual.shape[1]
        output = residual.new_empty(len(node_rows), width)
        saved_shape = 0 if torch.is_inference_mode_enabled() else len(node_rows), width
        ctx.selection = [np.empty(saved_shape, np.uint8) for _ in range(1 + use_activation)]
        arrays = view_as_arrays(*weights_and_values)
        kernel = (
            cpu_kernels.aggregate_activated_max_over_heads
            if use_activation
            else cpu_kernels.aggregate_max_over_heads
        )
        kernel(
            tuple([edges.offsets.numpy() for edges in edge_indices]),
            tuple([edges.value_rows.numpy() for edges in edge_indices]),
            arrays[: len(edge_indices)],
            arrays[len(edge_indices) :],
            *view_as_arrays(bias),
            node_rows,
            *view_as_arrays(residual, output),
            *ctx.selection,
        )
        ctx.edge_indices, ctx.nodes, ctx.residual_shape = edge_indices, nodes, residual.shape
        ctx.save_for_backward(*weights_and_values)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        assert ctx.nodes.by_row is not None, "the backward pass needs a batch that was collated for training"
        (argmax_head, *negative_bits), saved = ctx.selection, ctx.saved_tensors
        (grad_output,), grad_residual = view_as_arrays(grad), grad.new_zeros(ctx.residual_shape)
        grad_term = np.empty_like(grad_output) if negative_bits else grad_output  # before the activation
        grad_biases, grads = [], [tensor.new_empty(tensor.shape) for tensor in saved]
        for relation, edges in enumerate(ctx.edge_indices):
            weights_and_values = slice(relation, None, len(ctx.edge_indices))
            weights, values = saved[weights_and_values]
            if negative_bits:
                cpu_kernels.compute_activation_gradient(*negative_bits, relation, grad_output, grad_term)
            if negative_bits or not relation:
                chunk_sums = cpu_kernels.compute_node_gradients(
                    *view_as_arrays(*ctx.nodes.by_row),
                    values.shape[1],
                    argmax_head,
                    grad_term,
                    grad_residual.numpy(),
                )
                grad_biases.append(torch.from_numpy(chunk_sums.sum(axis=0)))
            cpu_kernels.compute_message_gradients(
                *view_as_arrays(*edges.by_value_row, edges.targets, weights, values),
                argmax_head,
                grad_term,
                *view_as_arrays(*grads[weights_and_values]),
            )
        grad_bias = torch.stack(grad_biases) if negative_bits else grad_biases[0]
        return None, None, None, grad_bias, grad_residual, *grads
