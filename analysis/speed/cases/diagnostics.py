"""Posterior draws beside NumPyro's NUTS, and the diagnostics of a fitted regressor."""

from functools import partial
from typing import Any

import numpy as np

import trueup
from analysis.speed.case import Case, Work, call, peer_both_ways, tenfold
from analysis.speed.inputs import LABELS, Inputs

SIZES = tenfold(LABELS), "labels"


def fit_and_draw(inputs: Inputs, labels: int, **settings: Any) -> Work:
    X, y = inputs.numbers(labels)

    def work() -> dict[str, np.ndarray]:
        model = trueup.ResidualRegressor(f0="f0", **settings).fit(X, y)
        return {name: draws.values for name, draws in trueup.to_arviz(model).posterior.items()}

    return work


def marginal_nuts(inputs: Inputs, labels: int) -> Work:
    from analysis.baselines.posterior import nuts_draws
    from analysis.baselines.regression import design_matrix

    X, y = inputs.numbers(labels)
    points = np.asarray(design_matrix(X))
    distances = np.sqrt(np.mean((points[:, None] - points) ** 2, axis=2))
    return partial(nuts_draws, distances, (y - X.f0).to_numpy())


def effective_draws(inputs: Inputs, labels: int, draws: dict[str, np.ndarray]) -> float:
    """The bulk effective sample size of the worst parameter."""
    import arviz

    return min(float(arviz.ess(values)) for values in draws.values())


def of_regressor(name: str, inputs: Inputs, labels: int) -> Work:
    return call(name, inputs.regressor(labels))


def hundred_priors(inputs: Inputs, labels: int) -> Work:
    scales = trueup.Prior().length_scales
    priors = [
        trueup.Prior(amplitude, some)
        for amplitude in np.geomspace(0.05, 20, 20)
        for some in [scales, *zip(scales)]
    ]
    skipped = dict.fromkeys(["amplitude", "length_scale", "smoothness", "odds"], ())
    return call("sensitivity", inputs.regressor(labels), priors=priors, **skipped)


def figure(inputs: Inputs, labels: int) -> Work:
    return call("plot", trueup.where_wrong(inputs.regressor(labels)))


DRAWN = (LABELS,), "labels", effective_draws
CASES = [
    Case("to_arviz, with the fit", fit_and_draw, *SIZES, effective_draws),
    Case(
        'to_arviz, with a fit by inference="nuts"',
        partial(fit_and_draw, inference="nuts"),
        *DRAWN,
        compiles=True,
        quick_size=20,
    ),
    *peer_both_ways("NumPyro NUTS, marginal GP", marginal_nuts, *DRAWN, compiles=True),
    *(
        Case(name, partial(of_regressor, name), *SIZES)
        for name in ("to_numpyro", "cross_checks", "where_wrong", "sensitivity")
    ),
    Case("sensitivity, 100 priors", hundred_priors, (LABELS,), "labels"),
    Case("plot", figure, *SIZES),
]
