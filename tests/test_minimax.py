"""The minimax formulas against direct optimisation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import trueup
from trueup import minimax

positive = st.floats(0.1, 10)


def test_f0_is_optimal_below_the_critical_radius_and_labels_above():
    assert minimax.critical_radius(1000, 1, 1) == pytest.approx(0.1)
    found = minimax.rate(1000, [0, 0.05, 0.1, 3, np.inf], 1, 1)
    np.testing.assert_allclose(found, [0, 0.0025, 0.01, 0.01, 0.01])
    assert isinstance(minimax.rate(256, 1, beta=2, d=4), float)
    assert minimax.rate([[16], [256]], [0.1, 1], beta=2, d=4).tolist() == [
        [pytest.approx(0.01), 1 / 4],
        [pytest.approx(0.01), 1 / 16],
    ]


@given(st.integers(1, 10**6), st.floats(0.5, 4), st.integers(1, 8), positive, positive)
def test_critical_radius_is_where_bias_meets_noise(n, beta, d, radius, noise):
    delta = minimax.critical_radius(n, beta, d, radius=radius, noise=noise)
    width = (delta / radius) ** (1 / beta)
    assert delta**2 == pytest.approx(noise**2 / (n * width**d))
    assert minimax.labels_needed(delta, beta, d, radius=radius, noise=noise) == pytest.approx(n)


@pytest.mark.parametrize("beta", [1, 1.5, 2])
def test_pinsker_bound_is_the_worst_risk_of_the_best_linear_filter(beta):
    n, radius, noise = 1e12, 3.0, 0.5
    roughness = (2 * np.pi * np.arange(1, 50_000)) ** beta

    def log_worst_risk(log_cut):
        weights = np.maximum(1 - np.exp(log_cut) * roughness, 0)
        bias = radius**2 * np.max((1 - weights) ** 2 / roughness**2)
        return np.log(bias + noise**2 / n * (1 + 2 * weights @ weights))

    best = np.exp(minimize_scalar(log_worst_risk, bounds=(-20, -5)).fun)
    found = minimax.pinsker_bound(n, beta, radius=radius, noise=noise)
    assert found / best == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 1, 1, 1), "n must be positive"),
        ((10, -1, 1, 1), "delta is a distance"),
        ((10, np.nan, 1, 1), "delta is a distance"),
        ((10, 1, np.inf, 1), "beta must be positive and finite"),
        ((10, 1, 1, "two"), "d must be a number"),
    ],
)
def test_impossible_arguments_are_named(arguments, message):
    with pytest.raises(trueup.InputError, match=message):
        minimax.rate(*arguments)
