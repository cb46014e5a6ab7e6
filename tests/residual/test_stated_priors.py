"""Priors in the table's units: sizes, and terms on named columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.gaussian_process.kernels import Matern

import trueup
from trueup import InputError, Prior, ResidualClassifier, ResidualRegressor
from trueup.residual.regression.kernels import prior_kernels
from trueup.residual.regression.points import Pairs
from trueup.residual.regression.tuning import flattened, log_loss_and_gradient, with_weights
from trueup.terms import Effect, Linear, Periodic, Smooth
from trueup.workflow.beliefs import bounds_from, prior_from

TERMS = [
    Smooth(["lat", "lon"], length=0.5),
    Periodic("t", period=24),
    Effect("site"),
    Linear("wind"),
]
OFFSET = {"shape_weights": (1, 0, 0, 0)}


def stations(rows=600, labels=120):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "lat": rng.uniform(46, 48, rows),
            "lon": rng.uniform(7, 10, rows),
            "t": np.arange(rows) * 1.0,
            "site": rng.integers(6, size=rows),
            "wind": rng.gamma(2, 3, rows),
            "f0": rng.normal(15, 5, rows),
        }
    )
    truth = (
        X.f0 + np.sin(2 * X.lat + X.lon) + np.sin(2 * np.pi * X.t / 24) + X.site % 2 + X.wind / 10
    )
    return X, (truth + rng.normal(0, 0.3, rows)).where(X.index < labels), truth


@pytest.fixture(scope="module")
def stated():
    X, y, truth = stations()
    return (
        ResidualRegressor(Prior(size=2.0, noise=0.5, terms=TERMS), f0="f0").fit(X, y),
        X,
        y,
        truth,
    )


def test_true_terms_beat_the_default_and_a_cycle_goes_on_past_the_labels(stated):
    model, X, y, truth = stated
    errors = [np.std(m.predict(X) - truth) for m in (model, ResidualRegressor(f0="f0").fit(X, y))]
    assert errors[0] < min(0.3, errors[1] / 2)
    assert model.encoder_.roles["site"] == "category with 6 levels"


def test_terms_are_the_textbook_kernels_in_the_columns_own_units():
    X, y, _ = stations(40, 40)
    terms = [
        Smooth(["lat", "lon"], [0.5, 2], 2.5) * Periodic("t", 24, harmonics=2)
        + Effect("site") * Linear("wind")
    ]
    model = ResidualRegressor(Prior(terms=terms), f0="f0").fit(X, y)
    points = model.training_.points
    (kernel,), _ = prior_kernels(model.prior, points)
    angles, wind = 2 * np.pi * np.subtract.outer(X.t.values, X.t.values) / 24, stats.zscore(X.wind)
    cycle = (np.cos(angles) + np.cos(2 * angles) / 4) / 1.25
    expected = Matern([0.5, 2], nu=2.5)(X[["lat", "lon"]].to_numpy()) * cycle
    expected += 1 + np.equal.outer(X.site.values, X.site.values) * np.outer(wind, wind)
    assert_allclose(kernel(points, points), expected / 3, atol=1e-6)
    paths = kernel.paths(points, 4000, np.random.default_rng(0))(points[:6])
    assert_allclose(np.cov(paths), expected[:6, :6] / 3, atol=0.12)


def test_the_gradient_of_stated_terms_equals_differences(stated):
    kernel, known = stated[0].posterior_.process.kernel, stated[0].training_
    weights, points = flattened(kernel, 5), known.points
    direction = np.random.default_rng(0).normal(size=len(weights))

    def loss(step):
        moved = with_weights(kernel, 5, weights * np.exp(step * direction))
        return log_loss_and_gradient(
            moved, Pairs(points, points), known.targets, np.ones(120), True
        )

    assert loss(0)[1] @ direction == pytest.approx(
        (loss(1e-5)[0] - loss(-1e-5)[0]) / 2e-5, rel=1e-4
    )


@pytest.mark.parametrize(("size", "noise"), [(0.5, None), (0.5, 3.0), (None, 3.0)])
def test_an_offsets_posterior_equals_a_direct_integral(size, noise):
    y = np.random.default_rng(0).normal(2, 2, 12)
    model = ResidualRegressor(Prior(size=size, noise=noise, **OFFSET), None).fit(None, y, 0 * y)
    offset, scale = np.linspace(-4, 8, 1200)[:, None], np.geomspace(0.3, 40, 400)
    logs = stats.norm.logpdf(y[:, None, None], offset, scale).sum(axis=0)
    if noise:
        logs += stats.invgamma.logpdf(scale**2, 3, scale=2 * noise**2) + np.log(scale**2)
    if size:
        logs += stats.norm.logpdf(offset, 0, size)
    else:
        # A normal variable with a half-Cauchy scale has the horseshoe's density.
        half = (offset / scale) ** 2 / 2
        logs += np.log(special.hyperu(1, 1, half) / scale)
    chances = special.softmax(logs).sum(axis=1)
    mean = chances @ offset[:, 0]
    assert model.predict(None, [0.0])[0] == pytest.approx(mean, rel=0.01)
    exported = trueup.to_arviz(model).posterior.mean_correction
    assert float(exported.std()) == pytest.approx(
        np.sqrt(chances @ (offset[:, 0] - mean) ** 2), rel=0.05
    )


def test_prior_draws_have_the_stated_sizes(stated):
    prior = trueup.to_arviz(stated[0], draws=500).prior
    assert float(np.sqrt((prior.delta**2).mean())) == pytest.approx(2.0, rel=0.05)
    assert float(np.sqrt((prior.noise**2).mean())) == pytest.approx(0.5, rel=0.05)


@given(st.floats(1e-3, 1e3))
def test_other_units_give_the_same_model(factor):
    X, y, _ = stations(25, 25)

    def predictions(k):
        prior = Prior(size=2 * k, noise=0.5 * k, terms=[Smooth("lat", 0.5 * k)])
        return (
            ResidualRegressor(prior, None)
            .fit(k * X[["lat"]], k * y, k * X.f0)
            .predict(k * X[["lat"]], k * X.f0)
            / k
        )

    assert_allclose(predictions(factor), predictions(1.0), rtol=1e-4)


def test_durations_on_dates():
    X, y, truth = stations()
    X = X.assign(t=pd.Timestamp("2020") + pd.to_timedelta(X.t, "h"))
    terms = [TERMS[0], Periodic("t", "24h"), *TERMS[2:]]
    assert np.std(ResidualRegressor(Prior(terms=terms), f0="f0").fit(X, y).predict(X) - truth) < 0.3


def test_it_saves_and_prints_as_a_statement(stated, tmp_path):
    model, X, *_ = stated
    model.save(tmp_path / "model")
    loaded = trueup.load(tmp_path / "model")
    assert loaded.prior == model.prior
    assert_array_equal(loaded.sample(X[:5]), model.sample(X[:5]))
    for words in ("standard deviation of 2.", "lat and lon with length scale 0.5", "period 24"):
        assert words in str(loaded.prior)


def test_sensitivity_varies_what_was_stated_and_each_row_is_a_refit(stated):
    model, X, y, _ = stated
    result = trueup.sensitivity(
        model, smoothness=(), priors=[Prior()], quantity=lambda m: m.predict(X).sum()
    )
    table = result.table.set_index(["setting", "value"])
    assert {*result.table.setting} == {
        "odds",
        "size",
        "noise",
        "term_length",
        "without_term",
        "prior",
    }
    assert table.relative_loss["without_term", 2] > 2 * table.relative_loss["size", 2]
    longer = [Smooth(["lat", "lon"], 2.0), *TERMS[1:]]
    refits = {("term_length", 4): Prior(size=2.0, noise=0.5, terms=longer), ("prior", 0): Prior()}
    for row, prior in refits.items():
        refit = ResidualRegressor(prior, f0="f0", categorical=["site"]).fit(X, y)
        assert table.quantity[row] == pytest.approx(refit.predict(X).sum())


def test_the_command_lines_notation():
    written = [
        "Smooth([lat, lon], length=0.5) + Periodic('t', period=24)",
        "Effect(site)",
        "Linear(wind)",
    ]
    assert prior_from(2.0, None, written) == Prior(size=2.0, terms=TERMS)
    assert (bounds_from("0,none"), bounds_from("-1,1")) == ((0, None), (-1, 1))
    with pytest.raises(InputError, match="the terms are Smooth"):
        prior_from(None, None, ["print(1)"])


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: Prior(size=-1), "size must be a positive"),
        (lambda: Prior(size=1, amplitude=2), "Give one of them"),
        (lambda: Prior(terms=["lat"]), "must come from trueup.terms"),
        (lambda: Prior(terms=[Smooth("lat", length=0)]), "positive number or a duration"),
        (lambda: Prior(terms=[Smooth(["lat", "lon"], [1, 2, 3])]), "2 columns but 3 lengths"),
        (lambda: Prior(terms=[Smooth("height")]), "'height', which is not among"),
        (lambda: Prior(terms=[Smooth("name")]), "Smooth needs numbers or dates"),
        (lambda: Prior(terms=[Periodic("t", "24h")]), "does not hold dates"),
    ],
)
def test_bad_priors_name_their_cause(prior, message):
    X, y, _ = stations(30, 30)
    with pytest.raises(InputError, match=message):
        ResidualRegressor(prior(), f0="f0").fit(X.assign(name=["a", "b"] * 15), y)


def test_a_classifier_refuses_them():
    with pytest.raises(InputError, match="apply to numbers"):
        ResidualClassifier(prior=Prior(size=1.0)).fit(None, [0, 1] * 9, np.full(18, 0.5))
