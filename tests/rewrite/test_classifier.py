import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import normalize

import trueup
from tests.inference.simulated import at_random, by_class, hide
from trueup import ClassPrior, InputError, RewriteClassifier, storage
from trueup.rewrite import forecasts, head
from trueup.rewrite.training import TrainingSet

# One shape throughout, so that the solver compiles only a few times.
SHARES, LABELS, POOL, WIDTH = [0.6, 0.3, 0.1], 60, 500, 20


def sample(seed, **shape):
    X, _, y, classes = at_random(
        np.random.default_rng(seed), SHARES, LABELS, POOL, width=WIDTH, **shape
    )
    return X, y, classes


def risk_of(X, classes, coefficients, penalty):
    labelled, rows = classes[:LABELS], np.arange(LABELS)
    prior = ClassPrior.known(np.bincount(labelled) / LABELS)
    data = TrainingSet(X[:LABELS], labelled, rows >= 0, rows % 5, rows, X[LABELS:], prior)
    return data.risk(rows >= 0, np.array(coefficients, float), penalty)


def test_zero_coefficients_give_logistic_regression():
    X, _, classes = sample(0)
    start = head.initial_weights(WIDTH, 3, 0, np.random.default_rng(0))
    risk = risk_of(X, classes, [0, 0, 0], 1 / LABELS)
    weights = head.minimise(start, risk)
    oracle = LogisticRegression(tol=1e-8).fit(X[:LABELS], classes[:LABELS])
    best = {"linear": oracle.coef_.T, "intercept": oracle.intercept_}
    assert abs(head.objective(weights, risk) - head.objective(best, risk)) < 2e-4
    assert weights["linear"] == pytest.approx(best["linear"], abs=0.05)


def test_the_objective_is_the_rewritten_risk():
    X, _, classes = sample(1)
    weights = {"linear": np.zeros((WIDTH, 3)), "intercept": np.array([0.5, 0, -1])}
    weights["linear"][:3] = 0.2 * np.eye(3)
    losses, a = -log_softmax(head.logits(weights, X), axis=1), np.array([0.5, -0.2, 0.1])
    expected = losses[np.arange(LABELS), classes[:LABELS]].mean()
    expected += a @ (losses[LABELS:].mean(axis=0) - losses[:LABELS].mean(axis=0))
    assert head.objective(weights, risk_of(X, classes, a, 0.0)) == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 2**32), st.floats(0, 1e3))
def test_the_objective_is_never_negative(seed, size):
    rng, (X, _, classes) = np.random.default_rng(seed), sample(2)
    X[LABELS:] = 0  # a pool unlike the labels, where the plain rewrite falls without end
    weights = {"linear": size * rng.normal(size=(WIDTH, 3)), "intercept": np.zeros(3)}
    assert head.objective(weights, risk_of(X, classes, rng.uniform(-1, 1, 3), 0.0)) >= 0


def test_forecasts_as_controls_leave_the_risk_unbiased_and_steadier():
    """Over all ways to label two of six rows, with forecasts that are wrong on average."""
    rng = np.random.default_rng(0)
    X, classes = rng.normal(size=(6, 2)), np.arange(6) % 2
    weights = {"linear": 3 * rng.normal(size=(2, 2)), "intercept": np.zeros(2)}
    truth = np.eye(2)[classes]
    chances, none = 0.8 * truth + [0.15, 0.05], np.zeros((2, 2))
    losses, found = (truth * -log_softmax(head.logits(weights, X), axis=1)).sum(axis=1), []
    for known in map(list, itertools.combinations(range(6), 2)):
        pool = np.delete(np.arange(6), known)
        supervised = (X[known], truth[known] / 2, none, X[pool], np.zeros(4), np.zeros(2), 0.0)
        risk = head.Risk(*supervised, chances[known] / 3, chances[pool] / 6)
        found.append((head.objective(weights, risk), losses[known].mean()))
    assert np.mean(found, axis=0) == pytest.approx(losses.mean(), rel=1e-5)
    assert np.divide(*np.std(found, axis=0)) < 0.5


def test_a_label_has_no_part_in_the_scores_behind_its_own_forecast(monkeypatch):
    X, _, classes = sample(3)
    monkeypatch.setattr(forecasts, "_GAIN_SPREADS", np.full(3, 1e-6))
    cloud, rows = forecasts.Cloud.of(X[:LABELS], X[LABELS:]), np.arange(LABELS)
    found = [
        forecasts.forecasts(
            cloud, np.zeros((5, len(X), 3)), labels, rows % 5, rows >= 0, ClassPrior.known(SHARES)
        )
        for labels in (classes[:LABELS], (classes[:LABELS] + (rows % 5 == 0)) % 3)
    ]
    change = np.abs(found[0].held_out - found[1].held_out).max(axis=1)
    assert change[rows % 5 == 0].max() < 1e-4 and change.max() > 0.1
    assert found[0].pool.mean(axis=0) == pytest.approx(SHARES, abs=0.01)


def test_clusters_that_say_nothing_of_the_classes_do_little_harm():
    ratios = []
    for rng in map(np.random.default_rng, range(4)):
        X = rng.normal(size=(LABELS + POOL, WIDTH))
        X[:, :5] += 2 * rng.choice([-1, 1], (len(X), 1))
        classes = (1.5 * X[:, 5:8] + rng.gumbel(size=(len(X), 3))).argmax(axis=1)
        models = (RewriteClassifier(step=step).fit(X, hide(classes, LABELS)) for step in (None, 0))
        losses = [log_loss(classes[LABELS:], m.predict_proba(X[LABELS:])) for m in models]
        ratios.append(losses[0] / losses[1])
    assert np.mean(ratios) < 1.05 and max(ratios) < 1.15


