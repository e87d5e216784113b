"""Every format reads to the same table, and every row is read, counted or named in an error."""

import csv
import gzip
import io
import re
import uuid
import zipfile

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sessionrank import EventLog, InputError
from sessionrank.readers.layouts import open_data
from sessionrank.readers.tables import open_source_table, read_table
from sessionrank.registry import READERS, Entry

ID_COLUMNS = ["session_id", "item_id"]
HEADER = "session_id,item_id\n"


def generate_events(seed):
    rng = np.random.default_rng(seed)
    sessions = np.repeat(np.arange(1, 25), rng.integers(2, 6, 24))
    seconds = np.cumsum(rng.integers(1, 9000, len(sessions)))
    return pd.DataFrame(
        {
            "session_id": sessions,
            "item_id": rng.choice(["007", "7", "NA", "café", "a,b", '12" disc', "x y"], len(sessions)),
            "timestamp": pd.to_datetime(1_709_251_200 + seconds, unit="s"),
        }
    )


def read_events(source):
    data = open_data(source).read_training_data()
    items = data.catalogue.items.ids.take(data.sessions.item_indices).to_pylist()
    return (
        data.session_ids.to_pylist(),
        data.sessions.offsets.tolist(),
        items,
        data.sessions.timestamps.tolist(),
    )


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def format_csv(events, **options):
    return events.to_csv(index=False, **options)


def split_by_day(events):
    return events.groupby(events["timestamp"].dt.date)


def group_into_lists(events):
    return pl.from_pandas(events).group_by("session_id", maintain_order=True).agg(pl.all())


def write_daily_files(events, directory):
    for index, (day, rows) in enumerate(split_by_day(events)):
        write_file(directory / f"{day}.csv", format_csv(rows.iloc[:, :: 1 if index % 2 else -1]))
    write_file(directory / "README.txt", "Exported daily")
    write_file(directory / "empty.csv", "")


def write_parquet_parts(events, directory):
    events.to_parquet(directory, partition_cols=["session_id"])
    write_file(directory / "_SUCCESS", "")


