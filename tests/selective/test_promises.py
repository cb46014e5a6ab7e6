"""Bounds for each verdict, on recall and on numbers, by simulation where the truth is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr

import trueup
from trueup import InputError, SelectiveClassifier, SelectiveRegressor
from trueup.inputs.reading import Reading, read_sample
from trueup.selective.auditing import run_audit
from trueup.selective.guarantee import Predictions
from trueup.selective.promise import Promise

SCORES = np.random.default_rng(0).normal(-1, 3, 1500)
F0 = expit(np.outer(SCORES, [-1, 1]))
ROW = np.arange(len(F0))


def as_f0_has_it(rows):
    return Predictions(rows.f0, rows.labels)


def audited(truth, seed, max_error, min_recall=None, reached=None):
    """Which rows an audit of f0 itself accepts, if ``truth`` is each row's chance of class 1."""
    rng = np.random.default_rng(seed)
    rows = np.append(rng.choice(len(F0), 500), ROW[::3])
    y = np.where(np.arange(1000) < (reached or 500), rng.random(1000) < truth[rows], np.nan)
    marks = {"audit": np.isin(np.arange(1000), range(100, 500))}
    sample = read_sample(None, Reading("classification"), y=y, f0=F0[rows], **marks)

    def train(known):
        return None, as_f0_has_it, as_f0_has_it(known[known.labelled])

    promise = Promise.of(max_error, min_recall, 0.8, sample.class_encoder)
    return run_audit(sample, promise, train, seed).guarantee.accepts(F0)


def errors(truth, accepted):
    """Of each verdict's accepted rows."""
    wrong = np.where(SCORES > 0, 1 - truth, truth)
    kinds = (accepted & (SCORES <= 0), accepted & (SCORES > 0))
    return np.array([wrong[rows].mean() if rows.any() else 0.0 for rows in kinds])


def test_bounds_for_each_verdict_hold_together_at_their_edge():
    truth, bounds = np.where(SCORES > 0, 0.799, 0.051), {0: 0.05, 1: 0.2}
    assert 0 < np.mean([audited(truth, seed, bounds).any() for seed in range(60)]) <= 0.2


@pytest.mark.parametrize(
    ("reached", "least"), [(None, 0.45), (450, 0.2)], ids=["finished", "unfinished"]
)
def test_errors_and_recall_hold_together_and_accept_many(reached, least):
    truth, broken, shares = F0[:, 1], [], []
    for seed in range(30):
        accepted = audited(truth, seed, {0: 0.1, 1: 0.1}, {1: 0.9}, reached)
        missed = truth[accepted & (SCORES <= 0)].sum() / truth.sum()
        broken.append((errors(truth, accepted) > 0.1).any() or missed > 0.1)
        shares.append(accepted.mean())
    assert np.mean(broken) <= 0.2 and np.mean(shares) > least


def test_recall_binds_where_the_error_would_not():
    truth = F0[:, 1]

    def missed(seed, recall):
        return truth[audited(truth, seed, 0.3, recall) & (SCORES <= 0)].sum() / truth.sum()

    found = np.array([missed(seed, {1: 0.93}) for seed in range(30)])
    assert missed(0, None) > 0.15 and np.mean(found > 0.07) <= 0.2 and found.mean() > 0.02


@given(st.integers(0, 10_000))
def test_a_skipped_row_counts_as_missed_wherever_it_could_be(seed):
    rng = np.random.default_rng(seed)
    found = Predictions(rng.dirichlet(np.ones(3), 30), rng.integers(-1, 3, 30))
    cut = rng.normal()
    (labels,), (missed,) = found.missed(2, np.full(3, -np.inf), np.array([cut]))
    top = found.probabilities.max(axis=1)
    other = (np.log(top / (1 - top)) >= cut) & (found.probabilities.argmax(axis=1) != 2)
    as_own = (found.labels == 2) | (other & (found.labels < 0))
    assert (labels, missed) == (as_own.sum(), (as_own & other).sum())


def judged(seed, rows=1500):
    """A judge whose passes are nearly all right, and whose fails are wrong four times in ten."""
    rng = np.random.default_rng(seed)
    passes = rng.random(rows) < 0.88
    is_good = rng.random(rows) < np.where(passes, 0.99, 0.4)
    names = np.array(["fail", "pass"], dtype=object)
    return pd.DataFrame({"judge": names[1 * passes], "truth": names[1 * is_good]})


