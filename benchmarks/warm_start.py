"""Compare incremental training on the last days with full retraining.

With `--validation`, the holdout replaces the test set, which is then not read.
"""

import argparse
import time

from sessionrank.config.recipes import Recipe
from sessionrank.data.incremental import merge_datasets
from sessionrank.data.split import split_by_time
from sessionrank.data.time import DAY
from sessionrank.evaluation import metrics
from sessionrank.evaluation.intervals import compute_bootstrap_interval
from sessionrank.evaluation.scoring import compute_session_ranks
from sessionrank.models.ranking import compute_holdout_ranks
from sessionrank.models.recommender import DEFAULT_CONTEXT
from sessionrank.readers.layouts import open_data
from sessionrank.readers.submission import SUBMISSION_LENGTH
from sessionrank.workflows.training import train_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--recipe", default="sihg4sr-light")
    parser.add_argument("--days", type=float, default=3)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    source = open_data(options.data)
    data, holdout = source.read_training_data(), None
    if options.validation:
        data, holdout = split_by_time(data)
    recipe = Recipe.load(options.recipe, task=data.task)
    base_model = train_model(recipe, data.take_oldest(data.find_window_start(options.days)), DEFAULT_CONTEXT)
    print(f"{(data.end_time - base_model.training_data.end_time) / DAY:.1f} new days")

    baseline_scores = None
    for name, build_model in {
        "retrained": lambda: train_model(recipe, data, DEFAULT_CONTEXT),
        "incremental": lambda: base_model.fit_incremental(
            recipe, merge_datasets(base_model.training_data, data, source.name), DEFAULT_CONTEXT
        ),
        "base model": lambda: base_model,
    }.items():
        start_time, model = time.perf_counter(), build_model()
        seconds = time.perf_counter() - start_time
        if holdout:
            ranks = compute_holdout_ranks(model.recommender, model.training_data, holdout)
        else:
            views, labels = source.get_labelled_test()
            ranks = compute_session_ranks(
                model.rank(views, SUBMISSION_LENGTH, source.candidates).submission, labels
            )
        scores = metrics.compute_reciprocal_ranks(ranks, SUBMISSION_LENGTH)
        baseline_scores = scores if baseline_scores is None else baseline_scores
        low, high = compute_bootstrap_interval(scores - baseline_scores)
        gain = f"{(scores - baseline_scores).mean():+.4f} ({low:+.4f} to {high:+.4f})"
        print(f"{name:<16}MRR@100 {scores.mean():.4f}, difference {gain}, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
