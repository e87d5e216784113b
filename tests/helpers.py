import re
import subprocess
import sys
import time
from contextlib import suppress
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

import sessionrank
from sessionrank.config.recipes import Recipe
from sessionrank.config.resources import list_builtin_files
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.ids import IdMap
from sessionrank.data.sessions import Sessions
from sessionrank.kernels.ragged import compute_offsets
from sessionrank.readers.layouts import open_data

BUILTIN_RECIPES = [
    name for name in list_builtin_files("recipe") if "-study-" not in name and "-clicks" not in name
]
# Combinations or variants of other recipes. They skip the full contract suite.
DERIVED_RECIPES = {"best", "sihg4sr-light", "sihg4sr-v3", "intel-ensemble-published"} | {
    name for name in BUILTIN_RECIPES if name.endswith("-published") or name.startswith("sgc-gnn-")
}
RECIPES = [name for name in BUILTIN_RECIPES if name not in DERIVED_RECIPES]

# Makes a network train in seconds.
SMALL_SETTINGS = {
    "width": 32,
    "heads": 2,
    "device": "cpu",
    "batch_size": 128,
    "stages.clicks.rate": 0.02,
    "stages.purchases.rate": 0.004,
}


def build_small_settings(name, task="purchase"):
    """Return overrides that make any recipe train in seconds."""

    def iter_overrides(values, prefix):
        for member_name, member in values.get("members", {}).items():
            yield from iter_overrides(member, f"{prefix}members.{member_name}.")
        if "folds" in values:
            yield f"{prefix}folds", 1
        if "trees" in values:
            yield f"{prefix}trees", 40
        if "stages" in values:
            yield from ((prefix + key, value) for key, value in SMALL_SETTINGS.items() if key in values)
            yield f"{prefix}precision", "float32"  # faster than bfloat16 at this size
            yield f"{prefix}item_hidden", min(values["item_hidden"], 16)
            max_epochs = 1 if values["model"].startswith("sihg4sr") else 2
            for (stage, settings), rate in zip(values["stages"].items(), (0.02, 0.004), strict=False):
                yield f"{prefix}stages.{stage}.rate", rate
                yield f"{prefix}stages.{stage}.epochs", min(settings["epochs"], max_epochs)

    return dict(iter_overrides(Recipe.load(name, task=task).to_dict(), ""))


def train_small_model(name, data, **options):
    task = open_data(data).read_training_data().task
    return sessionrank.train(name, data, settings=build_small_settings(name, task), **options)


def build_sessions(*lists):
    item_indices = np.array([item for items in lists for item in items], np.int32)
    offsets = compute_offsets(np.array([len(items) for items in lists]))
    return Sessions(
        offsets, item_indices, np.arange(len(item_indices)), np.zeros(len(item_indices), np.uint8)
    )


def to_item_lists(sessions):
    return [row.tolist() for row in np.split(sessions.item_indices, sessions.offsets[1:-1])]


def generate_catalogue(rng, item_count=30, row_count=120):
    """Some items have several values in a category, and the last three have no attributes."""
    columns = rng.integers([item_count - 3, 6, 4], size=(row_count, 3)).astype(str).T
    return Catalogue.from_rows(
        IdMap.from_columns(pa.array(map(str, range(item_count)))),
        *(pa.chunked_array([list(column)]) for column in columns),
    )


def generate_sessions(rng, session_count=12, item_count=30):
    return build_sessions(*(rng.integers(item_count, size=rng.integers(1, 12)) for _ in range(session_count)))


def write_recipe(directory, text):
    (directory / "recipe.toml").write_text(text)
    return directory / "recipe.toml"


def read_csv(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def edit_csv(path, transform):
    transform(read_csv(path)).to_csv(path, index=False)


def append_lines(path, *lines):
    path.write_text(path.read_text() + "".join(f"{line}\n" for line in lines))


def snapshot_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def start_cli_process(*arguments):
    """Start the command line in a subprocess, with stdout and stderr piped."""
    command = [sys.executable, "-m", "sessionrank", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_until(condition, process=None, timeout_seconds=240):
    """Poll `condition`. Fail on timeout, or if `process` exits first."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.02)


def kill_process(process, timeout_seconds=60):
    """Send SIGKILL to `process` only, and assert that it had workers and that they exit too."""
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    try:
        process.communicate(timeout=timeout_seconds)  # the workers inherit its pipes
        wait_until(lambda: not any(map(_is_alive, workers)), timeout_seconds=timeout_seconds)
    finally:
        for worker in filter(_is_alive, workers):
            with suppress(psutil.NoSuchProcess):
                worker.kill()
    assert workers


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.rows, self.text = [], [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]
        self.rows += [""] * (tag == "tr")

    def handle_data(self, text):
        self.text += text
        self.rows[-1:] = [row + f" {text}" for row in self.rows[-1:]]

    def get_row_numbers(self, name):
        """Return the numbers in the first table row that starts with `name`."""
        row = next(row.strip() for row in self.rows if row.strip().startswith(name))
        return [
            float(number) for number in re.findall(r"[-+]?\d+\.?\d*", row.removeprefix(name).replace(",", ""))
        ]
