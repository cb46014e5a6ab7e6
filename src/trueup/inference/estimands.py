"""What can be estimated. A new estimand is one class with one method, `Estimand.expand`.

An estimand is a function of a weighted table of cases. Near that table it is a mean of influence
values, and everything else (controls, designs, intervals, comparisons) works on that mean.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from trueup.arrays import Floats
from trueup.inference.cases import Cases
from trueup.inference.interval import Pair, Uncertainty

ANY_NUMBER = (-math.inf, math.inf)

# From cases to a (rows, J) array, or to one that broadcasts to it.
type OfCases = Callable[[Cases], Floats]


@dataclass(frozen=True)
class Expansion:
    """A quantity to first order: the mean of ``losses`` (rows, J) under nearby weights.

    Attributes
    ----------
    losses
        The value plus each case's influence. None if the weights leave the quantity undefined.
    leverage
        For a weighted mean of values within the limits, the largest weight over the mean one.
    has_tails
        A few unseen labels could carry the quantity.
    growth
        How fast the log of the variance grows with the quantity, if theory says. Otherwise the
        losses' skew shows it.
    freedom
        If given, the interval is Student's with at most these degrees of freedom.
    back
        From the scale of the losses to the quantity's own.
    doubt
        Why there are no losses, as a sentence.
    """

    losses: Floats | None
    limits: Pair
    leverage: float = math.inf
    has_tails: bool = False
    growth: float | None = None
    freedom: float | None = None
    back: Callable[[float], float] = float
    doubt: str = "No label is of this class, so any value is possible."

    @property
    def range(self) -> Pair:
        """The limits on the quantity's own scale."""
        return Uncertainty(math.nan, self.limits, back=self.back).interval(0.5)


class Estimand(ABC):
    @property
    def is_linear(self) -> bool:
        """Whether the expansion is the same around any weights."""
        return False

    @abstractmethod
    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        """One expansion for each quantity, around (rows, J) ``weights`` that add up to one."""


@dataclass(frozen=True)
class Mean(Estimand):
    """The mean of a loss, which is never below ``least``."""

    loss: OfCases
    least: float = -math.inf

    @property
    def is_linear(self) -> bool:
        return True

    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        losses = self.loss(cases)
        if cases.is_discrete and losses.shape[1] > 1:
            limits = float(losses.min()), float(losses.max())
            yield Expansion(losses, limits, leverage=1.0 if cases.is_bounded else math.inf)
        else:
            yield Expansion(losses, (self.least, math.inf), has_tails=True)


@dataclass(frozen=True)
class Share(Estimand):
    """The mean of ``part`` over that of ``whole``, where 0 ≤ part ≤ whole in every case."""

    part: OfCases
    whole: OfCases

    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        yield self.of(self.part(cases), self.whole(cases), weights)

    @staticmethod
    def of(part: Floats, whole: Floats, weights: Floats) -> Expansion:
        size = total(weights, whole)
        if size <= 1e-12:
            return Expansion(None, (0.0, 1.0))
        value = total(weights, part) / size
        return Expansion(
            value + (part - value * whole) / size, (0.0, 1.0), float(whole.max() / size)
        )


@dataclass(frozen=True)
class Difference(Estimand):
    first: Estimand
    second: Estimand

    @property
    def is_linear(self) -> bool:
        return self.first.is_linear and self.second.is_linear

    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        expansions = (each.expand(cases, weights) for each in (self.first, self.second))
        for first, second in zip(*expansions, strict=True):
            limits = first.limits[0] - second.limits[1], first.limits[1] - second.limits[0]
            if first.losses is None or second.losses is None:
                yield replace(first if first.losses is None else second, limits=limits)
            else:
                yield Expansion(first.losses - second.losses, limits, has_tails=first.has_tails)


@dataclass(frozen=True)
class Quantile(Estimand):
    """The least label with at least ``q`` of the rows at or below it.

    The share of rows below a first guess is estimated, and then read back (Woodruff, 1952).
    """

    q: float

    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        used = weights != 0
        values, entries = np.unique(cases.outcomes[used], return_inverse=True)
        shares = np.cumsum(np.bincount(entries, weights[used]))
        # Negative weights make the shares waver. Their running bounds' mean never falls.
        rising = (np.maximum.accumulate(shares) + np.minimum.accumulate(shares[::-1])[::-1]) / 2
        at = min(int(np.searchsorted(rising, self.q - 1e-9)), len(values) - 1)
        before = float(rising[at - 1]) if at else 0.0
        # The doubt is about the nearer edge of the guess's step. No outcome lies past the last.
        is_last = values[at] == cases.outcomes.max()
        if is_last or (at > 0 and self.q - before < rising[at] - self.q):
            below = 1.0 * (cases.outcomes < values[at])
        else:
            below = 1.0 * (cases.outcomes <= values[at])
        ends = float(cases.outcomes.min()), float(cases.outcomes.max())
        ends = ends if cases.is_discrete else ANY_NUMBER
        back = _QuantileOfShare(values, rising, self.q + total(weights, below), ends)
        # Whichever value is tested, the share below it is supposed to be q, with one variance.
        yield Expansion(below, (0.0, 1.0), 1.0, growth=0.0, back=back)


@dataclass(frozen=True)
class _QuantileOfShare:
    """The more rows lie below the first guess, the lower the quantile is."""

    values: Floats
    shares: Floats
    offset: float
    ends: Pair

    def __call__(self, share: float) -> float:
        wanted = self.offset - share - 1e-9
        if math.isinf(share) or not 0 < wanted <= self.shares[-1]:
            return math.nan if math.isnan(share) else float(self.ends[bool(wanted > 0)])
        return float(self.values[np.searchsorted(self.shares, wanted)])


def total(weights: Floats, values: Floats) -> float:
    return float(np.einsum("ij,ij->", *np.broadcast_arrays(weights, values)))
