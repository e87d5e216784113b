"""The results of one `submit`, for the run log and the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sessionrank.inference.model import Model

RUN_LOG_FILE = "ledger.csv"
ROOT_PATH = ""  # the member path of the model itself


@dataclass(frozen=True)
class SplitEvaluation:
    """A model and each of its members, on the same labelled sessions."""

    ranks: dict[str, np.ndarray]  # of the labels, by member path
    session_lengths: np.ndarray
    label_event_counts: np.ndarray  # training events of each session's label
    cluster_ids: np.ndarray | None  # rows with equal ids come from one session


@dataclass(frozen=True)
class Run:
    model: Model
    data: str
    overrides: str  # the overridden settings, as KEY=VALUE pairs
    finished: str
    seconds: float
    reused_training_count: int
    results: dict[str, dict[str, Any]]  # by test part
    evaluations: dict[str, SplitEvaluation]  # validation, then the first labelled test part
