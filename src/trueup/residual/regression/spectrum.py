"""A kernel's eigendecomposition on the labels, which serves every amplitude at once.

With residuals ``r ~ N(0, s²(I + λK))`` and ``p(s) ∝ 1/s``, the noise scale integrates out and
only λ is left for quadrature.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.special import logsumexp

from trueup.arrays import Floats, Ints, row_chunks
from trueup.errors import NumericalError
from trueup.residual.regression.kernels import Kernel, Points


@dataclass(frozen=True)
class Spectrum:
    """``K ≈ vectors · diag(values) · vectorsᵀ`` on n labels, exactly if all are basis points.

    Attributes
    ----------
    values : (k,)
    vectors : (n, k)
    to_basis : (m, k)
        Takes coordinates along `vectors` to coefficients of the kernel at the m basis points.
    """

    kernel: Kernel
    values: Floats
    vectors: Floats
    to_basis: Floats

    def slack(self, gain: Floats) -> Floats:
        """(n,) one minus each label's leverage, where ``gain`` is λ / (1 + λ · values)."""
        leverage = np.einsum("ik,ik,k->i", self.vectors, self.vectors, gain * self.values)
        return np.maximum(1 - leverage, 1e-13)


@dataclass(frozen=True)
class Amplitudes:
    """Quadrature nodes λ, the ratio of the residual's variance to the noise's, with weights."""

    ratios: Floats
    log_weights: Floats

    @classmethod
    def half_cauchy(
        cls, median: float, step: float, lowest: float = -8.0, highest: float = 9.0
    ) -> "Amplitudes":
        """A half-Cauchy on √λ: in t = log(√λ / median) its density is 1 / (π cosh t)."""
        nodes = np.arange(lowest, highest + step / 2, step)
        log_weights = -np.log(np.cosh(nodes))
        return cls(median**2 * np.exp(2 * nodes), log_weights - logsumexp(log_weights))


def decompose(kernel: Kernel, points: Points, basis: Ints | None = None) -> Spectrum:
    """Decompose exactly, or through the Nyström features of the ``basis`` rows."""
    if basis is not None:
        return _nystrom(kernel, points, points[basis])
    if kernel.is_linear:
        vectors, singular, _ = np.linalg.svd(kernel.linear_features(points), full_matrices=False)
        return Spectrum(kernel, singular**2, vectors, vectors)
    values, vectors = _leading_eigenpairs(kernel(points, points))
    return Spectrum(kernel, values, vectors, vectors)


def _leading_eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    if not np.isfinite(matrix).all():
        raise NumericalError("The kernel is not finite. Look for extreme values in X and f0.")
    values, vectors = eigh(matrix.T, driver="evd", overwrite_a=True, check_finite=False)
    first = np.searchsorted(values, 1e-13 * values[-1])
    return values[first:], vectors[:, first:]


def _nystrom(kernel: Kernel, points: Points, basis: Points) -> Spectrum:
    values, vectors = _leading_eigenpairs(kernel(basis, basis))
    whiten = vectors / np.sqrt(values)
    features = np.empty((len(points), len(values)))
    for rows in row_chunks(len(points), 1000):
        features[rows] = kernel(points[rows], basis) @ whiten
    values, rotation = _leading_eigenpairs(features.T @ features)
    root = np.sqrt(values)
    return Spectrum(kernel, values, features @ (rotation / root), whiten @ (rotation * root))


def log_bayes_factors(spectrum: Spectrum, amplitudes: Amplitudes, residuals: Floats) -> Floats:
    """(nodes, columns): log evidence at each λ over that at λ = 0, plus the node's log weight.

    ``residuals`` is (n, columns), and no column is all zero.
    """
    dtype = residuals.dtype
    signal = amplitudes.ratios[:, None] * spectrum.values
    energy = np.square(spectrum.vectors.astype(dtype, copy=False).T @ residuals)
    total = np.einsum("ij,ij->j", residuals, residuals)
    # rᵀ(I + λK)⁻¹r: the damped part within the kernel's range, and all that lies outside it.
    outside = np.maximum(total - energy.sum(axis=0), 8 * np.finfo(dtype).eps * total)
    unexplained = ((1 / (1 + signal)).astype(dtype) @ energy + outside) / total
    log_determinant = np.log1p(signal).sum(axis=1)
    penalty = amplitudes.log_weights - 0.5 * log_determinant
    return penalty[:, None] - 0.5 * len(residuals) * np.log(unexplained)
