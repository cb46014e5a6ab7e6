"""The noise around the residual: wild labels, uneven spread, and the quantiles of errors."""

import numpy as np
from scipy.special import stdtrit

from trueup.arrays import Bools, Floats
from trueup.residual.regression.evidence import clipped
from trueup.residual.regression.mixture import Mixture, Smoothing

_WILD_SIZE = 6.0
_WILD_GAP = 2.5
_FEWEST_FOR_WILD = 10


def tame_wild(mixture: Mixture, residuals: Floats) -> tuple[Bools, Floats]:
    """The wild labels, and the residuals with those pulled in to where they would not be wild.

    A wild label's held-out error is huge and stands apart from the tail of the others. A long
    tail has no such gap, and dropping it would bias the mean.
    """
    if len(residuals) < _FEWEST_FOR_WILD:
        return np.zeros(len(residuals), dtype=bool), residuals
    # The first pass cannot be bent by a wild label; the second clears those it merely clipped.
    targets = clipped(residuals)
    for _ in range(2):
        smoothing = mixture.smooth(targets)
        errors, spread = residuals - smoothing.held_out, np.sqrt(smoothing.inflation)
        limit = max(_wild_limit(np.abs(errors) / spread), 1e-4) * spread
        wild = np.abs(errors) > limit
        targets = np.where(wild, smoothing.held_out, residuals)
    return wild, np.where(wild, smoothing.held_out + np.clip(errors, -limit, limit), residuals)


def _wild_limit(sizes: Floats) -> float:
    """The first limit, set by the smaller sizes, that one of the largest 2.5% exceeds."""
    ordered = np.sort(sizes)
    root_mean_square = np.sqrt(np.cumsum(ordered**2) / np.arange(1, len(sizes) + 1))
    limits = np.maximum(_WILD_SIZE * root_mean_square, _WILD_GAP * ordered)[:-1]
    top = slice(-max(1, len(sizes) // 40), None)
    return float(limits[top][ordered[top] > limits[top]].min(initial=np.inf))


def log_spread(mixture: Mixture, errors: Floats) -> Smoothing:
    """How the log of the errors' size varies between rows, around zero."""
    sizes = np.abs(errors) / (np.abs(errors).mean() or 1.0)
    scale = np.ones(len(errors))
    # The floor keeps a chance near-zero from dominating the log; it follows the local scale.
    for _ in range(2):
        logs = np.log(sizes + 0.25 * scale * np.mean(sizes / scale) + 1e-9)
        smoothing = mixture.smooth(np.round(logs - logs.mean(), 12), one_scale=True)
        scale = np.exp(smoothing.held_out)
    return smoothing


def error_quantiles(errors: Floats, level: float) -> tuple[float, float]:
    """Bounds, on either side of zero, that hold a new standardised error with this probability.

    They are conformal quantiles. With few errors they lean on the symmetric version, which is
    steadier, and past the largest error they follow a Student-t tail.
    """
    count = len(errors)

    def upper(values: Floats, tail: float, sides: int) -> float:
        reach = max(tail, 1 / (count + 1))
        quantile = np.quantile(values, 1 - reach, method="weibull")
        stretch = 1.0
        if reach > tail:
            freedom = min(count, 4)
            stretch = stdtrit(freedom, tail / sides) / stdtrit(freedom, min(reach / sides, 0.25))
        return max(float(quantile), 0.0) * max(stretch, 1.0)

    both = upper(np.abs(errors), 1 - level, 2)
    below, above = (upper(sign * errors, (1 - level) / 2, 1) for sign in (-1, 1))
    lean = count / (count + 100)
    return -(lean * below + (1 - lean) * both), lean * above + (1 - lean) * both