def write_zip(events, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/._events.csv", b"\0\5")
        for day, rows in split_by_day(events):
            archive.writestr(f"export/{day}.csv", format_csv(rows))


def write_workbook(events, path):
    with pd.ExcelWriter(path, engine="xlsxwriter") as writer:
        pd.DataFrame({"note": ["Exported today"]}).to_excel(writer, sheet_name="About", index=False)
        events.to_excel(writer, sheet_name="Log", index=False, startrow=2)


def write_nested_json(events, path):
    event = pl.struct(aid="item_id", ts=pl.col("timestamp").dt.epoch("ms"))
    pl.from_pandas(events).group_by(session="session_id").agg(events=event).write_ndjson(path)


WRITERS = {
    "log.csv.gz": lambda events, path: events.to_csv(path, index=False),
    "cp1252.csv": lambda events, path: events.to_csv(path, index=False, encoding="cp1252"),
    "utf16.txt": lambda events, path: events.to_csv(path, index=False, encoding="utf-16", sep="\t"),
    "backslash.csv": lambda events, path: events.to_csv(
        path, index=False, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL
    ),
    "concatenated.csv": lambda events, path: write_file(
        path, "".join("\ufeff" + format_csv(rows) for _, rows in split_by_day(events))
    ),
    "log.inter": lambda events, path: events.to_csv(
        path, index=False, sep="\t", header=["session_id:token", "item_id:token", "timestamp:float"]
    ),
    "log.jsonl": lambda events, path: events.to_json(path, orient="records", lines=True, date_format="iso"),
    "nested.jsonl": write_nested_json,
    "log.xlsx": write_workbook,
    "log.zip": write_zip,
    "daily": write_daily_files,
    "parts.parquet": write_parquet_parts,
    "lists.parquet": lambda events, path: group_into_lists(events).write_parquet(path),
    "indexed.parquet": lambda events, path: events.set_index("timestamp").rename_axis(None).to_parquet(path),
}
CONVERTERS = {
    "pandas": lambda events: events,
    "categorical": lambda events: events.astype("category"),
    "object": lambda events: events.astype(object),
    "named index": lambda events: events.set_index(["session_id", "timestamp"]),
    "index and column": lambda events: events.set_index("timestamp", drop=False),
    "unnamed index": lambda events: events.set_index("timestamp").rename_axis(None),
    "pandas lists": lambda events: events.groupby("session_id").agg(list),
    "tags": lambda events: events.assign(tags=[["a", "b"]] * len(events)),
    "polars": pl.from_pandas,
    "polars categorical": lambda events: pl.from_pandas(events).cast({"item_id": pl.Categorical}),
    "polars lists": lambda events: group_into_lists(events).rename({"item_id": "items"}),
    "polars structs": lambda events: (
        pl.from_pandas(events).group_by("session_id").agg(events=pl.struct("item_id", "timestamp"))
    ),
    "arrow": pa.table,
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format_name", [*WRITERS, *CONVERTERS])
def test_format_does_not_change_result(format_name, seed, tmp_path):
    events, source = generate_events(seed), tmp_path / format_name
    if format_name in WRITERS:
        WRITERS[format_name](events, source)
    else:
        source = CONVERTERS[format_name](events)
    assert read_events(source) == read_events(write_file(tmp_path / "plain.csv", format_csv(events)))


def read_ids_and_dropped_count(source):
    """Return the table of ids, and the sum of the counts of dropped rows."""
    source_table = open_source_table(source, [[name] for name in ID_COLUMNS])
    table = source_table.select_columns(
        {name: source_table.find_columns([name])[0] for name in ID_COLUMNS}, ID_COLUMNS, drop_incomplete=True
    )
    return table, sum(map(int, re.findall(r": (\d+) \(first", table.dropped_message)))


@pytest.mark.parametrize("quoting", ["minimal", "all", "backslash", "none"])
def test_rows_read_plus_rows_dropped_equal_rows_written(quoting, tmp_path):
    fragments = ['"', '"', "shirt", " 32", "\\"] + ([] if quoting == "none" else [",", "\n", "\r\n"])
    options = {
        "minimal": {},
        "all": {"quoting": csv.QUOTE_ALL},
        "backslash": {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"},
    }
    read_count = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        title_index, line_end = rng.integers(3), rng.choice(["\n", "\r\n"])
        pairs = [[f"s{index}", rng.choice([f"i{index}"] * 8 + ["", "NULL"])] for index in range(12)]
        titles = ["".join(rng.choice(fragments, 3)) if rng.random() < 0.2 else "plain" for _ in pairs]
        rows = [
            [*pair[:title_index], title, *pair[title_index:]]
            for pair, title in zip([ID_COLUMNS, *pairs], ["title", *titles], strict=True)
        ]
        text = io.StringIO()
        if quoting == "none":
            text.write(line_end.join(map(",".join, rows)) + line_end * (seed % 2))
        else:
            csv.writer(text, lineterminator=line_end, **options[quoting]).writerows(rows)
        try:
            table, dropped_count = read_ids_and_dropped_count(
                write_file(tmp_path / "log.csv", text.getvalue())
            )
        except InputError as error:
            assert quoting == "none", seed
            assert re.search(r"row \d+", str(error)), seed
            continue
        read_count += 1
        expected = [session for session, item in pairs if item not in ("", "NULL")]
        assert table.columns["session_id"].to_pylist() == expected, seed
        assert len(table) + dropped_count == len(pairs), seed
    assert read_count > 30


@pytest.mark.parametrize(
    "rows",
    [
        's2,i2,"Best shirt\ns3,i3,plain\n',
        's2,i2,"Best shirt\ns3,i3\ns4,i4,plain\n',
        's2,i2,"Best shirt\ns3,i3,TV 32"\ns4,i4,plain\n',
        's2,"i2',
        pytest.param('s2,i2,"Best shirt\n' + "s3,i3,plain\n" * 800_000, id="several blocks"),
    ],
)
def test_unclosed_quote_error_names_row(rows, tmp_path):
    with pytest.raises(InputError, match="row 3 opens a quote"):
        read_ids_and_dropped_count(
            write_file(tmp_path / "log.csv", "session_id,item_id,title\ns1,i1,plain\n" + rows)
        )


def test_short_rows_keep_their_order_and_row_numbers(tmp_path):
    rows = [
        f"s{index},i{index}" + f",{'x' * 2000}" * (index % 3 > 0) + "\n" * (index % 7 == 0)
        for index in range(5000)
    ]
    table, _ = read_ids_and_dropped_count(
        write_file(tmp_path / "log.csv", "session_id,item_id,title\n" + "\n".join(rows))
    )
    assert table.columns["session_id"].to_pylist() == [f"s{index}" for index in range(5000)]
    assert table.format_row_location(4999).endswith("row 5001")


def test_corrupt_gzip_is_rejected(tmp_path):
    content = gzip.compress(format_csv(generate_events(0)).encode())
    for index in np.random.default_rng(0).integers(10, len(content) - 10, 20):
        flipped = content[:index] + bytes([content[index] ^ 4]) + content[index + 1 :]
        for corrupt in flipped, content[:index]:
            with pytest.raises(InputError, match=r"log\.csv\.gz cannot be read"):
                read_table(write_file(tmp_path / "log.csv.gz", corrupt), ID_COLUMNS)


@pytest.mark.parametrize("name", ["log.zip", "log.xlsx", "log.parquet", "log.jsonl", "log.csv.gz"])
def test_wrong_content_for_suffix_is_rejected(name, tmp_path):
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_table(write_file(tmp_path / name, HEADER + "1,2\n"), ID_COLUMNS)


def test_dropped_rows_are_counted_by_reason(tmp_path):
    rows = "1,NA\n1,(not set)\n" + HEADER + "\\N,0\n0,None\n,\n2,\n"
    table, dropped_count = read_ids_and_dropped_count(write_file(tmp_path / "log.csv", HEADER + rows))
    assert table.columns["item_id"].to_pylist() == ["NA", "None"]
    assert dropped_count == 5
    assert "repeating the header: 1 (first: row 4)" in table.dropped_message
    assert table.format_row_location(1).endswith("log.csv, row 6")


def test_concatenated_file_with_reordered_header_is_rejected(tmp_path):
    with pytest.raises(InputError, match="row 3 is a header"):
        read_table(write_file(tmp_path / "log.csv", HEADER + "1,a\nitem_id,session_id\nb,2\n"), ID_COLUMNS)


def test_error_in_directory_names_file_and_row(tmp_path):
    write_file(tmp_path / "part-2.csv", HEADER + "1,a\n")
    write_file(tmp_path / "part-10.csv", HEADER + "2,b\n3,\n")
    with pytest.raises(InputError, match=r"part-10\.csv, row 3"):
        read_table(tmp_path, ID_COLUMNS)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"events.csv": HEADER + "1,a\n", "items.csv": "item_id,brand\na,b\n"}, "different columns"),
        ({"views.csv": HEADER + "1,a\n", "purchases.csv": HEADER + "1,b\n"}, "different tables"),
        ({"train_purchases.csv": HEADER + "1,a\n"}, r"train_sessions\.csv is missing"),
        ({}, r"train_sessions\.csv is missing"),
    ],
)
def test_directory_that_is_not_one_log_is_rejected(files, message, tmp_path):
    for name, content in files.items():
        write_file(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        open_data(tmp_path).read_training_data()


def test_empty_list_is_counted_and_unequal_lists_are_rejected():
    lists = {"session_id": [1, 2, 3], "item_id": [["a", "b"], [], ["c"]]}
    table, dropped_count = read_ids_and_dropped_count(pa.table(lists))
    assert (table.columns["item_id"].to_pylist(), dropped_count) == (["a", "b", "c"], 1)
    with pytest.raises(InputError, match=r"row 3: the lists .* differ in length"):
        EventLog(pa.table(lists | {"time": [[1, 2], [], [3, 4]]})).read_training_data()


def test_list_of_attribute_values_is_joined():
    table = read_table(
        pl.DataFrame({"item_id": [1, 2], "wood": [["ash", "oak"], ["elm"]]}), ["item_id"], ["wood"]
    )
    assert table.columns["wood"].to_pylist() == ["ash|oak", "elm"]


def test_binary_uuids_stay_distinct(tmp_path):
    rng = np.random.default_rng(0)
    ids = [uuid.UUID(bytes=rng.bytes(16)) for _ in range(50)]
    frame = pd.DataFrame({"item_id": [value.bytes for value in ids]})
    pq.write_table(pa.table({"item_id": pa.array(frame["item_id"].tolist(), pa.uuid())}), tmp_path / "ids.pq")
    for source in frame, pl.from_pandas(frame), pd.DataFrame({"item_id": ids}), tmp_path / "ids.pq":
        assert read_table(source, ["item_id"]).get_ids("item_id").to_pylist() == list(map(str, ids))


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 2**24), ("float64", 2**53)])
def test_inexact_floats_are_rejected_only_as_ids(dtype, limit, tmp_path):
    frame = pd.DataFrame({"item_id": [1, limit - 1], "price": [1, limit + 1]}).astype(dtype)
    frame.to_parquet(tmp_path / "items.parquet")
    for source in frame, tmp_path / "items.parquet":
        table = read_table(source, ["item_id", "price"])
        assert table.get_ids("item_id").to_pylist() == ["1", str(limit - 1)]
        with pytest.raises(InputError, match=f"row 2: .*{dtype}"):
            table.get_ids("price")


@pytest.mark.parametrize("error_type", [MemoryError, pa.ArrowMemoryError, duckdb.OutOfMemoryException])
def test_out_of_memory_error_names_file(error_type, monkeypatch, tmp_path):
    def raise_error(*_):
        raise error_type("allocation failed")

    monkeypatch.setitem(READERS.entries, ".csv", Entry(raise_error))
    with pytest.raises(InputError, match=r"Out of memory while reading .*log\.csv"):
        read_table(write_file(tmp_path / "log.csv", HEADER), ID_COLUMNS)


@pytest.mark.parametrize(
    "source",
    [None, 3, b"log.csv", ["log.csv"], {}, pd.Series([1]), pl.Series([1]), pl.LazyFrame(), np.eye(2)],
)
def test_wrong_source_type_raises_input_error(source):
    with pytest.raises(InputError, match="Expected a file's path or a DataFrame"):
        open_data(source)
