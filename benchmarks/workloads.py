"""Synthetic benchmark workloads in the Dressipi layout: small, large, and with atypical dimensions."""

from pathlib import Path

import numpy as np
import pandas as pd

from sessionrank.readers import dressipi
from sessionrank.readers.synthetic import write_demo

_DEFAULT_SIZE = 20_000, 3_000, 60
# The counts of sessions, items and days.
WORKLOADS = {
    "small": (3_000, 500, 30),
    "large": (1_000_000, 23_691, 517),
    "100-views": (5_000, 3_000, 60),
    "200-attributes": _DEFAULT_SIZE,
    "no-attributes": _DEFAULT_SIZE,
    "million-items": (1_000_000, 1_000_000, 60),
}


def write_workload(name: str, directory: Path) -> None:
    write_demo(directory, *WORKLOADS[name], seed=0)
    rng, attributes_path = np.random.default_rng(0), directory / dressipi.ITEM_FEATURES
    if name == "no-attributes":
        attributes_path.unlink()
    if name == "200-attributes":
        items = pd.read_csv(attributes_path)["item_id"].unique()
        pairs = pd.MultiIndex.from_product([items, range(200)], names=dressipi.ATTRIBUTE_COLUMNS[:2])
        values = pd.Series(rng.integers(10, size=len(pairs)), pairs, name=dressipi.ATTRIBUTE_COLUMNS[2])
        values.to_csv(attributes_path)
    if name == "100-views":
        for path in directory.glob("*_sessions.csv"):
            views = pd.read_csv(path)
            resampled = views.groupby("session_id").sample(100, replace=True, random_state=0)
            resampled.assign(item_id=rng.choice(views["item_id"], len(resampled))).to_csv(path, index=False)
