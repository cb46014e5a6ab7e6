"""Where the labels lie: bounded inputs for the kernels, and how far outside a new row is."""

from dataclasses import dataclass

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.regression.kernels import Points
from trueup.storage import storable

# How far the linear terms go on past the labels, in widths of their range. A bias in proportion
# to f0 holds far out; a trend in time says little about the future.
_F0_REACH, _COVARIATE_REACH, _DATE_REACH = 3.0, 0.5, 0.0


@storable("domain")
@dataclass(frozen=True)
class Domain:
    """The range of each standardised number among the labels, and the scale of time."""

    low: Floats
    high: Floats
    reach: Floats
    time_centre: float
    time_scale: float

    @classmethod
    def around(cls, numbers: Floats, is_date: Bools, times: Floats) -> "Domain":
        """From the labels' (n, p) numbers, f0 first, and their times."""
        reach = np.where(is_date, _DATE_REACH, _COVARIATE_REACH)
        reach[0] = _F0_REACH
        known = times[np.isfinite(times)]
        centre, scale = (known.mean(), known.std() or 1.0) if len(known) else (0.0, 1.0)
        return cls(numbers.min(axis=0), numbers.max(axis=0), reach, float(centre), float(scale))

    def points(self, numbers: Floats, codes: Ints, times: Floats) -> Points:
        margin = self.reach * (self.high - self.low)
        low, high = self.low - margin, self.high + margin
        position = _tamed(numbers)
        linear = np.clip(position, _tamed(low), _tamed(high))
        linear[:, 0] = np.clip(numbers[:, 0], low[0], high[0])
        return Points(linear, position, codes, (times - self.time_centre) / self.time_scale)

    def excess(self, numbers: Floats) -> Floats:
        """How far each row lies beyond the labels in its worst number, in widths of their range."""
        width = np.maximum(self.high - self.low, 3.0)
        beyond = np.clip(numbers, self.low, self.high)
        beyond -= numbers
        beyond /= width
        return np.abs(beyond, out=beyond).max(axis=1)


def _tamed(numbers: Floats) -> Floats:
    """Nearly unchanged within two standard deviations, logarithmic beyond."""
    tamed = numbers / 2
    return np.multiply(np.arcsinh(tamed, out=tamed), 2, out=tamed)
