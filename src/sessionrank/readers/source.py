"""The interface of DATA, common to all layouts."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import ClassVar

import numpy as np

from sessionrank.data.dataset import Dataset
from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import PURCHASE, Sessions
from sessionrank.errors import DataError
from sessionrank.readers.interactions import RawInteractions
from sessionrank.readers.submission import Labels

TEST_PARTS = ("leaderboard", "final")


@dataclass(frozen=True)
class EventCounts:
    """Statistics of the events that were read, before funnel steps and the task transform them."""

    session_count: int
    event_count: int
    purchase_count: int
    item_count: int
    start_time: int | None  # None if undated
    end_time: int | None
    dropped_rows: Mapping[str, int]  # by reason

    @classmethod
    def from_sessions(
        cls, sessions: Sessions, has_timestamps: bool, dropped_rows: Mapping[str, int]
    ) -> EventCounts:
        return cls(
            session_count=len(sessions),
            event_count=len(sessions.item_indices),
            purchase_count=int(np.count_nonzero(sessions.event_types == PURCHASE)),
            item_count=int(np.count_nonzero(np.bincount(sessions.item_indices))),
            start_time=int(sessions.timestamps.min()) if has_timestamps else None,
            end_time=int(sessions.timestamps.max()) if has_timestamps else None,
            dropped_rows=dropped_rows,
        )


class DataSource(ABC):
    layout: ClassVar[str]
    test_files: ClassVar[str]  # the files that a labelled test part requires
    name: str
    # `read_training_data` sets the fields below.
    inferred_schema: Mapping[str, str] = MappingProxyType({})  # descriptions of what it inferred
    event_counts: EventCounts | None = None  # None if the dataset holds exactly the events that were read
    kept_attribute_columns: Sequence[str] = ()
    dropped_attribute_columns: Mapping[str, str] = MappingProxyType({})  # name -> reason

    @property
    def short_name(self) -> str:
        return Path(self.name).resolve().name

    @cached_property
    def candidates(self) -> IdMap | None:
        """The items that may be recommended, or None for all items."""
        return None

    @cached_property
    def tests(self) -> dict[str, RawInteractions]:
        """The sessions of each test part that is present."""
        return {}

    @cached_property
    def labels(self) -> dict[str, Labels]:
        """The labels of each test part that has them. They are used only for reporting."""
        return {}

    def get_labelled_test(self) -> tuple[RawInteractions, Labels]:
        """Return the first test part that has labels."""
        if not self.labels:
            raise DataError(f"{self.name} has no labelled test part. It needs {self.test_files}.")
        part, labels = next(iter(self.labels.items()))
        return self.tests[part], labels

    def with_saved_schema(self, training_data: Dataset) -> DataSource:
        """Return this source, configured to be read with the schema and task of a model's training data."""
        return self

    @abstractmethod
    def list_submission_inputs(self) -> list[Path]: ...

    @abstractmethod
    def read_training_data(self) -> Dataset: ...


class DataDirectory(DataSource):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.name = Path(path), os.fspath(path)
        self._files = {file.name.casefold(): file for file in self.path.iterdir()}

    def get_path(self, name: str) -> Path:
        """Return the path of the file `name`, matched case-insensitively. It need not exist."""
        exact_path = self.path / name
        return exact_path if exact_path.exists() else self._files.get(name, exact_path)
