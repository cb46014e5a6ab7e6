"""The weights and biases as `models.categorical_model` takes and names them."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.residual.classification.training import Terms
from trueup.residual.classification.weights import WeightPrior, fit_weights


def categorical_data(terms: Terms) -> dict[str, Any]:
    """The model's arguments."""
    prior = terms.prior
    free, gains = ~prior.non_negative, prior.non_negative
    return {
        "logits": terms.logits,
        "terms": terms.values,
        "labels": terms.labels,
        "weight_prior": (prior.mean[free], prior.covariance[np.ix_(free, free)]),
        "gain_prior": (prior.mean[gains], np.sqrt(prior.covariance.diagonal()[gains])),
        "bias_spread": prior.bias_spread,
        "worth": terms.worth,
    }


def parameters(sites: dict[str, Floats]) -> Floats:
    """(draws, terms + classes): the sites side by side, in the order of `Laplace`."""
    return np.hstack([sites["weight"], sites["gain"], sites["bias"]])


def sample_laplace(data: dict[str, Any], count: int, random_state: Any = 0) -> dict[str, Floats]:
    """``count`` independent draws of the sites of ``categorical_model(**data)``, with no chains.

    They come from Laplace's approximation, cut off where a gain is zero. ``data`` has the keys
    that `trueup.to_numpyro` gives a classifier.
    """
    if data.get("features") is not None:
        raise InputError("Laplace's method does not cover features=. Use sample, which is NUTS.")
    (mean, covariance), (gains, spreads) = data["weight_prior"], data["gain_prior"]
    size = len(data["terms"])
    prior = WeightPrior(
        np.append(mean, gains),
        block_diag(covariance, np.diag(spreads**2)),
        np.arange(size) >= len(mean),
        data["bias_spread"],
    )
    laplace = fit_weights(data["logits"], data["terms"], data["labels"], data["worth"], prior)
    draws = laplace.draws(count, np.random.default_rng(random_state))
    parts = np.split(draws, [len(mean), size], axis=1)
    return dict(zip(("weight", "gain", "bias"), parts, strict=True))
