"""Nyström's expansion of a kernel on a few labelled rows, as both estimators use it."""

import numpy as np
from scipy.linalg import lapack

from trueup.arrays import Floats, Ints, row_chunks

MOST_EXACT_LABELS = 2000


def basis_rows(codes: Ints, size: int, rng: np.random.Generator) -> Ints:
    """``size`` rows in random order, given their (rows, categories) levels and never a label."""
    order = rng.permutation(len(codes))
    # A level without a basis row could have no effect, so up to half go to one row a level.
    opens_level = np.zeros(len(codes), dtype=bool)
    for levels in codes[order].T:
        opens_level[np.unique(levels, return_index=True)[1]] = True
    opens_level &= np.cumsum(opens_level) <= size // 2
    return rng.permutation(order[np.argsort(~opens_level, kind="stable")[:size]])


def whitening(covariance: Floats, smallest_pivot: float) -> tuple[Ints, Floats]:
    """The basis rows that the others do not imply, and a lower triangle W with WᵀKW = I on them.

    A row is implied if the others leave it less than ``smallest_pivot`` of the largest variance.
    Overwrites ``covariance``.
    """
    tolerance = smallest_pivot * covariance.diagonal().max()
    factor, pivots, rank, _ = lapack.dpstrf(covariance.T, tol=tolerance, overwrite_a=True)
    inverse = np.triu(lapack.dtrtri(factor[:rank, :rank])[0])
    return pivots[:rank][::-1] - 1, inverse[::-1, ::-1].copy()


def times_lower(rows: Floats, lower: Floats, out: Floats) -> Floats:
    """``rows @ lower`` for a lower trapezoid, in panels that skip most of its zeros."""
    # SciPy's triangular product would make its BLAS threads fight NumPy's on every block.
    for panel in row_chunks(lower.shape[1], max(64, len(lower) // 128 * 16)):
        left, right, target = rows[:, panel.start :], lower[panel.start :, panel], out[:, panel]
        np.matmul(left, right, out=target)
    return out
