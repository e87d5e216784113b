"""A saved model: a directory of JSON and safetensors. Reading one never runs code."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from sessionrank.errors import ConfigError, ModelFormatError
from sessionrank.runtime.atomic import stage_directory
from sessionrank.runtime.filesystem import resolve_path
from sessionrank.runtime.locking import lock_directory
from sessionrank.runtime.overwrite import check_directory_overwritable, read_head
from sessionrank.runtime.staging import recover_directory

FORMAT = 4
_OLDEST_READABLE_FORMAT = 3
_MANIFEST, _IDS, _ARRAYS = "model.json", "ids.json", "arrays.safetensors"
# One file with its signature near the start identifies a model whose other files are damaged or missing.
_SIGNATURES = {_MANIFEST: b'"sessionrank_format"', _ARRAYS: b'"data/catalogue/offsets"'}
_SIGNATURE_BYTE_COUNT = 2**20


@dataclass(frozen=True)
class ModelArchive:
    metadata: dict[str, Any]
    ids: dict[str, list[str]]
    arrays: dict[str, np.ndarray]


def check_model_directory(directory: Path) -> None:
    """Raise `ConfigError` if `directory`, which saving replaces entirely, holds anything but a model."""
    parent = resolve_path(directory).parent
    with lock_directory(parent):
        if not directory.exists():
            recover_directory(parent)
        elif directory.samefile(Path.cwd()):
            raise ConfigError(
                "Saving a model replaces its directory, so that cannot be the working directory. "
                "Choose another directory."
            )
        is_model = _has_model_signature(directory)

        def is_model_file(path: Path) -> bool:
            has_model_name = path.name in (_MANIFEST, _IDS, _ARRAYS)
            return has_model_name and path.is_file() and (is_model or path.stat().st_size == 0)

        check_directory_overwritable(directory, is_model_file, "part of a model and would be lost")


def _has_model_signature(directory: Path) -> bool:
    return any(
        (directory / name).is_file() and signature in read_head(directory / name, _SIGNATURE_BYTE_COUNT)
        for name, signature in _SIGNATURES.items()
    )


def write_archive(directory: Path, archive: ModelArchive) -> None:
    """Save `archive` as `directory`, atomically replacing an earlier model."""
    check_model_directory(directory)
    directory = resolve_path(directory)
    files = {
        _IDS: json.dumps(archive.ids).encode(),
        _ARRAYS: safetensors.numpy.save(
            {key: np.ascontiguousarray(array) for key, array in archive.arrays.items()}
        ),
    }
    digests = {name: _compute_digest(content) for name, content in files.items()}
    metadata = {"sessionrank_format": FORMAT, **archive.metadata}
    manifest = {**metadata, "sha256": {**digests, _MANIFEST: _compute_digest(json.dumps(metadata).encode())}}
    files[_MANIFEST] = json.dumps(manifest, indent=2).encode()
    with stage_directory(directory.parent, lambda _: check_model_directory(directory)) as staging_directory:
        (staging_directory / directory.name).mkdir()
        for name, content in files.items():
            (staging_directory / directory.name / name).write_bytes(content)


def read_archive(directory: Path) -> ModelArchive:
    """Load the model in `directory`, verifying its format and checksums."""
    parent = resolve_path(directory).parent
    with lock_directory(parent):  # so that no run replaces it between two files
        if not directory.exists():
            recover_directory(parent)
        return _read_verified_archive(directory)


def _read_verified_archive(directory: Path) -> ModelArchive:
    manifest = _read_manifest(directory)
    if not manifest:
        raise ModelFormatError(f"{directory} is not a saved model: {_MANIFEST} is missing or damaged.")
    if (version := manifest["sessionrank_format"]) not in range(_OLDEST_READABLE_FORMAT, FORMAT + 1):
        remedy = "Train the model again." if version in range(FORMAT) else "Upgrade sessionrank."
        raise ModelFormatError(
            f"{directory} has model format {version}, and this release reads formats "
            f"{_OLDEST_READABLE_FORMAT} to {FORMAT}. {remedy}"
        )

    digests = manifest.pop("sha256", {})
    files = {
        name: (directory / name).read_bytes() if (directory / name).is_file() else b""
        for name in (_IDS, _ARRAYS)
    }
    for name, content in {_MANIFEST: json.dumps(manifest).encode(), **files}.items():
        if _compute_digest(content) != digests.get(name):
            raise ModelFormatError(
                f"{directory / name} is missing, truncated or altered. Copy or train the model again."
            )
    return ModelArchive(manifest, json.loads(files[_IDS]), safetensors.numpy.load(files[_ARRAYS]))


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_manifest(directory: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((directory / _MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) and "sessionrank_format" in manifest else None
