"""What every likelihood provides, and the rows and labels that it is given."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
lazy import jax.numpy as jnp
lazy import numpyro
lazy from jax.scipy.special import gammaln

from trueup.arrays import Bools, Floats, Ints

# On a log, logit or probit scale, a residual of this size is neither small nor large.
LINK_UNIT = 0.5
_TINY = 1e-300
# Beyond this a shape changes nothing, but log-gamma terms cancel to noise that would trap NUTS.
LARGEST_SHAPE = 1e9
# What one standard deviation of an ensemble's log spread may do to the log of the noise.
_SPREAD_UNIT = 0.3

# A parameter's name, and the mean and standard deviation of its unconstrained value.
type Priors = dict[str, tuple[Any, float]]


@dataclass(frozen=True)
class Rows:
    """What is known of n rows before their labels. Each array is (n,).

    Attributes
    ----------
    log_spread
        A guess at the log of each row's noise beside the others'.
    label_error
        Each label's known standard error.
    """

    f0: Floats
    trials: Floats
    log_spread: Floats
    label_error: Floats

    def __getitem__(self, rows: Ints | Bools) -> Rows:
        return Rows(*(each[rows] for each in vars(self).values()))


@dataclass(frozen=True)
class Labels:
    """n labels. ``censored`` is -1 for "at most" and 1 for "at least"; ``weights`` average one."""

    values: Floats
    rows: Rows
    censored: Floats
    weights: Floats


@dataclass(frozen=True, kw_only=True)
class Likelihood(ABC):
    """The law of a label given f0 and the residual r. At r = 0 its mean is f0.

    Methods take (..., n) residuals and labels, and `Rows` of length n.

    Attributes
    ----------
    parameters : (k,)
        Unconstrained, in the order of `priors`. Empty before the fit.
    is_uneven
        Whether the noise follows `Rows.log_spread`, to the power ``unevenness``.
    """

    parameters: Floats
    is_uneven: bool = False

    name: ClassVar[str]
    # Calibrated likelihoods model the residuals, and held-out errors give their intervals.
    is_calibrated: ClassVar[bool] = False
    has_heavy_tails: ClassVar[bool] = False

    @abstractmethod
    def own_priors(self) -> Priors:
        """Independent normal priors on the logs of the parameters."""

    @abstractmethod
    def log_density(self, y: Floats, r: Floats, rows: Rows) -> Floats: ...

    @abstractmethod
    def cdf(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        """The probability of a label that is at most ``y``."""

    @abstractmethod
    def mean(self, r: Floats, rows: Rows) -> Floats: ...

    @abstractmethod
    def variance(self, r: Floats, rows: Rows) -> Floats: ...

    @abstractmethod
    def draw(self, r: Floats, rows: Rows, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def traced_log_density(self, labels: Labels, r: Any) -> Any:
        """`log_likelihood` before weights, in JAX, for NUTS."""

    @property
    def is_log(self) -> bool:
        """Whether the residual multiplies the mean."""
        return False

    @property
    def is_additive(self) -> bool:
        """Whether the residual adds to the mean as it is."""
        return self.is_calibrated

    @property
    def support(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def rows(self, f0: Floats, trials: Floats | None, numeric: Floats) -> Rows:
        """An ensemble's spread is the last of the (n, p) ``numeric`` covariates."""
        zeros, is_ensemble = np.zeros(len(f0)), self.is_uneven and not self.is_calibrated
        spread = numeric[:, -1].clip(-3, 3) * _SPREAD_UNIT if is_ensemble else zeros
        return Rows(f0, zeros + 1 if trials is None else trials, spread, zeros)

    def coordinate(self, f0: Floats) -> Floats:
        """f0 on the scale on which the residual may be linear in it."""
        return f0

    def relative_spread(self, rows: Rows) -> Floats:
        """(n,) the noise's size up to a factor, as far as f0 alone tells it."""
        return np.ones(len(rows.f0))

    def rank(self, y: Floats, rows: Rows) -> Floats | None:
        """For discrete labels, the number of the last possible value that is at most ``y``."""
        return None

    def at_rank(self, rank: Floats, rows: Rows) -> Floats:
        return rank

    def impossible(self, y: Floats, rows: Rows) -> Bools:
        """(n,) the labels that it cannot hold."""
        (low, high), rank = self.support, self.rank(y, rows)
        off = np.zeros(len(y)) if rank is None else np.abs(self.at_rank(rank, rows) - y)
        return (y < low) | (y > high) | (off > 1e-9)

    def log_likelihood(self, labels: Labels, r: Floats) -> Floats:
        """Each label's weighted log density, or the log of its chance of being censored."""
        y, rows = labels.values, labels.rows
        found = self.log_density(y, r, rows)
        if (cut := labels.censored != 0).any():
            tail = self.tail(y[cut], r[..., cut], rows[cut], labels.censored[cut])
            found[..., cut] = tail
        return labels.weights * np.maximum(found, -1e30)

    def tail(self, y: Floats, r: Floats, rows: Rows, side: Floats) -> Floats:
        """The log chance of a label at most ``y`` on side -1, or at least ``y`` on side 1."""
        below = self.cdf(self.last_below(y, rows, side), r, rows)
        chance = np.where(side < 0, below, 1 - below).clip(_TINY)
        return np.log(chance)

    def last_below(self, y: Floats, rows: Rows, side: Floats) -> Floats:
        """Where the cdf parts the values that a censored label may have from the others."""
        rank = self.rank(y, rows)
        before = np.nextafter(y, -np.inf) if rank is None else self.at_rank(rank - 1, rows)
        return np.where(side < 0, y, before)

    def priors(self) -> Priors:
        return self.own_priors() | ({"unevenness": (0.5, 0.5)} if self.is_uneven else {})

    def prior_moments(self) -> tuple[Floats, Floats]:
        """(k,) means and standard deviations of `parameters`."""
        each = [np.broadcast_arrays(np.ravel(mean), sd) for mean, sd in self.priors().values()]
        means, spreads = np.hstack([np.empty((2, 0)), *each])
        return means, spreads

    def log_priors(self) -> dict[str, float]:
        """The log density of each unconstrained parameter."""
        means, spreads = self.prior_moments()
        terms = -(((self.parameters - means) / spreads) ** 2) / 2 - np.log(spreads * 2.5066283)
        return {name: float(part.sum()) for name, part in self._split(terms).items()}

    def from_prior(self, rng: np.random.Generator | None = None) -> Self:
        """With parameters drawn from their prior or, without ``rng``, at its centre."""
        means, spreads = self.prior_moments()
        return self.at(means if rng is None else rng.normal(means, spreads))

    def traced(self) -> Self:
        """With parameters that are a sample site of the NumPyro model that is being run."""
        law = numpyro.distributions.Normal(*self.prior_moments()).to_event(1)
        return self.at(numpyro.sample("parameters", law))

    def at(self, parameters: Any) -> Self:
        return replace(self, parameters=parameters)

    def named(self) -> dict[str, Any]:
        """The parameters on their own scales."""
        exp = self.parameters.__array_namespace__().exp
        parts = self._split(self.parameters).items()
        return {name: part if name == "unevenness" else exp(part) for name, part in parts}

    def stretch(self, rows: Rows) -> Any:
        """(n,) each row's noise beside that of a typical row."""
        xp = self.parameters.__array_namespace__()
        return xp.exp(self.parameters[-1] * rows.log_spread) if self.is_uneven else 1.0

    def shape_from_dispersion(self, rows: Rows) -> Any:
        """One over each row's dispersion, for the likelihoods that have one."""
        dispersion = self.named()["dispersion"] * self.stretch(rows) ** 2
        return 1 / self.parameters.__array_namespace__().maximum(dispersion, 1 / LARGEST_SHAPE)

    def _split(self, values: Any) -> dict[str, Any]:
        parts, start = {}, 0
        for name, (mean, _) in self.priors().items():
            parts[name] = values[start : start + len(mean)] if np.ndim(mean) else values[start]
            start += np.size(mean)
        return parts


def traced_censoring(labels: Labels, log_density: Any, at_most: Any, below: Any) -> Any:
    """``log_density``, with the tails' log chances for censored labels. The last two are lazy."""
    if labels.censored is None:
        return log_density
    chance = jnp.where(labels.censored < 0, at_most(), 1 - below())
    return jnp.where(labels.censored == 0, log_density, jnp.log(jnp.maximum(chance, _TINY)))


def traced_log_beta(a: Any, b: Any) -> Any:
    """JAX's own takes tens of seconds to compile with its gradient."""
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def log_link_mean(f0: Any, r: Any, least: float) -> Any:
    """``f0 · exp(r)``, with f0 taken to be at least ``least``, so that a zero can be corrected."""
    xp = r.__array_namespace__()
    return xp.maximum(f0, least) * xp.exp(xp.clip(LINK_UNIT * r, -60, 60))
