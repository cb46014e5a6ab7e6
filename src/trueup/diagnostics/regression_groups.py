"""A fitted regressor's draws, arranged for ArviZ."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import stats

from trueup.arrays import Floats
from trueup.diagnostics.groups import Groups, as_held_out, default_draws
from trueup.errors import InputError
from trueup.residual import nuts
from trueup.residual.likelihoods.base import Labels, Likelihood
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.kernels import prior_kernels
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.screening import log_spread
from trueup.residual.regression.sites import Tilted, draw_parameters, improved
from trueup.residual.regression.solver import unit_kernel
from trueup.residual.regressor import ResidualRegressor

# The noise's prior has no scale. Prior draws take its part within these shares of f0's spread.
_PRIOR_NOISE = (0.01, 1.0)
_ALONE_STEPS = 50


@dataclass(frozen=True)
class _Draws:
    """Parameters, and (draws, n) corrections and labels, in the link's own units.

    `residuals` are new draws of what the likelihood models, and `terms` the log densities of
    what it saw.
    """

    parameters: dict[str, Floats]
    corrections: Floats
    residuals: Floats
    terms: Floats | None = None
    groups: Groups = field(default_factory=dict)

    def summary(self) -> dict[str, Floats]:
        if "amplitude" not in self.parameters:
            return self.parameters
        return self.parameters | {
            "delta": np.sqrt(np.mean(self.corrections**2, axis=1)),
            "mean_correction": self.corrections.mean(axis=1),
        }


def regression_groups(
    model: ResidualRegressor,
    draws: int | None,
    conditional: bool,
    corrected: bool,
    rng: np.random.Generator,
) -> Groups:
    training, link, law = model.training_, model.link_, model.fitted_likelihood()
    if not np.where(training.wild, 0, training.targets).any():
        raise InputError(
            "Every label equals f0, so there is no noise and no posterior to draw from. "
            "Check that f0 was not computed from the labels."
        )
    count = nuts.CHAINS * (draws or default_draws(1000, len(training.rows)))
    prior_rng, rng = rng.spawn(2)
    if law is not None:
        after = _with_likelihood(model, law, count, conditional, corrected, rng)
    elif corrected:
        after = _closed_form(model, count, conditional, rng)
    else:
        after = _black_box_alone(model, count, rng)
    before = _prior(model, law, len(after.residuals), corrected, prior_rng)

    def labels(draws: _Draws) -> dict[str, Floats]:
        if law is not None and not law.is_calibrated:
            return {"y": draws.residuals.clip(*model.outcome_.bounds)}
        linked = link(training.f0) + draws.residuals
        # The prior's tail would overflow the exponential.
        found = link.inverse(linked.clip(max=300) if link.is_log else linked)
        return {"y": found.clip(*model.outcome_.bounds)}

    assert after.terms is not None
    terms = after.terms
    if law is None or not law.has_heavy_tails:
        terms[:, training.wild] = as_held_out(terms[:, training.wild])
    if law is None or law.is_calibrated:
        # Densities of the label itself, so that models with other links and scales compare.
        is_exact = True if training.censored is None else training.censored == 0
        terms += is_exact * np.log(link.slope(training.labels) / model.scales_.residual_scale)
    return after.groups | {
        "posterior": after.summary(),
        "prior": before.summary(),
        "posterior_predictive": labels(after),
        "predictions": {"correction": after.corrections},
        "log_likelihood": {"y": terms},
        "prior_predictive": labels(before),
        "observed_data": {"y": link.inverse(training.labels) if link.period else training.labels},
        "constant_data": {"f0": training.f0, "is_wild": training.wild}
        | after.groups.get("constant_data", {}),
    }


def _normal(
    model: ResidualRegressor,
    parameters: dict[str, Floats],
    corrections: Floats,
    mean: Floats,
    spread: Floats,
    groups: Groups,
    rng: np.random.Generator,
) -> _Draws:
    """From labels that are normal, and all else in the units of the targets."""
    unit, terms = (
        model.scales_.residual_scale,
        stats.norm.logpdf(model.training_.targets, mean, spread),
    )
    parameters = parameters | {"noise": unit * parameters["noise"]}
    return _Draws(parameters, unit * corrections, unit * rng.normal(mean, spread), terms, groups)


def _closed_form(
    model: ResidualRegressor, count: int, conditional: bool, rng: np.random.Generator
) -> _Draws:
    training, chains, solver = model.training_, model.chains_, model.solver()
    if chains is None:
        amplitude, noise = solver.draw_scales(count, rng)
        log_noise = solver.sizes.log_prior_of_noise(noise)
        sampling = {"diverging": np.zeros(count, dtype=bool)}
    else:
        amplitude, noise = chains.flat("amplitude"), chains.flat("noise")
        log_noise, sampling = chains.log_prior["noise"].ravel(), nuts.flattened(chains.stats)
    groups: Groups = {
        "log_prior": _log_prior_of_amplitude(model, amplitude) | {"noise": log_noise},
        "sample_stats": sampling,
        "constant_data": {"noise_shape": training.noise_shape},
    }
    corrections = training.level + solver.draw_at_labels(amplitude, noise, rng)
    if model.posterior_.centre:
        # Formats 1 and 2 predict about the fixed kernels' mean as well, which is not this one's.
        own = replace(model.posterior_, process=solver.process(), centre=[])
        corrections += model.posterior_.mean(training.points) - own.mean(training.points)
    parameters, scales = (
        {"amplitude": amplitude, "noise": noise},
        np.outer(noise, training.noise_shape),
    )
    if conditional:
        return _normal(model, parameters, corrections, corrections, scales, groups, rng)
    # The parameters move each label's held-out prediction about the one that the fit calibrated.
    (mean, variance), (centre, doubt) = solver.held_out_given(amplitude, noise), solver.held_out
    stretch = training.spread / np.sqrt(doubt + solver.noise_variance * training.noise_shape**2)
    mean += training.held_out - centre
    spread = stretch * np.sqrt(variance + scales**2)
    return _normal(model, parameters, corrections, mean, spread, groups, rng)


def _black_box_alone(model: ResidualRegressor, count: int, rng: np.random.Generator) -> _Draws:
    """No residual, and normal noise whose size varies between rows as f0's errors do."""
    training, prior = model.training_, model.prior or Prior()
    mixture = Mixture.of(prior, training.points, choose_basis(prior, training.points))
    shape = np.exp(log_spread(mixture, training.targets, training.wild).held_out)
    errors = (training.targets / shape)[~training.wild]
    noise = np.sqrt(errors @ errors / rng.chisquare(len(errors), count))
    groups = {"log_prior": {"noise": -np.log(noise)}, "constant_data": {"noise_shape": shape}}
    nothing = np.zeros((count, len(shape)))
    return _normal(model, {"noise": noise}, nothing, nothing, np.outer(noise, shape), groups, rng)


