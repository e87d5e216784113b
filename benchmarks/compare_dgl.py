"""SIHG4SR V3_enhanced at the published size, on the CPU: the tuned path against the DGL baseline.

Both run the same trainer and ranking on the same shuffled purchase examples, graph building included.
They differ in the graph layer, and in that the baseline trains in float32 with the default allocator.
A third variant gives the baseline the tuned allocator settings, to isolate their effect.
"""

import argparse
import json
import time
from collections.abc import Callable

from measure import run_python

BATCH_SIZE = 512
# The counts of warm-up batches and timed batches. The baseline takes seconds per batch.
BATCH_COUNTS = {"dgl": (1, 5), "dgl+allocator": (1, 5), "tuned": (20, 200)}


def measure_variant(data_directory: str, variant: str, precision: str) -> dict[str, float]:
    import numpy as np

    from sessionrank.config.recipes import Recipe
    from sessionrank.data.examples import Examples
    from sessionrank.models.factory import build_recommender
    from sessionrank.models.ranking import TopKRanker
    from sessionrank.models.statistics import TrainingStatistics
    from sessionrank.readers.dressipi import DressipiDirectory
    from sessionrank.training.hardware import configure_malloc
    from sessionrank.training.trainer import Trainer, build_stage_examples

    backend, _, use_tuned_allocator = variant.partition("+")
    if use_tuned_allocator:
        configure_malloc()
    data = DressipiDirectory(data_directory).read_training_data()
    overrides = {"width": 256, "heads": 8, "batch_size": BATCH_SIZE, "device": "cpu"}
    recipe = Recipe.load("sihg4sr-v3-enhanced", {**overrides, "backend": backend, "precision": precision})
    recommender, stage = build_recommender(recipe, data.catalogue), recipe.settings.stages["purchases"]
    examples = build_stage_examples(data, stage)
    warmup_count, timed_count = BATCH_COUNTS[variant]

    def measure_throughput(process_batch: Callable[[Examples], object]) -> float:
        rng = np.random.default_rng(0)
        batches = [
            examples[rng.integers(len(examples), size=BATCH_SIZE)] for _ in range(warmup_count + timed_count)
        ]
        for batch in batches[:warmup_count]:
            process_batch(batch)
        start_time = time.perf_counter()
        for batch in batches[warmup_count:]:
            process_batch(batch)
        return timed_count * BATCH_SIZE / (time.perf_counter() - start_time)

    recommender.network.fit_statistics(data)
    trainer = Trainer(recommender.network, stage, data, examples)
    training_rate = measure_throughput(lambda batch: trainer.step(batch, stage.rate))
    # Rank every trained item, not only the candidates.
    ranker = TopKRanker(recommender, TrainingStatistics.from_dataset(data), trainer.objective.target_items)
    return {
        "train": training_rate,
        "score": measure_throughput(lambda batch: ranker.rank(batch.build_session_batch().sessions, 100)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--precision", default="auto", help="the training precision of the tuned variant")
    parser.add_argument("--variant", choices=list(BATCH_COUNTS), help="measure one variant only")
    options = parser.parse_args()
    if options.variant:
        print(json.dumps(measure_variant(options.data, options.variant, options.precision)))
        return

    result = {}
    print(f"{'sessions/s':<14}{'training':>10}{'scoring':>10}{'peak GB':>10}", flush=True)
    for variant in BATCH_COUNTS:
        run = run_python(__file__, options.data, "--variant", variant, "--precision", options.precision)
        rates = json.loads(run.stdout.splitlines()[-1])
        print(
            f"{variant:<14}{rates['train']:>10,.0f}{rates['score']:>10,.0f}{run.peak_gb:>10.2f}", flush=True
        )
        result[variant] = {**rates, "peak_gb": run.peak_gb}
    ratios = {
        f"{phase}_ratio{suffix}": round(result["tuned"][phase] / result[variant][phase], 1)
        for variant, suffix in (("dgl", ""), ("dgl+allocator", "_same_allocator"))
        for phase in ("train", "score")
    }
    print(json.dumps({**ratios, **result}))


if __name__ == "__main__":
    main()
