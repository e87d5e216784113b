"""Small tensor operations, in forms that are fast on a CPU and run on any device."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_IS_AMD_CPU = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
_IMAGE_COUNT = 16  # the smallest batch for which torch sends a 1x1 convolution to oneDNN on one thread


class Function(torch.autograd.Function):
    @classmethod
    def call(cls, *inputs: Any) -> Tensor:
        """Like `apply`, but in inference mode skip autograd, whose overhead dominates for one session."""
        if torch.is_inference_mode_enabled():
            return cls.forward(torch.autograd.function.FunctionCtx(), *inputs)
        return cls.apply(*inputs)


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """Apply dropout with 16 random bits per entry. F.dropout draws far more, which dominates on a CPU."""
    if not training or rate == 0:
        return x
    words = torch.empty(x.numel() // 4 + 1, dtype=torch.int64, device=x.device).random_(-(2**63), None)
    samples = words.view(torch.int16)[: x.numel()].view(x.shape)
    return x * (samples >= int(rate * 2**16) - 2**15).to(x.dtype).div_(1 - rate)


def get_padding_row_count(row_count: int) -> int:
    """Return the padding that rounds `row_count` up to five significant bits.

    oneDNN compiles and caches code for every new shape, which would cost time and memory at each step.
    """
    return -row_count % (1 << max(row_count.bit_length() - 5, 0))


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """Return x @ weight.T, for an `x` whose row count varies between batches."""
    row_count = x.shape[0]
    if row_count < 32 or not x.is_cpu:
        return F.linear(x, weight)
    if padding := get_padding_row_count(row_count):
        return linear(F.pad(x, (0, 0, 0, padding)), weight)[:row_count]
    is_float32_inference = x.dtype == torch.float32 and not torch.is_grad_enabled()
    if _IS_AMD_CPU and is_float32_inference and row_count % _IMAGE_COUNT == 0:
        # F.linear calls MKL, which runs at half oneDNN's speed on AMD CPUs. A 1x1 convolution calls oneDNN.
        images = x.reshape(_IMAGE_COUNT, -1, 1, x.shape[1]).permute(0, 3, 1, 2)  # channels last: no copy
        return F.conv2d(images, weight[:, :, None, None]).permute(0, 2, 3, 1).reshape(row_count, -1)
    return F.linear(x, weight)


def l2_normalize(x: Tensor) -> Tensor:
    """Scale the last dimension to norm 1. A zero vector stays zero."""
    return _L2Normalize.call(x)


class _L2Normalize(Function):
    """F.normalize with a closed-form gradient: three passes over memory where autograd makes nine."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        inverse_norm = norm.reciprocal_().nan_to_num_(torch.nan, 0)
        y = x * inverse_norm
        ctx.save_for_backward(y, inverse_norm)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        y, inverse_norm = ctx.saved_tensors
        buffer = grad * y
        return torch.addcmul(grad, y, buffer.sum(-1, keepdim=True), value=-1, out=buffer).mul_(inverse_norm)


def segment_softmax(scores: Tensor, segment_indices: Tensor, segment_count: int) -> Tensor:
    """Return the softmax over the rows of `scores` [rows, columns] that share a segment index."""
    zeros = scores.new_zeros(segment_count, scores.shape[1])
    index = segment_indices.long()[:, None].expand_as(scores)
    maxima = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    weights = (scores - maxima.gather(0, index)).exp()
    return weights / zeros.scatter_add(0, index, weights).gather(0, index)


def pool_by_attention(scores: Tensor, values: Tensor, segment_indices: Tensor, segment_count: int) -> Tensor:
    """Sum `values` in each segment, weighted by the softmax of `scores` [rows, 1]. An empty segment is 0."""
    weights = segment_softmax(scores.to(values.dtype), segment_indices, segment_count)
    return values.new_zeros(segment_count, values.shape[1]).index_add_(0, segment_indices, weights * values)
