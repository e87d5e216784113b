"""Rendering HTML, CSV and TOML, with user-supplied text escaped."""

import csv
import io
import textwrap
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import tomli_w

from sessionrank.data.ids import escape_formulas
from sessionrank.reports.text import replace_unprintable

REPORT = "report.html"
REPORT_SIGNATURE = '<meta name="generator" content="sessionrank">'
_CHECKSUM_PREFIX = "\n# A study replaces this file only while it is unedited: "


def render_html(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("sessionrank.reports"), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template(template).render(**values)


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Render `rows` as CSV. Text that a spreadsheet would evaluate is escaped, so pass numbers as numbers."""
    table = [list(row) for row in rows]
    texts = list({cell for row in table for cell in row if isinstance(cell, str)})
    encodable = pa.array([text.encode(errors="replace") for text in texts], pa.string())  # lone surrogates
    escaped = dict(zip(texts, escape_formulas(encodable).to_pylist(), strict=True))
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [escaped[cell] if isinstance(cell, str) else cell for cell in row] for row in table
    )
    return output.getvalue()


def format_toml(comment: str, values: Mapping[str, Any]) -> str:
    heading = textwrap.fill(replace_unprintable(comment), 110, initial_indent="# ", subsequent_indent="# ")
    return _append_checksum(f"{heading}\n{tomli_w.dumps(_drop_none_values(values))}")


def is_unedited_toml(text: str) -> bool:
    return text == _append_checksum(text.rpartition(_CHECKSUM_PREFIX)[0])


def _append_checksum(text: str) -> str:
    return f"{text}{_CHECKSUM_PREFIX}{zlib.crc32(text.encode(errors='replace')):08x}\n"


def _drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null, and every optional setting defaults to None."""
    return {
        key: _drop_none_values(value) if isinstance(value, Mapping) else value
        for key, value in values.items()
        if value is not None
    }
