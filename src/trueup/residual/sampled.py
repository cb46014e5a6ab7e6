"""Fitting the regression residual by NUTS, and predicting from its draws."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.residual import nuts
from trueup.residual.noise_model import NoiseModel
from trueup.residual.prior import Prior
from trueup.residual.regression.kernels import Points
from trueup.residual.regression.posterior import Fit, Posterior, fit_residual, prior_mixture
from trueup.residual.training import Training
from trueup.storage import storable

_DRAWS_FOR_HELD_OUT = 100
# A miss within this many known standard errors is not wild.
_EXPLAINED_MISS = 6.0
_FEWEST_TO_TUNE = 15


@storable("sampled_posterior")
@dataclass(frozen=True)
class SampledPosterior:
    """The moments of NUTS's draws, which predict as `Posterior` does.

    Attributes
    ----------
    mean, covariance : (m,), (m, m)
        Of the weights of the signal's features.
    size
        The prior standard deviation of those weights, and of what the features miss.
    spread_slopes : (q,)
    noise, spread_range, period, lasting
        As in `Posterior`.
    optimism
        How much larger new errors run than held-out ones, since tuning saw every label.
    """

    model: NoiseModel
    mean: Floats
    covariance: Floats
    size: float
    spread_slopes: Floats
    noise: float
    spread_range: tuple[float, float]
    period: tuple[float, float]
    lasting: float
    optimism: float

    @property
    def basis(self) -> Points:
        return self.model.signal.basis

    persistence: ClassVar[Any] = Posterior.persistence

    def correction(self, points: Points) -> Floats:
        return self.model.signal.features(points) @ self.mean * self.persistence(points)

    def correction_and_spread(self, points: Points) -> tuple[Floats, Floats]:
        features = self.model.signal.features(points)
        missed = self.model.signal.kernel.variance(points) - np.square(features).sum(axis=1)
        variance = np.einsum("ij,ij->i", features @ self.covariance, features)
        variance += self.size**2 * np.maximum(missed, 0)
        log_spread = self.model.spread_features(points) @ self.spread_slopes
        noise = self.noise * np.exp(np.clip(log_spread, *self.spread_range))
        mean = features @ self.mean
        kept = mean * self.persistence(points)
        return kept, np.hypot(self.optimism * np.sqrt(variance + noise**2), mean - kept)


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
    prior: Prior,
    fit: Fit,
    training: Training,
    noise: str,
    label_error: Floats,
    draws: int,
    rng: np.random.Generator,
) -> tuple[nuts.Chains, SampledPosterior, Training]:
    """The chains, their moments, and the labels with their held-out predictions renewed."""
    from trueup.residual.models import residual_model

    period, lasting = fit.posterior.period, fit.posterior.lasting
    misses = np.abs(training.targets - training.held_out)
    training = replace(training, wild=training.wild & (misses > _EXPLAINED_MISS * label_error))
    # Labels that are known to be far noisier than others would tune the kernel's detail away.
    precise = label_error <= np.maximum(2 * np.quantile(label_error, 0.25), fit.posterior.noise / 2)
    if _FEWEST_TO_TUNE <= precise.sum() < len(precise):
        alone = [np.arange(precise.sum())]
        fit = fit_residual(prior, training.points[precise], training.targets[precise], alone, rng)
    model = NoiseModel.of(noise, fit.posterior.kernels[-1], training, label_error)
    first = nuts.pilot(residual_model, model.data(training), draws, int(rng.integers(2**31)))
    model = model.guided_by(first, model.observed(training))
    chains = nuts.sample(residual_model, model.data(training), draws, rng)
    sites = chains.flat_sites
    weights = sites["weights"]
    slopes = sites["spread_slopes"].mean(axis=0) if model.spread else np.empty(0)
    log_spread = model.spread_features() @ slopes
    posterior = SampledPosterior(
        model,
        weights.mean(axis=0),
        np.atleast_2d(np.cov(weights.T)),
        float(np.median(sites["size"])),
        slopes,
        float(np.median(sites["noise"])),
        (float(log_spread.min()), float(log_spread.max())),
        period,
        lasting,
        fit.optimism,
    )
    some = {name: part[:: -(-len(weights) // _DRAWS_FOR_HELD_OUT)] for name, part in sites.items()}
    held_out, spread = model.held_out_summary(some, model.observed(training), rng)
    # The sampler's own coordinates are as large as the draws, and mean nothing to a reader.
    kept = {name: part for name, part in chains.sites.items() if not name.endswith("unit")}
    renewed = replace(training, held_out=held_out, spread=spread)
    return replace(chains, sites=kept), posterior, renewed


def sample_mixture(
    prior: Prior, training: Training, draws: int, rng: np.random.Generator
) -> nuts.Chains:
    """NUTS on the very posterior that the closed form computes."""
    from trueup.residual.models import spectral_model

    mixture, targets = prior_mixture(prior, training.points, rng)[0], training.tamed
    values, energies = np.zeros((2, len(mixture.spectra), len(targets) + 1))
    for row, spectrum in enumerate(mixture.spectra):
        along = targets @ spectrum.vectors
        values[row, : len(along)], energies[row, : len(along)] = spectrum.values, along**2
        energies[row, -1] = np.sum((targets - spectrum.vectors @ along) ** 2)
    data = {
        "values": values,
        "energies": energies,
        "weights": mixture.weights,
        "labels": len(targets),
        "prior_amplitude": mixture.amplitude,
    }
    # Steps are cheap here, and a noise that may be near zero leaves a long tail to explore.
    return nuts.sample(spectral_model, data, draws, rng, thinning=5)
