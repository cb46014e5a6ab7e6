"""Outcomes stay possible: counts, shares, ratings, amounts, limits, angles and ensembles."""

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit

import trueup
from trueup import InputError, Prior, ResidualRegressor
from trueup.residual.outcome import read_outcome
from trueup.residual.regression.tuning import held_out_errors

ROWS, LABELS = 700, 200
RANGES = {
    "count": (0, np.inf),
    "amount": (0, np.inf),
    "binomial": (0, 1),
    "yes/no": (0, 1),
    "ordinal": (1, 5),
    "humidity": (-np.inf, 100),
    "share": (0, 1),
}


def outcome(kind, seed=0, size=1.0, rows=ROWS):
    """A table with f0, and its labels. At ``size`` zero, f0 is the mean of the first four."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    a, r = X.a.to_numpy(), size * (0.5 + 0.5 * np.sin(2 * X.b.to_numpy()))
    noise, mean = rng.normal(size=rows), np.exp(1 + a + r)
    X["f0"] = expit(a)
    match kind:
        case "count":
            X["f0"], y = np.exp(1 + a), rng.poisson(mean * rng.gamma(8, 1 / 8, rows))
        case "amount":
            X["f0"], y = np.exp(1 + a), rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))
        case "binomial":
            X["n"] = rng.integers(2, 30, rows)
            y = rng.binomial(X.n, expit(a + r)) / X.n
        case "yes/no":
            y = rng.binomial(1, expit(a + 3 * r))
        case "ordinal":
            X["f0"], y = np.rint(3.5 + a).clip(1, 5), np.rint(3.5 + a + r + 0.6 * noise).clip(1, 5)
        case "humidity":
            X["f0"], y = 85 + 9 * a, (85 + 9 * a + 10 * r + 4 * noise).clip(max=100)
        case "share":
            X["f0"], y = expit(2 * a), expit(2 * a + 2 * r + noise)
    return X, np.asarray(y, float)


def fit(X, y, labels=LABELS, arguments=None, **settings):
    arguments = arguments or ({"trials": "n"} if "n" in X else {})
    hidden = np.where(np.arange(len(y)) < labels, y, np.nan)
    return ResidualRegressor(f0="f0", **settings).fit(X, hidden, **arguments)


@pytest.fixture(scope="module", params=RANGES)
def fitted(request):
    X, y = outcome(request.param)
    return request.param, fit(X, y), X[LABELS:], y[LABELS:]


def test_by_default_nothing_leaves_the_range_and_the_correction_helps(fitted):
    kind, model, X, y = fitted
    usual = {"yes/no": "binomial", "humidity": "normal", "share": "normal"}
    assert (model.outcome_.noise, model.outcome_.bounds) == (usual.get(kind, kind), RANGES[kind])
    found, (low, high) = model.predict_frame(X), RANGES[kind]
    draws = [model.sample(X, draws=50, kind=each) for each in ("mean", "label")]
    for values in (found.iloc[:, :3].to_numpy(), *draws):
        assert low <= values.min() <= values.max() <= high
    assert np.mean((found.prediction - y) ** 2) < 0.9 * np.mean((X.f0 - y) ** 2)
    assert np.mean((found.lower <= y) & (y <= found.upper)) > 0.85
    if kind in ("count", "ordinal", "yes/no"):
        assert not (draws[1] % 1).any()


def test_draws_quantiles_and_the_cdf_are_one_distribution(fitted):
    _, model, X, _ = fitted
    X, shares = X[:12], np.array([0.1, 0.5, 0.9])
    means, draws = (model.sample(X, draws=3000, kind=each) for each in ("mean", "label"))
    assert (np.abs(means.mean(0) - model.predict(X)) <= 4.5 * means.std(0) / 3000**0.5 + 1e-9).all()
    quantiles = model.predict_quantiles(X, q=shares)
    below, at_most = (
        test(draws[..., None], quantiles).mean(0) for test in (np.less, np.less_equal)
    )
    assert ((below < shares + 0.04) & (at_most > shares - 0.04)).all()
    assert_allclose(model.predict_cdf(X, value=quantiles[:, 1]), at_most[:, 1], atol=0.04)


def test_every_diagnostic_works_after_saving(fitted, tmp_path):
    kind, model, X, _ = fitted
    model.save(tmp_path / "model")
    loaded = trueup.load(tmp_path / "model")
    assert loaded.predict_frame(X).equals(model.predict_frame(X))
    trees = [trueup.to_arviz(loaded, 30, corrected=each) for each in (True, False)]
    ours, alone = (float(tree.log_likelihood.y.mean()) for tree in trees)
    assert ours > alone
    for group in ("prior_predictive", "posterior_predictive"):
        assert (
            RANGES[kind][0] <= trees[0][group].y.min() <= trees[0][group].y.max() <= RANGES[kind][1]
        )
    assert "b" in trueup.where_wrong(loaded).ranking.covariate[:2].tolist()


def test_a_row_of_sensitivity_is_a_refit_and_loo_is_the_held_out_density():
    X, y = outcome("count")
    model, other = fit(X, y, 80, noise="count"), Prior(size=0.3)
    refit = fit(X, y, 80, noise="count", prior=other)
    skipped = dict.fromkeys(["amplitude", "length_scale", "smoothness", "odds"], ())
    row = trueup.sensitivity(model, size=0.3, quantity=lambda m: m.predict(X).sum(), **skipped)
    assert row.table.quantity[0] == pytest.approx(refit.predict(X).sum())
    assert refit.predict(X).sum() < 0.95 * model.predict(X).sum()
    chances = [model.predict_cdf(X[80:], value=y[80:] - step) for step in (0, 1)]
    loo = az.loo(trueup.to_arviz(model, 100))
    assert loo.elpd / 80 == pytest.approx(
        np.log(chances[0] - chances[1]).mean(), abs=3 * loo.se / 80
    )


def test_a_linear_prior_on_many_counts_gives_the_glm():
    visits = sm.datasets.randhie.load_pandas().data.sample(1500, random_state=0)
    X, y = visits[["lncoins", "disea", "physlm"]], visits.mdvis
    prior = Prior(terms=[trueup.terms.Linear(list(X))])
    model = ResidualRegressor(prior).fit(X, y, np.full(len(y), 2.0))
    oracle = sm.NegativeBinomial(y, sm.add_constant(X)).fit(disp=False)
    assert str(model.outcome_) == "counts from 0"
    assert model.likelihood_.named()["dispersion"] == pytest.approx(oracle.params["alpha"], rel=0.1)
    assert np.mean(np.abs(model.predict(X, np.full(len(y), 2.0)) / oracle.predict() - 1)) < 0.05


@pytest.mark.parametrize("kind", ["count", "amount", "binomial"])
def test_a_right_f0_is_left_alone_bit_for_bit(kind):
    tables = [outcome(kind, seed, size=0, rows=40) for seed in range(15)]
    models = [fit(X, y, noise=kind) for X, y in tables]
    assert sum(model.gate_.is_open for model in models) <= 3
    X, model = next((X, m) for (X, _), m in zip(tables, models, strict=True) if not m.gate_.is_open)
    assert_array_equal(model.predict(X), X.f0)
    assert model.sample(X, draws=2000, kind="label").mean() == pytest.approx(X.f0.mean(), rel=0.05)


@pytest.mark.parametrize("digits", [0, 1])
@pytest.mark.parametrize("labels", [30, 200])
def test_a_series_that_has_not_yet_crossed_a_value_is_not_bounded_by_it(digits, labels):
    bounded = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        f0 = rng.uniform(8, 30, labels)
        y = np.round(f0 + 1 + rng.normal(0, 2, labels), digits)
        bounded += np.isfinite(read_outcome(y, f0, f0, "auto", None, None).bounds).any()
    assert bounded <= 3


def test_labels_with_next_to_no_noise_beside_a_singular_kernel_are_solved():
    errors, _ = held_out_errors(np.full((30, 30), 3e10), np.ones(30), np.full(30, 1e-4))
    assert_allclose(errors, 0, atol=1e-3)


@given(
    st.sampled_from([*RANGES]), st.integers(2, 25), st.integers(0, 99), st.sampled_from([-4, 0, 4])
)
def test_the_default_refuses_no_table_and_keeps_to_the_range_that_it_read(kind, labels, seed, size):
    X, y = outcome(kind, seed, size, rows=40)
    model = fit(X, y, labels, threshold=None)
    found, (low, high) = model.predict_frame(X).iloc[:, :3], model.outcome_.bounds
    assert low <= y[:labels].min() <= y[:labels].max() <= high
    assert found.ge(np.minimum(low, X.f0), axis=0).all(axis=None)
    assert found.le(np.maximum(high, X.f0), axis=0).all(axis=None)
    assert (found.lower <= found.upper).all()


def test_a_floor_that_is_only_likely_gives_way_to_an_f0_below_it():
    rng = np.random.default_rng(0)
    f0 = np.exp(rng.uniform(2.5, 6.5, 100))
    model = ResidualRegressor().fit(None, rng.poisson(1.3 * f0 * rng.gamma(30, 1 / 30, 100)), f0)
    assert (model.outcome_.noise, model.outcome_.is_firm) == ("count", False)
    assert -40 <= model.predict(None, [-40.0])[0] < -20


def test_declared_bounds_hold_where_f0_is_beyond_them_and_none_can_be_declared():
    X, y = outcome("share")
    far = X[:2].assign(f0=[-0.5, 1.5])
    assert_array_equal(fit(X, y, bounds=(0, 1)).predict(far).round(1), [0, 1])
    assert fit(X, y, bounds=(None, None)).predict_interval(X).max() > 1


def test_trials_set_the_width_of_new_rows_intervals():
    X, y = outcome("binomial")
    model = fit(X, y)
    few, many = (np.diff(model.predict_interval(X[:20], trials=n)).mean() for n in (4, 400))
    assert few > 2 * many
    assert_array_equal(
        model.predict_interval(X[:20].assign(n=4)), model.predict_interval(X[:20], trials=4)
    )
    assert many < np.diff(model.predict_interval(X[:20].drop(columns="n"))).mean() < few


def wind(bias, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"f0": rng.uniform(0, 360, ROWS), "speed": rng.gamma(3, size=ROWS)})
    return X, (X.f0.to_numpy() + bias + rng.normal(0, 12, ROWS)) % 360


def turn(angles):
    return (angles + 180) % 360 - 180


@pytest.mark.parametrize("bias", [0, 20, 175])
def test_angles_are_refused_without_their_period_and_corrected_with_it(bias):
    X, y = wind(bias)
    if bias < 90:
        with pytest.raises(InputError, match="period= as 360"):
            fit(X, y)
    model = fit(X, y, period=360)
    found, draws = model.predict_frame(X), model.sample(X[:40], draws=2000, kind="label")
    assert np.sqrt(np.mean(turn(found.prediction - y) ** 2)) < 13
    assert 0.85 < np.mean((y - found.lower) % 360 <= (found.upper - found.lower) % 360) < 0.95
    assert 0 <= min(draws.min(), found.lower.min()) <= max(draws.max(), found.upper.max()) < 360
    assert_allclose(model.predict_cdf(X[:40], value=15.0), np.mean(draws <= 15, axis=0), atol=0.05)
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize(("side", "noise"), [(-1, "auto"), (1, "student")])
def test_readings_at_a_detection_limit_do_not_bias_the_correction(side, noise):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"f0": rng.normal(size=ROWS)})
    y = X.f0.to_numpy() + 0.4 + rng.normal(0, 0.5, ROWS)
    is_cut = side * (y - 0.4) > 0.2
    read = np.where(is_cut, 0.4 + 0.2 * side, y)
    model = fit(X, read, 300, {"censored": side * is_cut}, noise=noise)
    found = model.predict_frame(X)
    f0, seen, cut = X.f0.to_numpy()[:300], read[:300], is_cut[:300]

    def tobit(p):
        law = stats.norm(p[0] + p[1] * f0, np.exp(p[2]))
        return -np.where(cut, (law.logcdf if side < 0 else law.logsf)(seen), law.logpdf(seen)).sum()

    offset, slope, _ = optimize.minimize(tobit, [0, 1, 0]).x
    oracle = np.mean(offset + slope * X.f0)
    assert found.prediction.mean() == pytest.approx(oracle, abs=0.05)
    assert abs(fit(X, read, 300).predict(X).mean() - oracle) > 0.2
    assert 0.85 < np.mean((found.lower <= y) & (y <= found.upper)) < 0.95


def detected(kind, seed):
    """A model of readings whose lowest 40% are at a limit, its table, and the labels' means."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"f0": rng.normal(1, 1.5, ROWS)})
    if kind == "normal":
        y = rng.normal(mean := X.f0 + 0.4, 1.0)
    else:
        X["f0"] = np.exp(X.f0 / 2)
        y = (mean := 2 * X.f0**1.3) * rng.gamma(6, 1 / 6, ROWS)
        y = rng.poisson(y) if kind == "count" else y
    limit = np.quantile(y, 0.4, method="lower")
    return fit(X, np.maximum(y, limit), 400, {"censored": -1 * (y <= limit)}), X, mean


