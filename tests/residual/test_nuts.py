"""NUTS as the oracle for the closed form, and for the noise that has none."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import trueup
from tests.diagnostics.cases import numbers
from tests.residual.test_outcomes import outcome
from trueup import InputError, ResidualRegressor
from trueup.errors import NumericalError
from trueup.residual import models, nuts

QUARTILES = [0.25, 0.5, 0.75]


def test_the_closed_form_agrees_with_nuts_on_both_marginal_models():
    X, y, f0, _ = numbers(20, size=0.6, noise=0.6)
    fast = ResidualRegressor().fit(X, y, f0)
    exact = trueup.to_arviz(fast).posterior
    oracle = models.sample(*trueup.to_numpyro(fast, marginal=True))
    by_nuts = ResidualRegressor(inference="nuts").fit(X, y, f0)
    sampled_tree = trueup.to_arviz(by_nuts)
    chains = [("amplitude", oracle.flat("amplitude"))]
    chains += [("noise", fast.scales_.residual_scale * oracle.flat("noise"))]
    chains += [(name, sampled_tree.posterior[name].values) for name in exact.data_vars]
    for name, draws in chains:
        below = np.mean(draws.reshape(-1, 1) < np.quantile(exact[name], QUARTILES), axis=0)
        # Three standard errors of a share, at the 300 or so effective draws of a chain.
        np.testing.assert_allclose(below, QUARTILES, atol=0.08)
    assert by_nuts.convergence_.is_sound
    assert "energy" in sampled_tree.sample_stats
    assert not jax.config.jax_enable_x64


def test_student_noise_of_varying_size(tmp_path):
    X, _, f0, missed = numbers(1100, noise=0)
    spread, errors = 0.2 * np.exp(0.8 * X.idle.to_numpy()), np.zeros(2)
    for seed in range(12):
        y = f0 + missed + spread * np.random.default_rng(seed).standard_t(3, 1100)
        y[7] += 1e6
        labels = np.where(np.arange(1100) < 100, y, np.nan)
        model = ResidualRegressor(noise="varying_student").fit(X, labels, f0)
        found, plain = model.predict_frame(X, f0), ResidualRegressor().fit(X, labels, f0)
        errors += [np.std(p - f0 - missed) for p in (found.prediction, plain.predict(X, f0))]
    assert errors[0] < 0.9 * errors[1]
    assert 0.85 < np.mean(((found.lower < y) & (y < found.upper))[100:]) < 0.97
    assert stats.spearmanr(found.upper - found.lower, spread).statistic > 0.6

    model.save(tmp_path / "model")
    loaded = trueup.load(tmp_path / "model")
    assert loaded.predict_frame(X, f0).equals(found)
    tree = trueup.to_arviz(loaded)
    assert tree.posterior.degrees_of_freedom.median() < 5
    assert set(tree.log_prior) == {"amplitude", "noise", "degrees_of_freedom", "unevenness"}
    assert np.isfinite(tree.log_likelihood.y).all()
    assert tree.log_likelihood.y.mean(["chain", "draw"]).idxmin() == 7
    assert trueup.where_wrong(loaded).ranking.covariate[0] == "wind"


@pytest.mark.parametrize("kind", ["count", "student"])
def test_the_stand_ins_agree_with_nuts(kind):
    X, y = outcome("count" if kind == "count" else "share", rows=100)
    if kind == "student":
        y = X.f0 + 0.3 * X.b + np.random.default_rng(0).lognormal(size=100)
    prior = trueup.Prior(shape_weights=(0, 0, 1, 0))
    fast, exact = (
        ResidualRegressor(prior, None, f0="f0", noise=kind, inference=each, draws=300).fit(X, y)
        for each in ("auto", "nuts")
    )
    assert exact.convergence_.is_sound
    ours, theirs = fast.sample(X), exact.sample(X)
    assert np.mean((fast.predict(X) - exact.predict(X)) ** 2 / theirs.var(axis=0)) < 0.3**2
    assert np.mean(ours.std(axis=0) / theirs.std(axis=0)) == pytest.approx(1, abs=0.2)


def test_known_errors_discount_the_noisy_labels():
    X, y, f0, missed = numbers(600, noise=0.1)
    error = np.where(np.arange(600) % 2, 3.0, 0.0)
    labels = np.where(np.arange(600) < 80, y + np.random.default_rng(1).normal(0, error), np.nan)
    table = X.assign(error=np.where(np.isnan(labels), np.nan, error))
    model = ResidualRegressor(draws=300).fit(table, labels, f0, label_error="error")
    found = model.predict_frame(table, f0)
    plain = ResidualRegressor().fit(X, labels, f0).predict(X, f0)
    assert np.std(found.prediction - f0 - missed) < 0.5 * np.std(plain - f0 - missed)
    assert 0.8 < np.mean(((found.lower < y) & (y < found.upper))[80:]) < 0.99
    assert model.encoder_.roles["error"] == "left out: it is label_error="


def test_a_guess_leaves_the_prior_as_it_is():
    features = np.random.default_rng(0).normal(size=(5, 3))

    def model():
        models.gaussian_process("weights", features, 2.0, guess=np.arange(5.0), precision=9.0)

    weights = models.sample_prior(model, {}, 20_000)["weights"]
    np.testing.assert_allclose(weights.mean(axis=0), 0, atol=0.05)
    np.testing.assert_allclose(np.cov(weights.T), 4 * np.eye(3), atol=0.15)


def test_a_chain_with_a_tenth_of_the_spread_has_not_converged():
    draws, calm = np.random.default_rng(0).normal(size=(4, 500)), np.zeros((4, 500), dtype=bool)
    assert nuts._convergence([draws], calm).is_sound
    assert nuts._convergence([draws * [[0.1], [1], [1], [1]]], calm).rhat > 1.1


def test_a_bad_run_is_never_silent():
    def model(gap, cliff):
        x = numpyro.sample("x", dist.Normal(0, 1))
        numpyro.factor("modes", -gap * (x**2 - 1) ** 2 - cliff * (x > 1))

    with pytest.warns(ConvergenceWarning, match=r"[1-9]\d* divergences"):
        chains = models.sample(model, {"gap": 0.0, "cliff": 1e9}, draws=200)
    assert not chains.convergence.is_sound
    with pytest.raises(NumericalError, match="chains disagree"):
        models.sample(model, {"gap": 200.0, "cliff": 0.0}, draws=200, random_state=1)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"noise": "cauchy"}, {}, "noise must be one of"),
        ({"inference": "mcmc"}, {}, "inference must be one of"),
        ({"link": "logit"}, {}, "link must be one of"),
        ({"inference": "nuts", "draws": 0}, {}, "draws must be a whole number"),
        ({}, {"label_error": -np.ones(30)}, "label_error is missing or negative in row 0"),
        ({"inference": "nuts"}, {"X": None, "y": np.ones(30), "f0": np.zeros(30)}, "no noise"),
        ({"inference": "nuts"}, dict(zip(["X", "y", "f0"], numbers(2001), strict=False)), "2,000"),
    ],
)
def test_bad_settings_name_their_cause(settings, arguments, message):
    X, y, f0, _ = numbers(30)
    with pytest.raises(InputError, match=message):
        ResidualRegressor(**settings).fit(**{"X": X, "y": y, "f0": f0} | arguments)
