"""A directory in the layout of the RecSys Challenge 2022 (Dressipi)."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.candidates import is_purchase_list
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.ids import UNKNOWN, IdMap, find_repeated_pairs
from sessionrank.data.sessions import PURCHASE, VIEW, Sessions
from sessionrank.data.time import DAY
from sessionrank.errors import DataError
from sessionrank.readers.dates import read_dates
from sessionrank.readers.interactions import RawInteractions, read_candidates
from sessionrank.readers.source import TEST_PARTS, DataDirectory
from sessionrank.readers.submission import Labels
from sessionrank.readers.tables import Table, read_table

TRAIN_SESSIONS = "train_sessions.csv"
TRAIN_PURCHASES = "train_purchases.csv"
ITEM_FEATURES = "item_features.csv"
CANDIDATES = "candidate_items.csv"
TEST_SESSIONS = "test_{part}_sessions.csv"
TEST_PURCHASES = "test_{part}_purchases.csv"
ATTRIBUTE_COLUMNS = ["item_id", "feature_category_id", "feature_value_id"]

# Truncating sessions to their first 50-100% shortens them by about 20%.
_MIN_TRUNCATION_RATIO = 1.1


class DressipiDirectory(DataDirectory):
    layout = "Dressipi"
    test_files = " and ".join(name.format(part=TEST_PARTS[0]) for name in (TEST_SESSIONS, TEST_PURCHASES))

    @cached_property
    def candidates(self) -> IdMap | None:
        return read_candidates(self.get_path(CANDIDATES)) if self.get_path(CANDIDATES).exists() else None

    @cached_property
    def tests(self) -> dict[str, RawInteractions]:
        paths = {part: self.get_sessions_path(part) for part in TEST_PARTS}
        return {part: RawInteractions.read(path) for part, path in paths.items() if path.exists()}

    @cached_property
    def labels(self) -> dict[str, Labels]:
        paths = {part: self.get_labels_path(part) for part in self.tests}
        labels = {part: Labels.read(path) for part, path in paths.items() if path.exists()}
        for part in labels:
            labels[part].find_rows(self.tests[part].session_ids, str(self.get_sessions_path(part)))
        return labels

    def list_submission_inputs(self) -> list[Path]:
        return [self.get_path(CANDIDATES), *map(self.get_sessions_path, TEST_PARTS)]

    def get_sessions_path(self, part: str) -> Path:
        return self.get_path(TEST_SESSIONS.format(part=part))

    def get_labels_path(self, part: str) -> Path:
        return self.get_path(TEST_PURCHASES.format(part=part))

    def read_training_data(self) -> Dataset:
        notes: list[str] = []
        views = RawInteractions.read(self.get_path(TRAIN_SESSIONS), require_dates=True)
        purchases = read_table(self.get_path(TRAIN_PURCHASES), ["session_id", "item_id"], ["date"])
        catalogue = self._build_catalogue(
            IdMap.from_columns(views.item_ids.ids, purchases.get_ids("item_id")), notes
        )
        data = Dataset(catalogue, *_build_sessions(views, purchases, catalogue.items, notes), notes=notes)
        if self.candidates is None:
            notes.append(f"{CANDIDATES} is missing: any item may be recommended")
        else:
            data = replace(data, candidates=np.sort(catalogue.items.index(self.candidates.ids)))
        for part, test in self.tests.items():
            data = self._drop_test_sessions(data, part, test)
        data = data.drop_long_sessions()
        if data.candidates is not None:
            data = replace(data, has_purchase_list=is_purchase_list(data, data.candidates))
        if self.tests:
            training_length = np.count_nonzero(data.sessions.event_types == VIEW) / len(data.sessions)
            test_length = _compute_mean_length(list(self.tests.values()))
            data = replace(
                data, truncate_sessions=bool(training_length > _MIN_TRUNCATION_RATIO * test_length)
            )
        return data.flag_timestamp_outliers()

    def _drop_test_sessions(self, data: Dataset, part: str, test: RawInteractions) -> Dataset:
        """Drop each training session that has a test session's id and starts with its views."""
        test_rows = test.session_ids.index(data.session_ids)
        rows = np.flatnonzero(test_rows != UNKNOWN)
        if not len(rows):
            return data
        test_sessions = test.to_sessions(data.catalogue.items, 0, 1).take(test_rows[rows])
        leaked_rows = rows[
            _flag_prefixes(
                test_sessions, data.sessions.take(rows).select_views(), test.timestamps is not None
            )
        ]
        notes = list(data.notes)
        if len(leaked_rows) == len(data.sessions):
            raise DataError(
                f"Every session of {self.get_path(TRAIN_SESSIONS)} is also a test session, so none is "
                f"left to train on. Remove the sessions of {self.get_sessions_path(part).name} from one of "
                "the files."
            )
        if len(leaked_rows):
            notes.append(f"training sessions dropped for also being {part} sessions: {len(leaked_rows):,}")
        if collision_count := len(rows) - len(leaked_rows):
            notes.append(
                f"{part} sessions that share an id with training, but not its views: {collision_count:,}"
            )
        return replace(data, notes=notes).take(np.delete(np.arange(len(data.sessions)), leaked_rows))

    def _build_catalogue(self, training_items: IdMap, notes: list[str]) -> Catalogue:
        ids_by_file = {}
        attributes = [pa.chunked_array([], pa.string())] * 3
        if self.get_path(ITEM_FEATURES).exists():
            table = read_table(self.get_path(ITEM_FEATURES), ATTRIBUTE_COLUMNS)
            item, category, value = (table.get_ids(column) for column in ATTRIBUTE_COLUMNS)
            attributes = [item, _merge_spellings(category), _merge_spellings(value)]
            ids_by_file[ITEM_FEATURES] = IdMap.from_columns(attributes[0]).ids
        else:
            notes.append(f"{ITEM_FEATURES} is missing: items have no attributes")
        if self.candidates is not None:
            ids_by_file[CANDIDATES] = self.candidates.ids
        for name, ids in ids_by_file.items():
            if (training_items.index(ids) == UNKNOWN).all():
                raise DataError(
                    f"{self.get_path(name)} names no item of the training sessions: it has ids such as "
                    f"'{ids[0]}', they have '{training_items.ids[0]}'. Use files of the same export."
                )
        items = IdMap.from_columns(training_items.ids, *ids_by_file.values())
        known_count = len(IdMap.from_columns(training_items.ids, attributes[0]))
        if unknown_count := len(items) - known_count:
            notes.append(
                f"candidates that no other file names: {unknown_count:,} (first: '{items.ids[known_count]}')"
            )
        return Catalogue.from_rows(items.sorted(), *attributes)


