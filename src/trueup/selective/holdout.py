"""Which labels to keep from training, so that the audit's rows are independent draws."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Ints
from trueup.inputs.classes import ClassData
from trueup.inputs.units import find_units


@dataclass(frozen=True)
class Holdout:
    """The audit's rows (audit,), and the rows (rows,) whose labels must not train."""

    rows: Ints
    withheld: Bools


def draw_holdout(
    units: Ints, sampled: Bools, known: Bools, grouped: bool, needed: int, rng: np.random.Generator
) -> Holdout:
    """Hold out half of the units, or ``needed`` if that is more, and audit one row of each.

    Parameters
    ----------
    units : (rows,)
        Rows with the same number depend on one another.
    sampled, known : (rows,)
        The rows that were drawn at random, and those together with the chosen ones.
    grouped
        The units are groups, in which every row counts, and not copies, which count once.
    """
    rows = rng.permutation(np.flatnonzero(sampled))
    _, first, sizes = np.unique(units[rows], return_index=True, return_counts=True)
    if grouped and len(sizes):
        # A group takes part in proportion to its size, so that every row has the same chance.
        first = first[rng.integers(sizes.max(), size=len(sizes)) < sizes]
    audited = rng.permutation(rows[first])[: max(needed, len(np.unique(units[known])) // 2)]
    return Holdout(np.sort(audited), known & np.isin(units, units[audited]))


def copy_units(frame: pd.DataFrame, data: ClassData, rng: np.random.Generator) -> Ints:
    """A number for each row, shared by labelled rows that were entered more than once.

    A row that recurs in the pool as well is simply common, and counts each time it is drawn.
    """
    units, labelled = np.arange(len(frame)), np.flatnonzero(data.labelled)
    found = find_units(frame, data.labelled, data.labels, data.probabilities)
    if len(found.rows) == len(labelled):
        return units
    compared = data.labelled.copy()
    compared[rng.permutation(np.flatnonzero(~data.labelled))[: 10 * len(labelled)]] = True
    inputs = find_units(frame, compared, np.zeros(len(frame)), data.probabilities).copy_of
    is_label = data.labelled[compared]
    is_common = np.isin(inputs[is_label], inputs[~is_label])
    units[labelled] = np.where(is_common, labelled, found.rows[found.copy_of])
    return units