@pytest.mark.parametrize("kind", ["amount", "count", "normal"])
def test_the_kind_is_read_through_a_detection_limit(kind):
    model, X, mean = detected(kind, seed=0)
    low = mean < mean.quantile(0.2)
    assert model.outcome_.noise == kind
    assert model.outcome_.bounds == (-np.inf if kind == "normal" else 0, np.inf)
    assert abs(np.mean((model.predict(X) - mean)[low])) < 0.4


def test_an_upper_limit_of_detection_hides_neither_the_kind_nor_the_floor():
    X, y = outcome("amount")
    top = np.quantile(y, 0.8)
    found = read_outcome(np.minimum(y, top), X.f0, X.f0, "auto", None, None, 1.0 * (y > top))
    assert str(found) == "amounts from 0"


def test_censoring_alone_does_not_open_the_gate():
    opened = 0
    for seed in range(15):
        rng = np.random.default_rng(seed)
        f0 = rng.normal(size=60)
        y = f0 + rng.normal(0, 0.5, 60)
        opened += ResidualRegressor().fit(None, y.clip(0), f0, censored=-1 * (y < 0)).gate_.is_open
    assert opened <= 3


def test_a_run_neither_scores_nor_averages_labels_of_zero_weight():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"f0": rng.normal(size=60), "weight": np.arange(60) % 4 > 0})
    table = table.assign(weight=1.0 * table.weight, y=table.f0 + rng.normal(size=60))
    table.loc[table.weight == 0, "y"] += 100
    result = trueup.run(table, "y", "f0", sample_weight="weight")
    assert_array_equal(result.comparison.rows, np.flatnonzero(table.weight))
    assert_array_equal(result.predictions.trueup_in_sample, table.weight > 0)
    assert abs(next(each.value for each in result.estimates if each.metric == "mean")) < 1


