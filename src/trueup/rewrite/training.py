"""Choosing the penalty and the coefficients of a head by cross-fitting, then training it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import NumericalError
from trueup.inference.coefficients import equal_covariance, shrunk
from trueup.inference.moments import class_moments, unit_totals
from trueup.rewrite.class_prior import ClassPrior
from trueup.rewrite.forecasts import Cloud, forecasts
from trueup.rewrite.head import Risk, Weights, logits, minimise, padded

# Prior variances of a weight, for rows of unit mean squared length.
_VARIANCES = 10.0 ** np.arange(-1, 5.1, 0.5)
_ROUNDS = 2
_STEPS = (0.25, 0.5, 1.0)
# Leaving supervised training needs a held-out gain of this many standard errors.
_EVIDENCE = 1.0
# Prior variances for centred rows: of the head that copies the forecasts, and of a move from it.
_COPY_VARIANCE, _DEPARTURE_VARIANCE = 200.0, 0.5


@dataclass(frozen=True)
class TrainingSet:
    """Labelled rows (n, d) with their classes, folds and units (n,), and pool rows (m, d).

    Labels that are not ``random`` enter the supervised risk only.
    """

    rows: Floats
    classes: Ints
    random: Bools
    folds: Ints
    units: Ints
    pool: Floats
    prior: ClassPrior

    def weights(self, used: Bools) -> Floats:
        """Row weights that give each class among the ``used`` rows its share, and sum to 1."""
        counts = np.bincount(self.classes[used], minlength=len(self.prior.mean))
        weights = used * ((self.prior.mean + 1e-12) / np.maximum(counts, 1))[self.classes]
        return weights / (weights.sum() or 1.0)

    def risk(self, used: Bools, coefficients: Floats, penalty: float) -> Risk:
        one_hot = self.classes[:, None] == np.arange(len(coefficients))
        return Risk(
            padded(self.rows),
            padded(one_hot * self.weights(used)[:, None]),
            padded(one_hot * self.weights(used & self.random)[:, None]),
            padded(self.pool),
            padded(np.full(len(self.pool), 1 / max(len(self.pool), 1))),
            coefficients,
            penalty,
            padded(np.zeros(one_hot.shape)),
            padded(np.zeros((len(self.pool), len(coefficients)))),
        )

    def penalty(self, used: Bools, variance: float) -> float:
        """What a prior variance of the weights comes to, beside the mean loss of these rows."""
        return float(np.sum(self.weights(used) ** 2) or 1.0) / variance


@dataclass(frozen=True)
class Trial:
    """One setting, its head for each fold, and each label's held-out losses (n, K)."""

    coefficients: Floats
    variance: float
    heads: list[Weights]
    losses: Floats
    step: float = 0.0


def train(
    data: TrainingSet, start: Weights, rule: str, step: float | None
) -> tuple[Weights, Trial]:
    """The trained head, and its setting. A missing ``step`` is as `RewriteClassifier`'s."""
    best = supervised = _best_supervised(data, start)
    if rule == "forecasts" and step != 0:
        return _from_forecasts(data, supervised, step or 1.0)
    if rule in ("iterative", "equal_covariance"):
        full = _full_rewrite(data, supervised, rule)
        trials = [
            replace(_trial(data, size * full, supervised.variance, supervised.heads), step=size)
            for size in (_STEPS if step is None else (step,))
        ]
        if step is None:
            trials = [supervised, *(t for t in trials if _clearly_better(data, t, supervised))]
        best = min(trials, key=lambda trial: _scores(data, trial).sum())
    everything = np.ones(len(data.rows), dtype=bool)
    return _fit(data, everything, best.coefficients, best.variance, best.heads[0]), best


def _fit(
    data: TrainingSet, used: Bools, coefficients: Floats, variance: float, start: Weights
) -> Weights:
    return _checked(minimise(start, data.risk(used, coefficients, data.penalty(used, variance))))


