"""CPU kernels of the attention readout. Session s has the rows rows[offsets[s] : offsets[s + 1]].

`keys` are float32, or bfloat16 passed as its 16 bits.
"""

import numpy as np

from sessionrank.kernels.compiler import inlined, parallel, prange
from sessionrank.kernels.cpu.floats import exp, to_float32, to_storage_type

Array = np.ndarray


@inlined
def _sigmoid(x: np.float32) -> np.float32:
    return np.float32(1) / (np.float32(1) + exp(-x))


@parallel
def pool_by_attention(
    offsets: Array,
    rows: Array,
    keys: Array,
    query: Array,
    score_weights: Array,
    vectors: Array,
    attention: Array,
    output: Array,
) -> None:
    """Write the attention weights to `attention`, and add the weighted sums of `vectors` to `output`."""
    readout_count, width = score_weights.shape
    for session in prange(len(offsets) - 1):
        session_rows = rows[offsets[session] : offsets[session + 1]]
        for readout in range(readout_count):
            max_logit, total = np.float32(-np.inf), np.float32(0)
            for row in session_rows:
                logit = np.float32(0)
                for j in range(width):
                    logit += score_weights[readout, j] * _sigmoid(
                        to_float32(keys[row, readout, j]) + query[readout, session, j]
                    )
                attention[row, readout], max_logit = logit, max(max_logit, logit)
            for row in session_rows:
                attention[row, readout] = exp(attention[row, readout] - max_logit)
                total += attention[row, readout]
            for row in session_rows:
                attention[row, readout] = weight = attention[row, readout] / total
                for j in range(width):
                    output[readout, session, j] += weight * vectors[row, j]


@parallel
def pool_by_attention_backward(
    offsets: Array,
    rows: Array,
    keys: Array,
    query: Array,
    score_weights: Array,
    vectors: Array,
    attention: Array,
    output: Array,
    grad: Array,
    grad_keys: Array,
    grad_query: Array,
    grad_score_weights: Array,
    grad_vectors: Array,
) -> None:
    """Write `grad_keys` and add to the other gradients. `grad_score_weights` has one term per session."""
    readout_count, width = score_weights.shape
    for session in prange(len(offsets) - 1):
        for row in rows[offsets[session] : offsets[session + 1]]:
            for readout in range(readout_count):
                weight, grad_logit = attention[row, readout], np.float32(0)
                for j in range(width):
                    grad_logit += grad[readout, session, j] * (vectors[row, j] - output[readout, session, j])
                    grad_vectors[row, j] += weight * grad[readout, session, j]
                grad_logit *= weight
                for j in range(width):
                    hidden = _sigmoid(to_float32(keys[row, readout, j]) + query[readout, session, j])
                    grad_hidden = grad_logit * score_weights[readout, j] * hidden * (np.float32(1) - hidden)
                    grad_keys[row, readout, j] = to_storage_type(grad_hidden, grad_keys)
                    grad_query[readout, session, j] += grad_hidden
                    grad_score_weights[readout, session, j] += grad_logit * hidden
