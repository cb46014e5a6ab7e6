import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trueup
from tests.inference.simulated import (
    at_least,
    at_random,
    by_class,
    class_risks,
    covers,
    errors,
    width,
)
from trueup import ClassPrior, InputError, estimate_risk

SHARES = np.array([0.6, 0.3, 0.1])
COSTS = np.array([[0.0, 1, 10], [2, 0, 5], [1, 1, 0]])
LOSSES = {
    "symmetric": errors,
    "log": lambda f0: -np.log(f0),
    "costs": lambda f0: COSTS[f0.argmax(axis=1)],
}


def summary(estimates, truths):
    values = np.array([[one.value, one.labels_only] for one in estimates])
    squared = np.mean((values - np.reshape(truths, (-1, 1))) ** 2, axis=0)
    return np.mean(list(map(covers, estimates, truths, strict=True))), squared[1] / squared[0]


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_coverage_when_the_true_shares_are_drawn_from_the_prior(loss):
    rng, prior, risks = (
        np.random.default_rng(0),
        ClassPrior.dirichlet(20 * SHARES),
        class_risks(loss, 3),
    )
    drawn, estimates = prior.sample(150), []
    for shares in drawn:
        _, f0, y, _ = by_class(rng, shares, 40, 600, gap=2.0)
        estimates.append(estimate_risk(loss(f0), y, sampling="by_class", class_prior=prior))
    coverage, worth = summary(estimates, drawn @ risks)
    assert 0.87 <= coverage < 0.99
    # With the symmetric loss every class is as hard as any other, so the pool has nothing to add.
    assert worth > (0.95 if loss is errors else 1.05)


def test_random_labels_are_covered_without_bias_and_gain_from_the_pool():
    rng, loss = np.random.default_rng(1), LOSSES["costs"]
    truth, estimates = SHARES @ class_risks(loss, 3, gap=0.7), []
    for _ in range(300):
        _, f0, y, _ = at_random(rng, SHARES, 100, 800, gap=0.7)
        estimates.append(estimate_risk(loss(f0) + 3 * f0[:, :1], y))
    truth += 3 * SHARES @ class_risks(lambda f0: f0[:, [0, 0, 0]], 3, gap=0.7)
    coverage, worth = summary(estimates, [truth] * 300)
    values = [estimate.value for estimate in estimates]
    assert at_least(0.9, 300) <= coverage <= 0.95
    assert worth > 1.02
    assert abs(np.mean(values) - truth) < 3 * np.std(values) / np.sqrt(300)
    assert np.mean([one.standard_error**2 for one in estimates]) == pytest.approx(
        np.var(values), rel=0.2
    )


def test_ignoring_the_priors_uncertainty_costs_precision():
    rng, prior, risks = (
        np.random.default_rng(2),
        ClassPrior.dirichlet(8 * SHARES),
        class_risks(errors, 3),
    )
    misses = []
    for shares in prior.sample(60):
        _, f0, y, _ = by_class(rng, shares, 60, 600)
        settings = {"sampling": "by_class", "class_prior": prior}
        found = [
            estimate_risk(errors(f0), y, coefficients=c, **settings)
            for c in ("optimal", "known_prior")
        ]
        misses.append([one.value - shares @ risks for one in found])
    optimal, known = np.mean(np.square(misses), axis=0)
    assert optimal < 0.7 * known


@pytest.fixture
def binary():
    _, f0, y, _ = by_class(np.random.default_rng(3), [0.7, 0.3], 50, 1000, gap=1.0)
    return 1 - f0, y, {"sampling": "by_class", "class_prior": ClassPrior.known([0.7, 0.3])}


def test_each_rule_gives_its_own_coefficients(binary):
    losses, y, settings = binary

    def using(rule):
        return estimate_risk(losses, y, coefficients=rule, **settings)

    expected = 0.7 * losses[y == 0, 0].mean() + 0.3 * losses[y == 1, 1].mean()
    assert using("supervised").value == using([0, 0]).value == pytest.approx(expected)
    assert using("equal_covariance").coefficients == pytest.approx(np.array([49, 9]) / 58)
    assert np.count_nonzero(using("pnu").coefficients) == 1
    assert using("optimal").standard_error < using("supervised").standard_error


def test_the_variance_is_divided_between_labels_pool_and_prior(binary):
    losses, y, settings = binary
    known = estimate_risk(losses, y, **settings)
    settings["class_prior"] = ClassPrior.dirichlet([7, 3])
    unsure = estimate_risk(losses, y, coefficients=known.coefficients, **settings)
    assert sum(known.variance_parts.values()) == pytest.approx(known.standard_error**2)
    assert known.variance_parts["prior"] == 0 < known.variance_parts["pool"]
    assert unsure.variance_parts["prior"] > unsure.variance_parts["labels"]


def test_the_coefficients_spread_is_about_how_much_they_vary():
    rng, prior, found = np.random.default_rng(4), ClassPrior.known([0.7, 0.3]), []
    for _ in range(80):
        _, f0, y, _ = by_class(rng, prior.mean, 200, 2000, gap=1.0)
        estimate = estimate_risk(-np.log(f0), y, sampling="by_class", class_prior=prior)
        found.append([estimate.coefficients, estimate.coefficient_spread])
    coefficients, spreads = np.transpose(found, (1, 0, 2))
    assert spreads.mean(axis=0) == pytest.approx(coefficients.std(axis=0), rel=0.35)


