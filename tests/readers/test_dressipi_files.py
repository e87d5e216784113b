"""Variants of a CSV file read to the same data, or raise an error that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import append_lines, edit_csv, read_csv, to_item_lists

from sessionrank import InputError
from sessionrank.data.sessions import PURCHASE
from sessionrank.readers.dressipi import DressipiDirectory
from sessionrank.readers.interactions import RawInteractions, read_candidates

CLEAN_CSV = """session_id,item_id,date
3,007,2020-12-18 21:25:00.37
3,7,2020-12-18 21:19:48
13,NA,2020-03-02 09:05:27.1
"""
EXPECTED_TIMES = np.array(
    ["2020-12-18T21:25:00.370", "2020-12-18T21:19:48", "2020-03-02T09:05:27.100"], "datetime64[ms]"
)


def reformat_dates(pattern):
    return re.sub(r"(\d{4})-(\d\d)-(\d\d)", pattern, CLEAN_CSV)


CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "spaces": CLEAN_CSV.replace(",", ", "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN_CSV),
    "quotes and spaces": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN_CSV).replace(",", ", "),
    "quotes and semicolons": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN_CSV).replace(",", ";"),
    "tabs and commas in text": CLEAN_CSV.replace(",", "\t").replace("\n", "\ta, b, c, d, e, f\n"),
    "lines in a cell": CLEAN_CSV.replace("\n", ',"one\ntwo"\n'),
    "windows": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 2),
    "title": "Views, exported today\n\n" + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("\n13", "\n\n  \n,,\n13") + "\n\n",
    "header words": CLEAN_CSV.replace("session_id,item_id,date", "Session ID,ItemId, DATE"),
    "extra column": CLEAN_CSV.replace("\n", ",x\n"),
    "floats": CLEAN_CSV.replace("3,", "3.0,"),
    "T": CLEAN_CSV.replace(" ", "T"),
    "zone": CLEAN_CSV.replace(" 21:", " 23:")
    .replace(" 09:", " 11:")
    .replace("\n", "+02:00\n")
    .replace("e+02:00", "e"),
    "day first": reformat_dates(r"\3/\2/\1"),
    "month first": reformat_dates(r"\2/\3/\1"),
    "dots": reformat_dates(r"\3.\2.\1"),
    "month names": reformat_dates(r"\3 \2 \1").replace(" 12 ", " Dec ").replace(" 03 ", " Mar "),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_read_identically(variant, tmp_path):
    path = tmp_path / "date=1" / "views [1]*.csv"
    path.parent.mkdir()
    path.write_bytes(CSV_VARIANTS[variant].encode())
    views = RawInteractions.read(path)
    assert views.session_ids.ids.take(views.session_indices).to_pylist() == ["3", "3", "13"]
    assert views.item_ids.ids.take(views.item_indices).to_pylist() == ["007", "7", "NA"]
    assert views.timestamps.tolist() == EXPECTED_TIMES.astype(np.int64).tolist()


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_dataframe_matches_file(zone):
    date = pd.Series(EXPECTED_TIMES).dt.tz_localize("UTC").dt.tz_convert(zone)
    views = RawInteractions.read(
        pd.DataFrame({"session_id": [3, 3, 13], "item_id": [5.0, 6.0, 5.0], "date": date})
    )
    assert views.item_ids.ids.to_pylist() == ["5", "6"]
    assert views.timestamps.tolist() == EXPECTED_TIMES.astype(np.int64).tolist()


def test_title_above_single_column_is_skipped(tmp_path, caplog):
    (tmp_path / "items.csv").write_text("Items on sale\n\nitem_id\n4\n\n8\n4\n")
    assert read_candidates(tmp_path / "items.csv").ids.to_pylist() == ["4", "8"]
    assert "skipped above the header" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("session_id,item_id,date\n", "no rows"),
        (CLEAN_CSV.replace("item_id", "thing"), "no column 'item_id'.*it has: session_id, thing, date"),
        (CLEAN_CSV.replace("date", "Item ID"), "2 columns named 'item_id'"),
        (CLEAN_CSV.replace(",7,", ",,"), "row 3 .*'item_id' is empty"),
        (CLEAN_CSV + "13,8,2020-03-02,13,9,2020-03-02\n", "row 5 has more cells"),
        pytest.param(
            CLEAN_CSV + "1,8,2020-03-02\n" * 50_000 + "1,8,2020-03-02,9", "more cells", id="late cells"
        ),
        (CLEAN_CSV + "13,8\n", "row 5 .*'date' is empty"),
        (CLEAN_CSV + "13,8,yesterday\n", "row 5: cannot read 'yesterday' as a date"),
        (CLEAN_CSV + "13,8,2020-02-30\n", "cannot read '2020-02-30'"),
        (CLEAN_CSV + "13,8,infinity\n", "cannot read 'infinity'"),
        (reformat_dates(r"\3/\2/20"), "cannot read '18/12/20"),
        (reformat_dates(r"\3/\2/\1").replace("18/", "11/"), "day first or month first"),
        (CLEAN_CSV.replace("NA", "\udc81"), "UTF-8"),
        (CLEAN_CSV.replace("007", "é").replace("NA", "\udce9"), "line 4 is not valid UTF-8"),
    ],
)
def test_invalid_file_error_names_file_and_cause(content, message, tmp_path):
    (tmp_path / "views.csv").write_bytes(content.encode(errors="surrogateescape"))
    with pytest.raises(InputError, match=f"views.csv.*{message}"):
        RawInteractions.read(tmp_path / "views.csv")


def list_session_items(data):
    ids = data.catalogue.items.ids.to_pylist()
    return [[ids[item] for item in items] for items in to_item_lists(data.sessions)]


def test_dressipi_directory_matches_pandas_reference(dressipi_directory, data):
    events = pd.concat(
        [
            read_csv(dressipi_directory / "train_sessions.csv"),
            read_csv(dressipi_directory / "train_purchases.csv"),
        ]
    )
    events["date"] = pd.to_datetime(events["date"], format="ISO8601")
    grouped = (
        events.sort_values("date").groupby("session_id").agg(items=("item_id", list), end=("date", "max"))
    )
    assert list_session_items(data) == grouped.sort_values("end")["items"].tolist()
    assert (
        np.flatnonzero(data.sessions.event_types == PURCHASE).tolist()
        == (data.sessions.offsets[1:] - 1).tolist()
    )

    catalogue = data.catalogue
    rows = zip(
        catalogue.items.ids.take(
            np.repeat(np.arange(len(catalogue.items)), np.diff(catalogue.offsets))
        ).to_pylist(),
        catalogue.categories.ids.take(catalogue.feature_category[catalogue.feature_indices]).to_pylist(),
        catalogue.feature_value.take(catalogue.feature_indices).to_pylist(),
        strict=True,
    )
    assert sorted(rows) == sorted(
        read_csv(dressipi_directory / "item_features.csv").itertuples(index=False, name=None)
    )


def test_result_is_invariant_to_row_order_and_file_name_case(dressipi_copy, data):
    for path in list(dressipi_copy.glob("*.csv")):
        edit_csv(path, lambda rows: rows.sample(frac=1, random_state=0))
        path.rename(path.with_name(path.name.upper()))
    shuffled = DressipiDirectory(dressipi_copy).read_training_data()
    assert to_item_lists(shuffled.sessions) == to_item_lists(data.sessions)
    assert shuffled.catalogue.feature_indices.tolist() == data.catalogue.feature_indices.tolist()
    assert shuffled.candidates.tolist() == data.candidates.tolist()


@pytest.mark.parametrize(
    "transform",
    [lambda rows: rows.drop(columns="date"), lambda rows: rows.assign(date=rows["date"].str[:10])],
)
def test_undated_purchase_is_last_event(dressipi_copy, data, transform):
    edit_csv(dressipi_copy / "train_purchases.csv", transform)
    assert sorted(list_session_items(DressipiDirectory(dressipi_copy).read_training_data())) == sorted(
        list_session_items(data)
    )


def test_dropped_rows_and_missing_files_are_reported(dressipi_copy):
    edit_csv(dressipi_copy / "train_purchases.csv", lambda rows: rows[3:])
    append_lines(dressipi_copy / "train_purchases.csv", "orphan1,1,2021-05-20", "orphan2,1,2021-05-20")
    (dressipi_copy / "item_features.csv").unlink()
    notes = "\n".join(DressipiDirectory(dressipi_copy).read_training_data().notes)
    assert "having no session: 2 " in notes
    assert "clicks only: 3" in notes
    assert "item_features.csv is missing" in notes


def test_unknown_candidate_is_reported(dressipi_copy):
    append_lines(dressipi_copy / "candidate_items.csv", "Total")
    assert DressipiDirectory(dressipi_copy).read_training_data().notes == [
        "candidates that no other file names: 1 (first: 'Total')"
    ]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("train_purchases.csv", "session_id"),
        ("item_features.csv", "item_id"),
        ("candidate_items.csv", "item_id"),
    ],
)
def test_files_with_disjoint_ids_are_rejected(dressipi_copy, name, column):
    edit_csv(dressipi_copy / name, lambda rows: rows.assign(**{column: "x" + rows[column]}))
    with pytest.raises(InputError, match=f"{name}.*same export"):
        DressipiDirectory(dressipi_copy).read_training_data()


def test_repeated_purchase_rows_count_once(dressipi_copy, data):
    edit_csv(dressipi_copy / "train_purchases.csv", lambda rows: pd.concat([rows, rows]))
    doubled = DressipiDirectory(dressipi_copy).read_training_data()
    assert to_item_lists(doubled.sessions) == to_item_lists(data.sessions)
    assert doubled.notes == ["purchases dropped for repeating another row: 4,000"]


def test_full_train_test_overlap_is_rejected(dressipi_copy):
    edit_csv(
        dressipi_copy / "test_final_sessions.csv", lambda _: read_csv(dressipi_copy / "train_sessions.csv")
    )
    with pytest.raises(InputError, match="is also a test session"):
        DressipiDirectory(dressipi_copy).read_training_data()
