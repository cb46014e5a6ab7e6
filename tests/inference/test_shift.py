import numpy as np
import pandas as pd
import pytest

from tests.inference.simulated import at_random, by_class, covers, errors
from trueup import ClassPrior, estimate_risk, evaluate
from trueup.inference.shift import mixture_test, random_sample_test


def awkward_features(rng, rows):
    rare = 1.0 * (rng.random(rows) < 0.01)
    return {"normal": rng.normal(size=rows), "heavy": rng.standard_cauchy(rows), "rare": rare}


@pytest.mark.parametrize("design", ["rows", "nearly all rows", "groups"])
def test_random_labels_raise_no_more_alarms_than_the_p_value_says(design):
    rng, groups, p_values = np.random.default_rng(0), np.arange(600) // 15, []
    for _ in range(300):
        features, units = awkward_features(rng, 600), np.arange(600)
        if design == "groups":
            features, units = {k: v[groups] for k, v in features.items()}, groups
        labelled = np.arange(600) < {"rows": 30, "nearly all rows": 590, "groups": 150}[design]
        p_values.append(random_sample_test(features, labelled, [units]).p_value)
    assert np.mean(np.array(p_values) < 0.05) <= 0.06
    assert min(p_values) > 0.001


@pytest.mark.parametrize("rows_per_unit", [1, 400])
def test_rare_flags_and_levels_raise_no_false_alarms(rows_per_unit):
    rng, units = np.random.default_rng(9), np.arange(8000) // rows_per_unit
    levels = rng.integers(1000, size=8000)
    features = {f"below {k}": 1.0 * (levels < k) for k in (1, 3, 10, 30)}
    draws = (rng.permutation(8000) < 200 for _ in range(200))
    p_values = np.array([random_sample_test(features, draw, [units]).p_value for draw in draws])
    assert np.mean(p_values < 0.05) <= 0.06 and p_values.min() > 0.001


def test_a_true_mixture_raises_no_more_alarms_than_the_p_value_says():
    rng, prior, p_values = np.random.default_rng(1), ClassPrior.dirichlet([12, 6, 2]), []
    for shares in prior.sample(300):
        X, _, y, _ = by_class(rng, shares, 12, 400)
        features = dict(enumerate(X.T)) | awkward_features(rng, len(y))
        labels = np.nan_to_num(y, nan=-1).astype(int)
        p_values.append(mixture_test(features, labels, prior.mean, prior.covariance).p_value)
    assert np.mean(np.array(p_values) < 0.05) <= 0.06


@pytest.mark.parametrize("picked", ["doubtful", "confident", "by class", "one region"])
def test_labels_that_are_no_random_sample_give_no_confident_estimate(picked):
    rng = np.random.default_rng(2)
    X, f0, _, classes = at_random(rng, [0.85, 0.1, 0.05], 0, 3000, width=5)
    order = {
        "doubtful": f0.max(axis=1),
        "confident": -f0.max(axis=1),
        "by class": pd.Series(classes).groupby(classes).cumcount(),
        "one region": X[:, 4] < 0,
    }[picked]
    y = np.where(np.argsort(np.argsort(order, kind="stable")) < 150, classes, np.nan)
    estimate = evaluate(X, y, f0=f0, metric="accuracy")
    assert estimate.shifted and estimate.interval == (0, 1)
    assert estimate.value == pytest.approx(np.mean((f0.argmax(axis=1) == y)[~np.isnan(y)]))
    assert estimate.population == "the labelled rows" and "labelled rows only" in repr(estimate)
    assert estimate.labels_needed(0.1) is None
    assert picked == "one region" or estimate_risk(-np.log(f0), y).shifted


def test_equal_class_counts_are_noticed_even_when_nothing_else_shows_them():
    _, f0, y, _ = by_class(
        np.random.default_rng(3), [0.8, 0.05, 0.05, 0.05, 0.05], 25, 900, gap=0.0
    )
    assert "25 of each class" in evaluate(None, y, f0=f0, metric="accuracy").notes[0]


def test_a_wrong_class_prior_or_unlike_classes_fail_the_mixture_test():
    rng = np.random.default_rng(4)
    _, f0, y, _ = by_class(rng, [0.9, 0.1], 80, 2000)
    settings = {"sampling": "by_class", "class_prior": [0.9, 0.1]}
    assert not estimate_risk(-np.log(f0), y, **settings).shifted
    assert estimate_risk(-np.log(f0), y, **settings | {"class_prior": [0.4, 0.6]}).shifted
    f0[:160] = by_class(rng, [0.9, 0.1], 80, 0, gap=4.0)[1]
    assert estimate_risk(-np.log(f0), y, **settings).shifted


def test_labels_by_class_that_were_not_declared_do_not_move_the_prior():
    _, f0, y, _ = by_class(np.random.default_rng(5), [0.9, 0.1], 80, 2000)
    prior = ClassPrior.dirichlet([90, 10])
    declared = estimate_risk(errors(f0), y, sampling="by_class", class_prior=prior)
    undeclared = estimate_risk(errors(f0), y, class_prior=prior)
    assert undeclared.value == declared.value and "class by class" in undeclared.notes[-1]


def test_labels_from_the_past_do_not_speak_for_the_future():
    rng = np.random.default_rng(6)
    f0, days = rng.normal(size=1000), np.arange(1000)
    y = np.where(days < 200, f0 + days / 500 + rng.normal(size=1000), np.nan)
    estimate = evaluate(None, y, f0=f0, metric="bias", time=days)
    assert "differ in time" in estimate.notes[0] and estimate.interval == (-np.inf, np.inf)


def test_a_few_unlike_rows_without_labels_only_widen_the_interval():
    X, f0, y, classes = at_random(np.random.default_rng(8), [0.5, 0.5], 2000, 0)
    y[f0.max(axis=1).argsort()[:40]] = np.nan
    estimate = evaluate(X, y, f0=f0, metric="accuracy")
    assert not estimate.shifted and estimate.n_skipped == 40
    assert covers(estimate, np.mean(f0.argmax(axis=1) == classes))
    assert np.ptp(estimate.interval) < 0.05


def test_slices_sampled_at_their_own_rates_keep_their_estimates():
    rng = np.random.default_rng(7)
    X, f0, _, classes = at_random(rng, [0.5, 0.5], 0, 3000)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(
        site=np.repeat(["big", "small"], [2700, 300])
    )
    y = np.where(rng.random(3000) < np.where(table.site == "big", 0.03, 0.3), classes, np.nan)
    results = evaluate(table, y, f0=f0, metric="accuracy", by="site")
    small = results.get(slice="small")
    assert results.get().shifted and not small.shifted
    assert covers(small, np.mean((f0.argmax(axis=1) == classes)[2700:]))
