"""Cells come back as written, a row's prediction is its own, and no command writes over labels."""

import csv
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import trueup
from trueup import InputError
from trueup.inputs.files.tables import read_cells
from trueup.reporting.files import write_table

RUN = "run t.csv --target y --f0 forecast --out out"
ODD = {
    "phone": [f"+4915{n:08d}" for n in range(400)],
    "version": ["1.10", "1.1", "2.0", "1.100"] * 100,
    "part": [f"{n + 10}E10" for n in range(400)],
    "count": ["None", "3", "NA", "-"] * 100,
    "key": [str(10**17 + n) for n in range(400)],
    "flag": ["TRUE", "false"] * 200,
    "text": [" a", "b ", 'c,"d"\r\ne', "-1e-05"] * 100,
}


def csv_columns(path, delimiter=","):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        names, *rows = csv.reader(file, delimiter=delimiter)
    return {name: list(cells) for name, cells in zip(names, zip(*rows, strict=True), strict=True)}


def test_a_run_and_a_sheet_give_every_cell_back(cli, forecasts):
    forecasts.assign(**ODD).to_csv("t.csv", index=False, float_format="%.3f")
    given = csv_columns("t.csv")
    cli(RUN)
    assert {name: csv_columns("out/predictions.csv")[name] for name in given} == given
    cli("select t.csv --target y --budget 10")
    sheet = csv_columns("to_label.csv")
    rows = [given["key"].index(key) for key in sheet["key"]]
    assert all(sheet[name] == [given[name][row] for row in rows] for name in ODD)


@pytest.fixture(scope="module")
def model():
    table = pd.DataFrame({"forecast": np.arange(40) / 3})
    return trueup.ResidualRegressor(f0="forecast").fit(
        table, table.forecast + 1 + np.sin(table.index)
    )


@pytest.mark.parametrize("source", ["csv", "parquet", "xlsx", "jsonl"])
@pytest.mark.parametrize("target", ["csv", "tsv", "parquet", "xlsx"])
def test_passed_cells_are_unchanged_between_formats(tmp_path, model, source, target):
    table = pd.DataFrame(ODD)[:4].assign(forecast=[0.1, 2, 3, 4])
    path, out = tmp_path / f"t.{source}", tmp_path / f"out.{target}"
    if source == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, {"xlsx": "to_excel"}.get(source, f"to_{source}"))(path, index=False)
    trueup.predict(model, path, out=out)
    for found in (read_cells(out), trueup.predict(model, path)):
        assert found[list(ODD)].to_dict("list") == table[list(ODD)].to_dict("list")
        assert found.forecast.astype(float).tolist() == [0.1, 2, 3, 4]


def test_long_numbers_keep_their_digits_in_a_workbook(tmp_path, model):
    table = pd.DataFrame(
        {"id": 10**17 + np.arange(3), "x": [0.1 + 0.2, 1e-300, 1], "forecast": 1.0}
    )
    trueup.predict(model, table, out=tmp_path / "out.xlsx")
    found = read_cells(tmp_path / "out.xlsx")
    assert (
        found.id.tolist() == table.id.astype(str).tolist() and found.x.tolist() == table.x.tolist()
    )


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, 11, 2, name="case"), pd.Index([*"abc"], name="case")]
)
def test_a_named_index_is_kept(tmp_path, model, index):
    table = pd.DataFrame({"forecast": [1.0, 2, 3]}, index)
    table.to_parquet(tmp_path / "t.parquet", row_group_size=2)
    for source in (table, tmp_path / "t.parquet"):
        trueup.predict(model, source, out=tmp_path / "out.csv")
        assert csv_columns(tmp_path / "out.csv")["case"] == list(map(str, index))


