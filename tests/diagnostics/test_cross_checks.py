"""The classical tests: their formulas, their false alarms and their power."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import trueup
from tests.diagnostics.cases import classes, numbers
from trueup import Prior, ResidualClassifier, ResidualRegressor

QUICK = Prior(shape_weights=(1, 1, 1, 0))


def p_values(X, y, f0, **structure):
    checks = trueup.cross_checks(ResidualRegressor(QUICK).fit(X, y, f0, **structure))
    return checks.to_frame().p_value.to_numpy()


def test_the_line_is_statsmodels_regression_with_robust_errors():
    X, y, f0, _ = numbers(200, size=0.1)
    found = trueup.cross_checks(ResidualRegressor().fit(X, y, f0))
    fit = sm.OLS(y, sm.add_constant(f0)).fit(cov_type="HC3")
    np.testing.assert_allclose([found.intercept, found.slope], fit.params)
    expected = fit.f_test("const = 0, x1 = 1")
    assert found.checks[0].statistic == pytest.approx(expected.fvalue, rel=0.01)


def test_false_alarms_under_heavy_tails():
    found = []
    for seed in range(100):
        X, _, f0, _ = numbers(60, seed)
        found.append(p_values(X, f0 + np.random.default_rng([1, seed]).standard_t(4, 60), f0))
    assert (np.mean(np.array(found) < 0.05, axis=0) <= 0.1).all()


def test_shared_noise_is_not_taken_for_a_bias():
    alarms = np.zeros(2)
    for seed in range(30):
        X, y, f0, _ = numbers(80, seed, size=0)
        groups = np.arange(80) % 10
        y += np.random.default_rng([1, seed]).normal(size=10)[groups]
        alarms += [p_values(X, y, f0, groups=g)[0] < 0.05 for g in (groups, None)]
    assert alarms[0] <= 3 < 10 <= alarms[1]


def test_each_fault_trips_its_own_test():
    X, y, f0, _ = numbers(200, size=0)
    noise, days = y - f0, np.random.default_rng(0).permutation(200)
    assert (p_values(X, 0.9 * f0 + noise, f0) < 0.001).tolist() == [True, False, False]
    assert (p_values(X, f0 + noise * np.exp(X.wind), f0) < 0.001).tolist() == [False, True, False]
    drifting = y + 0.4 * np.sin(days * 2 * np.pi / 25)
    assert (p_values(X, drifting, f0, time=days) < 0.001).tolist() == [False, False, True]


def test_the_advice_on_autocorrelation_asks_only_for_what_is_missing():
    X, y, f0, _ = numbers(100, size=0)
    y += np.sin(np.arange(100) / 5)

    def advice(**structure):
        model = ResidualRegressor().fit(X, y, f0, **structure)
        return trueup.cross_checks(model).checks[-1].finding

    assert "pass groups=" in advice()
    assert "pass time=" in (grouped := advice(groups=np.arange(100) // 5))
    assert "groups=" not in grouped
    assert "pass" not in advice(time=np.arange(100))


def test_classifier_calibration():
    def p_value(seed, blind_spot):
        _, y, f0 = classes(100, 100, seed, blind_spot)
        return trueup.cross_checks(ResidualClassifier().fit(None, y, f0)).checks[0].p_value

    assert sum(p_value(seed, 0) < 0.05 for seed in range(25)) <= 3
    assert sum(p_value(seed, 3) < 0.05 for seed in range(5)) >= 3


def test_a_confident_classifier_that_is_always_right_passes():
    rng = np.random.default_rng(0)
    y, doubt = rng.integers(3, size=50), rng.uniform(0.001, 0.004, (50, 1))
    model = ResidualClassifier().fit(None, y, np.eye(3)[y] * (1 - 3 * doubt) + doubt)
    assert trueup.cross_checks(model).checks[0].p_value > 0.5


@pytest.mark.parametrize("case", ["exact", "one label", "two groups"])
def test_nothing_is_claimed_without_information(case):
    X, y, f0, _ = numbers(40)
    y = {"exact": f0, "one label": pd.Series(y).where(X.index == 0)}.get(case, y)
    groups = np.arange(40) % 2 if case == "two groups" else None
    found = trueup.cross_checks(ResidualRegressor().fit(X, y, f0, groups=groups))
    assert found.checks[0].finding.startswith("Not run")
    assert "too few, or too alike" in found.headline()
