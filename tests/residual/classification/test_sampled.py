"""The classifier by NUTS, and NUTS as the oracle for Laplace's method."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

import trueup
from tests.residual.classification.pools import draw, first_labels, table
from trueup import InputError, ResidualClassifier
from trueup.residual import models, nuts
from trueup.residual.classification.weights import Laplace

X, _, CLASSES = table(0, 500, effect=lambda X: 1 + 2 * X[:, 4])
F0, LABELS = table(0, 500)[1], first_labels(CLASSES, 120)


def test_nuts_agrees_with_laplace_and_is_saved_whole(tmp_path, monkeypatch):
    fast = ResidualClassifier().fit(X, LABELS, F0)
    sampled = ResidualClassifier(inference="nuts").fit(X, LABELS, F0)
    assert fast.convergence_ is None
    assert sampled.convergence_.is_sound
    assert sampled.gate_ == fast.gate_
    found = sampled.predict_proba(X, F0)
    assert 0 < np.abs(found - fast.predict_proba(X, F0)).mean() < 0.02

    for name, draws in models.sample_laplace(trueup.to_numpyro(fast)[1], 4000).items():
        oracle = sampled.chains_.flat(name)
        assert (np.abs(draws.mean(axis=0) - oracle.mean(axis=0)) < 0.3 * oracle.std(axis=0)).all()
        assert_allclose(draws.std(axis=0), oracle.std(axis=0), rtol=0.15)

    sampled.save(tmp_path / "model")
    loaded = trueup.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(X, F0), found)
    assert loaded.convergence_ == sampled.convergence_
    tree = trueup.to_arviz(loaded)
    assert_array_equal(tree.posterior.bias, sampled.chains_.sites["bias"])
    assert not tree.sample_stats.diverging.any()
    delta = np.median(trueup.where_wrong(loaded).delta)
    assert delta == pytest.approx(np.median(tree.posterior.delta), rel=0.1)

    # The same program runs again, so these cost no compilation.
    monkeypatch.setattr(nuts, "_ACCEPTANCES", (0.35,))
    monkeypatch.setattr(nuts, "_HOPELESS_RHAT", np.inf)
    with pytest.warns(ConvergenceWarning, match=r"[1-9][\d,]* divergences"):
        assert not sampled.fit(X, LABELS, F0).convergence_.is_sound
    monkeypatch.setattr(nuts, "_HOPELESS_RHAT", 1.0)
    with pytest.raises(trueup.NumericalError, match="chains disagree"):
        sampled.fit(X, LABELS, F0)


def test_cut_off_draws_match_rejection_sampling():
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.5, -0.3], [0.5, 1, -0.7], [-0.3, -0.7, 1]])
    mode, gradient = np.array([1, 0, 0.5]), np.array([0, 0.8, 0])
    laplace = Laplace(mode, gradient, np.linalg.inv(covariance), np.array([False, True, True]))
    oracle = rng.multivariate_normal(mode - covariance @ gradient, covariance, 60_000)
    oracle = oracle[(oracle[:, 1:] > 0).all(axis=1)]
    assert (stats.ks_2samp(laplace.draws(3000, rng), oracle).pvalue > 0.01).all()


def test_laplace_intervals_hold_parameters_drawn_from_the_prior():
    rng = np.random.default_rng(0)
    logits, terms = rng.normal(size=(60, 3)), rng.normal(size=(2, 60, 3))
    data = {"logits": logits, "terms": terms, "bias_spread": 0.5, "worth": np.ones(60)}
    data |= {"weight_prior": (np.zeros(1), np.eye(1) / 4), "gain_prior": (np.zeros(1), np.ones(1))}
    held = []
    for _ in range(100):
        truth = rng.normal(size=5) * [0.5, 1, 0.5, 0.5, 0.5]
        truth[1] = abs(truth[1])
        labels = draw(softmax(logits + np.tensordot(truth[:2], terms, 1) + truth[2:], axis=1), rng)
        draws = np.hstack([*models.sample_laplace(data | {"labels": labels}, 200, rng).values()])
        held.append(np.abs(np.mean(draws < truth, axis=0) - 0.5) < 0.45)
    assert_allclose(np.mean(held, axis=0), 0.9, atol=0.08)
    with pytest.raises(InputError, match="features="):
        models.sample_laplace(data | {"features": logits}, 10)
