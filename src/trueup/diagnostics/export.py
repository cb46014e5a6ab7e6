"""`to_arviz` and `to_numpyro`: a fitted model in the forms that the Bayesian toolchain reads."""

from typing import Any

import numpy as np

from trueup.diagnostics.class_groups import black_box_groups, class_prior_tree, classifier_groups
from trueup.diagnostics.groups import Groups, as_tree, draw_classes
from trueup.diagnostics.regression_groups import regression_groups
from trueup.diagnostics.subject import Subject
from trueup.errors import InputError
from trueup.residual import sampled
from trueup.residual.classification.sites import categorical_data
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.nuts import CHAINS, Model, check_draws
from trueup.residual.regressor import ResidualRegressor
from trueup.rewrite.class_prior import ClassPrior
from trueup.threads import small_matrices
lazy from trueup.residual import models


@small_matrices()
def to_arviz(
    model: Any,
    draws: int | None = None,
    *,
    X: Any = None,
    f0: Any = None,
    corrected: bool = True,
    conditional: bool = False,
    random_state: Any = 0,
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
    X, f0
        New rows. The group ``predictions`` then holds ``model.sample``'s draws of them: ``mean``
        or ``probability``, and ``y``.
    corrected
        False gives f0 alone as a model of the same labels, for ``az.compare``.
    conditional
        For a regressor, condition each label's likelihood and predictive draws on the residual
        drawn for it. By default the residual is integrated out given the other labels, which
        makes ``az.loo`` far more reliable when the residual is flexible.
    """
    if draws is not None:
        check_draws(draws)
    rng = np.random.default_rng(random_state)
    has_rows = X is not None or f0 is not None
    if isinstance(model, ClassPrior):
        if has_rows or conditional or not corrected:
            raise InputError("X, f0, corrected and conditional do not apply to a ClassPrior.")
        return class_prior_tree(model, CHAINS * (draws or 1000), rng)
    if has_rows and not corrected:
        raise InputError("With corrected=False the predictions are f0 itself. Leave X and f0 out.")
    corrector = Subject.of(model).corrector
    dims = {name: ["label"] for name in ("y", "correction", "f0", "is_wild", "noise_shape")}
    if isinstance(corrector, ResidualRegressor):
        groups = regression_groups(corrector, draws, conditional, corrected, rng)
        coords = {"label": corrector.training_.rows}
    else:
        if conditional:
            raise InputError("conditional applies only to a regressor. Leave it out.")
        groups, coords = (classifier_groups if corrected else black_box_groups)(
            corrector, draws, rng
        )
        coords["class"] = corrector.classes_.tolist()
        dims |= {"weight": ["term"], "bias": ["class"], "f0": ["label", "class"]}
    tree = as_tree(groups, CHAINS, dims, coords)
    if has_rows:
        new = _new_rows(corrector, X, f0, len(groups["log_likelihood"]["y"]), rng)
        dims = {"y": ["row"], "mean": ["row"], "probability": ["row", "class"]}
        found = as_tree(new, CHAINS, dims, coords)["predictions"].to_dataset()
        tree["predictions"] = (
            found.merge(tree["predictions"].to_dataset()) if "predictions" in tree else found
        )
    gate = corrector.gate_
    tree.attrs |= {
        "gate_probability": gate.probability,
        "gate_is_open": int(gate.is_open),
        "log_bayes_factor": gate.log_bayes_factor,
    }
    return tree


def _new_rows(
    model: ResidualRegressor | ResidualClassifier,
    X: Any,
    f0: Any,
    count: int,
    rng: np.random.Generator,
) -> Groups:
    seed = int(rng.integers(2**31))
    if isinstance(model, ResidualClassifier):
        chances = model.sample(X, f0, count, random_state=seed)
        classes = np.where(np.isnan(chances[..., 0]), -1, draw_classes(chances, rng))
        return {"predictions": {"probability": chances, "y": classes}}
    kinds = {"mean": "mean", "y": "label"}
    return {
        "predictions": {
            name: model.sample(X, f0, count, kind, seed) for name, kind in kinds.items()
        }
    }


def to_numpyro(model: Any, *, marginal: bool = False) -> tuple[Model, dict[str, Any]]:
    """A NumPyro model from `trueup.residual.models`, and its arguments for this fit's labels.

    A regressor gives `residual_model`, or with ``marginal`` `marginal_model`, on the kernel and the
    noise's shape that predict. The residuals are in units of ``scales_.residual_scale``, less any
    plain trend, and wild labels are left out. Any other likelihood gives `likelihood_model`.
    A classifier gives `categorical_model`.
    """
    corrector = Subject.of(model).corrector
    if not isinstance(corrector, ResidualRegressor):
        if marginal:
            raise InputError("marginal applies only to a regressor. Leave it out.")
        return models.categorical_model, categorical_data(corrector.posterior_.terms)
    training, solver, law = corrector.training_, corrector.solver(), corrector.fitted_likelihood()
    sampled.check_labels(training.targets)
    if law is not None:
        if marginal:
            raise InputError("marginal needs normal noise and plain labels. Leave it out.")
        labels = training.for_likelihood(corrector.link_, corrector.scales_.residual_scale, law)
        return sampled.latent_model(law, labels, solver)
    sound = ~training.wild
    # These are orthogonal under the labels' precision, which is what makes sampling quick.
    features = (solver.noise[:, None] * solver.spectrum.features(len(sound)))[sound]
    shape = training.noise_shape[sound]
    data = {"residuals": solver.targets[sound], "noise_shape": shape} | sampled.prior_arguments(
        solver
    )
    if marginal:
        return models.marginal_model, data | {"covariance": features @ features.T}
    return models.residual_model, data | {
        "features": features,
        "trust": (shape * np.mean(1 / shape)) ** -2,
    }
