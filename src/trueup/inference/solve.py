"""From moments and coefficients to a value, its variance and its interval."""

import math
from dataclasses import dataclass, replace

import numpy as np

from trueup.arrays import Bools, Floats, Ints, thinned
from trueup.inference.coefficients import Coefficients
from trueup.inference.design import Design
from trueup.inference.interval import HEAVY_TAIL, Pair, Uncertainty, surprise_sizes, upper_tail
from trueup.inference.moments import Moments, error
from trueup.residual.gate import MIN_UNITS

# Below this the pool's own noise cannot be measured, so it is not used.
_MIN_POOL_ROWS = 20
_ROWS_FOR_SURPRISES = 1000
_DOUBT = 0.01


@dataclass(frozen=True)
class Outcomes:
    """What the loss of some rows (m) could be under each label (J), to size a surprise by.

    ``chances`` (m, J) say how many labels' worth of belief each outcome carries.
    """

    losses: Floats
    controls: Floats
    chances: Floats

    @classmethod
    def of(cls, losses: Floats, controls: Floats) -> Outcomes:
        """With a little doubt about every outcome, and no belief in any."""
        rows = _some(len(losses))
        some = losses[rows]
        return cls(some, controls[rows], np.full(some.shape, 10 * _DOUBT / some.size))


@dataclass(frozen=True)
class MeanLoss:
    """The mean of a loss, as labels and controls show it.

    Attributes
    ----------
    labelled : (n, 1 + p)
        The loss and the controls of each labelled row, scaled to weigh `row_weight` each.
    limits
        The least and the most that the mean can be.
    unit_size
        The number of labelled rows in the unit of a typical labelled row.
    strata
        For labels weighted by class: each label's class, and the weight of a label of each class.
    heaviest, sampled
        As in `Uncertainty`.
    has_tails
        The loss has no bound, so that its tails must be judged.
    is_blind
        Nothing shows what else a label could be, so there is no interval.
    """

    moments: Moments
    labelled: Floats
    outcomes: Outcomes
    limits: Pair
    row_weight: float
    unit_size: float = 1.0
    strata: tuple[Ints, Floats] | None = None
    heaviest: float = math.inf
    sampled: float = 0.0
    has_tails: bool = False
    is_blind: bool = False

    @property
    def units(self) -> int:
        return len(self.moments.shares)

    @property
    def is_exact(self) -> bool:
        """A bounded mean of independent rows needs no estimate of its variance."""
        return self.unit_size == 1 and math.isfinite(self.heaviest)

    @property
    def has_enough_units(self) -> bool:
        by_class = self.strata is not None and self.unit_size == 1
        return self.is_exact or by_class or self.units >= MIN_UNITS or self.sampled == 1

    def supervised(self) -> Coefficients:
        return Coefficients.fixed(np.zeros(len(self.moments.gap)), self.units)


@dataclass(frozen=True)
class Solution:
    """An estimate at one level. ``variances`` come from "labels", "pool" and "prior"."""

    uncertainty: Uncertainty
    level: float
    variances: dict[str, float]
    coefficients: Coefficients
    # Where the interval is the labels' own, the value may still use the pool.
    better_value: float | None = None

    @property
    def value(self) -> float:
        own = self.uncertainty.back(self.uncertainty.value)
        return own if self.better_value is None else self.better_value

    @property
    def interval(self) -> Pair:
        return self.uncertainty.interval(self.level)

    @property
    def width(self) -> float:
        """On the losses' scale and with an open end closed, so that any two can be compared."""
        own = self.uncertainty
        below, above = (size if math.isfinite(size) else 0.0 for size in own.surprises)
        return replace(own, surprises=(below, above), back=float).width(self.level)


def pool_can_help(labelled: Bools, units: Ints) -> bool:
    """Whether both sides have enough independent rows to measure what the pool adds."""
    fewest = min(np.count_nonzero(np.bincount(units[side])) for side in (labelled, ~labelled))
    return bool(fewest >= MIN_UNITS and (~labelled).sum() >= _MIN_POOL_ROWS)


def mean_loss(
    design: Design,
    units: Ints,
    losses: Floats,
    controls: Floats,
    possible: Floats,
    limits: Pair,
    beliefs: Floats | None = None,
    leverage: float = 1.0,
) -> MeanLoss:
    """The mean of ``losses`` (rows,), which are read at the labels, with ``controls`` (rows, p).

    ``possible`` (rows, J) is the loss under each outcome, and ``beliefs`` their probabilities.
    ``leverage`` is that of an `Expansion`.
    """
    random, shares = design.random, design.shares_if_drawn
    z = np.column_stack([losses[random], controls[random]])
    centres = design.centres(z)
    weight = float(np.average(shares[random], weights=shares[random] ** 2))
    # A label's controls count once more, the other way, as part of the table.
    of_controls = shares - design.row_shares * (not design.is_for_table)

    def scaled(own: Floats, rows: Bools | Ints) -> tuple[Floats, Floats]:
        centre = centres[design.strata[rows]]
        return (
            (own - centre[:, :1]) * shares[rows, None] / weight,
            (controls[rows] - centre[:, 1:]) * of_controls[rows, None] / weight,
        )

    some = _some(len(losses))
    outcomes = Outcomes.of(*scaled(possible[some], some))
    if beliefs is not None:
        draws = (design.row_shares / shares)[some, None] * len(losses) / len(some)
        # No model is so sure that an outcome counts for nothing.
        outcomes = replace(outcomes, chances=beliefs[some] * draws + outcomes.chances / 10)
    sizes, unsampled = np.bincount(units[random]), 1 - design.sampled
    heaviest = np.bincount(units[random], shares[random]).max() * leverage
    return MeanLoss(
        design.moments(losses, controls, units),
        np.hstack(scaled(z[:, :1], random)),
        outcomes,
        limits,
        row_weight=weight * unsampled,
        unit_size=float(sizes @ sizes / sizes.sum()),
        heaviest=float(heaviest * unsampled) if math.isfinite(heaviest) else math.inf,
        sampled=design.sampled,
    )