def _merge_spellings(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give names that differ only in letter case one spelling: the first in sort order."""
    names, indices = IdMap.encode(column)
    ordered = names.sorted().ids
    merged = ordered.take(IdMap(pc.utf8_lower(ordered)).index(pc.utf8_lower(names.ids)))
    return column if merged.equals(names.ids) else pa.chunked_array([merged.take(indices)])


def _flag_prefixes(prefixes: Sessions, sessions: Sessions, is_dated: bool) -> np.ndarray:
    """Mask the rows in which the shorter of the two sessions is the start of the other."""
    rows, lengths = np.arange(len(sessions)), np.minimum(prefixes.lengths, sessions.lengths)
    first, second = prefixes.take(rows, lengths), sessions.take(rows, lengths)
    # Sorting makes the comparison independent of the order of views that share a time.
    items = [
        part.item_indices[np.lexsort((part.item_indices, part.session_indices))] for part in (first, second)
    ]
    is_equal = np.bincount(first.session_indices, items[0] != items[1], len(rows)) == 0
    if is_dated:  # one equal view on another day is a coincidence, unless most of the shared ids are copies
        is_distant = np.abs(first.start_time - second.start_time) > DAY
        is_equal &= ~(is_distant & (lengths == 1)) | (is_equal.mean() > 0.5)
    return is_equal


def _compute_mean_length(parts: list[RawInteractions]) -> float:
    return sum(len(part.item_indices) for part in parts) / sum(len(part.session_ids) for part in parts)


def _build_sessions(
    views: RawInteractions, purchases: Table, items: IdMap, notes: list[str]
) -> tuple[Sessions, pa.Array]:
    """Append each session's purchases to its views. Return the sessions and their ids by end time."""
    assert views.timestamps is not None
    session_count = len(views.session_ids)
    purchase_session = views.session_ids.index(purchases.get_ids("session_id"))
    has_session = purchase_session != UNKNOWN
    if not has_session.any():
        raise DataError(
            f"{purchases.name}: no purchase belongs to a session in {TRAIN_SESSIONS}. "
            "Use files of the same export."
        )
    if not has_session.all():
        first_location = purchases.format_row_location(int(np.argmin(has_session)))
        notes.append(
            f"purchases dropped for having no session: {(~has_session).sum():,} (first: {first_location})"
        )
    purchase_item = items.index(purchases.get_ids("item_id"))
    is_repeated = has_session & find_repeated_pairs(purchase_session, purchase_item)
    if is_repeated.any():
        notes.append(f"purchases dropped for repeating another row: {is_repeated.sum():,}")
    row_mask = has_session & ~is_repeated
    purchase_session, purchase_item = purchase_session[row_mask], purchase_item[row_mask]
    if no_purchase_count := int((np.bincount(purchase_session, minlength=session_count) == 0).sum()):
        notes.append(f"sessions with no purchase, used for their clicks only: {no_purchase_count:,}")

    end_time = np.zeros(session_count, np.int64)
    np.maximum.at(end_time, views.session_indices, views.timestamps)
    # A purchase follows all views, even if it is undated or dated by the day.
    purchase_time = end_time[purchase_session]
    if "date" in purchases.columns:
        purchase_time = np.maximum(purchase_time, read_dates(purchases, "date")[row_mask])
    np.maximum.at(end_time, purchase_session, purchase_time)
    order, session_ranks = np.argsort(end_time, kind="stable"), np.empty(session_count, np.int32)
    session_ranks[order] = np.arange(session_count)

    view_item = items.index(views.item_ids.ids)[views.item_indices]
    sessions = Sessions.from_events(
        session_count,
        session_ranks[np.concatenate([views.session_indices, purchase_session])],
        np.concatenate([view_item, purchase_item]),
        np.concatenate([views.timestamps, purchase_time]),
        np.repeat(np.array([VIEW, PURCHASE], np.uint8), [len(view_item), len(purchase_session)]),
    )
    return sessions, views.session_ids.ids.take(order)