def test_weights_are_precisions_and_zero_leaves_a_label_out():
    rng = np.random.default_rng(0)
    X, weights = pd.DataFrame({"f0": rng.normal(size=120)}), rng.choice([0.01, 1.0], 120)
    y = X.f0.to_numpy() + 1 + rng.normal(0, 0.1 / np.sqrt(weights))
    offset = Prior(shape_weights=(1, 0, 0, 0))
    model = fit(X, y, 120, {"sample_weight": weights}, prior=offset)
    assert_allclose(model.predict(X) - X.f0, np.average(y - X.f0, weights=weights), atol=2e-3)
    assert model.sample(X[:1]).std() == pytest.approx(0.1 / np.sqrt(weights.sum()), rel=0.25)
    kept = np.arange(120) < 100
    zeroed = fit(X, y + 50 * ~kept, 120, {"sample_weight": weights * kept})
    assert_allclose(zeroed.predict(X), fit(X, y, 100, {"sample_weight": weights}).predict(X))


def test_an_ensembles_mean_is_the_centre_and_its_spread_informs_the_noise(tmp_path):
    rng = np.random.default_rng(0)
    spread, centre = np.exp(rng.normal(0, 0.7, (ROWS, 1))), rng.normal(0, 5, (ROWS, 1))
    members = pd.DataFrame(centre + spread * rng.normal(size=(ROWS, 12))).add_prefix("m")
    y = members.mean(axis=1) + rng.normal(0, spread[:, 0])
    model = ResidualRegressor(f0=list(members)).fit(members, y.where(members.index < 300))
    model.save(tmp_path / "model")
    found = trueup.predict(tmp_path / "model", members)
    assert_array_equal(found.trueup_prediction, members.mean(axis=1))
    assert (
        np.corrcoef(np.log(found.trueup_upper - found.trueup_lower), np.log(spread[:, 0]))[0, 1]
        > 0.85
    )
    with pytest.raises(InputError, match="fitted with an ensemble's members"):
        ResidualRegressor().fit(None, y, members.to_numpy()).predict(None, centre[:, 0])


