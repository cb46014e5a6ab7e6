"""Normal stand-ins for the labels of any likelihood, and that likelihood's own parameters.

Laplace's method takes each stand-in from the mode and the curvature. Here they come from the mean
and the variance of the label's likelihood times the other labels' prediction (expectation
propagation). That needs no derivative, and holds for skewed posteriors too.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
lazy from scipy.interpolate import PchipInterpolator
lazy from statsmodels.tools.numdiff import approx_hess3

from trueup.arrays import Floats
from trueup.residual.likelihoods.base import Labels, Likelihood
from trueup.storage import storable

_NODES, _WEIGHTS = (each[:, None] for each in hermegauss(15))
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum()) + _NODES**2 / 2
_MOST_MOVES = 25
# Places along an axis, in standard deviations at the mode; and a fall in log density to nothing.
_PROFILE, _NEVER = np.sinh(np.linspace(-3, 3, 21)), 100.0
_DIFFERENCE = 1e-5
_LONGEST_STEP, _SMALL_GAIN = 1.5, 0.01


@storable("sites")
@dataclass(frozen=True)
class Sites:
    """(n,) labels that a normal model takes in place of the real ones.

    Attributes
    ----------
    targets, noise
        Each stand-in, and its standard deviation.
    mean, variance
        The residual at each label, given the others.
    """

    targets: Floats
    noise: Floats
    mean: Floats
    variance: Floats


@dataclass(frozen=True)
class Tilted:
    """Each label's likelihood times a normal prediction, on (nodes, n) values of the residual."""

    nodes: Floats
    log_weights: Floats
    mean: Floats
    variance: Floats

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        labels: Labels,
        mean: Floats,
        variance: Floats,
        start: Tilted | None = None,
    ) -> Self:
        """Gauss-Hermite nodes, which move until they lie where the product does."""
        centre, width = mean, np.sqrt(variance)
        if start is not None:
            centre, width = start.mean, np.sqrt(start.variance)
        for _ in range(_MOST_MOVES):
            nodes = centre + width * _NODES
            logs = _LOG_WEIGHTS + (np.log(width**2 / variance) - (nodes - mean) ** 2 / variance) / 2
            shares = logs + likelihood.log_likelihood(labels, nodes)
            shares = np.exp(shares - shares.max(axis=0))
            shares /= shares.sum(axis=0)
            move = np.sum(shares * _NODES, axis=0)
            change = (shares * (_NODES - move) ** 2).sum(axis=0).clip(1e-6)
            found = cls(nodes, logs, centre + width * move, width**2 * change)
            if np.abs(move).max() < 0.5 and np.abs(np.log(change)).max() < 0.6:
                break
            stretch = (change + move**2 / 8).clip(0.1)
            centre, width = found.mean, width * np.sqrt(stretch)
        return found

    def log_densities(self, likelihood: Likelihood, labels: Labels) -> Floats:
        """(n,) each label's log predictive density, under these or nearby parameters."""
        logs = self.log_weights + likelihood.log_likelihood(labels, self.nodes)
        top = logs.max(axis=0)
        return top + np.log(np.exp(logs - top).sum(axis=0))

    def stand_ins(
        self,
        likelihood: Likelihood,
        labels: Labels,
        mean: Floats,
        variance: Floats,
        farthest: float,
    ) -> Floats:
        """(2, n) precisions, and targets times those, which give this mean from that prediction.

        Where the likelihood is flat or convex, a target would lie infinitely far off, and a rough
        kernel would seem to gain by reaching it. So each precision is moved halfway to its
        expected value, and each target is kept within ``farthest`` of its standard deviations.
        """
        pull, precision = (self.mean - mean) / variance, 1 / self.variance - 1 / variance
        below, above = likelihood.mean(mean + np.array([[-0.01], [0.01]]), labels.rows)
        noise = np.nan_to_num(likelihood.variance(mean, labels.rows), nan=1.0)
        expected = labels.weights * (above - below) ** 2 / (noise + 1e-300) * (labels.censored == 0)
        total = max(float(precision[expected > 0].sum()), 0.0)
        expected *= total / (expected.sum() or 1.0)
        precision = np.where(expected > 0, (precision + expected) / 2, precision)
        precision = np.maximum(precision, (pull / farthest) ** 2 + 1e-8)
        return np.array([precision, pull + self.mean * precision])


def improved(likelihood: Likelihood, labels: Labels, tilted: Tilted, steps: int) -> Likelihood:
    """Closer to the parameters' posterior mode, by Newton's method on the scores' outer product."""

    def terms(parameters: Floats) -> Floats:
        moved = likelihood.at(parameters)
        return np.append(tilted.log_densities(moved, labels), sum(moved.log_priors().values()))

    point = likelihood.parameters
    here, axes = terms(point), np.eye(len(point))
    for _ in range(steps if len(point) else 0):
        scores = np.array([terms(point + _DIFFERENCE * axis) - here for axis in axes]) / _DIFFERENCE
        centred = scores[:, :-1] - scores[:, :-1].mean(axis=1, keepdims=True)
        step = np.linalg.solve(centred @ centred.T + _prior_curvature(likelihood), scores.sum(1))
        if not step @ scores.sum(axis=1) > _SMALL_GAIN:
            break
        step *= min(1, _LONGEST_STEP / np.abs(step).max())
        there = terms(point + step)
        factor = 2.0 if there.sum() - here.sum() > 0.7 * step @ scores.sum(axis=1) else 0.5
        # Far from the mode the outer product misjudges the curvature, either way.
        for _ in range(8):
            if factor * np.abs(step).max() > _LONGEST_STEP:
                break
            other = terms(point + factor * step)
            if other.sum() <= there.sum() >= here.sum():
                break
            step, there = factor * step, other
        if not there.sum() > here.sum():
            break
        point, here = point + step, there
    return likelihood.at(point)


def draw_parameters(
    likelihood: Likelihood, labels: Labels, tilted: Tilted, count: int, rng: np.random.Generator
) -> Floats:
    """(count, k) draws of the parameters, independent along the axes of Laplace's approximation.

    Each axis follows the posterior's own profile, since that of a dispersion is far from normal.
    """

    def log_posterior(parameters: Floats) -> float:
        moved = likelihood.at(parameters)
        return float(tilted.log_densities(moved, labels).sum()) + sum(moved.log_priors().values())

    mode = likelihood.parameters
    if not len(mode):
        return np.empty((count, 0))
    values, axes = np.linalg.eigh(-approx_hess3(mode, log_posterior, epsilon=0.05))
    draws, fine = np.tile(mode, (count, 1)), np.linspace(_PROFILE[0], _PROFILE[-1], 2001)
    for step in (axes / np.sqrt(values.clip(0.1))).T:
        logs = np.array([log_posterior(mode + place * step) for place in _PROFILE])
        logs = np.nan_to_num(logs - np.nanmax(logs), nan=-_NEVER).clip(-_NEVER)
        chances = np.exp(PchipInterpolator(_PROFILE, logs)(fine)).cumsum()
        draws += np.outer(np.interp(chances[-1] * rng.random(count), chances, fine), step)
    return draws


def _prior_curvature(likelihood: Likelihood) -> Floats:
    point = likelihood.parameters

    def log_prior(move: Floats | float) -> float:
        return sum(likelihood.at(point + move).log_priors().values())

    centre, moves = log_prior(0.0), 0.1 * np.eye(len(point))
    falls = [2 * centre - log_prior(move) - log_prior(-move) for move in moves]
    return np.diag(np.maximum(np.array(falls) / 0.1**2, 0.1))
