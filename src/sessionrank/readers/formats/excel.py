"""Spreadsheet workbooks."""

from itertools import zip_longest
from pathlib import Path

import pyarrow as pa

from sessionrank.readers.formats.headers import MAX_HEADER_ROW, ExpectedColumns, build_grid, score_headers
from sessionrank.readers.formats.roles import have_different_roles
from sessionrank.runtime.progress import log

_MAX_EXACT_INTEGER = 2**53


def read_excel(path: Path, expected_columns: ExpectedColumns) -> pa.Table:
    """Return a grid of the worksheet that names most `expected_columns`, and any with the same header."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            values = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in workbook.sheet_names
            }
    except CalamineError as error:
        raise ValueError(f"{error}. Save the workbook again, with no password") from None
    worksheets = {
        name: [list(map(_format_cell, row)) for row in rows] for name, rows in values.items() if rows
    }
    if not worksheets:
        return build_grid([])
    rows = [
        row for name in _select_worksheets(worksheets, expected_columns, path) for row in worksheets[name]
    ]
    return build_grid([pa.array(cells, pa.string()) for cells in zip_longest(*rows)])


def _select_worksheets(
    worksheets: dict[str, list[list[str]]], expected_columns: ExpectedColumns, path: Path
) -> list[str]:
    scores = {
        name: max(score_headers(rows[:MAX_HEADER_ROW], expected_columns)) for name, rows in worksheets.items()
    }
    selected = [name for name, score in scores.items() if score == max(scores.values())]
    if len({tuple(worksheets[name][0]) for name in selected}) > 1 or have_different_roles(selected):
        raise ValueError(
            f"the table could be in any of the worksheets {selected}. Save one as a separate file"
        )
    if skipped := [name for name in worksheets if name not in selected]:
        log.warning(f"Note: {path.name}: worksheets not read: {', '.join(skipped)}")
    return selected


def _format_cell(value: object) -> str:
    """A workbook stores every number as a float64. Exponent notation marks one that may be rounded."""
    if isinstance(value, float) and value.is_integer():
        return f"{value:.0f}" if abs(value) < _MAX_EXACT_INTEGER else f"{value:.16e}"
    return str(value)
