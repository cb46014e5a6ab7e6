"""Estimands of how well a black box agrees with the labels, beyond the mean of a loss."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trueup.arrays import Floats, Ints
from trueup.inference.cases import Cases
from trueup.inference.estimands import Estimand, Expansion, total
from trueup.inference.moments import unit_totals

_NO_SPREAD = "The labels, or the black box's outputs on the labelled rows, are all alike."
_SIGNED = (-1.0, 1.0)


@dataclass(frozen=True)
class _OfConfusion(Estimand):
    """A function of the shares of each verdict (rows) and label (columns)."""

    verdicts: Ints

    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        verdicts = self.verdicts[cases.rows]
        confusion = unit_totals(weights, verdicts, weights.shape[1])
        value, gradient = self.with_gradient(confusion)
        losses = value + gradient[verdicts] - total(confusion, gradient)
        yield Expansion(None if math.isnan(value) else losses, self.limits(), doubt=_NO_SPREAD)

    @abstractmethod
    def with_gradient(self, confusion: Floats) -> tuple[float, Floats]: ...

    def limits(self) -> tuple[float, float]:
        return 0.0, 1.0


class Kappa(_OfConfusion):
    """Cohen's kappa."""

    def with_gradient(self, confusion: Floats) -> tuple[float, Floats]:
        said, true = confusion.sum(axis=1), confusion.sum(axis=0)
        room = 1 - said @ true
        if room <= 1e-12:
            return math.nan, confusion
        kappa = float(1 - (1 - np.trace(confusion)) / room)
        return kappa, (np.eye(len(said)) - (1 - kappa) * (true[:, None] + said)) / room

    def limits(self) -> tuple[float, float]:
        return _SIGNED


class MacroF1(_OfConfusion):
    """The mean F1 over the classes that occur as a label or a verdict."""

    def with_gradient(self, confusion: Floats) -> tuple[float, Floats]:
        sizes = confusion.sum(axis=1) + confusion.sum(axis=0)
        occurs = sizes > 1e-12
        inverse = occurs / np.where(occurs, sizes, 1)
        scores = 2 * np.diag(confusion) * inverse
        gradient = 2 * np.diag(inverse) - (scores * inverse)[:, None] - scores * inverse
        return float(scores[occurs].mean()), gradient / occurs.sum()


@dataclass(frozen=True)
class AreaUnderCurve(Estimand):
    """The chance that a row of outcome 1 scores above one of outcome 0; a tie counts half."""

    scores: Floats

    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        sizes = weights.sum(axis=0)
        if sizes.min() <= 1e-12:
            doubt = "The labels do not hold both this class and another, so any value is possible."
            yield Expansion(None, (0.0, 1.0), doubt=doubt)
            return
        scores = self.scores[cases.rows]
        below = [_weight_below(scores, column) for column in (weights / sizes).T]
        beats = np.column_stack([1 - below[1], below[0]])
        value = float(weights[:, 1] @ beats[:, 1] / sizes[1])
        yield Expansion(value + (beats - value) / sizes, (0.0, 1.0))


@dataclass(frozen=True)
class _OfPairs(Estimand):
    """A measure between -1 and 1 of how a black box's numbers go with the labels."""

    scores: Floats

    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        scores = np.broadcast_to(self.scores[cases.rows, None], weights.shape)
        losses = self.losses(scores, cases.outcomes, weights)
        value = 0.0 if losses is None else total(weights, losses)
        # The standard error goes with 1 - value², as in Fisher's transformation.
        growth = -4 * value / (1 - value**2) if abs(value) < 1 - 1e-9 else None
        yield Expansion(losses, _SIGNED, growth=growth, doubt=_NO_SPREAD)

    @abstractmethod
    def losses(self, x: Floats, y: Floats, weights: Floats) -> Floats | None: ...


class Correlation(_OfPairs):
    """Pearson's."""

    def losses(self, x: Floats, y: Floats, weights: Floats) -> Floats | None:
        (x, x_spread), (y, y_spread) = _standardised(x, weights), _standardised(y, weights)
        if not (x_spread and y_spread):
            return None
        value = total(weights, x * y)
        return value + x * y - value * (x**2 + y**2) / 2


class Spearman(Correlation):
    """The correlation of mid-ranks. A case also moves the ranks of all the others."""

    def losses(self, x: Floats, y: Floats, weights: Floats) -> Floats | None:
        ranks = _weight_below(x, weights), _weight_below(y, weights)
        if (losses := super().losses(*ranks, weights)) is None:
            return None
        value = total(weights, losses)
        (u, u_spread), (v, v_spread) = (_standardised(each, weights) for each in ranks)
        moves = _weight_below(x, weights * (v - value * u)) / u_spread
        moves += _weight_below(y, weights * (u - value * v)) / v_spread
        return losses - (moves - total(weights, moves))


class WeightedKappa(_OfPairs):
    """Cohen's kappa with squared distances as weights, which is Lin's concordance."""

    def losses(self, x: Floats, y: Floats, weights: Floats) -> Floats | None:
        gap = total(weights, x - y)
        x, y = x - total(weights, x), y - total(weights, y)
        by_chance = total(weights, x**2 + y**2) + gap**2
        if by_chance <= 1e-12 * gap**2:
            return None
        value = 2 * total(weights, x * y) / by_chance
        moves = 2 * x * y - value * (x**2 + y**2 + 2 * gap * (x - y))
        return value + (moves - total(weights, moves)) / by_chance


def _standardised(values: Floats, weights: Floats) -> tuple[Floats, float]:
    """With their standard deviation, which is 0 if they do not vary."""
    mean = total(weights, values)
    variance = total(weights, (values - mean) ** 2)
    spread = math.sqrt(variance) if variance > 1e-20 * mean**2 else 0.0
    return (values - mean) / (spread or 1.0), spread


def _weight_below(values: Floats, weights: Floats) -> Floats:
    """For each value, the weight of the smaller ones and half that of the equal ones."""
    entries = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(entries.ravel(), weights.ravel())
    return (np.cumsum(totals) - totals / 2)[entries]
