"""A regressor's forecasts of labels that it did not see."""

from dataclasses import replace

import numpy as np
import pytest

from trueup import ResidualRegressor
from trueup.inputs.outcomes import REGRESSION
from trueup.inputs.reading import Reading, read_sample


def table(labels, rows, covariates=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, covariates))
    truth, noise = X[:, 0] + np.sin(2 * X[:, 1]), 0.2 * np.exp(0.5 * X[:, 2])
    y = np.where(np.arange(rows) < labels, rng.normal(truth, noise), np.nan)
    sample = read_sample(X, Reading(REGRESSION), y=y, f0=X[:, 0])
    return sample, sample.folds(5, rng, sample.labelled), truth, noise


def test_a_folds_own_labels_do_not_move_its_forecasts():
    sample, folds, *_ = table(30, 60, covariates=20)
    other = replace(sample, labels=np.where(folds == 2, 3 - sample.labels, sample.labels))
    before, after = (
        np.array(ResidualRegressor().cross_fit_sample(s, folds)) for s in (sample, other)
    )
    np.testing.assert_allclose(after[:, folds == 2], before[:, folds == 2], rtol=1e-3)
    assert np.abs(after - before)[0, folds == 1].max() > 0.05


@pytest.mark.parametrize("rows", [600, 7000])
def test_forecasts_find_the_mean_and_the_variance(rows):
    sample, folds, truth, noise = table(200, rows)
    model = ResidualRegressor()
    mean, variance = model.cross_fit_sample(sample, folds)
    assert not hasattr(model, "training_")
    for part in (folds < 0, folds >= 0):
        misses = (mean - truth)[part] ** 2
        assert misses.mean() < 0.1 * np.mean((sample.f0 - truth) ** 2)
        assert 0.6 < variance[part].mean() / np.mean(misses + noise[part] ** 2) < 1.6
        assert np.corrcoef(np.log(variance[part]), np.log(noise[part]))[0, 1] > 0.6


def test_rows_keep_f0_when_no_other_fold_has_a_label():
    sample, folds, *_ = table(10, 20)
    mean, variance = ResidualRegressor().cross_fit_sample(sample, np.minimum(folds, 0))
    np.testing.assert_array_equal(mean, sample.f0)
    assert not variance.any()
