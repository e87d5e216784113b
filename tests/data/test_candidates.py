"""A list of candidates may be the test period's purchases, as in the challenge, or a stock list."""

import numpy as np
import pandas as pd
import pytest

import sessionrank
from sessionrank.data.split import split_by_time
from sessionrank.readers.layouts import open_data


def write_stock_list(directory, item_ids, stock_fraction):
    in_stock = np.array(item_ids)[np.random.default_rng(0).random(len(item_ids)) < stock_fraction]
    pd.DataFrame({"item_id": in_stock}).to_csv(directory / "candidate_items.csv", index=False)


def test_purchase_list_validates_among_purchased_items(data):
    holdout = split_by_time(data)[1]
    assert set(holdout.candidates) == set(holdout.labels)


@pytest.mark.parametrize("stock_fraction", [0.5, 1])
def test_stock_list_validates_among_all_items(data, dressipi_copy, stock_fraction):
    write_stock_list(dressipi_copy, data.catalogue.items.ids.to_pylist(), stock_fraction)
    assert len(split_by_time(open_data(dressipi_copy).read_training_data())[1].candidates) == len(
        data.catalogue.items
    )


@pytest.mark.slow
def test_stock_list_trains_the_same_reranker_as_no_list(data, dressipi_copy):
    write_stock_list(dressipi_copy, data.catalogue.items.ids.to_pylist(), 1)
    settings, sessions = {"folds": 1, "trees": 10}, dressipi_copy / "test_final_sessions.csv"
    actual = sessionrank.train("lightgbm", dressipi_copy, settings=settings)
    (dressipi_copy / "candidate_items.csv").unlink()
    expected = sessionrank.train("lightgbm", dressipi_copy, settings=settings)
    assert actual.validation == expected.validation
    pd.testing.assert_frame_equal(actual.predict(sessions), expected.predict(sessions))
