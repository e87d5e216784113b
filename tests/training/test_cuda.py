"""Every network on a real CUDA device, against the CPU."""

import numpy as np
import pytest
import torch
from helpers import RECIPES, build_small_settings, read_csv

import sessionrank
from sessionrank.config.recipes import Recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
NETWORK_RECIPES = [name for name in RECIPES if Recipe.load(name).stages]


def predict_all_scores(model, sessions):
    lists = model.predict(sessions, top=len(model.items))
    return lists.pivot(index="session_id", columns="item_id", values="score")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", [*NETWORK_RECIPES, "fast", "intel-ensemble"])
def test_cuda_model_learns_and_scores_the_same_on_the_cpu(
    name, precision, dressipi_directory, tmp_path, monkeypatch
):
    settings = build_small_settings(name) | {"networks.device": "cuda", "networks.precision": precision}
    model = sessionrank.train(name, dressipi_directory, settings=settings, cache=False, workers=1)
    popularity = sessionrank.train("popularity", dressipi_directory)
    assert (
        model.evaluate(dressipi_directory)["mrr@100"] > 3 * popularity.evaluate(dressipi_directory)["mrr@100"]
    )

    model.save(tmp_path / "model")
    sessions = read_csv(dressipi_directory / "test_leaderboard_sessions.csv")
    cuda_scores = predict_all_scores(model, sessions)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    cpu_scores = predict_all_scores(sessionrank.load(tmp_path / "model"), sessions)
    # An ensemble's ranks and trees are discontinuous, so they amplify rounding differences.
    max_mismatch_fraction = 0 if name in NETWORK_RECIPES else 1e-3
    assert (~np.isclose(cuda_scores, cpu_scores, rtol=1e-3, atol=1e-6)).mean() <= max_mismatch_fraction
