"""The corrected model: Gaussian-process terms on f0's residuals, weighed on held-out labels."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, lapack
from scipy.special import softmax

from trueup.arrays import Floats, Ints
from trueup.errors import NumericalError
from trueup.residual.classification.basis import Design
from trueup.residual.classification.weights import WeightPrior, fit_weights
from trueup.storage import storable

# Logits per unit of residual probability: 1 / p(1 - p) at even odds, shared among the kernels.
_GAIN = 4.0
_GAIN_SPREAD = 1.5
_BIAS_SPREAD = 0.5


@storable
@dataclass(frozen=True)
class Correction:
    """The posterior of the residual.

    Attributes
    ----------
    duals : (kernels, labelled rows, classes)
        Each Gaussian process's mean is its kernel matrix times these; zero for rows left out.
    weights : (directions + kernels,)
    spread : (directions + kernels, directions + kernels)
        The Cholesky factor of the weights' covariance.
    bias : (classes,)
    """

    duals: Floats
    weights: Floats
    spread: Floats
    bias: Floats

    def probabilities(self, logits: Floats, directions: Floats, kernels: list[Floats]) -> Floats:
        """(rows, classes) predictions, averaged over the uncertainty about the weights."""
        means = [kernel @ dual for kernel, dual in zip(kernels, self.duals, strict=True)]
        terms = np.concatenate([directions, means])
        mode = logits + np.tensordot(self.weights, terms, 1) + self.bias
        # Two points on each axis of the posterior match its mean and covariance.
        shifts = np.tensordot(np.sqrt(len(terms)) * self.spread.T, terms, 1)
        draws = (softmax(mode + sign * shift, axis=1) for shift in shifts for sign in (1, -1))
        return sum(draws) / (2 * len(terms))


@dataclass(frozen=True)
class Training:
    """The distinct labelled rows, ready for fitting any subset of them.

    Attributes
    ----------
    kernels
        Each kernel's (rows, rows) matrix.
    labels, units : (rows,) int
        Rows of one unit depend on one another.
    offsets : (rows, classes)
        What sampling by class adds to the logits; zero for other rows.
    """

    design: Design
    kernels: list[Floats]
    labels: Ints
    units: Ints
    offsets: Floats

    def fit(self, rows: Ints) -> Correction:
        """The posterior given the labels of ``rows`` alone."""
        design, labels, units = self.design, self.labels[rows], self.units[rows]
        logits = design.logits[rows] + self.offsets[rows]
        residuals = -softmax(logits, axis=1)
        residuals[np.arange(len(rows)), labels] += 1
        duals = np.zeros((len(self.kernels), *design.logits.shape))
        held_out = np.zeros((len(self.kernels), *logits.shape))
        for term, (kernel, noise) in enumerate(zip(self.kernels, design.noises, strict=True)):
            duals[term, rows], held_out[term] = gaussian_process(
                kernel[np.ix_(rows, rows)], noise, residuals, units
            )
        weights, bias, covariance = fit_weights(
            logits,
            np.concatenate([design.directions[:, rows], held_out]),
            labels,
            independent_worth(residuals, units),
            self._prior(),
        )
        return Correction(duals, weights, np.linalg.cholesky(covariance), bias)

    def predict(self, correction: Correction, rows: Ints, *, as_sampled: bool = False) -> Floats:
        """Probabilities for ``rows`` in the pool or, with their offsets, ``as_sampled``."""
        logits = self.design.logits[rows] + as_sampled * self.offsets[rows]
        kernels = [kernel[rows] for kernel in self.kernels]
        return correction.probabilities(logits, self.design.directions[:, rows], kernels)

    def _prior(self) -> WeightPrior:
        directions, kernels = len(self.design.directions), len(self.kernels)
        # A negative gain could read a row's own label from its absence in the held-out mean.
        is_gain = np.arange(directions + kernels) >= directions
        covariance = block_diag(self.design.prior_covariance, _GAIN_SPREAD**2 * np.eye(kernels))
        return WeightPrior(is_gain * _GAIN / kernels, covariance, is_gain, _BIAS_SPREAD)


def gaussian_process(
    kernel: Floats, noise: float, targets: Floats, units: Ints
) -> tuple[Floats, Floats]:
    """Dual coefficients ``(K + noise I)⁻¹ targets``, and each row's mean given the other units.

    ``kernel`` is overwritten. With G that inverse, unit u's held-out error is ``G[u, u]⁻¹ duals[u]``.
    """
    if len(targets) == 0:
        return targets, targets
    kernel.flat[:: len(kernel) + 1] += noise
    factor, failed = lapack.dpotrf(kernel.T, lower=True, overwrite_a=True)
    if failed:
        raise NumericalError("A kernel matrix is not positive definite. Look for extreme values.")
    root = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    duals = root.T @ (root @ targets)
    errors = duals / np.einsum("ij,ij->j", root, root)[:, None]
    for unit in np.flatnonzero(np.bincount(units) > 1):
        members = np.flatnonzero(units == unit)
        columns = root[:, members]
        errors[members] = np.linalg.solve(columns.T @ columns, duals[members])
    return duals, targets - errors


def independent_worth(residuals: Floats, units: Ints) -> Floats:
    """What each row is worth: one over Kish's design effect, ``1 + (unit size - 1) ρ``."""
    companions = np.bincount(units)[units] - 1
    if not companions.any():
        return np.ones(len(units))
    totals = np.zeros((units.max() + 1, residuals.shape[1]))
    np.add.at(totals, units, residuals)
    squares = np.sum(residuals**2, axis=1)
    correlation = (np.sum(totals**2) - squares.sum()) / max(companions @ squares, 1e-300)
    return 1 / (1 + companions * np.clip(correlation, 0, 1))
