"""The pool's class shares, from forecasts whose mean there is a mixture of their class means."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import log_ndtr, ndtri_exp

from trueup.arrays import Floats, Ints
from trueup.inference.moments import unit_totals

_SWEEPS, _DAMPING = 40, 0.6
# In posterior standard deviations.
_TOLERANCE = 0.01


def share_draws(
    forecasts: Floats,
    labels: Ints,
    units: Ints,
    counts: Floats,
    strength: float,
    draws: int,
    rng: np.random.Generator,
) -> Floats:
    """(draws, K) from the posterior of the shares, under a flat prior.

    The pool's mean forecast is normal about the mixture of the classes' means, which makes the
    posterior a normal cut off at the simplex. Expectation propagation fits it.

    Parameters
    ----------
    forecasts : (rows, K)
        Class probabilities that did not see their own row's label. They need not be calibrated.
    labels, units : (rows,)
        Class numbers, -1 in the pool; rows of one unit depend on one another.
    counts : (K,)
        Of the labels that are draws from the pool's shares; zeros if they were drawn by class.
    strength
        The labels' worth of spread that the forecasts' own idea of each class adds.
    """
    mixture, size = _Mixture(forecasts, labels, units, strength), forecasts.shape[1]
    # A normal factor, in natural parameters, stands in for each share's being positive.
    concentration = 1 + counts
    mean = concentration / concentration.sum()
    variance = mean**2 / concentration
    precision, pull = 1 / variance, mean / variance
    counted, observed = counts.sum() / mean, counts / (counts.sum() or 1.0)
    for _ in range(_SWEEPS):
        joint = mixture.information(mean**2 + variance) + np.diag(precision + counted)
        centre, covariance = _summing_to_one(joint, pull + counted * observed)
        marginal = covariance.diagonal()
        rest = np.maximum(1 / marginal - precision, 1e-2)
        before, cavity = mean, ((centre / marginal - pull) / rest, rest**-0.5)
        mean, variance = _positive_moments(*cavity)
        step = np.maximum(1 / variance - rest, 0) - precision
        pull += _DAMPING * (mean / variance - cavity[0] * rest - pull)
        precision += _DAMPING * step
        if (np.abs([before, centre] - mean) < _TOLERANCE * np.sqrt(variance)).all():
            break
    sizes, axes = np.linalg.eigh(covariance)
    normal = rng.standard_normal((draws, size)) * np.sqrt(sizes.clip(0)) @ axes.T
    # The normal gives the dependence, and each share takes its own cut-off law.
    above = log_ndtr(-normal / np.sqrt(marginal)) + log_ndtr(cavity[0] / cavity[1])
    shares = np.maximum(cavity[0] - cavity[1] * ndtri_exp(above), 1e-12)
    return shares / shares.sum(axis=1, keepdims=True)


class _Mixture:
    """The classes' mean forecasts (K, K) and the pool's (K,), with what their errors need."""

    def __init__(self, forecasts: Floats, labels: Ints, units: Ints, strength: float) -> None:
        size, known = forecasts.shape[1], labels >= 0
        self.pool, self.classes, self.units = forecasts[~known], labels[known], units[known]
        self.counts, self.strength = np.bincount(self.classes, minlength=size), strength
        # Each class's part of the pool, as the forecasts have it; no row is ruled out.
        members = 0.9 * self.pool + 0.1 / size
        self.members = members / members.sum(axis=0)
        self.imagined = self.members.T @ self.pool
        totals = unit_totals(forecasts[known], self.classes, size)
        divisors = np.maximum(self.counts, 1)[:, None]
        self.means = np.where(self.counts[:, None] > 0, totals / divisors, self.imagined)
        self.within = forecasts[known] - self.means[self.classes]
        self.target = self.pool.mean(axis=0)
        of_units = _by_unit((self.pool - self.target) / len(self.pool), units[~known])
        # One more row of each class keeps a class that the pool lacks from being ruled out.
        of_units = np.vstack([of_units, (self.means - self.target) / len(self.pool)])
        self.pool_error = of_units.T @ of_units

    def information(self, squared_shares: Floats) -> Floats:
        """(K, K) the matrix A in the log likelihood ``-θᵀAθ / 2`` of shares that sum to one."""
        freedom = np.maximum(self.counts - 1, 0) + self.strength
        weights = squared_shares / np.maximum(self.counts, 1) / freedom
        seen = _by_unit(np.sqrt(weights)[self.classes, None] * self.within, self.units)
        weights *= self.strength
        error = self.pool_error + seen.T @ seen - self.imagined.T * weights @ self.imagined
        error += self.pool.T * (self.members @ weights) @ self.pool
        # Forecasts sum to one, so they have no error in that direction.
        error += np.eye(len(error)) * (1e-6 * np.trace(error) / len(error) + 1e-12)
        centred = self.means - self.target
        return centred @ cho_solve(cho_factor(error), centred.T)


def _by_unit(values: Floats, units: Ints) -> Floats:
    found, numbers = np.unique(units, return_inverse=True)
    return values if len(found) == len(units) else unit_totals(values, numbers, len(found))


def _summing_to_one(precision: Floats, pull: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance of a normal, given that its coordinates sum to one."""
    # A constant added to the precision changes nothing on that plane, and keeps it invertible.
    covariance = np.linalg.inv(precision + precision.diagonal().min())
    mean, along = covariance @ pull, covariance.sum(axis=1)
    gain = along / along.sum()
    return mean + gain * (1 - mean.sum()), covariance - np.outer(gain, along)


def _positive_moments(mean: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of a normal that is cut off below zero."""
    z = np.maximum(mean / spread, -300)
    hazard = np.exp(-(z**2) / 2 - np.log(2 * np.pi) / 2 - log_ndtr(z))
    return spread * (z + hazard), spread**2 * (1 - hazard * (z + hazard))
