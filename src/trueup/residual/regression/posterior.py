"""Fitting the residual, and what is kept of the fit for predictions and intervals."""

from dataclasses import dataclass, replace

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.prior import Prior
from trueup.residual.regression import evidence, noise
from trueup.residual.regression.kernels import Kernel, Points, prior_kernels
from trueup.residual.regression.mixture import Mixture, Smoothing
from trueup.residual.regression.spectrum import decompose
from trueup.residual.regression.tuning import tune
from trueup.storage import storable

MOST_EXACT_LABELS = 2000
# The tuned kernel gets half of the prediction at this many labels, and more beyond.
_TUNING_HALFWAY = 50
_BOOTSTRAP_LABELS = 6


@storable
@dataclass(frozen=True)
class Posterior:
    """The residual's posterior as kernel expansions over m basis points.

    Attributes
    ----------
    kernels
        The prior's fixed kernels, then the tuned one.
    mean, log_spread : (kernels, m)
        Coefficients of the residual's mean and of the log of the noise's relative size.
    explained : (m, k)
        The tuned kernel's prior variance, times `ratio`, less the squared norm of its
        covariances times this, is the residual's posterior variance over the noise's.
    noise, spread_range
        The noise's typical standard deviation, and the range of the log spread among the labels,
        which bounds it elsewhere.
    """

    basis: Points
    kernels: list[Kernel]
    mean: Floats
    log_spread: Floats
    noise: float
    spread_range: tuple[float, float]
    explained: Floats
    ratio: float

    def correction(self, points: Points) -> Floats:
        """The residual's posterior mean."""
        return self._expand(points, self.mean[..., None])[:, 0]

    def correction_and_spread(self, points: Points) -> tuple[Floats, Floats]:
        """The posterior mean, and the standard deviation of a new label's error around it."""
        tuned = self.kernels[-1]
        covariance = tuned(points, self.basis)
        coefficients = np.stack([self.mean, self.log_spread], axis=-1)
        mean, log_spread = (
            self._expand(points, coefficients[:-1]) + covariance @ coefficients[-1]
        ).T
        projected = covariance @ self.explained
        variance = self.ratio * tuned.variance(points) - np.einsum("ij,ij->i", projected, projected)
        spread = self.noise * np.exp(np.clip(log_spread, *self.spread_range))
        return mean, spread * np.sqrt(1 + np.maximum(variance, 0.0))

    def _expand(self, points: Points, coefficients: Floats) -> Floats:
        total = np.zeros((len(points), coefficients.shape[-1]))
        for kernel, weights in zip(self.kernels, coefficients, strict=False):
            if kernel.is_linear:
                slopes = kernel.linear_features(self.basis).T @ weights
                total += kernel.linear_features(points) @ slopes
            elif weights.any():
                total += kernel(points, self.basis) @ weights
        return total


@dataclass(frozen=True)
class Fit:
    """The posterior, the evidence, and each label's held-out prediction with its error's size."""

    posterior: Posterior
    log_evidence: float
    at_cap: bool
    ordinary_log_evidence: float
    wild: Bools
    held_out: Floats
    spread: Floats


