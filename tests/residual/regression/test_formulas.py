"""Each formula of the regression core against an independent oracle."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from sklearn.gaussian_process.kernels import Matern

from tests.residual.regression.rows import full_kernel, make_points
from trueup import Prior
from trueup.residual.regression import tuning
from trueup.residual.regression.calibration import ErrorDistribution
from trueup.residual.regression.kernels import Kernel, summed
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.points import Pairs
from trueup.residual.regression.spectrum import decompose


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
def test_kernel_is_the_sum_of_its_textbook_terms(smoothness):
    a, b = make_points(7), make_points(5, seed=1)
    scales = np.r_[0.5, 2.0, [0.15] * 3] ** -0.5
    one_hot = [np.column_stack([p.position, np.eye(3)[p.codes[:, 0]]]) for p in (a, b)]
    harmonics = np.arange(1, 7)
    gaps = (a.position[:, None] - b.position)[..., None]
    waves = np.average(np.cos(0.75 * harmonics * gaps), axis=-1, weights=1 / (4 + harmonics**2))
    expected = (
        0.3
        + waves @ [0.1, 0.25]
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
    mixture = Mixture.of(Prior(), points)
    smoothing = mixture.smooth(residuals)
    expected, found = np.zeros(4), summed(smoothing.mean, points)(Pairs(new, points))
    for spectrum, weights in zip(mixture.spectra, smoothing.probabilities, strict=True):
        own, cross = spectrum.kernel(points, points), spectrum.kernel(new, points)
        for weight, ratio in zip(weights, mixture.amplitudes.ratios, strict=True):
            expected += weight * cross @ np.linalg.solve(own + np.eye(15) / ratio, residuals)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_sum_of_kernels_merges_terms_and_keeps_their_covariance():
    points, kernels = make_points(10), [full_kernel(), full_kernel(0.5).scaled(3.0)]
    total = Kernel.sum(kernels)
    assert len(total.terms) == 7
    np.testing.assert_allclose(total(points, points), sum(k(points, points) for k in kernels))


def test_basis_approaches_the_exact_posterior_as_it_grows():
    points = make_points(300)
    kernel = Kernel(full_kernel().terms[:-1])
    residuals = np.sin(2 * points.position[:, 1]) + np.random.default_rng(5).normal(0, 0.3, 300)

    def fitted(basis):
        mixture = Mixture([decompose(kernel, points, basis)], np.ones(1), 1.0)
        centres = points if basis is None else points[basis]
        return kernel(points, centres) @ mixture.smooth(residuals).mean[0].coefficients

    gaps = [np.std(fitted(np.arange(size)) - fitted(None)) for size in (20, 100, 300)]
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 1e-5


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
def test_tuning_gradient_matches_finite_differences_with_points_at_zero_distance(smoothness):
    points = make_points(12)[np.r_[0:12, 0, 1]]
    residuals = np.random.default_rng(6).normal(size=14)
    kernel = full_kernel(smoothness)

    noise = np.linspace(0.5, 2, 14)

    def loss(logs):
        moved = tuning.with_weights(kernel, 2, np.exp(logs))
        return tuning.log_loss_and_gradient(moved, Pairs(points, points), residuals, noise)

    start = np.log(tuning.flattened(kernel, 2))
    expected = optimize.approx_fprime(start, lambda logs: loss(logs)[0], 1e-4)
    np.testing.assert_allclose(loss(start)[1], expected, atol=2e-3)


@pytest.mark.parametrize(("count", "level"), [(10, 0.9), (50, 0.9), (200, 0.5), (30, 0.99)])
@pytest.mark.parametrize("law", [stats.norm(), stats.t(3), stats.gamma(2, loc=-2)])
def test_error_quantiles_cover(law, count, level):
    samples = law.rvs((400, count), random_state=7)
    tails = np.array([1 - level, 1 + level]) / 2
    low, high = np.transpose([ErrorDistribution(errors).quantiles(tails) for errors in samples])
    assert level - 0.015 < np.mean(law.cdf(high) - law.cdf(low)) < level + 0.05
