"""Ablation on synthetic data with known category effects: local, resumed after a kill, and on Ray."""

import shutil
import sys
import tomllib
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import (
    ReportParser,
    edit_csv,
    kill_process,
    read_csv,
    snapshot_directory,
    start_cli_process,
    wait_until,
)

import sessionrank
from sessionrank.config.recipes import Recipe
from sessionrank.errors import ConfigError
from sessionrank.models.factory import build_recommender
from sessionrank.readers.dressipi import DressipiDirectory
from sessionrank.readers.synthetic import write_demo

# The drifting category, a useful one, and a noise category, renamed to strings that need escaping.
CATEGORY_RENAMES = {"13": "=1+1", "7": "<script>", "2": "$x^$"}
USEFUL_CATEGORIES, DRIFTING_CATEGORIES, NOISE_CATEGORIES = (
    ["<script>", "23", "41"],
    ["=1+1"],
    ["$x^$", "3", "4", "5"],
)
RECIPE = """
base = "transformer"
layers = 1
width = 32
batch_size = 256
device = "cpu"
stages.hidden = { epochs = 1, rate = 0.02 }
stages.purchases.rate = 0.004
"""
RAY_PLUGIN = """
import psutil

import sessionrank
from sessionrank.models.baselines.covisitation import Covisitation


@sessionrank.register_model("ray-only")
class RayOnly(Covisitation):
    def fit(self, *arguments):
        assert "ray::_execute_task" in " ".join(psutil.Process().cmdline())
        super().fit(*arguments)
"""


@pytest.fixture(scope="module")
def ablation_directory(tmp_path_factory):
    """A directory with the data set `data` and the recipe `small.toml`."""
    directory = tmp_path_factory.mktemp("ablation")
    write_demo(directory / "data", 6000, 1000, 28, seed=0, drift=True)
    edit_csv(
        directory / "data/item_features.csv",
        lambda rows: rows.replace({"feature_category_id": CATEGORY_RENAMES}).query(
            f"feature_category_id in {USEFUL_CATEGORIES + DRIFTING_CATEGORIES + NOISE_CATEGORIES}"
        ),
    )
    (directory / "small.toml").write_text(RECIPE)
    return directory


def start_ablation(directory, output_directory, *options):
    inputs = "--data", directory / "data", "--recipe", directory / "small.toml"
    count_options = "--seeds", 3, "--combinations", 2, "--sample", 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")  # one thread per local worker, as on Ray
        return start_cli_process("ablate", *inputs, "--out", output_directory, *count_options, *options)


def get_job_mtimes(study_directory):
    return {path: path.stat().st_mtime_ns for path in study_directory.glob("jobs/[!.]*")}


@pytest.fixture(scope="module")
def resumed_study(ablation_directory):
    """A study that was killed after at least 8 jobs, and then resumed to completion."""
    directory = ablation_directory / "study"
    options = "--workers", 2, "--keep", ablation_directory / "features/selected"
    process = start_ablation(ablation_directory, directory, *options)
    wait_until(lambda: len(get_job_mtimes(directory)) >= 8, process)
    with pytest.raises(ConfigError, match="Another run"):
        sessionrank.ablate(ablation_directory / "data", directory, ablation_directory / "small.toml")
    kill_process(process)
    mtimes_at_kill = get_job_mtimes(directory)
    process = start_ablation(ablation_directory, directory, *options)
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return SimpleNamespace(
        directory=directory,
        stdout=stdout,
        resumed_job_count=stderr.count("] "),
        mtimes_at_kill=mtimes_at_kill,
    )


@pytest.mark.slow
def test_resume_runs_only_unfinished_jobs(resumed_study):
    mtimes = get_job_mtimes(resumed_study.directory)
    assert resumed_study.mtimes_at_kill.items() < mtimes.items()
    assert resumed_study.resumed_job_count == len(mtimes) - len(resumed_study.mtimes_at_kill)


