"""Each estimand against an oracle, its influence against finite differences, and its coverage."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from tests.inference.simulated import at_least, covers, hide, width
from tests.lengths import long_except
from trueup import InputError, evaluate, evaluate_all
from trueup.inference import agreement
from trueup.inference.cases import class_cases
from trueup.inference.estimands import Share, total
from trueup.inference.glm import FAMILIES, ModelCoefficients

NUMBERS = ["mean", "quantile", "bias", "mse", "mae", "correlation", "spearman", "kappa"]


def ratings(rng, rows):
    quality = rng.normal(3.4, 1, rows)
    return [np.clip(np.round(quality + rng.normal(0, s, rows)), 1, 5) for s in (0.5, 0.7)]


def measurements(rng, rows):
    f0 = rng.normal(10, 3, rows)
    return 1 + 0.8 * f0 + rng.gamma(4, 0.7, rows), f0


def exact(y, f0):
    concordance = 2 * np.cov(y, f0, bias=True)[0, 1] / (y.var() + f0.var() + np.mean(y - f0) ** 2)
    values = [y.mean(), np.quantile(y, 0.8, method="inverted_cdf"), np.mean(f0 - y)]
    values += [np.mean((f0 - y) ** 2), np.mean(np.abs(f0 - y)), stats.pearsonr(y, f0)[0]]
    return [*values, stats.spearmanr(y, f0)[0], concordance]


@pytest.mark.parametrize("draw", [ratings, measurements])
def test_with_every_row_labelled_each_metric_of_numbers_is_exact(draw):
    y, f0 = draw(np.random.default_rng(0), 250)
    results = evaluate_all(None, y, f0, metrics=NUMBERS, q=0.8)
    assert [each.value for each in results] == pytest.approx(exact(y, f0))
    if draw is ratings:
        weighted = cohen_kappa_score(y.astype(int), f0.astype(int), weights="quadratic")
        assert results.get("kappa").value == pytest.approx(weighted)
        plain = evaluate(None, y, f0, metric="kappa", classes=[1, 2, 3, 4, 5])
        assert plain.value == pytest.approx(cohen_kappa_score(y.astype(int), f0.astype(int)))


@given(st.integers(0, 2**32))
def test_influence_values_are_the_derivatives_of_each_estimand(seed):
    rng = np.random.default_rng(seed)
    scores, verdicts = rng.integers(6, size=30) / 1.0, rng.integers(3, size=30)
    design = np.column_stack([np.ones(30), scores])[:, None]
    estimands = [
        (agreement.Kappa(verdicts), 3),
        (agreement.MacroF1(verdicts), 3),
        (agreement.Correlation(scores), 3),
        (agreement.Spearman(scores), 3),
        (agreement.WeightedKappa(scores), 3),
        (agreement.AreaUnderCurve(scores), 2),
        (Share(lambda c: c.outcomes * (scores[:, None] > 2), lambda c: c.outcomes), 2),
        (ModelCoefficients(lambda c: (c.outcomes, design), FAMILIES["binomial"], "ab"), 2),
        (ModelCoefficients(lambda c: (c.outcomes, design), FAMILIES["poisson"], "ab"), 3),
    ]
    for estimand, count in estimands:
        cases = class_cases(np.full(30, -1), {"": np.ones((30, count))})
        weights, other = rng.dirichlet(np.full(30 * count, 3.0), 2).reshape(2, 30, count)
        nearby = weights + 1e-4 * (other - weights)
        here, there = (next(estimand.expand(cases, each)).losses for each in (weights, nearby))
        change = (total(nearby, there) - total(weights, here)) / 1e-4
        assert change == pytest.approx(total(other - weights, here), abs=1e-4)


@pytest.mark.parametrize("draw", long_except([ratings, measurements], ratings))
def test_each_metric_of_numbers_is_covered_and_none_loses_by_the_pool(draw):
    rng, records = np.random.default_rng(1), []
    truths = exact(*draw(rng, 1_000_000))
    for _ in range(180):
        y, f0 = draw(rng, 700)
        results = evaluate_all(None, hide(y, 100), f0, metrics=NUMBERS, q=0.8)
        for one, truth in zip(results, truths, strict=True):
            widths = width(one.interval), width(one.labels_only_interval)
            records.append((one.metric, covers(one, truth), *widths))
    means = pd.DataFrame(records, columns=["metric", "covered", "ours", "alone"])
    means = means.groupby("metric").mean()
    assert means.covered.min() >= at_least(0.9, 180) and 0.88 <= means.covered.mean() <= 0.94
    assert (means.ours <= 1.01 * means.alone).all() and means.ours["mean"] < 0.8 * means.alone[
        "mean"
    ]


def test_a_quantile_beyond_the_labels_has_an_open_end():
    y, f0 = measurements(np.random.default_rng(2), 500)
    found = evaluate(None, hide(y, 30), f0, metric="quantile", q=[0.5, 0.99])
    assert np.isfinite(found.get(q=0.5).interval).all() and found.get(q=0.99).interval[1] == np.inf
    assert found.get(q=0.5).uncorrected == np.quantile(f0, 0.5, method="inverted_cdf")


def test_a_loss_function_gets_the_labels_and_f0_as_they_were_given():
    y, f0 = measurements(np.random.default_rng(3), 500)
    own = evaluate(None, hide(y, 80), f0, metric=lambda y, f0: np.abs(y - f0))
    assert own.interval == pytest.approx(evaluate(None, hide(y, 80), f0, metric="mae").interval)
    labels, verdicts = (np.where(each > 11, "pass", "fail") for each in (y, f0))

    def cost(y, f0):
        return 5 * ((y == "fail") & (f0 == "pass")) + ((y == "pass") & (f0 == "fail"))

    found = evaluate(None, labels, verdicts, metric=cost)
    assert found.value == pytest.approx(cost(labels, verdicts).mean()) and found.name == "cost"
    with pytest.raises(InputError, match="one number for each"):
        evaluate(None, y, f0, metric=lambda y, f0: np.mean(y - f0))
    with pytest.raises(InputError, match="gives nan for the label in row"):
        evaluate(None, y, f0, metric=lambda y, f0: np.log(y - f0))


def test_labels_that_all_agree_never_give_an_interval_of_no_width():
    passes = evaluate(None, hide(np.ones(400), 40), metric="mean")
    assert passes.interval == pytest.approx((0.937, 1), abs=0.002)
    fives = hide(np.full(400, 5.0), 40)
    assert evaluate(None, fives, metric="mean").interval == (-np.inf, np.inf)
    assert 4.6 < evaluate(None, fives, np.arange(400) % 5 + 1, metric="mean").interval[0] < 4.9


def test_a_tail_too_heavy_to_bound_leaves_the_interval_open_and_a_light_one_does_not():
    rng, heavy, light = np.random.default_rng(4), [], []
    for _ in range(100):
        f0 = rng.normal(size=300)
        found = evaluate(None, f0 + rng.standard_t(2.5, 300), f0, metric="mse")
        heavy.append((covers(found, 5.0), found.interval[1] == np.inf))
        light.append(evaluate(None, f0 + rng.normal(size=300), f0, metric="mse").interval[1])
    covered, is_open = np.mean(heavy, axis=0)
    assert covered >= 0.7 and is_open > 0.15 and np.isfinite(light).all()
