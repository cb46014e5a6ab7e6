"""The class shares' posterior from forecasts, against exact draws and by simulation."""

import arviz
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trueup
from tests.inference.simulated import by_class
from trueup.rewrite import mixture


def test_expectation_propagation_matches_importance_sampling(monkeypatch):
    rng = np.random.default_rng(0)
    # One share is all but ruled out, so that the simplex cuts the normal off.
    gaps = rng.normal(size=(4, 3))
    gaps -= np.array([0.6, 0.3, 0.12, -0.02]) @ gaps
    information = 60 * gaps @ gaps.T
    monkeypatch.setattr(mixture._Mixture, "information", lambda *_: information)
    rows = np.arange(8)
    found = mixture.share_draws(
        np.eye(4)[rows % 4], np.where(rows < 4, rows, -1), rows, np.zeros(4), 2.0, 20_000, rng
    )
    flat = rng.dirichlet(np.ones(4), 400_000)
    weights = np.exp(-np.vecdot(flat @ information, flat) / 2)
    assert found.mean(axis=0) == pytest.approx(np.average(flat, 0, weights), abs=0.01)
    spreads = np.sqrt(np.cov(flat.T, aweights=weights).diagonal())
    assert found.std(axis=0) == pytest.approx(spreads, rel=0.15)


def test_probabilities_say_more_than_verdicts_and_their_intervals_cover():
    rng, found = np.random.default_rng(1), []
    for _ in range(40):
        shares = rng.dirichlet(np.ones(3))
        _, f0, y, _ = by_class(rng, shares, 30, 600)
        f0 *= [1, 1, 0.002]  # it ranks well, but hardly ever favours the last class
        for given_f0 in (f0 / f0.sum(axis=1, keepdims=True), np.eye(3)[f0.argmax(axis=1)]):
            prior = trueup.estimate_class_prior(y, f0=given_f0, evidence="probabilities")
            low, high = prior.interval().T
            found.append((np.mean((low <= shares) & (shares <= high)), np.mean(high - low)))
    soft, hard = np.reshape(found, (-1, 2, 2)).mean(axis=0)
    assert min(soft[0], hard[0]) >= 0.83 and soft[1] < 0.7 * hard[1]


def test_hundreds_of_classes_are_estimated():
    rng = np.random.default_rng(2)
    shares = rng.dirichlet(np.ones(300))
    _, f0, y, _ = by_class(rng, shares, 2, 1200, gap=6.0)
    prior = trueup.estimate_class_prior(y, f0=f0)
    low, high = prior.interval().T
    assert np.corrcoef(prior.mean, shares)[0, 1] > 0.8
    assert 0.85 < np.mean((low <= shares) & (shares <= high)) < 0.97


def test_copies_in_a_group_add_no_certainty():
    _, f0, y, _ = by_class(np.random.default_rng(3), [0.7, 0.3], 40, 500)
    verdicts, rows = f0.argmax(axis=1), np.repeat(np.arange(len(y)), 4)
    once = trueup.estimate_class_prior(y, f0=verdicts, evidence="probabilities")
    grouped = trueup.estimate_class_prior(y[rows], f0=verdicts[rows], groups=rows)
    assert grouped.covariance == pytest.approx(once.covariance, rel=0.25)
    tree = trueup.to_arviz(grouped)
    assert tree.prior.share.std() > 2 * tree.posterior.share.sel({"class": 0}).std()
    assert arviz.rhat(tree)["share"].max() < 1.05


@given(st.integers(0, 10_000), st.integers(2, 6), st.integers(1, 12), st.floats(0.01, 50))
def test_draws_are_shares_whatever_the_labels(seed, classes, labels, sharpness):
    rng = np.random.default_rng(seed)
    forecasts = rng.dirichlet(np.full(classes, 1 / sharpness), 30)
    y = np.where(np.arange(30) < labels, rng.integers(classes, size=30), -1)
    units, counts = rng.integers(20, size=30), np.bincount(y[:labels], minlength=classes)
    found = mixture.share_draws(forecasts, y, units, counts * (seed % 2), 2.0, 50, rng)
    assert (found > 0).all() and found.sum(axis=1) == pytest.approx(1)
