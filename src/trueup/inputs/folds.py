"""Holding labels out: folds of whole units, and periods that are predicted from earlier ones."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from trueup.arrays import Floats, Ints

# The positions of the rows that train, and of those that they predict.
type Split = tuple[Ints, Ints]


def dealt(
    units: Ints, count: int, rng: np.random.Generator | None = None, strata: Ints | None = None
) -> Ints:
    """Each row's fold, from dealing out whole units in turn.

    ``rng`` shuffles the units first. With ``strata`` it does so within each, and they are dealt one
    stratum after another, which spreads each over the folds.
    """
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    if rng is None:
        return unit % count
    if strata is None:
        turn = rng.permutation(len(first))
    else:
        turn = np.argsort(np.lexsort((rng.random(len(first)), strata[first])))
    return turn[unit] % count


def equal_periods(times: Floats, count: int) -> Iterator[Split]:
    """``count`` periods with as many rows each, less the first. Rows without a time are in none."""
    period = np.ceil(pd.Series(times).rank(method="min", pct=True).to_numpy() * count)
    for number in range(2, count + 1):
        yield np.flatnonzero(period < number), np.flatnonzero(period == number)


def across_folds(folds: Ints, periods: Iterable[Split] | None = None) -> Iterator[Split]:
    """Each fold from the other folds: all at once, or within each of ``periods``."""
    everyone = np.arange(len(folds))
    for earlier, block in [(everyone, everyone)] if periods is None else periods:
        for fold in np.unique(folds[block]):
            yield earlier[folds[earlier] != fold], block[folds[block] == fold]
