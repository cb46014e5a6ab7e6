"""The demo's reports, in a real browser, and summary.json against its documented schema."""

import json
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import trueup
from analysis import browser
from trueup.reporting.evaluation import Threshold, evaluation_summary

NAME = "<script>document.title='attacked'</script> $a$"
PROBE = """<script>onload = () => {
  const page = document.querySelector("iframe").contentDocument;
  document.body.textContent = JSON.stringify({
    title: page.title,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    figures: [...page.images].map(image => image.naturalWidth > 0),
    verdict: page.querySelector("strong").getBoundingClientRect().bottom,
  });
}</script><iframe src="report.html" width="375" height="700"></iframe>"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    command = [Path(sys.executable).with_name("trueup"), "demo"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return {path.parent.name: json.loads(path.read_text()) for path in folder.rglob("summary.json")}


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 2)), columns=[f"x {NAME}", "f0"])
    table[NAME] = (table.sum(axis=1) + rng.normal(0, 0.3, 200))[:80]
    return trueup.run(table, NAME, "f0")


def test_demo_corrects_both_black_boxes(demo):
    assert sorted(demo) == ["digits", "fertility"]
    for summary in demo.values():
        assert summary["gate"]["is_open"]
        assert summary["comparison"]["scores"][0]["change_upper"] < 0


def test_every_key_of_the_summary_is_documented(demo):
    def keys(node):
        if isinstance(node, dict):
            for key, child in node.items():
                yield key
                yield from () if key in ("columns", "versions") else keys(child)
        elif isinstance(node, list):
            yield from (key for child in node for key in keys(child))

    schema = (Path(__file__).parents[2] / "docs/report.md").read_text().split("## Schema")[1]
    table = pd.DataFrame({"by": [*"ab"] * 20, "one": [0, 1, 1, 1] * 10, "two": [0, 1] * 20})
    found = trueup.evaluate_all(table, ["one", "two"], by="by")
    documents = [*demo.values(), evaluation_summary(found, Threshold.of(found, 0.1, None))]
    assert set(keys(documents)) == set(re.findall(r"`([a-z_0-9]+)`", schema))


def test_users_plot_settings_do_not_reach_the_report(result, tmp_path):
    plain = trueup.report(result, tmp_path / "plain.html").read_bytes()
    with matplotlib.rc_context({"lines.linewidth": 9, "axes.facecolor": "red"}):
        assert trueup.report(result, tmp_path / "styled.html").read_bytes() == plain
        assert matplotlib.rcParams["lines.linewidth"] == 9


@pytest.mark.skipif(not browser.CHROMIUM, reason="needs chromium on the PATH")
def test_report_fits_a_phone_and_runs_no_text_as_code(result, tmp_path):
    trueup.report(result, tmp_path / "report.html")
    (tmp_path / "probe.html").write_text(PROBE)
    shown = browser.open_page(
        tmp_path / "probe.html", "--allow-file-access-from-files", "--dump-dom"
    )
    found = json.loads(re.search(r"<body>(.*)</body>", shown)[1])
    assert found["title"].startswith("trueup report: &lt;script&gt;")
    assert found["overflow"] == 0
    assert len(found["figures"]) >= 2 and all(found["figures"])
    assert found["verdict"] < 700
