"""Gaussian-process regression with held-out means: exact, or expanded on a few basis rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.errors import NumericalError
from trueup.residual.nystrom import times_lower, whitening

# Even 100,000 labels cannot tell a direction with less variance than this from the noise.
_SMALLEST_PIVOT = 1e-7
_CHUNK = 1024


@dataclass(frozen=True)
class LowRank:
    """Stands in for a kernel's (rows, basis rows) matrix: it takes ``[rows]`` and ``@ duals``.

    Attributes
    ----------
    features : (rows, rank) float32
        ``kernel @ whiten``. Their inner products are the Nyström kernel.
    gram : (rank, rank)
        ``featuresᵀ features``, summed in double precision over chunks of all labelled rows.
    """

    features: Floats
    gram: Floats
    whiten: Floats

    @classmethod
    def empty(cls, covariance: Floats, rows: int) -> tuple[Self, Ints]:
        """Room for ``rows``, and which basis rows it needs, from the kernel among them."""
        needed, whiten = whitening(covariance, _SMALLEST_PIVOT)
        return cls(np.empty((rows, len(needed)), np.float32), np.zeros_like(whiten), whiten), needed

    def fill(self, rows: slice, kernel: Floats) -> Floats:
        """Take in the kernel of some more rows, and return what they add to `gram`."""
        features = times_lower(kernel, self.whiten, self.features[rows])
        return features.T @ features

    @property
    def dtype(self) -> np.dtype:
        """That of the duals which it takes."""
        return self.whiten.dtype

    def __getitem__(self, rows: Ints) -> Self:
        return replace(self, features=self.features[rows])

    def __matmul__(self, duals: Floats) -> Floats:
        return self.features @ solve_triangular(self.whiten, duals, lower=True).astype(np.float32)

    def chunks(self, rows: Ints, size: int = 256) -> Iterator[tuple[slice, Floats]]:
        """Positions among ``rows``, and their features. By default a chunk stays in the cache."""
        return ((some, self.features[rows[some]]) for some in row_chunks(len(rows), size))

    def gram_of(self, rows: Ints) -> Floats:
        if 2 * len(rows) > len(self.features):
            return self.gram - self.gram_of(np.delete(np.arange(len(self.features)), rows))
        return sum(
            (part.T @ part for _, part in self.chunks(rows, _CHUNK)), np.zeros_like(self.gram)
        )

    def project(self, rows: Ints, targets: Floats) -> Floats:
        """``features[rows]ᵀ targets``."""
        total, single = np.zeros((len(self.gram), targets.shape[1])), targets.astype(np.float32)
        return sum((part.T @ single[some] for some, part in self.chunks(rows)), total)


@dataclass(frozen=True)
class Inverse:
    """G = ``(K + noise I)⁻¹`` among all labels, from which every fold's fit follows."""

    matrix: Floats

    @classmethod
    def of(cls, kernel: Floats, noise: float) -> Self:
        """Overwrites ``kernel``."""
        square = lapack.get_lapack_funcs("lauum", (kernel,))
        lower = square(inverse_root(kernel, noise), lower=True, overwrite_c=True)[0]
        for rows in row_chunks(len(lower), 256):
            lower[rows, rows] += np.tril(lower[rows, rows], -1).T
            lower[rows, rows.stop :] = lower[rows.stop :, rows].T
        return cls(lower.T)

    def fit(self, rows: Ints, targets: Floats, units: Ints) -> tuple[Floats, Floats]:
        """As `gaussian_process` on ``rows``, with duals of zero for the other labels F.

        Without F the inverse is ``G - G[:, F] G[F, F]⁻¹ G[F, :]``, which is ``G - lostᵀ lost``.
        """
        inverse = self.matrix
        others = np.delete(np.arange(len(inverse)), rows)
        lost = inverse[others]
        if len(others):
            lost = inverse_root(lost[:, others], 0.0) @ lost
        padded = np.zeros((len(inverse), targets.shape[1]), inverse.dtype)
        padded[rows] = targets
        duals = inverse @ padded - lost.T @ (lost @ padded)
        duals[others] = 0
        errors = duals[rows] / (inverse.diagonal() - np.einsum("ij,ij->j", lost, lost))[rows, None]
        for members in _units_by_size(units, np.bincount(units)[units] > 1):
            own = rows[members]
            block = inverse[own[:, :, None], own[:, None, :]] - lost.T[own] @ lost.T[own].mT
            errors[members] = np.linalg.solve(block, duals[own])
        return duals.astype(float), targets - errors


