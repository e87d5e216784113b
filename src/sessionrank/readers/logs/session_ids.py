"""Session ids that several visitors share."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.ids import IdMap
from sessionrank.data.time import MINUTE
from sessionrank.errors import DataError
from sessionrank.readers.logs.options import NONE, LogOptions, format_options
from sessionrank.readers.logs.times import Times
from sessionrank.readers.tables import SourceTable, Table

_DEVICE_COLUMNS = ["user pseudo id", "device id"]  # unlike a user id, these do not change at a login
_ANONYMOUS_IDS = pa.array(["", "NA", "N/A", "None", "nan", "null", "NULL", "\\N", "(not set)", "0", "-1"])
_MAX_MEDIAN_USERS = 2  # per session, as around a login; with more, each user's sessions are numbered from 1
_MAX_LOGIN_SWITCHES = 2  # changes of user id within a session: a login and a logout


def read_session_ids(
    source_table: SourceTable,
    table: Table,
    columns: Mapping[str, int],
    times: Times,
    options: LogOptions,
    is_training: bool,
) -> pa.ChunkedArray:
    """Return each row's session id, prefixed by the visitor's id where it is not unique without it."""
    ids = table.get_ids("session")
    device_columns = source_table.find_columns(_DEVICE_COLUMNS[:1])
    if device_columns and columns["session"] in source_table.find_columns(["ga session id"]):
        # GA4's session id is the Unix second of the session's start.
        return pc.binary_join_element_wise(
            source_table.get_text(device_columns[0]).filter(table.row_mask), ids, "."
        )
    device_columns = (
        [] if (options.user or "").casefold() == NONE else source_table.find_columns(_DEVICE_COLUMNS)
    )
    if not device_columns and "user" not in columns:
        return ids
    visitor_ids = source_table.get_text(device_columns[0] if device_columns else columns["user"]).filter(
        table.row_mask
    )
    session_map, session_indices = IdMap.encode(ids)
    visitor_map, visitor_indices = IdMap.encode(visitor_ids)
    is_identified = ~pc.is_in(visitor_map.ids, _ANONYMOUS_IDS).to_numpy(zero_copy_only=False)[visitor_indices]

    # Only rows of sessions with several identified visitors need the slower grouping below.
    any_visitor = np.zeros(len(session_map), visitor_indices.dtype)
    any_visitor[session_indices[is_identified]] = visitor_indices[is_identified]
    is_shared = np.zeros(len(session_map), bool)
    is_shared[session_indices[is_identified & (visitor_indices != any_visitor[session_indices])]] = True
    if not len(rows := np.flatnonzero(is_shared[session_indices] & is_identified)):
        return ids
    if not device_columns:
        events = pd.DataFrame(
            {"session": session_indices[rows], "user": visitor_indices[rows], "time": times.values[rows]}
        )
        if is_training:
            _check_users_per_session(source_table, columns, events, len(ids))
        rows = rows[np.isin(session_indices[rows], _find_concurrent_sessions(events, times))]
    is_prefixed = np.zeros(len(ids), bool)
    is_prefixed[rows] = True
    return pc.if_else(is_prefixed, pc.binary_join_element_wise(visitor_ids, ids, "."), ids)


def _check_users_per_session(
    source_table: SourceTable, columns: Mapping[str, int], events: pd.DataFrame, row_count: int
) -> None:
    user_counts = np.ones(row_count, np.int32)
    user_counts[: len(events)] = events.groupby("session")["user"].transform("nunique")
    if (median := np.median(user_counts)) > _MAX_MEDIAN_USERS:
        raise DataError(
            f"{source_table.name}: a value of '{source_table.header[columns['session']]}' has a median "
            f"of {median:,.0f} users, so it is likely a per-user session counter. "
            f"Add {format_options('session', NONE)} to split sessions by time, "
            f"or {format_options('user', NONE)} to keep them as they are."
        )


def _find_concurrent_sessions(events: pd.DataFrame, times: Times) -> np.ndarray:
    """Return the sessions whose users alternate or start in the same second, which no login explains."""
    if not times.has_timestamps or not (times.values % MINUTE).any():
        return np.empty(0, np.int32)
    events = events.sort_values(["session", "time", "user"])
    is_switch = (events["user"].diff() != 0) & (events["session"].diff() == 0)
    switch_counts = is_switch.groupby(events["session"]).sum()
    spans = events.groupby(["session", "user"])["time"].agg(["min", "max"]).reset_index()
    # A login can share its second with the guest's only event, so both users must also continue after it.
    spans = spans[spans["max"] > spans["min"]].assign(second=lambda spans: spans["min"] // 1000)
    simultaneous = spans["session"][spans.duplicated(["session", "second"])]
    return np.union1d(switch_counts.index[switch_counts > _MAX_LOGIN_SWITCHES], simultaneous)
