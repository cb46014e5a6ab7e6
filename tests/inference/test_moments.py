import numpy as np
import pytest
import statsmodels.api as sm

from tests.inference.simulated import by_class, class_risks
from trueup import ClassPrior
from trueup.inference.coefficients import best_pnu, equal_covariance, minimiser, shrunk
from trueup.inference.design import Design
from trueup.inference.moments import class_moments, crossed, error

ALPHA = np.array([10.0, 6.0, 4.0])


def log_loss(f0):
    return -np.log(f0)


def moments_of(losses, y, prior):
    labels = np.nan_to_num(y, nan=-1).astype(int)
    own = losses[labels >= 0, labels[labels >= 0]]
    return class_moments(own, losses, labels, prior.mean, prior.covariance)


def by_hand(losses, y):
    classes = [losses[y == i] for i in range(losses.shape[1])]
    means, covariances = np.array([c.mean(0) for c in classes]), [np.cov(c.T) for c in classes]
    return means, covariances, np.array([len(c) for c in classes]), losses[np.isnan(y)]


def test_error_and_best_coefficients_match_the_written_formula():
    _, f0, y, _ = by_class(np.random.default_rng(0), ALPHA / 20, [30, 20, 10], 200)
    losses, prior = log_loss(f0), ClassPrior.dirichlet(ALPHA)
    R, C, n, pool = by_hand(losses, y)
    S, e, d, C_U = prior.covariance, np.eye(3), np.diag(R), np.cov(pool.T) / len(pool)
    w = (prior.mean**2 + np.diag(S)) / n
    a = np.array([0.3, -0.2, 0.5])
    expected = sum(w[i] * (e[i] - a) @ C[i] @ (e[i] - a) for i in range(3))
    expected += a @ C_U @ a + (d - R @ a) @ S @ (d - R @ a)
    best = np.linalg.solve(
        sum(w[i] * C[i] for i in range(3)) + C_U + R.T @ S @ R,
        sum(w[i] * C[i] @ e[i] for i in range(3)) + R.T @ S @ d,
    )
    moments = moments_of(losses, y, prior)
    assert error(moments.total, a) == pytest.approx(expected)
    assert minimiser(moments.total) == pytest.approx(best)
    assert moments.estimate(a) == pytest.approx(
        prior.mean @ d + a @ (pool.mean(0) - prior.mean @ R)
    )


def test_error_formula_matches_monte_carlo_and_the_estimate_is_unbiased():
    rng, prior, a = np.random.default_rng(1), ClassPrior.dirichlet(ALPHA), np.array([0.3, 0.1, 0.2])
    risks, misses, formula = class_risks(log_loss, 3), [], []
    for shares in prior.sample(3000):
        # The shares in use miss the true ones by the prior's covariance.
        _, f0, y, _ = by_class(rng, prior.mean, [20, 15, 10], 60)
        guessed = moments_of(log_loss(f0), y, ClassPrior.known(shares))
        misses.append(guessed.estimate(a) - prior.mean @ risks)
        moments = moments_of(log_loss(f0), y, prior)
        formula.append(error(moments.total - moments.prior_noise, a))
    assert np.mean(np.square(misses)) == pytest.approx(np.mean(formula), rel=0.07)
    assert abs(np.mean(misses)) < 3 * np.std(misses) / np.sqrt(len(misses))


def test_a_known_prior_and_an_endless_pool_give_the_papers_coefficients():
    _, f0, y, _ = by_class(np.random.default_rng(2), ALPHA / 20, [30, 20, 10], 400_000)
    _, C, n, _ = by_hand(log_loss(f0), y)
    w = (ALPHA / 20) ** 2 / n
    paper = np.linalg.solve(np.tensordot(w, C, 1), sum(w[i] * C[i][:, i] for i in range(3)))
    moments = moments_of(log_loss(f0), y, ClassPrior.known(ALPHA / 20))
    assert minimiser(moments.total) == pytest.approx(paper, abs=2e-3)


def test_equal_covariances_give_coefficients_in_proportion_to_the_weights():
    noise = np.random.default_rng(3).normal(size=(25, 3))
    losses, y = np.vstack([noise + shift for shift in range(3)]), np.repeat([0.0, 1, 2], 25)
    prior = ClassPrior.known(ALPHA / 20)
    expected = equal_covariance(prior.squared_shares, np.full(3, 25))
    assert minimiser(moments_of(losses, y, prior).total) == pytest.approx(expected)


@pytest.mark.parametrize("eta", [0.0, 0.4, 1.0])
def test_pnu_is_a_line_in_the_family(eta):
    theta = np.array([0.7, 0.3])
    _, f0, y, _ = by_class(np.random.default_rng(4), theta, 20, 300)
    R, _, _, pool = by_hand(log_loss(f0), y)
    supervised = theta @ np.diag(R)
    positive_unlabelled = theta[1] * (R[1, 1] - R[1, 0]) + pool[:, 0].mean()
    moments = moments_of(log_loss(f0), y, ClassPrior.known(theta))
    expected = (1 - eta) * supervised + eta * positive_unlabelled
    assert moments.estimate(np.array([eta, 0])) == pytest.approx(expected)
    errors = [error(moments.total, a) for a in (minimiser(moments.total), best_pnu(moments.total))]
    assert errors[0] <= errors[1] <= error(moments.total, np.array([eta, 0]))


def test_with_a_symmetric_loss_pnu_is_already_the_best():
    _, f0, y, _ = by_class(np.random.default_rng(5), [0.7, 0.3], 40, 500)
    total = moments_of(1 - f0, y, ClassPrior.known([0.7, 0.3])).total
    assert error(total, best_pnu(total)) == pytest.approx(error(total, minimiser(total)))


def test_grouped_and_crossed_variances_match_statsmodels():
    rng = np.random.default_rng(6)
    stations, days = rng.integers(12, size=300), rng.integers(20, size=300)
    y = rng.normal(size=12)[stations] + rng.normal(size=20)[days] + rng.normal(size=300)
    first, second, by_row = (
        Design.equal(np.ones(300, bool)).moments(y, np.empty((300, 0)), units)
        for units in (stations, days, np.arange(300))
    )
    for moments, groups in [
        (first, stations),
        (crossed(first, second, by_row), np.column_stack([stations, days])),
    ]:
        oracle = sm.OLS(y, np.ones(300)).fit(cov_type="cluster", cov_kwds={"groups": groups})
        tolerance = 1e-6 if groups.ndim == 1 else 0.15  # it subtracts cells, not rows
        assert moments.total[0, 0] == pytest.approx(oracle.bse[0] ** 2, rel=tolerance)


def test_a_small_pool_that_happens_not_to_vary_is_still_noisy():
    control = np.append(np.arange(1000) % 50 == 0, np.zeros(25))[:, None]
    moments = Design.equal(np.arange(1025) < 1000).moments(control[:, 0], control, np.arange(1025))
    assert minimiser(moments.total) == pytest.approx(1, rel=0.02)


def test_held_out_coefficients_do_not_follow_their_own_label():
    rng, errors = np.random.default_rng(7), []
    for _ in range(50):
        controls, labelled = rng.normal(size=(1000, 30)), np.arange(1000) < 40
        moments = Design.equal(labelled).moments(rng.normal(size=1000), controls, np.arange(1000))
        held_out = shrunk(moments, np.zeros(30)).residuals(moments.noise)
        errors.append([error(moments.labels, minimiser(moments.total)), held_out @ held_out])
    in_sample, honest = 40 * np.mean(errors, axis=0)
    assert in_sample < 0.4 and honest == pytest.approx(1, abs=0.1)
