"""From moments and coefficients to a value, its variance and its interval."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from trueup.arrays import Bools, Floats, Ints
from trueup.inference.coefficients import Coefficients
from trueup.inference.interval import Ratio, interval, surprise_sizes
from trueup.inference.moments import Moments, error, random_moments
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
    def of(
        cls, losses: Floats, controls: Floats, probabilities: Floats | None = None, labels: int = 1
    ) -> Outcomes:
        """``probabilities`` are worth ``labels`` labels; a little doubt covers every outcome."""
        rows = slice(None, None, -(-len(losses) // _ROWS_FOR_SURPRISES))
        some = losses[rows]
        if probabilities is None:
            return cls(some, controls[rows], np.full(some.shape, 10 * _DOUBT / some.size))
        # No model is so sure that an outcome counts for nothing.
        chances = probabilities[rows] * labels + _DOUBT / some.shape[1] * probabilities[rows].any()
        return cls(some, controls[rows], chances / len(some))


@dataclass(frozen=True)
class Estimand:
    """One quantity to estimate.

    Attributes
    ----------
    moments
        Of the loss; for a ratio, of its numerator less a first guess times its denominator.
    labelled : (n, 1 + p)
        The loss and the controls of each labelled row.
    limits
        The least and the most that the quantity can be.
    row_weight
        The most that one labelled row weighs in the estimate.
    unit_size
        The number of labelled rows in the unit of a typical labelled row.
    ratio
        The moments of a ratio's numerator and denominator.
    strata
        For labels weighted by class: each label's class, and the weight of a label of each class.
    """

    moments: Moments
    labelled: Floats
    outcomes: Outcomes
    limits: tuple[float, float]
    row_weight: float
    unit_size: float = 1.0
    ratio: tuple[Moments, Moments] | None = None
    strata: tuple[Ints, Floats] | None = None

    @property
    def units(self) -> int:
        return len(self.moments.shares)

    @property
    def has_enough_units(self) -> bool:
        """A bounded loss on independent rows has an exact interval, however few they are."""
        exact = self.unit_size == 1 and math.isfinite(self.limits[1] - self.limits[0])
        return exact or self.units >= MIN_UNITS

    def supervised(self) -> Coefficients:
        return Coefficients.fixed(np.zeros(len(self.moments.gap)), self.units)


@dataclass(frozen=True)
class Solution:
    """An estimate. ``wary_variance`` includes the surprise that the interval allows for."""

    value: float
    interval: tuple[float, float]
    variances: dict[str, float]
    wary_variance: float
    coefficients: Coefficients

    @property
    def width(self) -> float:
        return self.interval[1] - self.interval[0]


def pool_can_help(labelled: Bools, units: Ints) -> bool:
    """Whether both sides have enough independent rows to measure what the pool adds."""
    fewest = min(np.count_nonzero(np.bincount(units[side])) for side in (labelled, ~labelled))
    return bool(fewest >= MIN_UNITS and (~labelled).sum() >= _MIN_POOL_ROWS)


def random_estimand(
    losses: Floats,
    controls: Floats,
    labelled: Bools,
    units: Ints,
    outcomes: Outcomes,
    limits: tuple[float, float],
) -> Estimand:
    """The mean of a loss, from random labels; the shapes are those of `random_moments`."""
    sizes = np.bincount(units[labelled])
    return Estimand(
        random_moments(losses, controls, labelled, units),
        np.column_stack([losses, controls[labelled]]),
        outcomes,
        limits,
        row_weight=1 / len(losses),
        unit_size=float(sizes @ sizes / sizes.sum()),
    )


def solve(estimand: Estimand, fit: Coefficients, level: float) -> Solution:
    """The estimate with these coefficients, each unit judged by those fitted without it."""
    moments, limits = estimand.moments, estimand.limits
    if estimand.ratio is None:
        numerators, denominators = _terms(moments, fit), moments.shares
    else:
        numerators, denominators = (_terms(part, fit) for part in estimand.ratio)
    size = float(denominators.sum())
    variances = {
        "labels": float(np.sum(fit.residuals(moments.noise) ** 2)) + error(moments.thin, fit.value),
        "pool": error(moments.pool, fit.value),
        "prior": error(moments.prior - moments.prior_noise, fit.value),
    }
    if size <= 1e-9:
        return Solution(math.nan, limits, dict.fromkeys(variances, math.nan), math.nan, fit)
    value = float(np.clip(numerators.sum() / size, *limits))
    variance = sum(variances.values())
    if estimand.unit_size > 1 and estimand.units > 1:
        tail = (1 + level) / 2
        variance *= (stdtrit(estimand.units - 1, tail) / ndtri(tail)) ** 2

    residuals, possible = _residuals(estimand, fit.value)
    below, above = _surprises(estimand, residuals, possible)
    if estimand.ratio is not None:
        below, above = value - limits[0], limits[1] - value
    shown = float(np.sum(fit.residuals(moments.deviations) ** 2))
    weight = estimand.row_weight * _design_effect(
        shown / estimand.row_weight**2, residuals, max(below, above), estimand.unit_size
    )
    ratio = Ratio(
        numerators, denominators, variance - shown, (value - below, value + above), weight
    )
    return Solution(
        value,
        interval(ratio, value, level, limits) if estimand.has_enough_units else limits,
        {name: part / size**2 for name, part in variances.items()},
        (variance + weight**2 * (below**2 + above**2) / 2) / size**2,
        fit,
    )


def _surprises(estimand: Estimand, residuals: Floats, possible: Floats) -> tuple[float, float]:
    """With labels by class, the worst class's: one without errors yet can still surprise."""
    chances = estimand.outcomes.chances
    if estimand.strata is None:
        return surprise_sizes(residuals, possible, chances)
    classes = estimand.strata[0]
    sizes = [
        surprise_sizes(residuals[classes == each], possible[:, each], chances[:, each])
        for each in range(possible.shape[1])
    ]
    below, above = np.max(sizes, axis=0)
    return float(below), float(above)


def _residuals(estimand: Estimand, coefficients: Floats) -> tuple[Floats, Floats]:
    """How far each label, and each possible outcome, lies from what is expected of it."""
    outcomes, seen = estimand.outcomes, estimand.labelled @ np.append(1, -coefficients)
    possible = outcomes.losses - (outcomes.controls @ coefficients)[:, None]
    if estimand.strata is None:
        return seen - seen.mean(), possible - seen.mean()
    classes, weights = estimand.strata
    counts = np.bincount(classes, minlength=len(weights))
    # A class with one label or none shows no mean of its own to differ from.
    means = np.bincount(classes, seen, len(weights)) / np.maximum(counts, 1)
    means[counts < 2] = seen.mean()
    scales = weights / estimand.row_weight
    return (seen - means[classes]) * scales[classes], (possible - means) * scales


def _terms(moments: Moments, fit: Coefficients) -> Floats:
    """Each unit's part of the estimate."""
    return moments.shares * moments.estimate(fit.value) + fit.residuals(moments.deviations)


def _design_effect(unit_squares: float, residuals: Floats, surprise: float, size: float) -> float:
    """How many rows a surprise is likely to strike at once; a whole unit, until seen otherwise."""
    row_squares = float(residuals @ residuals) + surprise**2
    if row_squares == 0:
        return 1.0
    return float(np.clip((unit_squares + size * surprise**2) / row_squares, 1, size))
