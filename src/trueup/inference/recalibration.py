"""A forecast of each label from the black boxes alone: ridge regression on linear splines."""

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.inference.moments import unit_totals

_KNOTS = (0.2, 0.4, 0.6, 0.8)
_ROWS_FOR_KNOTS = 2000
# Each black box's slope and each bend has unit spread. The largest penalty is a straight line.
_SLOPE_PENALTIES = (0.1, 10.0)
_BEND_PENALTIES = (1e6, 30.0, 3.0)


def recalibrated(scores: Floats, labels: Floats, trains: Bools, folds: Ints) -> Floats:
    """(rows,) forecasts from the (rows, p) ``scores``, which are NaN where a black box is silent.

    Each fold is forecast from the other folds' labels, and fold -1 by the folds' average.
    """
    features, is_bend = _splines(scores)
    x, y, count = features[trains], labels[trains], folds.max() + 2
    both = np.column_stack([x, y])
    # Fold -1 comes first, and trains every model.
    by_fold = np.stack([both[rows].T @ both[rows] for rows in folds[trains] + 1 == np.c_[:count]])
    outside = by_fold.sum(axis=0) - by_fold[1:]
    penalties = np.array(
        [
            np.append(1e-9, np.where(is_bend, bend, slope))
            for bend in _BEND_PENALTIES[: 1 + 2 * is_bend.any()]
            for slope in _SLOPE_PENALTIES
        ]
    )
    grams = outside[:, :-1, :-1] + penalties[:, None, :, None] * np.eye(x.shape[1])
    fits = np.linalg.solve(grams, outside[None, :, :-1, -1:])[..., 0]
    fits = np.concatenate([fits.mean(axis=1, keepdims=True), fits], axis=1)
    held_out = np.einsum("np,knp->kn", x, fits[:, folds[trains] + 1])
    errors = unit_totals((held_out - y).T ** 2, folds[trains] + 1, count)[1:].sum(axis=0)
    # Weighing the candidates by their held-out likelihood is steadier than picking one.
    weights = (errors.min() / errors) ** (len(y) / 2) if errors.min() > 0 else errors == 0
    weights = weights / weights.sum()
    average = np.tensordot(weights, fits, 1)
    return np.einsum("ip,ip->i", features, average[folds + 1])


def _splines(scores: Floats) -> tuple[Floats, Bools]:
    """A constant and standardised columns, and which of those are bends."""
    slopes, bends = [], []
    for score in scores.T:
        if (gaps := np.isnan(score)).all():
            continue
        some = score[~gaps][:: -(-int((~gaps).sum()) // _ROWS_FOR_KNOTS)]
        score = np.where(gaps, some.mean(), score)
        slopes += [score, *[1.0 * gaps] * bool(gaps.any())]
        knots = np.unique(np.quantile(some, _KNOTS, method="nearest"))
        bends += [np.abs(score - knot) for knot in knots if some.min() < knot < some.max()]
    columns = np.array([*slopes, *bends]).reshape(-1, len(scores))
    columns -= columns.mean(axis=1, keepdims=True)
    spreads = np.sqrt(np.mean(columns**2, axis=1, keepdims=True))
    columns /= np.where(spreads > 0, spreads, 1)
    features = np.vstack([np.ones(len(scores)), columns]).T
    return features, np.arange(len(columns)) >= len(slopes)
