"""A sum of kernel expansions, regrouped so that a new row pays for each distance once."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from trueup.arrays import Floats
from trueup.residual.regression.kernels import Kernel, Points, distances, matern


@dataclass(frozen=True)
class Curves:
    """Matérn terms that differ only in their length scale, and so share their distances.

    Each member is a factor on the distance, a smoothness and (centres, q) coefficients.
    """

    relevance: Floats
    centres: Points
    members: list[tuple[float, float, Floats]]


@dataclass(frozen=True)
class Expansion:
    """``Σ kernel(rows, basis) @ coefficients`` for q functions at once.

    Attributes
    ----------
    offset : (q,)
    slopes : (p, q)
    effects
        For each category, (levels + 2, q): a row for code -1, the levels, and any higher code.
    drifts
        Kernels that hold only a drift, with their (m, q) coefficients.
    """

    basis: Points
    offset: Floats
    slopes: Floats
    effects: list[Floats]
    curves: list[Curves]
    drifts: list[tuple[Kernel, Floats]]

    @classmethod
    def of(cls, kernels: list[Kernel], basis: Points, coefficients: Floats) -> "Expansion":
        """From (kernels, m, q) coefficients."""
        offset = np.array([kernel.offset for kernel in kernels]) @ coefficients.sum(axis=1)
        variances = np.array([kernel.slopes for kernel in kernels])
        slopes = (variances[..., None] * (basis.linear.T @ coefficients)).sum(axis=0)
        effects = []
        for column, codes in enumerate(basis.codes.T):
            effects.append(np.zeros((codes.max() + 3, len(offset))))
            shares = [kernel.effects[column] for kernel in kernels]
            np.add.at(effects[-1], codes + 1, np.tensordot(shares, coefficients, 1))
        used = [pair for pair in zip(kernels, coefficients, strict=True) if pair[1].any()]
        drifts = [
            (replace(k, offset=0.0, slopes=0 * k.slopes, effects=0 * k.effects, matern=0.0), each)
            for k, each in used
            if k.drift
        ]
        return cls(basis, offset, slopes, effects, _group_curves(used, basis), drifts)

    def __call__(self, points: Points, dtype: DTypeLike = np.float64) -> Floats:
        """(rows, q) values, with the Matérn terms and drifts computed in ``dtype``."""
        total = self.offset + points.linear @ self.slopes
        for codes, table in zip(points.codes.T, self.effects, strict=True):
            total += table.take(codes + 1, axis=0, mode="clip")
        for group in self.curves:
            matches = points.matches(group.centres)
            distance = distances(points, group.centres, group.relevance, matches, dtype)
            for factor, smoothness, weights in group.members:
                total += matern(factor * distance, smoothness)[0] @ weights.astype(dtype)
        for kernel, weights in self.drifts:
            total += kernel(points, self.basis, dtype) @ weights
        return total


def _group_curves(terms: list[tuple[Kernel, Floats]], basis: Points) -> list[Curves]:
    groups: dict[bytes, list[tuple[Kernel, Floats]]] = {}
    for kernel, weights in terms:
        if kernel.matern:
            shape = kernel.relevance / kernel.relevance[0]
            groups.setdefault(shape.tobytes(), []).append((kernel, weights))
    curves = []
    for group in groups.values():
        relevance = group[0][0].relevance
        rows = np.any([weights.any(axis=1) for _, weights in group], axis=0)
        members = [
            (
                float(np.sqrt(2 * kernel.smoothness * kernel.relevance[0] / relevance[0])),
                kernel.smoothness,
                kernel.matern * weights[rows],
            )
            for kernel, weights in group
        ]
        curves.append(Curves(relevance, basis[rows], members))
    return curves
