"""One item has one id at every entry point."""

import unicodedata
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import sessionrank
from sessionrank import InputError
from sessionrank.data.ids import IdMap, escape_formulas, normalize_ids, unescape_formulas
from sessionrank.readers.tables import read_table

NFC, NFD = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
RELEASED_MODEL = Path(__file__).parents[1] / "released/0.4.1/models/unusual-ids/model"
ID_MAP = IdMap(pa.array(["1005", "7", "007", NFC, "Tee", "=1+1"]))


def normalize_values(values, **options):
    return normalize_ids(pa.chunked_array([values]), "row {}".format, **options).to_pylist()


def test_each_value_is_normalized_independently():
    unchanged = ["1005", "007", "7", "Tee", "tee", "1.10", "1.1", "v1.0", "1e5", "-Xk3", "'tis"]
    assert normalize_values(["1005.0", NFD, *unchanged]) == ["1005", NFC, *unchanged]
    assert normalize_values([NFD, "5.0"], known=IdMap(pa.array(["5", "5.0"]))) == [NFC, "5.0"]


def read_item_ids(values):
    return read_table(pd.DataFrame({"item_id": values}), ["item_id"]).get_ids("item_id")


def test_binary_ids_stay_distinct_and_match_their_lookup():
    ids = [uuid.UUID(int=2**127 + index).bytes for index in range(300)] + [b"sku-1", b"\xff\x00"]
    assert IdMap.from_columns(read_item_ids(ids)).lookup(ids).tolist() == list(range(len(ids)))


@pytest.mark.parametrize(
    "values",
    [[1.0, 2.0**53], np.array([1, 2**24], np.float32), ["1", "9007199254740992.0"], ["1", "1e+16"]],
)
def test_inexact_floats_are_rejected(values):
    with pytest.raises(InputError, match=r"row 2: .*may have merged"):
        read_item_ids(values)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        iter,
        np.array,
        pd.Series,
        pd.Index,
        pa.array,
        torch.tensor,
        lambda ids: list(torch.tensor(ids)),
        lambda ids: pa.chunked_array([ids]),
        lambda ids: np.array(ids, np.float32),
        lambda ids: [f" {value}.0" for value in ids],
    ],
)
def test_lookup_accepts_flat_containers(convert):
    assert ID_MAP.lookup(convert([7, 1005, 8])).tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    "ids",
    [
        *([[7]], [(7, 1)], [{"id": 7}], {"7": 1}, [None], None, "7", 7, [True], [np.nan], [object()]),
        *(torch.tensor([[7]]), torch.tensor(7), np.array([[7]]), pd.DataFrame({"id": [7]}), pa.array([[7]])),
        *([2.0**53], torch.tensor([2.0**24]), pd.Series([2**24], dtype="float32")),
    ],
)
def test_lookup_rejects_other_types(ids):
    with pytest.raises(InputError):
        ID_MAP.lookup(ids)


def test_formulas_are_escaped_reversibly():
    formulas = ["=1+1", "+cmd|x", "@SUM(A1)", "-2+3", "-2-3", "'=1+1", "''@x"]
    non_formulas = ["-5", "+5", "-1.5", "-Xk3", "-Xk3-a_b", "'-5", "'tis", "a=b"]
    escaped = escape_formulas(pa.array(formulas + non_formulas)).to_pylist()
    assert escaped == [f"'{text}" for text in formulas] + non_formulas
    assert normalize_values(escaped) == formulas + non_formulas
    assert normalize_values(escaped, is_escaped=False) == escaped
    rng = np.random.default_rng(0)
    texts = pa.array(["".join(rng.choice(list("'=+-@a1 |"), 4)) for _ in range(2000)])
    assert unescape_formulas(escape_formulas(texts)).equals(texts)


def test_released_model_keeps_unnormalized_ids():
    model = sessionrank.load(RELEASED_MODEL)
    ids = model.items.ids.to_pylist()
    assert model.items.lookup(ids).tolist() == list(range(len(ids)))
    stored_ids = ["2010.0", unicodedata.normalize("NFD", "piñata")]
    assert model.items.lookup([2010, "piñata"]).tolist() == [ids.index(value) for value in stored_ids]
    items = [*stored_ids, "1005", "1005.0", NFC, NFD]
    later_events = pd.DataFrame(
        {"session_id": 1, "item_id": items, "date": pd.date_range("2021-07-01", periods=6)}
    )
    assert sessionrank.train("covisitation", later_events, start=model).items.ids.to_pylist() == ids


def test_released_model_predicts_from_unnormalized_ids():
    model = sessionrank.load(RELEASED_MODEL)
    ids = [value for value in model.items.ids.to_pylist() if value != "(not set)"]
    actual = model.predict(pd.DataFrame({"session_id": range(len(ids)), "item_id": ids}), top=5)
    assert actual["item_id"].tolist() == [
        item for value in ids for item in model.recommend([value], top=5)["item_id"]
    ]
    sessions = pd.DataFrame({"session_id": [1], "item_id": ["7"]})
    candidates = pd.DataFrame({"item_id": ["1005.0", "2010"]})
    assert set(model.predict(sessions, candidates=candidates)["item_id"]) == {"1005.0", "2010.0"}


def test_only_text_files_are_unescaped():
    assert read_item_ids(["'=1+1", "=1+1"]).to_pylist() == ["'=1+1", "=1+1"]