def _with_likelihood(
    model: ResidualRegressor,
    law: Likelihood,
    count: int,
    conditional: bool,
    corrected: bool,
    rng: np.random.Generator,
) -> _Draws:
    training, chains, unit = model.training_, model.chains_, model.scales_.residual_scale
    labels, sites = training.for_likelihood(model.link_, unit, law), training.sites
    assert sites is not None
    mean, variance, groups, shown = sites.mean, sites.variance, {}, {}
    if not corrected:
        labels, mean, variance = _without_trend(labels, law), 0 * mean, 0 * variance + 1e-12
        law = improved(law, labels, Tilted.of(law, labels, mean, variance), _ALONE_STEPS)
    if chains is not None and corrected:
        found = chains.flat_sites
        parameters, size, latent = found["parameters"], found["size"], found["correction"]
        groups["sample_stats"] = nuts.flattened(chains.stats)
    else:
        parameters = draw_parameters(
            law, labels, Tilted.of(law, labels, mean, variance), count, rng
        )
        size, latent = np.ones(count), np.zeros((count, len(mean)))
        groups["sample_stats"] = {"diverging": np.zeros(count, dtype=bool)}
    laws, log_priors = [law.at(each) for each in parameters], {}
    means, variances = np.broadcast_to(mean, latent.shape), np.broadcast_to(variance, latent.shape)
    if corrected:
        solver, ones = model.solver(), np.ones(len(laws))
        if chains is None:
            size = solver.draw_scales(count, rng)[0]
            latent = solver.draw_at_labels(size, ones, rng)
        means, variances = solver.held_out_given(size, ones)
        shown, log_priors = {"amplitude": size}, _log_prior_of_amplitude(model, size)
    if conditional:
        means, variances = latent, np.zeros_like(latent)
    # A wild label has no weight in the fit, but a density all the same.
    scored = replace(labels, weights=np.where(labels.weights > 0, labels.weights, 1.0))
    near = Tilted.of(law, scored, mean, variance)
    terms = [
        Tilted.of(each, scored, centre, doubt, near).log_densities(each, scored)
        if corrected and not conditional
        else each.log_likelihood(scored, centre)
        for each, centre, doubt in zip(laws, means, np.maximum(variances, 1e-14), strict=True)
    ]
    groups["log_prior"] = log_priors | _stacked([each.log_priors() for each in laws])
    groups["constant_data"] = {"noise_shape": training.noise_shape}
    residuals = rng.normal(means, np.sqrt(variances))
    draws = _drawn(model, laws, labels, latent, residuals, unit, rng)
    return replace(draws, parameters=shown | draws.parameters, terms=np.array(terms), groups=groups)


