"""The choice between a fused operator's CPU kernel and its torch form, and the kernels' arguments."""

import numpy as np
import torch
from torch import Tensor


def has_cpu_kernel(tensor: Tensor) -> bool:
    """Return whether operators on `tensor` use their CPU kernels. Other devices use the torch form."""
    return tensor.is_cpu


def downcast_float64(*tensors: Tensor) -> list[Tensor]:
    """Cast float64 to float32. The kernels need no float64: their results do not depend on the batch."""
    return [tensor.float() if tensor.dtype == torch.float64 else tensor for tensor in tensors]


def view_as_arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    """Return contiguous numpy views. bfloat16, which numpy lacks, is viewed as uint16."""
    arrays = []
    for tensor in tensors:
        if tensor.requires_grad:
            tensor = tensor.detach()
        if tensor.dtype == torch.bfloat16:
            tensor = tensor.view(torch.uint16)
        arrays.append(tensor.contiguous().numpy())
    return tuple(arrays)
