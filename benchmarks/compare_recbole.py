"""Training speed of SR-GNN, GRU4Rec, NARM and STAMP on the CPU, against RecBole's on the same rows.

The matched settings are a width of 100, batches of 512, the last 20 clicks, Adam, float32 and a softmax
over all items. Each library runs its native training loop, collation included.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import run_python

from sessionrank.config.recipes import Recipe
from sessionrank.data.dataset import Dataset
from sessionrank.data.examples import Examples
from sessionrank.models.factory import build_recommender
from sessionrank.readers.layouts import open_data
from sessionrank.training.trainer import Trainer, build_stage_examples

MODELS = {"sr-gnn": "SRGNN", "gru4rec": "GRU4Rec", "narm": "NARM", "stamp": "STAMP"}
MATCHED_SETTINGS = {
    **{"width": 100, "batch_size": 512, "window": 20, "negatives": 0, "precision": "float32"},
    **{"item_attributes": False, "stages.clicks.optimiser": "adam", "stages.clicks.weight_decay": 0},
}
WARMUP_BATCH_COUNT, TIMED_BATCH_COUNT = 5, 60


def write_rows(data: Dataset, directory: Path) -> None:
    """Write RecBole's atomic files. It requires three splits, of which only `train` is used."""
    examples = Examples.from_sessions(data.sessions, "click")
    inputs = examples.build_session_batch().sessions
    item_lists = np.split(inputs.item_indices, inputs.offsets[1:-1])
    rows = [
        f"{row}\t{' '.join(map(str, items[-MATCHED_SETTINGS['window'] :]))}\t{label}\n"
        for row, (items, label) in enumerate(zip(item_lists, examples.labels, strict=True))
    ]
    header = "session_id:token\titem_id_list:token_seq\titem_id:token\n"
    directory.mkdir()
    for split, split_rows in {"train": rows, "valid": rows[:1], "test": rows[:1]}.items():
        (directory / f"{directory.name}.{split}.inter").write_text(header + "".join(split_rows))


def measure_throughput(data: Dataset, name: str, overrides: dict[str, object]) -> float:
    recipe = Recipe.load(name, {**overrides, "device": "cpu"})
    network, stage = build_recommender(recipe, data.catalogue).network, recipe.stages["clicks"]
    network.fit_statistics(data)
    examples = build_stage_examples(data, stage, network.use_repeat_gate)
    trainer, rng = Trainer(network, stage, data, examples), np.random.default_rng(0)
    for batch_count in WARMUP_BATCH_COUNT, TIMED_BATCH_COUNT:
        trainer.examples = examples[
            rng.integers(len(examples), size=batch_count * recipe.settings.batch_size)
        ]
        trainer.step_count, start_time = 0, time.perf_counter()
        trainer.train_epoch(name)
    return len(trainer.examples) / (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--python", required=True, help="the interpreter of a RecBole environment")
    options = parser.parse_args()
    data = open_data(options.data).read_training_data()
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_rows(data, directory := Path(temporary_directory, "rows"))
        worker_script = Path(__file__).with_name("recbole_worker.py")
        run = run_python(worker_script, directory, *MODELS.values(), python=options.python)
    recbole_rates = json.loads(run.stdout.splitlines()[-1])

    print(f"{'rows/s':<10}{'RecBole':>10}{'matched':>10}{'ratio':>8}{'default':>10}{'ratio':>8}")
    for name, recbole_name in MODELS.items():
        rates = (measure_throughput(data, name, overrides) for overrides in (MATCHED_SETTINGS, {}))
        columns = "".join(f"{rate:>10,.0f}{rate / recbole_rates[recbole_name]:>8.1f}" for rate in rates)
        print(f"{name:<10}{recbole_rates[recbole_name]:>10,.0f}{columns}", flush=True)


if __name__ == "__main__":
    main()
