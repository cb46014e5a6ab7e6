"""A label's law with the residual integrated out: its mean, variance, cdf and quantiles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtri, roots_hermitenorm

from trueup.arrays import Floats, Ints
from trueup.residual.likelihoods.base import LINK_UNIT, Likelihood, Rows

# Numbers of nodes, and up to which ratio of the residual's doubt to the noise each will do.
_RULES, _RATIOS = (5, 13, 41, 201, 400), (0.4, 1.2, 2.8, 6.5)
_MOMENT_NODES = 13
_MOST_DOUBLINGS = 100


@cache
def _rule(count: int) -> tuple[Floats, Floats]:
    """Gauss and Hermite's rule; or, for nearly no noise, one whose largest weight is small."""
    nodes, weights = roots_hermitenorm(count)
    if count == _RULES[-1]:
        nodes = 1.5 * ndtri((np.arange(count) + 0.5) / count)
        weights = np.exp(-(nodes**2) * (1 - 1.5**-2) / 2)
    kept = weights > 1e-10
    return nodes[kept, None], weights[kept] / weights[kept].sum()


@dataclass(frozen=True)
class Marginal:
    """n labels whose residuals are normal, with the (n,) mean `centre` and deviation `doubt`."""

    likelihood: Likelihood
    rows: Rows
    centre: Floats
    doubt: Floats

    @cached_property
    def mean(self) -> Floats:
        return self._expected(self.likelihood.mean)

    @cached_property
    def variance(self) -> Floats:
        law = self.likelihood
        return self._expected(lambda r, x: law.variance(r, x) + (law.mean(r, x) - self.mean) ** 2)

    def cdf(self, y: Floats, among: Ints | None = None) -> Floats:
        """The chance of a label at most ``y``, at each row or at those ``among`` them."""
        among = np.arange(len(y)) if among is None else among
        chances, rules = np.empty(len(y)), self._rules[among]
        for rule in np.unique(rules):
            (nodes, weights), rows = _rule(_RULES[rule]), among[some := rules == rule]
            residuals = self.centre[rows] + self.doubt[rows] * nodes
            each = self.likelihood.cdf(y[some], residuals, self.rows[rows])
            chances[some] = np.sum(weights[:, None] * each, axis=0)
        return np.where(y >= self.likelihood.support[1], 1.0, chances.clip(0, 1))

    def quantile(self, chance: Floats | float) -> Floats:
        """(n,) the least label whose cdf reaches ``chance``, a number or (n,)."""
        chance, law = np.broadcast_to(chance, self.centre.shape), self.likelihood
        low, high = self._bracket(chance, -1), self._bracket(chance, 1)
        first, last = law.rank(low, self.rows), law.rank(high, self.rows)
        if first is not None and last is not None:
            while len(rows := np.flatnonzero((first < last) & (first + 1 > first))):
                middle = np.floor((first[rows] + last[rows]) / 2)
                is_enough = self.cdf(law.at_rank(middle, self.rows[rows]), rows) >= chance[rows]
                last[rows[is_enough]] = middle[is_enough]
                first[rows[~is_enough]] = middle[~is_enough] + 1
            return law.at_rank(last, self.rows)
        # The others lie on a pile at the lowest value.
        rows = np.flatnonzero(self.cdf(low) < chance)
        low[rows] = find_root(
            lambda y, at: self.cdf(y, at.astype(int)) - chance[at.astype(int)],
            (low[rows], high[rows]),
            args=(rows,),
            tolerances={"xrtol": 1e-10, "fatol": 1e-10},
        ).x
        return low

    def _bracket(self, chance: Floats, side: int) -> Floats:
        """A value on that ``side`` of each quantile, or the end of the labels' range."""
        width = np.sqrt(self.variance)
        width = np.where(width > 0, width, 1e-3 * (1 + np.abs(self.mean)))
        ends, rows = self.mean.copy(), np.arange(len(chance))
        for _ in range(_MOST_DOUBLINGS):
            width[rows] *= 2
            ends[rows] = np.clip((self.mean + side * width)[rows], *self.likelihood.support)
            is_short = (self.cdf(ends[rows], rows) >= chance[rows]) == (side < 0)
            rows = rows[is_short & (ends[rows] != self.likelihood.support[side > 0])]
            if not len(rows):
                break
        return ends

    def _expected(self, function: Callable[[Floats, Rows], Floats]) -> Floats:
        nodes, weights = _rule(_MOMENT_NODES)
        return np.sum(weights[:, None] * function(self.centre + self.doubt * nodes, self.rows), 0)

    @cached_property
    def _rules(self) -> Ints:
        """Too few nodes beside narrow noise would make a staircase of the cdf."""
        law = self.likelihood
        below, above = law.mean(self.centre + np.outer([-1, 1], self.doubt), self.rows)
        noise = np.sqrt(law.variance(self.centre, self.rows) + 1e-300)
        ratio = np.maximum(np.abs(above - below) / (2 * noise), LINK_UNIT * self.doubt)
        return np.searchsorted(_RATIOS, ratio)
