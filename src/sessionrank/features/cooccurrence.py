"""Co-occurrence counts of item pairs within a maximum distance in a session."""

import numpy as np
from scipy.sparse import csr_array

from sessionrank.data.sessions import Sessions


def count_pairs(
    sessions: Sessions, item_count: int, event_weights: np.ndarray, max_distance: int, decay: float
) -> csr_array:
    """Return [earlier item, later item]. A pair adds its later event's weight * decay ** (distance - 1)."""
    positions = np.where(event_weights > 0, sessions.positions, 0)
    counts = csr_array((item_count, item_count))
    for distance in range(1, min(max_distance, positions.max(initial=0)) + 1):
        later_events = np.flatnonzero(positions >= distance)
        pairs = sessions.item_indices[later_events - distance], sessions.item_indices[later_events]
        counts += csr_array((event_weights[later_events] * decay ** (distance - 1), pairs), counts.shape)
    return counts
