"""Each piece of the gate's evidence against an independent oracle."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, linalg, stats
from scipy.special import logsumexp

from tests.residual.regression.rows import make_points
from trueup import Prior
from trueup.residual.regression import evidence
from trueup.residual.regression.mixture import Mixture


def priors_of(points, prior=None, amplitudes=(1.0,)):
    return evidence.Priors.of(Mixture.of(prior or Prior(), points), np.array(amplitudes))


@given(st.integers(1, 3000), st.integers(1, 10))
def test_the_flips_are_a_group(units, bits):
    signs = evidence.flip_group(units, bits)
    first, second = np.random.default_rng(units).integers(signs.shape[1], size=2)
    assert (signs[:, 0] == 1).all()
    assert (signs[:, first] * signs[:, second] == signs[:, first ^ second]).all()
    assert len(np.unique(signs[:11], axis=1).T) == signs.shape[1] == 2 ** min(bits, units - 1)


@given(st.lists(st.floats(0.01, 100), min_size=4, max_size=4))
def test_sign_evidence_averages_to_at_most_one_over_all_signs(sizes):
    points, units = make_points(8), np.arange(8) // 2
    priors = priors_of(points)
    found = [
        evidence.sign_evidence(priors, points, (np.array(signs) * sizes)[units], units)[0]
        for signs in itertools.product([-1, 1], repeat=4)
    ]
    # The flips' share averages to one exactly, and the closed form's to less.
    assert 0.9 < np.exp(found).mean() < 1 + 1e-3


def test_the_closed_form_is_the_integral_over_an_offset():
    points, units = make_points(12), np.arange(12) // 2
    priors = priors_of(points, Prior(shape_weights=(1, 0, 0, 0)))
    residuals = np.random.default_rng(0).normal(0.8, 1, 12)
    sums = np.bincount(units, residuals) / np.sqrt(np.mean(residuals**2))
    offsets = np.linspace(-3, 3, 60_001)
    wealth = np.exp(offsets * sums.sum() - offsets**2 * (sums @ sums) / 2)
    densities = stats.norm.pdf(offsets, scale=np.sqrt(priors.ratios / (1 + priors.ratios))[:, None])
    expected = priors.weights[0] @ integrate.trapezoid(wealth * densities, offsets)
    found = evidence.self_normalised_evidence(priors, residuals, units)
    assert found.item() == pytest.approx(np.log(expected), abs=1e-5)


def test_series_evidence_is_the_bayes_factor_under_autoregressive_noise():
    points = make_points(14)
    priors, order = priors_of(points), np.argsort(points.time)
    residuals = np.random.default_rng(1).normal(1, 1, 14)

    correlations, chances = evidence.correlation_prior(14)

    def log_marginal(signal):
        totals = [signal + linalg.toeplitz(rho ** np.arange(14)) for rho in correlations]
        misfits = np.linalg.solve(totals, residuals[order, None])[..., 0] @ residuals[order]
        logs = -(np.linalg.slogdet(totals)[1] + 14 * np.log(misfits)) / 2
        return logsumexp(logs, b=chances)

    kernels = [each.kernel(*[points[order]] * 2) for each in priors.mixture.spectra]
    logs = [[log_marginal(ratio * kernel) for ratio in priors.ratios] for kernel in kernels]
    expected = logsumexp(logs, b=np.outer(priors.mixture.weights, priors.weights[0]))
    found = evidence.series_evidence(priors, points.time, residuals)
    assert found.item() == pytest.approx(expected - log_marginal(np.zeros((14, 14))), abs=1e-5)


@pytest.mark.parametrize("p_value", [0.5, 0.05, 0.001])
def test_p_values_follow_an_exponential_tail_beyond_the_resamples(p_value):
    reference = stats.expon.ppf((np.arange(512) + 0.5) / 512)
    found = evidence._log_p_value(-np.log(p_value), reference)
    assert found == pytest.approx(np.log(p_value), abs=0.1)
