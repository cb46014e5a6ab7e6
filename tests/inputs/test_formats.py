"""Every format gives its rows and cells as they were written, or names what is wrong."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import trueup
from trueup import InputError, TrueupError
from trueup.inputs import cells, dates
from trueup.inputs.files.tables import read_cells, read_table
from trueup.inputs.roles import decide_roles
from trueup.pools.sources import open_pool
from trueup.reporting.files import write_table
from trueup.sheet import make_sheet, read_sheets

PLAIN = "text,n,y\nfirst,1.5,a\nsecond,2.5,\nthird,3.5,b\n"


def saved(tmp_path, content, name="t.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def rows_of(table):
    return [list(table.columns), *table.fillna("").to_numpy().tolist()]


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("closing", ['a 5" nail', "no quote"])
def test_a_stray_quote_swallows_no_rows(tmp_path, delimiter, closing):
    text = {20: '"Hello she said', 250: closing}
    rows = [["text", "n"], *([text.get(n, "plain"), str(n)] for n in range(300))]
    content = "\n".join(map(delimiter.join, rows))
    assert rows_of(read_cells(saved(tmp_path, content))) == rows


def test_two_stray_quotes_in_a_file_with_tabs_make_no_cell(tmp_path):
    rows = [["text", "n"], ['"Hello', "1"], ["plain", "2"], ['a nail of 5"', "3"], ["last", "4"]]
    assert rows_of(read_cells(saved(tmp_path, "\n".join(map("\t".join, rows))))) == rows


def test_a_stray_quote_among_proper_ones_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Line 3 .* quote"):
        read_cells(saved(tmp_path, 'a,b\n"x, y",1\n"open,2\nz,3\n"u, v",4\n'))


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "cell",
    ["| a | b |\n" * 60, "for (i; j; k) {\n\tx;\ty;\n" * 40, "x" * 140_000, " lead\r\nand, trail "],
    ids=["markdown", "code", "long", "spaces"],
)
def test_quoted_cells_may_hold_anything(tmp_path, delimiter, cell):
    rows = [["id", "answer", "judge", "y"], *([str(n), cell, "1", "0"] for n in range(5))]
    assert rows_of(read_cells(saved(tmp_path, as_csv(rows, delimiter=delimiter)))) == rows


def zipped(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("t.csv", content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv.gz", gzip.compress(PLAIN.encode())),
        ("t.csv.bz2", bz2.compress(PLAIN.encode())),
        ("t.csv.xz", lzma.compress(PLAIN.encode())),
        ("t.zip", zipped(PLAIN)),
        ("t.csv", f"```csv\n{PLAIN}```\n"),
        ("t.csv", f"Here is the table:\n\n```\n{PLAIN}```\n"),
        ("t.csv", PLAIN.replace("second", "\ufefftext,n,y\nsecond")),
        ("t.csv", PLAIN.replace(",", ", ").replace("a\n", '"a" \n').replace(", \n", ",\n")),
        ("t.md", "|text|n|y|\n|---|--:|---|\n|first|1.5|a|\n|second|2.5||\n|third|3.5|b|\n"),
    ],
    ids=range(9),
)
def test_packed_and_pasted_tables(tmp_path, name, content):
    found = read_table(saved(tmp_path, content, name))
    assert rows_of(found.assign(y=found.y.str.strip())) == rows_of(
        read_table(saved(tmp_path, PLAIN, "plain.csv"))
    )


RECORDS = [
    {"id": 2**60 + 1, "judge": {"score": 0.25, "why": "a\u2028b"}, "human": "007"},
    {"id": 2**60 + 2, "judge": None, "vector": [0.5, 1]},
    {"id": 2**60 + 3, "judge": {"score": 1}, "human": 3},
]
LINES = "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", LINES),
        ("t.txt", f"\ufeff{LINES}\r\n\r\n"),
        ("t.jsonl.gz", gzip.compress(LINES.encode())),
        ("t.json", json.dumps(RECORDS, indent=2)),
        ("t.json", json.dumps({"data": RECORDS})),
    ],
    ids=range(5),
)
def test_json_records_with_nested_fields(tmp_path, name, content):
    table = read_cells(saved(tmp_path, content, name))
    assert read_table(tmp_path / name).vector[2] == [0.5, 1]
    assert list(table) == ["id", "judge.score", "judge.why", "human", "vector"]
    assert table.id.tolist() == [2**60 + 1, 2**60 + 2, 2**60 + 3]
    assert table["judge.score"].dropna().to_dict() == {1: 0.25, 3: 1.0}
    assert table.human.tolist() == ["007", None, 3] and table["judge.why"][1] == "a\u2028b"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "a,b\nZürich,1\n".encode() + b"caf\xe9,2\n", "Line 3 .* not UTF-8"),
        ("t.csv", "site,t\n,°C\na,1.5\nb,2.5\nc,3.5\n", "Row 2 .* units"),
        ("t.csv", "t,u\n[m],-\n1,1.5\n2,2.5\n3,3.5\n", "Row 2 .* units"),
        ("t.csv", PLAIN.replace("first", ",-,\nfirst"), "Row 2 .* units"),
        ("t.csv", f"{PLAIN}Source: our lab\n", "Row 5 .* note"),
        ("t.csv", f"{PLAIN}(3 rows)\n", "Row 5 .* note"),
        ("t.jsonl", '{"a": 1}\n{"a": \n{"a": 3}\n', "not valid JSON: .* line"),
        ("t.jsonl", '{"a": 1}\n[1]\n', "Row 2 .* not a record"),
        ("t.json", '{"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}', "by column"),
        ("t.json", '{"a": [1, 2], "b": [3, 4]}', "by column"),
        ("t.jsonl", '{"a": 1}\n{"a": "\\ud800"}', "cannot be read"),
        ("t.csv.gz", gzip.compress(PLAIN.encode())[:-12], "cannot be read"),
    ],
    ids=range(12),
)
def test_damage_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_cells(saved(tmp_path, content, name))


@pytest.mark.parametrize("labels", [[1.5, 2.5, 3.5], ["cat", "dog", "cat"]])
def test_a_spreadsheets_error_in_a_label_is_named(tmp_path, labels):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for at, column in enumerate([["y", *labels], ["f0", *labels, labels[0]]]):
            sheet.write_column(0, at, column)
        sheet.write_formula(4, 0, "=1/0", None, "#DIV/0!")
    with pytest.raises(InputError, match="row 5, holds '#DIV/0!'"):
        trueup.run(tmp_path / "t.xlsx", "y", "f0")


def test_a_date_with_its_year_first_ignores_the_order_of_the_others():
    mixed = dates.as_days(pd.Series(["2024-02-03 1:00 PM", "31/01/2024", "2024/2/4"]))
    plain = dates.as_days(pd.Series(["2024-02-03 13:00", "2024-01-31", "2024-02-04"]))
    assert mixed.tolist() == plain.tolist()


@pytest.mark.parametrize("written", [[45322, 45323.5], [20240131, 20240201], ["45322", "45323"]])
def test_numbers_in_a_date_column_are_dates(written):
    table = pd.DataFrame({"Date": written, "load": written})
    schema = decide_roles(table, pd.Series([True, True]).to_numpy())
    assert [column.role for column in schema.columns] == ["date", "number"]
    assert schema.numbers(table)[0, 0] == 19_753
    assert schema.numbers(table.assign(Date="2024-01-31"))[0, 0] == 19_753


def test_a_parquet_folder_is_the_union_of_its_files(tmp_path):
    files = {
        "zip=00501/a.parquet": {"x": [1], "y": pa.nulls(1, pa.float64()), "code": [7]},
        "zip=00501/b": {"x": [2.5], "y": [True], "code": ["7b"], "late": ["new"]},
        "zip=a%2Fb/c.snappy.parquet": {"late": pa.array(["z"]).dictionary_encode(), "x": [3]},
        "zip=__HIVE_DEFAULT_PARTITION__/d.parquet": {"x": pa.array([4], pa.int8())},
    }
    for name, columns in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / name)
    for name in ("_SUCCESS", "README.md", "zip=00501/.a.parquet.crc"):
        (tmp_path / name).write_text("not data")
    for table in (read_table(tmp_path), open_pool(tmp_path).whole()):
        assert table.astype(object).where(table.notna(), None).to_dict("list") == {
            "x": [1, 2.5, 4, 3],
            "y": [None, True, None, None],
            "code": ["7", "7b", None, None],
            "late": [None, "new", None, "z"],
            "zip": ["00501", "00501", None, "a/b"],
        }


@pytest.mark.parametrize("writer", ["pandas", "polars", "dask"])
def test_folders_from_common_writers(tmp_path, writer):
    import dask.dataframe as dd

    table = pd.DataFrame({"n": range(6), "site": list("aabbcc"), "year": [2023, 2024] * 3})
    keys = ["site", "year"]
    if writer == "pandas":
        table.to_parquet(tmp_path, partition_cols=keys)
    elif writer == "polars":
        pl.from_pandas(table).write_parquet(tmp_path, partition_by=keys)
    else:
        dd.from_pandas(table, 2).to_parquet(tmp_path, partition_on=keys, write_metadata_file=True)
    assert rows_of(read_table(tmp_path).sort_values("n")[table.columns]) == rows_of(table)


CELLS = st.one_of(
    st.sampled_from(
        ["+4915", "1.10", "12E10", "None", "NA", "007", "=1", "'=1", "'-5", "-", "TRUE"]
    ),
    st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], include_characters="\n\t")),
    st.text("\"', ;|\t\n=-1a`#{", max_size=6),
)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6),
    st.sampled_from([".csv", ".tsv", ".xlsx", ".parquet"]),
)
def test_cells_survive_writing_and_reading(tmp_path_factory, rows, suffix):
    table = pd.DataFrame(rows, columns=["a", "b"], dtype="str")
    table.insert(0, "n", [str(n) for n in range(len(rows))])
    path = tmp_path_factory.mktemp("cells") / f"t{suffix}"
    write_table([table], path)
    assert rows_of(read_cells(path)) == rows_of(table)


def damaged(content, edits):
    content = bytearray(content)
    for place, length, insert in edits:
        start = int(place * len(content))
        content[start : start + length] = insert
    return bytes(content)


SCRAPS = [b'"', b",", b";", b"\t", b"\n", b"\r", b"\xff", b"\x00", b"{", b"1e999", b"-", b"/", b" "]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 9), st.sampled_from(SCRAPS) | st.binary(max_size=3)),
    min_size=1,
    max_size=4,
)
SOUND = pd.DataFrame(
    {
        "x": [n / 7 for n in range(12)],
        "day": [f"{n + 13}/01/2024" for n in range(12)],
        "text": ["a, b", "c"] * 6,
    }
)


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    sheet = make_sheet(SOUND, SOUND[["x"]], 6).assign(trueup_label=[1.5, 2, None, 4, 5, 6])
    for name, table in (("table", SOUND), ("sheet", sheet)):
        for suffix in (".csv", ".tsv", ".xlsx", ".parquet"):
            write_table([table], folder / f"{name}{suffix}")
        table.to_json(folder / f"{name}.jsonl", orient="records", lines=True)
        table.to_csv(
            folder / f"{name}.csv.gz", index=False, compression={"method": "gzip", "mtime": 0}
        )
    return folder


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".csv.gz"])
@given(EDITS)
def test_a_damaged_table_or_sheet_raises_only_trueups_errors(sound_files, suffix, edits):
    def read_as_a_table(path):
        table = read_cells(path)
        decide_roles(table, cells.is_filled(table.iloc[:, 0].astype("str"))).roles  # noqa: B018

    for name, read in (("table", read_as_a_table), ("sheet", lambda p: read_sheets([p], SOUND))):
        content = damaged((sound_files / f"{name}{suffix}").read_bytes(), edits)
        try:
            read(saved(sound_files, content, f"damaged{suffix}"))
        except TrueupError as error:
            assert len(str(error)) > 20
