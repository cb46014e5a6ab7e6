"""The closed form's moments and draws against dense algebra, and the prior that made the data."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from tests.residual.regression.rows import full_kernel, make_points
from trueup.residual.regression.kernels import Kernel
from trueup.residual.regression.solver import Solver, discounted


def solved(labels, rng, basis=None):
    points, noise = make_points(labels), np.exp(rng.normal(0, 0.7, labels))
    targets = np.sin(2 * points.position[:, 0]) + 0.3 * noise * rng.normal(size=labels)
    solver = Solver.of(full_kernel(), points, basis, targets, noise)
    return solver, points, solver.spectrum.kernel(points, points)


def moments(process, new):
    cross = process.kernel(new, process.basis)
    explained, added = cross @ process.explained, cross @ process.added
    covariance = process.kernel(new, new) - explained @ explained.T + added @ added.T
    return cross @ process.coefficients, covariance


def test_the_process_has_the_moments_of_the_mixture_over_amplitude_and_noise():
    solver, points, own = solved(15, np.random.default_rng(0))
    new, kernel, logs = make_points(5, seed=1), solver.spectrum.kernel, np.linspace(-8, 9, 1701)
    weights, means, seconds = [], [], []
    for log in logs:
        ratio = np.exp(2 * log)
        total, cross = ratio * own + np.diag(solver.noise**2), ratio * kernel(new, points)
        misfit = solver.targets @ np.linalg.solve(total, solver.targets)
        weights.append(
            -np.log(np.cosh(log)) - (np.linalg.slogdet(total)[1] + 15 * np.log(misfit)) / 2
        )
        means.append(cross @ np.linalg.solve(total, solver.targets))
        left = ratio * kernel(new, new) - cross @ np.linalg.solve(total, cross.T)
        seconds.append(misfit / 13 * left + np.outer(means[-1], means[-1]))
    mean, second = (np.tensordot(softmax(weights), part, 1) for part in (means, seconds))
    found = moments(solver.process(), new)
    np.testing.assert_allclose(found[0], mean, atol=1e-5)
    np.testing.assert_allclose(found[1], second - np.outer(mean, mean), atol=1e-4)


@pytest.mark.parametrize("term", range(5))
@pytest.mark.parametrize("smoothness", [0.5, 2.5])
def test_paths_of_each_term_have_its_covariance(term, smoothness):
    kernel, points = Kernel((full_kernel(smoothness).terms[term],)), make_points(8, levels=5)
    points = replace(points, time=np.r_[np.nan, np.nan, points.time[2:]])
    paths = kernel.paths(points[:3], 6000, np.random.default_rng(0))(points)
    expected = kernel(points, points)
    np.testing.assert_allclose(np.cov(paths), expected, atol=0.09 * expected.max())


@pytest.mark.parametrize("basis", [None, np.arange(25)], ids=["exact", "basis"])
def test_deviations_have_the_posterior_covariance(basis):
    rng = np.random.default_rng(1)
    process, new = solved(60, rng, basis)[0].process(), make_points(6, seed=2, levels=4)
    drawn, expected = process.deviations(8000, rng)(new), moments(process, new)[1]
    sizes = np.sqrt(expected.diagonal())
    np.testing.assert_allclose(drawn.mean(axis=1) / sizes, 0, atol=0.05)
    np.testing.assert_allclose((np.cov(drawn) - expected) / np.outer(sizes, sizes), 0, atol=0.08)


def test_draws_at_the_labels_have_the_conditional_normal_moments():
    rng = np.random.default_rng(0)
    solver, _, own = solved(8, rng)
    smoother = 4 * own @ np.linalg.inv(4 * own + np.diag(solver.noise**2))
    found = solver.draw_at_labels(np.full(100_000, 2.0), np.full(100_000, 0.5), rng)
    np.testing.assert_allclose(found.mean(axis=0), smoother @ solver.targets, atol=0.007)
    np.testing.assert_allclose(np.cov(found.T), 0.25 * smoother * solver.noise**2, atol=0.008)


@given(st.floats(0.05, 30), st.integers(2, 12), st.booleans())
def test_held_out_moments_equal_those_of_a_fit_without_the_label(amplitude, labels, is_wild):
    solver, points, own = solved(labels, np.random.default_rng(labels))
    noise = discounted(solver.noise, is_wild & (np.arange(labels) == 0))
    solver, signal = (
        Solver.of(full_kernel(), points, None, solver.targets, noise),
        amplitude**2 * own,
    )
    mean, variance = solver.held_out_given(np.array([amplitude]), np.array([0.7]))
    weights = np.linalg.solve(signal[1:, 1:] + np.diag(noise[1:] ** 2), signal[1:, 0])
    assert mean[0, 0] == pytest.approx(weights @ solver.targets[1:], abs=1e-5)
    expected = 0.49 * (signal[0, 0] - weights @ signal[1:, 0])
    assert variance[0, 0] == pytest.approx(expected, rel=1e-4)


def test_simulation_based_calibration():
    rng = np.random.default_rng(2)
    solver, _, own = solved(12, rng)
    ranks = []
    for _ in range(400):
        amplitude = abs(rng.standard_cauchy())
        residual = amplitude * rng.multivariate_normal(np.zeros(12), own)
        given = replace(solver, targets=residual + solver.noise * rng.normal(size=12))
        scales = given.draw_scales(39, rng)
        found = given.draw_at_labels(*scales, rng)
        pairs = [(scales[0], amplitude), (scales[1], 1), (found[:, 0], residual[0])]
        ranks.append([np.sum(drawn < truth) // 5 for drawn, truth in pairs])
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column, minlength=8)).pvalue > 0.005
