"""`to_arviz` and `to_numpyro`: a fitted model in the forms that the Bayesian toolchain reads."""

from typing import Any

import numpy as np

from trueup.diagnostics.class_groups import class_prior_tree, classifier_tree
from trueup.diagnostics.regression_groups import regression_tree
from trueup.diagnostics.subject import Subject
from trueup.residual import sampled
from trueup.residual.classification.sites import categorical_data
from trueup.residual.noise_model import NoiseModel
from trueup.residual.nuts import CHAINS, Model, check_draws
from trueup.residual.prior import Prior
from trueup.residual.regression.kernels import prior_kernels
from trueup.residual.regressor import ResidualRegressor
from trueup.rewrite.class_prior import ClassPrior
from trueup.threads import small_matrices


@small_matrices()
def to_arviz(
    model: Any, draws: int | None = None, *, conditional: bool = False, random_state: Any = 0
) -> Any:
    """The posterior given that f0 needs a correction, as an ``xarray.DataTree``.

    The gate's probability is in ``attrs``. ``log_likelihood`` has one term for each label.

    Parameters
    ----------
    model
        A fitted regressor or classifier, `trueup.run`'s result, or a `ClassPrior`.
    draws
        In each of four chains. By default 1,000 (500 for a classifier), or fewer for very many
        labels. A model that was fitted by NUTS has its draws already.
    conditional
        For a regressor, condition each label's likelihood and predictive draws on the residual
        drawn for it. By default the residual is integrated out given the other labels, which
        makes ``az.loo`` far more reliable when the residual is flexible.
    """
    if draws is not None:
        check_draws(draws)
    rng = np.random.default_rng(random_state)
    if isinstance(model, ClassPrior):
        return class_prior_tree(model, CHAINS * (draws or 1000), rng)
    corrector = Subject.of(model).corrector
    if isinstance(corrector, ResidualRegressor):
        tree = regression_tree(corrector, draws, conditional, rng)
    else:
        tree = classifier_tree(corrector, draws, rng)
    gate = corrector.gate_
    tree.attrs |= {
        "gate_probability": gate.probability,
        "gate_is_open": int(gate.is_open),
        "log_bayes_factor": gate.log_bayes_factor,
    }
    return tree


def to_numpyro(model: Any, *, marginal: bool = False) -> tuple[Model, dict[str, Any]]:
    """A NumPyro model from `trueup.residual.models`, and its arguments for this fit's labels.

    A regressor gives `residual_model` on its tuned kernel, or with ``marginal`` the closed form's
    own mixture as `marginal_model`. Their residuals are in units of ``scales_.residual_scale``.
    A classifier gives `categorical_model`.
    """
    from trueup.residual import models

    corrector = Subject.of(model).corrector
    if not isinstance(corrector, ResidualRegressor):
        return models.categorical_model, categorical_data(corrector.label_set().terms())
    training, posterior = corrector.training_, corrector.posterior_
    points = training.points
    sampled.check_labels(training.targets)
    if marginal:
        prior = corrector.prior or Prior()
        shape = (points.linear.shape[1], points.codes.shape[1], len(points))
        kernels, weights = prior_kernels(prior, *shape)
        return models.marginal_model, {
            "covariances": np.stack([kernel(points, points) for kernel in kernels]),
            "weights": weights,
            "residuals": training.tamed,
            "prior_amplitude": prior.amplitude,
        }
    if isinstance(posterior, sampled.SampledPosterior):
        return models.residual_model, posterior.model.data(training)
    plain = NoiseModel.of("normal", posterior.kernels[-1], training, np.zeros(len(points)))
    return models.residual_model, plain.data(training)