def skewed(location):
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    return dist.Gumbel(location - np.euler_gamma * scale, scale)


def test_your_own_likelihood_predicts_samples_and_exports_and_is_passed_again(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["f0", "b"])
    mean = (X.f0 + np.sin(2 * X.b)).to_numpy()
    y = mean + rng.gumbel(-0.3 * np.euler_gamma, 0.3, ROWS)
    model = fit(X, y, noise=skewed)
    found = model.predict_frame(X)
    assert np.sqrt(np.mean((found.prediction - mean) ** 2)) < 0.15
    assert 0.85 < np.mean((found.lower < y) & (y < found.upper)) < 0.95
    assert np.median((found.upper - found.prediction) / (found.prediction - found.lower)) > 1.2
    assert float(trueup.to_arviz(model, 10).posterior.scale.mean()) == pytest.approx(0.3, rel=0.2)
    model.save(tmp_path / "model")
    loaded = trueup.load(tmp_path / "model")
    with pytest.raises(InputError, match=r"set_params\(noise="):
        loaded.predict(X)
    assert_array_equal(
        loaded.set_params(noise=skewed).sample(X[:9], kind="label"),
        model.sample(X[:9], kind="label"),
    )


@pytest.mark.parametrize(
    ("settings", "arguments", "label", "message"),
    [
        ({"noise": "count"}, {}, 2.5, "row r7 is 2.5, but the count"),
        ({"noise": "count"}, {}, -1, "row r7 is -1, but the count"),
        ({"noise": "amount"}, {}, -0.5, "row r7 is -0.5, but the amount"),
        ({}, {"trials": 4}, 3, "row r7 is 3, but the binomial"),
        ({}, {"trials": 4}, 0.6, "row r7 is 0.6, but the binomial"),
        ({"noise": "ordinal", "bounds": (0, 1)}, {}, 2, "row r7 is 2, which is outside"),
        ({"noise": lambda mean: dist.Poisson(mean), "link": "log"}, {}, 0.5, "row r7 is 0.5"),
        ({"noise": lambda mean: mean}, {}, 1, "must return a NumPyro distribution"),
        ({}, {"trials": np.arange(20)}, 1, "trials is not a whole number from 1 on in row r0"),
        ({"noise": "count"}, {"trials": 3}, 1, "trials= is for noise='binomial'"),
        ({}, {"censored": np.arange(20)}, 1, "censored is not -1, 0 or 1 in row r2"),
        ({}, {"censored": np.ones(20, bool)}, 1, "does not say on which side"),
        (
            {},
            {"sample_weight": 3 - np.arange(20)},
            1,
            "sample_weight is missing or negative in row r4",
        ),
        ({"bounds": (1, 0)}, {}, 1, "bounds must be"),
        ({"period": -1}, {}, 1, "period must be"),
        ({"period": 360, "noise": "count"}, {}, 1, "period= is for angles"),
        ({"noise": "count", "prior": Prior(noise=1.0)}, {}, 1, "Prior's noise is for"),
        ({"noise": "count"}, {"label_error": np.ones(20)}, 1, "label_error= needs"),
    ],
)
def test_what_a_declared_likelihood_cannot_hold_is_named(settings, arguments, label, message):
    X = pd.DataFrame({"f0": np.linspace(0.1, 0.9, 20)}, index=[f"r{n}" for n in range(20)])
    y = np.where(np.arange(20) == 7, label, np.arange(20) % 2)
    with pytest.raises(InputError, match=message):
        fit(X, y, 20, arguments, missing="none", **settings)