def _drawn(
    model: ResidualRegressor,
    laws: list[Likelihood],
    labels: Labels,
    latent: Floats,
    residuals: Floats,
    unit: float,
    rng: np.random.Generator,
) -> _Draws:
    """For each law: the correction at its ``latent`` residuals, and labels at its ``residuals``."""
    rows, parameters = labels.rows, _stacked([law.named() for law in laws])
    means = np.array([law.mean(each, rows) for law, each in zip(laws, latent, strict=True)])
    drawn = np.array([law.draw(each, rows, rng) for law, each in zip(laws, residuals, strict=True)])
    if not laws[0].is_calibrated:
        return _Draws(parameters, means - model.training_.f0, drawn)
    return _Draws(parameters | {"noise": unit * parameters["noise"]}, unit * means, unit * drawn)


def _prior(
    model: ResidualRegressor,
    law: Likelihood | None,
    count: int,
    corrected: bool,
    rng: np.random.Generator,
) -> _Draws:
    """From the fixed kernels. No label plays a part, but in the units of another likelihood."""
    training, prior, unit = model.training_, model.prior or Prior(), model.scales_.residual_scale
    points, sizes = training.points, model.sizes(prior)
    unit = unit if law is None or law.is_calibrated else 1.0
    noise: Floats
    if law is not None and not law.is_calibrated:
        noise = np.ones(count)
    elif sizes.noise is None:
        noise = model.scales_.f0_scale * np.exp(
            rng.uniform(*map(math.log, _PRIOR_NOISE), size=count)
        )
    else:
        noise = unit * sizes.draw_noise(count, rng)
    latent, shown = np.zeros((count, len(points))), {}
    if corrected:
        amplitude = prior.amplitude * np.abs(rng.standard_cauchy(count))
        shown["amplitude"] = amplitude if sizes.residual is None else unit * sizes.residual / noise
        kernels, weights = prior_kernels(prior, points)
        chosen = rng.choice(len(kernels), count, p=weights)
        for index in np.unique(chosen):
            kernel, among = unit_kernel(kernels[index], points), chosen == index
            latent[among] = kernel.paths(points, int(among.sum()), rng)(points).T
        latent *= (shown["amplitude"] * noise)[:, None]
    if law is None:
        return _Draws(shown | {"noise": noise}, latent, rng.normal(latent, noise[:, None]))
    labels = _without_trend(training.for_likelihood(model.link_, unit, law), law)
    laws = [law.from_prior(rng) for _ in range(count)]
    if law.is_calibrated:
        pairs = zip(laws, np.log(noise / unit), strict=True)
        laws = [each.at(np.append(size, each.parameters[1:])) for each, size in pairs]
    draws = _drawn(model, laws, labels, latent / unit, latent / unit, unit, rng)
    return replace(draws, parameters=shown | draws.parameters)


def _without_trend(labels: Labels, law: Likelihood) -> Labels:
    if not law.is_calibrated:
        return labels
    return replace(labels, rows=replace(labels.rows, f0=0 * labels.values))


def _log_prior_of_amplitude(model: ResidualRegressor, amplitude: Floats) -> dict[str, Floats]:
    prior = model.prior or Prior()
    if prior.size is not None:
        return {}
    return {"amplitude": stats.halfcauchy.logpdf(amplitude, scale=prior.amplitude)}


def _stacked(records: list[dict[str, Floats]] | list[dict[str, float]]) -> dict[str, Floats]:
    return {name: np.array([each[name] for each in records]) for name in records[0]}