@pytest.mark.slow
def test_verdicts_match_ground_truth(resumed_study):
    rows = read_csv(resumed_study.directory / "effects.csv")
    rows["name"] = rows["name"].str.removeprefix("'")
    verdicts = rows[rows["kind"] == "category"].groupby("verdict")["name"].agg(set).to_dict()
    assert verdicts == {
        "useful": set(USEFUL_CATEGORIES),
        "harmful": set(DRIFTING_CATEGORIES),
        "inconclusive": set(NOISE_CATEGORIES),
    }
    useful_gain, drifting_gain = rows[rows["kind"] == "check"]["gain"].astype(float)
    assert useful_gain < -0.02 < 0.02 < drifting_gain
    assert (rows["kind"] == "derived").sum() == 5
    assert rows[rows["kind"] == "confirmation"]["verdict"].tolist() == ["confirmed"]
    assert "harmful: =1+1; inconclusive: the other 4." in resumed_study.stdout
    assert "is confirmed" in resumed_study.stdout
    assert (resumed_study.directory / "features.toml").exists()


@pytest.mark.slow
def test_confirmed_feature_set_improves_test_mrr(resumed_study, ablation_directory):
    excluded = tomllib.loads((ablation_directory / "features/selected.toml").read_text())["leave_out"]
    assert set(DRIFTING_CATEGORIES) <= set(excluded) <= set(DRIFTING_CATEGORIES + NOISE_CATEGORIES)
    (ablation_directory / "ablated.toml").write_text(
        'base = "small.toml"\nfeatures = "features/selected.toml"'
    )
    data_directory = ablation_directory / "data"
    baseline_mrr, ablated_mrr = (
        sessionrank.train(ablation_directory / name, data_directory).evaluate(data_directory)["mrr@100"]
        for name in ("small.toml", "ablated.toml")
    )
    assert ablated_mrr > baseline_mrr + 0.01


@pytest.mark.slow
def test_report_escapes_names_and_matches_coverage(resumed_study, ablation_directory):
    report = ReportParser(resumed_study.directory / "report.html")
    rows = read_csv(ablation_directory / "features/selected.csv").set_index("name")
    assert "script" not in report.tags
    assert all(link.startswith("#") for link in report.links)
    assert all(f"without {name}" in report.text for name in CATEGORY_RENAMES.values())
    assert "'=1+1" in rows.index
    assert not rows.index.str.startswith("=").any()

    attributes = read_csv(ablation_directory / "data/item_features.csv")
    category_rows = attributes[attributes["feature_category_id"] == "$x^$"]
    item_coverage = category_rows["item_id"].nunique() / attributes["item_id"].nunique()
    expected = [category_rows["feature_value_id"].nunique(), item_coverage]
    assert rows.loc["$x^$", ["values", "item_coverage"]].astype(float).tolist() == pytest.approx(expected)
    assert report.get_row_numbers("$x^$")[:3] == pytest.approx(
        rows.loc["$x^$", "gain":"high"].astype(float), abs=6e-5
    )


def kill_if_busy(worker):
    worker.suspend()
    is_busy = "ray::_execute_task" in " ".join(worker.cmdline())
    (worker.kill if is_busy else worker.resume)()
    return is_busy


