"""An interval for a mean or a ratio that stays honest when the deciding events are rare.

The units get independent exponential weights (the Bayesian bootstrap). For each end, one more
unit is added that is as surprising as the data allow in that direction. For 0/1 losses and no
control, this is the Clopper-Pearson interval, to within a three-moment approximation.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincc, ndtr

from trueup.arrays import Floats


@dataclass(frozen=True)
class Ratio:
    """An estimate ``sum(numerators) / sum(denominators)`` over independent units.

    Attributes
    ----------
    numerators, denominators : (G,)
    other_variance
        Error that the units' spread does not show, on the scale of the numerators' sum.
    surprises
        The low and the high value that the added unit takes.
    surprise_weight
        The added unit's denominator.
    """

    numerators: Floats
    denominators: Floats
    other_variance: float
    surprises: tuple[float, float]
    surprise_weight: float


def interval(
    ratio: Ratio, value: float, level: float, limits: tuple[float, float]
) -> tuple[float, float]:
    """The values around ``value``, and within ``limits``, that the data do not rule out."""
    # Centring first keeps the power sums accurate for a mean far from zero.
    terms, weights = ratio.numerators - value * ratio.denominators, ratio.denominators
    sums = [
        [math.comb(power, k) * float(terms ** (power - k) @ weights**k) for k in range(power + 1)]
        for power in (1, 2, 3)
    ]
    scale = math.sqrt(max(sums[1][0] + ratio.other_variance, 0.0))

    def end(sign: int, surprise: float, limit: float) -> float:
        def excess_chance(distance: float) -> float:
            """The chance that the reweighted ratio lies further out than this, less the tail."""
            shift = sign * distance
            added = ratio.surprise_weight * (surprise - value - shift)
            mean, squares, cubes = (
                sum(c * (-shift) ** k for k, c in enumerate(row)) + added ** (power + 1)
                for power, row in enumerate(sums)
            )
            variance = squares + ratio.other_variance
            return _chance_positive(sign * mean, variance, sign * 2 * cubes) - (1 - level) / 2

        room = abs(limit - value)
        near, far = 0.0, min(scale + ratio.surprise_weight * abs(surprise - value), room)
        while far > 0 and excess_chance(far) > 0:
            if far >= room:
                return limit
            near, far = far, min(2 * far, room)
        if far == 0 or excess_chance(near) <= 0:
            return value
        return value + sign * brentq(excess_chance, near, far, xtol=1e-7 * far)

    return end(-1, ratio.surprises[0], limits[0]), end(1, ratio.surprises[1], limits[1])


def _chance_positive(mean: float, variance: float, third_cumulant: float) -> float:
    """P(X > 0) for the shifted gamma law with these three cumulants."""
    if variance <= 0:
        return float(mean > 0)
    z, skew = mean / math.sqrt(variance), third_cumulant / variance**1.5
    if abs(skew) < 1e-3:
        return float(ndtr(z))
    # No sum of exponentials is more skewed than a single one.
    shape = max(4 / skew**2, 1.0)
    tail = float(gammaincc(shape, max(shape - math.copysign(1, skew) * z * math.sqrt(shape), 0.0)))
    return tail if skew > 0 else 1 - tail


def surprise_sizes(residuals: Floats, possible: Floats, chances: Floats) -> tuple[float, float]:
    """How far below and above its prediction a row's loss lands, when it matters to the variance.

    Each is the mean size of the residuals on that side, weighted by their squares. Residuals
    that were seen (n,) count once, and those that are ``possible`` count by their ``chances``.
    """
    values = np.concatenate([residuals, possible.ravel()])
    weights = np.concatenate([np.ones(len(residuals)), chances.ravel()]) * values**2
    sides = (values < 0, values > 0)
    below, above = (
        float(weights[side] @ np.abs(values[side]) / (weights[side].sum() or 1.0)) for side in sides
    )
    return below, above
