"""How the labels were drawn, where the caller says: each row's chance, and its stratum."""

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.units import group_numbers


def read_chances(column: pd.Series, drawn: Bools, chosen: Bools, mark: str | None) -> Floats:
    """Each row's chance of being labelled. Only the rows that were ``drawn`` need one."""
    chances = cells.as_numbers(column, "A chance is a number above 0 and at most 1.", mark)
    faults = {
        "is no chance: those lie above 0 and up to 1. For sampling weights, pass one over each": (
            (chances < 0) | (chances > 1)
        ),
        "is empty, but the row was labelled. Give its chance, or mark it as chosen": (
            drawn & ~chosen & np.isnan(chances)
        ),
        "is 0, but the row was labelled. Correct its chance, or mark it as chosen": (
            drawn & ~chosen & (chances == 0)
        ),
        "is 0, so no label can speak for that row. Leave such rows out of the table": (
            ~drawn & (chances == 0)
        ),
        "is 1, but the row has no label. Label it, or mark it as skipped": (
            ~drawn & (chances == 1) & ~np.isnan(chances).any()
        ),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"The probability in row {column.index[rows][0]} {fault}.")
    return chances


def read_strata(column: pd.Series, drawn: Bools, chosen: Bools) -> Ints:
    """A number for each row's stratum. Each needs a random label, to speak for its other rows."""
    strata = group_numbers(column)
    unspoken = ~drawn & ~np.isin(strata, strata[drawn & ~chosen])
    if unspoken.any():
        raise InputError(
            f"{cells.describe_cell(column[unspoken])}, and that stratum has no random label. "
            "Label some of its rows, merge it with another, or leave its rows out."
        )
    return strata
