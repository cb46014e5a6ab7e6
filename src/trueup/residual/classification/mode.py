"""A Gaussian process on the logits at its posterior mode, for labels enough to find it.

Regressing f0's residuals is one Newton step towards that mode. With many labels for each basis
row, the bias of stopping there exceeds the noise.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.classification.processes import LowRank, inverse_root
from trueup.residual.nystrom import MOST_EXACT_LABELS


@dataclass(frozen=True)
class ModeKernel:
    """The smooth kernel's expansion, and which of that kernel's `width` columns it uses."""

    expansion: LowRank
    columns: Ints | slice
    width: int

    @classmethod
    def of(cls, smooth: Floats | LowRank | None, basis_rows: Ints) -> Self | None:
        """None without two labels for each basis row."""
        if isinstance(smooth, LowRank):
            has_enough = len(smooth.features) >= 2 * len(basis_rows)
            return cls(smooth, slice(None), len(smooth.gram)) if has_enough else None
        if smooth is None or len(smooth) < 2 * MOST_EXACT_LABELS:
            return None
        some = basis_rows[: MOST_EXACT_LABELS // 2]
        expansion, needed = LowRank.empty(smooth[np.ix_(some, some)].astype(float), len(smooth))
        expansion.gram[:] = expansion.fill(slice(None), smooth[:, some[needed]].astype(float))
        return cls(expansion, some[needed], len(smooth))

    def duals(self, coefficients: Floats) -> Floats:
        """Those of the expansion, as coefficients of all the kernel's columns."""
        duals = np.zeros((self.width, coefficients.shape[1]))
        duals[self.columns] = coefficients
        return duals


def fit_mode(
    kernel: LowRank,
    rows: Ints,
    penalty: float,
    logits: Floats,
    observed: Bools,
    units: Ints,
    steps: int,
) -> tuple[Floats, Floats]:
    """The coefficients of ``kernel``'s columns, and (rows, classes) held-out values.

    Each half of the units is fitted alone, with half of the prior, and predicts the other half.
    The coefficients are the mean of the two after ``steps`` of L-BFGS, and zero if there are fewer
    rows than features. The prior's covariance is the kernel over ``penalty``.
    """
    rank, classes = len(kernel.gram), logits.shape[1]
    total, held_out = np.zeros((rank, classes)), np.zeros_like(logits)
    if len(rows) < rank:
        return total, held_out
    # In these coordinates the loss is about round at even odds, so a few steps suffice.
    root = inverse_root(kernel.gram * len(rows) / (2 * classes * len(kernel.features)), penalty / 2)
    root = root.astype(np.float32)
    is_odd = np.unique(units, return_inverse=True)[1] % 2 == 1
    for half in (is_odd, ~is_odd):
        slopes = _slopes(kernel, rows[half], penalty / 2, logits[half], observed[half], root, steps)
        others = np.flatnonzero(~half)
        for some, features in kernel.chunks(rows[others]):
            held_out[others[some]] = features @ slopes
        total += slopes
    return kernel.whiten @ total / 2, held_out


def _slopes(
    kernel: LowRank,
    rows: Ints,
    penalty: float,
    logits: Floats,
    observed: Bools,
    root: Floats,
    steps: int,
) -> Floats:
    """Multinomial ridge regression on top of ``logits``, solved for a point times ``root``."""
    classes = logits.shape[1]
    # With the classes before the rows, NumPy sums over a few classes many times faster.
    logits, hits = (np.array(part.T, np.float32, order="C") for part in (logits, observed))

    def slopes_at(point: Floats) -> Floats:
        return point.astype(np.float32).reshape(classes, -1) @ root

    def loss(point: Floats) -> tuple[float, Floats]:
        slopes = slopes_at(point)
        total, gradient = penalty * np.sum(slopes**2, dtype=float) / 2, penalty * slopes
        for some, features in kernel.chunks(rows):
            # SciPy's softmax would take longer to check a chunk this small than to compute it.
            moved = logits[:, some] + slopes @ features.T
            moved -= moved.max(axis=0)
            odds = np.exp(moved)
            sums = odds.sum(axis=0)
            total += float(np.log(sums).sum() - np.vdot(moved, hits[:, some]))
            gradient += (odds / sums - hits[:, some]) @ features
        return total, (gradient @ root.T).ravel().astype(float)

    start = np.zeros(classes * len(root))
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": steps})
    return slopes_at(found.x).T
