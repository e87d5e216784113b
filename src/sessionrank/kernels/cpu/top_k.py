"""The k largest scores of each row."""

import numpy as np

from sessionrank.errors import TrainingError
from sessionrank.kernels.compiler import compiled, parallel, prange

_BLOCK_SIZE = 32  # scores that are compared with the threshold at once
_MAX_K_FOR_THRESHOLD = 1000  # finding the threshold is quadratic in k


def select_top_k(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best `k` columns, and their scores. Ties go to the earlier column."""
    shape = len(scores), min(k, scores.shape[1])
    columns, top_scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
    if _select_rows(np.ascontiguousarray(scores, np.float32), columns, top_scores):
        raise TrainingError(
            "The model returned a score that is not a number. Retrain it with a lower stages.NAME.rate."
        )
    return columns, top_scores


@parallel
def _select_rows(scores: np.ndarray, columns: np.ndarray, top_scores: np.ndarray) -> int:
    """Return the number of NaN scores."""
    nan_count = 0
    for row in prange(len(scores)):
        nan_count += _select_row(scores[row], columns[row], top_scores[row])
    return nan_count


@compiled
def _select_row(scores: np.ndarray, columns: np.ndarray, top_scores: np.ndarray) -> int:
    """Insertion-sort the scores that reach a threshold, and return the number of NaN scores."""
    k, nan_count = len(top_scores), 0
    for column in range(len(scores)):
        nan_count += scores[column] != scores[column]
    if nan_count or not k:
        return nan_count
    threshold, size = _find_threshold(scores, k), 0
    for start in range(0, len(scores), _BLOCK_SIZE):
        block, reaches_threshold = scores[start : start + _BLOCK_SIZE], False
        for offset in range(len(block)):
            reaches_threshold |= block[offset] >= threshold
        for offset in range(len(block) if reaches_threshold else 0):
            score = block[offset]
            if score < threshold or (size == k and score <= top_scores[k - 1]):
                continue
            index = min(size, k - 1)
            while index > 0 and top_scores[index - 1] < score:
                top_scores[index], columns[index] = top_scores[index - 1], columns[index - 1]
                index -= 1
            top_scores[index], columns[index], size = score, start + offset, min(size + 1, k)
    return 0


@compiled
def _find_threshold(scores: np.ndarray, k: int) -> np.float32:
    """Return a lower bound of the k-th largest score: the k-th largest maximum of strided column groups."""
    group_count = 2 * k + -2 * k % _BLOCK_SIZE
    if len(scores) < 2 * group_count or k > _MAX_K_FOR_THRESHOLD:
        return np.float32(-np.inf)
    maxima = scores[:group_count].copy()
    for start in range(group_count, len(scores), group_count):
        block = scores[start : start + group_count]
        for group in range(len(block)):
            maxima[group] = block[group] if block[group] > maxima[group] else maxima[group]
    threshold = np.float32(-np.inf)
    for maximum in maxima:
        if maximum > threshold:
            greater_equal_count = np.int32(0)
            for group in range(group_count):
                greater_equal_count += np.int32(maxima[group] >= maximum)
            threshold = maximum if greater_equal_count >= k else threshold
    return threshold
