"""Where the labels lie: bounded inputs for the kernels, and how far outside a new row is."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.regression.points import Axis, Points
from trueup.storage import storable

# How far the linear terms go on past the labels, in widths of their range. A bias in proportion
# to f0 holds far out; a trend in time says little about the future.
_F0_REACH, _COVARIATE_REACH, _DATE_REACH = 3.0, 0.5, 0.0
_LINKED_REACH = 0.1
_SCORES = np.linspace(-2, 2, 9)
# Skew is how far the median is from the middle of the central 87%, in half widths.
_MILD_SKEW, _STRONG_SKEW = 0.3, 0.7
_FEWEST_FOR_SKEW, _FEWEST_RUNGS = 20, 4


@storable("ladder")
@dataclass(frozen=True)
class Ladder:
    """Spreads a skewed column out, by moving its quantiles `rungs` towards normal ones."""

    column: int
    rungs: Floats
    heights: Floats

    def __call__(self, values: Floats) -> Floats:
        beyond = values - np.clip(values, self.rungs[0], self.rungs[-1])
        return np.interp(values, self.rungs, self.heights) + beyond


@storable("domain")
@dataclass(frozen=True)
class Domain:
    """The range of each standardised number among the labels, their skew, and the scale of time.

    Stated terms are in the columns' own units, so with `axes` no number is bent or bounded.
    """

    low: Floats
    high: Floats
    reach: Floats
    time_centre: float
    time_scale: float
    ladders: tuple[Ladder, ...] = ()
    axes: tuple[Axis, ...] = ()

    @classmethod
    def around(
        cls, numbers: Floats, is_date: Bools, times: Floats, is_linked: bool = False
    ) -> Domain:
        """From the labels' (n, p) numbers, f0 first, and their times.

        If the residual ``is_linked`` to the mean by a curve, a slope on f0 would compound.
        """
        reach = np.where(is_date, _DATE_REACH, _COVARIATE_REACH)
        reach[0] = _LINKED_REACH if is_linked else _F0_REACH
        known = times[np.isfinite(times)]
        centre, scale = (known.mean(), known.std() or 1.0) if len(known) else (0.0, 1.0)
        low, high = numbers.min(axis=0), numbers.max(axis=0)
        return cls(low, high, reach, float(centre), float(scale), _ladders(numbers))

    def points(self, numbers: Floats, codes: Ints, times: Floats) -> Points:
        times = (times - self.time_centre) / self.time_scale
        if self.axes:
            return Points(numbers, numbers, codes, times, self.axes)
        margin = self.reach * (self.high - self.low)
        low, high = self.low - margin, self.high + margin
        position = _compressed(numbers)
        linear = np.clip(position, _compressed(low), _compressed(high))
        linear[:, 0] = np.clip(numbers[:, 0], low[0], high[0])
        for ladder in self.ladders:
            position[:, ladder.column] = ladder(position[:, ladder.column])
        return Points(linear, position, codes, times)

    def excess(self, numbers: Floats) -> Floats:
        """How far each row lies beyond the labels in its worst number, in widths of their range."""
        width = np.maximum(self.high - self.low, 3.0)
        beyond = np.clip(numbers, self.low, self.high)
        beyond -= numbers
        beyond /= width
        return np.abs(beyond, out=beyond).max(axis=1)


def _ladders(numbers: Floats) -> tuple[Ladder, ...]:
    """For the columns whose bulk is squeezed into a corner of their range."""
    if len(numbers) < _FEWEST_FOR_SKEW:
        return ()
    quantiles, ladders = _compressed(np.quantile(numbers, ndtr(_SCORES), axis=0)), []
    low, middle, high = quantiles[[1, len(_SCORES) // 2, -2]]
    skews = np.abs(high + low - 2 * middle) / np.maximum(high - low, 1e-12)
    for column in np.flatnonzero(skews > _MILD_SKEW):
        rungs, place, ties = np.unique(
            quantiles[:, column], return_inverse=True, return_counts=True
        )
        if len(rungs) > _FEWEST_RUNGS:
            share = min((skews[column] - _MILD_SKEW) / (_STRONG_SKEW - _MILD_SKEW), 1.0)
            heights = share * np.bincount(place, _SCORES) / ties + (1 - share) * rungs
            ladders.append(Ladder(int(column), rungs, heights))
    return tuple(ladders)


def _compressed(numbers: Floats) -> Floats:
    """Nearly unchanged within two standard deviations, logarithmic beyond."""
    compressed = numbers / 2
    return np.multiply(np.arcsinh(compressed, out=compressed), 2, out=compressed)
