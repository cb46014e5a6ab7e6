"""The corrected model: terms fitted to f0's residuals, and weighed on held-out labels."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.special import softmax

from trueup.arrays import Floats, Ints
from trueup.errors import NumericalError
from trueup.residual.classification.basis import JOINT_MOVE, NOISE, Design
from trueup.residual.classification.sparse import sparse_regression
from trueup.residual.classification.weights import WeightPrior, fit_weights
from trueup.storage import storable

# Logits per unit of residual probability: 1 / p(1 - p) at even odds, shared among the terms.
_GAIN = 4.0
_GAIN_SPREAD = 2.5
_WEIGHT_SPREAD = 0.3
_BIAS_SPREAD = 0.5


@storable
@dataclass(frozen=True)
class Correction:
    """The posterior of the residual.

    Attributes
    ----------
    duals : (kernels, labelled rows, classes)
        Each Gaussian process's mean is its kernel matrix times these; zero for rows left out.
    slopes : (candidates, classes)
    weights : (terms,)
        Of the directions, then the Gaussian processes, then the sparse effects.
    spread : (terms, terms)
        The Cholesky factor of the weights' covariance.
    bias : (classes,)
    """

    duals: Floats
    slopes: Floats
    weights: Floats
    spread: Floats
    bias: Floats

    def probabilities(self, design: Design, offsets: Floats | float = 0.0) -> Floats:
        """(rows, classes) predictions for rows whose logits carry ``offsets``."""
        kernels = zip(design.kernels.values(), self.duals, strict=True)
        means = [kernel @ dual for kernel, dual in kernels] + [design.candidates @ self.slopes]
        return self.combine(design.logits + offsets, np.concatenate([design.directions, means]))

    def combine(self, logits: Floats, terms: Floats) -> Floats:
        """Add (terms, rows, classes) to the logits, averaging over the weights' posterior."""
        # With the classes before the rows, NumPy sums over a few classes many times faster.
        terms = np.ascontiguousarray(terms.transpose(0, 2, 1))
        mode = np.tensordot(self.weights, terms, 1)
        mode += (logits + self.bias).T
        # Two points on each axis of the posterior match its mean and covariance.
        shifts = np.tensordot(np.sqrt(len(terms)) * self.spread.T, terms, 1)
        total = np.zeros_like(mode)
        for shift in shifts:
            total += softmax(np.stack([mode + shift, mode - shift]), axis=1).sum(axis=0)
        return total.T / (2 * len(terms))


@dataclass(frozen=True)
class Training:
    """The distinct labelled rows, ready for fitting any subset of them.

    Attributes
    ----------
    labels, units : (rows,) int
        Rows of one unit depend on one another.
    offsets : (rows, classes)
        What sampling by class adds to the logits; zero for other rows.
    expected_bias : (classes,)
        The centre of the biases' prior: the log ratio of stated class shares to f0's.
    amplitude
        Scales the prior of the weights and biases, for checking how much it matters.
    """

    design: Design
    labels: Ints
    units: Ints
    offsets: Floats
    expected_bias: Floats | float = 0.0
    amplitude: float = 1.0

    def fit(self, rows: Ints) -> Correction:
        """The posterior given the labels of ``rows`` alone."""
        return self.fit_with_terms(rows)[0]

    def fit_with_terms(self, rows: Ints) -> tuple[Correction, Floats]:
        """`fit`, and the terms of those rows, each row's without the labels of its unit."""
        design, labels, units = self.design, self.labels[rows], self.units[rows]
        logits = design.logits[rows] + self.offsets[rows] + self.expected_bias
        expected = softmax(logits, axis=1)
        observed = labels[:, None] == np.arange(logits.shape[1])
        residuals = observed - expected
        # Where f0 is mostly noise, so are its residuals: one process sees only f0's average.
        about_average = observed - expected.sum(axis=0) / max(len(rows), 1)
        duals = np.zeros((len(design.kernels), *design.logits.shape))
        held_out = np.zeros((len(duals) + 1, *logits.shape))
        for term, (name, kernel) in enumerate(design.kernels.items()):
            targets = about_average if name == "local" else residuals
            duals[term, rows], held_out[term] = gaussian_process(
                kernel[np.ix_(rows, rows)], NOISE[name], targets, units
            )
        slopes, held_out[-1] = sparse_regression(design.candidates[rows], residuals, units)
        terms = np.concatenate([design.directions[:, rows], held_out])
        weights, bias, covariance = fit_weights(
            logits,
            terms,
            labels,
            independent_worth(residuals, units),
            self.weight_prior(),
        )
        spread = np.linalg.cholesky(covariance)
        return Correction(duals, slopes, weights, spread, bias + self.expected_bias), terms

    @property
    def term_names(self) -> list[str]:
        """One name for each of a `Correction`'s weights."""
        fitted = [f"{name} kernel" for name in self.design.kernels]
        return [*list(JOINT_MOVE)[: len(self.design.directions)], *fitted, "sparse effects"]

    def weight_prior(self) -> WeightPrior:
        """Weights lie about zero. Fitted terms are zero a priori, so their gains need not."""
        directions, fitted = len(self.design.directions), len(self.design.kernels) + 1
        # A negative gain could read a row's own label from its absence in the held-out mean.
        is_gain = np.arange(directions + fitted) >= directions
        move = np.array([*JOINT_MOVE.values()][:directions] + [0.0] * fitted)
        covariance = np.diag(np.where(is_gain, _GAIN_SPREAD, _WEIGHT_SPREAD) ** 2)
        covariance += np.outer(move, move)
        scale = self.amplitude
        return WeightPrior(
            scale * is_gain * _GAIN / fitted, scale**2 * covariance, is_gain, scale * _BIAS_SPREAD
        )


def gaussian_process(
    kernel: Floats, noise: float, targets: Floats, units: Ints
) -> tuple[Floats, Floats]:
    """Dual coefficients ``(K + noise I)⁻¹ targets``, and each row's mean given the other units.

    With G that inverse, unit u's held-out error is ``G[u, u]⁻¹ duals[u]``. Overwrites ``kernel``.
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
    correlation = (np.sum(totals**2) - squares.sum()) / (companions @ squares + 1e-300)
    return 1 / (1 + companions * np.clip(correlation, 0, 1))
