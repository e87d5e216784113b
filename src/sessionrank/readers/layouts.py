"""Detection of the layout of DATA."""

from __future__ import annotations

import os
from pathlib import Path

from sessionrank.errors import DataError
from sessionrank.readers import dressipi, srgnn
from sessionrank.readers.formats.directory import list_files
from sessionrank.readers.logs.log import EventLog
from sessionrank.readers.source import TEST_PARTS, DataSource
from sessionrank.readers.tables import Source

type Data = Source | DataSource

# Any one of these identifies a dataset directory, so that the error for an incomplete one names the file.
_DATASET_FILES = (
    dressipi.TRAIN_SESSIONS,
    dressipi.TRAIN_PURCHASES,
    dressipi.ITEM_FEATURES,
    dressipi.CANDIDATES,
    *(
        name.format(part=part)
        for name in (dressipi.TEST_SESSIONS, dressipi.TEST_PURCHASES)
        for part in TEST_PARTS
    ),
    srgnn.FULL_SESSIONS,
)


def open_data(data: Data) -> DataSource:
    """Return the reader for `data`. A directory with no file of a known layout is a log in parts."""
    if isinstance(data, DataSource):
        return data
    if not isinstance(data, str | os.PathLike):
        return EventLog(data)
    if not Path(data).exists():
        raise DataError(f"{data} is missing. Name an event log, or a Dressipi or SR-GNN directory.")
    if not Path(data).is_dir():
        return EventLog(data)
    directory = dressipi.DressipiDirectory(os.fspath(data))
    has_pickles = any(directory.get_path(name).exists() for name in (srgnn.TRAIN, srgnn.TEST))
    if has_pickles and not directory.get_path(dressipi.TRAIN_SESSIONS).exists():
        return srgnn.SRGNNDirectory(os.fspath(data))
    if any(directory.get_path(name).exists() for name in _DATASET_FILES) or not list_files(Path(data))[0]:
        return directory
    return EventLog(data)
