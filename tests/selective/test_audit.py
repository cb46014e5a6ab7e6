import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

from trueup.selective import audit


@given(st.floats(0.01, 0.6), st.floats(0.001, 0.4))
def test_allowed_errors_are_those_of_the_exact_binomial_test(max_error, level):
    allowed = audit.allowed_errors(700, max_error, level)
    sizes = np.arange(701)
    assert (binom.cdf(allowed, sizes, max_error) <= level * (1 + 1e-9)).all()
    assert (binom.cdf(allowed + 1, sizes, max_error) > level).all()
    assert np.argmax(allowed >= 0) == audit.labels_needed(max_error, level)


@pytest.mark.parametrize(("errors", "rows"), [(0, 22), (7, 90), (5, 5)])
def test_the_error_ceiling_is_clopper_and_pearsons(errors, rows):
    expected = binomtest(errors, rows, alternative="less").proportion_ci(0.9).high
    assert audit.error_ceiling(np.array(errors), np.array(rows), 0.1) == pytest.approx(expected)


def test_the_false_pass_rate_matches_enumeration():
    early, final = audit.allowed_errors(12, 0.4, 0.05), audit.allowed_errors(12, 0.4, 0.2)
    errors = np.array(list(itertools.product([0, 1], repeat=12))).cumsum(axis=1)
    chances = 0.4 ** errors[:, -1] * 0.6 ** (12 - errors[:, -1])
    passed = np.logical_or.accumulate(errors <= early[1:], axis=1) | (errors <= final[1:])
    assert audit.false_pass_rate(early, final, 0.4) == pytest.approx((chances @ passed).max())


def test_labelling_until_it_passes_keeps_the_confidence():
    planned, sizes = 200, np.arange(1, 201)
    errors = (np.random.default_rng(0).random((20_000, planned)) < 0.1).cumsum(axis=1)
    passed = np.zeros(len(errors), dtype=bool)
    for n in sizes:
        passed |= audit.passing(np.array(n), errors[:, n - 1], planned - n, planned, 0.1, 0.1)
    assert 0.05 < passed.mean() < 0.105
    naive = (errors <= audit.allowed_errors(planned, 0.1, 0.1)[1:]).any(axis=1)
    assert naive.mean() > 0.25


@pytest.mark.parametrize(
    "chance_wrong",
    [
        lambda s: np.full_like(s, 0.101),
        lambda s: 1 / (1 + np.exp(s)),
        lambda s: np.where(s > 4, 0.3, 0.04),
        lambda s: 0.1 + 0.08 * np.sin(5 * s),
    ],
    ids=["flat", "calibrated", "confidently wrong", "wavy"],
)
def test_the_bound_is_broken_no_more_often_than_stated(chance_wrong):
    rng = np.random.default_rng(0)
    pool = rng.uniform(-1, 6, 5000)
    allowed = audit.allowed_errors(200, 0.1, 0.1)
    broken = []
    for _ in range(8):
        practice = rng.choice(pool, 100)
        wrong = rng.random(100) < chance_wrong(practice)
        cuts = audit.plan_cuts(pool, practice, wrong, allowed, rng)
        risks = [chance_wrong(pool[pool >= cut]).mean() for cut in cuts]
        for scores in rng.choice(pool, (300, 200)):
            rows, errors = audit.count_above(scores, rng.random(200) < chance_wrong(scores), cuts)
            passed = audit.leading_passes(errors <= allowed[rows])
            broken.append(passed > 0 and risks[passed - 1] > 0.1)
    assert np.mean(broken) <= 0.1


def test_the_first_cut_leaves_enough_labels_and_few_enough_errors():
    rng = np.random.default_rng(0)
    pool = rng.uniform(-1, 6, 5000)
    wrong = rng.random(300) < 1 / (1 + np.exp(pool[:300]))
    first = audit.plan_cuts(pool, pool[:300], wrong, audit.allowed_errors(200, 0.1, 0.1), rng)[0]
    assert 200 * (pool >= first).mean() > 50
    assert np.mean(1 / (1 + np.exp(pool[pool >= first]))) < 0.07


def test_tied_scores_stay_together():
    cuts, shares = audit.percentile_cuts(np.repeat([1.0, 2.0, 2.0 + 1e-15], [50, 25, 25]))
    assert len(cuts) == 2 and shares.tolist() == [0.5, 1.0]
