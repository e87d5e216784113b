"""Score matrices: a row for each session, and a column for each candidate."""

from collections.abc import Callable

import numpy as np

from sessionrank.data.sessions import VIEW, Sessions

type Cells = tuple[np.ndarray, np.ndarray]  # rows and columns of a score matrix
# Maps sessions and their masked cells to float32 scores [sessions, candidates].
type Scorer = Callable[[Sessions, Cells], np.ndarray]


def build_item_columns(candidates: np.ndarray, item_count: int) -> np.ndarray:
    """Return each item's index in `candidates`, or -1. An extra last entry maps UNKNOWN to -1."""
    columns = np.full(item_count + 1, -1, np.int32)
    columns[candidates] = np.arange(len(candidates))
    return columns


def find_viewed_cells(sessions: Sessions, item_columns: np.ndarray, masks_viewed_items: bool) -> Cells:
    """Return the cells of the items that each row's session viewed; none unless `masks_viewed_items`."""
    columns = item_columns[sessions.item_indices]
    is_viewed = (columns >= 0) & (sessions.event_types == VIEW) & masks_viewed_items
    return sessions.session_indices[is_viewed], columns[is_viewed]