def assert_file_plugin_trains_on_ray(address, data_directory, directory):
    (plugin := directory / "ray_only.py").write_text(RAY_PLUGIN)
    (recipe := directory / "ray-only.toml").write_text('model = "ray-only"')
    options = "--data", data_directory, "--out", directory / "comparison", "--seeds", 1, "--ray", address
    process = start_cli_process("compare", "covisitation", recipe, "--plugin", plugin, *options)
    stderr = process.communicate(timeout=240)[1]
    assert process.returncode == 0, stderr
    rows = read_csv(directory / "comparison/comparison.csv").query("metric == 'MRR@100'").set_index("recipe")
    assert rows["failure"].tolist() == ["", ""], stderr
    assert float(rows.loc["ray-only", "mean"]) == float(rows.loc["covisitation", "mean"]) > 0


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for Python 3.15")
def test_ray_survives_node_loss_and_runs_file_plugins(
    resumed_study, ablation_directory, tmp_path, monkeypatch
):
    for name, value in {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
        "RAY_AUTH_TOKEN": np.random.default_rng().bytes(32).hex(),
    }.items():
        monkeypatch.setenv(name, value)
    from ray.cluster_utils import Cluster

    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    # The dashboard's process queries cloud metadata addresses, even with usage statistics off.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    system_config = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "worker_niceness": 0}
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "_system_config": system_config})
    directory = tmp_path / "study"
    try:
        worker_node = cluster.add_node(num_cpus=1)
        assert cluster.address.startswith("127.0.0.1:")
        with monkeypatch.context() as patch:
            patch.delenv("RAY_AUTH_TOKEN")
            patch.setenv("HOME", str(ablation_directory))  # which has no token file
            process = start_ablation(ablation_directory, directory, "--ray", cluster.address)
        assert "ray get-auth-token" in process.communicate(timeout=120)[1]
        assert process.returncode == 2
        assert_file_plugin_trains_on_ray(cluster.address, ablation_directory / "data", tmp_path)

        process = start_ablation(ablation_directory, directory, "--ray", cluster.address)
        wait_until(lambda: len(get_job_mtimes(directory)) >= 12, process)
        raylet = psutil.Process(worker_node.all_processes["raylet"][0].process.pid)
        wait_until(lambda: any(map(kill_if_busy, raylet.children())), process)
        cluster.remove_node(worker_node, allow_graceful=False)
        cluster.add_node(num_cpus=1)  # which joins the running study
        stdout, stderr = process.communicate()
    finally:
        cluster.shutdown()
    assert "a worker died" in stderr
    assert stdout.splitlines()[:-2] == resumed_study.stdout.splitlines()[:-2]
    pd.testing.assert_frame_equal(
        read_csv(directory / "effects.csv"), read_csv(resumed_study.directory / "effects.csv")
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (RECIPE, "No category has a significant effect"),
        ('model = "popularity"', "does not use these features"),
    ],
    ids=["transformer", "popularity"],
)
def test_no_effect_writes_no_feature_set(cli, tmp_path, recipe, message):
    write_demo(tmp_path / "data", 1000, 100, 10, seed=0)
    edit_csv(tmp_path / "data/item_features.csv", lambda rows: rows.query("feature_category_id == '4'"))
    (tmp_path / "recipe.toml").write_text(recipe)
    options = "--data", tmp_path / "data", "--seeds", 2, "--sample", 0, "--workers", 1
    status, stdout, _ = cli(
        "ablate", "--recipe", tmp_path / "recipe.toml", "--out", tmp_path / "study", *options
    )
    assert status == 0
    assert message in stdout
    assert "is confirmed" not in stdout
    assert not (tmp_path / "study/features.toml").exists()


@pytest.mark.slow
def test_mismatched_study_is_not_overwritten(resumed_study, ablation_directory, dressipi_directory, tmp_path):
    shutil.copytree(resumed_study.directory, tmp_path / "study")
    (tmp_path / "user.toml").write_text("leave_out = [3]")
    snapshot = snapshot_directory(tmp_path)
    arguments = {
        "recipe": ablation_directory / "small.toml",
        "data": ablation_directory / "data",
        "out": tmp_path / "study",
    }
    for overrides, message in [
        ({"seed": 1}, "another recipe or seed"),
        ({"data": dressipi_directory}, "other data"),
        ({"out": tmp_path}, "not a study"),
        ({"keep": tmp_path / "user"}, "not an unedited study output"),
        ({"seeds": 1}, "'seeds' = 1"),
    ]:
        with pytest.raises(sessionrank.InputError, match=message):
            sessionrank.ablate(**arguments | overrides)
    with pytest.raises(ConfigError, match="another type"):
        sessionrank.tune(**arguments)
    assert snapshot_directory(tmp_path) == snapshot


@pytest.mark.parametrize("name", ["sihg4sr-light", "sihg4sr-v2", "transformer"])
def test_masking_a_category_equals_removing_it(ablation_directory, name):
    data = DressipiDirectory(ablation_directory / "data").read_training_data().take_oldest(300)
    recipe = Recipe.load(name, {"width": 16, "heads": 2, "features": "all-derived", "device": "cpu"})
    masked, removed = (
        build_recommender(recipe.with_overrides({"features.leave_out": categories}), data.catalogue)
        for categories in ([], ["23"])
    )
    masked.fit(data, None)
    removed.load_state_dict(masked.state_dict())
    sessions, candidates = data.sessions.select_views().slice(0, 50), np.arange(100)

    def compute_scores(recommender):
        return recommender.build_scorer(candidates)(sessions, (candidates[:0], candidates[:0]))

    assert not np.allclose(compute_scores(masked), compute_scores(removed))
    masked.network.set_feature_mask(data.catalogue.drop_categories(["23"]), recipe.settings.features.derived)
    np.testing.assert_array_equal(compute_scores(masked), compute_scores(removed))
