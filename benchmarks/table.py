"""Benchmark every command, call and model on DATA and on synthetic workloads, as one Markdown table."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from commands import time_commands
from measure import run_python
from workloads import WORKLOADS, write_workload


def format_rate(rate: float) -> str:
    """Format `rate` in thousands, or as a dash for a model whose `fit` is a no-op."""
    return "-" if rate > 1e9 else f"{float(f'{rate / 1000:.2g}'):,g}"


def measure_column(data: Path, recipe: str, benchmark_groups: list[str]) -> dict[str, str]:
    cells = dict(time_commands(data, recipe)) if "commands" in benchmark_groups else {}
    if "models" in benchmark_groups:
        run = run_python(Path(__file__).with_name("models.py"), data)
        for name, rates in json.loads(run.stdout).items():
            cells[f"`{name}`"] = " / ".join(map(format_rate, rates))
        cells["all models, peak"] = f"{run.peak_gb:.1f} GB"
    print(data.name, json.dumps(cells), file=sys.stderr, flush=True)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--recipe", default="covisitation", help="the recipe for `submit` and the later calls"
    )
    parser.add_argument("--shapes", nargs="*", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--parts", nargs="+", choices=["commands", "models"], default=["commands", "models"])
    options = parser.parse_args()
    columns = {options.data.name: measure_column(options.data, options.recipe, options.parts)}
    for workload in options.shapes:
        with tempfile.TemporaryDirectory() as temporary_directory:
            write_workload(workload, directory := Path(temporary_directory, workload))
            columns[workload] = measure_column(directory, options.recipe, options.parts)

    print("Models: thousands per second, of training events / of scored sessions.\n")
    print("|", *(f"| {name}" for name in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for row in columns[options.data.name]:
        print(f"| {row}", *(f"| {cells[row]}" for cells in columns.values()), "|")


if __name__ == "__main__":
    main()