def test_by_default_a_bad_verdict_does_not_hide_behind_a_good_one():
    shares = []
    for seed in range(8):
        table = judged(seed)
        model = SelectiveClassifier().fit(None, table.truth.where(ROW < 300), f0=table.judge)
        shares.append(pd.Series(model.accept(None, table.judge)).groupby(table.judge).mean())
    assert pd.DataFrame(shares).sum().to_dict() == {"fail": 0, "pass": 8}


def test_a_run_reports_each_verdict_and_never_accepts_against_a_label(tmp_path):
    table = judged(0).assign(human=lambda t: t.truth.where(ROW < 500)).drop(columns="truth")
    bounds = {"PASS": 0.05, "fail": 0.1}
    run = trueup.run(table, "human", "judge", max_error=bounds, min_recall={"fail": 0.7})
    found, verdicts = run.predictions, run.guarantee.by_verdict().set_index("name")
    assert verdicts.max_error.to_dict() == {"fail": 0.1, "pass": 0.05}
    assert "at most 10%" in verdicts.reason["fail"] and verdicts.recall["fail"] > 0.7
    against = found.human.notna() & (found.human != found.trueup_prediction)
    assert (against & (found.judge == "pass")).any()
    assert found.trueup_accepted.tolist() == ((found.judge == "pass") & ~against).tolist()
    run.model.save(tmp_path / "model")
    assert trueup.load(tmp_path / "model").guarantee_ == run.guarantee
    assert trueup.predict(tmp_path / "model", table).trueup_accepted.equals(found.trueup_accepted)
    assert "5% of those accepted as pass" in run.headline()
    assert [each["name"] for each in trueup.summary(run)["guarantee"]["verdicts"]] == [
        "fail",
        "pass",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_error": {"maybe": 0.1}}, "names 'maybe', which is not among the classes"),
        ({"max_error": {"pass": 2}}, "max_error of 'pass' must lie between"),
        ({"max_error": {"pass": 0.1, "Pass": 0.2}}, "names a class twice"),
        ({"max_error": {}}, "a share for each named class"),
        ({"min_recall": "high"}, "min_recall must be a share"),
    ],
)
def test_bad_bounds_are_named(settings, message):
    table = judged(0, 60)
    with pytest.raises(InputError, match=message):
        SelectiveClassifier(**settings).fit(None, table.truth, f0=table.judge)


def uneven(seed, rows=800):
    """A biased black box, with noise that grows along x."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.uniform(-1, 1, rows), "f0": rng.normal(size=rows)})
    spread = np.exp(1.5 * table.x)
    y = (table.f0 + 1 + spread * rng.normal(size=rows)).where(table.index < 300)
    return table, y, spread


def test_accepted_numbers_are_within_the_tolerance():
    rates, shares = [], []
    for seed in range(6):
        table, y, spread = uneven(seed)
        model = SelectiveRegressor(1.5).fit(table[["x"]], y, f0=table.f0)
        predictions, accepted = model.decide(table[["x"]], table.f0)
        off = predictions - table.f0 - 1
        beyond = ndtr((off - 1.5) / spread) + ndtr((-off - 1.5) / spread)
        rates.append(beyond[accepted].mean() if accepted.any() else 0)
        shares.append(accepted.mean())
    assert np.sum(np.array(rates) > 0.1) <= 2 and np.mean(shares) > 0.45


def test_a_run_on_numbers_accepts_and_its_saved_model_does_the_same(tmp_path):
    table, y, _ = uneven(0)
    run = trueup.run(table.assign(y=y), "y", "f0", tolerance=1.5, max_error=0.2)
    run.model.save(tmp_path / "model")
    found, model = run.predictions, trueup.load(tmp_path)
    accepted = found.trueup_accepted.to_numpy()
    assert accepted.mean() > 0.5 and "by more than 1.5" in run.headline()
    assert not ((found.trueup_prediction - y).abs() > 1.5)[accepted].any()
    again = trueup.predict(model, table)[300:]
    pd.testing.assert_frame_equal(again, found[again.columns][300:])
    for rows, own in ((accepted, model.audited_), (~model.accept(table), model.regressor_)):
        np.testing.assert_allclose(found.trueup_prediction[rows], own.predict(table)[rows])
    with pytest.raises(InputError, match="give tolerance="):
        trueup.run(table.assign(y=y), "y", "f0", max_error=0.2)
    with pytest.raises(InputError, match="tolerance must be a positive number"):
        trueup.run(table.assign(y=y), "y", "f0", tolerance=0)
