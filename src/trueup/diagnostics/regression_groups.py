"""A fitted regressor's draws, arranged for ArviZ."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from trueup.arrays import Floats
from trueup.diagnostics.groups import Groups, as_held_out, default_draws
from trueup.errors import InputError
from trueup.residual import nuts
from trueup.residual.noise_model import NoiseModel, log_density
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.kernels import prior_kernels
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.screening import log_spread
from trueup.residual.regressor import ResidualRegressor

_SHOWN = ("amplitude", "noise", "degrees_of_freedom", "unevenness")
# The noise's prior has no scale. Prior draws take its part within these shares of f0's spread.
_PRIOR_NOISE = (0.01, 1.0)


@dataclass(frozen=True)
class _Draws:
    """Draws on the link's scale, in some unit: parameters, and (draws, n) values at the labels.

    A label is `scales` times the noise, about a normal variable with `mean` and `variance`.
    """

    parameters: dict[str, Floats]
    corrections: Floats
    mean: Floats
    variance: Floats | float
    scales: Floats
    groups: Groups = field(default_factory=dict)

    @property
    def freedom(self) -> Floats | None:
        freedom = self.parameters.get("degrees_of_freedom")
        return None if freedom is None else freedom[:, None]

    def summary(self, unit: float) -> dict[str, Floats]:
        shown = self.parameters | {"noise": unit * self.parameters["noise"]}
        if "amplitude" in shown:
            shown["delta"] = unit * np.sqrt(np.mean(self.corrections**2, axis=1))
            shown["mean_correction"] = unit * self.corrections.mean(axis=1)
        return shown

    def residuals(self, rng: np.random.Generator) -> Floats:
        shape, freedom = self.mean.shape, self.freedom
        noise = rng.standard_normal(shape) if freedom is None else rng.standard_t(freedom, shape)
        return rng.normal(self.mean, self.variance**0.5) + self.scales * noise


def regression_groups(
    model: ResidualRegressor,
    draws: int | None,
    conditional: bool,
    corrected: bool,
    rng: np.random.Generator,
) -> Groups:
    training, link, unit = model.training_, model.link_, model.scales_.residual_scale
    if not np.where(training.wild, 0, training.targets).any():
        raise InputError(
            "Every label equals f0, so there is no noise and no posterior to draw from. "
            "Check that f0 was not computed from the labels."
        )
    count, (prior_rng, rng) = (
        nuts.CHAINS * (draws or default_draws(1000, len(training.rows))),
        rng.spawn(2),
    )
    if not corrected:
        after = _black_box_alone(model, count, rng)
    elif model.noise_model_ is None:
        after = _closed_form(model, count, conditional, rng)
    else:
        after = _sampled(model, model.noise_model_, conditional, rng)
    before = _prior(model, len(after.mean), corrected, prior_rng)

    def labels(residuals: Floats) -> dict[str, Floats]:
        linked = link(training.f0) + residuals
        # The prior's tail would overflow the exponential.
        return {"y": link.inverse(linked.clip(max=300) if link.is_log else linked)}

    terms = log_density(training.targets - after.mean, after.variance, after.scales, after.freedom)
    if after.freedom is None:
        terms[:, training.wild] = as_held_out(terms[:, training.wild])
    return after.groups | {
        "posterior": after.summary(unit),
        "prior": before.summary(1.0),
        "posterior_predictive": labels(unit * after.residuals(rng)),
        "predictions": {"correction": unit * after.corrections},
        # Densities of the label itself, so that models with other links and scales compare.
        "log_likelihood": {"y": terms + np.log(link.slope(training.labels) / unit)},
        "prior_predictive": labels(before.residuals(prior_rng)),
        "observed_data": {"y": training.labels},
        "constant_data": {"f0": training.f0, "is_wild": training.wild}
        | after.groups.get("constant_data", {}),
    }


def _closed_form(
    model: ResidualRegressor, count: int, conditional: bool, rng: np.random.Generator
) -> _Draws:
    training, chains = model.training_, model.chains_
    solver = training.solver(model.prior or Prior(), model.posterior_)
    if chains is None:
        amplitude, noise = solver.draw_scales(count, rng)
        log_noise, sampling = -np.log(noise), {"diverging": np.zeros(count, dtype=bool)}
    else:
        amplitude, noise = chains.flat("amplitude"), chains.flat("noise")
        log_noise, sampling = chains.log_prior["noise"].ravel(), nuts.flattened(chains.stats)
    log_amplitude = stats.halfcauchy.logpdf(amplitude, scale=solver.amplitude)
    groups = {
        "log_prior": {"amplitude": log_amplitude, "noise": log_noise},
        "sample_stats": sampling,
        "constant_data": {"noise_shape": training.noise_shape},
    }
    corrections = training.level + solver.draw_at_labels(amplitude, noise, rng)
    parameters, scales = (
        {"amplitude": amplitude, "noise": noise},
        np.outer(noise, training.noise_shape),
    )
    if conditional:
        return _Draws(parameters, corrections, corrections, 0.0, scales, groups)
    # The parameters move each label's held-out prediction about the one that the fit calibrated.
    (mean, variance), (centre, doubt) = solver.held_out_given(amplitude, noise), solver.held_out
    stretch = training.spread / np.sqrt(doubt + solver.noise_variance * training.noise_shape**2)
    mean += training.held_out - centre
    return _Draws(parameters, corrections, mean, stretch**2 * variance, stretch * scales, groups)


def _sampled(
    model: ResidualRegressor, noise: NoiseModel, conditional: bool, rng: np.random.Generator
) -> _Draws:
    training, chains = model.training_, model.chains_
    assert chains is not None
    sites, densities = chains.flat_sites, nuts.flattened(chains.log_prior)
    # The sampler's site is amplitude times noise.
    densities["amplitude"] = densities["size"] + np.log(sites["noise"])
    groups = {
        "log_prior": {name: densities[name] for name in _SHOWN if name in densities},
        "sample_stats": nuts.flattened(chains.stats),
    }
    parameters = {name: sites[name] for name in _SHOWN if name in sites}
    fitted, level = sites["weights"] @ noise.signal.at_labels.T, training.level
    mean, variance = (
        (fitted, 0.0) if conditional else noise.held_out(sites, noise.observed(training), rng)
    )
    return _Draws(parameters, level + fitted, level + mean, variance, noise.scales(sites), groups)


def _black_box_alone(model: ResidualRegressor, count: int, rng: np.random.Generator) -> _Draws:
    """No residual, and normal noise whose size varies between rows as f0's errors do."""
    training, prior = model.training_, model.prior or Prior()
    mixture = Mixture.of(prior, training.points, choose_basis(prior, training.points))
    shape = np.exp(log_spread(mixture, training.targets, training.wild).held_out)
    errors = (training.targets / shape)[~training.wild]
    noise = np.sqrt(errors @ errors / rng.chisquare(len(errors), count))
    groups = {"log_prior": {"noise": -np.log(noise)}, "constant_data": {"noise_shape": shape}}
    nothing = np.zeros((count, len(shape)))
    return _Draws({"noise": noise}, nothing, nothing, 0.0, np.outer(noise, shape), groups)


