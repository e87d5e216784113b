"""The run log, ledger.csv: one row per submission, which retains its scores after it is overwritten."""

from pathlib import Path

from sessionrank.readers.source import TEST_PARTS
from sessionrank.reports.formats import format_csv
from sessionrank.runtime.filesystem import is_stream
from sessionrank.workflows.run_record import RUN_LOG_FILE, Run

RUN_LOG_HEADER_PREFIX = "finished,recipe,seed,"


def append_run_record(directory: Path, run: Run) -> bytes:
    """Return the bytes of the run log in `directory`, unchanged, followed by a row for `run`."""
    row: dict[str, object] = {
        "finished": run.finished,
        "recipe": run.model.recipe.name,
        "seed": run.model.recipe.settings.seed,
        "settings": run.overrides,
        "data": run.data,
        "seconds": round(run.seconds, 1),
        "reused_trainings": run.reused_training_count,
    }
    parts = {part: run.results.get(part, {}) for part in TEST_PARTS}
    for name, summary in {"validation": run.model.validation or {}, **parts}.items():
        values = (summary["mrr@100"], *summary["intervals"]["mrr@100"]) if "mrr@100" in summary else ()
        for index, column in enumerate(("mrr@100", "low", "high")):
            row[f"{name}_{column}"] = f"{values[index]:.5f}" if values else ""
    path = directory / RUN_LOG_FILE
    content = path.read_bytes() if path.exists() and not is_stream(path) else b""
    if not content:
        content = format_csv([row.keys()]).encode()
    elif not content.endswith(b"\n"):
        content += b"\n"
    return content + format_csv([row.values()]).encode(errors="replace")
