"""A fitted regressor's draws, arranged for ArviZ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from trueup.arrays import Floats
from trueup.diagnostics.groups import Groups, as_tree, default_draws
from trueup.errors import InputError
from trueup.residual import draws as exact
from trueup.residual import nuts
from trueup.residual.noise_model import log_density
from trueup.residual.prior import Prior
from trueup.residual.regression.kernels import Kernel
from trueup.residual.regression.posterior import prior_mixture
from trueup.residual.regressor import ResidualRegressor
from trueup.residual.sampled import SampledPosterior

_SHOWN = ("amplitude", "noise", "degrees_of_freedom", "unevenness")


@dataclass(frozen=True)
class _Draws:
    """Draws in the units of the targets: parameters, and (draws, n) residuals and noise scales."""

    parameters: dict[str, Floats]
    corrections: Floats
    scales: Floats

    @property
    def freedom(self) -> Floats | None:
        freedom = self.parameters.get("degrees_of_freedom")
        return None if freedom is None else freedom[:, None]


@dataclass(frozen=True)
class _Parts:
    """``held_out`` is the residual's mean and variance at each label, given the other labels."""

    posterior: _Draws
    prior: _Draws
    held_out: tuple[Floats, Floats] | None
    groups: Groups
    coords: dict[str, Any]


def regression_tree(
    model: ResidualRegressor, draws: int | None, conditional: bool, rng: np.random.Generator
) -> Any:
    training, link, unit = model.training_, model.link_, model.scales_.residual_scale
    if isinstance(model.posterior_, SampledPosterior):
        parts = _sampled(model, conditional, rng)
    else:
        parts = _closed_form(model, draws, conditional, rng)

    def summary(found: _Draws) -> dict[str, Floats]:
        return found.parameters | {
            "noise": unit * found.parameters["noise"],
            "delta": unit * np.sqrt(np.mean(found.corrections**2, axis=1)),
            "mean_correction": unit * found.corrections.mean(axis=1),
        }

    def labels(found: _Draws, mean: Floats, variance: Any) -> dict[str, Floats]:
        shape, freedom = mean.shape, found.freedom
        if freedom is None:
            targets = mean + np.sqrt(variance + found.scales**2) * rng.standard_normal(shape)
        else:
            targets = rng.normal(mean, variance**0.5) + found.scales * rng.standard_t(
                freedom, shape
            )
        linked = link(training.f0) + unit * targets
        # The prior's tail would overflow the exponential.
        return {"y": link.inverse(linked.clip(max=300) if link.is_log else linked)}

    posterior = parts.posterior
    mean, variance = parts.held_out or (posterior.corrections, 0.0)
    terms = log_density(training.targets - mean, variance, posterior.scales, posterior.freedom)
    if posterior.freedom is None:
        terms[:, training.wild] = _as_held_out(terms[:, training.wild])
    # Densities of the label itself, so that models with other links and scales compare.
    terms += np.log(link.slope(training.labels) / unit)
    groups = {
        "posterior": summary(posterior),
        "posterior_predictive": labels(posterior, mean, variance),
        "predictions": {"correction": unit * posterior.corrections},
        "log_likelihood": {"y": terms},
        "prior": summary(parts.prior),
        "prior_predictive": labels(parts.prior, parts.prior.corrections, 0.0),
        "observed_data": {"y": training.labels},
    } | parts.groups
    groups["constant_data"] = groups.get("constant_data", {}) | {
        "f0": training.f0,
        "is_wild": training.wild,
    }
    dims = {name: ["label"] for name in ("y", "correction", "f0", "is_wild")}
    dims |= {"kernel_probability": ["kernel_name"], "kernel_prior": ["kernel_name"]}
    return as_tree(groups, nuts.CHAINS, dims, parts.coords | {"label": training.rows})


