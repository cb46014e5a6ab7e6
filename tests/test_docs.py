"""Every example in the docs runs, and every link leads somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import trueup
from analysis import api_reference
from trueup.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("trueup ")]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)


def write_example_files():
    rng = np.random.default_rng(0)
    size, kind = rng.normal(size=600), rng.integers(2, size=600)
    guess = rng.normal(3, 1, 600)
    truth = pd.Series(guess + size + rng.normal(0, 0.3, 600)).where(np.arange(600) < 60)
    pd.DataFrame({"size": size, "judge": guess, "human": truth}).to_csv("stories.csv", index=False)
    answers = pd.DataFrame({"question": np.arange(600) // 2, "system": ["small", "large"] * 300})
    answers = answers.assign(
        judge=[{"passed": k} for k in kind], human=pd.Series(kind[:120] | (size[:120] > 1))
    )
    answers.to_json("answers.jsonl", orient="records", lines=True)
    history = pd.DataFrame({"wind": size, "forecast": guess, "observed": truth})
    history.to_csv("history.csv", index=False)
    history.drop(columns="observed").to_csv("tomorrow.csv", index=False)
    history.rename(columns={"observed": "y"}).to_parquet("pool.parquet")
    pd.DataFrame({"text": [f"{'ab'[k]} {i}" for i, k in enumerate(kind)]}).to_csv("pool.csv")
    np.save("pool.npy", rng.normal(size=(600, 4)) + 3 * kind[:, None])


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/large-pools.md"])
def test_command_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example_files()
    assert commands(ROOT / page)
    # tests/pools/test_cluster.py starts a scheduler, and runs the commands that need one.
    for words in (words for words in commands(ROOT / page) if "--scheduler" not in words):
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        if words[0] == "select" and words[1] == "pool.csv":
            sheet = pd.read_csv("to_label.csv")
            sheet.assign(trueup_label=sheet.text.str[0]).to_csv("to_label.csv", index=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_commands_parse_and_links_resolve(page):
    group = get_command(app)
    for name, *words in commands(page):
        group.commands[name].make_context(name, words)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_reference_lists_every_public_name_and_option():
    text = (ROOT / "docs/reference.md").read_text()
    parameters = [p for command in get_command(app).commands.values() for p in command.params]
    options = {name for p in parameters for name in p.opts if name.startswith("--")}
    assert [name for name in [*trueup.__all__, *options] if f"`{name}" not in text] == []


def test_the_api_reference_is_that_of_the_docstrings():
    assert api_reference.PAGE.read_text() == api_reference.page(), (
        "python -m analysis.api_reference"
    )
