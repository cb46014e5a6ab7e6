"""The basis expansion and the fast predictions, against the plain computations they replace."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trueup
from tests.residual.regression.rows import full_kernel, make_points
from trueup import InputError, Prior, ResidualRegressor
from trueup.residual.nystrom import times_lower
from trueup.residual.regression import spectrum
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.fitting import Structure
from trueup.residual.regression.kernels import Expansion, length_scales, prior_kernels, summed
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.points import Pairs


def matern_kernels(points):
    return [kernel for kernel in prior_kernels(Prior(), points)[0] if kernel.matern]


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    truth = X[:, 2] + np.sin(2 * X[:, 0]) + 0.5 * np.abs(X[:, 1])
    return X, truth + rng.normal(0, 0.4, rows), X[:, 2], truth


def test_a_growing_basis_reaches_the_exact_predictions_intervals_and_evidence():
    (X, y, f0, _), (new, _, new_f0, _) = table(300), table(200, seed=1)

    def fitted(size):
        model = ResidualRegressor(Prior(basis_size=size)).fit(X, y, f0)
        assert len(model.posterior_.basis) == (size or 300)
        evidence = model.gate_.ordinary_log_bayes_factor
        return model.predict(new, new_f0), model.predict_interval(new, new_f0), evidence

    exact = fitted(None)
    gaps = np.array(
        [
            [np.sqrt(np.mean((a - b) ** 2)) for a, b in zip(fitted(size), exact, strict=True)]
            for size in (15, 60, 290, 300)
        ]
    )
    assert (np.diff(gaps, axis=0) < 0).all()
    assert (gaps[2] < [0.01, 0.02, 1.5]).all()
    assert not gaps[3].any()


def test_many_labels_fit_on_a_basis_cover_and_survive_saving(tmp_path):
    (X, y, f0, _), (new, new_y, new_f0, truth) = table(12_000), table(4000, seed=1)
    model = ResidualRegressor(Prior(basis_size=150)).fit(X, y, f0)
    assert np.mean((model.predict(new, new_f0) - truth) ** 2) < 0.01
    bounds = model.predict_interval(new, new_f0)
    assert 0.88 < np.mean((bounds[:, 0] < new_y) & (new_y < bounds[:, 1])) < 0.92
    model.save(tmp_path / "model")
    loaded = trueup.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_interval(new, new_f0), bounds)


def test_gate_seldom_opens_on_a_basis_when_f0_is_right():
    model = ResidualRegressor(Prior(basis_size=15))
    cases = (table(60, seed) for seed in range(80))
    assert np.mean([model.fit(X, y, truth).gate_.is_open for X, y, _, truth in cases]) <= 0.06


@pytest.mark.parametrize("noise", [0.3, 0.003])
def test_single_precision_features_give_the_double_precision_fit(noise, monkeypatch):
    points = make_points(2000)
    kernel = matern_kernels(points)[-1]
    targets = np.sin(points.position[:, 0]) + np.random.default_rng(1).normal(0, noise, 2000)
    fits = []
    for most_double, dtype in ((2000, np.float64), (0, np.float32)):
        monkeypatch.setattr(spectrum, "_MOST_DOUBLE_LABELS", most_double)
        decomposed = spectrum.decompose(kernel, points, np.arange(200))
        assert decomposed.vectors.dtype == dtype
        weights = Mixture([decomposed], np.ones(1), 1.0).smooth(targets).mean[0].coefficients
        fits.append(kernel(points, points[:200]) @ weights)
    assert np.std(fits[0] - fits[1]) < 0.02 * noise


def test_nystrom_drops_repeated_rows_and_matches_its_definition():
    points, kernel = make_points(60)[np.r_[0, 0, 0:60]], matern_kernels(make_points(60))[-2]
    found = spectrum.decompose(kernel, points, np.arange(30), rank=20)
    cross, own = kernel(points, points[2:20]), kernel(points[2:20], points[2:20])
    expected = cross @ np.linalg.solve(own, cross.T)
    np.testing.assert_allclose(found.vectors * found.values @ found.vectors.T, expected, atol=1e-8)
    assert found.to_basis.shape == (30, 18)


def test_every_level_gets_a_basis_row():
    points = make_points(3000, levels=40)
    basis = choose_basis(Prior(basis_size=80), points)
    assert len(set(basis)) == 80
    assert len(np.unique(points.codes[basis])) == 40


@pytest.mark.parametrize("size", [1, 2.5, "100", 4001, True])
def test_impossible_basis_sizes_are_refused(size):
    with pytest.raises(InputError, match="basis_size must be None or a whole number"):
        Prior(basis_size=size)


def test_a_basis_beyond_memory_is_refused_with_the_size_that_fits():
    with pytest.raises(InputError, match="at most 2,000"):
        choose_basis(Prior(basis_size=4000), make_points(100_000))


def test_length_scales_shorten_only_where_labels_are_dense():
    given_scales = list(Prior().length_scales)
    assert length_scales(Prior(), 1, 100) == length_scales(Prior(), 5, 100_000) == given_scales
    assert min(length_scales(Prior(), 1, 6400)) < 0.01


@given(st.integers(1, 200), st.integers(1, 200))
def test_panels_give_the_whole_triangular_product(rows, columns):
    rng = np.random.default_rng(rows)
    left, lower = rng.normal(size=(3, rows)), np.tril(rng.normal(size=(rows, columns)))
    found = times_lower(left, lower, np.empty((3, columns)))
    np.testing.assert_allclose(found, left @ lower, atol=1e-10)


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5])
def test_expansion_is_the_sum_of_its_kernels(smoothness):
    basis, new = make_points(20), make_points(30, seed=1, levels=7)
    new = replace(new, codes=new.codes - 1, time=np.r_[np.nan, new.time[1:]])
    kernels = [*prior_kernels(Prior(smoothness=smoothness), basis)[0], full_kernel(smoothness)]
    weights = np.random.default_rng(2).normal(size=(len(kernels), 20))
    expected = sum(kernel(new, basis) @ each for kernel, each in zip(kernels, weights, strict=True))
    found = summed(map(Expansion, kernels, weights, strict=True), basis)(Pairs(new, basis))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("noise", [0.5, 0.02, 1e-5])
def test_intervals_are_within_rounding_of_the_plain_formula_in_any_batch(noise):
    points, new = (
        replace(p, time=p.time * np.nan) for p in (make_points(150), make_points(700, 1))
    )
    rng = np.random.default_rng(3)
    targets = np.sin(points.position[:, 0]) + rng.normal(0, noise, 150)
    fitted = Structure.learn(Prior(), points, targets).fit(1.0).posterior
    process, own = fitted.process, fitted.noise
    cross = process.kernel(new, points)
    mean = cross @ process.coefficients + fitted.trend @ [np.ones(700), new.linear[:, 0]]
    logs = sum(each.kernel(new, points) @ each.coefficients for each in own.log_spread)
    ratios = np.exp(np.clip(logs, *own.limits))
    explained, added = (
        np.sum((cross @ f) ** 2, axis=1) for f in (process.explained, process.added)
    )
    variance = np.maximum(process.kernel.variance(new) - explained, 0) + added
    spread = np.hypot(own.size * ratios, np.sqrt(variance) * ratios**own.coupling)
    found, alone = (np.array([m.mean, m.spread]) for m in map(fitted.moments, (new, new[333:334])))
    assert (np.abs(found - [mean, spread]) < 0.005 * spread).all()
    # Some BLAS kernels round single precision differently by a row's place in the block.
    np.testing.assert_allclose(alone[:, 0], found[:, 333], atol=1e-3 * spread[333])
    assert fitted.mean(new[333:334]) == pytest.approx(fitted.mean(new)[333], rel=1e-9)


@pytest.mark.parametrize(("bias", "least", "most"), [(0.6, 0.4, 0.85), (20.0, 0.995, 1.0)])
def test_a_small_correction_fades_after_the_labels_and_a_large_one_lasts(bias, least, most):
    rng = np.random.default_rng(0)
    days, f0 = pd.date_range("2020-01-01", periods=200), rng.normal(size=200)
    model = ResidualRegressor(Prior(shape_weights=(1, 0, 0, 0)))
    model.fit(pd.DataFrame({"day": days}), f0 + bias + rng.normal(size=200), f0, time="day")
    new = pd.DataFrame({"day": pd.to_datetime(["2020-03-01", "2020-07-18", "2030-01-01"])})
    within, last, later = model.predict(new, np.zeros(3))
    assert within == pytest.approx(last)
    assert least < later / last < most