def _prior(
    model: ResidualRegressor, count: int, corrected: bool, rng: np.random.Generator
) -> _Draws:
    """From the fixed kernels, in the link's own units. No label plays a part."""
    points, prior = model.training_.points, model.prior or Prior()
    noise = model.scales_.f0_scale * stats.loguniform.rvs(
        *_PRIOR_NOISE, size=count, random_state=rng
    )
    corrections, scales = np.zeros((count, len(points))), np.outer(noise, np.ones(len(points)))
    if not corrected:
        return _Draws({"noise": noise}, corrections, corrections, 0.0, scales)
    parameters = {"amplitude": prior.amplitude * np.abs(rng.standard_cauchy(count)), "noise": noise}
    kernels, weights = prior_kernels(prior, points)
    chosen = rng.choice(len(kernels), count, p=weights)
    for index in np.unique(chosen):
        among = chosen == index
        corrections[among] = kernels[index].paths(points, int(among.sum()), rng)(points).T
    corrections *= (parameters["amplitude"] * noise)[:, None]
    if model.noise_model_ is not None:
        more, shape = model.noise_model_.draw_prior(count, rng)
        error = model.scales_.residual_scale * model.training_.label_error
        parameters, scales = parameters | more, np.hypot(scales * shape, error)
    return _Draws(parameters, corrections, corrections, 0.0, scales)
