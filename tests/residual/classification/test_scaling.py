"""The classifier's basis expansion: its algebra, its promises and what builds on it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

import trueup
from tests.residual.classification.pools import draw, first_labels, log_loss, table
from trueup import InputError, ResidualClassifier
from trueup.residual.classification import limits, mode, training
from trueup.residual.classification.processes import LowRank, fit_process


def wave(X):
    return 2 * np.sin(X[:, 4] + X[:, 5])


def missed_wave(rows, seed=1):
    X, truth, y = table(seed, rows, effect=wave)
    return X, y, table(seed, rows)[1], truth


def expanded(points, size):
    """The kernel on the first ``size`` points, and its matrix against those that it needs."""
    kernel, needed = LowRank.empty(rbf_kernel(points[:size]), len(points))
    columns = rbf_kernel(points, points[needed])
    kernel.gram[:] = kernel.fill(slice(None), columns)
    return kernel, columns, columns @ np.linalg.solve(columns[needed], columns.T)


@given(st.integers(0, 10_000), st.sampled_from([8, 100, 260]), st.sampled_from([2, 5, 50, 300]))
def test_the_expansion_and_its_held_out_means_match_kernel_ridge(seed, count, unit_count):
    rng = np.random.default_rng(seed)
    kernel, columns, nystrom = expanded(rng.normal(size=(300, 3)), 12)
    rows, targets = np.sort(rng.permutation(300)[:count]), rng.normal(size=(count, 2))
    units, asked = np.arange(count) % unit_count, np.arange(1, count, 2)
    duals, held_out = fit_process(kernel, rows, 0.3, targets, units, asked)

    def oracle(kept):
        ridge = KernelRidge(alpha=0.3, kernel="precomputed")
        ridge.fit(nystrom[np.ix_(rows[kept], rows[kept])], targets[kept])
        return ridge.predict(nystrom[:, rows[kept]])

    assert_allclose(columns @ duals, oracle(units >= 0), atol=1e-4)
    assert_allclose(kernel @ duals, columns @ duals, atol=1e-4)
    left_out = units[asked] == 1
    assert_allclose(held_out[left_out], oracle(units != 1)[rows[asked][left_out]], atol=1e-4)


def test_the_mode_is_logistic_regression_on_each_half_of_the_units():
    X, _, y = table(0, 1200)
    kernel, columns, _ = expanded(X[:, :3], 15)
    units, observed = np.arange(1200) // 3, y[:, None] == np.arange(3)
    duals, held_out = mode.fit_mode(
        kernel, np.arange(1200), 0.5, 0.0 * observed, observed, units, 20
    )
    # Doubled features make scikit-learn's penalty of 1 a quarter: half of the prior's.
    oracle, features, total = LogisticRegression(fit_intercept=False), 2 * kernel.features, 0
    for half in (units % 2 == 0, units % 2 == 1):
        logits = oracle.fit(features[half], y[half]).decision_function(features)
        assert_allclose(held_out[~half], logits[~half], atol=0.05)
        total += logits
    assert_allclose(columns @ duals, total / 2, atol=0.05)


def test_the_basis_agrees_with_the_exact_fit_as_it_grows():
    X, y, f0, _ = missed_wave(600)
    labels = first_labels(y, 300)
    exact = ResidualClassifier().fit(X, labels, f0)
    gaps = []
    for size in (10, 160, 299, 300):
        model = ResidualClassifier(basis_size=size).fit(X, labels, f0)
        gaps.append(np.abs(model.predict_proba(X, f0) - exact.predict_proba(X, f0)).mean())
        if size == 299:
            assert model.gate_.log_bayes_factor == pytest.approx(
                exact.gate_.log_bayes_factor, abs=0.05
            )
            assert_allclose(model.out_of_fold_proba_, exact.out_of_fold_proba_, atol=0.005)
    assert gaps[0] > gaps[1] > gaps[2] > gaps[3] == 0
    assert gaps[2] < 1e-4


@pytest.mark.parametrize("grouped", [False, True])
def test_the_gate_rarely_opens_on_a_basis_when_f0_is_right(grouped):
    evidence = []
    for seed in range(30):
        X, f0, y = table(seed, rows=80)
        groups = np.arange(80) // 2 if grouped else None
        if grouped:
            X, f0, y = X[groups] + 0.01 * X, f0[groups], y[groups]
        model = ResidualClassifier(basis_size=8).fit(X, y, f0, groups=groups)
        evidence.append(model.gate_.log_bayes_factor)
    assert np.mean(np.exp(evidence) > 3) <= 0.1


def test_held_out_predictions_on_a_basis_ignore_their_own_group():
    X, y, f0, _ = missed_wave(200)
    groups = np.arange(200) % 20

    def predictions(labels):
        model = ResidualClassifier(sampling="random", basis_size=20)
        return model.fit(X, labels, f0, groups=groups).out_of_fold_proba_

    before, after = predictions(y), predictions(np.where(groups == 3, (y + 1) % 3, y))
    assert_array_equal(after[groups == 3], before[groups == 3])
    assert not np.allclose(after, before)


def test_many_labels_remove_the_bias_of_regressing_residuals():
    rng = np.random.default_rng(0)
    X, f0 = rng.normal(size=(6000, 3)), rng.dirichlet([1, 1, 1], 6000)
    truth = softmax(np.log(f0) + 3 * X @ rng.normal(size=(3, 3)), axis=1)
    y = draw(truth, rng)
    model = ResidualClassifier(basis_size=50).fit(X, first_labels(y, 4000), f0)
    found, best = (log_loss(p[4000:], y[4000:]) for p in (model.predict_proba(X, f0), truth))
    assert found < best + 0.01


def test_what_builds_on_a_basis_fit_works_after_loading(tmp_path, monkeypatch):
    # As with very many labels, the terms are weighed on a sample.
    sample = training._sample
    monkeypatch.setattr(training, "_sample", lambda rows, _: sample(rows, 2100))
    X, y, f0, truth = missed_wave(5000)
    fitted = trueup.SelectiveClassifier(max_error=0.3, basis_size=60)
    fitted.fit(X, first_labels(y, 4400), f0).save(tmp_path / "model")
    model = trueup.load(tmp_path / "model")
    probabilities, accepted = model.decide(X[4400:], f0[4400:])
    assert_array_equal(probabilities, fitted.predict_proba(X[4400:], f0[4400:]))
    assert accepted.mean() > 0.5
    assert (
        np.mean(1 - truth[4400:][np.arange(600), probabilities.argmax(axis=1)], where=accepted)
        < 0.3
    )

    distance = np.sqrt(np.mean(np.square(np.abs(truth - f0).sum(axis=1) / 2)))
    assert np.median(trueup.where_wrong(model).delta) == pytest.approx(distance, rel=0.25)
    swept = trueup.sensitivity(model, amplitude=[4], length_scale=[1, 4], lipschitz=()).table
    stretched = swept.query("setting == 'length_scale'").prediction_change
    assert stretched.iloc[0] == 0 < stretched.iloc[1]
    tree, weights = trueup.to_arviz(model, draws=50), model.classifier_.posterior_.coefficients
    assert tree.log_likelihood.sizes["label"] == 2100 < model.trained_.sum()
    assert_array_equal(tree.observed_data.y, y[tree.observed_data.label])
    gaps = tree.posterior.weight.mean(["chain", "draw"]) - weights.weights
    assert (np.abs(gaps) < 1.2 * np.linalg.norm(weights.spread, axis=1)).all()
    assert np.isfinite(tree.log_prior.weight_prior).all()


def test_a_yes_no_target_keeps_the_classifiers_gate_with_many_labels(monkeypatch):
    monkeypatch.setattr(limits, "_DEFAULT_WORK", 12_000 * 30**2)
    X, truth, y = table(0, 12_000, classes=2, bias=[4, 0])
    model = trueup.ResidualRegressor(trueup.Prior(basis_size=30)).fit(
        X[:, :1], 1.0 * y, truth[:, 1]
    )
    assert model.gate_.ordinary_log_bayes_factor is None
    assert not model.gate_.is_open


def test_the_default_basis_starts_where_the_exact_fit_ends():
    sizes = [limits.basis_size(labels, None, False) for labels in (2000, 2001, 25_000, 100_000)]
    assert sizes == [None, 2000, 1000, 500]
    assert limits.basis_size(9000, 10_000, False) is None


@pytest.mark.parametrize(
    ("labels", "classes", "settings", "message"),
    [
        (60_000, 2, {"basis_size": 4000}, "50,000 with this basis_size"),
        (6000, 2, {"basis_size": 5000}, "5,000 with this basis_size"),
        (2001, 2, {"inference": "nuts"}, "2,000 with this inference"),
        (20_001, 500, {}, "20,000 with 500 classes"),
    ],
)
def test_too_many_labels_name_the_setting_that_limits_them(labels, classes, settings, message):
    with pytest.raises(InputError, match=message):
        ResidualClassifier(**settings).fit(None, np.arange(labels) % classes)
