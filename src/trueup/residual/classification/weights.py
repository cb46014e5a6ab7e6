"""Bayesian multinomial regression on a few directions in logit space, by Laplace's method."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri_exp, softmax
from scipy.stats import multivariate_normal, norm

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import NumericalError

_MAX_STEPS = 100
# In nats: far below the half nat that one posterior standard deviation is worth.
_TOLERANCE = 1e-3
_SWEEPS = 200


@dataclass(frozen=True)
class WeightPrior:
    """A normal prior on the weights, cut off at zero for those marked ``non_negative``.

    Each class also has a bias, normal about zero with standard deviation ``bias_spread``.
    """

    mean: Floats
    covariance: Floats
    non_negative: Bools
    bias_spread: float

    def draws(self, count: int, classes: int, rng: np.random.Generator) -> Floats:
        """(count, weights + classes). The weights that are cut off are independent a priori."""
        weights = rng.multivariate_normal(self.mean, self.covariance, count, method="cholesky")
        cut = self.non_negative
        mean, spread = self.mean[cut], np.sqrt(self.covariance.diagonal()[cut])
        above = log_ndtr(mean / spread) - rng.exponential(size=(count, cut.sum()))
        weights[:, cut] = mean - spread * ndtri_exp(above)
        return np.hstack([weights, rng.normal(0, self.bias_spread, (count, classes))])

    def log_densities(self, draws: Floats) -> tuple[Floats, Floats]:
        """(draws,) of the weights, continued below the cut, and of the biases."""
        weights, biases = np.split(draws, [len(self.mean)], axis=1)
        mass = log_ndtr(self.mean / np.sqrt(self.covariance.diagonal()))[self.non_negative].sum()
        return (
            multivariate_normal.logpdf(weights, self.mean, self.covariance) - mass,
            norm.logpdf(biases, scale=self.bias_spread).sum(axis=1),
        )


@dataclass(frozen=True)
class Laplace:
    """The log posterior of the weights, then the biases, to second order about its `mode`.

    The `gradient` of its negative is zero, except for a weight that rests on its bound of zero.
    """

    mode: Floats
    gradient: Floats
    hessian: Floats
    non_negative: Bools

    def covariance(self) -> Floats:
        """That of the parameters, were none of them cut off."""
        return np.linalg.inv(self.hessian)

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, parameters) independent draws from the normal, cut off as the prior is."""
        covariance, cut = self.covariance(), np.flatnonzero(self.non_negative)
        centre = self.mode - covariance @ self.gradient
        draws = rng.multivariate_normal(centre, covariance, count, method="cholesky")
        precision = np.linalg.inv(covariance[np.ix_(cut, cut)])
        # Each draw runs its own Gibbs chain over the few weights that are cut off.
        gaps = np.maximum(draws[:, cut], 0) - centre[cut]
        for _ in range(_SWEEPS):
            for position, row in enumerate(precision):
                mean, spread = gaps[:, position] - gaps @ row / row[position], row[position] ** -0.5
                log_above = log_ndtr((mean + centre[cut[position]]) / spread)
                gaps[:, position] = mean - spread * ndtri_exp(log_above - rng.exponential(1, count))
        # The other parameters follow by their regression on those.
        return draws + (gaps + centre[cut] - draws[:, cut]) @ precision @ covariance[cut]


def fit_weights(
    logits: Floats, directions: Floats, labels: Ints, worth: Floats, prior: WeightPrior
) -> Laplace:
    """The posterior of ``softmax(logits + Σ weights[m] directions[m] + bias)``.

    Parameters
    ----------
    logits : (rows, classes)
    directions : (directions, rows, classes)
    labels, worth : (rows,)
        Each row's class, and how many independent labels it is worth.
    """
    size, rows, classes = directions.shape
    flat, observed = directions.reshape(size, -1), (np.arange(rows), labels)
    centre = np.concatenate([prior.mean, np.zeros(classes)])
    lowest = np.concatenate([np.where(prior.non_negative, 0, -np.inf), np.full(classes, -np.inf)])
    precision = np.eye(size + classes) / prior.bias_spread**2
    precision[:size, :size] = np.linalg.inv(prior.covariance)

    def evaluate(point: Floats) -> tuple[float, Floats]:
        moved = logits + (point[:size] @ flat).reshape(rows, classes) + point[size:]
        fitted = softmax(moved, axis=1)
        penalty = (point - centre) @ precision @ (point - centre) / 2
        return penalty - worth @ np.log(fitted[observed] + 1e-300), fitted

    point = centre
    loss, fitted = evaluate(point)
    for _ in range(_MAX_STEPS):
        errors = worth[:, None] * fitted
        errors[observed] -= worth
        gradient = np.concatenate([flat @ errors.ravel(), errors.sum(axis=0)])
        gradient += precision @ (point - centre)
        hessian = precision + _information(directions, fitted, worth)
        step = _newton_step(gradient, hessian, point <= lowest)
        if -gradient @ step < 2 * _TOLERANCE:
            return Laplace(point, gradient, hessian, prior.non_negative)
        for length in 0.5 ** np.arange(40):
            trial = np.maximum(point + length * step, lowest)
            trial_loss, fitted = evaluate(trial)
            if trial_loss < loss:
                break
        point, loss = trial, trial_loss
    raise NumericalError(
        "The correction's weights did not converge. Look for extreme values in f0."
    )


def _information(directions: Floats, fitted: Floats, worth: Floats) -> Floats:
    """Fisher information of the weights, then the biases: their covariance under ``fitted``."""
    size, mass = len(directions), worth[:, None] * fitted
    deviations = directions - np.einsum("mnk,nk->mn", directions, fitted)[:, :, None]
    weighted = deviations * mass
    information = np.empty((size + fitted.shape[1],) * 2)
    information[:size, :size] = weighted.reshape(size, -1) @ deviations.reshape(size, -1).T
    information[:size, size:] = np.einsum("mnk->mk", weighted)
    information[size:, :size] = information[:size, size:].T
    information[size:, size:] = np.diag(mass.sum(axis=0)) - mass.T @ fitted
    return information


def _newton_step(gradient: Floats, hessian: Floats, at_bound: Bools) -> Floats:
    """Newton's step, holding still the weights that it would push through their bound."""
    free = ~(at_bound & (gradient > 0))
    while True:
        step = np.zeros_like(gradient)
        step[free] = -np.linalg.solve(hessian[free][:, free], gradient[free])
        blocked = at_bound & (step < 0)
        if not blocked.any():
            return step
        free &= ~blocked
