"""Leaderboard files (session_id,item_id,rank): writing them, and checking them as the leaderboard would."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from sessionrank.data.ids import TEXT, UNKNOWN, IdMap, find_repeated_pairs, select_id_type
from sessionrank.errors import DataError
from sessionrank.readers.tables import Source, Table, read_table
from sessionrank.readers.writers import is_parquet_path, write_table

SUBMISSION_LENGTH = 100
COLUMNS = ["session_id", "item_id", "rank"]
HEADER = ",".join(COLUMNS) + "\n"


@dataclass(frozen=True)
class Labels:
    """The target items of test sessions."""

    name: str
    sessions: IdMap
    session_indices: np.ndarray  # [labels]
    item_ids: pa.ChunkedArray  # [labels]
    # [sessions]. Where `sessions` are prefixes, the index of the full session; intervals resample these.
    cluster_ids: np.ndarray | None = None

    @classmethod
    def read(cls, source: Source) -> Labels:
        table = read_table(source, ["session_id", "item_id"], ["rank"])
        if "rank" in table.columns:
            raise DataError(f"{table.name} has a 'rank' column: it is a submission, not a file of labels.")
        return cls(table.name, *IdMap.encode(table.get_ids("session_id")), table.get_ids("item_id"))

    def find_rows(self, sessions: IdMap, source_name: str) -> np.ndarray:
        """Return each label's index in `sessions`, which must contain every labelled session."""
        rows = sessions.index(self.sessions.ids)
        if (missing := np.flatnonzero(rows == UNKNOWN)).size:
            raise DataError(
                f"{source_name}: session '{self.sessions.ids[missing[0]]}' is missing ({missing.size:,} of "
                f"the {len(rows):,} sessions in {self.name} are). Use the files of the same test part."
            )
        return rows[self.session_indices]


@dataclass(frozen=True)
class Submission:
    sessions: IdMap
    items: IdMap
    lists: np.ndarray  # int32 [sessions, ranks]: indices into `items`, or UNKNOWN where a rank is empty
    id_types: Mapping[str, str] = field(default_factory=dict)  # by column, where the source had types

    @classmethod
    def read(cls, source: Source, candidates: IdMap | None = None) -> Submission:
        table = read_table(source, COLUMNS)
        (sessions, session_indices), (items, item_indices) = (
            IdMap.encode(table.get_ids(column)) for column in COLUMNS[:2]
        )
        ranks = _read_ranks(table)
        for column, values in (("rank", ranks), ("item_id", item_indices)):
            _reject_rows(
                table,
                find_repeated_pairs(session_indices, values),
                column,
                "is repeated. Give each once in a session",
            )
        if candidates is not None:
            non_candidate_mask = (candidates.index(items.ids) == UNKNOWN)[item_indices]
            _reject_rows(table, non_candidate_mask, "item_id", "is not a candidate. Rank candidates only")
        lists = np.full((len(sessions), ranks.max()), UNKNOWN, np.int32)
        lists[session_indices, ranks - 1] = item_indices
        return cls(sessions, items, lists, table.id_types)

    def to_table(self) -> pa.Table:
        """Return one row for each rank that is not empty. Ids are dictionary-encoded text."""
        return self._build_table(self.sessions.ids, self.items.ids)

    def _build_table(self, session_ids: pa.Array, item_ids: pa.Array) -> pa.Table:
        session_count, rank_count = self.lists.shape
        session_indices = np.repeat(np.arange(session_count, dtype=np.int32), rank_count)
        columns = [
            pa.DictionaryArray.from_arrays(session_indices, session_ids),
            pa.DictionaryArray.from_arrays(self.lists.ravel().clip(0), item_ids),
            np.tile(np.arange(1, rank_count + 1), session_count),
        ]
        table, filled_mask = pa.table(columns, COLUMNS), self.lists.ravel() != UNKNOWN
        return table if filled_mask.all() else table.filter(filled_mask)

    def to_frame(self) -> pd.DataFrame:
        """Return the rows with ids in their source's type, so that the result joins to that source."""
        frame = self.to_table().to_pandas()
        for column, id_map in ("session_id", self.sessions), ("item_id", self.items):
            frame[column] = frame[column].astype(self._get_id_type(column, id_map))
        return frame

    def write(self, path: Path) -> None:
        """Write the format that the suffix of `path` names. Parquet keeps integer ids as integers."""
        if is_parquet_path(path):
            table = self._build_table(
                self._cast_ids("session_id", self.sessions), self._cast_ids("item_id", self.items)
            )
        else:
            table = self.to_table()
        write_table(table, path)

    def _get_id_type(self, column: str, id_map: IdMap) -> str:
        return select_id_type(id_map.ids, self.id_types.get(column, TEXT))

    def _cast_ids(self, column: str, id_map: IdMap) -> pa.Array:
        id_type = self._get_id_type(column, id_map)
        return id_map.ids if id_type == TEXT else pa.array(id_map.ids.to_pandas().astype(id_type))


def _read_ranks(table: Table) -> np.ndarray:
    distinct_values, value_indices = IdMap.encode(table.columns["rank"])
    numbers = pd.to_numeric(distinct_values.ids.to_pylist(), errors="coerce")
    is_valid = np.isin(numbers, np.arange(1, SUBMISSION_LENGTH + 1))
    _reject_rows(
        table,
        ~is_valid[value_indices],
        "rank",
        f"is out of range. Use integers from 1 to {SUBMISSION_LENGTH}",
    )
    return numbers.astype(np.int32)[value_indices]


def _reject_rows(table: Table, invalid_mask: np.ndarray, column: str, problem: str) -> None:
    if invalid_mask.any():
        row = int(invalid_mask.argmax())
        value, session = table.columns[column][row], table.columns["session_id"][row]
        raise DataError(
            f"{table.format_row_location(row)}: {column.removesuffix('_id')} '{value}' of session "
            f"'{session}' {problem} (affected rows: {invalid_mask.sum():,})."
        )
