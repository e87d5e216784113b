"""Size limits. Larger input is rejected before training starts, truncated, or dropped and counted."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from sessionrank.errors import DataError

MAX_ITEMS = 5_000_000
MAX_ITEM_ATTRIBUTES = 2_000  # per item
MAX_SESSION_EVENTS = 100_000  # per training session
MAX_SAVED_EVENTS = 20_000_000  # the latest training events, which a saved model keeps to recompute its counts
MAX_INPUT_LENGTH = 200  # the maximum number of a session's events in a model's input

# A session is an outlier, typically a crawler's, only if its length exceeds both thresholds.
_OUTLIER_LENGTH_RATIO = 20  # to the 90th percentile of session lengths
_OUTLIER_EVENT_SHARE = 0.001  # of all events, clipped to _OUTLIER_LENGTH_RANGE
_OUTLIER_LENGTH_RANGE = MAX_INPUT_LENGTH, 1000


def check_item_count(item_count: int) -> None:
    if item_count > MAX_ITEMS:
        raise DataError(
            f"The data has {item_count:,} items, and the limit is {MAX_ITEMS:,}. Remove infrequent items."
        )


def check_sizes(
    offsets: np.ndarray, max_size: int, format_name: Callable[[int], str], units: str, hint: str
) -> None:
    sizes = np.diff(offsets)
    if sizes.max(initial=0) > max_size:
        name = format_name(int(sizes.argmax()))
        raise DataError(f"{name} has {sizes.max():,} {units}, and the limit is {max_size:,}. {hint}")


def compute_max_session_length(lengths: np.ndarray) -> int:
    """Return the length above which one session would dominate counts, validation and training time."""
    share_threshold = np.clip(_OUTLIER_EVENT_SHARE * lengths.sum(), *_OUTLIER_LENGTH_RANGE)
    return int(max(share_threshold, _OUTLIER_LENGTH_RATIO * np.quantile(lengths, 0.9, method="lower")))


def describe_long_sessions(lengths: np.ndarray, max_length: int, session_ids: pa.Array) -> str:
    dropped_lengths = lengths[lengths > max_length]
    return (
        f"sessions dropped as likely crawlers, for having over {max_length:,} events: "
        f"{len(dropped_lengths):,}, with {dropped_lengths.sum():,} events "
        f"(longest: '{session_ids[int(lengths.argmax())]}')"
    )
