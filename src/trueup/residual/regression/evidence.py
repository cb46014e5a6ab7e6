"""Evidence for a residual that stays honest when the noise is uneven, wild, shared or skewed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logsumexp

from trueup.arrays import Floats, Ints, row_chunks
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.spectrum import Amplitudes

_CLIP_IN_MEDIANS = 4.5
_BOOTSTRAPS = 400
# Untempered, the bootstrap's average would be its one most extreme resample.
_TEMPER = 0.75

# Stands in for `mixture_log_factors`. If it returns (priors, count), evidence is per prior.
type LogFactors = Callable[[Mixture, int, Callable[[slice], Floats]], Floats]


def clipped(residuals: Floats) -> Floats:
    """Residuals with their sizes capped by a rule that ignores their signs."""
    sizes = np.abs(residuals[residuals != 0])
    limit = _CLIP_IN_MEDIANS * np.median(sizes) if len(sizes) else 0.0
    return np.clip(residuals, -limit, limit)


def sign_evidence(
    mixture: Mixture,
    residuals: Floats,
    units: Ints,
    rng: np.random.Generator,
    log_factors: LogFactors | None = None,
) -> tuple[Any, float]:
    """Log Bayes factor of the units' signs given the residuals' sizes, and its largest value.

    It is ``BF(r) / mean BF(s∘r)`` over sign vectors s, the observed one among them. If f0 is
    right and the units' noise is independent and symmetric, it is an e-value.
    """
    log_factors = log_factors or mixture_log_factors
    count = int(units.max()) + 1
    flips = 1024 if len(residuals) <= 2000 else 256
    if count <= flips.bit_length():
        # Few enough to list them all; s and -s give the same factor, so one sign stays fixed.
        flips = 2 ** (count - 1)
        flipped = (np.arange(flips) >> np.arange(count)[:, None]) & 1
    else:
        flipped = rng.integers(2, size=(count, flips), dtype=np.int8)
        flipped[:, 0] = 0
    signs = (1 - 2 * flipped).astype(np.int8)
    sized = clipped(residuals).astype(np.float32)[:, None]
    factors = log_factors(mixture, flips, lambda columns: signs[units, columns] * sized)
    return factors.T[0] - logsumexp(factors, axis=-1) + np.log(flips), float(np.log(flips))


def mean_evidence(
    mixture: Mixture,
    residuals: Floats,
    noise: Floats,
    scale: Floats,
    units: Ints,
    rng: np.random.Generator,
    log_factors: LogFactors | None = None,
) -> Any:
    """Log evidence against a right mean, whatever the noise's skew.

    The reference residuals are ``scale`` times resampled ``noise`` (standardised held-out errors),
    centred so that f0 is right by construction. Each unit draws from one other, which keeps
    what its rows share. The Bayes factor is scale-free, so this is a studentised bootstrap.
    """
    log_factors = log_factors or mixture_log_factors
    centred = noise - noise.mean()
    if np.abs(centred).max() <= 1e-9 * np.abs(noise).max():
        return np.inf  # no noise, so none that could be skewed
    centred = centred[np.argsort(units, kind="stable")] / np.abs(centred).max()
    sizes = np.bincount(units)
    starts = np.cumsum(sizes) - sizes
    errors, relative = centred.astype(np.float32), (scale / scale.mean()).astype(np.float32)

    def resample(columns: slice) -> Floats:
        rows = rng.integers(len(units), size=(len(sizes), columns.stop - columns.start))
        if len(sizes) < len(units):
            donors = units[rows][units]
            rows = starts[donors] + (rng.random(donors.shape) * sizes[donors]).astype(int)
        return errors.take(rows) * relative[:, None]

    observed = log_factors(mixture, 1, lambda _: residuals.astype(np.float32)[:, None]).T[0]
    reference = log_factors(mixture, _BOOTSTRAPS, resample)
    # Resamples that miss the long tail altogether look like pure signal; they get one vote each.
    reference = np.minimum(reference, np.quantile(reference, 0.98, axis=-1, keepdims=True))
    return _TEMPER * observed - logsumexp(_TEMPER * reference, axis=-1) + np.log(_BOOTSTRAPS)


def mixture_log_factors(mixture: Mixture, count: int, columns: Callable[[slice], Floats]) -> Floats:
    """The mixture's log Bayes factor for ``count`` residual vectors, made a block at a time."""
    # Any statistic gives a valid test, so a coarse grid and single precision cost only power.
    amplitudes = Amplitudes.half_cauchy(mixture.amplitude, step=0.5, lowest=-3.0, highest=5.0)
    factors = np.zeros(count)
    for block in row_chunks(count, max(64, 4_000_000 // len(mixture.spectra[0].vectors))):
        residuals = columns(block)
        informative = residuals.any(axis=0)
        joint = mixture.log_joint(residuals.compress(informative, axis=1), amplitudes)
        top = joint.max(axis=(0, 1))
        factors[block][informative] = top + np.log(np.exp(joint - top).sum(axis=(0, 1)))
    return factors
