"""Ratings: a cumulative probit with fitted gaps between the levels, and f0 as the mean rating."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_ndtr, ndtr
lazy import jax.numpy as jnp
lazy import jax.scipy.special
lazy from numpyro import distributions as dist

from trueup.arrays import Floats
from trueup.residual.likelihoods.base import (
    LINK_UNIT,
    Labels,
    Likelihood,
    Priors,
    Rows,
    traced_censoring,
)
from trueup.storage import storable

# No mean rating lies at an end of the scale, so f0 is kept this share of the scale inside.
_MARGIN = 0.03
_GRID = np.linspace(0, 1, 200)
_FAR = 1e3


@storable("ordinal_likelihood")
@dataclass(frozen=True, kw_only=True)
class Ordinal(Likelihood):
    """A rating is the one of the sorted ``levels`` between whose cuts a normal variable falls.

    That variable's mean is r, plus the value at which the mean rating would be f0. Neighbouring
    cuts are ``gap · relative_gaps`` apart.
    """

    levels: Floats

    name: ClassVar[str] = "ordinal"

    @property
    def support(self) -> tuple[float, float]:
        return float(self.levels[0]), float(self.levels[-1])

    def own_priors(self) -> Priors:
        gaps = len(self.levels) - 2
        return {"gap": (np.log(4 / (gaps + 1)), 1.0), "relative_gaps": (np.zeros(gaps), 0.6)}

    def rank(self, y: Floats, rows: Rows) -> Floats:
        return np.searchsorted(self.levels, y, side="right") - 1.0

    def at_rank(self, rank: Floats, rows: Rows) -> Floats:
        inside = self.levels[rank.clip(0, len(self.levels) - 1).astype(int)]
        return np.where(rank < 0, self.levels[0] - 1, inside)

    def log_density(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        cuts, centre, scale = self._latent(r, rows)
        rank = self.rank(y, rows).astype(int)
        low, high = (cuts[rank] - centre) / scale, (cuts[rank + 1] - centre) / scale
        # By symmetry the interval is moved to the lower tail, where no digits cancel.
        near, far = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
        return near + np.log(np.maximum(-np.expm1(far - near), 1e-300))

    def cdf(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        cuts, centre, scale = self._latent(r, rows)
        return ndtr((cuts[self.rank(y, rows).astype(int) + 1] - centre) / scale)

    def mean(self, r: Floats, rows: Rows) -> Floats:
        return self._expected(self.levels, r, rows)

    def variance(self, r: Floats, rows: Rows) -> Floats:
        return np.maximum(self._expected(self.levels**2, r, rows) - self.mean(r, rows) ** 2, 0)

    def draw(self, r: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        cuts, centre, scale = self._latent(r, rows)
        return self.levels[np.searchsorted(cuts[1:-1], rng.normal(centre, scale))]

    def traced_log_density(self, labels: Labels, r: Any) -> Any:
        cuts, centre, scale = self._latent(r, labels.rows, jax.scipy.special.ndtr)
        rank, law = jnp.searchsorted(self.levels, labels.values), dist.Normal(centre, scale)
        below, at_most = law.cdf(cuts[rank]), law.cdf(cuts[rank + 1])
        density = jnp.log(jnp.maximum(at_most - below, 1e-300))
        return traced_censoring(labels, density, lambda: at_most, lambda: below)

    def _expected(self, values: Floats, r: Floats, rows: Rows) -> Floats:
        cuts, centre, scale = self._latent(r, rows)
        steps = zip(np.diff(values), cuts[1:-1], strict=True)
        return sum((step * ndtr((centre - cut) / scale) for step, cut in steps), values[0])

    def _latent(self, r: Any, rows: Rows, ndtr: Any = ndtr) -> tuple[Any, Any, Any]:
        """The cuts, with a far one at each end, and the normal variable's mean and scale."""
        own, xp = self.named(), self.parameters.__array_namespace__()
        cuts = xp.cumsum(xp.append(0.0, own["gap"] * own["relative_gaps"]))
        grid = -3 + _GRID * (cuts[-1] + 6)
        shares = ndtr(grid[:, None] - cuts) @ np.diff(self.levels) / np.ptp(self.levels)
        share = ((rows.f0 - self.levels[0]) / np.ptp(self.levels)).clip(_MARGIN, 1 - _MARGIN)
        centre = xp.interp(share, shares + 1e-9 * _GRID, grid) + LINK_UNIT * r
        ends = xp.full(1, _FAR)
        return xp.concatenate([-ends, cuts, cuts[-1] + ends]), centre, self.stretch(rows)
