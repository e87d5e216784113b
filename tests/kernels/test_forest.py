"""The SIMD forest against LightGBM's predictor."""

import lightgbm
import numpy as np
import pytest

from sessionrank.kernels.cpu.forest import Forest


@pytest.mark.parametrize(("leaf_count", "tree_count"), [(2, 1), (16, 40), (300, 5)])
def test_forest_matches_lightgbm_around_thresholds(leaf_count, tree_count):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 5)).astype(np.float32)
    features[:, 1] = features[:, 1].round()
    target = features[:, 0] * features[:, 1] + np.sin(3 * features[:, 2])
    parameters = {"num_leaves": leaf_count, "min_data_in_leaf": 2, "verbosity": -1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(features, target), tree_count)
    thresholds = booster.trees_to_dataframe()["threshold"].dropna().to_numpy(np.float32)
    boundary_values = np.concatenate(
        [thresholds, np.nextafter(thresholds, np.inf), np.nextafter(thresholds, -np.inf), [0, 1e30]]
    )
    boundary_values[abs(boundary_values) < 1e-30] = 0  # LightGBM reads these as zero
    rows = np.vstack([features, rng.choice(boundary_values, (3001, 5))], dtype=np.float32)
    forest = Forest(booster.model_to_string())
    np.testing.assert_allclose(forest.sum_gains(rows.shape[1]), booster.feature_importance("gain"), 1e-4)
    np.testing.assert_allclose(forest(rows), booster.predict(rows), atol=1e-5)
    np.testing.assert_array_equal(forest(rows[70:73]), forest(rows)[70:73])
