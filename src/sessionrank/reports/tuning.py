"""The outputs of a tuning study: a text summary, the tuned recipe and an HTML report."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from optuna.trial import TrialState

from sessionrank.config.search_space import Choice, Range
from sessionrank.reports import charts, formats
from sessionrank.studies.tuning.study import Tuning, format_trial_result

RECIPE_FILE = "tuned.toml"


def summarize_study(study: Tuning) -> list[str]:
    """Return the summary of `study` as paragraphs."""
    state_counts, start_trial = Counter(trial.state for trial in study.trials), study.trials[0]
    totals = (
        f"{len(study.trials)} trials in {study.seconds / 60:.1f} minutes: "
        f"{state_counts[TrialState.PRUNED]} pruned, {state_counts[TrialState.FAIL]} failed."
    )
    start_result, best_result = format_trial_result(start_trial), format_trial_result(study.best)
    if (confirmation := study.confirmation) is None:
        return [
            totals,
            f"No trial exceeded the start's validation MRR@100 of {start_result}. The recipe is unchanged.",
        ]
    if start_trial.value is not None:
        start_result = f"scored {start_result}."
    scores = f"Trial {study.best.number} is best on validation, at {best_result}. The start {start_result}"
    if confirmation.failure:
        conclusion = f"No gain could be measured on a second period. {confirmation.failure}"
    else:
        verdict = "confirmed" if confirmation.confirmed else "not confirmed"
        conclusion = f"Its gain is {verdict} on a second period: {confirmation.effect}."
    selection = "keeps the start's" if study.selected_params == study.start else "has that trial's"
    return [totals, scores, f"{conclusion} The recipe {selection} settings."]


def render_files(study: Tuning, data_name: str) -> dict[str, str]:
    """Return the text of each output of `study`, by file name."""
    summary, tuned_recipe = summarize_study(study), study.recipe.with_overrides(study.selected_params)
    toml = formats.format_toml(
        f"{study.recipe.name}, tuned on {data_name}. {summary[-1]}", tuned_recipe.to_dict()
    )
    completed_points, pruned_points = (
        [(trial.number, trial.values[0]) for trial in study.trials if trial.state == state and trial.values]
        for state in (TrialState.COMPLETE, TrialState.PRUNED)
    )

    def format_params(params: Mapping[str, Any]) -> list[str]:
        return [_format_value(params.get(key, study.start[key])) for key in study.space]

    domains = map(_format_domain, study.space.values())
    html = formats.render_html(
        "tuning.html",
        study=study,
        data_name=data_name,
        summary=summary,
        history=charts.plot_search_history(completed_points, pruned_points, "validation MRR@100"),
        importance=charts.plot_bars(study.importance, "importance (PED-ANOVA)") if study.importance else None,
        settings=zip(
            study.space, domains, format_params(study.start), format_params(study.best.params), strict=True
        ),
        trials=[(trial, format_trial_result(trial), format_params(trial.params)) for trial in study.trials],
        recipe=toml,
    )
    return {formats.REPORT: html, RECIPE_FILE: toml}


def _format_domain(domain: Range | Choice) -> str:
    if isinstance(domain, Choice):
        return ", ".join(map(_format_value, domain.values))
    return f"{_format_value(domain.low)} to {_format_value(domain.high)}{', log scale' * domain.log}"


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.3g}" if isinstance(value, float) else str(value)
