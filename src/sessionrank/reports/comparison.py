"""The outputs of a comparison: a text summary, a CSV table and an HTML report."""

from sessionrank.reports import charts, formats
from sessionrank.studies.comparison import Comparison, ComparisonRow

TABLE_FILE = "comparison.csv"
TABLE_HEADER_PREFIX = "data,recipe,metric,"

_DEFAULT_MAIN_METRIC = "MRR@20"


def format_study(study: Comparison) -> str:
    lines = []
    for data_name, rows in study.tables.items():
        width = max(len(row.recipe) for row in rows)
        lines.append(f"{data_name}, on {'the test set' if study.options.test else 'validation'}:")
        lines += [f"  {row.recipe:<{width}}  {_format_row(row, _get_main_metric(study))}" for row in rows]
    return "\n".join(lines)


def render_files(study: Comparison) -> dict[str, str]:
    table: list[list[object]] = [
        [*TABLE_HEADER_PREFIX.split(",")[:-1], "mean", "spread", "gain", "low", "high", "seconds", "failure"]
    ]
    plots, main_metric = {}, _get_main_metric(study)
    for data_name, rows in study.tables.items():
        for row in rows:
            for metric in study.options.get_metrics():
                gain = [getattr(row.gain.get(metric), key, None) for key in ("gain", "low", "high")]
                values = [row.mean.get(metric), row.seed_std.get(metric), *gain, row.seconds or None]
                rounded = [value and round(value, 6) for value in values]
                table.append([data_name, row.recipe, metric, *rounded, row.failure])
        if gains := [(row.recipe, row.gain[main_metric]) for row in rows if row.gain]:
            intervals = [(name, gain, ("inconclusive", "better", "worse")[gain.sign]) for name, gain in gains]
            plots[data_name] = charts.plot_intervals(intervals, f"{main_metric} delta to {rows[0].recipe}")
    html = formats.render_html(
        "comparison.html", study=study, metrics=list(study.options.get_metrics()), plots=plots
    )
    return {formats.REPORT: html, TABLE_FILE: formats.format_csv(table)}


def _get_main_metric(study: Comparison) -> str:
    titles = list(study.options.get_metrics())
    return _DEFAULT_MAIN_METRIC if _DEFAULT_MAIN_METRIC in titles else titles[0]


def _format_row(row: ComparisonRow, main_metric: str) -> str:
    if row.failure:
        return f"failed. {row.failure}"
    means = "  ".join(f"{metric} {mean:.4f}" for metric, mean in row.mean.items())
    gain = f"  {main_metric} gain {row.gain[main_metric]}" if row.gain else ""
    return f"{means}  {row.seconds:5.0f} s{gain}"
