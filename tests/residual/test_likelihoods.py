"""Each likelihood's formulas, against SciPy, NumPyro and its own draws."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from trueup.residual.likelihoods.amount import Amount
from trueup.residual.likelihoods.base import Labels, Rows
from trueup.residual.likelihoods.binomial import Binomial
from trueup.residual.likelihoods.count import Count
from trueup.residual.likelihoods.custom import Custom
from trueup.residual.likelihoods.location import Normal, Student
from trueup.residual.likelihoods.marginal import Marginal
from trueup.residual.likelihoods.ordinal import Ordinal
from trueup.residual.regression.sites import Tilted, draw_parameters, improved


def gumbel(location):
    return dist.Gumbel(location, numpyro.sample("scale", dist.HalfNormal(1.0)))


def law(kind, *parameters, **settings):
    return kind(parameters=np.array(parameters), **settings)


LAWS = {
    "normal": (law(Normal, -0.5, 0.8, is_uneven=True), [-1.0, 0.0, 3.0]),
    "student": (law(Student, -0.5, 1.5), [-1.0, 0.0, 3.0]),
    "count": (law(Count, -1.0, least=0.01), [0.3, 4.0, 90.0]),
    "amount": (law(Amount, 0.2, -1, 0.5, 0, least=0.01, typical=4.0, has_zeros=True), [0.5, 4, 30]),
    "binomial": (law(Binomial, -3.0, least=0.01, typical_trials=1.0), [0.1, 0.5, 0.8]),
    "ordinal": (law(Ordinal, 0.1, -0.3, 0, 0.4, levels=np.arange(1.0, 6)), [1.5, 3.0, 4.7]),
    "custom": (law(Custom, -0.5, function=gumbel, unit=1.0, least=None), [-1.0, 0.0, 3.0]),
}
R = np.array([0.4, -0.7, 0.2])


def case(name):
    likelihood, f0 = LAWS[name]
    trials, spread = np.array([1.0, 12, 300]), np.array([-0.5, 0, 0.5])
    return likelihood, Rows(np.array(f0, float), trials, spread, np.array([0, 0.3, 0]))


def test_densities_and_cdfs_equal_scipys():
    rows = case("count")[1]
    mean, y = rows.f0 * np.exp(R / 2), np.array([0.0, 7, 60])
    oracles = {"count": (stats.nbinom(np.e, np.e / (np.e + mean)), y, y)}
    share = 1 / (1 + (1 / case("binomial")[1].f0 - 1) * np.exp(-R / 2))
    hits = np.array([1.0, 3, 270])
    beta = stats.betabinom(rows.trials, np.e**3 * share, np.e**3 * (1 - share))
    oracles["binomial"] = beta, hits, hits / rows.trials
    scale = np.hypot(np.exp(-0.5), rows.label_error)
    oracles["student"] = stats.t(2 + np.exp(1.5), case("student")[1].f0 + R, scale), y, y
    for name, (oracle, value, label) in oracles.items():
        likelihood, rows = case(name)
        expected = oracle.logpdf(value) if name == "student" else oracle.logpmf(value)
        assert_allclose(likelihood.log_density(label, R, rows), expected, rtol=1e-9)
        assert_allclose(likelihood.cdf(label, R, rows), oracle.cdf(value), rtol=1e-9)
        assert_allclose(
            likelihood.variance(R, rows),
            oracle.var() / (rows.trials if name == "binomial" else 1) ** 2,
        )
    # Long tails of many trials are approximated.
    binomial, rows = case("binomial")
    assert_allclose(binomial.cdf(np.full(3, 0.75), R, rows)[2], beta.cdf(225)[2], atol=2e-3)


@pytest.mark.parametrize("name", LAWS)
def test_draws_have_the_stated_moments_and_cdf_and_f0_is_the_centre(name):
    likelihood, rows = case(name)
    draws = likelihood.draw(np.tile(R, (40_000, 1)), rows, np.random.default_rng(0))
    spread = np.sqrt(likelihood.variance(R, rows))
    assert (np.abs(draws.mean(axis=0) - likelihood.mean(R, rows)) < 4.5 * spread / 200).all()
    assert_allclose(draws.std(axis=0), spread, rtol=0.05)
    assert not any(likelihood.impossible(each, rows).any() for each in draws[:20])
    for y in draws[:3]:
        assert_allclose(likelihood.cdf(y, R, rows), np.mean(draws <= y, axis=0), atol=0.012)
    if name != "custom":
        assert_allclose(likelihood.mean(0 * R, rows), rows.f0, rtol=1e-3)


@pytest.mark.parametrize("name", LAWS)
def test_the_density_equals_numpyros_with_and_without_censoring(name):
    likelihood, rows = case(name)
    y = likelihood.draw(R, rows, np.random.default_rng(1))
    sides = np.array([0.0, 1, -1]) * (name != "binomial")
    expected = likelihood.log_likelihood(Labels(y, rows, sides, np.ones(3)), R)
    with jax.enable_x64(True):
        traced = likelihood.at(jax.numpy.asarray(likelihood.parameters))
        labels = Labels(y, rows, sides if sides.any() else None, np.ones(3))
        found = jax.jit(lambda r: traced.traced_log_density(labels, r))(R)
    assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("doubt", [0.1, 3.0])
def test_the_marginal_agrees_with_draws_of_the_residual(name, doubt):
    (likelihood, rows), rng = case(name), np.random.default_rng(0)
    marginal = Marginal(likelihood, rows, R, np.full(3, doubt))
    draws = likelihood.draw(rng.normal(R, doubt, (40_000, 3)), rows, rng)
    for chance in (0.05, 0.5, 0.9):
        quantile = marginal.quantile(chance)
        assert (np.mean(draws < quantile, axis=0) < chance + 0.012).all()
        assert (np.mean(draws <= quantile, axis=0) > chance - 0.012).all()
    assert (np.abs(draws.mean(axis=0) - marginal.mean) < 5 * draws.std(axis=0) / 200).all()


@given(
    st.sampled_from(["count", "amount", "binomial", "ordinal"]),
    st.floats(1e-4, 1 - 1e-4),
    st.floats(-8, 8),
    st.floats(0, 4),
)
def test_a_quantile_is_the_least_possible_label_that_reaches_its_chance(
    name, chance, centre, doubt
):
    likelihood, rows = case(name)
    marginal = Marginal(likelihood, rows, R + centre, np.full(3, doubt))
    quantile = marginal.quantile(chance)
    assert not likelihood.impossible(quantile, rows).any()
    assert (marginal.cdf(quantile) >= chance - 1e-7).all()
    assert (marginal.cdf(quantile - 1e-5 * (1 + quantile)) <= chance + 1e-7).all()


@pytest.mark.parametrize(
    ("y", "mean", "variance"), [(0.0, 0.0, 1.0), (90.0, -3.0, 4.0), (4000.0, 0, 9.0)]
)
def test_the_moving_nodes_find_the_integrals(y, mean, variance):
    likelihood, rows = law(Count, -6.0, least=0.01), case("count")[1][np.array([1])]
    labels = Labels(np.array([y]), rows, np.zeros(1), np.ones(1))
    found = Tilted.of(likelihood, labels, np.array([mean]), np.array([variance]))
    grid = np.linspace(-15, 20, 100_001)
    density = stats.nbinom.pmf(y, np.e**6, 1 / (1 + 4 * np.exp(grid / 2 - 6)))
    density *= stats.norm.pdf(grid, mean, np.sqrt(variance))
    total, first, second = (integrate.trapezoid(density * grid**k, grid) for k in range(3))
    assert found.log_densities(likelihood, labels)[0] == pytest.approx(np.log(total), abs=1e-3)
    assert found.mean[0] == pytest.approx(first / total, abs=1e-3)
    assert found.variance[0] == pytest.approx(second / total - (first / total) ** 2, rel=0.01)


def test_draws_of_a_dispersion_follow_its_skewed_posterior():
    rng, nothing = np.random.default_rng(0), np.zeros(40)
    y = 1.0 * rng.negative_binomial(6, 0.6, 40)
    labels = Labels(y, Rows(nothing + 4, nothing, nothing, nothing), nothing, nothing + 1)
    start = law(Count, -2.5, least=0.01)
    tilted = Tilted.of(start, labels, nothing, nothing + 1e-12)
    draws = draw_parameters(improved(start, labels, tilted, 20), labels, tilted, 20_000, rng)
    grid = np.linspace(-12, 2, 1000)
    logs = stats.nbinom.logpmf(y[:, None], np.exp(-grid), 1 / (1 + 4 * np.exp(grid))).sum(axis=0)
    chances = np.exp(logs + stats.norm.logpdf(grid, -2.5, 2)).cumsum()
    assert_allclose(np.mean(draws <= grid, axis=0), chances / chances[-1], atol=0.02)
