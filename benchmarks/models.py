"""Each model's speed on one directory, as JSON: events trained on and sessions scored per second.

Networks are timed over a few steps of their first stage, and score with those weights. Scoring ranks the
top 100 of the full catalogue.
"""

import json
import sys
import time

import numpy as np
from measure import measure_rate

from sessionrank.config.network import Stage
from sessionrank.config.recipes import Recipe
from sessionrank.data.dataset import Dataset
from sessionrank.data.sessions import Sessions
from sessionrank.models.factory import build_recommender
from sessionrank.models.ranking import TopKRanker, iter_scoring_batches
from sessionrank.models.recommender import Recommender
from sessionrank.models.statistics import TrainingStatistics
from sessionrank.nn.network import Network
from sessionrank.readers.layouts import open_data
from sessionrank.readers.submission import SUBMISSION_LENGTH
from sessionrank.training.trainer import Trainer, build_stage_examples

RECIPES = [
    *("sihg4sr-v3-enhanced", "sihg4sr-v3", "sihg4sr-v2", "sihg4sr-v1", "transformer", "sgc-gnn", "gce-gnn"),
    *("cotrec", "s2-dhcn", "sgnn-hn", "sr-gnn", "narm", "gru4rec", "stamp", "fpmc"),
    *("lightgbm", "vstan", "covisitation", "repeat", "popularity"),
]
MEASUREMENT_SECONDS = 0.8
RERANKER_SESSION_COUNT, SCORED_SESSION_COUNT = 20_000, 5000  # the latest sessions


def measure_training_rate(
    network: Network, stage: Stage, data: Dataset, seconds: float = MEASUREMENT_SECONDS
) -> float:
    network.fit_statistics(data)
    trainer = Trainer(
        network, stage, data, examples := build_stage_examples(data, stage, network.use_repeat_gate)
    )
    rng = np.random.default_rng(0)

    def run_step() -> int:
        trainer.step(examples[rng.integers(len(examples), size=trainer.batch_size)], stage.rate / 10)
        return trainer.batch_size

    return measure_rate(run_step, seconds)


def measure_scoring_rate(
    recommender: Recommender, data: Dataset, sessions: Sessions, candidates: np.ndarray
) -> float:
    ranker = TopKRanker(recommender, TrainingStatistics.from_dataset(data), candidates)
    rng = np.random.default_rng(0)
    batch_slices = list(iter_scoring_batches(sessions, len(candidates)))

    def score_batch() -> int:
        batch = batch_slices[rng.integers(len(batch_slices))]
        return len(ranker.rank(sessions.slice(batch.start, batch.stop), SUBMISSION_LENGTH).item_indices)

    return measure_rate(score_batch, MEASUREMENT_SECONDS)


def measure_rates(name: str, data: Dataset) -> list[float]:
    recipe = Recipe.load(name, task=data.task)
    recommender, train_data = build_recommender(recipe, data.catalogue), data
    if recipe.stages:
        training_rate = measure_training_rate(recommender.network, next(iter(recipe.stages.values())), data)
    else:
        if recipe.model == "lightgbm":
            train_data = data.take(np.arange(len(data.sessions))[-RERANKER_SESSION_COUNT:])
        start_time = time.perf_counter()
        recommender.fit(train_data, None)
        training_rate = len(train_data.sessions.item_indices) / (time.perf_counter() - start_time)
    sessions = data.sessions.slice(max(len(data.sessions) - SCORED_SESSION_COUNT, 0)).select_views()
    return [
        training_rate,
        measure_scoring_rate(recommender, data, sessions, np.arange(len(data.catalogue.items))),
    ]


if __name__ == "__main__":
    dataset = open_data(sys.argv[1]).read_training_data()
    print(json.dumps({name: measure_rates(name, dataset) for name in sys.argv[2:] or RECIPES}))
