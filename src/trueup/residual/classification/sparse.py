"""A few strong effects among many candidates, which a kernel on all covariates would dilute."""

import numpy as np
from scipy.special import softmax

from trueup.arrays import Floats, Ints
from trueup.inputs.folds import dealt

_FOLDS = 5
_EFFECTS = 6
# The share of the residuals' variance that one effect is expected to explain.
_EFFECT_SIZE = 0.05
# Candidates times classes. Beyond it, one effect on all classes is too vague to be found.
_MAX_SLOPES = 10_000
_MAX_PAIRED = 30


def candidate_effects(numbers: Floats, categories: Floats, classes: int, *, bend: bool) -> Floats:
    """(rows, candidates): the columns and, to ``bend``, curves and products, as room allows."""
    rows, columns = numbers.shape
    room = _MAX_SLOPES // classes - columns - categories.shape[1]
    if room < 0:
        return np.empty((rows, 0))
    effects = [numbers, categories]
    if bend and 3 * columns <= room:
        effects += [np.abs(numbers), np.sin(2 * numbers), np.cos(3 * numbers)]
    if bend and columns <= _MAX_PAIRED and columns * (columns + 5) // 2 <= room:
        first, second = np.triu_indices(columns, 1)
        effects.append(numbers[:, first] * numbers[:, second])
    return np.hstack(effects)


def sparse_regression(candidates: Floats, targets: Floats, units: Ints) -> tuple[Floats, Floats]:
    """Slopes (candidates, classes), and each row's mean from a fit without its fold of units.

    Effects are added in turn. Each is the posterior mean of a model in which at most one of the
    standardised ``candidates`` explains what is left, so chance correlations add almost nothing.
    """
    (rows, count), classes = candidates.shape, targets.shape[1]
    if candidates.size == 0:
        return np.zeros((count, classes)), np.zeros_like(targets)
    folds = dealt(units, _FOLDS)
    # One fit for each fold left out, and a last one on every row, all computed together.
    kept = (folds[:, None] != np.arange(_FOLDS + 1)).astype(candidates.dtype)
    targets = targets.astype(candidates.dtype, copy=False)
    signal = _EFFECT_SIZE * (candidates**2).T @ kept
    shrinkage = _EFFECT_SIZE / (1 + signal)
    penalty = (classes - 1) * np.log1p(signal) / 2 + np.log(count)
    freedom = np.maximum(kept.sum(axis=0), 1) * (classes - 1)
    slopes = np.zeros((count, _FOLDS + 1, classes), candidates.dtype)
    fitted = np.zeros((rows, _FOLDS + 1, classes), candidates.dtype)
    for _ in range(_EFFECTS):
        left = kept[:, :, None] * (targets[:, None] - fitted)
        noise = np.einsum("nfk,nfk->f", left, left) / freedom + 1e-12
        scores = (candidates.T @ left.reshape(rows, -1)).reshape(slopes.shape)
        # Each candidate's log odds against no effect, under a normal prior on its slopes.
        log_odds = shrinkage * np.einsum("cfk,cfk->cf", scores, scores) / (2 * noise) - penalty
        chances = softmax(np.vstack([log_odds, np.zeros(_FOLDS + 1)]), axis=0)[:-1]
        slopes += (chances * shrinkage)[:, :, None] * scores
        fitted = (candidates @ slopes.reshape(count, -1)).reshape(fitted.shape)
    return slopes[:, -1], fitted[np.arange(rows), folds]
