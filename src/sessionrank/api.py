"""The public calls. Each runs a workflow or a study, and then writes its report."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sessionrank.config.recipes import Recipe
from sessionrank.config.resources import DEFAULT_RECIPE, DEFAULT_STUDY_RECIPE
from sessionrank.errors import ConfigError
from sessionrank.inference.model import Model, load
from sessionrank.jobs.runner import Runner
from sessionrank.models.recommender import TrainingContext
from sessionrank.readers.layouts import Data, open_data
from sessionrank.readers.tables import Source
from sessionrank.reports import formats
from sessionrank.reports.outputs import check_study_outputs, check_submission_directory, write_study_outputs
from sessionrank.reports.run_log import append_run_record
from sessionrank.runtime.atomic import stage_directory
from sessionrank.runtime.cache import Cache, CacheOption
from sessionrank.studies.directory import open_study
from sessionrank.studies.folds import build_study_folds
from sessionrank.workflows import submit as submit_workflow
from sessionrank.workflows.blend import blend_submissions
from sessionrank.workflows.run_record import RUN_LOG_FILE, Run
from sessionrank.workflows.training import log_schema_and_notes, train_incrementally, train_model

if TYPE_CHECKING:
    import pandas as pd

    from sessionrank.studies.ablation.study import Ablation
    from sessionrank.studies.comparison import Comparison
    from sessionrank.studies.tuning.study import Tuning

type Overrides = Mapping[str, Any] | None


def train(
    recipe: str | Path,
    data: Data,
    *,
    start: Model | str | Path | None = None,
    seed: int | None = None,
    settings: Overrides = None,
    cache: CacheOption = True,
    workers: int | None = None,
    ray: str | None = None,
) -> Model:
    """Train a model: fit on the earlier days, validate on the last ones, then refit on all.

    Args:
        recipe: A built-in recipe's name, or the path of a TOML file.
        data: A Dressipi or SR-GNN directory, or an event log as a path, a frame or an `EventLog`.
        start: A model, or its directory, to train incrementally on the new sessions of `data`.
        seed: Overrides the recipe's seed.
        settings: Overrides of the recipe by dotted key, as in {"stages.clicks.epochs": 1}.
        cache: The training cache's directory, True for the default one, or False for none.
        workers: The number of local processes that train an ensemble's networks.
        ray: The address of a Ray cluster that trains them instead of local processes.
    """
    source, runner = open_data(data), Runner(Cache.from_option(cache), workers, ray)
    if start is not None:
        base = start if isinstance(start, Model) else load(start)
        parsed_recipe = base.recipe.load_compatible(recipe, settings, seed, base.training_data.task)
        with runner:
            return train_incrementally(base, parsed_recipe, source, TrainingContext(runner))
    log_schema_and_notes(source, dataset := source.read_training_data())
    parsed_recipe = Recipe.load(recipe, settings, seed, dataset.task)
    with runner:
        return train_model(parsed_recipe, dataset, TrainingContext(runner))


def submit(
    data: Data,
    out: str | Path,
    recipe: str | Path = DEFAULT_RECIPE,
    *,
    seed: int | None = None,
    settings: Overrides = None,
    cache: CacheOption = True,
    workers: int | None = None,
    ray: str | None = None,
) -> dict[str, dict[str, Any]]:
    """Train a model, and write its leaderboard files, the model, a report and a run log row, atomically.

    Args:
        data: A Dressipi or SR-GNN directory.
        out: The output directory.
        recipe, seed, settings, cache, workers, ray: As for `train`.

    Returns:
        For each test part its counts and, if it has labels, its metrics and those of "popularity".
    """
    from sessionrank.reports.submission import render_report

    start_time, source, out = time.perf_counter(), open_data(data), Path(out)
    # Every file is read and validated before training, so that invalid input fails fast.
    required_paths = source.list_submission_inputs()
    dataset, labels = source.read_training_data(), source.labels
    parsed_recipe = Recipe.load(recipe, settings, seed, dataset.task)
    training_cache = Cache.from_option(cache)
    submit_workflow.check_submittable(source, required_paths)
    check_submission_directory(out)
    log_schema_and_notes(source, dataset)

    def write_run_log(staging_directory: Path) -> None:
        check_submission_directory(out)  # another process may have written there during training
        (staging_directory / RUN_LOG_FILE).write_bytes(append_run_record(out, run))

    with stage_directory(out, write_run_log) as staging_directory:
        with Runner(training_cache, workers, ray) as runner:
            model, evaluations = submit_workflow.train_and_evaluate_members(
                parsed_recipe, dataset, TrainingContext(runner)
            )
        model.save(staging_directory / "model")
        results = {}
        for name, submission, results[name] in submit_workflow.iter_test_predictions(model, source, dataset):
            submission.write(staging_directory / f"{name}.csv")
            if name == next(iter(labels), None):
                evaluations[name] = submit_workflow.evaluate_test_part(
                    model, submission, source.tests[name], labels[name], dataset
                )
        run = Run(
            model=model,
            data=source.name,
            overrides=" ".join(f"{key}={value}" for key, value in (settings or {}).items()),
            finished=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            seconds=time.perf_counter() - start_time,
            reused_training_count=len(training_cache.hit_titles) if training_cache else 0,
            results=results,
            evaluations=evaluations,
        )
        (staging_directory / formats.REPORT).write_text(
            render_report(run), encoding="utf-8", errors="replace"
        )
    return results


def blend(
    submissions: Sequence[Source], weights: Sequence[float] | None = None, candidates: Source | None = None
) -> pd.DataFrame:
    """Blend submissions by weighted rank.

    Args:
        submissions: Two or more files or frames with the columns session_id, item_id and rank.
        weights: One for each submission. The default is equal weights.
        candidates: A file or frame with the column item_id. Any other item is an error.

    Returns:
        The columns session_id, item_id and rank.
    """
    return blend_submissions(submissions, weights, candidates).to_frame()


def ablate(
    data: Data,
    out: str | Path,
    recipe: str | Path = DEFAULT_STUDY_RECIPE,
    *,
    keep: str | Path | None = None,
    seed: int | None = None,
    settings: Overrides = None,
    workers: int | None = None,
    ray: str | None = None,
    **options: Any,
) -> Ablation:
    """Measure the effect of each category and event feature, and propose a feature set.

    Args:
        out: The study's directory. A later call with the same directory resumes the study.
        keep: A path to which ".csv" and ".toml" are appended, for the effects and a confirmed feature set.
        data, recipe, seed, settings, workers, ray: As for `train`.
        **options: `full`, `seeds`, `combinations` and `sample`, as for the command.
    """
    from sessionrank.reports import ablation as report
    from sessionrank.studies.ablation import study

    parsed_options, source = study.AblationOptions.parse(options, "ablate"), open_data(data)
    dataset = source.read_training_data()
    parsed_recipe, folds = Recipe.load(recipe, settings, seed, dataset.task), build_study_folds(dataset)
    study.list_single_variants(parsed_recipe, dataset)  # raises if there is no variant
    outputs = {
        Path(out, name): name
        for name in (formats.REPORT, report.PLOT_FILE, report.EFFECTS_FILE, report.FEATURE_SET_FILE)
    }
    if keep:
        outputs |= {Path(f"{keep}.csv"): report.EFFECTS_FILE, Path(f"{keep}.toml"): report.FEATURE_SET_FILE}
    check_study_outputs(outputs)
    with open_study(Path(out), "ablation", (parsed_recipe, dataset)) as store:
        with Runner(store, workers, ray) as runner:
            result = study.run_ablation(parsed_recipe, folds, parsed_options, runner)
        write_study_outputs(outputs, report.render_files(result, source.short_name))
    return result


def tune(
    recipe: str | Path,
    data: Data,
    out: str | Path,
    *,
    seed: int | None = None,
    settings: Overrides = None,
    cache: CacheOption = True,
    workers: int | None = None,
    ray: str | None = None,
    **options: Any,
) -> Tuning:
    """Search a recipe's settings, and write the tuned recipe.

    Args:
        out: The study's directory. A later call with the same directory resumes or extends the study.
        recipe, data, seed, settings, cache, workers, ray: As for `train`.
        **options: `trials`, `minutes`, `tuner` and `sigopt_url`, as for the command.
    """
    from sessionrank.reports import tuning as report
    from sessionrank.studies.tuning import study
    from sessionrank.studies.tuning.space import resolve_search_space
    from sessionrank.studies.tuning.trial_store import open_trial_store

    parsed_options, source = study.TuningOptions.parse(options, "tune"), open_data(data)
    dataset = source.read_training_data()
    parsed_recipe = Recipe.load(recipe, settings, seed, dataset.task)
    resolve_search_space(parsed_recipe)  # raises if the search space is invalid
    folds = build_study_folds(dataset)
    outputs = {Path(out, name): name for name in (formats.REPORT, report.RECIPE_FILE)}
    check_study_outputs(outputs)
    with open_study(Path(out), "tuning", (parsed_recipe, dataset)) as store:
        with Runner(store, workers, ray) as runner, open_trial_store(Path(out), parsed_recipe) as trials:
            result = study.run_tuning(
                parsed_recipe, folds, parsed_options, trials, runner, Cache.from_option(cache)
            )
        write_study_outputs(outputs, report.render_files(result, source.short_name))
    return result


def compare(
    recipes: Sequence[str | Path],
    data: Sequence[Data],
    out: str | Path,
    *,
    seed: int | None = None,
    settings: Overrides = None,
    workers: int | None = None,
    ray: str | None = None,
    **options: Any,
) -> Comparison:
    """Train each recipe on each data set with several seeds, and compare it with the first recipe.

    Args:
        recipes: Names or paths, as for `train`.
        data: Data sets, as for `train`.
        out: The study's directory. A later call with the same directory runs only the missing jobs.
        seed, settings, workers, ray: As for `train`.
        **options: `seeds`, `test` and `metrics`, as for the command.
    """
    from sessionrank.reports import comparison as report
    from sessionrank.studies import comparison as study

    if any(not isinstance(argument, list | tuple) or not argument for argument in (recipes, data)):
        raise ConfigError("compare takes a list of recipes and a list of data sets, neither of them empty.")
    parsed_options, sources = study.ComparisonOptions.parse(options, "compare"), list(map(open_data, data))
    names = [source.short_name for source in sources]
    if len(set(names)) < len(names):
        names = [f"{number}: {source.name}" for number, source in enumerate(sources, 1)]
    datasets = {
        name: study.EvaluationDataset.from_source(source, parsed_options.test)
        for name, source in zip(names, sources, strict=True)
    }
    parsed_recipes = {
        name: [
            variant
            for recipe in recipes
            for variant in study.expand_recipe(Recipe.load(recipe, settings, seed, dataset.data.task))
        ]
        for name, dataset in datasets.items()
    }
    outputs = {Path(out, name): name for name in (formats.REPORT, report.TABLE_FILE)}
    check_study_outputs(outputs)
    with open_study(Path(out), "comparison") as store:
        with Runner(store, workers, ray) as runner:
            result = study.run_comparison(parsed_recipes, datasets, parsed_options, runner)
        write_study_outputs(outputs, report.render_files(result))
    return result
