"""The regressor as users meet it, with the inputs that break tools of this kind."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from analysis.null_cases import null_case
from trueup import InputError, Prior, ResidualRegressor
from trueup.errors import NumericalError
from trueup.residual.regression import evidence


def biased(rows=120, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    f0 = 2 * X[:, 0]
    return X, f0 + 1 + np.sin(2 * X[:, 1]) + rng.normal(0, noise, rows), f0


def table(rows=400, labels=150, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "site": rng.choice(["north", "south", "east"], rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1200, size=rows), "D"),
            "wind": np.where(rng.random(rows) < 0.1, np.nan, rng.gamma(2, size=rows)),
            "load": rng.normal(size=rows),
            "forecast": rng.normal(20, 5, rows),
        }
    )
    season = np.sin(2 * np.pi * X.day.dt.day_of_year / 365)
    truth = X.forecast + 2 * (X.site == "north") + season + 0.5 * X.wind.fillna(2)
    y = (truth + rng.normal(0, 0.3, rows)).where(X.index < labels)
    return X, y, truth


def zero(X):
    return np.zeros(len(np.asarray(X)))


class Zero:
    """`zero` without an address in its repr, which parallel workers must agree on."""

    __call__ = staticmethod(zero)

    def __repr__(self):
        return "zero"


REPEATS = {"check_sample_weight_equivalence_on_dense_data": "a repeated row counts once, as a copy"}


@parametrize_with_checks([ResidualRegressor(f0=Zero())], expected_failed_checks=lambda _: REPEATS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_learns_categories_seasons_and_numbers_with_gaps():
    X, y, truth = table()
    model = ResidualRegressor(f0="forecast").fit(X, y)
    assert np.std((model.predict(X) - truth)[y.isna()]) < 0.25


def test_shut_gate_returns_f0_bit_for_bit():
    X, _, f0 = biased()
    model = ResidualRegressor().fit(X, f0 + np.random.default_rng(1).normal(size=120), f0=f0)
    assert not model.gate_.is_open
    assert model.predict(X, f0=f0).tobytes() == f0.tobytes()


def test_every_form_of_f0_gives_one_answer():
    X, y, _ = table()
    covariates, forecast = X.drop(columns="forecast"), X.forecast
    expected = ResidualRegressor().fit(covariates, y, f0=forecast).predict(covariates, f0=forecast)
    by_column = ResidualRegressor(f0="forecast").fit(X, y).predict(X)
    by_call = ResidualRegressor(f0=lambda rows: forecast[rows.index]).fit(covariates, y)
    np.testing.assert_allclose(by_column, expected)
    np.testing.assert_allclose(by_call.predict(covariates), expected)
    with pytest.raises(InputError, match="one or the other"):
        ResidualRegressor(f0="forecast").fit(X, y, f0=forecast)


def test_clone_keeps_a_fitted_black_box_through_cross_validation():
    X, y, f0 = biased()
    black_box = LinearRegression().fit(X, f0)
    model = ResidualRegressor(f0=black_box)
    assert clone(model).f0 is black_box
    assert cross_val_score(model, X, y, cv=3).mean() > black_box.score(X, y) + 0.15


def test_pipeline_that_passes_f0_through():
    X, y, truth = table(labels=400)
    scale = ColumnTransformer(
        [("scale", StandardScaler(), ["load"])],
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    pipeline = make_pipeline(scale, ResidualRegressor(f0="forecast")).fit(X, y)
    assert np.std(pipeline.predict(X) - truth) < 0.25


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_dense_low_precision_points(dtype):
    x = np.linspace(0, 1, 200)[:, None]
    y = np.sin(6 * x[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 200)
    exact = ResidualRegressor(f0=zero).fit(x, y).predict(x)
    rough = ResidualRegressor(f0=zero).fit(x.astype(dtype), y.astype(dtype))
    np.testing.assert_allclose(rough.predict(x.astype(dtype)), exact, atol=0.01)


def test_fitting_changes_no_global_setting():
    script = """
