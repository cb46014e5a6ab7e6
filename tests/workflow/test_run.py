"""`trueup run` and `trueup predict`, as a user would type them."""

import errno
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trueup

RUN = "run t.csv --target y --f0 forecast --out out"


def outputs():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def summary():
    return json.loads(Path("out/summary.json").read_text())


def test_regression_from_a_table_to_a_report_and_on_to_new_rows(cli, forecasts):
    forecasts.to_csv("t.csv", index=False)
    printed = cli(RUN)
    assert printed.index("day -> the time") < printed.index("Should I correct it? Yes")
    assert sorted(outputs()) == ["model", "predictions.csv", "report.html", "summary.json"]
    written = pd.read_csv("out/predictions.csv")
    pd.testing.assert_frame_equal(written[forecasts.columns], forecasts)
    assert written.trueup_in_sample.equals(forecasts.y.notna())
    shifts = (written.trueup_prediction - written.forecast).groupby(written.site).mean()
    np.testing.assert_allclose(shifts, [2, 0], atol=0.25)
    assert summary()["comparison"]["method"] == "forward in time"

    forecasts.drop(columns="y").iloc[:, ::-1].rename(columns=str.upper).to_parquet("new.parquet")
    cli("predict out/model new.parquet --out corrected.parquet")
    columns = ["trueup_prediction", "trueup_lower", "trueup_upper"]
    np.testing.assert_allclose(pd.read_parquet("corrected.parquet")[columns], written[columns])


def test_quantiles_and_chances_are_the_models_own(cli, forecasts):
    forecasts.to_csv("days.csv", index=False)
    asked = "--quantiles 0.05,0.5 --exceeds 22 --exceeds -1.5"
    cli(f"run days.csv --target y --f0 forecast --threshold none --out out {asked}")
    cli(f"predict out days.csv --out again.csv {asked}")
    model = trueup.load("out")
    assert model.gate_.threshold is None
    for found in map(pd.read_csv, ("out/predictions.csv", "again.csv")):
        np.testing.assert_allclose(found["trueup_quantile_0.05"], found.trueup_lower)
        chances = 1 - model.predict_cdf(forecasts, value=22)
        np.testing.assert_allclose(found.trueup_exceeds_22, chances, atol=1e-4)
        assert ((chances > 0.5) == (found["trueup_quantile_0.5"] > 22)).all()
        assert (found["trueup_exceeds_-1.5"] > 0.99).all()
    assert "--quantiles must lie" in cli("predict out days.csv --out a.csv --quantiles 90", code=1)
    classes = "run days.csv --target site --exceeds 1"
    assert "--exceeds does not apply to classification" in cli(classes, code=1)


def test_a_right_black_box_is_left_alone(forecasts):
    noise = np.random.default_rng(1).normal(size=400)
    table = forecasts.assign(y=(forecasts.forecast + noise).where(forecasts.y.notna()))
    result = trueup.run(table, "y", "forecast")
    assert result.predictions.trueup_prediction.equals(table.forecast.rename("trueup_prediction"))
    assert "leave it as it is" in repr(result)


def test_the_comparison_does_not_see_later_labels_or_a_groups_own(forecasts):
    rng = np.random.default_rng(0)
    month = np.arange(400) // 20
    table = forecasts.assign(
        y=forecasts.forecast + rng.normal(0, 3, 20)[month] + rng.normal(size=400)
    )

    def gain(frame, **structure):
        score = trueup.run(frame, "y", "forecast", **structure).comparison.scores[0]
        return score.corrected / score.f0

    by_month = table.drop(columns="day").assign(month=month.astype(str).astype(object) + "m")
    assert gain(by_month) < 0.5
    assert gain(by_month, groups="month") > 0.9
    assert gain(table) > 0.9


