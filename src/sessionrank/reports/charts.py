"""Charts as SVG text, for inlining in HTML."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sessionrank.reports.text import replace_unprintable
from sessionrank.studies.effects import Effect

_STYLE: Any = {
    "svg.fonttype": "none",  # emit escaped text elements, not paths
    "svg.hashsalt": "",  # deterministic element ids
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_PRIMARY_COLOR = "#2b6cb0"
_VERDICT_COLORS = {
    "useful": _PRIMARY_COLOR,
    "inconclusive": "#8794a6",
    "harmful": "#c53030",
    "looks harmful": "#dd8a3c",
}
_VERDICT_COLORS |= {"better": _VERDICT_COLORS["useful"], "worse": _VERDICT_COLORS["harmful"]}
_MAX_LABEL_LENGTH = 40


@contextmanager
def _render_chart(svg: io.StringIO, height: float) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure((8, height), layout="constrained")
        yield figure.subplots()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


def _strip_xml_header(svg: io.StringIO) -> str:
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def plot_curves(lines: Mapping[str, Sequence[float]], x_start: int, x_label: str, y_label: str) -> str:
    """Plot one line per entry of `lines`, with x values that count up from `x_start`."""
    with _render_chart(svg := io.StringIO(), max(2.8, 0.22 * len(lines))) as axes:
        for index, values in enumerate(lines.values()):
            style = ("-", "--", ":")[index // 10 % 3]  # the color cycle has 10 entries
            axes.plot(
                range(x_start, x_start + len(values)), values, style, marker="o" if len(values) < 30 else ""
            )
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(lines) > 1:
            axes.legend(axes.lines, list(lines), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return _strip_xml_header(svg)


def plot_bars(fractions: Mapping[str, float], x_label: str) -> str:
    with _render_chart(svg := io.StringIO(), 0.6 + 0.2 * len(fractions)) as axes:
        axes.barh(list(fractions), list(fractions.values()), color=_PRIMARY_COLOR)
        axes.set(xlabel=x_label, ylim=(len(fractions) - 0.4, -0.6))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    return _strip_xml_header(svg)


def plot_intervals(rows: Sequence[tuple[str, Effect, str]], x_label: str) -> str:
    """Plot one confidence interval for each (label, effect, verdict) of `rows`, from top to bottom."""
    with _render_chart(svg := io.StringIO(), 1.2 + 0.16 * len(rows)) as axes:
        for verdict, color in _VERDICT_COLORS.items():
            if effects := {index: row[1] for index, row in enumerate(rows) if row[2] == verdict}:
                gains = [effect.gain for effect in effects.values()]
                margins = [effect.high - effect.gain for effect in effects.values()]
                axes.errorbar(
                    gains, list(effects), xerr=margins, fmt="o", markersize=3.5, color=color, label=verdict
                )
        axes.axvline(0, color="black", linewidth=0.7)
        axes.set_yticks(range(len(rows)), [_truncate_label(label) for label, _, _ in rows], fontsize=8)
        axes.set(xlabel=x_label, ylim=(len(rows), -1))
        axes.tick_params(top=True, labeltop=True)
        axes.grid(axis="x", color="#e2e8f0")
        if rows:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return _strip_xml_header(svg)


def plot_search_history(
    completed: Sequence[tuple[int, float]], pruned: Sequence[tuple[int, float]], y_label: str
) -> str:
    with _render_chart(svg := io.StringIO(), 3.2) as axes:
        numbers, scores = zip(*completed, strict=True)
        axes.plot(numbers, scores, "o", color=_PRIMARY_COLOR, label="completed")
        axes.step(numbers, list(accumulate(scores, max)), where="post", color="#c05621", label="running best")
        if pruned:
            axes.plot(*zip(*pruned, strict=True), "x", color="#8794a6", label="pruned")
        axes.set(xlabel="trial", ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return _strip_xml_header(svg)


def _truncate_label(label: str) -> str:
    """Truncate `label`, and replace control characters, which are invalid in SVG."""
    text = replace_unprintable(label)
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}…"