def fit_residual(
    prior: Prior,
    points: Points,
    residuals: Floats,
    partitions: list[Ints],
    rng: np.random.Generator,
) -> Fit:
    """Fit (n,) ``residuals`` of about unit size. ``partitions`` number the independent units."""
    mixture, basis = _prior_mixture(prior, points, rng)
    sign, cap = min(evidence.sign_evidence(mixture, residuals, u, rng) for u in partitions)
    ordinary = mixture.smooth(residuals).log_bayes_factor

    wild, targets = noise.tame_wild(mixture, residuals)
    fixed, uneven = _signal_and_spread(mixture, targets)

    log_evidence = sign
    if len(targets) >= _BOOTSTRAP_LABELS:
        scale = np.exp(uneven.held_out)
        errors = (targets - fixed.held_out) / scale
        mean = evidence.mean_evidence(mixture, targets, errors, scale, partitions[0], rng)
        log_evidence = float(np.minimum(sign, mean))

    sound = points
    if wild.any():
        sound, targets = points[~wild], residuals[~wild]
        mixture, basis = _prior_mixture(prior, sound, rng)
        fixed, uneven = _signal_and_spread(mixture, targets)
    spread_range = (float(uneven.held_out.min()), float(uneven.held_out.max()))
    scale = np.exp(uneven.held_out)

    tuned = tune(_centre(prior, mixture, fixed, sound), prior.relevance_spread, sound, targets, rng)
    # The tuned kernel is already in units of the noise, so λ = 1 is the prior's median.
    single = Mixture([decompose(tuned.kernel, sound, basis)], np.ones(1), 1.0)
    sharp = single.smooth(targets)
    share = len(targets) / (len(targets) + _TUNING_HALFWAY) if prior.shape_weights[-1] else 0.0
    ratio = float(np.exp(sharp.probabilities[0] @ np.log(single.amplitudes.ratios)))
    spectrum = single.spectra[0]
    held_out, spread = np.empty(len(points)), np.empty(len(points))
    held_out[~wild] = (1 - share) * fixed.held_out + share * sharp.held_out
    relative = scale / np.sqrt(spectrum.slack(ratio / (1 + ratio * spectrum.values)))
    noise_size = max(float(np.sqrt(np.mean(((targets - held_out[~wild]) / relative) ** 2))), 1e-12)
    # Tuning saw every label, so held-out errors run small by about its share of the freedom.
    optimism = np.exp(share * min(tuned.freedom / min(len(targets), MOST_EXACT_LABELS), 0.25))
    posterior = Posterior(
        basis=sound if basis is None else sound[basis],
        kernels=[*(each.kernel for each in mixture.spectra), tuned.kernel],
        mean=np.vstack([(1 - share) * fixed.coefficients, share * sharp.coefficients]),
        log_spread=np.vstack([uneven.coefficients, np.zeros_like(sharp.coefficients)]),
        noise=noise_size * optimism,
        spread_range=spread_range,
        explained=spectrum.to_basis * (ratio / np.sqrt(1 + ratio * spectrum.values)),
        ratio=ratio,
    )

    spread[~wild] = noise_size * relative
    held_out[wild], spread[wild] = posterior.correction_and_spread(points[wild])
    at_cap = cap > 0 and log_evidence > cap - 0.05
    return Fit(posterior, log_evidence, at_cap, ordinary, wild, held_out, spread)


def _signal_and_spread(mixture: Mixture, targets: Floats) -> tuple[Smoothing, Smoothing]:
    signal = mixture.smooth(targets)
    errors = (targets - signal.held_out) / np.sqrt(signal.inflation)
    return signal, noise.log_spread(mixture, errors)


def _prior_mixture(
    prior: Prior, points: Points, rng: np.random.Generator
) -> tuple[Mixture, Ints | None]:
    """The decomposed fixed kernels, and their basis rows if the labels are too many for all."""
    basis = None
    if len(points) > MOST_EXACT_LABELS:
        basis = rng.choice(len(points), 1000 if len(points) <= 20_000 else 500, replace=False)
    kernels, weights = prior_kernels(prior, points.linear.shape[1], points.codes.shape[1])
    spectra = [decompose(kernel, points, basis) for kernel in kernels]
    return Mixture(spectra, weights, prior.amplitude), basis


def _centre(prior: Prior, mixture: Mixture, fixed: Smoothing, points: Points) -> Kernel:
    """Where tuning starts and shrinks to: the Matérn kernel that the labels favour."""
    support = fixed.probabilities.sum(axis=1) + 1e-9 * np.arange(len(mixture.spectra))
    is_curved = np.array([spectrum.kernel.matern > 0 for spectrum in mixture.spectra])
    if not is_curved.any():
        is_curved[:] = True
    best = mixture.spectra[int(np.argmax(np.where(is_curved, support, -1)))].kernel
    size = prior.amplitude**2
    return replace(
        best,
        offset=size * best.offset,
        slopes=size * best.slopes,
        effects=size * best.effects,
        matern=size * (best.matern or 1e-6),
        drift=0.05 * size * np.isfinite(points.time).any(),
        drift_rate=30.0,
    )
