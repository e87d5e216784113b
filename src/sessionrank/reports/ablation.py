"""The outputs of an ablation: a text summary, a CSV table, a plot, an HTML report and a feature set."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from sessionrank.reports import charts, formats
from sessionrank.studies.ablation.study import Ablation
from sessionrank.studies.ablation.variants import Variant
from sessionrank.studies.effects import Effect

EFFECTS_FILE, PLOT_FILE, FEATURE_SET_FILE = "effects.csv", "effects.svg", "features.toml"
EFFECTS_HEADER_PREFIX = "kind,name,verdict,gain,"

_MAX_LISTED_NAMES = 12
_COLUMNS = (
    *("kind", "name", "verdict", "gain", "low", "high", "training"),
    *("values", "item_coverage", "event_coverage", "failure"),
)


def summarize_study(study: Ablation) -> list[str]:
    """Return the summary of `study` as sentences."""
    effects, failures, sentences = study.results.effects, study.results.failures, []
    if effects and all(np.isclose(effect.high, effect.low) for effect in effects.values()):
        return [
            f"No variant changed any rank: {study.recipe.name} does not use these features. Use a network."
        ]
    for variant_type, singular, plural in (
        ("category", "category", "categories"),
        ("derived", "derived feature", "derived features"),
    ):
        if variants := [variant for variant in effects if _get_variant_type(variant) == variant_type]:
            sentences.append(
                _summarize_verdicts({variant: effects[variant] for variant in variants}, singular, plural)
            )
    if margins := [(effect.high - effect.low) / 2 for effect in effects.values() if not effect.sign]:
        sentences.append(
            f"Inconclusive effects on MRR@100 have a median margin of error of {np.median(margins):.4f} "
            f"and a maximum of {max(margins):.4f}."
        )
    if failures:
        sentences.append(f"Failed variants: {_format_names(list(map(str, failures)))}.")
    return [*sentences, _format_conclusion(study)]


def render_files(study: Ablation, data_name: str) -> dict[str, str]:
    """Return the text of each output of `study`, by file name."""
    effects = dict(sorted(study.results.effects.items(), key=lambda entry: entry[1].gain))
    training_mode = "quick" if study.is_quick else "full"
    rows = [_build_row(study, variant, effect, training_mode) for variant, effect in effects.items()]
    rows += [
        _build_row(study, variant, None, "") | {"failure": failure}
        for variant, failure in study.results.failures.items()
    ]
    retrained_effects = study.retrained_results.effects if study.retrained_results else {}
    retrained_rows = [
        _build_row(study, variant, effect, "full") | {"kind": "check"}
        for variant, effect in retrained_effects.items()
    ]
    if study.confirmation and study.confirmation.effect:
        verdict = "confirmed" if study.confirmation.confirmed else "not confirmed"
        row = _build_row(study, study.proposal, study.confirmation.effect, "full")
        retrained_rows.append(row | {"kind": "confirmation", "name": str(study.proposal), "verdict": verdict})
    table = [[row.get(column) for column in _COLUMNS] for row in rows + retrained_rows]

    plot = charts.plot_intervals(
        [
            (_format_label(variant), effect, _get_verdict(variant, effect))
            for variant, effect in effects.items()
        ],
        "change in validation MRR@100",
    )
    html = formats.render_html(
        "ablation.html",
        study=study,
        data_name=data_name,
        summary=summarize_study(study),
        plot=plot,
        rows=rows,
        checks={
            _format_name(variant): [
                (effect, _get_verdict(variant, effect)) for effect in (effects[variant], full_effect)
            ]
            for variant, full_effect in retrained_effects.items()
        },
        agreement=_format_agreement(
            [effects[variant] for variant in retrained_effects], list(retrained_effects.values())
        ),
        recipe=json.dumps(study.recipe.to_dict(), indent=2),
    )
    files = {formats.REPORT: html, PLOT_FILE: plot, EFFECTS_FILE: formats.format_csv([_COLUMNS, *table])}
    if study.confirmed_feature_set and study.confirmation:
        gain = study.confirmation.effect
        comment = f"Confirmed for {study.recipe.name} on {data_name}: it gains {gain} in MRR@100."
        files[FEATURE_SET_FILE] = formats.format_toml(comment, study.confirmed_feature_set)
    return files


def _get_variant_type(variant: Variant) -> str:
    return "derived" if variant.derived else "category" if len(variant.leave_out) == 1 else "combination"


def _get_verdict(variant: Variant, effect: Effect) -> str:
    """Return the verdict on the feature, not on the variant: a useful category has a removal gain < 0."""
    if _get_variant_type(variant) == "combination" and effect.sign > 0:
        return "looks harmful"  # subject to selection bias: its categories were selected on the same sessions
    return ("inconclusive", "useful", "harmful")[effect.sign if variant.derived else -effect.sign]


def _summarize_verdicts(effects: dict[Variant, Effect], singular: str, plural: str) -> str:
    variants = sorted(effects, key=lambda variant: -abs(effects[variant].gain))
    names_by_verdict = {
        verdict: [
            _format_name(variant)
            for variant in variants
            if _get_verdict(variant, effects[variant]) == verdict
        ]
        for verdict in ("useful", "harmful")
    }
    if not any(names_by_verdict.values()):
        return f"No {singular} has a significant effect, of {len(effects)} evaluated."
    clauses = [
        f"{verdict}: {_format_names(names) if names else 'none'}"
        for verdict, names in names_by_verdict.items()
    ]
    inconclusive_count = len(effects) - sum(map(len, names_by_verdict.values()))
    return f"Of {len(effects)} {plural}, {'; '.join(clauses)}; inconclusive: the other {inconclusive_count}."


def _format_conclusion(study: Ablation) -> str:
    if (confirmation := study.confirmation) is None:
        return "No variant improved on the recipe's feature set, so none is proposed."
    proposal = f"The proposed feature set ({_format_label(study.proposal, _MAX_LISTED_NAMES)})"
    if confirmation.failure:
        return f"{proposal} could not be confirmed. {confirmation.failure}"
    verdict = "confirmed" if confirmation.confirmed else "not confirmed"
    return f"{proposal} is {verdict} on a second period: {confirmation.effect} over the recipe's feature set."


def _format_name(variant: Variant) -> str:
    return " + ".join(variant.leave_out + variant.derived)


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def _format_label(variant: Variant, max_names: int = 3) -> str:
    category_count = len(variant.leave_out)
    return str(
        replace(variant, leave_out=(f"{category_count} categories",))
        if category_count > max_names
        else variant
    )


def _build_row(
    study: Ablation, variant: Variant, effect: Effect | None, training_mode: str
) -> dict[str, Any]:
    row: dict[str, Any] = {
        "kind": _get_variant_type(variant),
        "name": _format_name(variant),
        "verdict": _get_verdict(variant, effect) if effect else "failed",
        "training": training_mode,
    }
    if effect:
        row |= {key: round(getattr(effect, key), 6) for key in ("gain", "low", "high")}
    if row["kind"] == "category":
        coverage = study.coverage[row["name"]]
        row["values"] = coverage.value_count
        row["item_coverage"] = round(coverage.item_fraction, 4)
        row["event_coverage"] = round(coverage.event_fraction, 4)
    return row


def _format_agreement(quick_effects: list[Effect], full_effects: list[Effect]) -> str:
    if not quick_effects:
        return ""
    pairs = list(zip(quick_effects, full_effects, strict=True))
    gains = np.array([(quick.gain, full.gain) for quick, full in pairs]).T  # [2, variants]
    agreement_count = sum(quick.sign == full.sign for quick, full in pairs)
    text = (
        f"The verdicts agree on {agreement_count} of {len(pairs)}. "
        f"The mean absolute difference of the gains is {np.abs(gains[0] - gains[1]).mean():.4f}."
    )
    if len(pairs) > 2 and gains.std(axis=1).all():
        text += f" Their correlation is {np.corrcoef(gains)[0, 1]:.2f}."
    return text
