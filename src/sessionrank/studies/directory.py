"""A study's directory: the manifest that identifies its recipe and data, and its finished jobs."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sessionrank.config.recipes import Recipe
from sessionrank.data.dataset import Dataset
from sessionrank.errors import ConfigError
from sessionrank.runtime.atomic import stage_directory
from sessionrank.runtime.filesystem import resolve_path
from sessionrank.runtime.hashing import compute_code_digest, compute_digest
from sessionrank.runtime.locking import OWNER_LOCK_FILE, LockHeldError, acquire_lock
from sessionrank.runtime.overwrite import check_directory_overwritable
from sessionrank.runtime.progress import log
from sessionrank.runtime.result_store import ResultStore

STUDY_FORMAT = 1
_MANIFEST_FILE, _JOBS_DIRECTORY = "study.json", "jobs"

StudyInputs = tuple[Recipe, Dataset] | None  # None for a comparison, whose job keys include both


@contextmanager
def open_study(directory: Path, study_type: str, inputs: StudyInputs = None) -> Iterator[ResultStore]:
    """Start or resume the study in `directory`, locked against other runs. Yield its job results."""
    manifest_path = directory / _MANIFEST_FILE
    check_directory_overwritable(
        directory, lambda entry: entry.name.startswith(".") or manifest_path.exists(), "a study's file"
    )
    resolve_path(directory).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(acquire_lock(directory / OWNER_LOCK_FILE, blocking=False))
        except LockHeldError:
            raise ConfigError(
                f"Another run has locked the study in {directory}. Wait for it to exit."
            ) from None
        if manifest_path.exists():
            _check_resumable(directory, study_type, inputs)
        else:
            _write_manifest(directory, study_type, inputs)
        yield ResultStore(directory / _JOBS_DIRECTORY)


def _write_manifest(directory: Path, study_type: str, inputs: StudyInputs) -> None:
    manifest: dict[str, Any] = {
        "sessionrank_study": STUDY_FORMAT,
        "kind": study_type,
        "code": compute_code_digest().hex(),
    }
    if inputs:
        manifest |= {"recipe": inputs[0].to_dict(), "data": compute_data_fingerprint(inputs[1])}
    with stage_directory(directory) as staging_directory:
        (staging_directory / _MANIFEST_FILE).write_text(json.dumps(manifest, indent=2))


def _check_resumable(directory: Path, study_type: str, inputs: StudyInputs) -> None:
    try:
        manifest = json.loads((directory / _MANIFEST_FILE).read_bytes())
        if manifest["sessionrank_study"] != STUDY_FORMAT:
            raise ConfigError(f"{directory} holds a study from a newer release. Upgrade sessionrank.")
        is_same_type, is_same_recipe, is_same_data = manifest["kind"] == study_type, True, True
        if inputs and is_same_type:
            saved_recipe = Recipe.parse("", manifest["recipe"])
            is_same_recipe = _serialize_recipe(saved_recipe) == _serialize_recipe(inputs[0])
            is_same_data = manifest["data"] == compute_data_fingerprint(inputs[1])
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise ConfigError(
            f"{directory / _MANIFEST_FILE} is damaged, or not a study manifest. Choose another directory."
        ) from None
    is_same_code = manifest.get("code") == compute_code_digest().hex()
    # Checked before the recipe, whose defaults depend on the parsed data.
    if not is_same_data and not is_same_code:
        raise ConfigError(_describe_changed_data(directory))
    for is_same, difference in (
        (is_same_type, "of another type"),
        (is_same_data, "on other data"),
        (is_same_recipe, "of another recipe or seed"),
    ):
        if not is_same:
            raise ConfigError(
                f"{directory} holds a study {difference}. Choose another directory, or delete that one."
            )
    if not is_same_code:
        log.warning(
            f"Note: another version of sessionrank or its libraries started the study in {directory}. "
            "If that changed the model, use a new directory"
        )


def _describe_changed_data(directory: Path) -> str:
    """The manifest has a digest of the parsed data, so either the reader or the files may have changed."""
    result_names = sorted(
        path.name for path in directory.glob("[!.]*") if path.suffix in (".html", ".csv", ".toml", ".db")
    )
    results = ", ".join([*result_names, _JOBS_DIRECTORY])
    return (
        f"The study in {directory} cannot be extended: another version of sessionrank started it, and the "
        "data now reads differently, so new results would not be comparable with the stored ones. "
        "Either this version reads the same files differently (`sessionrank check` shows how), or these "
        f"are other files. The study is unchanged, with its results in {results}. "
        "Use a new --out directory, or extend it with the version that started it."
    )


def _serialize_recipe(recipe: Recipe) -> str:
    """Unlike dict equality, comparing JSON text respects the order of stages."""
    return json.dumps(recipe.to_dict())


def compute_data_fingerprint(data: Dataset) -> str:
    events, catalogue = data.sessions, data.catalogue
    attributes = (
        catalogue.categories.ids,
        catalogue.offsets,
        catalogue.feature_indices,
        catalogue.feature_category,
    )
    task = data.truncate_sessions, not data.has_purchase_list
    return compute_digest(
        [events.offsets, events.item_indices, events.timestamps, events.event_types, attributes, task]
    ).hex()
