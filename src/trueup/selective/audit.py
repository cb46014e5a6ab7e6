"""Fixed-sequence exact binomial tests of the error rate above each cut of a score."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array, hstack
from scipy.special import bdtr, bdtrc, betaincinv, expit, log_expit

from trueup.arrays import Bools, Floats, Ints

# An audit that may be read before it is finished keeps this share of 1 - confidence for the end.
FINAL_SHARE = 0.85

# A verdict strays if its error is above this multiple of the bound, at this level of significance.
_FAR_OVER, _STRAY_LEVEL = 2.0, 0.05
# The standard deviation of each verdict's own log odds of error, a priori.
_VERDICT_SPREAD = 0.7
_CURVE_CENTRE, _CURVE_PRECISION = np.array([0.0, 1.0]), np.array([1.0, 0.4]) ** -2
_SHARES = np.arange(1, 101) / 100
REHEARSALS = 600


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
    """Falling cuts that keep 1%, 2%, ... of the scores, and the shares that they really keep.

    No cut keeps a NaN.
    """
    ordered = np.sort(scores[~np.isnan(scores)])
    kept = np.ceil(_SHARES * len(ordered) - 1e-9).astype(int)
    # Just below a score, so that rounding cannot split the rows that share it.
    cuts = np.unique(np.round(ordered[-kept], 7))[::-1] - 1e-6
    cuts[-1] = -np.inf
    return cuts, (len(ordered) - np.searchsorted(ordered, cuts)) / len(scores)


def count_above(scores: Floats, wrong: Bools, cuts: Floats) -> tuple[Ints, Ints]:
    """How many rows score at least each cut, and how many of those are wrong."""
    above = scores >= cuts[:, None]
    return above.sum(axis=1), (above & wrong).sum(axis=1)


def has_stray_verdict(
    scores: Floats, verdicts: Ints, wrong: Bools, cuts: Floats, max_error: float
) -> Bools:
    """At each cut, whether the rows of some one verdict are plainly far over the bound."""
    present, found = np.unique(verdicts[wrong & ~np.isnan(scores)]), np.zeros(len(cuts), dtype=bool)
    for own in verdicts == present[:, None]:
        rows, errors = count_above(scores[own], wrong[own], cuts)
        chance = bdtrc(errors - 1, rows, min(_FAR_OVER * max_error, 1.0))
        found |= chance < _STRAY_LEVEL / len(np.unique(verdicts))
    return found


def leading_passes(passes: Bools) -> Ints:
    """How many tests pass before the first failure, along the last axis."""
    return np.logical_and.accumulate(passes, axis=-1).sum(axis=-1)


def plausible_error_curves(
    scores: Floats, wrong: Bools, draws: int, rng: np.random.Generator
) -> Floats:
    """Posterior draws (draws, 2) of a and b in ``logit P(wrong) = a - b · score``.

    The score is the log odds of being right, so the prior is centred on a = 0, b = 1.
    """
    design, precision = _curve_design(scores), _CURVE_PRECISION
    mode = _curve_mode(design, wrong, _CURVE_CENTRE, precision)
    chance = expit(design @ mode)
    curvature = (design.T * chance * (1 - chance)) @ design + np.diag(precision)
    return rng.multivariate_normal(mode, np.linalg.inv(curvature), draws, method="cholesky")


def error_curves_by_verdict(
    scores: Floats, verdicts: Ints, wrong: Bools, classes: int
) -> Callable[[Floats, Ints], Floats]:
    """The chance of error given a score and a verdict: that curve, shifted for each verdict."""
    own = csr_array(
        (np.ones(len(scores)), (np.arange(len(scores)), verdicts)), (len(scores), classes)
    )
    mode = _curve_mode(
        hstack([csr_array(_curve_design(scores)), own], format="csr"),
        wrong,
        np.append(_CURVE_CENTRE, np.zeros(classes)),
        np.append(_CURVE_PRECISION, np.full(classes, _VERDICT_SPREAD**-2)),
    )
    return lambda scores, verdicts: expit(_curve_design(scores) @ mode[:2] + mode[2:][verdicts])


def _curve_design(scores: Floats) -> Floats:
    """Odds beyond 3,000 to 1 say more about the black box's manner than about its errors."""
    return np.column_stack([np.ones(len(scores)), -np.clip(scores, -8, 8)])


def _curve_mode(design: Any, wrong: Bools, centre: Floats, precision: Floats) -> Floats:
    """Logistic regression under independent normal priors."""
    signs = np.where(wrong, 1.0, -1.0)

    def loss(curve: Floats) -> tuple[float, Floats]:
        fit, pull = signs * (design @ curve), precision * (curve - centre)
        value = pull @ (curve - centre) / 2 - log_expit(fit).sum()
        return value, pull - (signs * expit(-fit)) @ design

    return minimize(loss, centre, jac=True, method="L-BFGS-B").x


def bins(shares: Floats) -> Floats:
    """Rising shares as a multinomial's chances, with what they leave as the last."""
    return np.diff(np.minimum(shares, 1), prepend=0, append=1).clip(0)


def plan_cuts(
    pool_scores: Floats,
    practice_scores: Floats,
    practice_wrong: Bools,
    allowed: Ints,
    rng: np.random.Generator,
    other_tests: Callable[[Floats], Bools] | None = None,
) -> Floats:
    """The falling cuts to test, fixed without the audit.

    A first cut that is too high has too few labels above it, one that is too low has too many
    errors, and either ends the sequence. So audits are rehearsed on error curves that fit the
    out-of-fold practice rows, and the first cut is the one that accepts most on average.
    ``other_tests`` rehearses whatever else each cut has to pass.
    """
    cuts, shares = percentile_cuts(pool_scores)
    curves = plausible_error_curves(practice_scores, practice_wrong, REHEARSALS, rng)
    rows = rng.multinomial(len(allowed) - 1, bins(shares), REHEARSALS)[:, :-1]
    # The last cut is open below, so the lowest score speaks for its rows.
    levels = np.maximum(cuts, np.nanmin(pool_scores))
    errors = rng.binomial(rows, expit(curves @ _curve_design(levels).T))
    passes = errors.cumsum(axis=1) <= allowed[rows.cumsum(axis=1)]
    if other_tests is not None:
        passes &= other_tests(cuts)
    # For each start, the first failure at or after it.
    starts = np.arange(len(cuts))
    ends = np.minimum.accumulate(np.where(passes, len(cuts), starts)[:, ::-1], axis=1)[:, ::-1]
    first = int(np.where(ends > starts, shares[ends - 1], 0).mean(axis=0).argmax())
    return cuts[first:]
