"""Estimate the run time of `submit` with `best`, on a Dressipi directory too large for a full run.

A dry run executes `submit` on all the data, with one fold and minimal network training. The estimate
adds every epoch of every network on every fold, at rates measured on one thread and at full size.
It omits fitting the count-based models on the other folds.
"""

import argparse
import os
import tempfile

from measure import run_python
from models import measure_scoring_rate, measure_training_rate

from sessionrank.config.recipes import Recipe
from sessionrank.data.split import split_by_time
from sessionrank.jobs.local import get_default_worker_count
from sessionrank.models.factory import build_recommender
from sessionrank.models.neural import NeuralRecommender
from sessionrank.readers.dressipi import DressipiDirectory
from sessionrank.runtime.threads import build_thread_environment
from sessionrank.training.trainer import build_stage_examples

MEASUREMENT_SECONDS = 4.0  # of training steps, for each stage


def estimate_network_seconds(directory: str, recipe: Recipe) -> float:
    data = DressipiDirectory(directory).read_training_data()
    splits = [(data, None)]
    for _ in range(recipe.settings.folds + 1):
        splits.append(split_by_time(splits[-1][0]))
    (latest_data, holdout), seconds = splits[1], 0.0
    for member in build_recommender(recipe, data.catalogue).iter_members():
        if isinstance(recommender := member.recommender, NeuralRecommender):
            for stage in recommender.settings.stages.values():
                training_rate = measure_training_rate(
                    recommender.network, stage, latest_data, MEASUREMENT_SECONDS
                )
                scoring_rate = measure_scoring_rate(
                    recommender, latest_data, holdout.inputs, holdout.candidates
                )
                for train_data, validation in splits:
                    example_count = len(
                        build_stage_examples(train_data, stage, recommender.network.use_repeat_gate)
                    )
                    seconds += stage.epochs * (
                        example_count / training_rate
                        + (len(validation.labels) / scoring_rate if validation else 0)
                    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--networks", action="store_true", help="print only the networks' training seconds")
    options = parser.parse_args()
    recipe = Recipe.load("best")
    if options.networks:
        print(estimate_network_seconds(options.data, recipe))
        return

    minimal_overrides = [
        f"--set={key}=1"
        for key in recipe.to_flat_dict()
        if key == "folds" or key.endswith((".days", ".epochs"))
    ]
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = "--data", options.data, "--out", output_directory, "--recipe", recipe.name, "--no-cache"
        dry_run = run_python("-m", "sessionrank", "submit", *arguments, *minimal_overrides)
    print(f"dry run: {dry_run.seconds / 60:.0f} min, {dry_run.peak_gb:.1f} GB", flush=True)
    worker_count = get_default_worker_count()
    os.environ |= build_thread_environment(1)
    worker = run_python(__file__, options.data, "--networks")
    training_seconds = float(worker.stdout) / worker_count
    print(f"networks: {training_seconds / 60:.0f} min on {worker_count} workers of {worker.peak_gb:.1f} GB")
    print(f"estimate: {(dry_run.seconds + training_seconds) / 3600:.1f} h")


if __name__ == "__main__":
    main()
