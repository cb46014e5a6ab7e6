"""Each formula of the regression core against an independent oracle."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from sklearn.gaussian_process.kernels import Matern

from trueup import Prior
from trueup.residual.regression import evidence, tuning
from trueup.residual.regression.kernels import Kernel, Points, prior_kernels
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.noise import error_quantiles
from trueup.residual.regression.spectrum import decompose


def make_points(rows, seed=0):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(rows, 2))
    return Points(numbers, numbers, rng.integers(3, size=(rows, 1)), rng.normal(size=rows))


def full_kernel(smoothness=1.5):
    slopes, relevance = np.array([0.2, 0.1]), np.array([0.5, 2.0, 0.3])
    return Kernel(0.3, slopes, np.array([0.4]), 0.9, relevance, smoothness, 0.2, 3.0)


def make_mixture(points):
    kernels, weights = prior_kernels(Prior(), 2, 1)
    return Mixture([decompose(kernel, points) for kernel in kernels], weights, 1.0)


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
def test_kernel_is_the_sum_of_its_textbook_terms(smoothness):
    a, b = make_points(7), make_points(5, seed=1)
    scales = np.r_[0.5, 2.0, [0.15] * 3] ** -0.5
    one_hot = [np.column_stack([p.position, np.eye(3)[p.codes[:, 0]]]) for p in (a, b)]
    expected = (
        0.3
        + a.linear @ np.diag([0.2, 0.1]) @ b.linear.T
        + 0.4 * (a.codes == b.codes.T)
        + 0.9 * Matern(scales, nu=smoothness)(*one_hot)
        + 0.2 * Matern(1 / 3, nu=0.5)(a.time[:, None], b.time[:, None])
    )
    kernel = full_kernel(smoothness)
    np.testing.assert_allclose(kernel(a, b), expected, rtol=1e-9)
    np.testing.assert_allclose(kernel.variance(a), kernel(a, a).diagonal(), rtol=1e-6)


def test_evidence_matches_integration_over_noise_and_amplitude():
    points = make_points(12)
    residuals = np.random.default_rng(2).normal(0.7, 1, 12)
    covariance = full_kernel()(points, points)
    log_scales = np.linspace(-16, 4, 4001)

    def density(amplitude):
        law = stats.multivariate_normal(cov=np.eye(12) + amplitude**2 * covariance)
        logs = law.logpdf(residuals / np.exp(log_scales)[:, None]) - 12 * log_scales
        return integrate.trapezoid(np.exp(logs), log_scales)

    prior = stats.halfcauchy(scale=2)
    expected = integrate.quad(lambda q: density(prior.ppf(q)) / density(0), 0, 1)[0]
    mixture = Mixture([decompose(full_kernel(), points)], np.ones(1), 2.0)
    assert mixture.smooth(residuals).log_bayes_factor == pytest.approx(np.log(expected), abs=2e-3)


def test_posterior_mean_matches_direct_solves():
    points, new = make_points(15), make_points(4, seed=3)
    residuals = np.sin(points.position[:, 0]) + np.random.default_rng(4).normal(0, 0.3, 15)
    mixture = make_mixture(points)
    smoothing = mixture.smooth(residuals)
    expected, found = np.zeros((2, 4))
    parts = zip(mixture.spectra, smoothing.probabilities, smoothing.coefficients, strict=True)
    for spectrum, weights, coefficients in parts:
        own, cross = spectrum.kernel(points, points), spectrum.kernel(new, points)
        found += cross @ coefficients
        for weight, ratio in zip(weights, mixture.amplitudes.ratios, strict=True):
            expected += weight * cross @ np.linalg.solve(own + np.eye(15) / ratio, residuals)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_slack_is_the_inverse_leave_one_out_variance():
    points, kernel = make_points(10), full_kernel()
    spectrum = decompose(kernel, points)
    joint = np.eye(10) + 3 * kernel(points, points)
    variance = joint[0, 0] - joint[0, 1:] @ np.linalg.solve(joint[1:, 1:], joint[1:, 0])
    assert 1 / spectrum.slack(3 / (1 + 3 * spectrum.values))[0] == pytest.approx(variance)


def test_basis_approaches_the_exact_posterior_as_it_grows():
    points = make_points(300)
    kernel = replace(full_kernel(), drift=0.0)
    residuals = np.sin(2 * points.position[:, 1]) + np.random.default_rng(5).normal(0, 0.3, 300)

    def fitted(basis):
        mixture = Mixture([decompose(kernel, points, basis)], np.ones(1), 1.0)
        centres = points if basis is None else points[basis]
        return kernel(points, centres) @ mixture.smooth(residuals).coefficients[0]

    gaps = [np.std(fitted(np.arange(size)) - fitted(None)) for size in (20, 100, 300)]
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 1e-5


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
def test_tuning_gradient_matches_finite_differences_with_points_at_zero_distance(smoothness):
    points = make_points(12)[np.r_[0:12, 0, 1]]
    residuals = np.random.default_rng(6).normal(size=14)
    kernel = full_kernel(smoothness)

    def loss(logs):
        moved = tuning._unflatten(kernel, np.exp(logs))
        return tuning.log_loss_and_gradient(moved, points, residuals)

    start = np.log(tuning._flatten(kernel))
    expected = optimize.approx_fprime(start, lambda logs: loss(logs)[0], 1e-4)
    np.testing.assert_allclose(loss(start)[1], expected, atol=2e-3)


@given(st.lists(st.floats(0.01, 100), min_size=4, max_size=4))
def test_sign_evidence_averages_to_one_over_all_signs(sizes):
    mixture, units = make_mixture(make_points(8)), np.arange(8) // 2
    rng = np.random.default_rng(0)
    found = [
        evidence.sign_evidence(mixture, (np.array(signs) * sizes)[units], units, rng)
        for signs in itertools.product([-1, 1], repeat=4)
    ]
    logs, caps = np.transpose(found)
    assert np.exp(logs).mean() == pytest.approx(1, abs=1e-3)
    assert logs.max() <= caps[0] + 1e-9
    assert caps[0] == pytest.approx(np.log(8))


@pytest.mark.parametrize(("count", "level"), [(10, 0.9), (50, 0.9), (200, 0.5), (30, 0.99)])
@pytest.mark.parametrize("law", [stats.norm(), stats.t(3), stats.gamma(2, loc=-2)])
def test_error_quantiles_cover(law, count, level):
    samples = law.rvs((400, count), random_state=7)
    low, high = np.transpose([error_quantiles(errors, level) for errors in samples])
    assert level - 0.015 < np.mean(law.cdf(high) - law.cdf(low)) < level + 0.05
