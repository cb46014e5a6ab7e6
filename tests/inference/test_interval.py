import numpy as np
import pytest
from scipy.stats import binom, binomtest, genpareto

import trueup
from tests.inference.simulated import covers, width
from trueup.inference.interval import upper_tail


def share_of_ones(ones, labels, level=0.9):
    y = 1 * (np.arange(labels) < ones)
    return trueup.estimate_risk(np.tile([0.0, 1.0], (labels, 1)), y, level=level)


@pytest.mark.parametrize("level", [0.8, 0.9, 0.99])
@pytest.mark.parametrize(("ones", "labels"), [(0, 200), (5, 200), (60, 200), (40, 40), (6, 50)])
def test_without_a_pool_a_share_gets_wilsons_interval(ones, labels, level):
    wilson = binomtest(ones, labels).proportion_ci(level, method="wilson")
    found = share_of_ones(ones, labels, level).interval
    assert found == pytest.approx(tuple(wilson), abs=0.01 * (wilson.high - wilson.low))


def test_a_lone_event_gets_the_exact_lower_bound():
    exact = binomtest(1, 200).proportion_ci(0.9)
    assert share_of_ones(1, 200).interval[0] == pytest.approx(exact.low, rel=0.15)


@pytest.mark.parametrize("labels", [10, 25, 60])
def test_a_share_is_covered_at_the_level_on_average_and_never_far_below(labels):
    estimates = [share_of_ones(ones, labels) for ones in range(labels + 1)]
    coverages = [
        binom.pmf(np.arange(labels + 1), labels, share) @ [covers(e, share) for e in estimates]
        for share in np.linspace(0.001, 0.999, 200)
    ]
    assert 0.895 <= np.mean(coverages) <= 0.93 and min(coverages) >= 0.85
    assert min(width(each.interval) for each in estimates) > 0


@pytest.mark.parametrize("shape", [-0.3, 0.0, 0.3])
def test_the_tail_fit_recovers_a_generalised_pareto_law(shape):
    values = genpareto(shape).rvs(1_000_000, random_state=0)
    found, beyond = upper_tail(values)
    assert found == pytest.approx(shape, abs=0.06)
    if shape >= 0:
        assert beyond == pytest.approx((1 + shape * values.max()) / (1 - shape), rel=0.5)
