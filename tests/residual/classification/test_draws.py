"""The classifier's joint draws, its prior, and its gate's settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from tests.diagnostics.cases import classes
from trueup import ClassPrior, InputError, Prior, ResidualClassifier


@pytest.mark.parametrize("settings", [{}, {"basis_size": 60}, {"prior": Prior(2, (1.5,))}], ids=str)
def test_draws_average_to_the_probabilities_in_any_batch(settings):
    X, y, f0 = classes(400, 300)
    model, new = ResidualClassifier(**settings).fit(X, y, f0), slice(360, None)
    assert model.gate_.is_open
    draws = model.sample(X[new], f0[new], draws=2000)
    assert draws.shape == (2000, 40, 3)
    assert_allclose(draws.sum(axis=2), 1)
    assert_allclose(draws.mean(axis=0), model.predict_proba(X[new], f0[new]), atol=0.02)
    assert_allclose(model.sample(X[365:367], f0[365:367], draws=2000), draws[:, 5:7], atol=1e-6)


def test_a_shut_gate_mixes_by_its_probability_and_no_gate_corrects_in_full():
    X, y, f0 = classes(100, 60, blind_spot=0)
    shut, off = (ResidualClassifier(threshold=t).fit(X, y, f0) for t in (0.75, None))
    given = shut.predict_proba(X, f0)
    untouched = (shut.sample(X, f0, draws=500) == given).all(axis=(1, 2))
    assert not shut.gate_.is_open
    assert untouched.mean() == pytest.approx(1 - shut.gate_.probability, abs=0.003)
    assert off.gate_.weight == 1
    assert np.abs(off.predict_proba(X, f0) - given).max() > 0.01


def test_bands_cover_the_true_probabilities_and_their_total():
    by_row, totals = [], []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(350, 3))
        logits = np.column_stack([0 * X[:, 0], X[:, 0]])
        truth = softmax(logits + np.outer(1 + 1.5 * np.sin(1.5 * X[:, 1]), [0, 1]), axis=1)[:, 1]
        y = np.where(np.arange(350) < 150, rng.random(350) < truth, np.nan)
        f0 = softmax(logits, axis=1)
        draws = (
            ResidualClassifier(threshold=None).fit(X, y, f0).sample(X[150:], f0[150:], 200)[..., 1]
        )
        for found, drawn, true in (
            (by_row, draws, truth[150:]),
            (totals, draws.sum(1), truth[150:].sum()),
        ):
            low, high = np.quantile(drawn, [0.05, 0.95], axis=0)
            found.append(np.mean((low < true) & (true < high)))
    assert 0.8 < np.mean(by_row) < 0.99
    assert np.sum(totals) >= 10


def test_the_gate_does_not_depend_on_the_seed():
    data = classes(300, 80, blind_spot=1)
    gates = [ResidualClassifier(random_state=seed).fit(*data).gate_ for seed in (0, 1, None)]
    assert 0.01 < gates[0].probability < 0.999
    assert gates[0] == gates[1] == gates[2]


def test_a_refit_under_another_prior_is_the_fit():
    X, y, f0 = classes(300, 120)
    prior, default = Prior(0.3, (2.0,), odds=5), ResidualClassifier().fit(X, y, f0)
    real, refit = ResidualClassifier(prior=prior).fit(X, y, f0), next(default.with_priors([prior]))
    assert refit.gate_ == real.gate_ != default.gate_
    assert_allclose(refit.predict_proba(X, f0), real.predict_proba(X, f0))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (Prior(smoothness=0.5), "smoothness does not apply"),
        (Prior(basis_size=10), "Pass it to the classifier itself"),
        (ClassPrior.known([0.2, 0.3, 0.5]), "must be a trueup.Prior"),
    ],
)
def test_what_a_classifier_cannot_use_is_refused(prior, message):
    with pytest.raises(InputError, match=message):
        ResidualClassifier(prior=prior).fit(*classes(40, 30))
