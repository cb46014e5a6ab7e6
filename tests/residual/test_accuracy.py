"""Residuals that are hard to learn: other units, uneven noise, large values, waves, skew, time."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from analysis.null_cases import null_case
from trueup import Prior, ResidualRegressor


def risk(X, truth, noise, labels):
    """Of the correction to a black box of zero, on the unlabelled rows."""
    zeros, y = np.zeros(len(X)), np.where(np.arange(len(X)) < labels, truth + noise, np.nan)
    found = ResidualRegressor().fit(X, y, zeros).predict(X, zeros)
    return np.mean((found - truth)[labels:] ** 2)


@pytest.mark.parametrize("prior", [None, Prior(basis_size=100)], ids=["exact", "basis"])
@pytest.mark.parametrize(("offset", "factor"), [(273.15, 1), (32, 1.8), (0, 1e3), (1e7, 1)])
def test_the_units_of_the_black_box_cost_nothing(offset, factor, prior):
    rng = np.random.default_rng(0)
    X, f0 = rng.normal(size=(500, 3)), rng.normal(15, 8, 500)
    truth = offset + factor * f0 + 0.2 * np.sin(2 * X[:, 0])
    model = ResidualRegressor(prior).fit(X[:200], truth[:200] + rng.normal(0, 0.1, 200), f0[:200])
    assert np.mean((model.predict(X, f0) - truth)[200:] ** 2) < 0.002


def test_one_absurd_value_of_f0_makes_no_trend():
    rng = np.random.default_rng(0)
    X, f0 = rng.normal(size=(200, 2)), rng.normal(15, 8, 200)
    truth = f0 + 1 + np.sin(2 * X[:, 0])
    model = ResidualRegressor().fit(X, truth + rng.normal(0, 0.2, 200), np.append(-4321.5, f0[1:]))
    assert model.wild_rows_.tolist() == [0]
    assert np.mean((model.predict(X, f0) - truth) ** 2) < 0.02


def test_uneven_noise_costs_little_beside_a_process_that_is_told_it():
    risks = np.zeros(2)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(600, 3))
        truth, sizes = np.sin(X @ [0.5, 1, 0]) + 0.7 * X[:, 2], np.exp(X[:, 0])
        noise = sizes * rng.normal(size=600)
        told = GaussianProcessRegressor(
            2 * Matern([4, 2.5, 5]), alpha=sizes[:300] ** 2, optimizer=None
        )
        told.fit(X[:300], (truth + noise)[:300])
        risks += risk(X, truth, noise, 300), np.mean((told.predict(X[300:]) - truth[300:]) ** 2)
    assert risks[0] < 2 * risks[1]


@pytest.mark.parametrize("seed", range(3))
def test_a_wave_in_one_of_twenty_covariates_is_found(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(500, 20))
    assert risk(X, np.sin(3 * X[:, 7]) + 0.3 * X[:, 1], rng.normal(0, 0.3, 500), 200) < 0.05


def test_skewed_covariates_cost_little():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(600, 3)), rng.normal(0, 0.3, 600)
    truth = np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 1]
    assert risk(np.exp(2 * X), truth, noise, 200) < 3 * risk(X, truth, noise, 200) < 0.06


def test_rare_large_values_are_the_mean_and_a_typo_among_them_is_not():
    ratios = []
    for seed in range(8):
        case = null_case("rare large", 200, seed)
        y, f0 = np.append(1e9, case.y[1:]), case.f0 / 4
        model = ResidualRegressor(threshold=None).fit(case.X, y, f0)
        assert model.wild_rows_[0] == 0
        ratios.append(model.predict(case.X, f0).mean() / y[1:].mean())
    # Dropping them would give a half. The prior pulls a little towards f0, which is a quarter.
    assert 0.8 < np.mean(ratios) < 1.1


def test_intervals_hold_forward_in_time():
    covered = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        day = np.repeat(np.arange(120), 4)
        weather, shocks = (lfilter([0.6], [1, -0.8], rng.normal(size=120))[day] for _ in range(2))
        X = pd.DataFrame(
            {"day": pd.Timestamp("2020") + pd.to_timedelta(day, "D"), "cloud": weather}
        )
        y = 1 + shocks + rng.normal(0, 0.3, 480)
        model = ResidualRegressor().fit(X, np.where(day < 60, y, np.nan), 0 * y, time="day")
        low, high = model.predict_interval(X, 0 * y).T
        covered.append(((low < y) & (y < high))[day >= 60].mean())
    assert 0.85 < np.mean(covered) < 0.98
