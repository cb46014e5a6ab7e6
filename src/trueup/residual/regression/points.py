"""Rows as the prior's terms see them, and what two sets of rows have in common."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from trueup.arrays import Bools, Floats, Ints
from trueup.storage import storable


@storable("axis")
@dataclass(frozen=True)
class Axis:
    """A named column: its place among the numbers or the categories, and its standard deviation."""

    name: Hashable
    index: int
    unit: float = 1.0


@storable("points")
@dataclass(frozen=True)
class Points:
    """n rows.

    Attributes
    ----------
    linear : (n, p)
        Regressors of the linear term, bounded; f0 is the first.
    position : (n, p)
        Coordinates for the curved terms.
    codes : (n, c)
        Category levels; -1 matches no labelled row.
    time : (n,)
        Standardised time, NaN where unknown.
    axes
        The columns that a prior's terms name.
    """

    linear: Floats
    position: Floats
    codes: Ints
    time: Floats
    axes: tuple[Axis, ...] = ()

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Ints | Bools) -> Points:
        parts = self.linear[rows], self.position[rows], self.codes[rows], self.time[rows]
        return Points(*parts, self.axes)


@dataclass(frozen=True)
class Pairs:
    """Every row of ``a`` with every row of ``b``. What several terms need is computed once.

    Pass the same object twice for a set with itself. ``shared`` holds (len(a), len(b)) arrays
    in ``dtype``, under keys of their makers' choosing. ``kept`` holds what depends on ``b`` alone,
    and may serve many blocks of rows.
    """

    a: Points
    b: Points
    dtype: DTypeLike = np.float64
    shared: dict[bytes | int, Floats] = field(default_factory=dict)
    kept: dict[int, Floats] = field(default_factory=dict)

    @cached_property
    def matches(self) -> list[Bools]:
        """For each category, the pairs that share a level."""
        columns = zip(self.a.codes.T, self.b.codes.T, strict=True)
        return [own[:, None] == theirs for own, theirs in columns]

    def distances(self, relevance: Floats) -> Floats:
        """A new array of distances whose squares weigh each number and mismatch by (p + c,)."""
        if np.ptp(relevance):
            return self._distances(relevance)
        if b"even" not in self.shared:
            self.shared[b"even"] = self._distances(np.ones_like(relevance))
        return self.shared[b"even"] * float(np.sqrt(relevance[0]))

    def _distances(self, relevance: Floats) -> Floats:
        a, b, numbers = self.a.position, self.b.position, self.a.position.shape[1]
        weights = relevance[:numbers]
        # |a|² + |b|² - 2ab, with the norms folded into one matrix product.
        left, right = (np.ones((len(rows), numbers + 2), self.dtype) for rows in (a, b))
        left[:, 2:], left[:, 0] = a, a**2 @ weights
        right[:, 2:], right[:, 1] = b * (-2 * weights), b**2 @ weights
        squared = left @ right.T
        for cost, match in zip(relevance[numbers:].astype(self.dtype), self.matches, strict=True):
            squared += cost * ~match
        # Rounding can leave a zero slightly negative.
        return np.sqrt(np.abs(squared, out=squared), out=squared)


def block_rows(centres: int) -> int:
    """How many rows to take at once: their covariances fit the cache, yet fill a matrix product."""
    return min(max(192, 192_000 // centres), 1024)
