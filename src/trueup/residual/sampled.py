"""Fitting the regression residual by NUTS, and the posterior that its draws amount to."""

from dataclasses import replace

import numpy as np

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.residual import nuts
from trueup.residual.noise_model import Eigenbasis, NoiseModel
from trueup.residual.prior import Prior
from trueup.residual.regression.fitting import Fit, Structure
from trueup.residual.regression.kernels import Expansion
from trueup.residual.regression.posterior import Noise, Posterior, Process
from trueup.residual.regression.solver import Solver
from trueup.residual.training import Training

_DRAWS_FOR_HELD_OUT = 100
# A miss within this many known standard errors is not wild.
_EXPLAINED_MISS = 6.0
_FEWEST_TO_TUNE = 15


def check_labels(residuals: Floats) -> None:
    if len(residuals) > nuts.MOST_LABELS:
        raise InputError(
            f"There are {len(residuals):,} labels and NUTS takes at most {nuts.MOST_LABELS:,}. "
            "Fit on a random sample, or use the closed form: normal noise and no label_error."
        )
    if len(residuals) < 2 or np.ptp(residuals) <= 1e-9 * np.abs(residuals).max():
        raise InputError(
            "Every label differs from f0 by the same amount, so there is no noise to sample. "
            "Add labels, or use the closed form: normal noise and no label_error."
        )


def sample_noise_model(
    prior: Prior, fit: Fit, training: Training, noise: str, draws: int, rng: np.random.Generator
) -> tuple[NoiseModel, nuts.Chains, Posterior, Training]:
    """The model, its chains, their moments, and the labels with new held-out predictions."""
    from trueup.residual.models import residual_model

    error, misses = training.label_error, np.abs(training.targets - training.held_out)
    training = replace(training, wild=training.wild & (misses > _EXPLAINED_MISS * error))
    # Labels that are known to be far noisier than others would tune the kernel's detail away.
    precise = error <= np.maximum(2 * np.quantile(error, 0.25), fit.posterior.noise.size / 2)
    tuned = fit
    if _FEWEST_TO_TUNE <= precise.sum() < len(precise):
        structure = Structure.learn(prior, training.points[precise], training.targets[precise])
        tuned = structure.fit(prior.amplitude)
    model = NoiseModel.of(noise, tuned.posterior.process.kernel, prior.amplitude, training)
    first = nuts.pilot(residual_model, model.data(training), draws, int(rng.integers(2**31)))
    model = model.guided_by(first, model.observed(training))
    chains = nuts.sample(residual_model, model.data(training), draws, rng)
    sites = chains.flat_sites
    process = _process(model.signal, sites["weights"], float(np.median(sites["size"])))
    posterior = replace(
        fit.posterior,
        process=process.stretched(tuned.optimism),
        noise=_noise(model.spread, sites, tuned.optimism),
    )
    step = -(-len(sites["size"]) // _DRAWS_FOR_HELD_OUT)
    some = {name: part[::step] for name, part in sites.items()}
    held_out, spread = model.held_out_summary(some, model.observed(training), rng)
    # The sampler's own coordinates are as large as the draws, and mean nothing to a reader.
    kept = {name: part for name, part in chains.sites.items() if not name.endswith("unit")}
    renewed = replace(training, held_out=training.level + held_out, spread=spread)
    return model, replace(chains, sites=kept), posterior, renewed


def sample_scales(solver: Solver, draws: int, rng: np.random.Generator) -> nuts.Chains:
    """NUTS on the very posterior that the closed form computes."""
    from trueup.residual.models import spectral_model

    spectrum, targets = solver.spectrum, solver.whitened
    along = spectrum.project(targets)
    outside = np.sum((targets - spectrum.combine(along)) ** 2)
    # One shape for any rank lets every fit to as many labels share the compiled chain.
    padding = (0, len(targets) - len(along))
    data = {
        "values": np.append(np.pad(spectrum.values, padding), 0.0),
        "energies": np.append(np.pad(along**2, padding), outside),
        "labels": len(targets),
        "prior_amplitude": solver.amplitude,
    }
    # Steps are cheap here, and a noise that may be near zero leaves a long tail to explore.
    return nuts.sample(spectral_model, data, draws, rng, thinning=5)


def _process(signal: Eigenbasis, weights: Floats, size: float) -> Process:
    """From (draws, m) weights of the features, whose prior standard deviation is ``size``."""
    covariance = np.atleast_2d(np.cov(weights.T))
    learnt, axes = np.linalg.eigh(size**2 * np.eye(len(covariance)) - covariance)
    extension = signal.extension / size**2
    roots = extension @ axes * np.sqrt(np.abs(learnt))
    coefficients, is_learnt = extension @ weights.mean(axis=0), learnt >= min(0, learnt.max())
    kernel = signal.kernel.scaled(size**2)
    return Process(kernel, signal.basis, coefficients, roots[:, is_learnt], roots[:, ~is_learnt])


def _noise(spread: Eigenbasis | None, sites: dict[str, Floats], optimism: float) -> Noise:
    size = optimism * float(np.median(sites["noise"]))
    if spread is None:
        return Noise(size, [], (0.0, 0.0), 0.0)
    slopes = sites["spread_slopes"].mean(axis=0)
    logs, function = spread.at_labels @ slopes, Expansion(spread.kernel, spread.extension @ slopes)
    limits = float(logs.min()), float(logs.max())
    return Noise(size / float(np.exp(logs.mean())), [function], limits, 0.0)
