"""JSON Lines: one object on each line."""

from pathlib import Path

import pyarrow as pa
from pyarrow import json as arrow_json

from sessionrank.readers.formats.encoding import read_utf8
from sessionrank.readers.formats.headers import ExpectedColumns

_BLOCK_BYTES = 16 << 20  # also the limit on the size of a line


def read_json_lines(path: Path, expected_columns: ExpectedColumns) -> pa.Table:
    content = read_utf8(path)
    if not content or content.isspace():
        return pa.table({})
    try:
        return arrow_json.read_json(pa.BufferReader(content), arrow_json.ReadOptions(block_size=_BLOCK_BYTES))
    except pa.ArrowInvalid as error:
        cause = str(error).rstrip(".")
        if len(content) > _BLOCK_BYTES:  # Arrow counts rows from the start of the block
            cause = cause.partition(" in row ")[0]
        elif (parts := cause.rpartition(" in row "))[2].isdigit():
            cause = f"{parts[0].rstrip('.')} in row {int(parts[2]) + 1}"
        raise ValueError(f"{cause}. Write one JSON object on each line, with one type for each key") from None