import warnings, jax, matplotlib, numpy as np, pandas, scipy.optimize, sklearn.metrics
state = lambda: (dict(jax.config.values), list(warnings.filters), dict.copy(matplotlib.rcParams))
before = state()
import trueup
x = np.linspace(0, 1, 30)
trueup.ResidualRegressor().fit(x[:, None], x**2, f0=x).predict_interval(x[:, None], f0=x)
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("noise", [0.3, 1e-9])
def test_copies_count_once(noise):
    X, y, f0 = biased(60, noise=noise)
    once = ResidualRegressor().fit(X, y, f0=f0)
    twice = ResidualRegressor().fit(np.tile(X, (2, 1)), np.tile(y, 2), f0=np.tile(f0, 2))
    assert twice.gate_.units == 60
    assert twice.gate_.probability == pytest.approx(once.gate_.probability)
    np.testing.assert_allclose(twice.predict(X, f0=f0), once.predict(X, f0=f0), atol=0.02)
    assert np.isfinite(twice.predict_interval(X, f0=f0)).all()


def test_whole_number_ratings_are_not_copies():
    rng = np.random.default_rng(0)
    f0 = rng.integers(2, 6, 200)
    model = ResidualRegressor().fit(None, f0 - rng.choice([0, 0, 1], 200), f0=f0)
    assert model.gate_.units == 200
    assert np.mean(model.predict(None, f0=f0) - f0) == pytest.approx(-1 / 3, abs=0.08)


def test_two_groups_are_too_few_units():
    X, y, f0 = biased()
    gate = ResidualRegressor().fit(X, y + 50, f0=f0, groups=np.arange(120) % 2).gate_
    assert not gate.is_open
    assert "too few independent units" in repr(gate)


def test_without_a_gate_even_two_groups_are_corrected():
    X, y, f0 = biased()
    shut, off = (
        ResidualRegressor(threshold=threshold).fit(X, y + 9, f0=f0, groups=np.arange(120) % 2)
        for threshold in (0.75, None)
    )
    assert "threshold=None corrects it" in repr(shut.gate_)
    assert abs(np.mean(off.predict(X, f0=f0) - y) - 9) < 0.5


def test_evidence_at_its_cap_reads_at_least_and_does_not_shrink_the_correction():
    X, y, f0 = biased()
    model = ResidualRegressor().fit(X, y + 50, f0=f0, groups=np.arange(120) % 6)
    assert np.log(0.9 * 32) < model.gate_.log_bayes_factor < np.log(32)
    assert "at least 96" in repr(model.gate_)
    assert abs(np.mean(model.predict(X, f0=f0) - y) - 50) < 0.1


@pytest.mark.parametrize("kind", ["log-normal", "Poisson", "grouped", "autocorrelated"])
def test_neither_the_seed_nor_the_order_of_the_rows_moves_the_gate(kind):
    case, found = null_case(kind, 44, 1), []
    for seed in range(3):
        rows = np.random.default_rng(seed).permutation(44)
        structure = {name: values[rows] for name, values in case.structure.items()}
        model = ResidualRegressor(random_state=seed)
        found.append(model.fit(case.X[rows], case.y[rows], case.f0[rows] + 0.3, **structure).gate_)
    assert 0.02 < found[0].probability < 0.98
    assert np.ptp([gate.probability for gate in found]) < 1e-4


@pytest.mark.parametrize("case", ["exact", "one label", "constant column", "constant f0", "offset"])
def test_degenerate_tables(case):
    X, y, f0 = biased(40)
    match case:
        case "exact":
            y = f0
        case "one label":
            y[1:] = np.nan
        case "constant column":
            X[:, 2] = 7.0
        case "constant f0":
            f0 = np.full(40, 3.0)
        case "offset":
            y = f0 + 2
    model = ResidualRegressor().fit(X, y, f0=f0)
    assert np.isfinite(model.predict_interval(X, f0=f0)).all()
    assert model.gate_.is_open == (case not in ("exact", "one label"))
    assert np.nanmean((model.predict(X, f0=f0) - y) ** 2) <= np.nanmean((f0 - y) ** 2)


