"""`trueup evaluate`, as a user runs it."""

import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from typer.testing import CliRunner

import trueup
from trueup.cli import app

RNG = np.random.default_rng(0)
SYSTEMS = ["<b>bold</b>", "模型", "plain"]
QUALITY = RNG.normal(size=300).repeat(3) + RNG.normal(size=900) + np.tile([1.5, 0.7, -0.5], 300)
TABLE = pd.DataFrame(
    {
        "question": [f"q{n // 3}" for n in range(900)],
        "system": SYSTEMS * 300,
        "judge": 1 * (QUALITY + RNG.normal(0.4, 0.4, 900) > 0),
        "human": np.where(np.arange(900) < 240, QUALITY > 0, np.nan),
    }
)
GIVEN = ["--target", "human", "--f0", "judge", "--groups", "question"]


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    return lambda *words, table="table.csv": CliRunner().invoke(
        app, ["evaluate", table, *words, "--out", "out"], catch_exceptions=False
    )


def written(folder):
    page = BeautifulSoup((folder / "out/report.html").read_text(), "html.parser")
    return json.loads((folder / "out/summary.json").read_text()), page


def test_the_printed_answer_the_summary_the_page_and_python_agree(evaluate, tmp_path):
    result = evaluate(*GIVEN, "--by", "system")
    document, page = written(tmp_path)
    found = trueup.evaluate_all(TABLE, "human", "judge", by="system", groups="question")
    assert result.exit_code == 0 and document == trueup.summary(found)
    assert [each["slice"] for each in document["estimates"]] == [None, *sorted(SYSTEMS)]
    for each in document["estimates"]:
        own = TABLE.judge[TABLE.system == each["slice"]] if each["slice"] else TABLE.judge
        assert each["uncorrected"] == pytest.approx(own.mean())
        for figure in (each["value"], *each["interval"]):
            assert f"{figure:.1%}" in result.output and f"{figure:.1%}" in page.text
    assert [each["slice"] for each in document["ranks"]] == SYSTEMS
    assert document["differences"][0]["value"] == found.difference(*SYSTEMS[:2]).value
    assert len(page.select(".forest .bar")) == 4 + 3 and "<b>bold</b>" in page.text
    assert not page.find("b", string="bold")


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["--at-least", "0.5"], 0),
        (["--at-least", "0.5", "--by", "system"], 3),
        (["--at-most", "0.5"], 3),
    ],
)
def test_a_threshold_sets_the_exit_code_and_the_files_are_still_written(
    evaluate, tmp_path, words, code
):
    assert evaluate(*GIVEN, *words).exit_code == code
    assert written(tmp_path)[0]["threshold"]["passed"] == (code == 0)


def test_a_formula_gives_coefficients(evaluate, tmp_path):
    result = evaluate(*GIVEN[2:], "--formula", "human ~ system", "--family", "binomial")
    document, page = written(tmp_path)
    assert "std err" in result.output and document["family"] == "binomial"
    assert [each["metric"] for each in document["estimates"]][1] == "system[T.plain]"
    assert document["estimates"][1]["interval"][1] < 0 and len(page.select(".forest .bar")) == 3


def test_sheets_of_two_raters_give_the_labels_their_chances_and_the_agreement(evaluate, tmp_path):
    pool = TABLE.drop(columns=["human", "question"]).assign(n=np.arange(900) / 2)
    pool.to_csv("pool.csv", index=False)
    sheet = trueup.select("pool.csv", 120, f0="judge")
    truth = 1 * (QUALITY[(2 * sheet.n).astype(int)] > 0)
    sheet.assign(trueup_label=truth).to_csv("first.csv", index=False)
    sheet.assign(trueup_label=truth ^ (sheet.index < 6))[:60].to_csv("second.csv", index=False)
    evaluate("--f0", "judge", "--labels", "first.csv", "--labels", "second.csv", table="pool.csv")
    document = written(tmp_path)[0]
    (rate,) = document["estimates"]
    assert rate["n_labels"] == 120 and rate["labels_only"] == pytest.approx(truth.mean())
    assert document["agreement"][2]["value"] == pytest.approx(0.9)


def test_a_large_parquet_table_is_streamed_to_the_same_estimates(evaluate, tmp_path):
    rng = np.random.default_rng(1)
    judge, chance = rng.normal(size=30_000), rng.uniform(0.002, 0.02, 30_000)
    human = np.where(rng.random(30_000) < chance, judge + rng.normal(size=30_000), np.nan)
    table = pd.DataFrame({"judge": judge, "human": human, "p": chance})
    table.to_parquet("large.parquet", row_group_size=7000)
    evaluate(*GIVEN[:4], "--probability", "p", "--metric", "mean,mae", table="large.parquet")
    found = trueup.evaluate_all(table, "human", "judge", metrics=["mean", "mae"], probability="p")
    assert written(tmp_path)[0] == trueup.summary(found) and found.get("mean").n_pool == 20_000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--f0", "judge"], "Name the label column with --target"),
        ([*GIVEN, "--metric", "win_rate"], "with --pairs"),
        ([*GIVEN, "--metric", "recall", "--at-least", "0.5"], "Pick one with --for-class"),
        ([*GIVEN, "--formula", "human ~ 1", "--by", "system"], "--by does not go with --formula"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(evaluate, tmp_path, words, message):
    result = evaluate(*words)
    assert result.exit_code == 1 and message in result.output and not (tmp_path / "out").exists()
