"""A score interval for a mean, which stays honest when the deciding events are rare.

A value is kept if the estimate lies within z standard errors of it, where the standard error is
the one that this value would bring. For 0/1 losses and no control, that is Wilson's interval.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from trueup.arrays import Floats

type Pair = tuple[float, float]

# Beyond a Pareto shape of 0.7, a sample's mean says little about the mean (Vehtari et al., 2024).
# From a few dozen values, `upper_tail` puts such a tail at about this.
HEAVY_TAIL = 0.6
_FEWEST_IN_TAIL = 10
# Where the variance falls, a score interval stops too soon. The likelihood ratio's goes on as if it
# fell at the first share of the rate. Without bounds, half of a sample's skew is put down to luck.
_FALLING, _FALLING_UNBOUNDED = 2 / 3, 1 / 3
# At 90%, this share of one event gives a lone event the exact Poisson bound.
_LONE_EVENT = 3**-0.5


@dataclass(frozen=True)
class Uncertainty:
    """An estimate, and all that its interval at any level depends on. Pairs are (below, above).

    Attributes
    ----------
    variance, other_variance
        From the labels, and from what no label changes: the pool and the class prior.
    slope
        How fast the labels' variance grows with the true value: their skew.
    surprises
        How far one unforeseen label would move the estimate; infinite under a heavy tail.
    extremes
        How far the estimate would move without its most extreme unit.
    heaviest
        For a mean of bounded values, the weight of the heaviest, which caps the variance.
    freedom
        Degrees of freedom of the variance.
    slack
        What skipped rows add to each side.
    sampled
        The labels' share of the rows, if the estimate is for these rows alone.
    back
        From the scale of these figures to that of the quantity; it may reverse their order.
    """

    value: float
    limits: Pair
    variance: float = math.inf
    other_variance: float = 0.0
    slope: float = 0.0
    surprises: Pair = (0.0, 0.0)
    extremes: Pair = (0.0, 0.0)
    heaviest: float = math.inf
    freedom: float = math.inf
    slack: Pair = (0.0, 0.0)
    sampled: float = 0.0
    back: Callable[[float], float] = float

    def interval(self, level: float) -> Pair:
        low, high = self.limits if self.back is float else (-math.inf, math.inf)
        if math.isfinite(self.value + self.variance):
            z = float(stdtrit(self.freedom, (1 + level) / 2))
            low = max(self.limits[0], self.value - self._reach(0, z))
            high = min(self.limits[1], self.value + self._reach(1, z))
        ends = self.back(low), self.back(high)
        return min(ends), max(ends)

    def width(self, level: float) -> float:
        low, high = self.interval(level)
        return high - low

    def _reach(self, side: int, z: float) -> float:
        """The largest d with d² ≤ z² V(d), where V(d) is the variance were the truth d away."""
        sign = 2 * side - 1
        is_bounded = math.isfinite(self.limits[1] - self.limits[0])
        slope = sign * self.slope
        slope = max(slope, slope * (_FALLING if is_bounded else _FALLING_UNBOUNDED))
        reach = max(
            _root(z, self.variance + self.other_variance, slope),
            # Even if no label shows it, a shift by d takes d over the surprise's size in events.
            _root(z, self.other_variance, self.surprises[side]),
        )
        behind, ahead = (abs(self.value - self.limits[each]) for each in (1 - side, side))
        if math.isfinite(weight := self.heaviest + 0 * (behind + ahead)):
            # No values between two limits vary more than those at the limits (Bhatia and Davis).
            capped = _root(z, weight * behind * ahead, weight * (ahead - behind), weight)
            reach = min(reach, capped)
        return max(reach, z * _LONE_EVENT * self.extremes[side]) + self.slack[side]

    def with_labels(self, times: float) -> Self:
        """What to expect from so many times as many labels, drawn like these."""
        factor = max(1 / times - self.sampled, 0.0) / (1 - self.sampled or 1.0)
        return replace(
            self,
            variance=self.variance * factor,
            slope=self.slope * factor,
            surprises=(self.surprises[0] * factor, self.surprises[1] * factor),
            extremes=(self.extremes[0] * factor, self.extremes[1] * factor),
            heaviest=self.heaviest * factor,
            freedom=(self.freedom + 1) * times - 1,
        )


def _root(z: float, constant: float, linear: float, falling: float = 0.0) -> float:
    """The positive d with d² = z² (constant + linear d - falling d²)."""
    half = linear / 2
    scale = 1 / z**2 + falling
    return (half + math.sqrt(half**2 + scale * constant)) / scale


def surprise_sizes(residuals: Floats, possible: Floats, chances: Floats) -> Pair:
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


def upper_tail(values: Floats) -> Pair:
    """The Pareto shape of the largest values, and how far past the largest a new record would lie.

    The tail is fitted by probability-weighted moments (Hosking and Wallis, 1987).
    """
    ordered = np.sort(values)
    start = ordered[-1 - min(len(values) // 5, round(3 * math.sqrt(len(values))))]
    excess = ordered[ordered > start] - start
    if len(excess) < _FEWEST_IN_TAIL:
        return 0.0, 0.0
    mean = excess.mean()
    weighted = np.mean(excess * (1 - (np.arange(1, len(excess) + 1) - 0.35) / len(excess)))
    shape = float(2 - mean / (mean - 2 * weighted))
    return shape, max(float(mean + shape * excess[-1] / (1 - shape)), 0.0)
