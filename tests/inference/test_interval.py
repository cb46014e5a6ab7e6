import numpy as np
import pytest
from scipy.stats import binom, binomtest

import trueup
from tests.inference.simulated import covers
from trueup.inference.interval import Ratio, interval


def share_of_ones(ones, labels, level=0.9):
    y = 1 * (np.arange(labels) < ones)
    return trueup.estimate_risk(np.tile([0.0, 1.0], (labels, 1)), y, level=level)


@pytest.mark.parametrize("level", [0.8, 0.9, 0.99])
@pytest.mark.parametrize(("ones", "labels"), [(0, 200), (1, 200), (60, 200), (50, 50), (6, 50)])
def test_without_a_pool_a_share_gets_the_clopper_pearson_interval(ones, labels, level):
    exact = binomtest(ones, labels).proportion_ci(level)
    found = share_of_ones(ones, labels, level).interval
    assert found == pytest.approx(tuple(exact), abs=0.05 * (exact.high - exact.low))


@pytest.mark.parametrize("labels", [1, 3, 10, 60])
def test_coverage_of_a_share_never_falls_below_the_level(labels):
    estimates = [share_of_ones(ones, labels) for ones in range(labels + 1)]
    for share in np.linspace(0.001, 0.999, 200):
        inside = [covers(estimate, share) for estimate in estimates]
        assert binom.pmf(np.arange(labels + 1), labels, share) @ inside >= 0.9


def test_the_ends_match_a_simulated_bayesian_bootstrap_of_a_ratio():
    rng = np.random.default_rng(0)
    denominators = rng.uniform(0.5, 2, 80)
    numerators = denominators * rng.lognormal(size=80)
    value = numerators.sum() / denominators.sum()
    found = interval(Ratio(numerators, denominators, 0, (0, 6), 1), value, 0.9, (0, np.inf))
    weights, added = rng.exponential(size=(40_000, 80)), rng.exponential(size=40_000)
    ends = [
        np.quantile((weights @ numerators + end * added) / (weights @ denominators + added), tail)
        for end, tail in ((0, 0.05), (6, 0.95))
    ]
    assert found == pytest.approx(ends, abs=0.01)
