"""The temporal validation split, which mirrors the test protocol."""

import math
from dataclasses import dataclass

import numpy as np

from sessionrank.data.dataset import Dataset
from sessionrank.data.examples import Examples
from sessionrank.data.sessions import Sessions

_MAX_HOLDOUT_DAYS = 30  # the challenge's test is one month
MAX_HOLDOUT_SHARE = 0.15  # of the sessions; this bound applies to a short history
_MIN_HOLDOUT_SESSIONS = 1000  # overrides _MAX_HOLDOUT_DAYS if sessions are rare
_MAX_HOLDOUT_CLICKS = 60_000  # each is ranked against the full catalogue, so more are subsampled
# One session contributes at most this share of the examples, or this count if that is more.
_MAX_SESSION_SHARE, _MIN_SESSION_CAP = 0.01, 50


@dataclass(frozen=True)
class Holdout:
    """Purchases or clicks to predict. If the data's candidates are its test period's purchases, as
    in the challenge, these are the held-out period's purchases. Otherwise they are all items.
    """

    inputs: Sessions
    labels: np.ndarray
    candidates: np.ndarray
    session_indices: np.ndarray  # the source session of each label; intervals resample these


def split_by_time(data: Dataset) -> tuple[Dataset, Holdout | None]:
    """Return the training data, and a holdout of the complete sessions that ended after it.

    If either side would have no labels, return `data` and None.
    """
    session_count, end_time = len(data.sessions), data.sessions.end_time
    holdout_size = min(
        max(session_count - data.find_window_start(_MAX_HOLDOUT_DAYS), _MIN_HOLDOUT_SESSIONS),
        int(MAX_HOLDOUT_SHARE * session_count),
    )
    # Sessions with equal end times stay on one side, unless that more than doubles the largest holdout.
    split_index = (
        int(np.searchsorted(end_time, end_time[session_count - holdout_size]))
        if holdout_size
        else session_count
    )
    if session_count - split_index > 2 * MAX_HOLDOUT_SHARE * session_count:
        split_index = session_count - holdout_size
    all_examples = Examples.from_sessions(data.sessions, data.task)
    all_examples = all_examples[all_examples.input_lengths >= data.min_prefix_length]
    examples = all_examples[all_examples.session_indices >= split_index]
    if len(examples) in (0, len(all_examples)):
        return data, None
    examples = cap_session_examples(examples)
    if data.task == "click":
        examples = examples[:: math.ceil(len(examples) / _MAX_HOLDOUT_CLICKS)]
    if data.truncate_sessions:
        # The seed is fixed, so that runs with different seeds can be paired.
        examples = examples.truncate_inputs(np.random.default_rng(0))
    has_purchase_list = data.has_purchase_list and data.candidates is not None
    candidates = np.unique(examples.labels) if has_purchase_list else np.arange(len(data.catalogue.items))
    return data.take_oldest(split_index), Holdout(
        examples.build_session_batch().sessions,
        examples.labels,
        candidates.astype(np.int32),
        examples.session_indices,
    )


def cap_session_examples(examples: Examples) -> Examples:
    """Subsample evenly the examples of any session that would dominate a metric."""
    max_count = max(_MIN_SESSION_CAP, int(_MAX_SESSION_SHARE * len(examples)))
    example_counts = np.bincount(examples.session_indices)
    if example_counts.max(initial=0) <= max_count:
        return examples
    ranks = np.arange(len(examples)) - (example_counts.cumsum() - example_counts)[examples.session_indices]
    return examples[ranks * max_count % example_counts[examples.session_indices] < max_count]
