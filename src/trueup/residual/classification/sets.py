"""Sets of classes that hold the label with a given probability."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.storage import storable


@storable("set_calibration")
@dataclass(frozen=True)
class SetCalibration:
    """The probability that held-out labels were given, ascending, and the mass below each.

    ``tail[i]`` is the weighted share of labels before label ``i``, counting a new row too, as
    conformal prediction does.
    """

    scores: Floats
    tail: Floats

    @classmethod
    def fit(cls, scores: Floats, weights: Floats, groups: Ints, unseen: float = 0.0) -> Self:
        """``unseen`` is the share of the pool in classes that the scores cannot speak for."""
        order = np.argsort(scores, kind="stable")
        # A new row comes with its group, which weighs as much as that of a row drawn at random.
        new_row = np.sum(np.bincount(groups, weights) ** 2) / weights.sum() if len(weights) else 1
        before = np.cumsum(weights[order]) - weights[order]
        tail = (before + new_row) / (weights.sum() + new_row)
        return cls(scores[order], unseen + (1 - unseen) * tail)

    def sets(self, probabilities: Floats, level: float) -> Bools:
        """(rows, classes) membership. The likeliest class is always in; NaN rows hold them all."""
        allowed = self.scores[self.tail <= 1 - level + 1e-12]
        cut = np.minimum(allowed[-1] if len(allowed) else 0.0, probabilities.max(axis=1))
        return ~(probabilities < cut[:, None] * (1 - 1e-9))
