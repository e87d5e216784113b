"""The `check` report: what was read from DATA, and how it was interpreted."""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from sessionrank.data.dataset import Dataset
from sessionrank.data.ids import UNKNOWN
from sessionrank.data.sessions import PURCHASE
from sessionrank.data.split import split_by_time
from sessionrank.readers.source import DataDirectory, DataSource, EventCounts
from sessionrank.reports.text import format_fields


def format_data_summary(source: DataSource) -> str:
    """Return the report as text."""
    data = source.read_training_data()
    target = "each session's purchase" if data.task == "purchase" else "each next click"
    fields = {
        "layout": f"{source.layout}; the task is to predict {target}",
        **source.inferred_schema,
        **_describe_source(source),
        **_describe_contents(data),
        **_describe_defaults(data),
    }
    fields |= {f"test: {part}": _describe_test(source, part, data) for part in source.tests}
    required_paths = source.list_submission_inputs() if isinstance(source, DataDirectory) else []
    if missing := [path.name for path in required_paths if not path.exists()]:
        fields["to submit"] = "; ".join(f"{name} is missing" for name in missing)
    return "\n".join([format_fields(fields), *(f"Note: {note}" for note in data.notes)])


def summarize_data(source: DataSource) -> dict[str, Any]:
    """Return the report as a JSON object. Counts include held-out days, and exclude test parts."""
    data = source.read_training_data()
    counts = source.event_counts or EventCounts.from_sessions(data.sessions, data.has_timestamps, {})
    holdout = split_by_time(data)[1]
    return {
        "layout": source.layout,
        "task": data.task,
        "session_count": counts.session_count,
        "event_count": counts.event_count,
        "purchase_count": counts.purchase_count,
        "item_count": counts.item_count,
        "start_time": _format_timestamp(counts.start_time),
        "end_time": _format_timestamp(counts.end_time),
        "dropped_rows": dict(counts.dropped_rows) if source.event_counts else None,
        "catalogue_item_count": len(data.catalogue.items),
        "attribute_row_count": len(data.catalogue.feature_indices),
        "attribute_value_count": len(data.catalogue.feature_category),
        "kept_attribute_columns": list(source.kept_attribute_columns),
        "dropped_attribute_columns": dict(source.dropped_attribute_columns),
        "masks_viewed_items": not data.has_repeat_labels,
        "validation_label_count": 0 if holdout is None else len(holdout.labels),
        "test_session_counts": {part: len(test.session_ids) for part, test in source.tests.items()},
        "reading": dict(source.inferred_schema),
        "notes": list(data.notes),
    }


def _format_timestamp(milliseconds: int | None) -> str | None:
    if milliseconds is None:
        return None
    time = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=milliseconds)
    return time.isoformat(timespec="milliseconds" if time.microsecond else "seconds").replace("+00:00", "Z")


def _describe_source(source: DataSource) -> dict[str, str]:
    fields = {}
    if counts := source.event_counts:
        dropped = ", ".join(
            f"{reason.replace('_', ' ')}: {row_count:,}" for reason, row_count in counts.dropped_rows.items()
        )
        fields["rows"] = f"{counts.event_count:,} read" + (
            f", {sum(counts.dropped_rows.values()):,} dropped ({dropped})" if dropped else ""
        )
    if source.kept_attribute_columns or source.dropped_attribute_columns:
        reasons = source.dropped_attribute_columns.items()
        fields["attribute columns kept"] = ", ".join(source.kept_attribute_columns) or "none"
        fields["attribute columns dropped"] = (
            ", ".join(f"{name} ({reason})" for name, reason in reasons) or "none"
        )
    return fields


def _describe_contents(data: Dataset) -> dict[str, str]:
    sessions, catalogue = data.sessions, data.catalogue
    purchase_count = int((sessions.event_types == PURCHASE).sum())
    view_count = len(sessions.item_indices) - purchase_count
    is_trained = np.bincount(sessions.item_indices, minlength=len(catalogue.items)) > 0
    candidates = "all items"
    if data.candidates is not None:
        untrained_count = (~is_trained[data.candidates]).sum()
        candidates = f"{len(data.candidates):,}, of which {untrained_count:,} are not in training"
        candidates += "; interpreted as " + (
            "the test period's purchases" if data.has_purchase_list else "a stock list"
        )
    return {
        "training": f"{len(sessions):,} sessions, {view_count:,} views "
        f"({view_count / len(sessions):.2f} per session), {purchase_count:,} purchases",
        "period": data.format_period(sessions.timestamps),
        "items": f"{len(is_trained):,}, of which {is_trained.sum():,} are in training "
        f"and {(~catalogue.has_attributes).sum():,} have no attributes",
        "attributes": f"{len(catalogue.feature_indices):,} rows, {len(catalogue.categories):,} categories, "
        f"{len(catalogue.feature_category):,} category:value pairs",
        "candidates": candidates,
    }


def _describe_defaults(data: Dataset) -> dict[str, str]:
    train_data, holdout = split_by_time(data)
    validation, verb = f"none: too few {data.task}s", "buy" if data.task == "purchase" else "return to"
    if holdout is not None:
        held_out = data.sessions.slice(len(train_data.sessions))
        validation = f"{len(holdout.labels):,} {data.task}s of the last {len(held_out):,} sessions "
        validation += (
            f"({data.format_period(held_out.end_time)}), with {len(holdout.candidates):,} candidates"
        )
    return {
        "viewed items": f"may be recommended: visitors {verb} what they viewed"
        if data.has_repeat_labels
        else f"are masked: visitors do not {verb} what they viewed",
        "truncation": "on: training sessions are clearly longer than test sessions"
        if data.truncate_sessions
        else "off",
        "validation": validation,
    }


def _describe_test(source: DataSource, part: str, data: Dataset) -> str:
    test = source.tests[part]
    unknown_count = (data.catalogue.items.index(test.item_ids.ids) == UNKNOWN)[test.item_indices].sum()
    return (
        f"{len(test.session_ids):,} sessions, {len(test.item_indices):,} views "
        f"({unknown_count:,} outside the catalogue), {'labelled' if part in source.labels else 'no labels'}"
    )
