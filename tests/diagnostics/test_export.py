"""ArviZ reads the exports as they are, and gets the right answers from them."""

from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import trueup
from tests.diagnostics.cases import classes, numbers, regressor
from trueup import ClassPrior, InputError, Prior, ResidualRegressor
from trueup.residual.regression import fitting
from trueup.rewrite.class_prior import PriorSource

GROUPS = {
    "posterior", "prior", "posterior_predictive", "log_likelihood", "log_prior", "observed_data"
}  # fmt: skip
pytestmark = pytest.mark.filterwarnings(
    "ignore:Estimated shape parameter", "ignore:.*deprecated:FutureWarning"
)


@pytest.fixture(scope="module")
def tree():
    X, y, f0, _ = numbers(80)
    y[:20], y[30] = np.nan, y[30] + 15
    return trueup.to_arviz(ResidualRegressor().fit(X, y, f0), draws=500)


def test_groups_dimensions_and_summaries(tree):
    assert set(tree.children) >= GROUPS
    assert tree.log_likelihood.y.dims == ("chain", "draw", "label")
    assert tree.log_likelihood.label.values.tolist() == list(range(20, 80))
    assert tree.constant_data.is_wild.idxmax() == 30
    assert tree.attrs["gate_probability"] > 0.99
    summary = az.summary(tree, round_to="none")
    assert summary.ess_bulk.min() > 1500
    assert summary.loc["delta", "mean"] == pytest.approx(np.sqrt(0.25 + 0.5), abs=0.1)
    shapes = az.loo(tree, pointwise=True).pareto_k
    assert shapes.sel(label=30) < 0.7
    assert (shapes > 0.7).mean() < 0.1
    assert np.isfinite(az.psense_summary(tree)[["prior", "likelihood"]]).all(axis=None)


@pytest.mark.parametrize("name", ["plot_prior_posterior", "plot_loo_pit"])
def test_plots_draw(tree, name):
    assert getattr(az, name)(tree, backend="matplotlib").viz["figure"].item().axes
    plt.close("all")


def test_loo_for_the_marginalised_process_equals_refitting_without_each_label(monkeypatch):
    # Labels that are weighed by their noise in full have exactly the exported likelihood.
    monkeypatch.setattr(fitting, "_POWERS", (1.0,))
    model = regressor(25)
    data, unit = trueup.to_numpyro(model, marginal=True)[1], model.scales_.residual_scale
    logs = np.linspace(-7, 7, 141)
    prior = -np.log(np.cosh(logs))

    def log_evidence(rows):
        """With the noise's scale integrated out, from dense matrices."""
        signal = data["covariance"][np.ix_(rows, rows)] * np.exp(2 * logs)[:, None, None]
        covariance = np.diag(data["noise_shape"][rows] ** 2) + signal
        residuals = unit * data["residuals"][rows]
        misfit = np.linalg.solve(covariance, residuals[:, None])[..., 0] @ residuals
        half = len(rows) / 2
        joint = prior - np.linalg.slogdet(covariance)[1] / 2 - half * np.log(np.pi * misfit)
        return logsumexp(joint) - stats.gamma.logpdf(1, half)

    everyone = np.arange(25)
    expected = log_evidence(everyone) - [log_evidence(np.delete(everyone, i)) for i in everyone]
    found = az.loo(trueup.to_arviz(model), pointwise=True)
    np.testing.assert_allclose(found.elpd_i, expected, atol=0.05)


def test_conditional_terms_are_the_density_at_the_drawn_correction():
    found = trueup.to_arviz(regressor(30), draws=10, conditional=True)
    errors = found.observed_data.y - found.constant_data.f0 - found.predictions.correction
    expected = stats.norm.logpdf(
        errors.transpose(..., "label"),
        scale=found.posterior.noise * found.constant_data.noise_shape,
    )
    np.testing.assert_allclose(found.log_likelihood.y, expected)


def test_compare_picks_the_right_prior_and_the_right_link():
    X, y, f0, _ = numbers(60)
    y, f0 = np.exp(y), np.exp(f0)
    models = {
        "plain": ResidualRegressor(),
        "offset": ResidualRegressor(Prior(shape_weights=(1, 0, 0, 0)), link="log"),
        "right": ResidualRegressor(link="log"),
    }
    trees = {name: trueup.to_arviz(model.fit(X, y, f0), 200) for name, model in models.items()}
    assert az.compare(trees).index.tolist() == ["right", "offset", "plain"]
    # The Jacobian makes it the density of y itself: that of log y, less log y.
    logged = trueup.to_arviz(ResidualRegressor().fit(X, np.log(y), np.log(f0)), 200)
    difference = (trees["right"].log_likelihood.y - logged.log_likelihood.y).mean(["chain", "draw"])
    np.testing.assert_allclose(difference, -np.log(y), atol=0.05)


