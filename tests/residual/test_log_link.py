"""A correction that multiplies f0, and still predicts the mean."""

import numpy as np
import pytest

import trueup
from trueup import InputError, ResidualRegressor

LINKS = ("log", "identity")


def prices(rows=2300, seed=0, size=1.0, noise=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    f0 = np.exp(3 + 1.5 * X[:, 0])
    mean = f0 * np.exp(size * (0.4 + 0.6 * X[:, 1]))
    return X, mean * rng.lognormal(-(noise**2) / 2, noise, rows), f0, mean


def test_prices_get_their_mean_and_honest_intervals():
    X, y, f0, mean = prices()
    model, plain = (ResidualRegressor(link=k).fit(X[:300], y[:300], f0[:300]) for k in LINKS)
    found = model.predict_frame(X[300:], f0[300:])
    assert np.mean(found.prediction / mean[300:]) == pytest.approx(1, abs=0.06)
    errors = [np.abs(m.predict(X, f0) / mean - 1).mean() for m in (model, plain)]
    assert errors[0] < min(0.1, errors[1] / 3)
    assert found.lower.min() > 0
    assert 0.87 < np.mean((found.lower < y[300:]) & (y[300:] < found.upper)) < 0.93


def test_a_right_mean_is_left_alone_although_its_logarithm_is_biased():
    tables = (prices(150, seed, size=0, noise=0.8) for seed in range(30))
    gates = [ResidualRegressor(link="log").fit(X, y, f0).gate_ for X, y, f0, _ in tables]
    assert sum(gate.is_open for gate in gates) <= 3


def test_rain_with_dry_days_keeps_its_total():
    rng = np.random.default_rng(0)
    f0 = rng.gamma(0.8, 12, 4000) * (rng.random(4000) < 0.85)
    y = (rng.random(4000) < 1 - np.exp(-f0 / 5)) * rng.gamma(1, 0.6 * f0 + 0.1)
    model = ResidualRegressor(link="log").fit(None, np.where(np.arange(4000) < 400, y, np.nan), f0)
    found = model.predict_frame(None, f0)
    assert found.prediction.sum() == pytest.approx(y.sum(), rel=0.15)
    assert np.mean((found.prediction - y) ** 2) < 0.8 * np.mean((f0 - y) ** 2)
    assert found[["prediction", "lower"]].min(axis=None) >= 0


@pytest.mark.parametrize("link", LINKS)
def test_one_pass_and_a_saved_model_give_the_same_bits(link, tmp_path):
    X, y, f0, _ = prices(100)
    f0[0] = np.nan
    model = ResidualRegressor(link=link).fit(X, y, f0)
    model.save(tmp_path / "model")
    found = trueup.load(tmp_path / "model").predict_frame(X, f0, level=0.8)
    np.testing.assert_array_equal(found.prediction, model.predict(X, f0))
    np.testing.assert_array_equal(found[["lower", "upper"]], model.predict_interval(X, f0, 0.8))
    np.testing.assert_array_equal(found.outside, model.is_outside(X, f0))


def test_values_without_a_logarithm_are_named():
    X, y, f0, _ = prices(40)
    with pytest.raises(InputError, match="never negative"):
        ResidualRegressor(link="log").fit(X, -y, f0)
    with pytest.raises(InputError, match="above zero throughout"):
        ResidualRegressor(link="log").fit(X, y, f0).predict_interval(X, 0 * f0)
