"""Each row must be what a refit gives, and the tipping points must be where things tip."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trueup
from tests.diagnostics.cases import classes, numbers, regressor
from trueup import InputError, Prior, ResidualClassifier, ResidualRegressor
from trueup.residual.regression.fitting import Structure

NONE = {"amplitude": (), "length_scale": (), "odds": ()}
WEAK = {"rows": 60, "size": 0.32}


@pytest.fixture(scope="module")
def weak():
    model = regressor(**WEAK)
    assert 0.75 < model.gate_.probability < 0.99
    return model


def test_the_fitted_setting_reproduces_the_fit(weak):
    fitted = trueup.sensitivity(weak).table.query("is_fitted")
    assert fitted.setting.tolist() == ["odds", "amplitude", "smoothness"]
    np.testing.assert_allclose(fitted.gate_probability, weak.gate_.probability, atol=1e-6)
    np.testing.assert_allclose(fitted.prediction_change, 0, atol=1e-6)


def test_each_row_is_what_a_refit_gives(weak):
    X, y, f0, _ = numbers(**WEAK)
    priors = [
        Prior(amplitude=0.05),
        Prior(amplitude=20),
        Prior(length_scales=(0.3,), smoothness=0.5),
        Prior(shape_weights=(0, 0, 1, 0), odds=0.2),
    ]

    def upper(model):
        return model.predict_interval(X, f0)[:, 1].sum()

    real = [ResidualRegressor(prior).fit(X, y, f0) for prior in priors]
    table = trueup.sensitivity(weak, **NONE, smoothness=(), priors=priors, quantity=upper).table
    assert np.ptp(table.gate_probability) > 0.2
    np.testing.assert_allclose(
        table.gate_probability, [m.gate_.probability for m in real], atol=1e-6
    )
    np.testing.assert_allclose(table.quantity, list(map(upper, real)), rtol=1e-6)


def test_the_loss_with_many_labels_is_the_predictors_on_new_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 20))
    y, f0 = 0.3 + np.sin(2 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.2, 1500), np.zeros(1500)
    model = ResidualRegressor().fit(X[:720], y[:720], f0[:720])

    def loss(refit):
        return np.mean((refit.predict(X, f0) - y)[720:] ** 2) / np.mean(y[720:] ** 2)

    priors = [Prior(), Prior(relevance_spread=0)]
    table = trueup.sensitivity(model, **NONE, smoothness=(), priors=priors, quantity=loss).table
    np.testing.assert_allclose(table.relative_loss, table.quantity, rtol=0.3)
    assert table.relative_loss[1] > 3 * table.relative_loss[0]
    assert table.prediction_change[0] == 0 < 0.5 < table.prediction_change[1]


def test_a_classifiers_quantity_is_that_of_a_refit():
    X, y, f0 = classes(300, 150)

    def cats(model):
        return model.predict_proba(X, f0)[:, 0].sum()

    skipped = NONE | {"amplitude": 0.2, "class_share": (), "class_strength": ()}
    found = trueup.sensitivity(ResidualClassifier().fit(X, y, f0), **skipped, quantity=cats)
    real = ResidualClassifier(prior=Prior(amplitude=0.2)).fit(X, y, f0)
    assert found.table.quantity.item() == pytest.approx(cats(real))
    assert found.table.gate_probability.item() == pytest.approx(real.gate_.probability)
    assert f"the quantity is at {cats(real):.4g}" in found.headline()


def test_a_hundred_amplitudes_take_one_fit(weak, monkeypatch):
    learn, calls = Structure.learn, []
    monkeypatch.setattr(Structure, "learn", lambda *given: calls.append(1) or learn(*given))
    found = trueup.sensitivity(
        weak, amplitude=np.geomspace(0.01, 100, 100), length_scale=(), smoothness=()
    )
    assert ((found.table.setting == "amplitude").sum(), len(calls)) == (100, 1)
    assert re.search(r"amplitude from 0.01 to 100, the gate shuts from 0.01 to", found.headline())


@pytest.mark.parametrize("size", [0.0, 0.32])
def test_the_stated_odds_tip_a_real_fit(size):
    X, y, f0, _ = numbers(60, size=size)
    model = ResidualRegressor().fit(X, y, f0)
    sentence = trueup.sensitivity(model).tipping_points[0]
    assert ("stays open" in sentence) == model.gate_.is_open == bool(size)
    left, right = map(float, re.search(r"([\d.]+):([\d.]+)\.$", sentence).groups())
    gates = [
        ResidualRegressor(Prior(odds=k * left / right)).fit(X, y, f0).gate_ for k in (0.9, 1.1)
    ]
    assert [gate.is_open for gate in gates] == [False, True]


@pytest.mark.parametrize("case", ["exact", "one label", "yes or no", "log", "basis"])
def test_unusual_regressors(case):
    X, y, f0, _ = numbers(60)
    y, f0, settings = {
        "exact": (f0, f0, {}),
        "one label": (np.where(X.index == 0, y, np.nan), f0, {}),
        "yes or no": (1.0 * (y > 0), np.full(60, 0.1), {}),
        "log": (np.exp(y), np.exp(f0), {"link": "log"}),
        "basis": (y, f0, {"prior": Prior(basis_size=30)}),
    }[case]
    model = ResidualRegressor(**settings).fit(X, y, f0)
    table = trueup.sensitivity(model).table
    assert table.notna().all(axis=None)
    assert (table.query("is_fitted").gate_open == model.gate_.is_open).all()
    assert np.isfinite(trueup.where_wrong(model).curves[["lower", "upper"]]).all(axis=None)


def test_class_prior_moves_the_risk_by_the_classes_error_rates():
    y = np.repeat([0, 1], 50)
    verdicts = np.where(np.arange(100) % 10 < np.where(y, 4, 1), 1 - y, y)
    f0 = 0.5 + (verdicts - 0.5) * np.random.default_rng(0).uniform(0.2, 0.8, 100)
    model = ResidualClassifier(class_prior=[0.8, 0.2]).fit(None, y, f0)
    table = trueup.sensitivity(model, **NONE, for_class=1, class_share=[0.2, 0.6]).table
    shares, strengths = (table[table.setting == s] for s in ("class_share", "class_strength"))
    np.testing.assert_allclose(shares.risk, [0.8 * 0.1 + 0.2 * 0.4, 0.4 * 0.1 + 0.6 * 0.4])
    assert shares.is_fitted.tolist() == [True, False]
    assert (strengths.risk_upper - strengths.risk_lower).is_monotonic_decreasing


def test_a_run_shows_the_accepted_share_and_the_lipschitz_constant():
    X, y, f0 = classes(1200, 500)
    run = trueup.run(pd.concat([X, f0], axis=1).assign(y=y), "y", list(f0), max_error=0.25)
    found = trueup.sensitivity(run, odds=[1e-30, 1], lipschitz=[1.5, 50])
    table = found.table.set_index(["setting", "value"])
    assert table.accepted_share["odds", 1] == run.guarantee.accepted_share > 0
    assert table.accepted_share["odds", 1e-30] != table.accepted_share["odds", 1]
    assert table.relative_loss["odds", 1e-30] == pytest.approx(1)
    assert table.relative_loss["odds", 1] < table.relative_loss["amplitude", 0.25] < 1
    sweep = run.model.lipschitz_sweep([1.5, 50])
    np.testing.assert_array_equal(table.accepted_share["lipschitz"], sweep.forced_share)
    estimate = 1 - run.estimates.get("accuracy").value
    assert table.risk["class_strength", 10] == pytest.approx(estimate, abs=0.02)
    assert len(found.tipping_points) == len(trueup.plot(found).axes) == 6


def test_the_default_diagnostics_import_no_sampler():
    script = """
import sys, trueup
from cases import classes, regressor
for model in (regressor(30), trueup.ResidualClassifier().fit(*classes(100, 30))):
    trueup.cross_checks(model)
    trueup.plot(trueup.sensitivity(model)), trueup.plot(trueup.where_wrong(model))
assert not {"jax", "numpyro", "arviz", "matplotlib.pyplot"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parent)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"amplitude": [1, -1]}, "amplitude must be numbers above 0"),
        ({"odds": "even"}, "odds must be numbers above 0"),
        ({"smoothness": 2}, "0.5, 1.5 or 2.5"),
        ({"lipschitz": 2}, "only to a SelectiveClassifier"),
        ({"class_share": [0.2]}, "only to a classifier"),
        ({"quantity": 3}, "must be a function"),
        ({"quantity": lambda model: [1, 2]}, "must return one number"),
        ({"priors": [1.0]}, "list of trueup.Prior"),
        (NONE | {"smoothness": ()}, "Every setting is skipped"),
    ],
)
def test_bad_settings_name_their_cause(weak, settings, message):
    with pytest.raises(InputError, match=message):
        trueup.sensitivity(weak, **settings)