def test_parquet_types_pass_through(tmp_path, forecasts):
    odd = {
        "map": pa.array([[("a", 1)], None] * 200, pa.map_(pa.string(), pa.int64())),
        "bytes": [b"\xff\x00", None] * 200,
        "big": pa.array([2**64 - 1, None] * 200, pa.uint64()),
        "record": [{"id": 2**60 + 1}, {"id": None}] * 200,
        "tokens": [[2**60 + 1, None], [3]] * 200,
        "price": [Decimal("1.10"), None] * 200,
        "small": pa.array([1, None] * 200, pa.int8()),
    }
    table = pa.table({**dict(forecasts.items()), **odd})
    pq.write_table(table, tmp_path / "t.parquet")
    result = trueup.run(tmp_path / "t.parquet", "y", "forecast", out=tmp_path / "out")
    assert csv_columns(tmp_path / "out/predictions.csv")["big"][:2] == [str(2**64 - 1), ""]
    assert len(trueup.select(tmp_path / "t.parquet", 6, target="y", out=tmp_path / "s.xlsx")) == 6
    for name in ("out.xlsx", "out.parquet"):
        trueup.predict(result.model, tmp_path / "t.parquet", out=tmp_path / name)
    assert pq.read_table(tmp_path / "out.parquet").select(list(odd)).equals(table.select(list(odd)))
    assert len(pd.read_parquet(tmp_path / "out.parquet")) == 400


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    """A saved model of a German file, that file's lines, and the predictions for it."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("german")
    load, kind = (
        rng.integers(10, 90, 80) * 100,
        rng.choice(["none", "1.10", "1.1", "-", "x", "y", "z", "w"], 80),
    )
    day, f0 = pd.date_range("2024-01-01", periods=80), rng.integers(20, 30, 80) * 50
    y = f0 + load / 50 + 90 * (kind == "none") + 60 * (kind == "1.10") + np.arange(80) + 0.5
    lines = ["load;kind;day;open;f0;y"] + [
        f"{load[n]:,};{kind[n]};{day[n]:%d/%m/%Y};{n % 3 == 0};{f0[n]:,};{y[n]:.1f}".translate(
            str.maketrans(",.", ".,")
        )
        .replace("1,1;", "1.1;")
        .replace("1,10;", "1.10;")
        for n in range(80)
    ]
    (folder / "t.csv").write_text("\n".join(lines))
    result = trueup.run(folder / "t.csv", "y", "f0")
    assert np.abs(result.predictions.trueup_prediction - y).mean() < 5
    result.model.save(folder / "model")
    return folder, lines, result.predictions.trueup_prediction.to_numpy()


@given(st.lists(st.integers(0, 79), min_size=1, max_size=3))
def test_a_rows_prediction_does_not_depend_on_its_file(german, rows):
    folder, lines, expected = german
    new = [line.rpartition(";")[0] for line in [lines[0], *(lines[1 + row] for row in rows)]]
    (folder / "new.csv").write_text("\n".join(new))
    found = trueup.predict(folder / "model", folder / "new.csv")
    np.testing.assert_allclose(found.trueup_prediction, expected[rows])


def test_typed_numbers_have_no_notation_and_another_notation_is_named(german):
    folder, lines, expected = german
    table = trueup.predict(folder / "model", folder / "t.csv").iloc[:, :5]
    table.to_excel(folder / "new.xlsx", index=False)
    np.testing.assert_allclose(
        trueup.predict(folder / "model", folder / "new.xlsx").trueup_prediction, expected
    )
    (folder / "new.csv").write_text(
        f"{lines[0]}\n5.100;x;2024-01-01;True;1000;\n5.25;x;2024-01-01;True;1000;"
    )
    with pytest.raises(InputError, match="fitted on numbers with the decimal mark ','"):
        trueup.predict(folder / "model", folder / "new.csv")


def rewrite_workbook(sheet, change):
    with xlsxwriter.Workbook("s.xlsx") as book:
        tab = book.add_worksheet()
        for at, (name, column) in enumerate(sheet.items()):
            tab.write_column(0, at, [name, *column.astype(object).fillna("")])
        change(book, tab)


@pytest.mark.parametrize(
    "change",
    [
        lambda book, tab: tab.write(1, 2, "NA"),
        lambda book, tab: (tab.write(1, 2, 1.5), tab.write(3, 14, "check this")),
        lambda book, tab: book.add_worksheet().write_column(0, 0, ["my labels", 1, 2]),
        lambda book, tab: tab.write_column(0, 9, ["mine", 1, 2]),
        lambda book, tab: tab.write_comment(1, 2, "probably 3"),
        lambda book, tab: tab.write_column(0, 2, ["rating", 1, 2]),
    ],
    ids=["label", "margin note", "second tab", "own column", "comment", "renamed"],
)
def test_select_replaces_only_an_untouched_sheet(cli, forecasts, change):
    forecasts.to_csv("t.csv", index=False)
    command = "select t.csv --target y --budget 10 --out s.xlsx"
    cli(command)
    cli(command)
    rewrite_workbook(read_cells(Path("s.xlsx")), change)
    before = Path("s.xlsx").read_bytes()
    assert "labels in it" in cli(command, code=1)
    assert Path("s.xlsx").read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "select t.csv --target y --budget 10 --out out/predictions.csv",
        "predict model t.csv --out out/predictions.csv",
        "sensitivity model --out out/predictions.csv",
        RUN,
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_no_command_writes_over_another_table(cli, forecasts, model, command, encoding):
    Path("out").mkdir()
    model.save("model")
    forecasts.to_csv("t.csv", index=False)
    forecasts.to_csv("out/predictions.csv", encoding=encoding)
    before = Path("out/predictions.csv").read_bytes()
    assert "labels in it" in cli(command, code=1)
    assert Path("out/predictions.csv").read_bytes() == before


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_predict_replaces_its_own_result_unless_a_column_was_added(tmp_path, model, suffix):
    table, out = pd.DataFrame({"forecast": [1.0, 2.0]}), tmp_path / f"out.{suffix}"
    for _ in range(2):
        trueup.predict(model, table, out=out)
    for mine in (trueup.predict(model, table).assign(label=1), table[:1]):
        write_table([mine], out)
        with pytest.raises(InputError, match="labels in it"):
            trueup.predict(model, table, out=out)


def test_labels_typed_into_a_runs_predictions_are_kept(cli, forecasts):
    forecasts.assign(y=forecasts.y.fillna(-999)).to_csv("t.csv", index=False)
    assert "pass --missing -999" in cli(RUN, code=1)
    cli(f"{RUN} --missing -999")
    assert json.loads(Path("out/summary.json").read_text())["rows"]["labelled"] == 100
    written, later = (
        pd.read_csv("out/predictions.csv"),
        Path("out/summary.json").stat().st_mtime + 9,
    )
    written.to_csv("out/predictions.csv", index=False)
    os.utime("out/predictions.csv", (later, later))
    cli(f"{RUN} --missing -999")
    written.loc[written.y.idxmin(), "y"] = 20
    written.to_csv("out/predictions.csv", index=False)
    os.utime("out/predictions.csv", (2 * later, 2 * later))
    assert "more labels than the run" in cli(f"{RUN} --missing -999", code=1)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_a_narrow_encoding_and_sigterm_end_cleanly(tmp_path, forecasts):
    forecasts.rename(columns={"wind": "风"}).to_csv(tmp_path / "t.csv", index=False)
    script = """
import os, signal, trueup.cli, trueup.reporting.page as page
page.render = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
trueup.cli.main()
"""
    ended = subprocess.run(
        [sys.executable, "-c", script, *RUN.split()],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert (ended.returncode, ended.stderr) == (128 + signal.SIGTERM, b"")
    assert rb"\u98ce" in ended.stdout and not any((tmp_path / "out").iterdir())


def test_reports_made_in_threads_leave_matplotlib_as_it_was(tmp_path, forecasts):
    result, before = trueup.run(forecasts, "y", "forecast"), dict(matplotlib.rcParams)
    with ThreadPoolExecutor(3) as threads:
        paths = list(threads.map(lambda n: trueup.report(result, tmp_path / f"{n}.html"), range(3)))
    assert dict(matplotlib.rcParams) == before
    assert len({path.read_bytes() for path in paths}) == 1