def _from_forecasts(data: TrainingSet, supervised: Trial, step: float) -> tuple[Weights, Trial]:
    """Minimise the risk that the forecasts control, under a prior about a head that copies them."""
    rows = np.vstack([data.rows, data.pool])
    by_fold = np.array([logits(head, rows) for head in supervised.heads])
    cloud = Cloud.of(data.rows, data.pool)
    found = forecasts(cloud, by_fold, data.classes, data.folds, data.random, data.prior)
    everything = np.ones(len(data.rows), dtype=bool)
    plain = data.risk(
        everything, supervised.coefficients, data.penalty(everything, supervised.variance)
    )
    unit = float(data.pool.var(axis=0).sum()) / len(data.rows)
    copying = plain._replace(
        targets=0 * plain.targets,
        pool_targets=padded(found.pool / len(data.pool)),
        penalty=unit / _COPY_VARIANCE,
    )
    centre = {name: step * value for name, value in minimise(supervised.heads[0], copying).items()}
    # The labelled rows show the forecasts' mean loss too, so the pool has only its share.
    size = step * len(data.pool) / (len(data.pool) + data.random.sum())
    size *= data.weights(everything)[data.random].sum()
    rewritten = plain._replace(
        controls=padded(size * data.weights(data.random)[:, None] * found.held_out),
        pool_targets=size * copying.pool_targets,
        penalty=plain.penalty ** (1 - step) * (unit / _DEPARTURE_VARIANCE) ** step,
    )
    trial = replace(supervised, coefficients=size * found.pool.mean(axis=0), step=step)
    return _checked(minimise(centre, rewritten, centre)), trial


def _checked(head: Weights) -> Weights:
    if not all(np.isfinite(value).all() for value in head.values()):
        raise NumericalError("Training the head failed. Look for extreme values in X.")
    return head


def _trial(
    data: TrainingSet, coefficients: Floats, variance: float, starts: list[Weights]
) -> Trial:
    losses, heads = np.empty((len(data.rows), len(coefficients))), []
    for fold, start in enumerate(starts):
        held = data.folds == fold
        heads.append(_fit(data, ~held, coefficients, variance, start))
        losses[held] = -log_softmax(logits(heads[-1], data.rows[held]), axis=1)
    return Trial(coefficients, variance, heads, losses)


def _scores(data: TrainingSet, trial: Trial) -> Floats:
    """Each unit's part of the held-out risk."""
    # A class that no other fold has would only measure the intercept's penalty.
    in_fold = np.zeros((len(data.prior.mean), data.folds.max() + 1))
    in_fold[data.classes, data.folds] = 1
    learnable = in_fold.sum(axis=1)[data.classes] > 1
    own = trial.losses[np.arange(len(data.rows)), data.classes]
    return unit_totals(data.weights(learnable) * own, data.units, data.units.max() + 1)


def _best_supervised(data: TrainingSet, start: Weights) -> Trial:
    """Weaken the penalty until the held-out risk has stopped falling for two steps."""
    none, starts = np.zeros(len(data.prior.mean)), [start] * (data.folds.max() + 1)
    trials: list[Trial] = []
    for variance in _VARIANCES:
        trials.append(_trial(data, none, variance, starts))
        # A strong penalty kills hidden units, and no later fit could revive them.
        starts = starts if "inner" in start else trials[-1].heads
        risks = np.array([_scores(data, trial).sum() for trial in trials])
        if risks.argmin() <= len(trials) - 3 and variance >= 100:
            break
    # Half a nat over all the labels is within chance, and a weak penalty errs more dearly.
    return trials[int(np.argmax(risks <= risks.min() + 0.5 / len(data.rows)))]


def _full_rewrite(data: TrainingSet, trial: Trial, rule: str) -> Floats:
    """The coefficients that the rule asks for, kept where the linear head's risk is convex."""
    prior, classes = data.prior, data.classes[data.random]
    if rule == "equal_covariance":
        counts = np.bincount(classes, minlength=len(prior.mean))
        return equal_covariance(prior.squared_shares, counts)
    labels = np.concatenate([classes, np.full(len(data.pool), -1)])
    coefficients = trial.coefficients
    for done in range(_ROUNDS):
        if done:
            trial = _trial(data, coefficients, trial.variance, trial.heads)
        losses = trial.losses[data.random]
        in_pool = [
            -log_softmax(logits(head, data.pool[fold :: len(trial.heads)]), axis=1)
            for fold, head in enumerate(trial.heads)
        ]
        own, controls = losses[np.arange(len(classes)), classes], np.vstack([losses, *in_pool])
        moments = class_moments(own, controls, labels, prior.mean, prior.covariance)
        coefficients = shrunk(moments, np.zeros(len(prior.mean))).value
        coefficients += (coefficients.sum().clip(0, 1) - coefficients.sum()) / len(coefficients)
        coefficients /= max(float(np.abs(coefficients).max()), 1.0)
    return coefficients


def _clearly_better(data: TrainingSet, trial: Trial, supervised: Trial) -> bool:
    gains = _scores(data, supervised) - _scores(data, trial)
    return bool(gains.sum() > _EVIDENCE * gains.std() * np.sqrt(len(gains)))
