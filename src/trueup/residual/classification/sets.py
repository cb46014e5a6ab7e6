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

    def cut(self, level: float) -> float:
        """The probability that a class needs, to be in a set."""
        allowed = self.scores[self.tail <= 1 - level + 1e-12]
        return float(allowed[-1]) if len(allowed) else 0.0

    def sets(self, probabilities: Floats, level: float) -> Bools:
        return sets_at(probabilities, self.cut(level))


def class_cuts(scores: Floats, labels: Ints, groups: Ints, classes: int, level: float) -> Floats:
    """(classes,) cuts, each from the scores of its own class's labels."""
    members = (np.flatnonzero(labels == each) for each in range(classes))
    fits = (SetCalibration.fit(scores[rows], np.ones(len(rows)), groups[rows]) for rows in members)
    return np.array([fit.cut(level) for fit in fits])


def sets_at(probabilities: Floats, cuts: Floats | float) -> Bools:
    """(rows, classes) membership. The likeliest class is always in; NaN rows hold them all."""
    cuts = np.minimum(cuts, probabilities.max(axis=1, keepdims=True))
    return ~(probabilities < cuts * (1 - 1e-9))
