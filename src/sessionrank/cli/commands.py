"""Commands for data and models. Each imports its dependencies lazily, so that `--help` is fast."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import sessionrank
from sessionrank.cli.options import (
    DATA_HELP,
    FEATURES_HELP,
    RECIPE_HELP,
    AsJson,
    CacheDirectory,
    Candidates,
    Data,
    Metrics,
    ModelDirectory,
    NoCache,
    Overrides,
    Plugins,
    Ray,
    Read,
    Seed,
    Workers,
    build_training_options,
    get_cache_option,
    open_log,
    open_source,
)
from sessionrank.config.resources import DEFAULT_RECIPE, read_toml, resolve_config_path
from sessionrank.errors import ConfigError
from sessionrank.runtime.atomic import stage_directory
from sessionrank.runtime.filesystem import is_stream


def submit(
    data: Data,
    out: Annotated[Path, Option(help="The directory for the leaderboard files, model, report and ledger.")],
    recipe: Annotated[str, Option(help=RECIPE_HELP)] = DEFAULT_RECIPE,
    seed: Seed = None,
    overrides: Overrides = None,
    cache: CacheDirectory = None,
    no_cache: NoCache = False,
    workers: Workers = None,
    ray: Ray = None,
    plugins: Plugins = None,
) -> None:
    """Train, then write and score the leaderboard files."""
    from sessionrank.reports import text
    from sessionrank.reports.formats import REPORT

    options = build_training_options(seed, overrides, workers, ray)
    results = sessionrank.submit(data, out, recipe, cache=get_cache_option(cache, no_cache), **options)
    for split, summary in results.items():
        print(text.format_submission(str(out / f"{split}.csv"), summary))
    print(f"{out / REPORT}: the report")


def train(
    recipe: Annotated[str, Argument(help=RECIPE_HELP)],
    data: Data,
    out: Annotated[Path, Option(help="The directory for the model.")],
    start: Annotated[
        Path | None,
        Option("--from", metavar="MODEL", help="A model to train incrementally on the new sessions."),
    ] = None,
    read: Read = None,
    seed: Seed = None,
    overrides: Overrides = None,
    cache: CacheDirectory = None,
    no_cache: NoCache = False,
    workers: Workers = None,
    ray: Ray = None,
    plugins: Plugins = None,
) -> None:
    """Train a recipe and save the model."""
    from sessionrank.evaluation.metrics import format_estimate
    from sessionrank.inference.model_directory import check_model_directory

    check_model_directory(out)
    with stage_directory(out.resolve().parent):  # fails before training if it is unwritable
        options = build_training_options(seed, overrides, workers, ray)
        model = sessionrank.train(
            recipe, open_source(data, read), start=start, cache=get_cache_option(cache, no_cache), **options
        )
        model.save(out)
    summary = f"validation {format_estimate(model.validation)}" if model.validation else "not validated"
    print(f"{out}: {summary}")


def predict(
    model: ModelDirectory,
    sessions_file: Annotated[Path, Argument(help="An event log, such as session_id, item_id and date.")],
    out: Annotated[Path, Option(help="The file to write: session_id,item_id,rank.")],
    candidates: Candidates = None,
    top: Annotated[int, Option(min=1, help="Items per session.")] = 100,
    read: Read = None,
    plugins: Plugins = None,
) -> None:
    """Rank items for each session of a file."""
    from sessionrank.reports.outputs import stage_submission_file

    with stage_submission_file(out, model, sessions_file, candidates) as file:
        prediction = sessionrank.load(model).rank_log(open_log(sessions_file, read), top, candidates)
        prediction.submission.write(file)
    _print_summary(out, str(prediction))


def ensemble(
    submissions: Annotated[list[Path], Argument(help="Two or more files of session_id, item_id and rank.")],
    out: Annotated[Path, Option(help="The file to write.")],
    weights: Annotated[str | None, Option(help="One for each file, as in 0.6,0.4. [default: equal]")] = None,
    candidates: Candidates = None,
    plugins: Plugins = None,
) -> None:
    """Blend submission files by weighted rank."""
    from sessionrank.reports.outputs import stage_submission_file
    from sessionrank.workflows.blend import blend_submissions

    try:
        parsed_weights = [float(token) for token in weights.replace(",", " ").split()] if weights else None
    except ValueError:
        raise ConfigError(f"--weights takes numbers, as in 0.6,0.4, not '{weights}'.") from None
    with stage_submission_file(out, *submissions, candidates) as file:
        blended = blend_submissions(submissions, parsed_weights, candidates)
        blended.write(file)
    _print_summary(out, f"{len(blended.sessions):,} sessions, blended from {len(submissions)} files")


def features(
    data: Data,
    out: Annotated[Path, Option(help="The directory for the tables.")],
    feature_set: Annotated[str, Option("--features", help=FEATURES_HELP)] = "all-derived",
    read: Read = None,
    plugins: Plugins = None,
) -> None:
    """Write a feature set's attributes, and its derived features for every training view."""
    from sessionrank.config.feature_sets import FeatureSet
    from sessionrank.reports import text
    from sessionrank.workflows.export_features import export_features

    parsed_feature_set = FeatureSet.parse(
        read_toml(resolve_config_path(feature_set, "feature set")), f"Feature set {feature_set}"
    )
    dataset = open_source(data, read).read_training_data()
    print(text.format_fields(export_features(parsed_feature_set, dataset, out)))


