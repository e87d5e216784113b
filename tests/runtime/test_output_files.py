"""Output formats, formula escaping and the overwrite policy, as the commands apply them."""

import gzip
import json
import os
import resource
import shutil

import pandas as pd
import pytest
from helpers import read_csv, snapshot_directory

import sessionrank
from sessionrank import InputError
from sessionrank.config.recipes import Recipe
from sessionrank.readers.layouts import open_data
from sessionrank.readers.synthetic import write_demo
from sessionrank.reports.formats import format_csv
from sessionrank.studies.directory import open_study

FORMULA_IDS = ["=1+1", "@SUM(A1)", "+1+cmd|x", "-2+3"]
NON_FORMULA_IDS = ["-5", "-Xk3", "plain"]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    write_demo(directory := tmp_path_factory.mktemp("data"), sessions=100, items=150, days=5, seed=0)
    return directory


@pytest.fixture(scope="module")
def submission_directory(data_directory, tmp_path_factory):
    sessionrank.submit(data_directory, directory := tmp_path_factory.mktemp("submission"), "popularity")
    return directory


@pytest.fixture
def predict(cli, data_directory, submission_directory):
    sessions = data_directory / "test_final_sessions.csv"
    return lambda path: cli("predict", submission_directory / "model", sessions, "--out", path)


@pytest.fixture
def model_directory(submission_directory, tmp_path):
    return shutil.copytree(submission_directory / "model", tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "magic"),
    [("lists.parquet", b"PAR1"), ("lists.csv.gz", b"\x1f\x8b"), ("lists.csv.zst", b"\x28\xb5\x2f\xfd")],
)
def test_suffix_selects_format(name, magic, predict, cli, data_directory, submission_directory, tmp_path):
    path, csv_path = tmp_path / name, submission_directory / "final.csv"
    assert [predict(path)[0], predict(path)[0]] == [0, 0]
    assert path.read_bytes().startswith(magic)
    labels = data_directory / "test_final_purchases.csv"
    assert sessionrank.score(path, labels) == sessionrank.score(csv_path, labels)
    assert cli("ensemble", path, csv_path, "--out", tmp_path / "blend.csv")[0] == 0
    assert (tmp_path / "blend.csv").read_bytes() == csv_path.read_bytes()
    assert {entry.name for entry in tmp_path.iterdir()} == {name, "blend.csv"}


def test_parquet_keeps_id_types(cli, tmp_path):
    lists = pd.DataFrame({"session_id": [7, 7], "item_id": ["007", "=1+1"], "rank": [1, 2]})
    lists.to_parquet(source := tmp_path / "a.parquet")
    assert cli("ensemble", source, source, "--out", tmp_path / "b.parquet")[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "b.parquet"), lists)


@pytest.mark.parametrize("name", ["unrelated.parquet", "unrelated.csv.gz", "truncated.csv.gz", "new.xlsx"])
def test_unrelated_file_or_unsupported_format_is_rejected(name, predict, tmp_path):
    pd.DataFrame({"session_id": [1], "price": [2]}).to_parquet(tmp_path / "unrelated.parquet")
    (tmp_path / "unrelated.csv.gz").write_bytes(gzip.compress(b"user,session_id,item_id,rank\n"))
    (tmp_path / "truncated.csv.gz").write_bytes(b"\x1f\x8b\x08")
    before = snapshot_directory(tmp_path)
    status, _, message = predict(tmp_path / name)
    assert (status, name in message, snapshot_directory(tmp_path)) == (2, True, before)


