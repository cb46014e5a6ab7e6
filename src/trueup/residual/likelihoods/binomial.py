"""Shares of a known number of trials: beta-binomial, with f0 as the expected share."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import betainc, betaln
lazy from numpyro import distributions as dist

from trueup.arrays import Bools, Floats
from trueup.residual.likelihoods.base import (
    LINK_UNIT,
    Labels,
    Likelihood,
    Priors,
    Rows,
    traced_censoring,
    traced_log_beta,
)
from trueup.storage import storable

# Tails of up to this many values are summed. Beyond, a beta law with the same moments stands in.
_MOST_SUMMED = 64
# Shares are often written with two or three decimals.
_ROUNDING = 0.0051


@storable("binomial_likelihood")
@dataclass(frozen=True, kw_only=True)
class Binomial(Likelihood):
    """The mean's logit is f0's plus r, with f0 kept ``least`` away from 0 and 1.

    Two trials of one row have the correlation ``dispersion / (1 + dispersion)``. New rows that do
    not give their trials have ``typical_trials``.
    """

    least: float
    typical_trials: float

    name: ClassVar[str] = "binomial"

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    def own_priors(self) -> Priors:
        return {"dispersion": (-4.0, 2.0)}

    def rows(self, f0: Floats, trials: Floats | None, numeric: Floats) -> Rows:
        given = np.full(len(f0), np.nan) if trials is None else trials
        return super().rows(f0, np.nan_to_num(given, nan=self.typical_trials), numeric)

    def coordinate(self, f0: Floats) -> Floats:
        share = f0.clip(self.least, 1 - self.least)
        return f0.__array_namespace__().log(share / (1 - share))

    def relative_spread(self, rows: Rows) -> Floats:
        return np.sqrt(1 / rows.trials + 1 / np.median(rows.trials))

    def rank(self, y: Floats, rows: Rows) -> Floats:
        return np.floor(y * rows.trials + 1e-6)

    def at_rank(self, rank: Floats, rows: Rows) -> Floats:
        return rank / rows.trials

    def impossible(self, y: Floats, rows: Rows) -> Bools:
        return (y < 0) | (y > 1) | (np.abs(np.rint(y * rows.trials) / rows.trials - y) > _ROUNDING)

    def log_density(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        trials = rows.trials
        return _log_mass(np.rint(y * trials), trials, *self._shapes(r, rows))

    def last_below(self, y: Floats, rows: Rows, side: Floats) -> Floats:
        return (np.rint(y * rows.trials) - (side > 0)) / rows.trials

    def cdf(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        hits, trials, a, b = np.broadcast_arrays(
            self.rank(np.clip(y, -1, 2), rows), rows.trials, *self._shapes(r, rows)
        )
        is_low = hits < trials / 2
        # Whichever tail is the shorter is taken as the lower one.
        count, a, b = np.where(is_low, [hits + 1, a, b], [trials - hits, b, a])
        tail, is_long = np.zeros(hits.shape), count > _MOST_SUMMED
        short = (count > 0) & ~is_long
        tail[short] = _summed_tail(count[short], trials[short], a[short], b[short])
        tail[is_long] = _smooth_tail(count[is_long], trials[is_long], a[is_long], b[is_long])
        return np.where(is_low, tail, 1 - tail)

    def mean(self, r: Floats, rows: Rows) -> Floats:
        xp = r.__array_namespace__()
        return 1 / (1 + xp.exp(-xp.clip(self.coordinate(rows.f0) + LINK_UNIT * r, -30, 30)))

    def variance(self, r: Floats, rows: Rows) -> Floats:
        a, b = self._shapes(r, rows)
        return a * b * (a + b + rows.trials) / ((a + b) ** 2 * (a + b + 1) * rows.trials)

    def draw(self, r: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        return rng.binomial(rows.trials.astype(int), rng.beta(*self._shapes(r, rows))) / rows.trials

    def traced_log_density(self, labels: Labels, r: Any) -> Any:
        trials, (a, b) = labels.rows.trials, self._shapes(r, labels.rows)
        y, law = (labels.values * trials).round(), dist.BetaBinomial(a, b, trials)
        density = _log_mass(y, trials, a, b, traced_log_beta)
        return traced_censoring(labels, density, lambda: law.cdf(y), lambda: law.cdf(y - 1))

    def _shapes(self, r: Any, rows: Rows) -> tuple[Any, Any]:
        mean, total = self.mean(r, rows), self.shape_from_dispersion(rows)
        return mean * total, (1 - mean) * total


def _log_mass(hits: Any, trials: Any, a: Any, b: Any, log_beta: Any = betaln) -> Any:
    ways = log_beta(1.0, trials + 1) - log_beta(hits + 1, trials - hits + 1)
    return ways + log_beta(hits + a, trials - hits + b) - log_beta(a, b)


def _summed_tail(count: Floats, trials: Floats, a: Floats, b: Floats) -> Floats:
    """The chance of fewer than ``count`` hits, each value's following from the one before."""
    mass = np.exp(_log_mass(0.0, trials, a, b))
    total = mass.copy()
    for hits in range(1, int(count.max(initial=0))):
        left = np.maximum(trials - hits, 0)
        mass *= (hits < count) * (left + 1) * (hits - 1 + a) / (hits * (left + b))
        total += mass
    return total


def _smooth_tail(count: Floats, trials: Floats, a: Floats, b: Floats) -> Floats:
    total = (a + b) * (trials - 1) / (a + b + trials)
    return betainc(total * a / (a + b), total * b / (a + b), (count - 0.5) / trials)
