"""The top k of each row of a score matrix."""

import numpy as np
import pytest

from sessionrank.kernels.cpu.top_k import select_top_k


@pytest.mark.parametrize("top", [1, 10, 100, 1500])
@pytest.mark.parametrize("column_count", [7, 449, 5000])
def test_top_columns_match_a_stable_sort(top, column_count):
    rng = np.random.default_rng(top)
    scores = rng.normal(size=(6, column_count)).astype(np.float32)
    scores[1], scores[2], scores[3] = scores[1].round(), np.sort(scores[2]), 0
    scores[4, scores[4] < 2.5] = -np.inf
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :top]
    np.testing.assert_equal(select_top_k(scores, top), (expected, np.take_along_axis(scores, expected, 1)))