def fit_process(
    kernel: Floats | LowRank, rows: Ints, noise: float, targets: Floats, units: Ints, asked: Ints
) -> tuple[Floats, Floats]:
    """The coefficients of ``kernel``'s columns given ``rows``, and held-out means.

    ``targets`` and ``units`` have an entry for each of ``rows``, and ``asked`` holds positions
    among them. The mean of each of those is given the other units.
    """
    if not isinstance(kernel, LowRank):
        duals: Floats = np.zeros((len(kernel), targets.shape[1]))
        duals[rows], held_out = gaussian_process(kernel[np.ix_(rows, rows)], noise, targets, units)
        return duals, held_out[asked]
    if len(rows) > len(kernel.gram):
        return _ridge(kernel, rows, noise, targets, units, asked)
    features = kernel.features[rows].astype(float)
    duals, held_out = gaussian_process(features @ features.T, noise, targets, units)
    return kernel.whiten @ (features.T @ duals), held_out[asked]


def gaussian_process(
    kernel: Floats, noise: float, targets: Floats, units: Ints
) -> tuple[Floats, Floats]:
    """Dual coefficients ``(K + noise I)⁻¹ targets``, and each row's mean given the other units.

    With G that inverse, unit u's held-out error is ``G[u, u]⁻¹ duals[u]``. Overwrites ``kernel``.
    """
    if len(targets) == 0:
        return targets, targets
    root = inverse_root(kernel, noise)
    duals = root.T @ (root @ targets.astype(root.dtype))
    errors = duals / np.einsum("ij,ij->j", root, root)[:, None]
    for members in _units_by_size(units, np.bincount(units)[units] > 1):
        columns = root.T[members]
        errors[members] = np.linalg.solve(columns @ columns.mT, duals[members])
    return duals, targets - errors


def _ridge(
    kernel: LowRank, rows: Ints, noise: float, targets: Floats, units: Ints, asked: Ints
) -> tuple[Floats, Floats]:
    """The same posterior in the space of the features, at a cost linear in the rows.

    With H the hat matrix, unit u's held-out error is ``(I - H[u, u])⁻¹`` times its fitted error.
    """
    gram, projected = kernel.gram_of(rows), kernel.project(rows, targets)
    root = inverse_root(gram.copy(), noise)
    slopes = root.T @ (root @ projected)
    held_out = np.empty_like(targets)
    for members in _units_by_size(units, np.isin(units, units[asked])):
        size = members.shape[1]
        if size > max(len(root) // 2, 100):  # then fitting again without the unit is cheaper
            for unit in members:
                rest = inverse_root(gram - kernel.gram_of(rows[unit]), noise)
                left = projected - kernel.project(rows[unit], targets[unit])
                without = rest.T @ (rest @ left)
                for some, features in kernel.chunks(rows[unit]):
                    held_out[unit[some]] = features @ without
            continue
        features = kernel.features[rows[members.ravel()]]
        # A lone row's leverage is far from one, so single precision serves it.
        dtype = np.float32 if size == 1 else np.float64
        fitted = features @ slopes.astype(dtype)
        errors = targets[members] - fitted.reshape(*members.shape, -1)
        scaled = blas.get_blas_funcs("trmm", dtype=dtype)(1.0, root, features.T, lower=True)
        scaled = scaled.T.reshape(*members.shape, -1)
        if size == 1:
            errors /= 1 - np.vecdot(scaled, scaled)[..., None]
        else:
            errors = np.linalg.solve(np.eye(size) - scaled @ scaled.mT, errors)
        held_out[members] = targets[members] - errors
    return kernel.whiten @ slopes, held_out[asked]


def inverse_root(matrix: Floats, noise: float) -> Floats:
    """A lower triangle R with ``RᵀR = (matrix + noise I)⁻¹``. Overwrites ``matrix``."""
    matrix.flat[:: len(matrix) + 1] += noise
    cholesky, invert = lapack.get_lapack_funcs(("potrf", "trtri"), (matrix,))
    factor, failed = cholesky(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise NumericalError("A kernel matrix is not positive definite. Look for extreme values.")
    return invert(factor, lower=True, overwrite_c=True)[0]


def _units_by_size(units: Ints, wanted: Bools) -> Iterator[Ints]:
    """The rows of the ``wanted`` (rows,) units, as (units, size) batches of equal size."""
    rows = np.flatnonzero(wanted)
    rows = rows[np.argsort(units[rows], kind="stable")]
    sizes = np.bincount(units)[units[rows]]
    for size in np.unique(sizes):
        members = rows[sizes == size].reshape(-1, size)
        yield from (members[some] for some in row_chunks(len(members), 1 + _CHUNK // int(size)))
