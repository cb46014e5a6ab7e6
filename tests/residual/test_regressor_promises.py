"""The regressor's statistical promises, by seeded simulation."""

import numpy as np
import pytest

from analysis.null_cases import SKEWED, SYMMETRIC, null_case
from tests.lengths import long_except
from trueup import ResidualRegressor


def open_share(kind, labels, runs, bias=0.0):
    cases = (null_case(kind, labels, seed) for seed in range(runs))
    model = ResidualRegressor()
    fits = (model.fit(c.X, c.y, f0=c.f0 + bias, **c.structure) for c in cases)
    return np.mean([fit.gate_.is_open for fit in fits])


@pytest.mark.parametrize("kind", [*SYMMETRIC, "grouped"])
def test_gate_seldom_opens_on_a_perfect_black_box(kind):
    assert open_share(kind, 30, runs=100) <= 0.07


@pytest.mark.parametrize(
    "kind", long_except([kind for kind in SKEWED if kind != "rare large"], "log-normal")
)
def test_gate_seldom_opens_on_a_right_mean_with_skewed_noise(kind):
    assert open_share(kind, 60, runs=100) <= 0.11


def test_gate_seldom_opens_where_rare_large_values_carry_the_mean():
    assert open_share("rare large", 200, runs=30) <= 0.24


@pytest.mark.parametrize("labels", [30, 150])
def test_gate_seldom_opens_on_autocorrelated_noise(labels):
    assert open_share("autocorrelated", labels, runs=50) <= 0.1


def test_a_large_bias_opens_the_gate_on_a_short_autocorrelated_series():
    assert open_share("autocorrelated", 30, runs=10, bias=9) >= 0.9


@pytest.mark.parametrize(
    ("kind", "bias"),
    [("normal", 0.6), ("outlying", 0.6), ("zero-inflated", 4.0), ("yes/no", 0.3), ("grouped", 3)],
)
def test_gate_finds_a_real_bias(kind, bias):
    assert open_share(kind, 100, runs=10, bias=bias) >= 0.8


@pytest.mark.parametrize("bias", [0.0, 2.0])
@pytest.mark.parametrize("kind", ["normal", "t3", "uneven", "log-normal"])
def test_intervals_cover_with_the_gate_shut_or_open(kind, bias):
    covered, quiet = [], []
    for seed in range(15):
        case = null_case(kind, 1100, seed)
        f0 = case.f0 + bias * np.tanh(case.X[:, 2])
        model = ResidualRegressor().fit(case.X[:100], case.y[:100], f0=f0[:100])
        low, high = model.predict_interval(case.X[100:], f0=f0[100:]).T
        covered.append((low <= case.y[100:]) & (case.y[100:] <= high))
        quiet.append(case.X[100:, 0] < 0)
    covered, quiet = np.array(covered), np.array(quiet)
    assert 0.87 <= covered.mean() <= 0.94
    assert covered[~quiet].mean() > 0.82


def test_intervals_cover_rows_of_new_groups():
    covered = []
    for seed in range(15):
        case = null_case("grouped", 1200, seed)
        groups = case.structure["groups"][:200]
        model = ResidualRegressor().fit(case.X[:200], case.y[:200], case.f0[:200], groups=groups)
        low, high = model.predict_interval(case.X[200:], f0=case.f0[200:]).T
        covered.append(np.mean((low <= case.y[200:]) & (case.y[200:] <= high)))
    assert 0.86 <= np.mean(covered) <= 0.94
