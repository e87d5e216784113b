"""Wall time and peak memory of each command, and the time of each Python call, on one data directory."""

import statistics
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

from measure import run_python

import sessionrank
from sessionrank.readers.layouts import open_data
from sessionrank.readers.submission import Submission


def time_commands(data: Path, recipe: str) -> Iterator[tuple[str, str]]:
    sessions_path = data / "test_leaderboard_sessions.csv"
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory)
        for command in (
            ["--help"],
            ["check", data],
            ["features", "--data", data, "--out", output_directory],
            ["submit", "--data", data, "--out", output_directory, "--recipe", recipe, "--no-cache"],
            ["train", "popularity", "--data", data, "--out", output_directory / "popularity"],
            [
                "predict",
                output_directory / "model",
                sessions_path,
                "--out",
                output_directory / "predictions.csv",
            ],
            ["evaluate", output_directory / "model", "--data", data],
            ["score", output_directory / "leaderboard.csv", data / "test_leaderboard_purchases.csv"],
            [
                "ensemble",
                output_directory / "final.csv",
                output_directory / "final.csv",
                "--out",
                output_directory / "blend.csv",
            ],
            [
                "compare",
                "popularity",
                "repeat",
                "--data",
                data,
                "--out",
                output_directory / "comparison",
                "--seeds",
                1,
            ],
            [
                "tune",
                "popularity",
                "--data",
                data,
                "--out",
                output_directory / "tuning",
                "--trials",
                2,
                "--no-cache",
            ],
        ):
            run = run_python("-m", "sessionrank", *command)
            yield f"`{command[0]}`", f"{run.seconds:.1f} s, {run.peak_gb:.1f} GB"

        model, submission = (
            sessionrank.load(output_directory / "model"),
            Submission.read(output_directory / "final.csv"),
        )
        for name, call in {
            "reading": lambda: open_data(data).read_training_data(),
            "`Model.predict`": lambda: model.predict(sessions_path),
            "writing a submission": lambda: submission.write(output_directory / "copy.csv"),
        }.items():
            yield name, f"{timeit.timeit(call, number=1):.2f} s"
    viewed_items = model.recommend([], top=4)["item_id"].tolist()
    durations = timeit.repeat(lambda: model.recommend(viewed_items), number=1, repeat=301)
    yield "`Model.recommend`", f"{1000 * statistics.median(durations):.1f} ms"