def test_no_setting_diverges_and_the_default_beats_supervised_training():
    settings = [
        {"coefficients": "supervised"},
        {},
        {"coefficients": "iterative"},
        {"coefficients": "equal_covariance", "step": 1.0},
    ]
    scores = []
    for seed in range(9):
        X, y, classes = sample(seed, gap=1.0 + seed % 3)
        models = [RewriteClassifier(classes=range(3), **each).fit(X, y) for each in settings]
        scores.append([log_loss(classes[LABELS:], m.predict_proba(X[LABELS:])) for m in models])
    supervised, default, iterative, forced = np.mean(scores, axis=0)
    assert default <= 0.95 * supervised and iterative <= 1.02 * supervised
    assert forced <= 1.15 * supervised and models[3].coefficients_.sum() == pytest.approx(1)


def test_three_times_as_many_classes_as_labels_still_beat_guessing():
    # The labels separate, so the risk is nearly flat and a line search can overshoot without limit.
    for seed, rule in [(2, "forecasts"), (2, "iterative"), (3, "iterative"), (5, "iterative")]:
        rng = np.random.default_rng(seed)
        classes = rng.integers(150, size=300)
        X = normalize(rng.normal(size=(150, 80))[classes] + 0.3 * rng.normal(size=(300, 80)))
        model = RewriteClassifier(None, rule, 1.0, classes=range(150)).fit(X, hide(classes, 50))
        assert model.coefficients_.any()
        assert log_loss(classes[50:], model.predict_proba(X[50:]), labels=range(150)) < np.log(150)


def test_a_class_prior_of_one_percent_shapes_the_probabilities():
    shares = [0.9, 0.09, 0.01]
    X, _, y, classes = by_class(np.random.default_rng(3), shares, 20, POOL, width=WIDTH)
    aware, unaware = (RewriteClassifier(prior).fit(X, y) for prior in (shares, None))
    probabilities = aware.predict_proba(X[LABELS:])
    assert (probabilities > 0).all() and probabilities.sum(axis=1) == pytest.approx(1)
    assert probabilities.mean(axis=0) == pytest.approx(shares, abs=0.05)
    losses = [log_loss(classes[LABELS:], m.predict_proba(X[LABELS:])) for m in (aware, unaware)]
    assert losses[0] < 0.7 * losses[1]


def test_doubt_about_the_class_prior_moves_the_coefficients():
    shares = np.array([0.6, 0.3, 0.1])
    X, _, y, _ = by_class(np.random.default_rng(4), shares, 20, POOL, width=WIDTH, gap=3.0)
    priors = ClassPrior.known(shares), ClassPrior.dirichlet(2 * shares)
    sure, unsure = (
        RewriteClassifier(prior, "iterative", 1.0).fit(X, y).coefficients_ for prior in priors
    )
    assert np.abs(unsure - sure).max() > 0.02
    assert all(-1e-9 <= each.sum() <= 1 and np.abs(each).max() <= 1 for each in (sure, unsure))


def test_a_pool_from_elsewhere_is_not_used():
    X, y, _ = sample(8)
    X[LABELS:, 5:] += 1
    model = RewriteClassifier(coefficients="equal_covariance", step=1.0).fit(X, y)
    assert model.shift_.failed and not model.coefficients_.any()


@pytest.mark.parametrize("rule", ["supervised", "forecasts"])
def test_a_neural_head_learns_what_a_linear_one_cannot(rule):
    X = np.random.default_rng(5).normal(size=(500, 2))
    classes = 1 * (X[:, 0] * X[:, 1] > 0)
    model = RewriteClassifier(hidden=8, coefficients=rule).fit(X, hide(classes, 120))
    assert model.score(X[120:], classes[120:]) > 0.85


def test_tables_text_labels_unseen_classes_cloning_and_saving(tmp_path):
    X, y, _ = sample(6)
    table = pd.DataFrame(X[:, :-2]).add_prefix("x").assign(kind=np.where(X[:, -1] > 0, "a", "b"))
    names = pd.Series(y).map({0: "ox", 1: "cat"})
    prior = ClassPrior.dirichlet({"ox": 6, "hen": 1, "cat": 3})
    model = RewriteClassifier(prior).fit(table, names, chosen=np.arange(len(y)) < 10)
    expected = model.predict_proba(table)
    assert list(model.classes_) == ["ox", "hen", "cat"]
    assert expected[:, 1] == pytest.approx(0.1, abs=0.02)
    model.save(tmp_path / "model")
    loaded = storage.load(tmp_path / "model", lambda name: getattr(trueup, name))
    assert np.array_equal(loaded.predict_proba(table[table.columns[::-1]]), expected)
    refitted = clone(loaded).fit(table, names, chosen=np.arange(len(y)) < 10)
    assert np.array_equal(refitted.predict_proba(table), expected)


@pytest.mark.parametrize(
    "setting", [{"coefficients": "best"}, {"step": 2}, {"hidden": -1}, {"class_prior": [0.5, 0.6]}]
)
def test_bad_settings_get_a_clear_error(setting):
    with pytest.raises(InputError, match="must"):
        RewriteClassifier(**setting).fit(*sample(7)[:2])