@pytest.mark.parametrize("labels", [80, 720])
def test_the_tree_describes_the_model_that_predicts(labels):
    X, y, f0, _ = numbers(labels + 30)
    y += X.load.to_numpy() * X.idle.to_numpy()
    model, new = ResidualRegressor().fit(X[:labels], y[:labels], f0[:labels]), slice(labels, None)
    found, known = trueup.to_arviz(model, 150, X=X[new], f0=f0[new]), model.training_
    means, unit = found.predictions.mean(["chain", "draw"]), model.scales_.residual_scale
    errors = (means["mean"] - model.predict(X[new], f0[new])) / found.predictions["mean"].std(
        ["chain", "draw"]
    )
    assert np.abs(errors).max() < 4.5 / np.sqrt(600)
    np.testing.assert_allclose(means.correction, (model.predict(X, f0) - f0)[:labels], atol=0.06)
    assert found.predictions.y.dims == ("chain", "draw", "row")
    held_out = stats.norm.logpdf(
        y[:labels], f0[:labels] + unit * known.held_out, unit * known.spread
    )
    assert np.mean(np.abs(az.loo(found, pointwise=True).elpd_i - held_out)) < 0.1


def test_the_prior_predictive_uses_no_label():
    X, y, f0, _ = numbers(40)
    first, second = (
        trueup.to_arviz(ResidualRegressor().fit(X, labels, f0), 20) for labels in (y, 7 * y[::-1])
    )
    assert first.prior_predictive.equals(second.prior_predictive)
    assert first.prior.equals(second.prior)


@pytest.mark.parametrize("size", [0.0, 1.0])
def test_compare_sets_the_correction_against_the_black_box_alone(size):
    model = regressor(80, size=size)
    alone, both = (az.loo(trueup.to_arviz(model, 200, corrected=c)) for c in (False, True))
    shape = trueup.to_arviz(model, 10, corrected=False).constant_data.noise_shape.values
    errors = (model.training_.labels - model.training_.f0) / shape
    # Each label against the size of the others is Student's t.
    sizes = np.sqrt((errors @ errors - errors**2) / 79)
    assert alone.elpd == pytest.approx(
        np.sum(stats.t.logpdf(errors, 79, scale=sizes) - np.log(shape)), abs=0.3
    )
    assert both.elpd - alone.elpd > 40 if size else abs(both.elpd - alone.elpd) < 4


def test_a_classifier_alone_and_at_new_rows():
    X, y, f0 = classes(400, 300)
    model = trueup.ResidualClassifier().fit(X, y, f0)
    trees = {
        "f0": trueup.to_arviz(model, 300, corrected=False),
        "corrected": trueup.to_arviz(model, 300, X=X[-5:], f0=f0[-5:]),
    }
    table = az.compare(trees)
    assert table.index.tolist() == ["corrected", "f0"]
    own = f0.to_numpy()[np.arange(300), f0.columns.get_indexer(y[:300])]
    assert az.loo(trees["f0"]).elpd == pytest.approx(np.log(own).sum(), abs=0.5)
    found = trees["corrected"].predictions.probability.mean(["chain", "draw"])
    np.testing.assert_allclose(found, model.predict_proba(X[-5:], f0[-5:]), atol=0.03)


def test_classifier_draws_agree_with_its_laplace_fit():
    model = trueup.SelectiveClassifier(max_error=0.4).fit(*classes(500, 160))
    found, fitted = trueup.to_arviz(model, draws=300), model.classifier_.posterior_.coefficients
    assert set(found.children) >= GROUPS
    assert found.posterior["class"].values.tolist() == ["cat", "dog", "fox"]
    assert found.log_likelihood.sizes["label"] == model.trained_.sum()
    weights = found.posterior.weight.values.reshape(1200, -1)
    spreads = np.linalg.norm(fitted.spread, axis=1)
    assert (np.abs(weights.mean(axis=0) - fitted.weights) < 0.12 * spreads).all()
    np.testing.assert_allclose(weights.std(axis=0), spreads, rtol=0.1)
    assert az.loo(found, pointwise=True).pareto_k.max() < 0.7
    assert "weight[temperature]" in az.psense_summary(found, var_names="weight").index


def test_class_priors():
    stated = trueup.to_arviz(ClassPrior.dirichlet({"spam": 3, "ham": 9}))
    shares = stated.posterior.share
    assert shares.sel({"class": "spam"}).mean() == pytest.approx(0.25, abs=0.01)
    expected = stats.beta.logpdf(shares[..., 0], 3, 9)
    np.testing.assert_allclose(stated.log_prior.share_prior, expected)

    rng = np.random.default_rng(0)
    confusion = rng.dirichlet([8, 4, 2], (200, 2))
    labels, verdicts = np.array([0, 1, -1, 1, -1]), np.array([0, -1, 1, 0, 1])
    source = PriorSource(
        labels, verdicts, np.ones(2), confusion[..., :2], np.zeros((2, 100), bool), 2.0, "random"
    )
    prior = replace(ClassPrior.from_draws(rng.dirichlet([5, 5], 200)), source=source)
    found = trueup.to_arviz(prior)
    assert set(found.children) >= GROUPS
    terms = found.log_likelihood.verdict.sel(label=1).values.ravel()
    np.testing.assert_allclose(terms, np.log(prior.draws[:, 1] * confusion[:, 1, 2]))
    assert found.constant_data.pool_verdicts.values.tolist() == [0, 2, 0]


def test_what_has_no_posterior_is_named():
    X, _, f0, _ = numbers(20)
    with pytest.raises(InputError, match="Every label equals f0"):
        trueup.to_arviz(ResidualRegressor().fit(X, f0, f0))
    with pytest.raises(InputError, match="A DataFrame has no residual model"):
        trueup.to_arviz(X)
    with pytest.raises(InputError, match="draws must be"):
        trueup.to_arviz(regressor(20), draws=-1)
