"""Fixed-sequence exact binomial tests of the error rate above each cut of a score."""

import math
from functools import cache

import numpy as np
from scipy.optimize import minimize
from scipy.special import bdtr, betaincinv, expit, log_expit

from trueup.arrays import Bools, Floats, Ints

# An audit that may be read before it is finished keeps this share of 1 - confidence for the end.
FINAL_SHARE = 0.85

_SHARES = np.arange(1, 101) / 100
_REHEARSALS = 600


def labels_needed(max_error: float, level: float) -> int:
    """The fewest audit labels that can pass: n with ``(1 - max_error)^n ≤ level``."""
    return max(1, math.ceil(math.log(level) / math.log1p(-max_error) - 1e-9))


def allowed_errors(labels: int, max_error: float, level: float) -> Ints:
    """For n = 0..labels, the most errors among n rows that pass at ``level``; -1 if none do."""
    sizes = np.arange(labels + 1)
    most, failing = np.full(labels + 1, -1), sizes.copy()
    while (failing - most > 1).any():
        middle = np.maximum((most + failing) // 2, 0)
        passes = bdtr(middle, sizes, max_error) <= level * (1 + 1e-12)
        most, failing = np.where(passes, middle, most), np.where(passes, failing, middle)
    return most


def error_ceiling(errors: Ints, labels: Ints, level: float) -> Floats:
    """The Clopper–Pearson upper limit of an error rate."""
    limit = betaincinv(errors + 1, np.maximum(labels - errors, 1), 1 - level)
    return np.where(errors < labels, limit, 1.0)


def false_pass_rate(early: Ints, final: Ints, max_error: float) -> float:
    """The chance that errors at rate ``max_error`` ever fall to ``early``, or end within ``final``.

    Both hold the allowed errors after n = 0..N rows. How many of the N lie above a cut is not
    known in advance, so this is the worst case over where the sequence ends.
    """
    alive = np.zeros(final.max() + 2)
    alive[0], stopped, worst = 1.0, 0.0, 0.0
    for n in range(1, len(final)):
        alive[1:] += max_error * (alive[:-1] - alive[1:])
        alive[0] *= 1 - max_error
        stopped += alive[: early[n] + 1].sum()
        alive[: early[n] + 1] = 0
        worst = max(worst, stopped + alive[: final[n] + 1].sum())
    return worst


@cache
def early_level(planned: int, max_error: float, level: float) -> float:
    """The level at which an unfinished audit may be tested after every single label."""
    final = allowed_errors(planned, max_error, FINAL_SHARE * level)
    safe, unsafe = (1 - FINAL_SHARE) * level / planned, FINAL_SHARE * level
    for _ in range(10):
        middle = math.sqrt(safe * unsafe)
        if false_pass_rate(allowed_errors(planned, max_error, middle), final, max_error) <= level:
            safe = middle
        else:
            unsafe = middle
    return safe


def passing(
    rows: Ints, errors: Ints, pending: int, planned: int, max_error: float, level: float
) -> Bools:
    """Which cuts pass in an audit of ``planned`` rows that may be read after any label."""
    final = allowed_errors(planned, max_error, FINAL_SHARE * level)
    # A cut that would pass if every pending row were wrong needs to wait for none of them.
    passes = errors + pending <= final[rows + pending]
    if pending:
        early = allowed_errors(planned, max_error, early_level(planned, max_error, level))
        passes |= errors <= early[rows]
    return passes


def confidence_scores(probabilities: Floats) -> Floats:
    """The log odds of each row's likeliest class; NaN where there are no probabilities."""
    ordered = np.partition(probabilities, -1, axis=1)
    return np.log(ordered[:, -1]) - np.log(ordered[:, :-1].sum(axis=1) + 1e-300)


def percentile_cuts(scores: Floats) -> tuple[Floats, Floats]:
    """Falling cuts that keep 1%, 2%, ... of the scores, and the shares that they really keep."""
    ordered = np.sort(scores)
    kept = np.ceil(_SHARES * len(ordered) - 1e-9).astype(int)
    # Just below a score, so that rounding cannot split the rows that share it.
    cuts = np.unique(np.round(ordered[-kept], 7))[::-1] - 1e-6
    cuts[-1] = -np.inf
    return cuts, 1 - np.searchsorted(ordered, cuts) / len(ordered)


def count_above(scores: Floats, wrong: Bools, cuts: Floats) -> tuple[Ints, Ints]:
    """How many rows score at least each cut, and how many of those are wrong."""
    above = scores >= cuts[:, None]
    return above.sum(axis=1), (above & wrong).sum(axis=1)


def leading_passes(passes: Bools) -> Ints:
    """How many tests pass before the first failure, along the last axis."""
    return np.logical_and.accumulate(passes, axis=-1).sum(axis=-1)


def plausible_error_curves(
    scores: Floats, wrong: Bools, draws: int, rng: np.random.Generator
) -> Floats:
    """Posterior draws (draws, 2) of a and b in ``logit P(wrong) = a - b · score``.

    The score is the log odds of being right, so the prior is centred on a = 0, b = 1.
    """
    design = np.column_stack([np.ones(len(scores)), -_tamed(scores)])
    centre, precision = np.array([0.0, 1.0]), np.array([1.0, 0.4]) ** -2
    signs = np.where(wrong, 1.0, -1.0)

    def loss(curve: Floats) -> tuple[float, Floats]:
        fit, pull = signs * (design @ curve), precision * (curve - centre)
        value = pull @ (curve - centre) / 2 - log_expit(fit).sum()
        return value, pull - (signs * expit(-fit)) @ design

    mode = minimize(loss, centre, jac=True).x
    chance = expit(design @ mode)
    curvature = (design.T * chance * (1 - chance)) @ design + np.diag(precision)
    return rng.multivariate_normal(mode, np.linalg.inv(curvature), draws, method="cholesky")


def plan_cuts(
    pool_scores: Floats,
    practice_scores: Floats,
    practice_wrong: Bools,
    allowed: Ints,
    rng: np.random.Generator,
) -> Floats:
    """The falling cuts to test, fixed without the audit.

    A first cut that is too high has too few labels above it, one that is too low has too many
    errors, and either ends the sequence. So audits are rehearsed on error curves that fit the
    out-of-fold practice rows, and the first cut is the one that accepts most on average.
    """
    cuts, shares = percentile_cuts(pool_scores)
    offset, slope = plausible_error_curves(practice_scores, practice_wrong, _REHEARSALS, rng).T
    rows = rng.multinomial(len(allowed) - 1, np.diff(shares, prepend=0), _REHEARSALS)
    errors = rng.binomial(rows, expit(offset[:, None] - slope[:, None] * _tamed(cuts)))
    passes = errors.cumsum(axis=1) <= allowed[rows.cumsum(axis=1)]
    expected = [
        np.append(0, shares[first:])[leading_passes(passes[:, first:])].mean()
        for first in range(len(cuts))
    ]
    first = int(np.argmax(expected))
    return cuts[first:]


def _tamed(scores: Floats) -> Floats:
    """Odds beyond 3,000 to 1 say more about the black box's manner than about its errors."""
    return np.clip(scores, -8, 8)