def test_the_same_input_gives_the_same_bytes_and_a_european_file_the_same_result(cli, forecasts):
    forecasts.to_csv("t.csv", index=False)
    cli(RUN)
    first = outputs()
    cli(RUN)
    assert outputs() == first
    european = forecasts.assign(day=pd.to_datetime(forecasts.day).dt.strftime("%d/%m/%Y"))
    european.to_csv("t.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    cli(RUN)
    for part in ("gate", "comparison", "estimates"):
        assert summary()[part] == json.loads(first["summary.json"])[part]


def test_report_names_wild_rows_missing_f0_and_left_out_columns(cli, forecasts):
    row = forecasts.y.first_valid_index()
    forecasts.loc[row, "y"] += 60
    forecasts.loc[forecasts.wind.nlargest(40).index.drop(row, errors="ignore"), "forecast"] = np.nan
    extras = {"<script>": forecasts.y * 2, "note": [f"=1+{i}" for i in range(400)]}
    forecasts.assign(**extras).to_csv("t.csv", index=False)
    cli(RUN)
    found, page = summary(), Path("out/report.html").read_text()
    assert found["second_look"][0]["row"] == row + 2
    assert found["rows"]["without_f0"] == forecasts.forecast.isna().sum()
    assert "rows that have f0" in found["estimates"][0]["population"]
    assert "measured with it" in found["columns"]["<script>"]
    assert "an ID or free text" in page
    assert "<script>" not in page and "&lt;script&gt;" in page
    written = pd.read_csv("out/predictions.csv")
    assert written.trueup_prediction.isna().equals(forecasts.forecast.isna())
    assert written.note[1] == "'=1+1"


@pytest.mark.parametrize("labels", [1, 3, 8, 400])
def test_any_number_of_labels_gives_a_report(cli, forecasts, labels):
    y = forecasts.forecast + 1.5 + np.sin(forecasts.wind)
    forecasts.assign(y=y[:labels]).to_csv("t.csv", index=False)
    assert ("Too few independent units" in cli(RUN)) == (labels < 6)
    assert summary()["rows"]["labelled"] == labels


@pytest.mark.parametrize("form", ["columns", "npy", "list column", "verdict", "no f0"])
def test_classification(cli, animals, form):
    table, embeddings, truth = animals
    table["y"] = pd.Series(truth).str.title()[:300]
    f0 = {"verdict": "--f0 verdict", "no f0": "--drop p_*"}.get(form, "--f0 p_*")
    extra = " --embeddings e.npy" if form == "npy" else ""
    np.save("e.npy", embeddings)
    if form == "list column":
        table["vector"] = list(embeddings)
    elif form != "npy":
        table = table.join(pd.DataFrame(embeddings).add_prefix("x"))
    if form == "verdict":
        table = table.assign(verdict=table.filter(like="p_").idxmax(axis=1).str[2:]).iloc[:, 3:]
    table.to_parquet("t.parquet")
    cli(f"run t.parquet --target y {f0} --out out{extra}")
    written = pd.read_csv("out/predictions.csv")
    assert (written.trueup_prediction.str.lower() == truth)[300:].mean() > 0.93
    assert written.trueup_accepted.mean() > 0.8
    assert len(summary()["comparison"]["by_class"]) == 3
    assert "Calibration on held-out labels" in Path("out/report.html").read_text()

    cli(f"predict out/model t.parquet --out new.csv{extra}")
    again = pd.read_csv("new.csv").filter(like="trueup_")
    pd.testing.assert_frame_equal(again, written[again.columns], atol=1e-5)
    if form == "npy":
        assert "--embeddings" in cli("predict out/model t.parquet --out new.csv", code=1)


def test_a_forecaster_is_not_told_to_label_the_future(forecasts):
    past = (forecasts.forecast + 2 + np.sin(forecasts.wind))[:200]
    result = trueup.run(forecasts.assign(y=past, tags=[["a", "b"]] * 400), "y", "forecast")
    assert not result.checks[0].passed
    assert result.answers[-1].short == "Use the corrected predictions"
    assert result.problem.roles["tags"].startswith("left out")


def test_sensitivity_of_a_saved_model(cli, forecasts):
    trueup.run(forecasts, "y", "forecast", link="log").model.save("model")
    printed = cli("sensitivity model --out priors.csv --plot priors.png")
    assert "The gate stays open for prior odds above 1:" in printed
    assert {"odds", "amplitude"} <= set(pd.read_csv("priors.csv").setting)
    assert Path("priors.png").read_bytes().startswith(b"\x89PNG")


def test_a_model_without_named_f0_takes_it_from_the_command_line(cli, forecasts):
    X = forecasts[["site", "wind"]]
    model = trueup.ResidualRegressor().fit(X, forecasts.y, f0=forecasts.forecast)
    model.save("model")
    forecasts.to_csv("t.csv", index=False)
    assert "--f0" in cli("predict model t.csv --out p.csv", code=1)
    cli("predict model t.csv --out p.csv --f0 forecast")
    expected = model.predict(X, f0=forecasts.forecast)
    np.testing.assert_allclose(pd.read_csv("p.csv").trueup_prediction, expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run t.csv --target y --f0 forcast --out out", "Did you mean 'forecast'?"),
        ("run t.csv --target y --out out", "Name it with --f0"),
        ("run t.csv --f0 forecast --out out", "--target"),
        ("run t.csv --target y --f0 y --out out", "both the target and f0"),
        (f"{RUN} --level 90", "between 0 and 1"),
        (f"{RUN} --time site", "not a number"),
        (f"{RUN} --task ranking", "task must be"),
        ("run lost.csv --target y --f0 forecast --out out", "no file at lost.csv"),
        ("run out/predictions.csv --target y --f0 forecast --out out", "would change the input"),
        ("run out/predictions.csv --target y --f0 forecast --out other", "trueup's own output"),
        ("run t.csv --target y --f0 forecast --out t.csv", "takes a folder"),
        ("predict out/model t.csv --out t.csv", "would change the input"),
        ("predict out/model t.csv --out p.doc", "must end in"),
        ("predict out/summary.json t.csv --out p.csv", "not a trueup model"),
    ],
)
def test_errors_name_the_cause_and_change_nothing(cli, forecasts, command, message):
    forecasts.to_csv("t.csv", index=False)
    Path("out").mkdir()
    forecasts.assign(trueup_prediction=1).to_csv("out/predictions.csv", index=False)
    Path("out/summary.json").write_text("{}")
    trueup.ResidualRegressor(f0="forecast").fit(forecasts[["forecast"]], forecasts.y).save(
        "out/model"
    )
    before, table = outputs(), Path("t.csv").read_bytes()
    assert message in cli(command, code=1)
    assert (outputs(), Path("t.csv").read_bytes()) == (before, table)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interrupt_leaves_earlier_results_whole(
    cli, forecasts, monkeypatch, failure
):
    forecasts.to_csv("t.csv", index=False)
    cli(RUN)
    before, write_text = outputs(), Path.write_text

    def fail_on_the_last_file(path, text, **settings):
        write_text(path, text[:100], **settings)
        if path.suffix == ".html":
            raise failure

    monkeypatch.setattr(Path, "write_text", fail_on_the_last_file)
    cli(f"{RUN} --seed 1", code=1 if isinstance(failure, OSError) else 130)
    assert outputs() == before


def test_version(cli):
    assert cli("--version") == f"trueup {version('trueup')}\n"


def test_help_imports_no_heavy_library():
    script = "import sys, trueup.cli; assert not {'numpy', 'pandas', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.long
def test_a_second_command_finds_its_kernels_compiled(animals, tmp_path):
    table, embeddings, truth = animals
    table = table.assign(y=pd.Series(truth)[:300])
    trueup.run(table, "y", "p_*", embeddings=embeddings).model.save(tmp_path / "model")
    command = [sys.executable, "-c", "from trueup.cli import main; main()", "sensitivity", "model"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    first, second = (
        subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
        for _ in range(2)
    )
    assert first.stdout == second.stdout and b"cache hit" not in first.stderr
    assert second.stderr.count(b"cache hit") == len([*(tmp_path / "trueup").iterdir()]) > 0
