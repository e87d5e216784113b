"""CPU kernels of graph attention. Each output has one writer, so results do not depend on threading.

`values` are float32, or bfloat16 passed as its 16 bits. Arithmetic is float32 either way.
"""

from typing import Any

import numpy as np

from sessionrank.kernels.compiler import inlined, parallel, prange, vectorised
from sessionrank.kernels.cpu.floats import exp, to_float32, to_storage_type
from sessionrank.kernels.cpu.simd import LANES, broadcast_scalar, load, multiply_add, select_greater, store

LEAKY_RELU_SLOPE = 0.2  # on edge scores and, in SIHG4SR V2, after each operator
_CHUNK_COUNT = 64  # units of work that are distributed over the threads

Array = np.ndarray


@vectorised
def _allocate_aligned(head_count: int, width: int) -> Array:
    """Return a buffer aligned to a cache line, so that no vector store spans two lines."""
    memory = np.empty(head_count * width + 16, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + head_count * width].reshape(head_count, width)


@vectorised
def _get_chunk_range(offsets: Array, chunk: int) -> tuple[int, int]:
    """Return the range of groups in `chunk`. Chunks have about equally many entries, even with skew."""
    group_count = len(offsets) - 1
    chunk = chunk * 27 % _CHUNK_COUNT  # a permutation: each thread gets both large and small groups
    start = np.searchsorted(offsets[:group_count], offsets[group_count] * chunk // _CHUNK_COUNT)
    if chunk == _CHUNK_COUNT - 1:
        return start, group_count
    return start, np.searchsorted(offsets[:group_count], offsets[group_count] * (chunk + 1) // _CHUNK_COUNT)


@parallel
def compute_edge_softmax(
    offsets: Array,
    source_rows: Array,
    target_rows: Array,
    counts: Array,
    source_scores: Array,
    target_scores: Array,
    weights: Array,
) -> None:
    for node in prange(len(target_rows)):
        start, stop = offsets[node], offsets[node + 1]
        for head in range(weights.shape[1]):
            if stop - start == 1:
                weights[start, head] = 1
                continue
            max_score, total = np.float32(-np.inf), np.float32(0)
            for edge in range(start, stop):
                score = source_scores[source_rows[edge], head] + target_scores[target_rows[node], head]
                weights[edge, head] = max(score, np.float32(LEAKY_RELU_SLOPE) * score)
                max_score = max(max_score, weights[edge, head])
            for edge in range(start, stop):
                weights[edge, head] = counts[edge] * exp(weights[edge, head] - max_score)
                total += weights[edge, head]
            for edge in range(start, stop):
                weights[edge, head] /= total


@vectorised
def compute_edge_softmax_backward(
    offsets: Array,
    source_rows: Array,
    target_rows: Array,
    source_scores: Array,
    target_scores: Array,
    weights: Array,
    grad: Array,
    grad_source: Array,
    grad_target: Array,
) -> None:
    for node, target in enumerate(target_rows):
        start, stop = offsets[node], offsets[node + 1]
        if stop - start == 1:
            continue
        for head in range(weights.shape[1]):
            mean = np.float32(0)
            for edge in range(start, stop):
                mean += weights[edge, head] * grad[edge, head]
            for edge in range(start, stop):
                is_positive = source_scores[source_rows[edge], head] + target_scores[target, head] > 0
                grad_score = (
                    weights[edge, head]
                    * (grad[edge, head] - mean)
                    * np.float32(1 if is_positive else LEAKY_RELU_SLOPE)
                )
                grad_source[source_rows[edge], head] += grad_score
                grad_target[target, head] += grad_score


@inlined
def _add_messages(
    total: Any,
    start: int,
    stop: int,
    source_rows: Array,
    weights: Array,
    values: Array,
    head: int,
    lane_offset: int,
) -> Any:
    """Add the weighted messages of edges [start, stop) to `total`, at `lane_offset` in their rows."""
    row_size = values.shape[1] * values.shape[2]
    first, end = np.uint64(start), np.uint64(stop)  # unsigned, so that no index is checked for its sign
    for edge in range(first, end):
        message = load(values, source_rows[edge] * row_size + lane_offset)
        total = multiply_add(total, broadcast_scalar(weights[edge, np.uint64(head)]), message)
    return total


@parallel
def aggregate_max_over_heads(
    offsets: tuple[Array, ...],
    source_rows: tuple[Array, ...],
    weights: tuple[Array, ...],
    values: tuple[Array, ...],
    bias: Array,
    residual_rows: Array,
    residual: Array,
    output: Array,
    argmax_head: Array,
) -> None:
    """Sum each node's messages over its relations, take the maximum over the head axis, add `residual`."""
    head_count, width = bias.shape
    for node in prange(len(output)):
        for block in range(0, width, LANES):
            j = min(block, width - LANES)  # the final block may overlap the previous one
            maximum, max_head = broadcast_scalar(-np.inf), broadcast_scalar(0)
            for head in range(head_count):
                lane_offset = head * width + j
                total = load(bias, lane_offset)
                for relation in range(len(values)):
                    edges = offsets[relation][node], offsets[relation][node + 1]
                    total = _add_messages(
                        total,
                        edges[0],
                        edges[1],
                        source_rows[relation],
                        weights[relation],
                        values[relation],
                        head,
                        lane_offset,
                    )
                max_head = select_greater(total, maximum, broadcast_scalar(head), max_head)
                maximum = select_greater(maximum, total, maximum, total)
            output_index = np.int64(node) * width + j
            store(
                output,
                output_index,
                multiply_add(maximum, broadcast_scalar(1), load(residual, residual_rows[node] * width + j)),
            )
            if len(argmax_head):
                store(argmax_head, output_index, max_head)


@parallel
def aggregate_activated_max_over_heads(
    offsets: tuple[Array, ...],
    source_rows: tuple[Array, ...],
    weights: tuple[Array, ...],
    values: tuple[Array, ...],
    bias: Array,
    residual_rows: Array,
    residual: Array,
    output: Array,
    argmax_head: Array,
    negative_bits: Array,
) -> None:
    """`aggregate_max_over_heads` with a bias, a residual and a LeakyReLU for each of up to 8 relations."""
    _, head_count, width = bias.shape
    for node in prange(len(output)):
        for block in range(0, width, LANES):
            j, zero, one = min(block, width - LANES), broadcast_scalar(0), broadcast_scalar(1)
            maximum, max_head, max_sign_bits = broadcast_scalar(-np.inf), zero, zero
            for head in range(head_count):
                lane_offset, total, sign_bits = head * width + j, zero, zero
                for relation in range(len(values)):
                    term = multiply_add(
                        load(bias, relation * head_count * width + lane_offset),
                        one,
                        load(residual, residual_rows[node] * width + j),
                    )
                    edges = offsets[relation][node], offsets[relation][node + 1]
                    term = _add_messages(
                        term,
                        edges[0],
                        edges[1],
                        source_rows[relation],
                        weights[relation],
                        values[relation],
                        head,
                        lane_offset,
                    )
                    total = multiply_add(
                        total, term, select_greater(term, zero, one, broadcast_scalar(LEAKY_RELU_SLOPE))
                    )
                    sign_bits = select_greater(
                        term, zero, sign_bits, multiply_add(sign_bits, one, broadcast_scalar(1 << relation))
                    )
                max_head = select_greater(total, maximum, broadcast_scalar(head), max_head)
                max_sign_bits = select_greater(total, maximum, sign_bits, max_sign_bits)
                maximum = select_greater(maximum, total, maximum, total)
            output_index = np.int64(node) * width + j
            store(output, output_index, maximum)
            if len(argmax_head):
                store(argmax_head, output_index, max_head)
                store(negative_bits, output_index, max_sign_bits)


@vectorised
def compute_activation_gradient(negative_bits: Array, relation: int, grad: Array, grad_input: Array) -> None:
    bit = np.uint8(1 << relation)
    for node in range(len(grad)):
        for j in range(grad.shape[1]):
            grad_input[node, j] = grad[node, j] * np.float32(
                LEAKY_RELU_SLOPE if negative_bits[node, j] & bit else 1
            )


@parallel
def compute_message_gradients(
    offsets: Array,
    edges: Array,
    targets: Array,
    weights: Array,
    values: Array,
    argmax_head: Array,
    grad: Array,
    grad_weights: Array,
    grad_values: Array,
) -> None:
    """Write one relation's gradients. `edges` is grouped by source row, so that the row stays in cache."""
    _, head_count, width = values.shape
    for chunk in prange(_CHUNK_COUNT):
        total = _allocate_aligned(head_count, width)
        start, stop = _get_chunk_range(offsets, np.int64(chunk))
        for row in range(start, stop):
            for head in range(head_count):
                for j in range(width):
                    total[head, j] = 0
            for k in range(offsets[row], offsets[row + 1]):
                edge = edges[k]
                node = targets[edge]
                for head in range(head_count):
                    weight, dot = weights[edge, head], np.float32(0)
                    for j in range(width):
                        g = grad[node, j]
                        head_grad = g if argmax_head[node, j] == np.uint8(head) else np.float32(0)
                        total[head, j] += weight * head_grad
                        dot += head_grad * to_float32(values[row, head, j])
                    grad_weights[edge, head] = dot
            for head in range(head_count):
                for j in range(width):
                    grad_values[row, head, j] = to_storage_type(total[head, j], grad_values)


@parallel
def compute_node_gradients(
    offsets: Array, nodes: Array, head_count: int, argmax_head: Array, grad: Array, grad_residual: Array
) -> Array:
    """Add to `grad_residual`, and return the bias gradient as one term per chunk."""
    width = grad.shape[1]
    grad_bias = np.empty((_CHUNK_COUNT, head_count, width), np.float32)
    for chunk in prange(_CHUNK_COUNT):
        total = _allocate_aligned(head_count, width)
        for head in range(head_count):
            for j in range(width):
                total[head, j] = 0
        start, stop = _get_chunk_range(offsets, np.int64(chunk))
        for row in range(start, stop):
            for k in range(offsets[row], offsets[row + 1]):
                node = nodes[k]
                for j in range(width):
                    grad_residual[row, j] += grad[node, j]
                for head in range(head_count):
                    for j in range(width):
                        g = grad[node, j]
                        total[head, j] += g if argmax_head[node, j] == np.uint8(head) else np.float32(0)
        for head in range(head_count):
            for j in range(width):
                grad_bias[chunk, head, j] = total[head, j]
    return grad_bias
