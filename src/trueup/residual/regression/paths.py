"""Whole functions drawn from a Matérn process, which any row can be looked up in afterwards."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv

from trueup.arrays import Floats, Ints, row_chunks
from trueup.residual.regression.points import Points

_FREQUENCIES = 256
# Each batch of draws has its own frequencies, so that no one choice of them sets a covariance.
_DRAWS_PER_BATCH = 64
_MOST_BATCHES = 16
# Frequencies are drawn at this power of uniform quantiles, which favours the high ones.
_TAIL_POWER = 3
_UNLABELLED_SLOTS = 509

# (rows, draws) values. A row's values do not depend on the other rows.
type Paths = Callable[[Points], Floats]


def level_slots(basis: Points) -> tuple[Callable[[Points], list[Ints]], list[int]]:
    """For each category, a map from rows to the lines of a table, and how many lines it has.

    Each of the basis's levels has its own line. The others share a fixed number of lines.
    """
    known = [np.unique(codes) for codes in basis.codes.T]

    def slots(points: Points) -> list[Ints]:
        found = []
        for levels, codes in zip(known, points.codes.T, strict=True):
            place = np.searchsorted(levels, codes).clip(max=len(levels) - 1)
            elsewhere = len(levels) + codes % _UNLABELLED_SLOTS
            found.append(np.where(levels[place] == codes, place, elsewhere))
        return found

    return slots, [len(levels) + _UNLABELLED_SLOTS for levels in known]


def matern_paths(
    variance: float,
    relevance: Floats,
    smoothness: float,
    basis: Points,
    count: int,
    rng: np.random.Generator,
) -> Paths:
    """``count`` sums of random waves, whose covariance is the Matérn kernel's in expectation.

    Its spectrum is normal with a Gamma precision. What labels leave uncertain lies in the high
    frequencies, so those are drawn more often than their share, and weighted down.
    """
    numbers, (slots, sizes) = basis.position.shape[1], level_slots(basis)
    # Two levels are apart by √cost if each lies √(cost / 2) along an axis of its own.
    roots = np.sqrt(np.append(relevance[:numbers], relevance[numbers:] / 2))
    batches = list(row_chunks(count, max(_DRAWS_PER_BATCH, -(-count // _MOST_BATCHES))))
    shape = (len(batches), _FREQUENCIES)
    uniform = (np.arange(_FREQUENCIES) + 1 - rng.random(shape)) / (_FREQUENCIES + 1e-9)
    precision = gammaincinv(smoothness, uniform**_TAIL_POWER) / smoothness
    turns = np.minimum(precision**-0.5, 1e5).ravel() / (2 * np.pi)
    shares = uniform ** (_TAIL_POWER - 1)
    spreads = np.sqrt(variance * shares / shares.sum(axis=1, keepdims=True))
    by_number = roots[:numbers, None] * turns * rng.standard_normal((numbers, turns.size))
    by_level = [
        (root * turns * rng.standard_normal((size, turns.size))).astype(np.float32)
        for root, size in zip(roots[numbers:], sizes, strict=True)
    ]
    amplitudes = [
        np.tile(spread, 2)[:, None] * rng.standard_normal((2 * _FREQUENCIES, b.stop - b.start))
        for spread, b in zip(spreads, batches, strict=True)
    ]

    def evaluate(points: Points) -> Floats:
        values, lines = np.empty((len(points), count)), slots(points)
        for number, batch in enumerate(batches):
            own = slice(number * _FREQUENCIES, (number + 1) * _FREQUENCIES)
            phases = points.position @ by_number[:, own]
            for table, rows in zip(by_level, lines, strict=True):
                phases += table[rows, own]
            # Within one turn single precision is enough, and its sines are many times faster.
            angles = (phases - np.rint(phases)).astype(np.float32) * np.float32(2 * np.pi)
            values[:, batch] = np.hstack([np.cos(angles), np.sin(angles)]) @ amplitudes[number]
        return values

    return evaluate