def _some(rows: int) -> Ints:
    """At random, since every k-th row could miss a kind of row that comes in turn."""
    return thinned(np.empty(0, dtype=int), rows, _ROWS_FOR_SURPRISES)


def solve(mean: MeanLoss, fit: Coefficients, level: float) -> Solution:
    """The estimate with these coefficients, each unit judged by those fitted without it."""
    moments, (low, high) = mean.moments, mean.limits
    variances = {
        "labels": float(np.sum(fit.residuals(moments.noise) ** 2)) + error(moments.thin, fit.value),
        "pool": error(moments.pool, fit.value),
        "prior": error(moments.prior - moments.prior_noise, fit.value),
    }
    moves = fit.residuals(moments.deviations)
    # Each unit's controls are weighed by the coefficients that it had no part in.
    held_out = (
        moves.sum() - Coefficients.fixed(fit.value, mean.units).residuals(moments.deviations).sum()
    )
    value = float(np.clip(moments.estimate(fit.value) + held_out, low, high))
    if not mean.has_enough_units or (mean.is_blind and mean.sampled < 1):
        return Solution(Uncertainty(value, mean.limits), level, variances, fit)

    residuals, possible = _residuals(mean, fit.value)
    sizes = _surprises(mean, residuals, possible)
    weight = mean.row_weight
    if weight > 0:
        weight *= _design_effect(moves @ moves / weight**2, residuals, max(sizes), mean.unit_size)
    if mean.has_tails and weight > 0:
        sizes = _with_records(sizes, mean, residuals)
    # In a table that is all there is, the errors' squares shrink as their sizes do.
    steps, unseen = moves * math.sqrt(1 - mean.sampled), mean.row_weight * possible
    believed = mean.outcomes.chances * unseen**2
    # Error that no label shows, such as that of a class without labels, has no known skew.
    unshown = error(moments.thin, fit.value) * (1 - mean.sampled)
    squares = float(steps @ steps + believed.sum()) + unshown
    other = variances["pool"] + variances["prior"]
    room = (value - low) * (high - value) if math.isfinite(mean.heaviest) else 0.0
    uncertainty = Uncertainty(
        value,
        mean.limits,
        variance=variances["labels"],
        other_variance=other,
        slope=float(np.sum(steps**3) + np.sum(believed * unseen)) / (squares or 1.0),
        surprises=(weight * sizes[0], weight * sizes[1]),
        extremes=(max(float(steps.max()), 0.0), max(-float(steps.min()), 0.0)),
        # Controls can add variance that the limits alone would not allow.
        heaviest=max(mean.heaviest, float(moves @ moves + other) / room if room > 0 else 0.0),
        freedom=math.inf if mean.is_exact else max(mean.units - 1, 1),
        sampled=mean.sampled,
    )
    return Solution(uncertainty, level, variances, fit)


def _surprises(mean: MeanLoss, residuals: Floats, possible: Floats) -> Pair:
    """With labels by class, the worst class's: one without errors yet can still surprise."""
    chances = mean.outcomes.chances
    if mean.strata is None:
        return surprise_sizes(residuals, possible, chances)
    classes = mean.strata[0]
    sizes = [
        surprise_sizes(residuals[classes == each], possible[:, each], chances[:, each])
        for each in range(possible.shape[1])
    ]
    below, above = np.max(sizes, axis=0)
    return float(below), float(above)


def _with_records(sizes: Pair, mean: MeanLoss, residuals: Floats) -> Pair:
    """On a side without a limit, a surprise is as large as the next record would be."""

    def size(side: int) -> float:
        if math.isfinite(mean.limits[side]):
            return sizes[side]
        sign = 2 * side - 1
        # A tail that the controls explain, or that only they bring, is no danger.
        shapes, beyond = zip(
            upper_tail(sign * residuals), upper_tail(sign * mean.labelled[:, 0]), strict=True
        )
        if min(shapes) > HEAVY_TAIL:
            return math.inf
        return max(sizes[side], float((sign * residuals).max()) + min(beyond))

    return size(0), size(1)


def _residuals(mean: MeanLoss, coefficients: Floats) -> tuple[Floats, Floats]:
    """How far each label, and each possible outcome, lies from what is expected of it."""
    outcomes, seen = mean.outcomes, mean.labelled @ np.append(1, -coefficients)
    possible = outcomes.losses - (outcomes.controls @ coefficients)[:, None]
    if mean.strata is None:
        return seen - seen.mean(), possible - seen.mean()
    classes, weights = mean.strata
    counts = np.bincount(classes, minlength=len(weights))
    # A class with one label or none shows no mean of its own to differ from.
    means = np.bincount(classes, seen, len(weights)) / np.maximum(counts, 1)
    means[counts < 2] = seen.mean()
    scales = weights / mean.row_weight
    return (seen - means[classes]) * scales[classes], (possible - means) * scales


def _design_effect(unit_squares: float, residuals: Floats, surprise: float, size: float) -> float:
    """How many rows a surprise is likely to strike at once; a whole unit, until seen otherwise."""
    row_squares = float(residuals @ residuals) + surprise**2
    if row_squares == 0:
        return 1.0
    return float(np.clip((unit_squares + size * surprise**2) / row_squares, 1, size))
