"""A directory in SR-GNN's layout, which the next-item benchmarks use: pickled prefixes and labels."""

from __future__ import annotations

import io
import pickle
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import VIEW, Sessions
from sessionrank.errors import DataError
from sessionrank.kernels.ragged import compute_offsets, compute_row_indices, expand_spans
from sessionrank.readers.interactions import RawInteractions
from sessionrank.readers.source import TEST_PARTS, DataDirectory
from sessionrank.readers.submission import Labels

TRAIN, TEST, FULL_SESSIONS = "train.txt", "test.txt", "all_train_seq.txt"

_MAX_CLICK_COUNT = 2**31 - 1


class _RaggedArray(NamedTuple):
    offsets: np.ndarray
    values: np.ndarray  # item ids as in the files

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)


class SRGNNDirectory(DataDirectory):
    layout = "SR-GNN"
    test_files = TEST

    @cached_property
    def _test_rows(self) -> tuple[_RaggedArray, np.ndarray]:
        return _read_rows(self.get_path(TEST))

    @cached_property
    def tests(self) -> dict[str, RawInteractions]:
        """The test sessions. The session id is the one-based row number."""
        if not self.get_path(TEST).exists():
            return {}
        prefixes, labels = self._test_rows
        items = IdMap.encode(_format_numbers(prefixes.values))
        return {
            TEST_PARTS[0]: RawInteractions(
                IdMap.from_count(len(labels)), compute_row_indices(prefixes.offsets), *items, None
            )
        }

    @cached_property
    def labels(self) -> dict[str, Labels]:
        return {
            part: Labels(
                str(self.get_path(TEST)),
                views.session_ids,
                np.arange(len(views.session_ids)),
                _format_numbers(self._test_rows[1]),
                _find_clusters(*self._test_rows),
            )
            for part, views in self.tests.items()
        }

    def list_submission_inputs(self) -> list[Path]:
        return [self.get_path(TEST)]

    def read_training_data(self) -> Dataset:
        prefixes, labels = _read_rows(self.get_path(TRAIN))
        full_sessions = _restore_sessions(prefixes, labels) or self._read_full_sessions(prefixes.lengths)
        item_ids, item_indices = np.unique(full_sessions.values, return_inverse=True)
        session_count, event_types = len(full_sessions.lengths), np.full(len(item_indices), VIEW, np.uint8)
        sessions = Sessions(
            full_sessions.offsets,
            item_indices.astype(np.int32),
            np.zeros(len(item_indices), np.int64),
            event_types,
        ).assign_synthetic_timestamps()
        catalogue = Catalogue.from_ids(IdMap.from_columns(_format_numbers(item_ids)))
        min_prefix_length = int(prefixes.lengths.min())
        return Dataset(
            catalogue,
            sessions,
            IdMap.from_count(session_count).ids,
            task="click",
            has_timestamps=False,
            min_prefix_length=min_prefix_length,
        ).drop_long_sessions()

    def _read_full_sessions(self, lengths: np.ndarray) -> _RaggedArray:
        if not (path := self.get_path(FULL_SESSIONS)).exists():
            raise DataError(
                f"{self.get_path(TRAIN)}: the rows of a session are not consecutive and longest first, so "
                f"full sessions cannot be held out. Add {FULL_SESSIONS}, or use the published file."
            )
        full_sessions = _parse_lists(_load_pickle(path), path)
        if (row_count := (full_sessions.lengths - lengths.min()).clip(0).sum()) != len(lengths):
            raise DataError(
                f"{path} gives {row_count:,} rows, but {TRAIN} has {len(lengths):,}. "
                "Use files of the same export."
            )
        return full_sessions


