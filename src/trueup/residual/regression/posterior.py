"""Fitting the residual, and what is kept of the fit for predictions and intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.residual.nystrom import times_lower
from trueup.residual.prior import Prior
from trueup.residual.regression import evidence, noise
from trueup.residual.regression.basis import choose_basis, fixed_rank
from trueup.residual.regression.expansion import Expansion
from trueup.residual.regression.kernels import Kernel, Points, Terms, block_rows, prior_kernels
from trueup.residual.regression.mixture import Mixture, Smoothing
from trueup.residual.regression.spectrum import decompose
from trueup.residual.regression.tuning import MOST_TUNING_LABELS, tune
from trueup.storage import storable

# The tuned kernel gets half of the prediction at this many labels, and more beyond.
_TUNING_HALFWAY = 50
# A share this small changes little, and would double the cost of every prediction.
_LEAST_FIXED_SHARE = 0.075
_BOOTSTRAP_LABELS = 6
# Prior variance, over a linear fit's error, of the residual that is peculiar to one period.
_PASSING = 0.2
# Intervals use single precision if it moves them by less than this share of their spread,
# which is well within the sampling error of their quantiles.
_ROUNDING = 5e-3


@storable("regression_posterior")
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
    period, lasting
        The labels' first and last time, and the share of the mean that holds far outside them.
    """

    basis: Points
    kernels: list[Kernel]
    mean: Floats
    log_spread: Floats
    noise: float
    spread_range: tuple[float, float]
    explained: Floats
    ratio: float
    period: tuple[float, float] = (0.0, 0.0)
    lasting: float = 1.0

    def persistence(self, points: Points) -> Floats:
        """(rows,) factor on the mean: 1 within `period` or without a time, fading to `lasting`."""
        lag = np.fmax(np.maximum(self.period[0] - points.time, points.time - self.period[1]), 0.0)
        return 1 + (1 - self.lasting) * np.expm1(-lag)

    def correction(self, points: Points) -> Floats:
        """The residual's posterior mean."""
        # With many labels, the fixed kernels' curves shape the noise alone.
        fixed = self._fixed if self.mean[:-1].any() else replace(self._fixed, curves=[])

        def mean(block: Points) -> Floats:
            terms = self.kernels[-1].terms(block, self.basis)
            return fixed(block)[:, 0] + self._tuned_curves(terms)

        return self._in_blocks(mean, points, np.empty(len(points))) * self.persistence(points)

    def correction_and_spread(self, points: Points) -> tuple[Floats, Floats]:
        """The posterior mean, and the standard deviation of a new label's error around it."""
        moments = partial(self._moments, factor=self._factor)
        mean, spread = self._in_blocks(moments, points, np.empty((2, len(points))))
        kept = mean * self.persistence(points)
        return kept, np.sqrt(spread**2 + (mean - kept) ** 2)

    def _in_blocks(self, work: Callable[[Points], Floats], points: Points, out: Floats) -> Floats:
        size = block_rows(len(self.basis))
        for rows in row_chunks(len(points), size):
            count = rows.stop - rows.start
            # Blocks of one size round alike on most BLAS kernels, whatever the batch.
            block = points[rows.start + np.arange(size) % count]
            out[..., rows] = work(block)[..., :count]
        return out

    def _moments(self, points: Points, factor: Floats) -> Floats:
        """(2, rows) mean and spread. Only the spread takes the precision of ``factor``."""
        tuned, dtype = self.kernels[-1], factor.dtype
        mean, log_spread = self._fixed(points, np.float64 if self.mean[:-1].any() else dtype).T
        terms = tuned.terms(points, self.basis)
        mean = mean + self._tuned_curves(terms)
        projected = np.empty((len(points), factor.shape[1]), dtype)
        times_lower(tuned.covariance(points, self.basis, terms, dtype), factor, projected)
        variance = self.ratio * tuned.variance(points) - np.vecdot(projected, projected)
        spread = self.noise * np.exp(np.clip(log_spread, *self.spread_range))
        return np.stack([mean, spread * np.sqrt(1 + np.maximum(variance, 0.0))])

    def _tuned_curves(self, terms: Terms) -> Floats | float:
        """What `_fixed` lacks of the mean. The variance needs the same ``terms``."""
        curves = self.kernels[-1].curves(terms)
        return sum(correlation @ (variance * self.mean[-1]) for variance, correlation in curves)

    @cached_property
    def _fixed(self) -> Expansion:
        """The mean and the log spread, but for the tuned kernel's curves."""
        kernels = [*self.kernels[:-1], replace(self.kernels[-1], matern=0.0, drift=0.0)]
        return Expansion.of(kernels, self.basis, np.stack([self.mean, self.log_spread], axis=-1))

    @cached_property
    def _factor(self) -> Floats:
        """`explained` as a lower trapezoid, in the least precision that `_moments` can bear."""
        double = np.linalg.qr(self.explained.T, mode="r").T.copy()
        single = double.astype(np.float32)
        # Rounding is at its worst on the basis points, where the variance cancels to nearly zero.
        probe = self.basis[:: 1 + len(self.basis) // 256]
        exact, rounded = (self._moments(probe, factor)[1] for factor in (double, single))
        return single if (np.abs(rounded - exact) < _ROUNDING * exact).all() else double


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
    optimism: float


@dataclass(frozen=True)
class Weighing:
    """The gate's evidence and its cap, with the smoothing of the tamed `targets` behind it."""

    log_evidence: Any
    cap: Any
    wild: Bools
    targets: Floats
    signal: Smoothing
    uneven: Smoothing


def weigh(
    mixture: Mixture,
    residuals: Floats,
    partitions: list[Ints],
    rng: np.random.Generator,
    log_factors: evidence.LogFactors | None = None,
) -> Weighing:
    """The least of the evidence from the signs, under each partition, and from the mean."""
    found = [evidence.sign_evidence(mixture, residuals, u, rng, log_factors) for u in partitions]
    signs, caps = (np.array(part) for part in zip(*found, strict=True))
    log_evidence, cap = signs.min(axis=0), caps[signs.argmin(axis=0)]
    wild, targets = noise.tame_wild(mixture, residuals)
    signal, uneven = _signal_and_spread(mixture, targets)
    if len(targets) >= _BOOTSTRAP_LABELS:
        scale = np.exp(uneven.held_out)
        errors = (targets - signal.held_out) / scale
        units = partitions[0]
        mean = evidence.mean_evidence(mixture, targets, errors, scale, units, rng, log_factors)
        log_evidence = np.minimum(log_evidence, mean)
    return Weighing(log_evidence, cap, wild, targets, signal, uneven)


def fit_residual(
    prior: Prior,
    points: Points,
    residuals: Floats,
    partitions: list[Ints],
    rng: np.random.Generator,
) -> Fit:
    """Fit (n,) ``residuals`` of about unit size. ``partitions`` number the independent units."""
    mixture, basis = prior_mixture(prior, points, rng)
    ordinary = mixture.smooth(residuals).log_bayes_factor
    weighed = weigh(mixture, residuals, partitions, rng)
    wild, targets, fixed, uneven = weighed.wild, weighed.targets, weighed.signal, weighed.uneven

    sound = points
    if wild.any():
        sound, targets = points[~wild], residuals[~wild]
        mixture, basis = prior_mixture(prior, sound, rng)
        fixed, uneven = _signal_and_spread(mixture, targets)
    spread_range = (float(uneven.held_out.min()), float(uneven.held_out.max()))
    scale = np.exp(uneven.held_out)

    tuned = tune(_centre(prior, mixture, fixed, sound), prior.relevance_spread, sound, targets, rng)
    # The tuned kernel is already in units of the noise, so λ = 1 is the prior's median.
    single = Mixture([decompose(tuned.kernel, sound, basis)], np.ones(1), 1.0)
    sharp = single.smooth(targets)
    share = _tuned_share(len(targets)) if prior.shape_weights[-1] else 0.0
    ratio = float(np.exp(sharp.probabilities[0] @ np.log(single.amplitudes.ratios)))
    spectrum = single.spectra[0]
    held_out, spread = np.empty(len(points)), np.empty(len(points))
    held_out[~wild] = (1 - share) * fixed.held_out + share * sharp.held_out
    relative = scale / np.sqrt(spectrum.slack(ratio / (1 + ratio * spectrum.values)))
    noise_size = max(float(np.sqrt(np.mean(((targets - held_out[~wild]) / relative) ** 2))), 1e-12)
    # Tuning saw every label, so held-out errors run small by about its share of the freedom.
    optimism = np.exp(share * min(tuned.freedom / min(len(targets), MOST_TUNING_LABELS), 0.25))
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
    if np.isfinite(sound.time).any():
        period = (float(np.nanmin(sound.time)), float(np.nanmax(sound.time)))
        lasting = _lasting_share(mixture, targets, held_out[~wild])
        posterior = replace(posterior, period=period, lasting=lasting)

    spread[~wild] = noise_size * relative
    held_out[wild], spread[wild] = posterior.correction_and_spread(points[wild])
    log_evidence = float(weighed.log_evidence)
    at_cap = bool(0 < weighed.cap < log_evidence + 0.05)
    return Fit(posterior, log_evidence, at_cap, ordinary, wild, held_out, spread, float(optimism))


def _lasting_share(mixture: Mixture, targets: Floats, held_out: Floats) -> float:
    """Labels from one period cannot tell a lasting residual from one that passes with it.

    So the fit is split between the two by their variances. What passes is taken to be a share of
    what a linear fit leaves unexplained, so a large and plain bias lasts almost whole.
    """
    linear = [spectrum for spectrum in mixture.spectra if spectrum.kernel.is_linear][-1:]
    plain = Mixture(linear, np.ones(1), 1.0).smooth(targets).held_out if linear else targets.mean()
    signal, passing = np.mean(held_out**2), _PASSING * np.mean((targets - plain) ** 2)
    return float(signal / (signal + passing)) if passing else 1.0


def _tuned_share(labels: int) -> float:
    fixed = _TUNING_HALFWAY / (labels + _TUNING_HALFWAY)
    return 1 - fixed if fixed > _LEAST_FIXED_SHARE else 1.0


def _signal_and_spread(mixture: Mixture, targets: Floats) -> tuple[Smoothing, Smoothing]:
    signal = mixture.smooth(targets)
    errors = (targets - signal.held_out) / np.sqrt(signal.inflation)
    return signal, noise.log_spread(mixture, errors)


def prior_mixture(
    prior: Prior, points: Points, rng: np.random.Generator
) -> tuple[Mixture, Ints | None]:
    """The decomposed fixed kernels, and their basis rows unless they are exact."""
    basis = choose_basis(prior, points, rng)
    shape = (points.linear.shape[1], points.codes.shape[1], len(points))
    kernels, weights = prior_kernels(prior, *shape)
    spectra = [decompose(kernel, points, basis, fixed_rank(len(points))) for kernel in kernels]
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
