"""Which cuts an audit will test, and in which order. No audit label enters."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from trueup.arrays import Bools, Floats
from trueup.selective import audit as tests
from trueup.selective.guarantee import Predictions
from trueup.selective.promise import Promise

# Under one bound for all verdicts, none is let in beyond this multiple of it, as forecast.
_MOST_OVER = 2.0
# A verdict over that as a whole is left out if it errs this many times as often as the others.
_FAR_WORSE = 3.0


@dataclass(frozen=True)
class Plan:
    """The (classes,) least score at which each verdict is tried, and each family's falling cuts."""

    floors: Floats
    cuts: list[Floats]


def make_plan(
    promise: Promise,
    pool: Predictions,
    practice: Predictions,
    size: int,
    level: float,
    rng: np.random.Generator,
) -> Plan:
    """For an audit of ``size`` rows, from the ``pool`` and the out-of-fold ``practice`` rows."""
    floors = np.where(np.isnan(promise.max_error), np.inf, -np.inf)
    if promise.is_pooled:
        floors = verdict_floors(pool, practice, _MOST_OVER * promise.max_error[0])
    sequences: list[Floats] = []
    for verdicts, bound in promise.families:
        own = np.where(verdicts, floors, np.inf)
        scores, seen = pool.scores_from(own), practice[practice.accepted(own)]
        if np.isnan(scores).all():
            sequences.append(np.empty(0))
            continue
        recalls = partial(_recalls_pass, pool, floors, promise.misses(verdicts), size, level, rng)
        allowed = tests.allowed_errors(size, bound, level)
        sequences.append(tests.plan_cuts(scores, seen.scores, seen.wrong, allowed, rng, recalls))
    return Plan(floors, sequences)


def verdict_floors(pool: Predictions, practice: Predictions, most: float) -> Floats:
    """(classes,) the least score from which each verdict's forecast error is within ``most``."""
    classes = pool.probabilities.shape[1]
    chance = tests.error_curves_by_verdict(
        practice.scores, practice.verdicts, practice.wrong, classes
    )
    scores, verdicts = pool.scores, pool.verdicts
    chances, floors = chance(scores, verdicts), np.full(classes, -np.inf)
    for verdict in np.unique(verdicts[chances > most]):
        own = verdicts == verdict
        others = float(chances[~own].sum()) / (int((~own).sum()) or 1)
        if chances[own].mean() > max(most, _FAR_WORSE * others):
            # The others' slack would hide it, and its few labels cannot vouch for its best rows.
            floors[verdict] = np.inf
            continue
        cuts = tests.percentile_cuts(scores[own])[0]
        above = scores[own] >= cuts[:, None]
        floors[verdict] = cuts[above @ chances[own] <= most * above.sum(axis=1)].min(initial=np.inf)
    # A forecast alone does not cancel the audit.
    return floors if pool.accepted(floors).any() else np.full(classes, -np.inf)


def _recalls_pass(
    pool: Predictions,
    floors: Floats,
    misses: list[tuple[int, float]],
    size: int,
    level: float,
    rng: np.random.Generator,
    cuts: Floats,
) -> Bools:
    """(rehearsals, cuts) whether simulated audits show every recall, if the model is right."""
    passes = np.ones((tests.REHEARSALS, len(cuts)), dtype=bool)
    for each, most in misses:
        chances = pool.probabilities[:, each] + 1e-12
        others = np.where(pool.verdicts == each, np.nan, pool.scores_from(floors))
        missed = (others >= cuts[:, None]) @ chances / chances.sum()
        labels = rng.binomial(size, min(float(chances.mean()), 1.0), tests.REHEARSALS)
        found = rng.multinomial(labels, tests.bins(missed))[:, :-1].cumsum(axis=1)
        passes &= found <= tests.allowed_errors(size, most, level)[labels, None]
    return passes
