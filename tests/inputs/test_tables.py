"""Files as people save them give the same table as a clean one, or a message with the cause."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trueup import InputError
from trueup.inputs import cells, dates
from trueup.inputs.features import FeatureEncoder
from trueup.inputs.files.tables import read_table
from trueup.inputs.roles import decide_roles
from trueup.reporting.files import write_table

CLEAN = """\
site,day,load,y
Zürich,2024-01-05,1234.5,0.25
Genève,2024-01-20,987.25,
"Bern, Ost",2024-02-03,-12.0,3.0
"""
EUROPEAN = """\
site;day;load;y
Zürich;05.01.2024;1.234,5;0,25
Genève;20.01.2024;987,25;
Bern, Ost;03.02.2024;-12,0;3
"""
VARIANTS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "Unicode text": EUROPEAN.replace(";", "\t").encode("utf-16"),
    "European": EUROPEAN.encode("cp1252"),
    "separator hint": f"sep=;\n{EUROPEAN}".encode(),
    "title": f"Loads, by site\nexported today\n\n{CLEAN}".encode(),
    "padded title": f"Loads,,,\n,,,\n{CLEAN}".encode(),
    "commented header": f"#About\n#this file\n# {CLEAN}".encode(),
    "empty rows": (CLEAN.replace("\nGen", "\n\n,,,\nGen") + "\n,,,\n").encode(),
    "empty columns": CLEAN.replace("\n", ",,\n").encode(),
    "repeated header": CLEAN.replace("\nGen", "\nsite,day,load,y\nGen").encode(),
    "spaces": CLEAN.replace(",y", " ,  y ").replace(",0.25", ", 0.25 ").encode(),
    "NA": CLEAN.replace("987.25,", "987.25,NA").encode(),
    "short row": CLEAN.replace("987.25,", "987.25").encode(),
    "thousands": CLEAN.replace("1234.5", '"$1,234.50"').replace("-12", "−12").encode(),
    "month first": CLEAN.replace("2024-01-05", "1/5/24")
    .replace("2024-01-20", "1/20/24")
    .replace("2024-02-03", "2/3/24")
    .encode(),
    "month names": CLEAN.replace("2024-01-05", "5 Jan 2024").encode(),
}


def read(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path)


def assert_is_clean(table):
    assert list(table.columns) == ["site", "day", "load", "y"]
    assert table.site.tolist() == ["Zürich", "Genève", "Bern, Ost"]
    np.testing.assert_array_equal(dates.as_days(table.day), [19727, 19742, 19756])
    np.testing.assert_array_equal(
        table[["load", "y"]].T, [[1234.5, 987.25, -12], [0.25, np.nan, 3]]
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_as_the_clean_file(tmp_path, variant):
    assert_is_clean(read(tmp_path, VARIANTS[variant]))


def test_parquet_and_a_spreadsheet_with_a_title(tmp_path):
    table = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"])
    table.to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx", engine="xlsxwriter") as book:
        table.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"].write(0, 0, "Loads")
    assert_is_clean(read_table(tmp_path / "table.parquet"))
    assert_is_clean(read_table(tmp_path / "table.xlsx"))


def test_an_unnamed_index_beside_one_column(tmp_path):
    assert read(tmp_path, ",y\n0,1.5\n1,2.5\n").y.tolist() == [1.5, 2.5]


def test_ids_keep_every_digit(tmp_path):
    table = read(tmp_path, "zip,key,n\n01234,12345678901234567891,1\n98765,12345678901234567892,\n")
    write_table([table], tmp_path / "again.csv")
    assert "\n01234,12345678901234567891,1\n" in (tmp_path / "again.csv").read_text()


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_formulas_stay_text_and_read_back(tmp_path, suffix):
    table = pd.DataFrame({"=name": ["=1+1", "@SUM(A1)", "-x", "plain"], "n": [-1.5, 2, 3, 4]})
    write_table([table], tmp_path / f"out{suffix}")
    assert read_table(tmp_path / f"out{suffix}").to_dict("list") == table.to_dict("list")
    if suffix == ".csv":
        assert (tmp_path / "out.csv").read_text().startswith("'=name,n\n'=1+1,-1.5\n")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_numbers_survive_a_round_trip(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("numbers") / "table.csv"
    write_table([pd.DataFrame({"a": values, "b": 0.5})], path)
    assert cells.as_numbers(read_table(path).a).tolist() == values


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,a\n1,2\n", "t.csv", "named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "t.csv", "Row 4 .* more cells"),
        (bytes(range(256)), "t.csv", "not a text table"),
        ("a,b\nx,2\ny,4\nTotal,6\n", "t.csv", "Row 4 .* 'Total'"),
        ("not parquet", "t.parquet", "cannot be read"),
        ("not a workbook", "t.xlsx", "cannot be read"),
        ("x," * 10_001 + "\n" + "1," * 10_001, "t.csv", "the limit is 10,000"),
    ],
    ids=range(9),
)
def test_unreadable_files_name_the_cause(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5", "2.5", "3.O", "4.5"], "'x', row 4, holds '3.O'"),
        (["1,234", "2,345", "3,456", "4,567"], "decimals or thousands"),
        (["1.5 kg", "2.5 kg", "3.5 kg", "1.5 kg"], "not a number"),
        (["01/02/2024", "03/04/2024", "05/06/2024", "01/01/2024"], "day first or month first"),
        (["13/02/2024", "03/14/2024", "05/06/2024", "01/01/2024"], "has the month first"),
        (["2024-01-01", "2024-02-30", "2024-01-03", "2024-01-04"], "row 3, .* not a date"),
        (["1", "2", "inf", "4"], "infinite"),
    ],
)
def test_a_doubtful_column_never_becomes_a_category(tmp_path, values, message):
    table = read(tmp_path, "n;x\n" + "".join(f"{i};{v}\n" for i, v in enumerate(values)))
    with pytest.raises(InputError, match=message):
        decide_roles(table, np.ones(4, dtype=bool))


def test_codes_mixed_with_words_are_a_category_and_say_so():
    table = pd.DataFrame({"week": [*map(str, range(1, 10)), "Final"] * 3})
    assert "such as 'Final'" in decide_roles(table, np.ones(30, dtype=bool)).roles["week"]


def test_new_dates_follow_the_fitted_order_of_day_and_month():
    table = pd.DataFrame({"d": ["13/01/1970", "14/01/1970"]})
    encoder = FeatureEncoder.fitted(decide_roles(table, np.ones(2, bool)), table)[0]
    assert encoder.new_rows(pd.DataFrame({"d": ["02/01/1970"]}))[:].days.item() == 1


def test_spreadsheet_serial_numbers_are_not_taken_for_dates():
    with pytest.raises(InputError, match="number where a date is expected"):
        dates.as_days(pd.Series([45000], name="day"))


def test_spellings_of_one_label_compare_equal():
    spellings = pd.Series(["Café", "cafe\u0301 ", "CAFÉ.", "ｃａｆé"])
    assert set(cells.as_text(spellings)) == {"café"}
