"""Event features: one number for each event of a session. Networks read them in bins."""

from dataclasses import dataclass

import numpy as np

from sessionrank.data.sessions import Sessions
from sessionrank.data.time import MINUTE
from sessionrank.features.history import ItemCounts


@dataclass(frozen=True)
class EventBatch:
    """The argument of an event feature, which returns an array [events]."""

    sessions: Sessions
    start_times: np.ndarray  # [events]: of the event's session
    end_times: np.ndarray  # [events]: of the last event of the model's input
    item_counts: ItemCounts  # each [events]: of the event's item, from before its session started


def get_view_counts(batch: EventBatch) -> np.ndarray:
    return batch.item_counts.views


def get_purchase_counts(batch: EventBatch) -> np.ndarray:
    return batch.item_counts.purchases


def get_item_ages(batch: EventBatch) -> np.ndarray:
    return batch.item_counts.age


def compute_minutes_to_last(batch: EventBatch) -> np.ndarray:
    return (batch.end_times - batch.sessions.timestamps) / MINUTE


def compute_minutes_from_first(batch: EventBatch) -> np.ndarray:
    return (batch.sessions.timestamps - batch.start_times) / MINUTE
