"""Amounts that are positive or exactly zero, such as rain and claims: a hurdle and a gamma law."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammainc, gammaln
lazy import jax.numpy as jnp
lazy from numpyro import distributions as dist

from trueup.arrays import Floats
from trueup.residual.likelihoods.base import (
    LARGEST_SHAPE,
    Labels,
    Likelihood,
    Priors,
    Rows,
    log_link_mean,
    traced_censoring,
)
from trueup.storage import storable


@storable("amount_likelihood")
@dataclass(frozen=True, kw_only=True)
class Amount(Likelihood):
    """The mean is ``max(f0, least) · exp(r)``. With m for that mean over ``typical``:

    - the odds of a label above zero are ``odds · m^odds_power``, if it ``has_zeros``;
    - such a label is gamma, with the shape ``shape · m^shape_power``.
    """

    least: float
    typical: float
    has_zeros: bool

    name: ClassVar[str] = "amount"

    @property
    def is_log(self) -> bool:
        return True

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, np.inf

    def own_priors(self) -> Priors:
        hurdle: Priors = {"odds": (0.5, 2.0), "odds_power": (0.0, 0.5)}
        return {"shape": (0.5, 2.0), "shape_power": (-1.5, 1.0)} | (
            hurdle if self.has_zeros else {}
        )

    def coordinate(self, f0: Floats) -> Floats:
        return np.log(np.maximum(f0, self.least))

    def relative_spread(self, rows: Rows) -> Floats:
        return np.maximum(rows.f0, 0) + self.typical / 2

    def log_density(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        odds, shape, scale = self._parts(r, rows)
        size = np.where(y > 0, y, 1.0)
        gamma = shape * np.log(size / scale) - size / scale - gammaln(shape) - np.log(size)
        return np.where(y > 0, gamma - np.log1p(1 / odds), -np.log1p(odds))

    def cdf(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        odds, shape, scale = self._parts(r, rows)
        dry = 1 / (1 + odds)
        return np.where(y < 0, 0.0, dry + (1 - dry) * gammainc(shape, np.maximum(y, 0) / scale))

    def mean(self, r: Floats, rows: Rows) -> Floats:
        return log_link_mean(rows.f0, r, self.least)

    def variance(self, r: Floats, rows: Rows) -> Floats:
        odds, shape, _ = self._parts(r, rows)
        return self.mean(r, rows) ** 2 * (1 / odds + (1 + 1 / odds) / shape)

    def draw(self, r: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        odds, shape, scale = self._parts(r, rows)
        return rng.gamma(shape, scale) * (rng.random(r.shape) > 1 / (1 + odds))

    def traced_log_density(self, labels: Labels, r: Any) -> Any:
        (odds, shape, scale), is_wet = self._parts(r, labels.rows), labels.values > 0
        law, dry, y = (
            dist.Gamma(shape, 1 / scale),
            1 / (1 + odds),
            jnp.where(is_wet, labels.values, 1),
        )
        density = jnp.where(is_wet, jnp.log1p(-dry) + law.log_prob(y), jnp.log(dry))

        def at_most() -> Any:
            return dry + (1 - dry) * is_wet * law.cdf(y)

        return traced_censoring(labels, density, at_most, lambda: is_wet * at_most())

    def _parts(self, r: Any, rows: Rows) -> tuple[Any, Any, Any]:
        """The odds of a label above zero, and the shape and the scale of such a label."""
        own, mean, xp = self.named(), self.mean(r, rows), r.__array_namespace__()
        logs = xp.log(mean / self.typical)

        def power(name: str) -> Any:
            return own[name] * xp.exp(xp.clip(own[f"{name}_power"] * logs, -30, 30))

        odds, shape = power("odds") if self.has_zeros else 1e30, power("shape")
        shape = xp.minimum(shape / self.stretch(rows) ** 2, LARGEST_SHAPE)
        return odds, shape, mean * (1 + 1 / odds) / shape
