"""The studies and the speed report in their quick modes, and the grid that studies run on."""

import ast
import inspect
import os
import subprocess
import sys
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
import typer
from distributed import LocalCluster

import trueup
import trueup.sheet
from analysis import harness
from analysis.__main__ import scripts
from analysis.speed.cases import CASES
from analysis.speed.report import report
from analysis.speed.targets import TARGETS
from tests.lengths import long_except
from trueup.cli import app

# These only pass on the result of a method that is timed, or do no work that grows.
NOT_TIMED = {
    "ResidualRegressor": "score saved_state read_rows quantiles_of cdf_of with_priors "
    "outcome_of comparable fitted_likelihood solver sizes",
    "ResidualClassifier": "score saved_state save predict label_set with_priors "
    "read_rows refitted set_cuts with_labels",
    "SelectiveClassifier": "score saved_state save predict predict_proba accept predict_set sample",
    "SelectiveRegressor": "score saved_state save predict accept risk_coverage",
    "RewriteClassifier": "score saved_state save predict",
}


def options(*words):
    return harness.parser("").parse_args(words)


def run_module(*words):
    command = [sys.executable, "-m", *words]
    subprocess.run(command, cwd=harness.ROOT, check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("study", long_except(scripts("studies"), "analysis.studies.consistency"))
def test_quick_study_writes_its_report(study, tmp_path):
    run_module(study, "--quick", "--jobs=2", "--out", tmp_path)
    assert {".md", ".csv"} <= {path.suffix for path in tmp_path.iterdir()}


def test_finished_cases_are_not_run_again(tmp_path, monkeypatch):
    monkeypatch.setenv(harness.RESUME, str(tmp_path))
    calls = []

    def square(number):
        calls.append(number)
        return [{"square": number**2}]

    harness.run_grid(square, [(1,), (2,)], options())
    assert harness.run_grid(square, [(1,), (2,), (3,)], options()).square.tolist() == [1, 4, 9]
    assert harness.run_grid(square, [(1,), (5,), (3,)], options()).square.tolist() == [1, 25, 9]
    assert harness.run_grid(square, [(1,), (2,)], options()).square.tolist() == [1, 4]
    assert calls == [1, 2, 3, 5]


def test_a_cluster_gives_the_records_of_a_local_grid():
    def draws(name, values, seed):
        for value in np.random.default_rng(seed).choice(values, 2):
            yield {"name": name, "seed": seed, "value": value, "process": os.getpid()}

    cases = harness.grid({"low": np.arange(500), "high": np.arange(500, 900)}, range(6))
    local = harness.run_grid(draws, cases, options())
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        remote = harness.run_grid(draws, cases, options("--scheduler", cluster.scheduler_address))
        workers = {nanny.pid for nanny in cluster.workers.values()}
    assert set(remote.pop("process")) <= workers
    pd.testing.assert_frame_equal(remote, local.drop(columns="process"))


def test_every_public_function_and_command_has_a_speed_case():
    def functions(owner):
        found = inspect.getmembers(attrgetter(owner)(trueup), inspect.isfunction)
        ours = [name for name, f in found if f.__module__.startswith("trueup") and name[0] != "_"]
        # These are the second halves of timed methods, for inputs that have been read already.
        inner = ["fit_sample", "cross_fit_sample", "predict_rows", "decide_rows", "reading"]
        untimed = [*inner, *NOT_TIMED.get(owner, "").split()]
        return {f"{owner}.{name}" for name in ours if name not in untimed}

    public = {name: getattr(trueup, name) for name in trueup.__all__}
    needed = {name for name, each in public.items() if inspect.isfunction(each)}
    owners = [name for name, each in public.items() if hasattr(each, "fit")]
    needed = needed.union(*map(functions, ["minimax", *owners]))
    needed |= {f"trueup {name}" for name in typer.main.get_command(app).commands}
    assert {"run", "minimax.rate", "SelectiveClassifier.fit", "trueup select"} <= needed
    sized = {name.split(",")[0] for name, case in CASES.items() if len(case.sizes) >= 3}
    assert needed - sized == {"demo", "trueup demo"} <= set(CASES)


def test_analysis_imports_only_public_names():
    documented = ["models", *trueup.sheet.__all__]
    public = {"trueup", *documented, *trueup.__all__}
    for path in (harness.ROOT / "analysis").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            for each in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                source = getattr(node, "module", None) or each.name
                assert each.name in public or not source.startswith("trueup"), path


def test_targets_name_cases_that_are_timed():
    for target in TARGETS:
        assert all(peer in CASES for peer in target.peers)
        assert all(size in CASES[name].sizes for name, size in target.needs)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("one_thread", "verdict"), [(3.1, "3.1× | met"), (2.9, "2.9× | **missed")])
def test_a_target_is_judged_against_the_faster_peer(one_thread, verdict):
    (target,) = [target for target in TARGETS if target.work == "fit, 200 labels"]
    figures = {"first_s": [9, 50, one_thread], "warm_s": [1, np.nan, np.nan], "peak_mb": 1.0}
    index = pd.MultiIndex.from_tuples(target.needs, names=["case", "size"])
    text = report(pd.DataFrame(figures | {"score": 0.0}, index), is_quick=False)
    assert verdict in text
    assert text.count("not measured") == len(TARGETS) - 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.long
def test_speed_cases_are_merged_into_one_report(tmp_path):
    run_module("analysis.speed", "--quick", "--out", tmp_path, "import trueup")
    before = pd.read_csv(tmp_path / "speed.csv", index_col="case")
    run_module("analysis.speed", "--quick", "--out", tmp_path, "minimax.rate")
    after = pd.read_csv(tmp_path / "speed.csv", index_col="case")
    assert list(after.index) == ["minimax.rate", "import trueup"]
    assert after.loc[before.index].equals(before)
    # A bare interpreter is far smaller than the process that starts it, which holds pandas.
    assert 1 < after.process_mb["import trueup"] < after.process_mb["minimax.rate"] / 2
    assert "`python -m analysis.speed`" in (tmp_path / "speed.md").read_text()
