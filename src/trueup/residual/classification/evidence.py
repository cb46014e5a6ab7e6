"""Predicting labels from other labels: the gate's evidence, and out-of-fold splits."""

from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from trueup.arrays import Floats, Ints
from trueup.inputs.folds import Split, across_folds, dealt
from trueup.inputs.sample import Sample
from trueup.residual.classification.logits import LOWEST_FLOOR
from trueup.residual.classification.training import TRIAL, ClassTraining

FOLDS = 5
# What the gate rests on is shuffled alike in every fit, so that no seed can move the verdict.
FIXED_SEED = 1826701615
# Beyond this the gate's probability is 1 to nine digits, so further blocks would change nothing.
ENOUGH_EVIDENCE = 25.0
_GROWTH = 1.25
# After this many rows a fit is dear and gains little from a quarter more, so blocks double.
_DOUBLING_ROWS = 4000
# How far the alternatives go from f0 towards the corrected model.
_BOLDNESS = np.array([0.5, 1.0])


def growing_blocks(steps: Ints) -> Iterator[Split]:
    """Each block of consecutive ``steps`` (numbered from 0), after the rows that precede it."""
    start = 0
    while start <= steps.max():
        earlier = np.flatnonzero(steps < start)
        stop = max(start + 2, int((_GROWTH if len(earlier) < _DOUBLING_ROWS else 2) * start))
        yield earlier, np.flatnonzero((start <= steps) & (steps < stop))
        start = stop


def log_evidence(training: ClassTraining, f0: Floats, steps: Ints) -> float:
    """The log Bayes factor against f0 by the chain rule, taking units in the order of ``steps``.

    Each block is predicted from the blocks before it. A unit contributes the geometric mean of
    its rows' likelihood ratios, whose expectation under f0 is at most one however they depend
    on one another. The running product is thus a supermartingale, which may be stopped early.
    """
    labels = training.labels
    sampled = f0 * np.exp(training.offsets)
    null = sampled[np.arange(len(f0)), labels] / sampled.sum(axis=1)
    null = np.maximum(null, LOWEST_FLOOR)
    share_of_unit = 1 / np.bincount(steps)[steps]
    totals = np.zeros(len(_BOLDNESS))
    for earlier, block in growing_blocks(steps):
        predicted = training.predict(training.fit(earlier, TRIAL).coefficients(), block)
        ratios = predicted[np.arange(len(block)), labels[block]] / null[block]
        mixed = 1 - _BOLDNESS + np.outer(ratios, _BOLDNESS)
        totals += share_of_unit[block] @ np.log(np.maximum(mixed, 1e-300))
        if totals.max() > ENOUGH_EVIDENCE + np.log(len(totals)):
            break
    return float(logsumexp(totals) - np.log(len(totals)))


def shuffled(units: Ints) -> Ints:
    """The same units, numbered in a shuffled order."""
    return np.random.default_rng(FIXED_SEED).permutation(units.max() + 1)[units]


def honest_splits(sample: Sample, seed: int) -> Iterator[Split]:
    """Training and test rows that test each row once, on nothing of its group or its future."""
    folds = dealt(sample.units, FOLDS, np.random.default_rng(seed))
    if sample.times is None:
        return across_folds(folds)
    periods = growing_blocks(np.unique(sample.times, return_inverse=True)[1])
    return periods if sample.groups is None else across_folds(folds, periods)


def leading_residual(f0: Floats, labels: Ints) -> Floats:
    """One number per row: the label's indicator less f0, along the direction that varies most."""
    residuals = (labels[:, None] == np.arange(f0.shape[1])) - f0
    return residuals @ np.linalg.eigh(residuals.T @ residuals)[1][:, -1]
