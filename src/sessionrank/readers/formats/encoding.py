"""Decoding text files to UTF-8."""

import codecs
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from sessionrank.readers.formats.compression import read_decompressed
from sessionrank.runtime.progress import log

# An export has too little natural language to detect its code page, so only Windows-1252 is a candidate.
_ENCODINGS = ["utf_16", "utf_32", "cp1252"]
_BINARY_SAMPLE_BYTES = 1024
_MAX_NUL_COUNT = 8  # in that sample; a cell of a text file may hold an isolated NUL byte


def read_utf8(path: Path) -> bytes:
    """Return the decompressed text of `path` in UTF-8, with no byte order mark."""
    content = read_decompressed(path)
    if not _is_utf8(content):
        content = _transcode(content, path.name)
    if content.count(b"\0", 0, _BINARY_SAMPLE_BYTES) > _MAX_NUL_COUNT:
        raise ValueError("it holds binary data. Save it as CSV in UTF-8, or give it its format's suffix")
    return content.removeprefix(codecs.BOM_UTF8)


def _is_utf8(content: bytes) -> bool:
    """Validate without allocating a decoded copy."""
    offsets = pa.array([0, len(content)], pa.int64()).buffers()[1]
    with suppress(pa.ArrowInvalid):
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(content)).validate(full=True)
        return True
    return False


def _transcode(content: bytes, file_name: str) -> bytes:
    from charset_normalizer import from_bytes

    # threshold=1: ids and punctuation would otherwise be rejected as unnatural text.
    match = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise ValueError("its encoding is not UTF-8, UTF-16 or Windows-1252. Save it in UTF-8")
    if match.encoding == "cp1252":
        _validate_single_encoding(content)
        log.warning(f"Note: {file_name} is not valid UTF-8, and was decoded as Windows-1252")
    return match.output()


def _validate_single_encoding(content: bytes) -> None:
    """Reject text that is mostly UTF-8: as Windows-1252, each of its non-ASCII ids would change."""
    text = content.decode(errors="replace")
    non_ascii_count = len(text) - len(text.encode("ascii", errors="ignore"))
    if 2 * text.count("\ufffd") <= non_ascii_count:
        line_number = text.count("\n", 0, text.index("\ufffd")) + 1
        raise ValueError(f"line {line_number} is not valid UTF-8, unlike other lines. Save it all in UTF-8")
