"""Decompression, selected by a file's last suffix."""

from pathlib import Path

import pyarrow as pa

_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that precedes any compression suffix."""
    return (Path(path.stem) if path.suffix.casefold() in _CODECS else path).suffix.casefold()


def read_decompressed(path: Path) -> bytes:
    """Return the content of `path`. A failed checksum or a truncated stream raises OSError."""
    if not (codec := _CODECS.get(path.suffix.casefold())):
        return path.read_bytes()
    with path.open("rb") as file, pa.input_stream(file, compression=codec) as stream:
        return stream.read()
