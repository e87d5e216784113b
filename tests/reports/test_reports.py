"""The run log and the HTML report of a submission."""

import pandas as pd
import pytest
from helpers import ReportParser, build_small_settings, read_csv

import sessionrank


@pytest.mark.slow
def test_report_matches_output_files_and_is_self_contained(dressipi_directory, tmp_path):
    settings = build_small_settings("fast")
    result = sessionrank.submit(dressipi_directory, tmp_path, "fast", settings=settings)["leaderboard"]
    report, model = ReportParser(tmp_path / "report.html"), sessionrank.load(tmp_path / "model")
    assert all(link.startswith("#") for link in report.links)
    assert report.tags.count("svg") == 3
    assert "attribute cosine" in report.text

    expected = [
        value
        for summary in (model.validation, result)
        for value in (summary["mrr@100"], *summary["intervals"]["mrr@100"])
    ]
    assert report.get_row_numbers("fast") == pytest.approx(expected, abs=6e-5)
    standalone_model = sessionrank.train("covisitation", dressipi_directory)
    standalone_mrr = standalone_model.evaluate(dressipi_directory)["mrr@100"]
    assert report.get_row_numbers("covisitation")[7:11:3] == pytest.approx(
        [standalone_mrr, standalone_mrr - result["mrr@100"]], abs=6e-5
    )

    labels, views = (
        read_csv(dressipi_directory / f"test_leaderboard_{name}.csv") for name in ("purchases", "sessions")
    )
    training_items = pd.concat(
        [read_csv(dressipi_directory / f"train_{name}.csv") for name in ("purchases", "sessions")]
    )["item_id"]
    session_lengths = labels["session_id"].map(views["session_id"].value_counts())
    for name, row_mask in {
        "3-4": session_lengths.isin([3, 4]),
        "label not in training": ~labels["item_id"].isin(training_items),
    }.items():
        score = sessionrank.score(tmp_path / "leaderboard.csv", labels[row_mask])["mrr@100"]
        assert report.get_row_numbers(name)[:2] == pytest.approx([row_mask.sum(), score], abs=6e-5)


def test_each_submission_appends_one_run_log_row(dressipi_copy, tmp_path):
    first_results = sessionrank.submit(dressipi_copy, tmp_path, "popularity")
    (tmp_path / "ledger.csv").write_text((tmp_path / "ledger.csv").read_text().rstrip())
    (dressipi_copy / "test_final_purchases.csv").unlink()
    sessionrank.submit(dressipi_copy, tmp_path, "covisitation", seed=2, settings={"reach": 3})
    run_log = read_csv(tmp_path / "ledger.csv")
    assert run_log[["recipe", "seed", "settings"]].to_numpy().tolist() == [
        ["popularity", "0", ""],
        ["covisitation", "2", "reach=3"],
    ]
    assert run_log["final_mrr@100"].tolist() == [f"{first_results['final']['mrr@100']:.5f}", ""]


def test_user_text_is_escaped_in_html_and_csv(dressipi_directory, tmp_path):
    recipe = tmp_path / "=1+1<script>$^$.toml"
    recipe.write_text('base = "transformer"')
    sessionrank.submit(dressipi_directory, tmp_path, recipe, settings=build_small_settings("transformer"))
    report = ReportParser(tmp_path / "report.html")
    assert ("script" in report.tags, recipe.stem in report.text) == (False, True)
    assert read_csv(tmp_path / "ledger.csv")["recipe"][0] == f"'{recipe.stem}"