def _closed_form(
    model: ResidualRegressor, draws: int | None, conditional: bool, rng: np.random.Generator
) -> _Parts:
    training, chains = model.training_, model.chains_
    targets = training.tamed
    if not targets.any():
        raise InputError(
            "Every label equals f0, so there is no noise and no posterior to draw from. "
            "Check that f0 was not computed from the labels."
        )
    mixture = prior_mixture(model.prior or Prior(), training.points, rng)[0]
    if chains is None:
        draws = draws or default_draws(1000, len(targets))
        hyper = exact.draw_hyperparameters(mixture, targets, nuts.CHAINS * draws, rng)
        log_noise = -np.log(hyper.noise)
    else:
        scales = chains.flat("amplitude"), chains.flat("noise")
        hyper = exact.Hyperparameters(exact.draw_kernels(mixture, targets, *scales, rng), *scales)
        log_noise = chains.log_prior["noise"].ravel()
    count, kernels = len(hyper.noise), len(mixture.weights)
    # The noise's prior has no scale to draw from, so prior draws borrow the posterior's noise.
    before = exact.Hyperparameters(
        rng.choice(kernels, count, p=mixture.weights),
        mixture.amplitude * np.abs(rng.standard_cauchy(count)),
        hyper.noise,
    )

    def drawn(given: exact.Hyperparameters, data: Floats | None) -> _Draws:
        corrections = exact.draw_corrections(mixture, data, given, rng)
        parameters = {"amplitude": given.amplitude, "noise": given.noise}
        return _Draws(parameters, corrections, given.noise[:, None])

    groups = {
        "log_prior": {
            "amplitude": stats.halfcauchy.logpdf(hyper.amplitude, scale=mixture.amplitude),
            "noise": log_noise,
            "kernel": np.log(mixture.weights)[hyper.kernel],
        },
        "sample_stats": {"kernel": hyper.kernel, "diverging": np.zeros(count, dtype=bool)}
        | (nuts.flattened(chains.stats) if chains else {}),
        "constant_data": {
            "kernel_prior": mixture.weights,
            "kernel_probability": np.bincount(hyper.kernel, minlength=kernels) / count,
        },
    }
    held_out = None if conditional else exact.held_out_corrections(mixture, targets, hyper)
    names = {"kernel_name": [_kernel_name(spectrum.kernel) for spectrum in mixture.spectra]}
    return _Parts(drawn(hyper, targets), drawn(before, None), held_out, groups, names)


def _sampled(model: ResidualRegressor, conditional: bool, rng: np.random.Generator) -> _Parts:
    from trueup.residual.models import residual_model

    noise, training, chains = model.posterior_.model, model.training_, model.chains_
    assert chains is not None
    sites, densities = chains.flat_sites, nuts.flattened(chains.log_prior)
    unobserved = noise.data(training) | {"residuals": None}
    before = nuts.sample_prior(residual_model, unobserved, len(sites["noise"]), rng)

    def drawn(given: dict[str, Any]) -> _Draws:
        parameters = {name: given[name] for name in _SHOWN if name in given}
        return _Draws(parameters, given["weights"] @ noise.signal.at_labels.T, noise.scales(given))

    # The sampler's site is amplitude times noise.
    densities["amplitude"] = densities["size"] + np.log(sites["noise"])
    groups = {
        "log_prior": {name: densities[name] for name in _SHOWN if name in densities},
        "sample_stats": nuts.flattened(chains.stats),
    }
    held_out = None if conditional else noise.held_out(sites, noise.observed(training), rng)
    return _Parts(drawn(sites), drawn(before), held_out, groups, {})


def _as_held_out(terms: Floats) -> Floats:
    """Terms of labels that the posterior never saw, so that ``az.loo`` does not remove them again.

    Each becomes its log predictive density. A trace of variation is kept: PSIS refuses constants.
    """
    density = logsumexp(terms, axis=0) - np.log(len(terms))
    return density + 1e-3 * (stats.rankdata(terms, axis=0) / len(terms) - 0.5)


def _kernel_name(kernel: Kernel) -> str:
    if kernel.matern:
        scale = (kernel.relevance[0] * len(kernel.relevance)) ** -0.5
        return f"Matérn, length scale {scale:.3g}"
    if kernel.effects.any():
        return "linear with categories"
    if not kernel.slopes.any():
        return "offset"
    # An affine function of f0 gives it half the offset's variance; a linear one gives it more.
    return "affine in f0" if kernel.slopes.sum() < kernel.offset else "linear"