@pytest.mark.parametrize("name", ["lists.csv", "lists.csv.gz", "lists.parquet"])
def test_failed_write_reports_cause_and_keeps_file(name, predict, tmp_path):
    predict(tmp_path / name)
    before, limits = snapshot_directory(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        status, _, message = predict(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, f"too large: '{tmp_path}'" in message, snapshot_directory(tmp_path)) == (2, True, before)


def test_symlink_target_is_checked_and_written(predict, submission_directory, tmp_path):
    (target := tmp_path / "target.csv").write_text("unrelated")
    (link := tmp_path / "link.csv").symlink_to(target)
    assert (predict(link)[0], target.read_text()) == (2, "unrelated")
    target.write_text("")
    assert (predict(link)[0], link.is_symlink()) == (0, True)
    assert target.read_bytes() == (submission_directory / "final.csv").read_bytes()


def test_ensemble_writes_to_fifo(cli, tmp_path):
    (source := tmp_path / "a.csv").write_text("session_id,item_id,rank\ns,i,1\n")
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    assert cli("ensemble", source, source, "--out", fifo)[0] == 0
    assert os.read(reader, 100) == source.read_bytes()
    os.close(reader)


def test_csv_output_escapes_formulas_and_reads_back(cli, tmp_path):
    ids = FORMULA_IDS + NON_FORMULA_IDS
    rows = [(session, item) for index, session in enumerate(ids) for item in (ids * 2)[index : index + 3]]
    events = pd.DataFrame(rows, columns=["session_id", "item_id"])
    events["date"] = pd.date_range("2024-03-01", periods=len(rows), freq="min")
    events.to_csv(log := tmp_path / "events.csv", index=False)
    lists = tmp_path / "lists.csv"
    for arguments in (
        ("train", "popularity", "--data", log, "--out", tmp_path / "model"),
        ("predict", tmp_path / "model", log, "--out", lists),
        ("ensemble", lists, lists, "--out", tmp_path / "blend.csv"),
        ("features", "--data", log, "--out", tmp_path),
    ):
        assert cli(*arguments)[0] == 0
    expected = {f"'{text}" for text in FORMULA_IDS} | set(NON_FORMULA_IDS)
    for name in "lists.csv", "blend.csv", "feature_views.csv":
        table = read_csv(tmp_path / name)
        assert set(table["session_id"]) == set(table["item_id"]) == expected
    assert set(sessionrank.blend([lists, lists])["item_id"]) == set(ids)


def test_report_tables_escape_formulas_but_not_numbers():
    assert format_csv([["=1+1", "-Xk3", -0.5, None]]) == "'=1+1,-Xk3,-0.5,\n"


def test_unrelated_run_log_file_is_rejected_before_training(data_directory, tmp_path, monkeypatch):
    (tmp_path / "ledger.csv").write_text("date,amount\n2024-03-01,5\n")
    before = snapshot_directory(tmp_path)
    monkeypatch.setattr(
        "sessionrank.workflows.training.build_recommender", lambda *_: pytest.fail("training started")
    )
    with pytest.raises(InputError, match=r"ledger\.csv"):
        sessionrank.submit(data_directory, tmp_path, "popularity")
    assert snapshot_directory(tmp_path) == before


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", "desktop.ini", "._model.json"])
def test_metadata_file_blocks_neither_model_nor_study(name, model_directory, tmp_path):
    (study_directory := tmp_path / "study").mkdir()
    for directory in model_directory, study_directory:
        (directory / name).write_bytes(b"\0\1")
    sessionrank.load(model_directory).save(model_directory)
    with open_study(study_directory, "comparison"):
        assert (study_directory / "study.json").exists()


@pytest.mark.parametrize("name", ["model.json", "ids.json", "arrays.safetensors"])
@pytest.mark.parametrize("content", [None, b"", b"garbage"])
def test_corrupt_model_is_replaced(name, content, model_directory):
    model = sessionrank.load(model_directory)
    (model_directory / name).unlink()
    if content is not None:
        (model_directory / name).write_bytes(content)
    model.save(model_directory)
    assert sessionrank.load(model_directory).recipe.name == "popularity"


@pytest.mark.parametrize("name", ["model.json", "ids.json", ".env", ".DS_Store/notes.txt"])
def test_directory_with_user_file_is_rejected(name, model_directory, tmp_path):
    (path := tmp_path / "unrelated" / name).parent.mkdir(parents=True)
    path.write_text('{"learner": "xgboost"}')
    before = snapshot_directory(tmp_path)
    with pytest.raises(InputError, match="not part of a model"):
        sessionrank.load(model_directory).save(tmp_path / "unrelated")
    assert snapshot_directory(tmp_path) == before


def test_load_restores_model_after_kill_between_renames(model_directory, tmp_path):
    staging = tmp_path / ".sessionrank-abcd1234"
    shutil.copytree(model_directory, staging / "new/model")
    (staging / "old").mkdir()
    model_directory.rename(staging / "old/model")
    assert sessionrank.load(model_directory).recipe.name == "popularity"


def test_study_of_earlier_version_explains_changed_data(data_directory, tmp_path):
    subject = Recipe.load("popularity"), open_data(data_directory).read_training_data()
    with open_study(tmp_path, "tuning", subject):
        (tmp_path / "report.html").write_text("results")
    manifest = json.loads((tmp_path / "study.json").read_text())
    (tmp_path / "study.json").write_text(json.dumps(manifest | {"code": "earlier", "data": "different"}))
    before = snapshot_directory(tmp_path)
    with (
        pytest.raises(InputError, match=r"cannot be extended.*reads differently.*report\.html"),
        open_study(tmp_path, "tuning", subject),
    ):
        pass
    assert snapshot_directory(tmp_path) == before
