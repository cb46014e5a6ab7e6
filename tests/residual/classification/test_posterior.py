"""One posterior behind the classifier's predictions, folds, verdicts, sets and diagnostics."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

import trueup
from tests.diagnostics.cases import classes
from tests.residual.classification.pools import draw, first_labels
from trueup import Prior, ResidualClassifier
from trueup.residual.classification import basis, limits
from trueup.residual.classification.processes import Inverse
from trueup.residual.classification.weights import WeightPrior


@given(st.integers(0, 10_000), st.integers(3, 30), st.integers(0, 8))
def test_a_fold_from_the_full_inverse_is_a_refit(seed, unit_count, left_out):
    rng = np.random.default_rng(seed)
    kernel, rows = rbf_kernel(rng.normal(size=(20, 2))), np.sort(rng.permutation(20)[left_out:])
    targets, units = rng.normal(size=(len(rows), 3)), np.arange(len(rows)) % unit_count
    duals, held_out = Inverse.of(kernel.copy(), 0.3).fit(rows, targets, units)

    def oracle(kept):
        ridge = KernelRidge(alpha=0.3, kernel="precomputed")
        ridge.fit(kernel[np.ix_(rows[kept], rows[kept])], targets[kept])
        return ridge.predict(kernel[:, rows[kept]])

    assert_allclose(kernel @ duals, oracle(units >= 0), atol=1e-9)
    assert_allclose(held_out[units == 1], oracle(units != 1)[rows[units == 1]], atol=1e-9)


def test_an_embedding_beyond_the_basis_keeps_the_exact_fits_accuracy(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 96))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    y = draw(softmax(2.5 * X @ rng.normal(size=(96, 3)), axis=1), rng)
    labels, f0 = first_labels(y, 500), np.full((900, 3), 1 / 3)

    def loss(**settings):
        found = ResidualClassifier(**settings).fit(X, labels, f0).predict_proba(X, f0)
        return -np.log(found[np.arange(900), y])[500:].mean()

    exact = loss()
    for module in (limits, basis):
        monkeypatch.setattr(module, "MOST_EXACT_LABELS", 50)
    assert loss() < 1.03 * exact < 0.9 * loss(basis_size=50)
    model = ResidualClassifier().fit(X, labels, f0)
    drawn = model.sample(X[-9:], f0[-9:], draws=2000)
    assert_allclose(drawn.mean(axis=0), model.predict_proba(X[-9:], f0[-9:]), atol=0.03)


@pytest.mark.parametrize(("wrong", "least", "most"), [(0.48, 0, 3), (0.85, 15, 16)])
def test_a_judges_verdicts_change_only_on_clear_evidence(wrong, least, most):
    changed = 0
    for seed in range(16):
        rng = np.random.default_rng(seed)
        judge = 1 * (rng.random(400) < 0.82)
        y = np.where(rng.random(400) < np.where(judge, 0.01, wrong), 1 - judge, judge)
        model = ResidualClassifier().fit(None, first_labels(y, 200), judge)
        assert model.gate_.is_open
        changed += (model.predict(None, judge) != judge).any()
        assert model.predict_proba(None, [0])[0, 1] == pytest.approx(wrong, abs=0.25)
    assert least <= changed <= most


def test_sets_by_class_cover_a_rare_class():
    covered = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        truth = softmax(np.outer(rng.normal(size=3000) - 3.2, [0, 1]), axis=1)
        y = draw(truth, rng)
        model = ResidualClassifier().fit(None, first_labels(y, 600), truth)
        sets = [model.predict_set(None, truth, by_class=each)[600:] for each in (False, True)]
        covered.append([[each[y[600:] == c, c].mean() for c in (0, 1)] for each in sets])
    (_, rare), by_class = np.mean(covered, axis=0)
    assert rare < 0.3 and (by_class > 0.87).all() and by_class[1] < 0.97


def test_diagnostics_keep_what_the_pool_showed_of_the_class_shares():
    rng = np.random.default_rng(0)
    y = 1 * (rng.random(3000) < 0.1)
    x = rng.normal(size=(3000, 1)) + 3 * y[:, None]
    labels = np.where(pd.Series(y).groupby(y).cumcount() < 60, y, np.nan)
    f0 = softmax(np.outer(x - 1, [0, 1]), axis=1)
    model = ResidualClassifier(sampling="by_class", threshold=None).fit(x, labels, f0)
    posterior = model.posterior_
    assert np.ptp(posterior.shift_from_pool) > 0.5
    same = next(model.with_priors([Prior()]))
    assert_allclose(same.predict_proba(x, f0), model.predict_proba(x, f0))
    drawn = trueup.to_arviz(model, draws=500).posterior.bias.mean(["chain", "draw"])
    assert_allclose(drawn, posterior.coefficients.bias, atol=0.05)


def test_draws_of_the_parameters_average_to_the_held_out_predictions():
    posterior = ResidualClassifier().fit(*classes(300, 150)).posterior_
    logits = posterior.held_out_logits(posterior.parameters(4000, np.random.default_rng(0)))
    assert_allclose(softmax(logits, axis=2).mean(axis=0), posterior.held_out(), atol=0.025)


def test_the_weights_prior_is_scipys_truncated_normal():
    prior = WeightPrior(np.array([0, 1.0]), np.diag([0.25, 4.0]), np.array([False, True]), 0.5)
    draws, gain = prior.draws(4000, 2, np.random.default_rng(0)), stats.truncnorm(-0.5, 99, 1, 2)
    assert stats.kstest(draws[:, 1], gain.cdf).pvalue > 0.01
    expected = stats.norm.logpdf(draws[:, 0], 0, 0.5) + gain.logpdf(draws[:, 1])
    assert_allclose(prior.log_densities(draws)[0], expected)


@pytest.mark.parametrize("name", ["2/expanded", "2/by_class", "3/verdicts", "3/grouped"])
def test_a_released_classifier_draws_and_has_every_diagnostic(name):
    stem = Path(__file__).parents[2] / "saved_models" / f"format{name}"
    model, rows = trueup.load(stem.with_suffix(".model")), pd.read_csv(stem.with_suffix(".csv"))
    rows = rows.loc[:, ~rows.columns.str.startswith("trueup_")]
    found = model.predict_proba(rows)
    assert_allclose(model.sample(rows, draws=2000).mean(axis=0), found, atol=0.03)
    assert np.isfinite(trueup.to_arviz(model, draws=20).log_likelihood.y).all()
    likeliest = model.predict_set(rows, by_class=True)[np.arange(len(rows)), found.argmax(axis=1)]
    assert_array_equal(likeliest, True)
