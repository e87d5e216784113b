"""Graphs over the full catalogue, counted on training sessions, as sparse [item, neighbor] matrices."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from sessionrank.data.sessions import Sessions
from sessionrank.features.cooccurrence import count_pairs
from sessionrank.graphs.structure import Edges
from sessionrank.kernels.ragged import compute_offsets, compute_row_indices, expand_spans


def count_transitions(sessions: Sessions, item_count: int, max_distance: int = 1) -> csr_array:
    """Count how often the neighbor follows the item within `max_distance` clicks, without self-loops."""
    counts = count_pairs(sessions, item_count, np.ones(len(sessions.item_indices)), max_distance, 1.0)
    return counts - diags_array(counts.diagonal())


def build_incidence_matrix(sessions: Sessions, item_count: int) -> csr_array:
    """Return [sessions, items], with 1 where the session contains the item."""
    coordinates = sessions.session_indices, sessions.item_indices
    ones = np.ones(len(sessions.item_indices), np.float32)
    return csr_array((ones, coordinates), (len(sessions), item_count)).sign()


def normalize_rows(matrix: csr_array) -> csr_array:
    return diags_array(1 / np.maximum(matrix.sum(axis=1), 1e-30)) @ matrix


def select_top_k_neighbors(matrix: csr_array, k: int) -> Edges:
    """Return the edges into each row from its `k` largest columns. Ties go to the lower column."""
    matrix = csr_array(matrix)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    order = np.lexsort((-matrix.data, compute_row_indices(matrix.indptr)))
    degrees = np.minimum(np.diff(matrix.indptr), k)
    selected = order[expand_spans(matrix.indptr[:-1], degrees)[1]]
    sources, weights = matrix.indices[selected].astype(np.int32), matrix.data[selected].astype(np.float32)
    return Edges(compute_offsets(degrees), sources, weights)
