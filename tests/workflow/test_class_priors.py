"""Labels drawn class by class, and costs, in `run` and `trueup evaluate`."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from sklearn.metrics import cohen_kappa_score, f1_score, precision_score
from typer.testing import CliRunner

import trueup
from tests.inference.simulated import by_class, covers, width
from trueup import InputError
from trueup.cli import app
from trueup.inputs.reading import Reading, read_sample
from trueup.workflow.class_priors import estimates_by_class

NAMES = np.array(["fail", "pass"], dtype=object)
COSTS = {"pass": {"pass": 0, "fail": 5}, "fail": {"pass": 1, "fail": 0}}
# A judge passes an answer whose score, normal about 0 or 2, is above 0.5.
RIGHT = ndtr(np.array([0.5, 1.5]))


def judged(rng, share, each=40, pool=800, size=1):
    """The rows of a group share their class and most of their score."""
    classes = np.append(np.repeat([0, 1], each), 1 * (rng.random(pool) < share))
    group = np.repeat(np.arange(len(classes)), size)
    noise = np.sqrt(0.8) * rng.normal(size=len(classes))[group]
    score = 2 * classes[group] + noise + np.sqrt(0.2) * rng.normal(size=len(group))
    human = np.where(group < 2 * each, NAMES[classes[group]], None)
    table = pd.DataFrame({"human": human, "judge": NAMES[1 * (score > 0.5)], "score": score})
    return table, group


def sample_of(y, f0, **structure):
    return read_sample(None, Reading("classification", fits=False), y=y, f0=f0, **structure)


@pytest.mark.parametrize("size", [1, 4], ids=["independent", "grouped"])
def test_intervals_cover_under_a_stated_and_an_estimated_prior(size):
    rng, found = np.random.default_rng(size), []
    for _ in range(60):
        share = rng.beta(16, 4)
        table, group = judged(rng, share, size=size)
        sample = sample_of(table.human, table.judge, groups=group if size > 1 else None)
        for prior in ([1 - share, share], {"pass": 16, "fail": 4}, "estimate"):
            (accuracy,), _ = estimates_by_class(sample, ["accuracy"], prior, 0.9, 0)
            is_right = covers(accuracy, RIGHT @ [1 - share, share])
            found.append((is_right, width(accuracy.interval), accuracy.shifted))
    coverage, widths, shifted = np.reshape(found, (-1, 3, 3)).mean(axis=0).T
    assert (coverage >= 0.83).all() and (widths < 0.2).all() and (shifted < 0.04).all()


def test_the_labels_own_figures_are_scikit_learns_under_class_weights():
    shares = np.array([0.6, 0.3, 0.1])
    _, f0, y, classes = by_class(np.random.default_rng(0), shares, 30, 400)
    metrics = ["kappa", "macro_f1", "precision"]
    found, _ = estimates_by_class(sample_of(y, f0), metrics, shares, 0.9, 0)
    both, weights = (classes[:90], f0[:90].argmax(axis=1)), shares[classes[:90]]
    expected = [
        cohen_kappa_score(*both, sample_weight=weights),
        f1_score(*both, average="macro", sample_weight=weights),
        *precision_score(*both, average=None, sample_weight=weights),
    ]
    assert [each.labels_only for each in found] == pytest.approx(expected)
    doubled = shares * [1, 2, 1] / 1.3
    moved = estimates_by_class(sample_of(y, f0), ["accuracy"], shares, 0.9, 0)[0].prior.by_class
    assert moved.doubled[1] == pytest.approx(np.average(np.equal(*both), weights=doubled[both[0]]))


def test_a_slice_without_errors_has_an_interval_whatever_the_order_of_the_rows():
    table, _ = judged(np.random.default_rng(1), 0.8, pool=4920)
    system = np.arange(len(table)) % 5
    judge = table.judge.mask(table.human.notna() & (system == 3), table.human)
    sample = sample_of(table.human, judge, by=system)
    found, _ = estimates_by_class(sample, ["accuracy"], "estimate", 0.9, 0)
    assert not found.estimates[0].shifted and len(found.ranks()) == 5
    assert found.get("accuracy", slice=3).labels_only_interval[0] < 0.9


def test_a_prior_that_the_pool_contradicts_is_named():
    table, _ = judged(np.random.default_rng(2), 0.9, each=150)
    sample = sample_of(table.human, table.judge)
    (accuracy,), _ = estimates_by_class(sample, ["accuracy"], [0.8, 0.2], 0.9, 0)
    assert accuracy.interval == (0, 1) and "Check the class prior" in accuracy.notes[0]


def test_a_run_sees_a_quota_and_reports_the_prior_and_the_cost(tmp_path):
    table, _ = judged(np.random.default_rng(3), 0.85, each=100, pool=2000)
    run = trueup.run(table, "human", "judge", costs=COSTS, out=tmp_path, level=0.99)
    assert covers(run.estimates.get("accuracy"), RIGHT @ [0.15, 0.85])
    assert covers(run.estimates.get("cost"), (1 - RIGHT) @ [5 * 0.15, 0.85])
    assert covers(run.estimates.get("class_share", for_class="pass"), 0.85)
    assert width(run.estimates.get("accuracy").interval) < 0.2
    error, *_, cost = run.comparison.scores
    assert error.f0 == pytest.approx(1 - run.estimates.get("accuracy").labels_only)
    assert cost.f0 == pytest.approx(run.estimates.get("cost").labels_only)
    prior = json.loads((tmp_path / "summary.json").read_text())["class_prior"]
    assert prior["origin"] == "estimated"
    assert sum(prior["variance_shares"].values()) == pytest.approx(1)
    assert "Odds doubled" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_stated_prior_reaches_the_saved_model(tmp_path):
    table, _ = judged(np.random.default_rng(4), 0.85)
    run = trueup.run(table, "human", "judge", class_prior={"PASS": 85, "fail": 15})
    run.model.save(tmp_path / "model")
    assert trueup.load(tmp_path).classifier_.shares_ == pytest.approx([0.15, 0.85])
    assert run.estimates.prior.prior.concentration.tolist() == [15, 85]


@pytest.mark.parametrize("prior", [[], ["--class-prior", "pass=0.85,fail=0.15"]])
def test_the_command_prices_verdicts_from_a_file(tmp_path, prior):
    table, _ = judged(np.random.default_rng(5), 0.85 if prior else 0.5)
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "costs.csv").write_text("verdict,pass,fail\nfail,1,0\npass,0,5\n")
    files = [tmp_path / "table.csv", "--costs", tmp_path / "costs.csv", "--out", tmp_path / "out"]
    words = ["evaluate", *map(str, files), "--target", "human", "--f0", "judge", *prior]
    assert CliRunner().invoke(app, words).exit_code == 0
    found = json.loads((tmp_path / "out" / "summary.json").read_text())
    wrong = (table.judge != table.human)[:80].groupby(table.human).mean()
    expected = wrong @ ([5 * 0.15, 0.85] if prior else [5 * 0.5, 0.5])
    assert found["estimates"][0]["labels_only"] == pytest.approx(expected)
    assert (found["class_prior"] is not None) == bool(prior)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"class_prior": "guess"}, "a share or a count for each class"),
        ({"class_prior": {"pass": 0.8, "fail": 0.1}}, "sum to 0.9"),
        ({"class_prior": {"pass": 8, "maybe": 2}}, "maybe"),
        ({"class_prior": [0.5, 0.5], "target": "score", "f0": "other"}, "labels are numbers"),
        ({"costs": np.ones((3, 2))}, "3 rows and 2 columns"),
        ({"costs": {"pass": COSTS["pass"], "maybe": COSTS["fail"]}}, "lacks the class fail"),
        ({"costs": [[0, "high"], [1, 0]]}, "verdict fail for the label pass is 'high'"),
    ],
)
def test_bad_priors_and_costs_are_named(settings, message):
    table, _ = judged(np.random.default_rng(6), 0.8, pool=50)
    table = table.assign(other=table.score**2)
    with pytest.raises(InputError, match=message):
        trueup.run(table, **{"target": "human", "f0": "judge"} | settings)
