"""Commands that run a study."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import sessionrank
from sessionrank.cli.options import (
    DATA_HELP,
    RECIPE_HELP,
    CacheDirectory,
    Data,
    Metrics,
    NoCache,
    Overrides,
    Plugins,
    Ray,
    Read,
    Seed,
    StudyDirectory,
    Workers,
    build_training_options,
    get_cache_option,
    open_source,
)
from sessionrank.config.resources import DEFAULT_STUDY_RECIPE


def ablate(
    data: Data,
    out: StudyDirectory,
    recipe: Annotated[str, Option(help=RECIPE_HELP)] = DEFAULT_STUDY_RECIPE,
    full: Annotated[bool, Option("--full", help="Retrain every stage for every variant.")] = False,
    seeds: Annotated[int, Option(help="Training runs per variant.")] = 3,
    combinations: Annotated[int, Option(help="Multi-category removals to evaluate.")] = 8,
    sample: Annotated[int, Option(help="Categories also retrained in full, as a check.")] = 6,
    keep: Annotated[
        Path | None, Option(metavar="NAME", help="Also write NAME.csv and, if confirmed, NAME.toml.")
    ] = None,
    read: Read = None,
    seed: Seed = None,
    overrides: Overrides = None,
    workers: Workers = None,
    ray: Ray = None,
    plugins: Plugins = None,
) -> None:
    """Measure the effect of each category and derived feature, and propose a feature set."""
    from sessionrank.reports import ablation, formats

    study_options: dict[str, Any] = {
        "full": full,
        "seeds": seeds,
        "combinations": combinations,
        "sample": sample,
    }
    study = sessionrank.ablate(
        open_source(data, read),
        out,
        recipe,
        keep=keep,
        **study_options,
        **build_training_options(seed, overrides, workers, ray),
    )
    print(*ablation.summarize_study(study), f"{out / formats.REPORT}: the report", sep="\n")
    if study.confirmed_feature_set:
        print(f"{f'{keep}.toml' if keep else out / ablation.FEATURE_SET_FILE}: the feature set")


def tune(
    recipe: Annotated[str, Argument(help=RECIPE_HELP)],
    data: Data,
    out: StudyDirectory,
    trials: Annotated[int | None, Option(help="The trial budget, over all runs. [default: 20]")] = None,
    minutes: Annotated[float | None, Option(help="The time budget: no trial starts after it.")] = None,
    tuner: Annotated[str, Option(help="optuna or sigopt.")] = "optuna",
    sigopt_url: Annotated[str | None, Option(help="A self-hosted server. [default: the lite engine]")] = None,
    read: Read = None,
    seed: Seed = None,
    overrides: Overrides = None,
    cache: CacheDirectory = None,
    no_cache: NoCache = False,
    workers: Workers = None,
    ray: Ray = None,
    plugins: Plugins = None,
) -> None:
    """Search a recipe's settings, and write the tuned recipe."""
    from sessionrank.reports import formats, tuning

    study_options: dict[str, Any] = {
        "trials": trials,
        "minutes": minutes,
        "tuner": tuner,
        "sigopt_url": sigopt_url,
    }
    options = study_options | build_training_options(seed, overrides, workers, ray)
    study = sessionrank.tune(
        recipe, open_source(data, read), out, cache=get_cache_option(cache, no_cache), **options
    )
    print(
        *tuning.summarize_study(study),
        f"{out / formats.REPORT}: the report",
        f"{out / tuning.RECIPE_FILE}: the recipe",
        sep="\n",
    )


def compare(
    recipes: Annotated[
        list[str], Argument(help="Names or TOML files. The others are compared with the first.")
    ],
    data: Annotated[list[Path], Option(help=f"{DATA_HELP} May be repeated.")],
    out: StudyDirectory,
    seeds: Annotated[int, Option(help="Training runs per recipe.")] = 3,
    test: Annotated[bool, Option("--test", help="Report on the test part, not on validation.")] = False,
    metrics: Metrics = None,
    read: Read = None,
    seed: Seed = None,
    overrides: Overrides = None,
    workers: Workers = None,
    ray: Ray = None,
    plugins: Plugins = None,
) -> None:
    """Train recipes on data sets with several seeds, and tabulate them."""
    from sessionrank.reports import comparison, formats

    study = sessionrank.compare(
        recipes,
        [open_source(path, read) for path in data],
        out,
        seeds=seeds,
        test=test,
        metrics=metrics,
        **build_training_options(seed, overrides, workers, ray),
    )
    print(comparison.format_study(study), f"{out / formats.REPORT}: the report", sep="\n")
