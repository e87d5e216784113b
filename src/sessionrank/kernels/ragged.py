"""Ragged arrays: rows of unequal length, stored as one flat array and the start offset of each row."""

import numpy as np

from sessionrank.kernels.compiler import compiled


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def compute_lengths(offsets: np.ndarray) -> np.ndarray:
    """Return np.diff(offsets) without its argument checks, which dominate the cost for one session."""
    return offsets[1:] - offsets[:-1]


def compute_row_indices(offsets: np.ndarray) -> np.ndarray:
    """Return the row index of every flat position."""
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(compute_lengths(offsets))


def expand_spans(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and the flat positions of the concatenated spans [start, start + length)."""
    offsets = compute_offsets(lengths)
    return offsets, np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)


@compiled
def search_span(values: np.ndarray, start: int, stop: int, target: int) -> int:
    """Return the first index in [start, stop) at which the sorted `values` are >= `target`, or `stop`."""
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if values[middle] < target else (start, middle)
    return start


@compiled
def group_by_key(keys: np.ndarray, group_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort by a stable counting sort: the positions with key k are order[offsets[k] : offsets[k + 1]]."""
    offsets = np.zeros(group_count + 2, np.int64)
    for key in keys:
        offsets[key + 2] += 1
    for key in range(group_count):
        offsets[key + 2] += offsets[key + 1]
    order = np.empty(len(keys), np.int64)
    for position, key in enumerate(keys):
        order[offsets[key + 1]] = position
        offsets[key + 1] += 1
    return offsets[:-1], order