def _flag_extensions(prefixes: _RaggedArray, labels: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Mask each row whose prefix and label together equal the prefix of its row in `neighbors`."""
    lengths, exists = prefixes.lengths, (neighbors >= 0) & (neighbors < len(labels))
    rows = np.flatnonzero(exists & (lengths[neighbors * exists] == lengths + 1))
    rows = rows[prefixes.values[prefixes.offsets[neighbors[rows] + 1] - 1] == labels[rows]]
    offsets, value_indices = expand_spans(prefixes.offsets[rows], lengths[rows])
    neighbor_value_indices = expand_spans(prefixes.offsets[neighbors[rows]], lengths[rows])[1]
    mask = np.zeros(len(labels), bool)
    mask[rows] = True
    mask[
        rows[
            compute_row_indices(offsets)[
                prefixes.values[value_indices] != prefixes.values[neighbor_value_indices]
            ]
        ]
    ] = False
    return mask


def _find_clusters(prefixes: _RaggedArray, labels: np.ndarray) -> np.ndarray:
    """Return the index of each row's full session. Its rows may run longest first or shortest first."""
    rows = np.arange(len(labels))
    descending = _flag_extensions(prefixes, labels, rows - 1)
    ascending = np.roll(_flag_extensions(prefixes, labels, rows + 1), 1)
    is_continuation = max(descending, ascending, key=np.count_nonzero)
    # In the published order, nearly every row but a session's shortest is adjacent to its predecessor.
    if 2 * is_continuation.sum() >= (prefixes.lengths > prefixes.lengths.min()).sum():
        return np.cumsum(~is_continuation) - 1
    return _find_shuffled_clusters(prefixes, labels)


def _find_shuffled_clusters(prefixes: _RaggedArray, labels: np.ndarray) -> np.ndarray:
    """Assign each row to the cluster of one longer row that extends it, in any row order."""
    clusters, cluster_count = np.empty(len(labels), np.int64), 0
    open_clusters: dict[bytes, list[int]] = {}
    for row in np.argsort(-prefixes.lengths, kind="stable"):
        prefix = prefixes.values[prefixes.offsets[row] : prefixes.offsets[row + 1]].tobytes()
        if candidates := open_clusters.get(prefix + labels[row].tobytes()):
            clusters[row] = candidates.pop()
        else:
            clusters[row], cluster_count = cluster_count, cluster_count + 1
        open_clusters.setdefault(prefix, []).append(clusters[row])
    return clusters


def _restore_sessions(prefixes: _RaggedArray, labels: np.ndarray) -> _RaggedArray | None:
    """Return the full sessions, or None unless each session's rows run from longest to shortest."""
    lengths = prefixes.lengths
    is_shortest = lengths == lengths.min()
    is_first = np.roll(is_shortest, 1)
    if (
        not is_shortest[-1]
        or not (is_first | _flag_extensions(prefixes, labels, np.arange(len(labels)) - 1)).all()
    ):
        return None
    rows = np.flatnonzero(is_first)
    offsets, value_indices = expand_spans(prefixes.offsets[rows], lengths[rows])
    return _RaggedArray(
        compute_offsets(lengths[rows] + 1),
        np.insert(prefixes.values[value_indices], offsets[1:], labels[rows]),
    )


def _read_rows(path: Path) -> tuple[_RaggedArray, np.ndarray]:
    rows = _load_pickle(path)
    if not isinstance(rows, list | tuple) or len(rows) != 2:
        raise DataError(f"{path} must hold a pair: a list of prefixes, and a list of their labels.")
    prefixes, labels = _parse_lists(rows[0], path), _parse_lists([rows[1]], path).values
    if len(labels) != len(prefixes.lengths):
        raise DataError(f"{path} has {len(prefixes.lengths):,} prefixes, but {len(labels):,} labels.")
    return prefixes, labels


def _parse_lists(rows: Any, path: Path) -> _RaggedArray:
    try:
        if sum(map(len, rows)) > _MAX_CLICK_COUNT:
            raise DataError(f"{path} holds more than {_MAX_CLICK_COUNT:,} clicks, which is the limit.")
        lists = pa.array(rows)
        is_valid = lists.type == pa.list_(pa.int64()) and not lists.values.null_count
    except (TypeError, OverflowError, RecursionError, pa.ArrowException):
        is_valid = False
    if not is_valid:
        raise DataError(f"{path} must hold non-empty lists of integers.")
    parsed = _RaggedArray(lists.offsets.to_numpy().astype(np.int64), lists.values.to_numpy())
    if not parsed.lengths.all():
        raise DataError(f"{path}: row {parsed.lengths.argmin() + 1:,} is empty. Remove it.")
    return parsed


class _RestrictedUnpickler(pickle.Unpickler):
    """A pickle can run code only through the names that it looks up, and it may look up none."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it references {f'{module}.{name}'!r}")


def _load_pickle(path: Path) -> Any:
    content = path.read_bytes()
    try:
        return _RestrictedUnpickler(io.BytesIO(content)).load()
    except Exception as error:  # a corrupt pickle may raise any exception type
        raise DataError(
            f"{path} is not a pickle of plain lists and numbers, and nothing in it was run: {error}. "
            "Save it again as lists of Python ints."
        ) from None


def _format_numbers(numbers: np.ndarray) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(numbers).cast(pa.string())])
