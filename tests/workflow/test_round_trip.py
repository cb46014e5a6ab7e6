"""From `trueup select`, through a spreadsheet, to `trueup run --labels`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from trueup.inputs.files.tables import read_table


def fill(sheet, truth):
    return sheet.assign(trueup_label=truth[sheet.text.str[6:].astype(int)])


@pytest.mark.parametrize(("f0", "suffix"), [("--f0 p_*", "csv"), ("--drop p_*", "xlsx")])
def test_two_rounds_of_labelling(cli, animals, f0, suffix):
    table, embeddings, truth = animals
    table.to_csv("pool.csv", index=False)
    np.save("e.npy", embeddings)
    common = f"pool.csv --embeddings e.npy {f0}"
    cli(f"select {common} --budget 200 --out one.{suffix}")
    sheet = read_table(f"one.{suffix}").reset_index(drop=True).astype({"trueup_label": object})
    assert sheet.trueup_role.value_counts().to_dict() == {"spread": 100, "audit": 100}
    assert "no labels yet" in cli(f"run {common} --labels one.{suffix}", code=1)

    sheet = fill(sheet, truth)
    sheet.loc[[120, *range(190, 200)], "trueup_label"] = None
    sheet.loc[:50, "trueup_label"] = sheet.trueup_label.str.upper() + " "
    sheet.sort_values("text").to_csv("one.csv", index=False, sep=";", decimal=",")
    assert "with labels in it" in cli(f"select {common} --budget 10 --out one.csv", code=1)
    cli(f"run {common} --labels one.csv --out out")
    found = json.loads(Path("out/summary.json").read_text())
    assert (found["rows"]["labelled"], found["rows"]["chosen"]) == (189, 0)
    assert (found["guarantee"]["skipped"], found["guarantee"]["pending"]) == (1, 10)
    assert found["estimates"][0]["n_labels"] == 189

    cli(f"select {common} --budget 200 --labels one.csv --out two.csv")
    fill(pd.read_csv("two.csv"), truth).to_csv("two.csv", index=False)
    cli(f"run {common} --labels one.csv --labels two.csv --out out")
    found = json.loads(Path("out/summary.json").read_text())
    assert (found["estimates"][0]["n_labels"], found["guarantee"]["audit_labels"]) == (389, 100)
    written = pd.read_csv("out/predictions.csv")
    accepted = written[written.trueup_accepted & ~written.trueup_in_sample]
    assert len(accepted) > 400
    assert (accepted.trueup_prediction.str.lower() != truth[accepted.index]).mean() <= 0.1


def test_regression_labels_come_back_with_decimal_commas(cli, forecasts):
    forecasts.drop(columns="y").to_csv("pool.csv", index=False)
    cli("select pool.csv --f0 forecast --budget 80 --show forecast")
    sheet = pd.read_csv("to_label.csv")
    noise = np.random.default_rng(0).normal(0, 0.3, 80)
    sheet["trueup_label"] = (sheet.forecast + 2 + noise).round(2)
    sheet.to_csv("to_label.csv", index=False, sep=";", decimal=",")
    cli("run pool.csv --f0 forecast --labels to_label.csv --out out")
    written = pd.read_csv("out/predictions.csv")
    assert (written.trueup_prediction - written.forecast).mean() == pytest.approx(2, abs=0.15)
    assert json.loads(Path("out/summary.json").read_text())["comparison"]["labels"] > 40