def evaluate(
    model: ModelDirectory,
    data: Data,
    read: Read = None,
    metrics: Metrics = None,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Evaluate a model on a directory's labelled test part, or on a log's later sessions."""
    _print_metrics(sessionrank.load(model).evaluate(open_source(data, read), metrics=metrics), as_json)


def score(
    submission: Annotated[Path, Argument(help="Columns session_id, item_id and rank.")],
    labels: Annotated[Path, Argument(help="Columns session_id and item_id.")],
    candidates: Candidates = None,
    against: Annotated[Path | None, Option(help="Another submission, for a paired difference.")] = None,
    metrics: Metrics = None,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Validate a submission as the leaderboard would, then score it."""
    _print_metrics(sessionrank.score(submission, labels, candidates, against, metrics=metrics), as_json)


def check(
    data: Annotated[Path, Argument(help=DATA_HELP)],
    read: Read = None,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Show what was read, and how it was interpreted."""
    from sessionrank.reports import data_check

    source = open_source(data, read)
    print(
        json.dumps(data_check.summarize_data(source)) if as_json else data_check.format_data_summary(source)
    )


def demo(
    directory: Annotated[Path, Argument(metavar="DIR", help="The output directory.")],
    sessions: Annotated[int, Option(help="Training sessions.")] = 20_000,
    items: Annotated[int, Option(help="Items in the catalogue.")] = 3_000,
    days: Annotated[int, Option(help="Days of training sessions.")] = 60,
    seed: Annotated[int, Option(help="The same seed gives the same files.")] = 0,
    drift: Annotated[bool, Option("--drift", help="Add a category with concept drift.")] = False,
    log: Annotated[bool, Option("--log", help="Write an event log and a table of items.")] = False,
    plugins: Plugins = None,
) -> None:
    """Generate synthetic data, in the Dressipi layout or as an event log."""
    from sessionrank.readers.synthetic import write_demo

    write_demo(directory, sessions, items, days, seed, drift, log)
    print(f"{directory}: {sessions:,} training sessions over {days:,} days, {items:,} items")


def _print_summary(out: Path, summary: str) -> None:
    """Print to stderr if `out` is a stream, which may be stdout."""
    print(f"{out}: {summary}", file=sys.stderr if is_stream(out) else sys.stdout)


def _print_metrics(summary: dict[str, Any], as_json: bool) -> None:
    from sessionrank.reports import text

    print(json.dumps(summary) if as_json else text.format_metrics(summary))
