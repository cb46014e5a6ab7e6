"""The classifier's statistical promises, by seeded simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from tests.residual.classification.pools import clusters, draw, first_labels, log_loss, table
from trueup import InputError, ResidualClassifier


def quota(y, per_class):
    """Keep the first labels of each class."""
    kept = np.concatenate([np.flatnonzero(y == c)[:per_class] for c in np.unique(y)])
    return np.where(np.isin(np.arange(len(y)), kept), y, np.nan)


def right_f0(case, seed):
    X, f0, y = table(seed, rows=30, classes=2 if seed % 2 else 5)
    rng = np.random.default_rng([seed, 1])
    if case == "independent":
        return ResidualClassifier().fit(X, y, f0=f0)
    X, f0, y = (np.repeat(values[:15], 4, axis=0) for values in (X, f0, y))
    if case == "copies":
        return ResidualClassifier().fit(X, y, f0=f0)
    X = X + 0.01 * rng.normal(size=X.shape)
    return ResidualClassifier().fit(X, y, f0=f0, **{case: np.arange(60) // 4})


@pytest.mark.parametrize(
    ("case", "runs"), [("independent", 150), ("copies", 50), ("groups", 50), ("time", 50)]
)
def test_the_gate_rarely_opens_when_f0_is_right(case, runs):
    assert np.mean([right_f0(case, seed).gate_.is_open for seed in range(runs)]) <= 0.06


@pytest.mark.parametrize(
    "effect",
    [
        lambda X: 2 * X[:, 4],
        lambda X: 2 * np.sin(2 * X[:, 4]),
        lambda X: 2.5 * X[:, 4] * X[:, 5],
        lambda X: 2.0,
    ],
    ids=["linear", "wave", "interaction", "bias"],
)
def test_most_of_what_f0_misses_is_recovered(effect):
    f0 = table(1, rows=2000)[1]
    X, truth, y = table(1, rows=2000, effect=effect)
    model = ResidualClassifier().fit(X, first_labels(y, 300), f0=f0)
    before, after, best = (
        log_loss(p[300:], y[300:]) for p in (f0, model.predict_proba(X, f0), truth)
    )
    assert after - best < 0.35 * (before - best)


@pytest.mark.parametrize("form", ["overconfident", "verdicts", "swapped verdicts"])
def test_probabilities_are_calibrated_without_covariates(form):
    _, truth, y = table(2, rows=5000)
    verdicts = truth.argmax(axis=1)
    f0 = {
        "overconfident": softmax(6 * np.log(truth), axis=1),
        "verdicts": verdicts,
        "swapped verdicts": (verdicts + 1) % 3,
    }[form]
    model = ResidualClassifier().fit(None, first_labels(y, 400), f0=f0)
    probabilities = model.predict_proba(None, f0)
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    assert right.mean() > np.mean(verdicts == y) - 0.02
    for half in np.array_split(np.argsort(confidence), 2):
        assert confidence[half].mean() == pytest.approx(right[half].mean(), abs=0.06)


def test_the_pool_helps_even_the_classes_that_have_no_labels():
    X, f0, y = clusters(3, classes=30, rows=1500)
    unseen = ~np.isin(y, y[:30])
    alone = ResidualClassifier(sampling="random").fit(X[:30], y[:30], f0=f0[:30])
    pooled = ResidualClassifier().fit(X, first_labels(y, 30), f0=f0)
    errors = [np.mean((model.predict(X, f0) != y)[unseen]) for model in (alone, pooled)]
    assert errors[1] < 0.5 * min(errors[0], np.mean((f0.argmax(axis=1) != y)[unseen]))


@pytest.mark.parametrize("bias", [[2.5, 0], [3, 1, 0]])
@pytest.mark.parametrize("with_pool", [True, False])
def test_a_quota_per_class_does_not_harm_a_right_f0(bias, with_pool):
    ratios = []
    for seed in range(10):
        X, f0, y = table(seed, rows=1000, classes=len(bias), bias=bias)
        labels = quota(y, 25)
        rows = np.isfinite(labels) | with_pool
        model = ResidualClassifier().fit(X[rows], labels[rows], f0=f0[rows])
        assert model.sampling_ == "by_class"
        ratios.append(log_loss(model.predict_proba(X, f0), y) / log_loss(f0, y))
    assert np.mean(ratios) < 1.02


def test_a_quota_lets_the_pool_correct_f0s_shares():
    X, f0, y = clusters(4, classes=3, rows=1500)
    f0 = softmax(np.log(f0) + np.array([2, 0, -2]), axis=1)
    model = ResidualClassifier().fit(X, quota(y, 15), f0=f0)
    assert f0[:, 2].mean() < 0.15
    assert_allclose(model.predict_proba(X, f0).mean(axis=0), 1 / 3, atol=0.04)


def test_a_stated_class_prior_corrects_f0s_shares():
    f0 = table(4, rows=4000, classes=2)[1]
    X, truth, y = table(4, rows=4000, classes=2, bias=[5.5, 0])
    shares = truth.mean(axis=0)
    model = ResidualClassifier(class_prior=shares).fit(X, quota(y, 30), f0=f0)
    assert shares[1] < 0.02
    assert model.predict_proba(X, f0)[:, 1].mean() == pytest.approx(shares[1], rel=0.5)


@pytest.mark.parametrize("by_class", [False, True])
def test_sets_cover_at_their_level_without_being_much_too_large(by_class):
    coverage = []
    for seed in range(40):
        X, truth, y = table(seed, rows=700, classes=4, bias=[1.5, 0, 0, 0])
        f0 = softmax(2 * np.log(truth) + X[:, 2:], axis=1)
        labels = quota(y[:400], 15) if by_class else first_labels(y[:400], 60)
        model = ResidualClassifier().fit(X[:400], labels, f0=f0[:400])
        sets = model.predict_set(X[400:], f0[400:], level=0.9)
        coverage.append(sets[np.arange(300), y[400:]].mean())
    assert 0.885 <= np.mean(coverage) <= 0.94


@pytest.mark.parametrize("structure", [(), ("groups",), ("time",), ("groups", "time")])
def test_out_of_fold_predictions_ignore_the_labels_they_must(structure):
    X, f0, y = table(5, rows=40)
    X, f0, y = (np.concatenate([values, values[[17]]]) for values in (X, f0, y))
    rows = np.append(np.arange(40), 17)
    given = {name: {"groups": rows % 8, "time": rows // 2}[name] for name in structure}
    barred = rows == 17
    barred |= ("groups" in given) & (rows % 8 == 1)
    barred |= ("time" in given) & (rows >= 16)

    def predictions(labels):
        model = ResidualClassifier(sampling="random").fit(X, labels, f0=f0, **given)
        return model.out_of_fold_proba_[[17, 40]]

    assert_array_equal(predictions(np.where(barred, (y + 1) % 3, y)), predictions(y))
    assert not np.allclose(predictions(np.where(barred, y, (y + 1) % 3)), predictions(y))


def test_cross_fit_matches_separate_fits_without_each_fold():
    X, f0, _ = table(6, rows=200)
    y = first_labels(draw(f0[:, ::-1], np.random.default_rng(0)), 90)
    folds = np.arange(200) % 3 - 1
    model = ResidualClassifier(sampling="random")
    crossed = model.cross_fit(X, y, f0=f0, folds=folds)
    assert crossed.shape == (2, 200, 3)
    with pytest.raises(InputError, match="folds must"):
        model.cross_fit(X, y, f0=f0, folds=folds / 2)
    for fold in range(2):
        model.fit(X, np.where(folds == fold, np.nan, y), f0=f0)
        expected = f0 + model.gate_.weight * (crossed[fold] - f0)
        assert model.gate_.is_open
        assert_allclose(model.predict_proba(X, f0), expected, atol=1e-9)
