"""Checking and writing the output files of submissions and studies."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sessionrank.inference.model_directory import check_model_directory
from sessionrank.readers.source import TEST_PARTS
from sessionrank.readers.submission import HEADER
from sessionrank.readers.writers import check_table_format, read_header_line
from sessionrank.reports import formats
from sessionrank.reports.run_log import RUN_LOG_HEADER_PREFIX
from sessionrank.runtime.atomic import stage_file
from sessionrank.runtime.overwrite import (
    PathPredicate,
    check_file_overwritable,
    check_not_input,
    match_prefix,
    read_head,
)
from sessionrank.runtime.progress import log
from sessionrank.workflows.run_record import RUN_LOG_FILE


def check_submission_directory(directory: Path) -> None:
    """Raise `InputError` if `submit` would replace or extend a file in `directory` that it did not write."""
    check_model_directory(directory / "model")
    check_file_overwritable(
        directory / RUN_LOG_FILE, match_prefix(RUN_LOG_HEADER_PREFIX), "a sessionrank ledger"
    )
    check_file_overwritable(directory / formats.REPORT, _is_report, "a sessionrank report")
    for part in TEST_PARTS:
        _check_submission_file(directory / f"{part}.csv")


@contextmanager
def stage_submission_file(path: Path, *input_paths: Path | None) -> Iterator[Path]:
    """Yield a temporary path that replaces the submission file `path`, which must not be an input."""
    check_table_format(path)
    check_not_input(path, filter(None, input_paths))
    _check_submission_file(path)
    with stage_file(path, lambda: _check_submission_file(path)) as temporary_path:
        yield temporary_path


def check_study_outputs(paths: Iterable[Path]) -> None:
    """Raise `InputError` if one of `paths` exists and is not an unedited output of a study."""
    from sessionrank.reports.ablation import EFFECTS_HEADER_PREFIX
    from sessionrank.reports.comparison import TABLE_HEADER_PREFIX

    predicate_by_suffix: dict[str, PathPredicate] = {
        ".toml": lambda path: formats.is_unedited_toml(path.read_text("utf-8", "replace")),
        ".csv": match_prefix(EFFECTS_HEADER_PREFIX, TABLE_HEADER_PREFIX),
        ".html": _is_report,
        ".svg": lambda path: b"<svg" in read_head(path),
    }
    for path in paths:
        is_study_output = predicate_by_suffix.get(path.suffix, lambda _: False)
        check_file_overwritable(path, is_study_output, "an unedited study output")


def write_study_outputs(targets: Mapping[Path, str], files: Mapping[str, str]) -> None:
    """Write the text `files[name]` to each `path: name` of `targets`."""
    check_study_outputs(targets)  # a file may have appeared while the study ran
    for path, name in targets.items():
        if name in files:
            with stage_file(path) as temporary_path:
                temporary_path.write_text(files[name], encoding="utf-8", errors="replace", newline="")
        elif path.exists():
            log.warning(f"Note: {path} is from an earlier run. It is kept because a recipe may refer to it")


def _check_submission_file(path: Path) -> None:
    check_file_overwritable(path, lambda file: read_header_line(file) == HEADER, "a submission file")


def _is_report(path: Path) -> bool:
    return formats.REPORT_SIGNATURE.encode() in read_head(path)
