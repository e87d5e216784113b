"""The RecBole worker of compare_recbole.py: DIRECTORY MODEL... prints rows per second."""

import json
import os
import sys
import time
from itertools import islice
from pathlib import Path

from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.dataloader import TrainDataLoader
from recbole.trainer import Trainer
from recbole.utils import get_model

WARMUP_BATCH_COUNT, TIMED_BATCH_COUNT = 2, 15
SETTINGS = {
    **{"embedding_size": 100, "hidden_size": 100, "train_batch_size": 512, "MAX_ITEM_LIST_LENGTH": 20},
    **{"loss_type": "CE", "train_neg_sample_args": None, "use_gpu": False},
    **{"USER_ID_FIELD": "session_id", "load_col": None, "alias_of_item_id": ["item_id_list"]},
    "benchmark_filename": ["train", "valid", "test"],
}


def main() -> None:
    directory, models = Path(sys.argv[1]), sys.argv[2:]
    del sys.argv[1:]  # RecBole reads them as settings
    os.chdir(directory)  # RecBole writes logs to the working directory
    settings = SETTINGS | {"data_path": str(directory.parent)}
    configs = {name: Config(name, directory.name, config_dict=settings) for name in models}
    dataset, rates = create_dataset(configs[models[0]]).build()[0], {}
    for name, config in configs.items():
        trainer = Trainer(config, get_model(name)(config, dataset))
        loader = iter(TrainDataLoader(config, dataset, None, shuffle=True))
        for batch_count in WARMUP_BATCH_COUNT, TIMED_BATCH_COUNT:
            start_time = time.perf_counter()
            trainer._train_epoch(islice(loader, batch_count), 0)
        rates[name] = TIMED_BATCH_COUNT * config["train_batch_size"] / (time.perf_counter() - start_time)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
