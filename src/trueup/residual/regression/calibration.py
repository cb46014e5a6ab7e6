"""The distribution of a new label's standardised error, calibrated on held-out ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, stdtrit

from trueup.arrays import Floats
from trueup.storage import storable

_NORMAL_SCORES = np.linspace(-6, 6, 2401)


@storable("error_distribution")
@dataclass(frozen=True)
class ErrorDistribution:
    """Conformal quantiles of (n,) ``errors``.

    With few errors they lean on the symmetric version, which is steadier, and past the largest
    error they follow a Student-t tail. The lowest share ``tail`` of the distribution is never
    above zero and the highest never below it, so a wide interval holds the prediction.
    """

    errors: Floats
    tail: float = 0.1

    def quantiles(self, probabilities: Floats) -> Floats:
        """At probabilities strictly between 0 and 1."""
        tail, side = np.minimum(probabilities, 1 - probabilities), np.sign(probabilities - 0.5)
        below, above = (self._upper(sign * self.errors, tail, 1) for sign in (-1, 1))
        own = np.where(side < 0, below, above)
        own = np.where(tail <= self.tail, np.maximum(own, 0.0), own)
        symmetric = side * self._upper(np.abs(self.errors), 2 * tail, 2)
        lean = len(self.errors) / (len(self.errors) + 100)
        return lean * np.where(side < 0, -own, own) + (1 - lean) * symmetric

    def at(self, probabilities: Floats) -> Floats:
        """`quantiles`, remembered for the next block of rows."""
        key, known = probabilities.tobytes(), self._known
        if (found := known.get(key)) is None:
            known.clear()
            found = known[key] = self.quantiles(probabilities)
        return found

    def cdf(self, errors: Floats) -> Floats:
        """The probability of an error no larger than each of these."""
        return ndtr(np.interp(errors, self._table, _NORMAL_SCORES, left=-np.inf, right=np.inf))

    def from_normal(self, scores: Floats) -> Floats:
        """The errors at the same quantiles as standard normal ``scores``."""
        # On an even grid no search is needed.
        places = (scores - _NORMAL_SCORES[0]) / (_NORMAL_SCORES[1] - _NORMAL_SCORES[0])
        cells = places.clip(0, len(_NORMAL_SCORES) - 2).astype(int)
        return self._table[cells] + (places - cells) * np.diff(self._table)[cells]

    @cached_property
    def _known(self) -> dict[bytes, Floats]:
        return {}

    @cached_property
    def _table(self) -> Floats:
        return np.maximum.accumulate(self.quantiles(ndtr(_NORMAL_SCORES)))

    def _upper(self, values: Floats, tail: Floats, sides: int) -> Floats:
        """What a new value exceeds with probability ``tail``."""
        count = len(values)
        reach = np.maximum(tail, 1 / (count + 1))
        quantile = np.quantile(values, 1 - reach, method="weibull")
        freedom = min(count, 4)
        stretch = stdtrit(freedom, tail / sides) / stdtrit(freedom, np.minimum(reach / sides, 0.25))
        stretch = np.where(reach > tail, np.maximum(stretch, 1.0), 1.0)
        return np.where(quantile > 0, quantile * stretch, quantile)
