"""An event log as DATA: a file or a DataFrame with a row for each event."""

from __future__ import annotations

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset, Task
from sessionrank.data.examples import Examples
from sessionrank.data.ids import UNKNOWN, IdMap
from sessionrank.data.limits import compute_max_session_length, describe_long_sessions
from sessionrank.data.sessions import VIEW, Sessions
from sessionrank.data.split import MAX_HOLDOUT_SHARE, cap_session_examples
from sessionrank.data.time import format_day
from sessionrank.errors import DataError
from sessionrank.readers.interactions import RawInteractions
from sessionrank.readers.logs.attributes import Attributes
from sessionrank.readers.logs.event_types import CART
from sessionrank.readers.logs.events import Events
from sessionrank.readers.logs.funnel import collapse_funnels
from sessionrank.readers.logs.options import NONE, LogOptions, format_options
from sessionrank.readers.source import DataSource, EventCounts
from sessionrank.readers.submission import Labels
from sessionrank.readers.tables import Source, get_source_name

MIN_PURCHASE_EXAMPLES = 1000  # for the purchase task; with fewer, the click task trains a better model


class EventLog(DataSource):
    """An event log and the options for reading it. The source is read when a call uses it.

    Args:
        source: A file, a directory of parts, or a pandas, polars or Arrow frame with one row per event.
        attributes: An item table, as a path or a frame. The default is the columns of `source` that
            describe the item; "none" uses no attributes.
        **options: The `--read` options. Each is inferred by default.

            - `session`, `user`, `item`, `time`, `offset`, `order`, `event`: the column with that role, or
              "none" to ignore a column that would be inferred.
            - `columns`: all column names, for a file without a header.
            - `view`, `cart`, `purchase`, `skip`: the values of the event column with that meaning.
            - `task`: "purchase" or "click".
            - `gap`: the session timeout in minutes for a log without a session column (default 30).
            - `dates`: "day-first" or "month-first".
            - `time_unit`: "s", "ms", "us", "ns", "days" or "order", for numeric times.
            - `offset_unit`: "s" or "ms".
            - `ties`: "as-listed" or "reversed", the order of rows with equal timestamps.

    Raises:
        ConfigError: An option is unknown or has an invalid value.
        DataError: `source` is neither a path nor a frame.
    """

    inferred_schema: dict[str, str]
    layout = "event log"
    test_files = "a Dressipi or SR-GNN directory; a log is evaluated on its last days, in validation"

    def __init__(self, source: Source, /, attributes: Source | None = None, **options: Any) -> None:
        self.source, self.attributes, self.name = source, attributes, get_source_name(source)
        self.options = LogOptions.parse(options, "--read")
        self._previous_data: Dataset | None = None  # the training data of the model that reads this log

    def with_saved_schema(self, training_data: Dataset) -> EventLog:
        log = copy.copy(self)
        log._previous_data = training_data
        if self.options.task == "auto":
            log.options = self.options.model_copy(update={"task": training_data.task})
        return log

    def list_submission_inputs(self) -> list[Path]:
        raise DataError(
            f"{self.name} is an event log, and has no test sessions. Use `train`, then `predict`."
        )

    def read_training_data(self) -> Dataset:
        events = self._read_events(is_training=True)
        self.inferred_schema, notes = dict(events.metadata.descriptions), list(events.metadata.notes)
        session_ids, lengths = events.build_session_ids(), events.sessions.lengths
        max_length = compute_max_session_length(lengths)
        is_too_long, dropped_rows = lengths > max_length, dict(events.metadata.dropped_rows)
        if is_too_long.any():
            notes.append(describe_long_sessions(lengths, max_length, session_ids))
            dropped_rows["long_session"] = int(lengths[is_too_long].sum())
        events_read = (
            events.sessions.take(np.flatnonzero(~is_too_long)) if is_too_long.any() else events.sessions
        )
        self.event_counts = EventCounts.from_sessions(events_read, events.has_timestamps, dropped_rows)
        funnel_count = int((events_read.event_types == CART).sum())
        del events_read

        sessions = collapse_funnels(events.sessions)
        if funnel_count:
            self.inferred_schema["funnel"] = (
                f"{funnel_count:,} wishlist, cart or checkout rows; a purchase is predicted from the events "
                "before its item's first such row"
            )
        order = _sort_sessions(sessions, session_ids, events)
        order = order[~is_too_long[order]]
        sessions = sessions.take(order)
        sessions = sessions if events.has_timestamps else sessions.assign_synthetic_timestamps()
        task = self._select_task(sessions)

        # Items are numbered by first appearance, so that results do not depend on the ids' spelling.
        item_indices, item_order = pd.factorize(sessions.item_indices)
        sessions = replace(sessions, item_indices=item_indices.astype(np.int32))
        catalogue = self._build_catalogue(events, IdMap(events.items.ids.take(item_order)), notes)
        data = Dataset(
            replace(catalogue, id_type=events.metadata.id_types["item_id"]),
            _convert_for_task(sessions, task),
            session_ids.take(order),
            notes=notes,
            task=task,
            has_timestamps=events.has_timestamps,
            source_schema=events.schema | ({"attributes": NONE} if self._ignores_attributes() else {}),
        )
        return data.flag_timestamp_outliers()

    def read_prediction_input(self) -> RawInteractions:
        """Return the log's sessions or, if it has only users, each user's latest session."""
        events = self._read_events(is_training=False)
        latest_sessions = events.sessions.take(np.flatnonzero(np.diff(events.group_indices, append=-1)))
        timestamps = latest_sessions.timestamps if events.has_timestamps else None
        groups = IdMap.from_columns(events.groups.ids, events.metadata.skipped_groups)
        return RawInteractions(
            groups,
            latest_sessions.session_indices,
            events.items,
            latest_sessions.item_indices,
            timestamps,
            events.metadata.id_types,
        )

    def get_labelled_test(self) -> tuple[RawInteractions, Labels]:
        """Return the inputs and labels of the sessions that began after the model's training ended."""
        if not (training_data := self._previous_data):
            return super().get_labelled_test()
        events = self._read_events(is_training=True)
        if not (training_data.has_timestamps and events.has_timestamps):
            raise DataError(
                f"{self.name}: the model's training sessions can be excluded only if both this log and the "
                "training data have times. Use the model's validation metrics."
            )
        sessions, lengths = collapse_funnels(events.sessions), events.sessions.lengths
        is_new = sessions.start_time > training_data.end_time
        # Training sessions with outlier timestamps start after `end_time`.
        is_new &= ~np.isin(sessions.start_time, training_data.sessions.start_time)
        is_new &= lengths <= compute_max_session_length(lengths)
        sessions = _convert_for_task(sessions.take(np.flatnonzero(is_new)), training_data.task)
        examples = cap_session_examples(Examples.from_sessions(sessions, training_data.task))
        if not len(examples):
            raise DataError(
                f"{self.name} has no {training_data.task} to predict after the model's training, which "
                f"ended on {format_day(training_data.end_time)}. Use a later log."
            )
        inputs, example_ids = examples.build_session_batch().sessions, IdMap.from_count(len(examples))
        labels = pa.chunked_array([events.items.ids.take(examples.labels)])
        return (
            RawInteractions(
                example_ids, inputs.session_indices, events.items, inputs.item_indices, inputs.timestamps
            ),
            Labels(self.name, example_ids, np.arange(len(examples)), labels, examples.session_indices),
        )

    def _read_events(self, is_training: bool) -> Events:
        schema = self._previous_data.source_schema if self._previous_data else {}
        known_items = self._previous_data.catalogue.items if self._previous_data else None
        return Events.read(self.source, self.options, schema, is_training, known_items)

    def _select_task(self, sessions: Sessions) -> Task:
        purchase_count, task = sessions.count_purchases_after_view(), self.options.task
        self.inferred_schema["task"] = f"{task}, set by the task option"
        if task == "auto":
            task = "purchase" if purchase_count >= MIN_PURCHASE_EXAMPLES else "click"
            self.inferred_schema["task"] = (
                f"{task}: the purchase task needs {MIN_PURCHASE_EXAMPLES:,} purchases after a view; "
                f"found {purchase_count:,}"
            )
        if task == "purchase" and not purchase_count and not self._previous_data:
            raise DataError(
                f"{self.name}: no purchase follows a view. Use {format_options('task', 'click')}."
            )
        if sessions.lengths.max() < 2 and not self._previous_data:
            raise DataError(
                f"{self.name}: no session has two events, so there are no training examples. "
                f"Check its columns: {self.inferred_schema['columns']}."
            )
        return task

    def _ignores_attributes(self) -> bool:
        if self.attributes is None and self._previous_data:
            return self._previous_data.source_schema.get("attributes") == NONE
        return isinstance(self.attributes, str) and self.attributes.casefold() == NONE

    def _is_log_also_item_table(self) -> bool:
        log, table = self.source, self.attributes
        if isinstance(log, str | Path) and isinstance(table, str | Path):
            return Path(table).exists() and Path(table).samefile(log)
        return table is log or (isinstance(log, pd.DataFrame) and log.equals(table))

    def _build_catalogue(self, events: Events, items: IdMap, notes: list[str]) -> Catalogue:
        known = self._previous_data.catalogue if self._previous_data else None
        if self._ignores_attributes():
            return Catalogue.from_ids(items)
        if self.attributes is None or self._is_log_also_item_table():
            if (unused := events.metadata.unused_columns) is None:
                return Catalogue.from_ids(items)
            column_indices = unused.role_column_indices["item"], unused.role_column_indices.values()
            table = Attributes.from_log(
                unused.source_table, *column_indices, unused.is_purchase, items, known
            )
        else:
            names = events.metadata.column_names
            role_names = [names[role] for role in ("session", "user", "time", "event") if role in names]
            table = Attributes.read(self.attributes, items, names["item"], known, role_names)
            self._check_item_table(table, get_source_name(self.attributes), items, notes)
        self.kept_attribute_columns, self.dropped_attribute_columns = (
            table.kept_columns,
            table.dropped_columns,
        )
        if self.attributes is None and not table.kept_columns:
            return Catalogue.from_ids(items)
        self.inferred_schema["item table"] = table.description
        return table.build_catalogue(items)

    def _check_item_table(self, table: Attributes, name: str, items: IdMap, notes: list[str]) -> None:
        if (items.index(table.items.ids) == UNKNOWN).all() and not self._previous_data:
            raise DataError(
                f"{name} names no item of the log: it has ids such as '{table.items.ids[0]}', and the log "
                f"has '{items.ids[0]}'. Use files of the same export."
            )
        if unlisted_count := int((table.items.index(items.ids) == UNKNOWN).sum()):
            notes.append(f"items of the log that {name} does not list: {unlisted_count:,}")


def _convert_for_task(sessions: Sessions, task: Task) -> Sessions:
    """In the click task, a purchase is one more click."""
    return (
        sessions
        if task == "purchase"
        else replace(sessions, event_types=np.full_like(sessions.event_types, VIEW))
    )


def _sort_sessions(sessions: Sessions, session_ids: pa.Array, events: Events) -> np.ndarray:
    """Return the session indices, oldest first."""
    start_time, end_time = sessions.start_time, sessions.end_time
    if not events.has_timestamps and np.median(start_time) == start_time.min():  # a per-session counter
        return np.argsort(events.last_rows)
    keys = {"end": end_time, "start": start_time}
    # The validation split may fall within a large tie, where ordering by length would bias the holdout.
    if np.unique(end_time, return_counts=True)[1].max() > max(MAX_HOLDOUT_SHARE * len(sessions), 1):
        keys["row"] = events.last_rows
    keys |= {"length": sessions.lengths, "id_length": pc.binary_length(session_ids), "id": session_ids}
    return pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy().astype(np.int64)
