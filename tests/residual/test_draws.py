"""The closed form's draws against dense algebra, and against the prior that made the data."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from trueup import Prior
from trueup.residual import draws
from trueup.residual.regression.kernels import Points
from trueup.residual.regression.posterior import prior_mixture


def mixture_of(labels, rng):
    x = rng.normal(size=(labels, 2))
    points = Points(x, x, np.empty((labels, 0), dtype=int), np.full(labels, np.nan))
    mixture = prior_mixture(Prior(), points, rng)[0]
    return mixture, [spectrum.kernel(points, points) for spectrum in mixture.spectra]


def fixed(kernel, amplitude, noise, count=1):
    return draws.Hyperparameters(*(np.full(count, part) for part in (kernel, amplitude, noise)))


def test_corrections_have_the_conditional_normal_moments():
    rng = np.random.default_rng(0)
    mixture, covariances = mixture_of(8, rng)
    targets, signal = rng.normal(size=8), 4 * covariances[4]
    smoother = signal @ np.linalg.inv(signal + np.eye(8))
    found = draws.draw_corrections(mixture, targets, fixed(4, 2.0, 0.5, 100_000), rng)
    np.testing.assert_allclose(found.mean(axis=0), smoother @ targets, atol=0.005)
    np.testing.assert_allclose(np.cov(found.T), 0.25 * smoother, atol=0.004)
    before = draws.draw_corrections(mixture, None, fixed(4, 2.0, 0.5, 100_000), rng)
    np.testing.assert_allclose(np.cov(before.T), 0.25 * signal, atol=0.03)


@given(st.integers(0, 6), st.floats(0.05, 30), st.integers(2, 12))
def test_held_out_moments_equal_those_of_a_fit_without_the_label(kernel, amplitude, labels):
    rng = np.random.default_rng(labels)
    mixture, covariances = mixture_of(labels, rng)
    targets, signal = rng.normal(size=labels), amplitude**2 * covariances[kernel]
    mean, variance = draws.held_out_corrections(mixture, targets, fixed(kernel, amplitude, 0.7))
    weights = np.linalg.solve(signal[1:, 1:] + np.eye(labels - 1), signal[1:, 0])
    np.testing.assert_allclose(mean[0, 0], weights @ targets[1:], atol=1e-7)
    expected = 0.49 * (signal[0, 0] - weights @ signal[1:, 0])
    np.testing.assert_allclose(variance[0, 0], expected, rtol=1e-6, atol=1e-9)


def test_kernels_drawn_afterwards_have_their_posterior_probabilities():
    rng = np.random.default_rng(1)
    mixture, _ = mixture_of(20, rng)
    targets = 1 + rng.normal(size=20)
    hyper = draws.draw_hyperparameters(mixture, targets, 20_000, rng)
    again = draws.draw_kernels(mixture, targets, hyper.amplitude, hyper.noise, rng)
    expected = mixture.smooth(targets).probabilities.sum(axis=1)
    for kernels in (hyper.kernel, again):
        np.testing.assert_allclose(np.bincount(kernels) / 20_000, expected, atol=0.012)


def test_simulation_based_calibration():
    rng = np.random.default_rng(2)
    mixture, covariances = mixture_of(12, rng)
    ranks = []
    for _ in range(400):
        amplitude = abs(rng.standard_cauchy())
        covariance = covariances[rng.choice(len(covariances), p=mixture.weights)]
        residual = amplitude * rng.multivariate_normal(np.zeros(12), covariance)
        targets = residual + rng.normal(size=12)
        hyper = draws.draw_hyperparameters(mixture, targets, 39, rng)
        found = draws.draw_corrections(mixture, targets, hyper, rng)
        pairs = [(hyper.amplitude, amplitude), (hyper.noise, 1), (found[:, 0], residual[0])]
        ranks.append([np.sum(drawn < truth) // 5 for drawn, truth in pairs])
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column, minlength=8)).pvalue > 0.005