@given(st.floats(-8, 8), st.floats(-8, 8), st.floats(-100, 100))
def test_units_do_not_matter(x_power, y_power, shift):
    X, y, f0 = biased(40)
    expected = ResidualRegressor().fit(X, y, f0=f0)
    stretched, scale = X * [10**x_power, 1e6, 1e7] + [0, 0, 1.7e9], 10**y_power
    model = ResidualRegressor().fit(stretched, (y + shift) * scale, f0=(f0 + shift) * scale)
    assert model.gate_.probability == pytest.approx(expected.gate_.probability, abs=1e-4)
    found = model.predict(stretched, f0=(f0 + shift) * scale) / scale - shift
    np.testing.assert_allclose(found, expected.predict(X, f0=f0), atol=1e-4)


@pytest.mark.parametrize("size", [30 * 0.3, -30 * 2.0, 1e12])
def test_one_wild_label_does_not_bend_the_correction(size):
    X, y, f0 = biased()
    clean = ResidualRegressor().fit(X, y, f0=f0)
    y[17] += size
    model = ResidualRegressor().fit(X, y, f0=f0)
    assert model.wild_rows_.tolist() == [17]
    assert np.abs(model.predict(X, f0=f0) - clean.predict(X, f0=f0)).max() < 0.15
    widths = [np.diff(m.predict_interval(X, f0=f0)).mean() for m in (model, clean)]
    assert widths[0] < 1.15 * widths[1]


def test_a_row_gets_the_same_answer_alone():
    X, y, _ = table()
    model = ResidualRegressor(f0="forecast").fit(X, y, time="day")
    for row in (0, int(np.argmax(X.wind.isna()))):
        alone = X.iloc[[row]]
        np.testing.assert_allclose(model.predict(alone), model.predict(X)[[row]], rtol=1e-12)
        np.testing.assert_allclose(model.predict_interval(alone), model.predict_interval(X)[[row]])


def test_far_row_is_bounded_wider_and_flagged():
    X, y, f0 = biased()
    model = ResidualRegressor().fit(X, y, f0=f0)
    new, new_f0 = np.array([[0, 0, 0], [0, 1e9, 0]]), np.zeros(2)
    assert abs(model.predict(new, f0=new_f0)[1]) < 2 * np.abs(y - f0).max()
    near, far = np.diff(model.predict_interval(new, f0=new_f0))
    assert far > 2 * near
    assert model.is_outside(new, f0=new_f0).tolist() == [False, True]


