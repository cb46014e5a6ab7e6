"""Predictions, intervals, quantiles and draws at new rows are views of one posterior."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.diagnostics.cases import numbers
from trueup import InputError, Prior, ResidualRegressor

DRAWS = 3000


def weather(rows, seed=0, size=1.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "wind": rng.normal(size=rows),
            "site": rng.choice(["north", "south", "east"], rows),
            "day": pd.Timestamp("2020")
            + pd.to_timedelta(np.sort(rng.integers(900, size=rows)), "D"),
            "f0": rng.gamma(4, 2, rows),
        }
    )
    missed = size * (1 + np.sin(2 * X.wind) + (X.site == "north"))
    return X, X.f0 + missed + np.exp(X.wind / 2) * (rng.gamma(3, 0.3, rows) - 0.9)


def case(name):
    """A fitted model, and new rows that are later in time and include a far one."""
    X, y = weather(800 if name == "many labels" else 140, size=0.0 if name == "shut" else 1.0)
    settings, structure = {}, {"time": "day"}
    match name:
        case "log":
            settings, y = {"link": "log"}, y.clip(lower=0.1)
        case "floor":
            y = (y - 7).clip(lower=0)
        case "basis":
            settings = {"prior": Prior(basis_size=40)}
        case "too few groups":
            structure = {"groups": np.arange(len(X)) % 4}
        case "engel":
            table = sm.datasets.engel.load_pandas().data.sample(frac=1, random_state=0)
            X, y, structure = table[["income"]].assign(f0=0.5 * table.income), table.foodexp, {}
    labels = y.where(np.arange(len(y)) < len(y) - 20)
    new = pd.concat([X[-20:], X[:10], X[:1].assign(f0=40 * X.f0.max())], ignore_index=True)
    return ResidualRegressor(f0="f0", **settings).fit(X, labels, **structure), new


@pytest.fixture(
    scope="module",
    params=["plain", "many labels", "log", "floor", "basis", "engel", "shut", "too few groups"],
)
def fitted(request):
    model, new = case(request.param)
    assert model.gate_.is_open == (request.param not in ("shut", "too few groups"))
    return model, new


def test_mean_draws_average_to_the_prediction_or_mix_by_the_gates_probability(fitted):
    model, new = fitted
    draws = model.sample(new, draws=DRAWS)
    assert draws.shape == (DRAWS, len(new))
    if model.gate_.is_open:
        error = 4.5 * draws.std(axis=0) / np.sqrt(DRAWS) + 1e-9
        near = ~model.is_outside(new)
        assert (np.abs(draws.mean(axis=0) - model.predict(new)) < error)[near].all()
    else:
        untouched = (draws == new.f0.to_numpy()).all(axis=1)
        assert untouched.mean() == pytest.approx(1 - model.gate_.probability, abs=1e-3)


def test_label_draws_quantiles_intervals_and_the_cdf_agree(fitted):
    model, new = fitted
    shares = np.array([0.05, 0.3, 0.7, 0.95])
    quantiles, draws = (
        model.predict_quantiles(new, q=shares),
        model.sample(new, None, DRAWS, "label"),
    )
    assert_allclose(quantiles[:, [0, -1]], model.predict_interval(new, level=0.9), rtol=1e-12)
    # Where labels pile up at zero, a quantile is any value between the two shares.
    below, at_most = (
        test(draws[..., None], quantiles).mean(0) for test in (np.less, np.less_equal)
    )
    error = 4.5 * np.sqrt(shares * (1 - shares) / DRAWS)
    assert ((below < shares + error) & (at_most > shares - error)).all()
    assert_allclose(model.predict_cdf(new, value=quantiles[:, 2]), at_most[:, 2], atol=error[2])
    assert (model.predict_cdf(new, value=draws.min() - 1e9) == 0).all()


def test_a_row_gets_the_same_mean_draws_in_any_batch(fitted):
    model, new = fitted
    whole = model.sample(new, draws=40, random_state=3)
    part = model.sample(new.iloc[[25, 2]], draws=40, random_state=3)
    assert_allclose(part, whole[:, [25, 2]], rtol=1e-5)
    assert not np.array_equal(whole, model.sample(new, draws=40, random_state=4))


@pytest.fixture(scope="module")
def simple():
    X, y, f0, _ = numbers(100)
    return ResidualRegressor().fit(X, y, f0), X, f0


def test_copies_of_a_row_share_their_mean_but_not_their_noise(simple):
    model, X, f0 = simple
    means, labels = (model.sample(X.iloc[[0, 0]], f0[[0, 0]], DRAWS, k) for k in ("mean", "label"))
    assert_allclose(means[:, 0], means[:, 1])
    assert abs(np.corrcoef((labels - means).T)[0, 1]) < 0.07
    assert np.cov(labels.T)[0, 1] == pytest.approx(means[:, 0].var(), rel=0.4)


def test_bands_for_a_total_cover_where_independent_rows_would_not():
    covered = np.zeros(3)
    for seed in range(40):
        X, y, f0, missed = numbers(660, seed, noise=0.6)
        model = ResidualRegressor().fit(X[:60], y[:60], f0[:60])
        means, labels = (model.sample(X[60:], f0[60:], 128, kind) for kind in ("mean", "label"))
        apart = np.random.default_rng(0).permuted(labels, axis=0)
        for index, (draws, truth) in enumerate([(means, f0 + missed), (labels, y), (apart, y)]):
            low, high = np.quantile(draws.sum(axis=1), [0.05, 0.95])
            covered[index] += low < truth[60:].sum() < high
    assert covered[:2].min() >= 32
    assert covered[2] <= 24


def test_stopping_at_zero_does_not_lift_the_total_of_label_draws():
    rng = np.random.default_rng(0)
    f0 = rng.gamma(1, 5, 400)
    y = np.maximum(f0 - 3 + rng.normal(0, 4, 400), 0)
    draws = ResidualRegressor().fit(None, y, f0).sample(None, f0, 300, "label")
    assert draws.min() == 0
    assert draws.mean() == pytest.approx(y.mean(), rel=0.03)


@given(st.lists(st.floats(1e-4, 1 - 1e-4), min_size=1, max_size=6))
def test_the_cdf_inverts_the_quantiles(simple, shares):
    model, X, f0 = simple
    quantiles = model.predict_quantiles(X[:1], f0[:1], np.sort(shares))[0]
    assert (np.diff(quantiles) >= 0).all()
    found = model.predict_cdf(X.iloc[[0] * len(shares)], f0[[0] * len(shares)], quantiles)
    assert_allclose(found, np.sort(shares), atol=0.011)


def test_shapes_gaps_and_a_series_of_values(simple):
    model, X, f0 = simple
    gappy = np.where(np.arange(100) == 3, np.nan, f0)
    assert model.predict_quantiles(X, f0, 0.5).shape == (100,)
    for found in (model.sample(X, gappy, 2)[1], model.predict_cdf(X, gappy)):
        assert np.flatnonzero(np.isnan(found)).tolist() == [3]
    assert_array_equal(
        model.predict_cdf(X, f0, X.load[::-1]), model.predict_cdf(X, f0, X.load.values)
    )


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("sample", {"kind": "median"}, "kind must be one of"),
        ("sample", {"draws": 0}, "draws must be a whole number"),
        ("sample", {"random_state": "one"}, "random_state must be"),
        ("predict_quantiles", {"q": [10, 90]}, "strictly between 0 and 1"),
        ("predict_quantiles", {"q": "median"}, "q must be a number"),
        ("predict_cdf", {"value": [1, 2]}, "one for each row"),
    ],
)
def test_bad_arguments_name_their_cause(simple, method, settings, message):
    model, X, f0 = simple
    with pytest.raises(InputError, match=message):
        getattr(model, method)(X, f0, **settings)
