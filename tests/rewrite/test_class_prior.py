import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, dirichlet

import trueup
from tests.inference.simulated import by_class, class_risks, covers, errors, width
from trueup import ClassPrior, InputError


def test_a_dirichlet_prior_has_its_laws_moments_and_quantiles():
    prior = ClassPrior.dirichlet([2, 3, 15])
    assert prior.covariance == pytest.approx(dirichlet([2, 3, 15]).cov())
    assert prior.interval(0.8)[0] == pytest.approx(beta(2, 18).interval(0.8))
    drawn = ClassPrior.from_draws(prior.sample(20_000))
    assert drawn.covariance == pytest.approx(prior.covariance, abs=3e-4)
    assert drawn.to_arviz().posterior["share"].shape == (1, 20_000, 3)
    assert "cat 25.0%" in repr(ClassPrior.known({"cat": 0.25, "dog": 0.75}))


@pytest.mark.parametrize(
    ("make", "values", "message"),
    [
        (ClassPrior.known, [0.5, 0.6], "sum to 1.1"),
        (ClassPrior.known, [1.2, -0.2], "not negative"),
        (ClassPrior.known, [np.nan, 1], "finite"),
        (ClassPrior.known, 0.01, r"give \[1 - p, p\]"),
        (ClassPrior.known, ["a", "b"], "must be numbers"),
        (ClassPrior.dirichlet, [0, 3], "above zero"),
        (ClassPrior.from_draws, [[0.5, 0.5]], "One draw"),
        (ClassPrior.from_draws, [[0.5, 0.5], [0.2, 0.2]], "sum to 0.4"),
    ],
)
def test_bad_priors_get_a_clear_error(make, values, message):
    with pytest.raises(InputError, match=message):
        make(values)


@pytest.fixture(scope="module")
def estimated():
    _, f0, y, _ = by_class(np.random.default_rng(0), [0.8, 0.2], 60, 1000)
    return f0, y, trueup.estimate_class_prior(y, f0=f0.argmax(axis=1))


def test_the_posterior_matches_importance_sampling(estimated):
    f0, y, prior = estimated
    said, rng = f0.argmax(axis=1), np.random.default_rng(1)
    rates = [rng.beta(1 + said[y == k].sum(), 61 - said[y == k].sum(), 400_000) for k in (0, 1)]
    share = rng.random(400_000)
    chance, ones = (1 - share) * rates[0] + share * rates[1], said[np.isnan(y)].sum()
    log_weights = ones * np.log(chance) + (1000 - ones) * np.log1p(-chance)
    weights = np.exp(log_weights - log_weights.max())
    assert prior.mean[1] == pytest.approx(np.average(share, weights=weights), abs=0.008)
    assert prior.covariance[1, 1] == pytest.approx(np.cov(share, aweights=weights), rel=0.25)


def test_the_posterior_goes_to_arviz_and_repeats_with_its_seed(estimated):
    import arviz

    f0, y, prior = estimated
    tree = prior.to_arviz()
    assert tree.posterior["confusion"].dims == ("chain", "draw", "class", "predicted")
    assert arviz.rhat(tree)["share"].max() < 1.05
    assert np.array_equal(
        trueup.estimate_class_prior(y, f0=f0, evidence="verdicts").draws, prior.draws
    )


@pytest.mark.parametrize("evidence", ["probabilities", "verdicts"])
def test_random_labels_also_inform_the_shares(estimated, evidence):
    f0, y, prior = estimated
    found = trueup.estimate_class_prior(y, f0=f0, sampling="random", evidence=evidence)
    assert found.mean[1] > prior.mean[1] + 0.05


def test_a_prior_estimated_from_the_same_rows_is_counted_once():
    rng, shares = np.random.default_rng(2), np.array([0.8, 0.2])
    costs = np.array([[0.0, 5.0], [1.0, 0.0]])
    truth = shares @ class_risks(lambda f0: costs[f0.argmax(axis=1)], 2)
    results = []
    for _ in range(60):
        _, f0, y, _ = by_class(rng, shares, 40, 1000)
        prior = trueup.estimate_class_prior(y, f0=f0)
        results.append(
            [
                trueup.estimate_risk(losses, y, sampling="by_class", class_prior=prior)
                for losses in (costs[f0.argmax(axis=1)], np.tile([0.0, 1.0], (len(y), 1)))
            ]
        )
    assert np.mean([covers(risk, truth) for risk, _ in results]) >= 0.85
    assert np.mean([covers(share, 0.2) for _, share in results]) >= 0.85
    # The share of a class is itself a risk, and is known no better than the prior knows it.
    assert 0.9 < width(results[-1][1].interval) / width(prior.interval()[1]) < 1.8
    order = rng.permutation(len(y))
    with pytest.raises(InputError, match="another order"):
        trueup.estimate_risk(errors(f0)[order], y[order], class_prior=prior)


@pytest.mark.parametrize("evidence", ["probabilities", "verdicts"])
def test_rows_without_f0_are_counted_in_the_shares(evidence):
    rng = np.random.default_rng(3)
    _, f0, y, classes = by_class(rng, [0.6, 0.4], 100, 2000, gap=4.0)
    f0[(classes == 1) & (rng.random(len(y)) < 0.5)] = np.nan
    prior = trueup.estimate_class_prior(y, f0=pd.DataFrame(f0), evidence=evidence)
    assert prior.mean[1] == pytest.approx(0.4, abs=0.03)


def test_inputs_past_the_limits_are_refused():
    with pytest.raises(InputError, match="limit is 30"):
        trueup.estimate_class_prior([0, 1, None], f0=np.full((3, 40), 1 / 40), evidence="verdicts")
    with pytest.raises(InputError, match="no pool"):
        trueup.estimate_class_prior([0, 1], f0=np.eye(2))
