"""Counts: negative binomial, with f0 as the expected count."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import betainc, betaln
lazy from numpyro import distributions as dist

from trueup.arrays import Floats
from trueup.residual.likelihoods.base import (
    Labels,
    Likelihood,
    Priors,
    Rows,
    log_link_mean,
    traced_censoring,
    traced_log_beta,
)
from trueup.storage import storable


@storable("count_likelihood")
@dataclass(frozen=True, kw_only=True)
class Count(Likelihood):
    """The mean is ``max(f0, least) · exp(r)``, and the variance ``mean + dispersion · mean²``."""

    least: float

    name: ClassVar[str] = "count"

    @property
    def is_log(self) -> bool:
        return True

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, np.inf

    def own_priors(self) -> Priors:
        return {"dispersion": (-2.5, 2.0)}

    def coordinate(self, f0: Floats) -> Floats:
        return np.log(np.maximum(f0, self.least))

    def relative_spread(self, rows: Rows) -> Floats:
        # Below the typical count, dividing by f0 would let single events outweigh all the rest.
        return np.sqrt(np.maximum(rows.f0, 0) + max(1.0, self.least))

    def rank(self, y: Floats, rows: Rows) -> Floats:
        return np.floor(y)

    def log_density(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        return _log_mass(y, self.mean(r, rows), self.shape_from_dispersion(rows))

    def cdf(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        shape = self.shape_from_dispersion(rows)
        below = betainc(shape, np.floor(np.maximum(y, 0)) + 1, shape / (shape + self.mean(r, rows)))
        return np.where(y < 0, 0.0, below)

    def mean(self, r: Floats, rows: Rows) -> Floats:
        return log_link_mean(rows.f0, r, self.least)

    def variance(self, r: Floats, rows: Rows) -> Floats:
        mean = self.mean(r, rows)
        return mean + mean**2 / self.shape_from_dispersion(rows)

    def draw(self, r: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        shape = self.shape_from_dispersion(rows)
        rates = rng.gamma(shape, self.mean(r, rows) / shape)
        return 1.0 * rng.poisson(np.minimum(rates, 1e18))

    def traced_log_density(self, labels: Labels, r: Any) -> Any:
        y, mean, shape = (
            labels.values,
            self.mean(r, labels.rows),
            self.shape_from_dispersion(labels.rows),
        )
        density, law = (
            _log_mass(y, mean, shape, traced_log_beta),
            dist.NegativeBinomial2(mean, shape),
        )
        return traced_censoring(labels, density, lambda: law.cdf(y), lambda: law.cdf(y - 1))


def _log_mass(y: Any, mean: Any, shape: Any, log_beta: Any = betaln) -> Any:
    xp = mean.__array_namespace__()
    ways = -log_beta(shape, y + 1) - xp.log(shape + y)
    return ways - shape * xp.log1p(mean / shape) - y * xp.log1p(shape / mean)
