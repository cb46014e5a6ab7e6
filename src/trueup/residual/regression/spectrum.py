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
from trueup.residual.nystrom import times_lower, whitening
from trueup.residual.regression.kernels import Kernel, Points, block_rows

# Beyond this many labels, the eigenvectors of a basis expansion are kept in single precision.
_MOST_DOUBLE_LABELS = 10_000
_SMALLEST_PIVOT = 1e-11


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

    def project(self, targets: Floats) -> Floats:
        """(k, ...) coordinates of (n, ...) targets along `vectors`, in the coarser precision."""
        dtype = min(targets.dtype, self.vectors.dtype, key=lambda each: each.itemsize)
        along = self.vectors.astype(dtype, copy=False).T @ targets.astype(dtype, copy=False)
        return along.astype(targets.dtype, copy=False)

    def combine(self, along: Floats) -> Floats:
        """(n,) values at the labels, from (k,) coordinates."""
        return self.vectors @ along.astype(self.vectors.dtype)

    def slack(self, gain: Floats) -> Floats:
        """(n,) one minus each label's leverage, where ``gain`` is λ / (1 + λ · values)."""
        shrinkage = (gain * self.values).astype(self.vectors.dtype)
        leverage = np.empty(len(self.vectors))
        for rows in row_chunks(len(leverage), 1 + 100_000 // len(shrinkage)):
            leverage[rows] = np.square(self.vectors[rows]) @ shrinkage
        return np.maximum(1 - leverage, 450 * np.finfo(self.vectors.dtype).eps)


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


def decompose(
    kernel: Kernel, points: Points, basis: Ints | None = None, rank: int | None = None
) -> Spectrum:
    """Decompose exactly, or through the Nyström features of the first ``rank`` ``basis`` rows."""
    if basis is not None:
        return _nystrom(kernel, points, points[basis], None if kernel.is_linear else rank)
    if kernel.is_linear:
        vectors, singular, _ = np.linalg.svd(kernel.linear_features(points), full_matrices=False)
        return Spectrum(kernel, singular**2, vectors, vectors)
    values, vectors = _leading_eigenpairs(kernel(points, points))
    return Spectrum(kernel, values, vectors, vectors)


def _finite(matrix: Floats) -> Floats:
    if not np.isfinite(matrix).all():
        raise NumericalError("The kernel is not finite. Look for extreme values in X and f0.")
    return matrix


def _leading_eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    values, vectors = eigh(_finite(matrix).T, driver="evd", overwrite_a=True, check_finite=False)
    first = np.searchsorted(values, 1e-13 * values[-1])
    return values[first:], vectors[:, first:]


def _nystrom(kernel: Kernel, points: Points, basis: Points, rank: int | None) -> Spectrum:
    leading = basis[:rank]
    used, whiten = whitening(_finite(kernel(leading, leading)), _SMALLEST_PIVOT)
    centres = basis[used]
    # Whitening cancels digits, but leaves columns that single precision can tell apart.
    dtype = np.float64 if len(points) <= _MOST_DOUBLE_LABELS else np.float32
    features, gram = np.empty((len(points), len(used)), dtype), np.zeros_like(whiten)
    for batch in row_chunks(len(points), 4096):
        rows, block = points[batch], features[batch]
        for part in row_chunks(len(rows), block_rows(len(used))):
            covariance = kernel(rows[part], centres)
            block[part] = times_lower(covariance, whiten, np.empty_like(covariance))
        gram += block.T @ block
    values, rotation = _leading_eigenpairs(gram)
    root = np.sqrt(values)
    to_vectors, vectors = (rotation / root).astype(dtype), features[:, : len(values)]
    for batch in row_chunks(len(points), 4096):
        vectors[batch] = features[batch] @ to_vectors
    to_basis = np.zeros((len(basis), len(values)))
    to_basis[used] = whiten @ (rotation * root)
    return Spectrum(kernel, values, vectors, to_basis)


def log_bayes_factors(spectrum: Spectrum, amplitudes: Amplitudes, residuals: Floats) -> Floats:
    """(nodes, columns): log evidence at each λ over that at λ = 0, plus the node's log weight.

    ``residuals`` is (n, columns), and no column is all zero.
    """
    dtype = residuals.dtype
    signal = amplitudes.ratios[:, None] * spectrum.values
    energy = np.square(spectrum.project(residuals))
    total = np.einsum("ij,ij->j", residuals, residuals)
    # rᵀ(I + λK)⁻¹r: the damped part within the kernel's range, and all that lies outside it.
    rounding = 8 * max(np.finfo(dtype).eps, np.finfo(spectrum.vectors.dtype).eps)
    outside = np.maximum(total - energy.sum(axis=0), rounding * total)
    unexplained = ((1 / (1 + signal)).astype(dtype) @ energy + outside) / total
    log_determinant = np.log1p(signal).sum(axis=1)
    penalty = amplitudes.log_weights - 0.5 * log_determinant
    return penalty[:, None] - 0.5 * len(residuals) * np.log(unexplained)