def test_intervals_for_many_rows_use_little_memory():
    X, y, f0 = biased(200_000)
    model = ResidualRegressor().fit(X[:50], y[:50], f0=f0[:50])
    tracemalloc.start()
    bounds = model.predict_interval(X, f0=f0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(bounds).all()
    assert peak < 60e6


def test_refits_at_new_sizes_keep_nothing():
    X, y, f0 = biased(60)
    tracemalloc.start()
    held = []
    for rows in range(20, 61, 4):
        ResidualRegressor().fit(X[:rows], y[:rows], f0=f0[:rows])
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[0] < 1e6


def test_numerical_failure_is_an_error(monkeypatch):
    real = evidence.log_bayes_factors

    def fails_on_resamples(spectrum, ratios, residuals):
        return real(spectrum, ratios, residuals) * (np.nan if residuals.shape[1] > 1 else 1)

    monkeypatch.setattr(evidence, "log_bayes_factors", fails_on_resamples)
    with pytest.raises(NumericalError, match="evidence"):
        ResidualRegressor().fit(*biased())


def test_rows_and_columns_are_matched_by_name():
    X, y, _ = table()
    expected = ResidualRegressor(f0="forecast").fit(X, y).predict(X)
    model = ResidualRegressor(f0="forecast").fit(X, y.sample(frac=1, random_state=0))
    np.testing.assert_allclose(model.predict(X[X.columns[::-1]]), expected)
    with pytest.raises(InputError, match="different indexes"):
        model.fit(X, y.set_axis(y.index + 1))


def test_unseen_category_gets_the_pooled_effect_and_a_wider_interval():
    X, y, _ = table()
    model = ResidualRegressor(f0="forecast").fit(X, y)
    rows = X.iloc[[0, 0, 0]].assign(site=["south", "west", " NORTH"])
    south, west, north = model.predict(rows)
    assert south < west < north
    assert np.diff(model.predict_interval(rows)).argmax() == 1


def test_rows_without_f0_stay_empty():
    X, y, f0 = biased()
    f0[:12] = np.nan
    model = ResidualRegressor().fit(X, y, f0=f0)
    assert model.gate_.units == 108
    np.testing.assert_array_equal(np.isnan(model.predict(X, f0=f0)), np.isnan(f0))
    np.testing.assert_array_equal(np.isnan(model.predict_interval(X, f0=f0)[:, 0]), np.isnan(f0))


def test_leaks_ids_and_free_text_are_left_out_and_named():
    X, y, _ = table()
    extras = {"later": y + 1, "row_id": X.index + 100, "note": [f"remark {i}" for i in X.index]}
    model = ResidualRegressor(f0="forecast").fit(X.assign(**extras), y)
    assert all(model.encoder_.roles[name].startswith("left out") for name in extras)
    plain = ResidualRegressor(f0="forecast").fit(X, y)
    np.testing.assert_allclose(model.predict(X), plain.predict(X))
    with pytest.raises(InputError, match="'load' is empty in every new row"):
        model.predict(X.assign(load=np.nan))


def test_rain_is_never_negative():
    rng = np.random.default_rng(0)
    f0 = rng.gamma(1, 5, 300)
    model = ResidualRegressor().fit(None, np.maximum(f0 - 4 + rng.normal(size=300), 0), f0=f0)
    assert model.gate_.is_open
    assert model.predict(None, f0=f0).min() >= 0
    assert model.predict_interval(None, f0=f0).min() == 0


def test_prior_odds_move_the_gate():
    X, y, f0 = biased()
    log_factor = ResidualRegressor().fit(X, y, f0=f0).gate_.log_bayes_factor
    gates = [
        ResidualRegressor(Prior(odds=k / np.exp(log_factor))).fit(X, y, f0).gate_ for k in (2, 4)
    ]
    assert log_factor > np.log(1e6)
    assert [gate.is_open for gate in gates] == [False, True]


@pytest.mark.parametrize("weights", [(1, 0, 0, 0), (0, 0, 0, 1)])
def test_prior_shapes_limit_the_correction(weights):
    X, y, f0 = biased()
    correction = ResidualRegressor(Prior(shape_weights=weights)).fit(X, y, f0).predict(X, f0) - f0
    assert (np.ptp(correction) < 1e-9) == (weights[0] == 1)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda X, y, f0: Prior(amplitude=0), "amplitude must be a positive"),
        (lambda X, y, f0: Prior(smoothness=2), "0.5, 1.5 or 2.5"),
        (lambda X, y, f0: ResidualRegressor(threshold=75).fit(X, y, f0), "threshold"),
        (lambda X, y, f0: ResidualRegressor().fit(X, y), "f0 is missing"),
        (lambda X, y, f0: ResidualRegressor().fit(X, y * np.nan, f0), "No row has a label"),
        (lambda X, y, f0: ResidualRegressor().fit(X, y[:5], f0), "y has 5 rows"),
        (lambda X, y, f0: ResidualRegressor().fit(X, y * np.inf, f0), "infinite"),
        (lambda X, y, f0: ResidualRegressor().fit(X, y, f0).predict_interval(X, f0, 90), "level"),
        (lambda *_: ResidualRegressor().fit(None, *np.ones((2, 1_000_001))), "the limit is"),
    ],
)
def test_bad_input_names_its_cause(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt(*biased(20))
