"""A kernel's eigendecomposition on the labels, which serves every amplitude at once.

With residuals ``r ~ N(0, s²(I + λK))`` and ``p(s) ∝ 1/s``, the noise scale integrates out and
only λ is left for quadrature.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.errors import NumericalError
from trueup.residual.nystrom import times_lower, whitening
from trueup.residual.regression.kernels import Kernel
from trueup.residual.regression.points import Points, block_rows

# Beyond this many labels, the eigenvectors of a basis expansion are kept in single precision.
_MOST_DOUBLE_LABELS = 10_000
# Beyond this many rows, many features are quicker to decompose through their inner products.
_FEW_ROWS = 32
_SMALLEST_PIVOT, _SMALLEST_VALUE = 1e-11, 1e-13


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

    def features(self, most: int) -> Floats:
        """(n, ≤ most) features whose inner products are the leading part of the kernel."""
        leading = np.argsort(-self.values)[:most]
        return self.vectors[:, leading] * np.sqrt(self.values[leading])

    def among(self, rows: Bools) -> Spectrum:
        """That of an exact fit to only these rows, without evaluating the kernel again."""
        values, vectors = feature_eigenpairs(self.vectors[rows] * np.sqrt(self.values))
        return Spectrum(self.kernel, values, vectors, vectors)

    def project(self, targets: Floats) -> Floats:
        """(k, ...) coordinates of (n, ...) targets along `vectors`, in the coarser precision."""
        dtype = min(targets.dtype, self.vectors.dtype, key=lambda each: each.itemsize)
        along = self.vectors.astype(dtype, copy=False).T @ targets.astype(dtype, copy=False)
        return along.astype(targets.dtype, copy=False)

    def combine(self, along: Floats) -> Floats:
        """(..., n) values at the labels, from (..., k) coordinates."""
        return (along.astype(self.vectors.dtype) @ self.vectors.T).astype(float)

    def held_out(self, gain: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """(..., n) mean at each label given the others, and its variance over the noise's.

        ``gain`` is λ / (1 + λ · values), with shape (..., k).
        """
        shrinkage = gain * self.values
        leverage = np.empty((*gain.shape[:-1], len(targets)))
        for rows in row_chunks(len(targets), 1 + 100_000 // len(self.values)):
            squares = np.square(self.vectors[rows])
            leverage[..., rows] = shrinkage.astype(squares.dtype) @ squares.T
        # For a linear smoother H, the leave-one-out error is (r - Hr)_i / (1 - H_ii).
        slack = np.maximum(1 - leverage, 450 * np.finfo(self.vectors.dtype).eps)
        misfit = targets - self.combine(shrinkage * self.project(targets))
        return targets - misfit / slack, leverage / slack

    def misfits(self, ratios: Floats, targets: Floats) -> Floats:
        """(nodes, columns) ``rᵀ(I + λK)⁻¹r`` at each λ in ``ratios``, for (n, columns) targets."""
        energy = np.square(self.project(targets))
        total = np.einsum("ij,ij->j", targets, targets)
        # The damped part within the kernel's range, and all that lies outside it.
        rounding = 8 * max(np.finfo(targets.dtype).eps, np.finfo(self.vectors.dtype).eps)
        outside = np.maximum(total - energy.sum(axis=0), rounding * total)
        return self._damping(ratios)[0].astype(targets.dtype, copy=False) @ energy + outside

    def log_determinants(self, ratios: Floats) -> Floats:
        """(nodes,) ``log det(I + λK)`` at each λ in ``ratios``."""
        return self._damping(ratios)[1]

    def _damping(self, ratios: Floats) -> tuple[Floats, Floats]:
        """A fit asks many times for one grid of λ, so the last one is remembered."""
        key, known = ratios.tobytes(), self._known
        if (found := known.get(key)) is None:
            signal = ratios[:, None] * self.values
            known.clear()
            found = known[key] = 1 / (1 + signal), np.log1p(signal).sum(axis=1)
        return found

    @cached_property
    def _known(self) -> dict[bytes, tuple[Floats, Floats]]:
        return {}


@dataclass(frozen=True)
class Amplitudes:
    """Quadrature nodes λ, the ratio of the residual's variance to the noise's, with weights."""

    ratios: Floats
    log_weights: Floats

    @classmethod
    def half_cauchy(
        cls, median: float, step: float, lowest: float = -8.0, highest: float = 9.0
    ) -> Amplitudes:
        """A half-Cauchy on √λ: in t = log(√λ / median) its density is 1 / (π cosh t).

        Every median takes its nodes from one lattice, so several priors can share their work.
        """
        places = np.arange(int((highest - lowest) / step + 0.5) + 1) + round(np.log(median) / step)
        nodes = lowest + step * places
        weights = 1 / np.cosh(nodes - np.log(median))
        return cls(np.exp(2 * nodes), np.log(weights / weights.sum()))


def decompose(
    kernel: Kernel,
    points: Points,
    basis: Ints | None = None,
    rank: int | None = None,
    noise: Floats | None = None,
) -> Spectrum:
    """Decompose exactly, or through the Nyström features of the first ``rank`` ``basis`` rows.

    With each label's relative standard deviation ``noise``, the spectrum is that of the kernel
    divided by it on both sides, and serves targets that are divided by it too.
    """
    weights = np.ones((len(points), 1)) if noise is None else 1 / noise[:, None]
    if basis is not None:
        return _nystrom(kernel, points, points[basis], None if kernel.is_linear else rank, weights)
    if (features := kernel.features(points)) is not None:
        values, vectors = feature_eigenpairs(weights * features)
    else:
        covariance = kernel(points, points)
        if noise is not None:
            covariance *= weights * weights.T
        values, vectors = _leading_eigenpairs(covariance)
    return Spectrum(kernel, values, vectors, vectors if noise is None else weights * vectors)


def feature_eigenpairs(features: Floats) -> tuple[Floats, Floats]:
    """The (k,) eigenvalues and (n, k) eigenvectors of ``features · featuresᵀ``."""
    if 2 * features.shape[1] > len(features) > _FEW_ROWS:
        return _leading_eigenpairs(features @ features.T)
    vectors, singular, _ = np.linalg.svd(features, full_matrices=False)
    kept = singular**2 >= _SMALLEST_VALUE * singular[0] ** 2
    return singular[kept] ** 2, vectors[:, kept]


def _finite(matrix: Floats) -> Floats:
    if not np.isfinite(matrix).all():
        raise NumericalError("The kernel is not finite. Look for extreme values in X and f0.")
    return matrix


def _leading_eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    values, vectors = eigh(_finite(matrix).T, driver="evd", overwrite_a=True, check_finite=False)
    first = np.searchsorted(values, _SMALLEST_VALUE * values[-1])
    return values[first:], vectors[:, first:]


def _nystrom(
    kernel: Kernel, points: Points, basis: Points, rank: int | None, weights: Floats
) -> Spectrum:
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
        block *= weights[batch].astype(dtype)
        gram += block.T @ block
    values, rotation = _leading_eigenpairs(gram)
    root = np.sqrt(values)
    to_vectors, vectors = (rotation / root).astype(dtype), features[:, : len(values)]
    for batch in row_chunks(len(points), 4096):
        vectors[batch] = features[batch] @ to_vectors
    to_basis = np.zeros((len(basis), len(values)))
    to_basis[used] = whiten @ (rotation * root)
    return Spectrum(kernel, values, vectors, to_basis)


def log_bayes_factors(
    spectrum: Spectrum, ratios: Floats, residuals: Floats, freedom: int | None = None
) -> Floats:
    """(nodes, columns): log evidence at each λ in ``ratios`` over that at λ = 0.

    ``residuals`` is (n, columns), and no column is all zero. They span ``freedom`` dimensions,
    by default n.
    """
    unexplained = spectrum.misfits(ratios, residuals) / np.einsum("ij,ij->j", residuals, residuals)
    log_determinant = spectrum.log_determinants(ratios)[:, None]
    return -0.5 * (log_determinant + (freedom or len(residuals)) * np.log(unexplained))
