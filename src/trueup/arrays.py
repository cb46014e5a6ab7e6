"""Array types, and walking through many rows in bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]


def row_chunks(rows: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most ``size`` rows."""
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def among(positions: Ints, start: int, rows: int) -> Ints:
    """Those of the sorted ``positions`` that fall among ``rows`` rows from ``start`` on."""
    return positions[slice(*np.searchsorted(positions, [start, start + rows]))]


def thinned(kept: Ints, rows: int, others: int, seed: int = 0) -> Ints:
    """The sorted positions ``kept``, with a random ``others`` of the remaining rows, in order."""
    if rows - len(kept) <= others:
        return np.arange(rows)
    drawn = np.random.default_rng(seed).choice(rows - len(kept), others, replace=False)
    # The k-th remaining row lies after as many kept rows as have at most k remaining before them.
    return np.union1d(kept, drawn + np.searchsorted(kept - np.arange(len(kept)), drawn, "right"))
