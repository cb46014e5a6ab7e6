"""The slices of a table that figures are wanted for."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Ints
from trueup.errors import InputError
from trueup.inputs import cells

MAX_SLICES = 200


def read_slices(column: pd.Series) -> tuple[Ints, tuple[Hashable, ...]]:
    """Each row's slice, and the slices' names in order."""
    text = cells.as_text(column)
    codes = pd.factorize(text, use_na_sentinel=False)[0]
    first = np.unique(codes, return_index=True)[1]
    if len(first) > MAX_SLICES:
        raise InputError(
            f"by has {len(first):,} different values and the limit is {MAX_SLICES}. "
            "Merge them, or cut numbers into bands with pandas.cut."
        )
    names = column.iloc[first].astype(object).where(text.iloc[first].notna().to_numpy(), "(empty)")
    order = sorted(range(len(first)), key=lambda code: _sort_key(names.iloc[code]))
    return np.argsort(order)[codes], tuple(names.iloc[order].tolist())


def _sort_key(name: object) -> tuple[float, str]:
    number: Any = name.left if isinstance(name, pd.Interval) else name
    return float(number) if pd.api.types.is_number(number) else np.inf, str(name).casefold()
