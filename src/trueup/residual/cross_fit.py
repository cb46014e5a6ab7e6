"""Forecasts of every row from the models of several folds."""

from collections.abc import Sequence

import numpy as np

from trueup.arrays import Floats, Ints
from trueup.inputs.sample import Sample
from trueup.residual.predictor import Predictor

# In a pool too large for this many forecasts, the folds take turns. Its average loses nothing.
_MOST_POOL_FORECASTS = 10_000


def cross_forecasts(
    sample: Sample, folds: Ints, predictors: Sequence[Predictor | None]
) -> tuple[Floats, Floats]:
    """(rows,) mean and variance of each label, given one predictor for each fold in order.

    A pool row, whose fold is -1, gets the moments of the folds' mixture. A row that no predictor
    reaches keeps f0, with no variance.
    """
    pool, count = folds < 0, len(predictors)
    turn, sharers = np.cumsum(pool), max(1, _MOST_POOL_FORECASTS // max(int(pool.sum()), 1))
    sums = np.zeros((3, len(sample)))
    for place, fold in enumerate(np.unique(folds[~pool])):
        rows = np.flatnonzero(np.where(pool, (turn + place) % count < sharers, folds == fold))
        if predictor := predictors[place]:
            mean, variance = predictor.mean_and_variance(sample[rows])
            move = mean - sample.f0[rows]
            sums[:, rows] += np.ones(len(rows)), move, variance + move**2
    move, square = sums[1:] / np.maximum(sums[0], 1)
    return sample.f0 + move, np.nan_to_num(square - move**2).clip(0)
