"""Noise that adds to the residual: normal, or Student's t."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import betaln, log_ndtr, ndtr, stdtr
lazy from numpyro import distributions as dist

from trueup.arrays import Floats
from trueup.residual.likelihoods.base import (
    LARGEST_SHAPE,
    Labels,
    Likelihood,
    Priors,
    Rows,
    traced_censoring,
)
from trueup.storage import storable

_FIRM = 0.31


@storable("normal_likelihood")
@dataclass(frozen=True, kw_only=True)
class Normal(Likelihood):
    """``noise_prior`` is the mean and standard deviation of the log of the noise's size."""

    noise_prior: tuple[float, float] = (0.0, 2.0)

    name: ClassVar[str] = "normal"
    is_calibrated: ClassVar[bool] = True

    def own_priors(self) -> Priors:
        return {"noise": self.noise_prior}

    def expecting(self, noise: float) -> Self:
        """With a prior whose mean square is that of ``noise``, as firm as the closed form's."""
        return replace(self, noise_prior=(float(np.log(noise)) - _FIRM**2, _FIRM))

    def scale(self, rows: Rows) -> Any:
        own = self.named()["noise"] * self.stretch(rows)
        return (own**2 + rows.label_error**2) ** 0.5

    def log_density(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        scale = self.scale(rows)
        return -(((y - rows.f0 - r) / scale) ** 2) / 2 - np.log(scale * np.sqrt(2 * np.pi))

    def cdf(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        return ndtr((y - rows.f0 - r) / self.scale(rows))

    def tail(self, y: Floats, r: Floats, rows: Rows, side: Floats) -> Floats:
        return log_ndtr(side * (rows.f0 + r - y) / self.scale(rows))

    def mean(self, r: Floats, rows: Rows) -> Floats:
        return rows.f0 + r

    def variance(self, r: Floats, rows: Rows) -> Floats:
        return self.scale(rows) ** 2 + 0 * r

    def draw(self, r: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        return rng.normal(rows.f0 + r, self.scale(rows))

    def traced_log_density(self, labels: Labels, r: Any) -> Any:
        law, y = self._traced_law(labels.rows.f0 + r, self.scale(labels.rows)), labels.values
        return traced_censoring(labels, law.log_prob(y), lambda: law.cdf(y), lambda: law.cdf(y))

    def _traced_law(self, centre: Any, scale: Any) -> Any:
        return dist.Normal(centre, scale)


@storable("student_likelihood")
@dataclass(frozen=True, kw_only=True)
class Student(Normal):
    """Its degrees of freedom are two more than a log-normal variable, so it has a variance."""

    name: ClassVar[str] = "student"
    has_heavy_tails: ClassVar[bool] = True

    def own_priors(self) -> Priors:
        return super().own_priors() | {"degrees_of_freedom": (2.0, 1.2)}

    def named(self) -> dict[str, Any]:
        found = super().named()
        return found | {"degrees_of_freedom": 2 + found["degrees_of_freedom"]}

    @property
    def freedom(self) -> Any:
        xp = self.parameters.__array_namespace__()
        return xp.minimum(self.named()["degrees_of_freedom"], LARGEST_SHAPE)

    def log_density(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        freedom = self.freedom
        width = self.scale(rows) * np.sqrt(freedom)
        fall = (freedom + 1) / 2 * np.log1p(((y - rows.f0 - r) / width) ** 2)
        return -fall - np.log(width) - betaln(0.5, freedom / 2)

    def cdf(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        return stdtr(self.freedom, (y - rows.f0 - r) / self.scale(rows))

    def tail(self, y: Floats, r: Floats, rows: Rows, side: Floats) -> Floats:
        chance = stdtr(self.freedom, side * (rows.f0 + r - y) / self.scale(rows))
        return np.log(np.maximum(chance, 1e-300))

    def variance(self, r: Floats, rows: Rows) -> Floats:
        return super().variance(r, rows) * self.freedom / (self.freedom - 2)

    def draw(self, r: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        return rows.f0 + r + self.scale(rows) * rng.standard_t(self.freedom, r.shape)

    def _traced_law(self, centre: Any, scale: Any) -> Any:
        return dist.StudentT(self.freedom, centre, scale)
