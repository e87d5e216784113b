"""Digests of values and of the package's code, for cache keys."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel


def compute_digest(value: Any) -> bytes:
    """Return the SHA-256 of nested arrays, dataclasses, sequences, settings and JSON values.

    Saved studies name their jobs by this digest, so its encoding must not change.
    """
    return hashlib.sha256(b"".join(hashlib.sha256(chunk).digest() for chunk in _iter_chunks(value))).digest()


@cache
def compute_code_digest() -> bytes:
    """Return a digest of the package's source, and of the library versions that affect training."""
    versions = (version(name).partition("+")[0] for name in ("torch", "numpy", "numba", "lightgbm"))
    digest = hashlib.sha256(" ".join(versions).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def _iter_chunks(value: Any) -> Iterator[bytes | memoryview]:
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).data
    elif is_dataclass(value):
        yield from _iter_chunks([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, list | tuple):
        yield b"%d" % len(value)
        for element in value:
            yield from _iter_chunks(element)
    elif isinstance(value, BaseModel):
        yield value.model_dump_json().encode()
    else:
        yield json.dumps(value, default=lambda column: column.to_pylist()).encode()
