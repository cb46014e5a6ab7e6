"""NUTS on the regression residual: the oracle for the closed form and for the stand-ins."""

from dataclasses import replace
from typing import Any

import numpy as np

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.residual import nuts
from trueup.residual.likelihoods.base import Labels, Likelihood
from trueup.residual.regression.fitting import Fit
from trueup.residual.regression.posterior import Process
from trueup.residual.regression.solver import Solver
lazy from trueup.residual.models import likelihood_model, spectral_model

_MOST_COMPONENTS = 400


def check_labels(residuals: Floats) -> None:
    if len(residuals) > nuts.MOST_LABELS:
        raise InputError(
            f"There are {len(residuals):,} labels and NUTS takes at most {nuts.MOST_LABELS:,}. "
            "Fit on a random sample, or leave inference= out."
        )
    if len(residuals) < 2 or np.ptp(residuals) <= 1e-9 * np.abs(residuals).max():
        raise InputError(
            "Every label differs from f0 by the same amount, so there is no noise to sample. "
            "Add labels, or leave inference= out."
        )


def latent_model(
    likelihood: Likelihood, labels: Labels, solver: Solver
) -> tuple[nuts.Model, dict[str, Any]]:
    """`models.likelihood_model` and its arguments, in coordinates that the stand-ins suggest."""
    name = "residuals" if likelihood.is_calibrated else "labels"
    return likelihood_model(likelihood), {
        "features": solver.noise[:, None] * solver.spectrum.features(_MOST_COMPONENTS),
        name: labels.values,
        "rows": vars(labels.rows).copy(),
        "censored": labels.censored if labels.censored.any() else None,
        "weights": labels.weights,
        "prior_amplitude": solver.amplitude,
        "size": solver.sizes.residual,
        "guess": solver.targets,
        "precision": solver.noise**-2,
    }


def sample_likelihood(
    fit: Fit, labels: Labels, draws: int, rng: np.random.Generator
) -> tuple[nuts.Chains, Fit]:
    """The chains, and the fit with their moments in place of the stand-ins'."""
    assert fit.likelihood is not None
    try:
        chains = nuts.sample(*latent_model(fit.likelihood, labels, fit.solver), draws, rng)
    except (NotImplementedError, ValueError) as error:
        if not labels.censored.any():
            raise
        raise InputError(
            f"NUTS cannot differentiate the tail of the {fit.likelihood.name} likelihood, which "
            "censored= needs. Leave inference= out."
        ) from error
    sites = chains.flat_sites
    process = _process(fit.solver, sites["weights"], float(np.sqrt(np.mean(sites["size"] ** 2))))
    posterior = replace(fit.posterior, process=process.stretched(fit.optimism))
    likelihood = fit.likelihood.at(sites["parameters"].mean(axis=0))
    # The sampler's own coordinates are as large as the draws, and mean nothing to a reader.
    kept = {name: part for name, part in chains.sites.items() if not name.startswith("weights")}
    return replace(chains, sites=kept), replace(fit, posterior=posterior, likelihood=likelihood)


def sample_scales(solver: Solver, draws: int, rng: np.random.Generator) -> nuts.Chains:
    """NUTS on the very posterior that the closed form computes."""
    spectrum, targets = solver.spectrum, solver.whitened
    along = spectrum.project(targets)
    outside = np.sum((targets - spectrum.combine(along)) ** 2)
    # One shape for any rank lets every fit to as many labels share the compiled chain.
    padding = (0, len(targets) - len(along))
    data = {
        "values": np.append(np.pad(spectrum.values, padding), 0.0),
        "energies": np.append(np.pad(along**2, padding), outside),
        "labels": len(targets),
    }
    # Steps are cheap here, and a noise that may be near zero leaves a long tail to explore.
    return nuts.sample(spectral_model, data | prior_arguments(solver), draws, rng, thinning=5)


def prior_arguments(solver: Solver) -> dict[str, float]:
    """The closed form's prior, as the NumPyro models take it."""
    stated = {"size": solver.sizes.residual, "prior_noise": solver.sizes.noise}
    return {"prior_amplitude": solver.amplitude} | {k: v for k, v in stated.items() if v}


def _process(solver: Solver, weights: Floats, size: float) -> Process:
    """From (draws, m) weights of the features, whose prior standard deviation is ``size``."""
    spectrum, covariance = solver.spectrum, np.atleast_2d(np.cov(weights.T))
    leading = np.argsort(-spectrum.values)[:_MOST_COMPONENTS]
    learnt, axes = np.linalg.eigh(size**2 * np.eye(len(covariance)) - covariance)
    extension = spectrum.to_basis[:, leading] / np.sqrt(spectrum.values[leading]) / size**2
    roots = extension @ axes * np.sqrt(np.abs(learnt))
    coefficients, is_learnt = extension @ weights.mean(axis=0), learnt >= min(0, learnt.max())
    kernel = spectrum.kernel.scaled(size**2)
    return Process(kernel, solver.basis, coefficients, roots[:, is_learnt], roots[:, ~is_learnt])