def test_random_labels_sharpen_a_weak_dirichlet_prior():
    y = np.r_[np.repeat([0, 1], [180, 20]), np.full(500, np.nan)]
    estimate = estimate_risk(
        np.tile([0.0, 1], (700, 1)), y, class_prior=ClassPrior.dirichlet([1, 1])
    )
    assert estimate.value == pytest.approx(21 / 202)
    assert estimate.standard_error == pytest.approx(np.sqrt(21 * 181 / 202**2 / 203))


def test_names_match_classes_whatever_their_order(binary):
    losses, y, settings = binary
    names = pd.Series(y).map({0: "Ham", 1: "spam "})
    table = pd.DataFrame({"spam": losses[:, 1], "ham": losses[:, 0]})
    expected = estimate_risk(losses, y, **settings).value
    settings["class_prior"] = ClassPrior.known({"ham": 0.7, "spam": 0.3})
    for classes in (None, ["ham", "spam"]):
        assert estimate_risk(table, names, classes=classes, **settings).value == pytest.approx(
            expected
        )


def test_a_class_prior_of_one_percent_keeps_the_risk_in_range():
    rng, shares = np.random.default_rng(5), np.array([0.99, 0.01])
    truth, estimates = shares @ class_risks(errors, 2, gap=3.5), []
    for _ in range(100):
        _, f0, y, _ = by_class(rng, shares, 25, 500, gap=3.5)
        estimates.append(estimate_risk(errors(f0), y, sampling="by_class", class_prior=shares))
    assert all(0 <= one.interval[0] <= one.value <= one.interval[1] <= 1 for one in estimates)
    assert np.mean([covers(one, truth) for one in estimates]) >= 0.9


@pytest.mark.parametrize("each", [[30, 30, 1], [30, 30, 0]])
def test_a_class_with_under_two_labels_is_pooled_and_named(each):
    rng, loss = np.random.default_rng(6), LOSSES["log"]
    truth, estimates = SHARES @ class_risks(loss, 3), []
    for _ in range(60):
        _, f0, y, _ = by_class(rng, SHARES, each, 500)
        estimates.append(estimate_risk(loss(f0), y, sampling="by_class", class_prior=SHARES))
    assert np.mean([covers(one, truth) for one in estimates]) >= at_least(0.9, 60)
    assert np.mean([one.shifted for one in estimates]) < 0.05
    assert "under two labels" in estimates[0].notes[-1]


@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([0, 3, 60]), st.booleans())
def test_estimates_are_in_range_no_wider_than_the_labels_and_follow_the_units(
    seed, labels, pool, has_prior
):
    rng = np.random.default_rng(seed)
    _, f0, y, _ = at_random(rng, SHARES, labels, pool)
    losses = LOSSES[rng.choice(list(LOSSES))](f0)
    prior = ClassPrior.dirichlet(30 * SHARES) if has_prior else None
    one, other = (estimate_risk(x, y, class_prior=prior) for x in (losses, 1e3 * losses + 50))
    assert losses.min() <= one.interval[0] <= one.value <= one.interval[1] <= losses.max()
    assert one.shifted or width(one.interval) <= width(one.labels_only_interval)
    assert other.interval == pytest.approx(1e3 * np.array(one.interval) + 50, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"class_prior": None}, "say nothing about how common"),
        ({"class_prior": [0.5, 0.6]}, "must sum to 1"),
        ({"class_prior": [0.2, 0.3, 0.5]}, "3 shares but there are 2"),
        ({"class_prior": {"a": 0.5, "b": 0.5}}, "not among the classes"),
        ({"sampling": "stratified"}, "'random' or 'by_class'"),
        ({"coefficients": "best"}, "must be one of"),
        ({"coefficients": [1, 2, 3]}, "or 2 numbers"),
        ({"level": 90}, "between 0 and 1"),
        ({"losses": np.ones(1100)}, "a column for each class"),
        ({"losses": np.full((1100, 2), np.inf)}, "would bias"),
        ({"y": np.full(1100, np.nan)}, "No row has a label"),
        ({"y": np.zeros(7)}, "7 rows but losses has"),
        ({"y": np.full(1100, 2)}, "each column of the loss matrix"),
    ],
)
def test_bad_input_gets_a_clear_error(binary, change, message):
    losses, y, settings = binary
    with pytest.raises(InputError, match=message):
        trueup.estimate_risk(**({"losses": losses, "y": y} | settings | change))


def test_interval_covers_when_the_common_class_shows_no_error():
    rng, prior = np.random.default_rng(0), trueup.ClassPrior.known([0.9, 0.1])
    rates, covered = np.array([0.018, 0.54]), []  # how often each class is called 1
    y = np.append(np.repeat([0, 1], 30), np.full(500, np.nan))
    for _ in range(150):
        called = (
            rng.random(560) < rates[np.where(np.isnan(y), rng.random(560) < 0.1, y).astype(int)]
        )
        losses = np.column_stack([called, ~called])
        low, high = trueup.estimate_risk(losses, y, sampling="by_class", class_prior=prior).interval
        covered.append(low <= 0.9 * 0.018 + 0.1 * 0.46 <= high)
    assert np.mean(covered) >= 0.87
