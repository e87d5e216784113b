"""Ids are opaque text: `normalize_ids` gives each one spelling, and `IdMap` maps it to an index."""

from __future__ import annotations

import re
import unicodedata
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.errors import DataError

UNKNOWN = -1
TEXT = "str"

_INTEGRAL_FLOAT = re.compile(r"-?[0-9]+\.0")
_SHORT_FLOAT_PATTERN = r"^-?[0-9]{1,15}\.0$"  # always exact, so Arrow converts these in bulk
_ROUNDED_FLOAT = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+[0-9]+")
_FLOAT64_EXACT_LIMIT = 2**53
# A formula after any number of apostrophes, so that escaping is reversible for ids that look escaped.
_FORMULA_PATTERN = r"^'*(\s*[=@+-]|[\t\r])"
_NON_FORMULA_PATTERN = r"^'*([+-][\w.]*|-[\w-]*[A-Za-z_][\w-]*)$"  # a signed number or a URL-safe token


@dataclass(frozen=True)
class IdMap:
    ids: pa.Array  # distinct strings; an id maps to its index in this array

    @classmethod
    def from_columns(cls, *columns: pa.ChunkedArray | pa.Array) -> IdMap:
        """Map the columns' distinct ids in order of first appearance."""
        return cls(pc.unique(pa.chunked_array([pc.unique(column) for column in columns], pa.string())))

    @classmethod
    def from_count(cls, id_count: int) -> IdMap:
        """Map the ids "1" to `id_count`."""
        return cls(pa.array(np.arange(1, id_count + 1)).cast(pa.string()))

    @classmethod
    def encode(cls, column: pa.ChunkedArray) -> tuple[IdMap, np.ndarray]:
        """Return the results of `from_columns` and `index` in one pass."""
        encoded = column.dictionary_encode().combine_chunks()
        return cls(encoded.dictionary), encoded.indices.to_numpy()

    def __len__(self) -> int:
        return len(self.ids)

    def index(self, column: pa.ChunkedArray | pa.Array) -> np.ndarray:
        """Return each id's index, or UNKNOWN. Spellings must match exactly."""
        return np.array(pc.index_in(column, self.ids).fill_null(UNKNOWN))

    def match(self, column: pa.ChunkedArray | pa.Array) -> np.ndarray:
        """Like `index`, but also find ids that an earlier release stored without normalizing them."""
        indices = self.index(column)
        if (indices == UNKNOWN).any() and self._aliases:
            aliases = IdMap(pa.array(self._aliases.keys(), pa.string()))
            targets = np.array([*self._aliases.values(), UNKNOWN], indices.dtype)
            indices = np.where(indices == UNKNOWN, targets[aliases.index(column)], indices)
        return indices

    def respell(self, ids: pa.Array) -> pa.Array:
        """Return `ids` with each one that `match` finds in this map's spelling."""
        indices = self.match(ids)
        return pc.coalesce(self.ids.take(pa.array(indices, mask=indices == UNKNOWN)), ids)

    def lookup(self, ids: Iterable[object]) -> np.ndarray:
        """Return the index of each id in a list, array, tensor or column, or UNKNOWN.

        The run time is independent of the map's size. Raises DataError for a value that cannot be an id.
        """
        indices = self._indices
        texts = [value if type(value) is str else format_id(value) for value in _list_values(ids)]
        return np.array(
            [indices[text] if text in indices else self._find_index(text) for text in texts], np.int32
        )

    def sorted(self) -> IdMap:
        """Sort by length and then by text, which puts numbers in their natural order."""
        keys = pa.table({"length": pc.binary_length(self.ids), "text": self.ids})
        return IdMap(self.ids.take(pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")])))

    def _find_index(self, text: str) -> int:
        if (text := text.strip()) in self._indices:
            return self._indices[text]
        if error_message := _describe_rounding(text):
            raise DataError(error_message)
        text = _normalize_text(text)
        index = self._indices.get(text, self._aliases.get(text, UNKNOWN))
        if index == UNKNOWN and text.startswith("'"):  # copied from a CSV output file with escaped formulas
            return self._indices.get(unescape_formulas(pa.array([text]))[0].as_py(), UNKNOWN)
        return index

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {text: index for index, text in enumerate(self.ids.to_pylist())}

    @cached_property
    def _aliases(self) -> dict[str, int]:
        """Map the normalized form of each id that is stored in another form to its index."""
        indices = np.flatnonzero(_flag_irregular(self.ids))
        pairs = zip(self.ids.take(indices).to_pylist(), indices.tolist(), strict=True)
        return {normalized: index for text, index in pairs if (normalized := _normalize_text(text)) != text}


def normalize_ids(
    values: pa.ChunkedArray,
    format_row_location: Callable[[int], str],
    *,
    is_escaped: bool = True,
    known: IdMap | None = None,
) -> pa.ChunkedArray:
    """Return ids as text in Unicode NFC, with `12.0` as `12`. Letter case and leading zeros are kept.

    `values` is trimmed text. `is_escaped` undoes `escape_formulas`, for CSV files. An id in `known` keeps
    its spelling, since models of earlier releases may hold both `12` and `12.0`.
    """
    if not any(map(_has_irregular_bytes, values.cast(pa.string()).chunks)):
        return values
    spellings, spelling_indices = IdMap.encode(values)
    unescaped = unescape_formulas(spellings.ids) if is_escaped else spellings.ids
    is_short_float = pc.match_substring_regex(unescaped, _SHORT_FLOAT_PATTERN)
    ids = pc.if_else(is_short_float, pc.utf8_slice_codeunits(unescaped, 0, -2), unescaped)
    is_irregular = _flag_irregular(ids)
    if known is not None:
        is_irregular &= known.index(unescaped) == UNKNOWN
    texts = ids.filter(is_irregular).to_pylist()
    for index, text in zip(np.flatnonzero(is_irregular), texts, strict=True):
        if error_message := _describe_rounding(text):
            raise DataError(
                f"{format_row_location(int(np.argmax(spelling_indices == index)))}: {error_message}"
            )
    ids = pc.replace_with_mask(
        ids, pa.array(is_irregular), pa.array(map(_normalize_text, texts), pa.string())
    )
    if known is not None:
        ids = pc.if_else(pc.is_in(unescaped, known.ids), unescaped, ids)
    return values if ids.equals(spellings.ids) else pa.chunked_array([ids.take(spelling_indices)])


def format_id(value: object) -> str:
    """Format `value` as a CSV file would. Raises DataError if it cannot be an id."""
    if isinstance(value, str):
        return str.strip(value)
    if isinstance(value, int | Integral | Decimal | uuid.UUID) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float | np.floating) and np.isfinite(value):
        if abs(float(value)) >= 2.0 ** (np.finfo(type(value)).nmant + 1):
            raise DataError(_format_rounding_error(str(value)))
        return f"{value:.0f}" if float(value).is_integer() else str(value)
    if isinstance(value, bytes):
        return format_bytes(value)
    if isinstance(value, pa.Scalar):
        return format_id(value.as_py())
    if getattr(value, "ndim", None) == 0 and hasattr(value, "reshape") and not isinstance(value, np.generic):
        return format_id(_list_values(value.reshape(1))[0])  # an element of a tensor
    raise DataError(
        f"An id must be a string or a number, not {value!r:.60} ({type(value).__name__}). "
        "Pass a flat list of ids without missing values."
    )


def format_bytes(value: bytes) -> str:
    """Return printable UTF-8 as it is, 16 other bytes as a UUID, and anything else in hexadecimal."""
    with suppress(UnicodeDecodeError):
        if (text := value.decode()).isprintable():
            return text
    return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()


def escape_formulas(values: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    return pc.if_else(_flag_formulas(values), pc.utf8_replace_slice(values, 0, 0, "'"), values)


def unescape_formulas(values: pa.Array) -> pa.Array:
    """Invert `escape_formulas`."""
    if not pc.any(is_quoted := pc.starts_with(values, "'")).as_py():
        return values
    return pc.if_else(pc.and_(is_quoted, _flag_formulas(values)), pc.utf8_slice_codeunits(values, 1), values)


def select_id_type(ids: pa.Array, id_type: str) -> str:
    """Return the integer type `id_type` if it holds all `ids` exactly, else TEXT."""
    if id_type != TEXT:
        text = ids.to_pandas()
        with suppress(ValueError, OverflowError, TypeError):
            if (text.astype(id_type).astype(str) == text).all():
                return id_type
    return TEXT


def find_repeated_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Mask each row whose pair of indices also occurs in an earlier row. `second` is never UNKNOWN."""
    pairs = first.astype(np.int64) * (int(second.max()) + 1) + second
    is_repeated = np.zeros(len(pairs), bool)
    if (np.diff(np.sort(pairs)) == 0).any():  # a plain sort suffices for a typical file, which has none
        is_repeated[:] = True
        is_repeated[np.unique(pairs, return_index=True)[1]] = False
    return is_repeated


def _normalize_text(text: str) -> str:
    return text[:-2] if _INTEGRAL_FLOAT.fullmatch(text) else unicodedata.normalize("NFC", text)


def _describe_rounding(text: str) -> str:
    """Return an error message if `text` spells a float that has lost digits, else ""."""
    is_inexact = _INTEGRAL_FLOAT.fullmatch(text) and abs(float(text)) >= _FLOAT64_EXACT_LIMIT
    return _format_rounding_error(text) if is_inexact or _ROUNDED_FLOAT.fullmatch(text) else ""


def _format_rounding_error(text: str) -> str:
    return (
        f"the id {text} has been rounded as a floating-point number, so distinct ids may have merged. "
        "Export or read the column as text or integers."
    )


def _has_irregular_bytes(chunk: pa.Array) -> bool:
    """Scan the raw bytes for `'`, `+`, `.` and non-ASCII, so that plain ids cost no per-row work."""
    if not len(chunk):
        return False
    _, offsets, data = chunk.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
    content = data[start:stop].to_pybytes() if stop > start else b""
    if not content.isascii() or b"'" in content or b"+" in content:
        return True
    return b"." in content and bool(pc.any(pc.ends_with(chunk, ".0")).as_py())


def _flag_irregular(ids: pa.Array) -> np.ndarray:
    """Mask a superset of the ids that normalization changes or rejects."""
    is_float = pc.or_(pc.ends_with(ids, ".0"), pc.match_substring(ids, "+"))
    return np.array(pc.or_(is_float, pc.invert(pc.string_is_ascii(ids))).fill_null(False))


def _flag_formulas(values: pa.Array) -> pa.Array:
    is_non_formula = pc.match_substring_regex(values, _NON_FORMULA_PATTERN)
    return pc.and_not(pc.match_substring_regex(values, _FORMULA_PATTERN), is_non_formula)


def _list_values(ids: Any) -> list[Any] | tuple[Any, ...]:
    """Unpack a one-dimensional container. Floats keep their width, which decides whether they are exact."""
    if isinstance(ids, list | tuple):
        return ids
    is_flat = len(getattr(ids, "shape", [0])) == 1
    if isinstance(ids, str | bytes | bytearray | Mapping) or not isinstance(ids, Iterable) or not is_flat:
        shape = f" of shape {tuple(ids.shape)}" if hasattr(ids, "shape") else ""
        raise DataError(f"Expected a flat list of ids, not a {type(ids).__name__}{shape}.")
    method = next((name for name in ("to_pylist", "tolist", "to_list") if hasattr(ids, name)), None)
    values = getattr(ids, method)() if method else list(ids)
    if method and values and isinstance(values[0], float):
        dtype = str(ids.dtype if hasattr(ids, "dtype") else getattr(ids, "type", "")).lower()
        if "bfloat16" in dtype:
            raise DataError("bfloat16 cannot hold ids exactly. Pass them as integers or strings.")
        if "float16" in dtype or "half" in dtype:
            return list(np.array(values, np.float16))
        if "float32" in dtype or dtype in ("float", "float[pyarrow]"):
            return list(np.array(values, np.float32))
    return values
