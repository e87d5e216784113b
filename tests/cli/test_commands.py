"""The commands, their outputs and their exit statuses."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SMALL_SETTINGS, append_lines, edit_csv, read_csv, snapshot_directory

import sessionrank
from sessionrank import InputError
from sessionrank.errors import ModelFormatError
from sessionrank.readers.submission import Submission
from sessionrank.runtime import atomic

BASELINE_OPTIONS = ("--recipe", "covisitation")
NETWORK_OPTIONS = ("--recipe", "sihg4sr-v3-enhanced")


@pytest.mark.slow
def test_submit_score_evaluate_and_predict_agree(cli, dressipi_directory, tmp_path):
    overrides = [
        argument for key, value in SMALL_SETTINGS.items() for argument in ("--set", f"{key}={value}")
    ]
    status, stdout, stderr = cli(
        "submit", "--data", dressipi_directory, "--out", tmp_path, "--seed", 3, *NETWORK_OPTIONS, *overrides
    )
    assert status == 0
    assert "validation MRR@100" in stderr
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["final.csv", "leaderboard.csv", "ledger.csv", "model", "report.html"]
    assert sessionrank.load(tmp_path / "model").recipe.settings.seed == 3

    submission_path = tmp_path / "leaderboard.csv"
    candidates = "--candidates", dressipi_directory / "candidate_items.csv"
    assert submission_path.read_text().startswith("session_id,item_id,rank\n")
    score_summary = json.loads(
        cli(
            "score",
            submission_path,
            dressipi_directory / "test_leaderboard_purchases.csv",
            *candidates,
            "--json",
        )[1]
    )
    evaluate_summary = json.loads(
        cli("evaluate", tmp_path / "model", "--data", dressipi_directory, "--json")[1]
    )
    assert evaluate_summary == {**score_summary, "fallback_sessions": 0}
    assert f"MRR@100 {score_summary['mrr@100']:.4f}" in stdout.splitlines()[0]

    sessions_path = dressipi_directory / "test_leaderboard_sessions.csv"
    cli("predict", tmp_path / "model", sessions_path, "--out", tmp_path / "predictions.csv", *candidates)
    assert (tmp_path / "predictions.csv").read_text() == submission_path.read_text()


def test_evaluate_uses_model_id_map(cli, dressipi_directory, dressipi_copy, tmp_path):
    cli("train", "covisitation", "--data", dressipi_directory, "--out", tmp_path / "model")
    append_lines(dressipi_copy / "item_features.csv", "0,1,1")  # would renumber every item
    results = [
        cli("evaluate", tmp_path / "model", "--data", directory)
        for directory in (dressipi_directory, dressipi_copy)
    ]
    assert results[0] == results[1]
    assert "MRR@100" in results[0][1]


def test_predict_preserves_session_ids(cli, dressipi_directory, tmp_path):
    ids = ["007", "7", "NA", 'a,"b"', "9223372036854775809", "é"]
    read_csv(dressipi_directory / "test_final_sessions.csv")[:6].assign(session_id=ids).to_csv(
        tmp_path / "sessions.csv", index=False
    )
    cli("train", "popularity", "--data", dressipi_directory, "--out", tmp_path / "model")
    cli(
        "predict",
        tmp_path / "model",
        tmp_path / "sessions.csv",
        "--out",
        tmp_path / "predictions.csv",
        "--top",
        1,
    )
    assert read_csv(tmp_path / "predictions.csv")["session_id"].tolist() == ids


def test_check_prints_data_summary(cli, dressipi_directory):
    status, stdout, _ = cli("check", dressipi_directory)
    assert status == 0
    for expected in (
        "4,000 sessions",
        "73 categories",
        "are masked",
        "600 purchases of the last 600 sessions",
        "labelled",
    ):
        assert expected in stdout


def test_submit_without_labels(cli, dressipi_copy, tmp_path):
    for labels in dressipi_copy.glob("test_*_purchases.csv"):
        labels.unlink()
    status, stdout, _ = cli("submit", "--data", dressipi_copy, "--out", tmp_path / "out", *BASELINE_OPTIONS)
    assert (status, stdout.count("not scored")) == (0, 2)
    assert "no labelled test part" in cli("evaluate", tmp_path / "out" / "model", "--data", dressipi_copy)[2]


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("train_sessions.csv", Path.unlink, "is missing"),
        ("train_purchases.csv", Path.unlink, "is missing"),
        ("candidate_items.csv", Path.unlink, "is missing"),
        ("test_final_sessions.csv", Path.unlink, "is missing"),
        ("item_features.csv", lambda path: path.write_text(""), "is empty"),
        (
            "train_sessions.csv",
            lambda path: edit_csv(path, lambda rows: rows.drop(columns="date")),
            "no column 'date'",
        ),
        (
            "test_final_sessions.csv",
            lambda path: append_lines(path, "1,1,invalid"),
            "cannot read 'invalid' as a date",
        ),
        (
            "test_final_purchases.csv",
            lambda path: append_lines(path, "absent,1,"),
            "session 'absent' is missing",
        ),
    ],
)
def test_invalid_data_exits_2_without_output(cli, dressipi_copy, tmp_path, name, corrupt, message):
    corrupt(dressipi_copy / name)
    status, stdout, stderr = cli(
        "submit", "--data", dressipi_copy, "--out", tmp_path / "new" / "out", *BASELINE_OPTIONS
    )
    assert (status, stdout, len(stderr.splitlines())) == (2, "", 1)
    assert name in stderr
    assert message in stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recipe", "covisitaton"], "Did you mean 'covisitation'?"),
        (["--set", "widht=3"], "Did you mean 'width'?"),
        (["--set", "epochs=3"], "'stages.clicks.epochs' or 'stages.purchases.epochs'"),
        (["--set", "stages.clicks.epoch=3"], "Did you mean 'stages.clicks.epochs'?"),
        (["--set", "stages.click.epochs=3"], "Did you mean 'clicks'?"),
        (["--set", "width=wide"], "setting 'width' = 'wide'"),
        (["--set", "stages=3", "--set", "widht=3"], "Did you mean 'width'?"),
        (["--set", "backend=dgl", "--set", "device=cuda"], "CPU only"),
        (["--set", "width"], "KEY=VALUE"),
        (["--set", "features=none"], "neither a built-in feature set nor a file"),
        (["--set", "repeat_gate=maybe"], "setting 'repeat_gate' = 'maybe': Input should be a valid boolean"),
        (["--recipe", "fast", "--set", "weights=fited"], "a valid dictionary, or 'fitted'"),
        (["--recipe", "fast", "--set", "networks.widht=1"], "member attention: unknown setting 'widht'"),
        (["--set", "features.leave_ot=1"], "Did you mean 'features.leave_out'?"),
        (["--set", "features.leave_out=7,99"], "category '99', which no item has"),
        (["--set", "features.edges.age=1,2"], "'age' has edges, but 'derived' does not name it"),
        (["--set", "features.edges.popularity=2,1"], "strictly increasing numbers"),
        (["--recipe", "transformer", "--set", "heads=5"], "multiple of heads"),
        (["--recipe", "intel-ensemble", "--set", "features=all-derived"], "set them on a member"),
        (["--recipe", "intel-ensemble", "--set", "weights.level1=1"], "Did you mean 'level-1'"),
        (["--recipe", "intel-ensemble", "--set", "weights.level-1=-1"], "greater than or equal to 0"),
        (
            ["--recipe", "intel-ensemble", "--set", "members.v3-enhanced.widht=1"],
            "member v3-enhanced: unknown",
        ),
        (["--recipe", "intel-ensemble", "--set", "members.v4.width=1"], "no table 'v4'"),
        (["--recipe", "fast", "--set", "weights.covisitation=1"], "has no weight"),
    ],
)
def test_invalid_setting_error_names_key(cli, dressipi_directory, tmp_path, options, message):
    status, _, stderr = cli(
        "submit", "--data", dressipi_directory, "--out", tmp_path, *NETWORK_OPTIONS, *options
    )
    assert status == 2
    assert message in stderr


@pytest.mark.parametrize("fault", [OSError("No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("patch_target", "method", "failing_call"), [(Submission, "write", 2), (atomic, "exchange_paths", 4)]
)
def test_failed_submit_preserves_previous_output(
    dressipi_directory, tmp_path, monkeypatch, fault, patch_target, method, failing_call
):
    sessionrank.submit(dressipi_directory, tmp_path, "popularity")
    snapshot, original_method, call_numbers = (
        snapshot_directory(tmp_path),
        getattr(patch_target, method),
        iter(range(1, 100)),
    )

    def inject_fault(*arguments):
        if next(call_numbers) == failing_call:
            raise fault
        return original_method(*arguments)

    monkeypatch.setattr(patch_target, method, inject_fault)
    with pytest.raises(type(fault)):
        sessionrank.submit(dressipi_directory, tmp_path, "covisitation")
    assert snapshot_directory(tmp_path) == snapshot


def test_out_rejects_input_files_and_working_directory(
    cli, network_model, dressipi_copy, tmp_path, monkeypatch
):
    network_model.save(tmp_path / "model")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    sessions, snapshot = dressipi_copy / "test_final_sessions.csv", snapshot_directory(tmp_path)
    for output_path in (sessions, tmp_path / "model" / "model.json"):
        assert cli("predict", tmp_path / "model", sessions, "--out", output_path)[0] == 2
    assert cli("train", "popularity", "--data", dressipi_copy, "--out", ".")[0] == 2
    assert snapshot_directory(tmp_path) == snapshot


def test_save_overwrites_only_model_files(network_model, dressipi_directory, tmp_path):
    network_model.save(tmp_path / "model")
    sessionrank.train("popularity", dressipi_directory).save(tmp_path / "model")
    assert sessionrank.load(tmp_path / "model").recipe.name == "popularity"
    (tmp_path / "model" / "notes.txt").write_text("user data")
    snapshot = snapshot_directory(tmp_path)
    with pytest.raises(InputError, match=r"notes\.txt"):
        network_model.save(tmp_path / "model")
    assert snapshot_directory(tmp_path) == snapshot


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        (
            "arrays.safetensors",
            lambda content: content[:-9],
            "arrays.safetensors is missing, truncated or altered",
        ),
        (
            "ids.json",
            lambda content: content.replace(b'"1', b'"2'),
            "ids.json is missing, truncated or altered",
        ),
        ("model.json", lambda content: content.replace(b"purchase", b"click"), "model.json is .* altered"),
        ("model.json", lambda content: content[:-9], "not a saved model"),
        ("model.json", lambda content: content.replace(b'format": ', b'format": 99'), "format 99"),
    ],
)
def test_load_rejects_corrupt_model(network_model, tmp_path, name, corrupt, message):
    network_model.save(tmp_path / "model")
    path = tmp_path / "model" / name
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ModelFormatError, match=message):
        sessionrank.load(tmp_path / "model")


def test_cli_imports_numerical_libraries_lazily():
    code = "import sys, sessionrank.cli.main; print({'torch', 'numba', 'numpy', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
