"""The studies run in their quick mode, and an interrupted grid goes on where it stopped."""

import subprocess
import sys

import pytest

from analysis import harness
from analysis.__main__ import ROOT, scripts


@pytest.mark.parametrize("study", scripts("studies"))
def test_quick_study_writes_its_report(study, tmp_path):
    command = [sys.executable, "-m", study, "--quick", "--jobs=2", "--out", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    assert {".md", ".csv"} <= {path.suffix for path in tmp_path.iterdir()}


def test_finished_cases_are_not_run_again(tmp_path, monkeypatch):
    monkeypatch.setenv(harness.RESUME, str(tmp_path))
    calls = []

    def square(number):
        calls.append(number)
        return [{"square": number**2}]

    harness.run_grid(square, [(1,), (2,)], 1)
    assert harness.run_grid(square, [(1,), (2,), (3,)], 1).square.tolist() == [1, 4, 9]
    assert calls == [1, 2, 3]
