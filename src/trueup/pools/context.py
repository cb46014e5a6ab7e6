"""Making a chunk read as it would within its whole table.

Some readings look at a whole column: whether it is empty, whether its dates put the day first,
which mark its decimals have, how finely its times are written. One row of the cells that settle
these goes along with each chunk.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from trueup.inputs import cells, dates
from trueup.pools.pool import Pool

_NO_MARK = r"\W*\d+\W*"

type _Cell = tuple[float, pd.Series]


def telling_row(pool: Pool, columns: list[Any]) -> pd.DataFrame:
    """One row with the most telling cell of each of ``columns``, and the first cell of the rest."""
    row = pool.first_row.copy()
    best = {name: _most_telling(row[name]) for name in columns}
    unsettled = [name for name in columns if best[name][0] < math.inf]
    if unsettled:
        for found in pool[unsettled].map(_telling_cells, "Looking over the columns"):
            best |= {name: cell for name, cell in found.items() if cell[0] > best[name][0]}
            if all(best[name][0] == math.inf for name in unsettled):
                break
        for name in unsettled:
            row[name] = best[name][1].array
            if cells.is_text(row[name]):  # it may be the cell that an error has to point at
                row.index = best[name][1].index
    return row


def _telling_cells(chunk: pd.DataFrame, start: int) -> dict[Any, _Cell]:
    return {name: _most_telling(column) for name, column in chunk.items()}


def _most_telling(column: pd.Series) -> _Cell:
    """A cell, and how much it tells: infinity if no other could tell more."""
    scores = np.where(column.notna(), math.inf, 0)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "mM":
        finer = sum(column != column.dt.floor(unit) for unit in ("D", "s", "ms", "us"))
        scores = np.minimum(scores, 1 + np.asarray(finer))
    elif isinstance(column.dtype, pd.StringDtype):
        scores[
            column.str.fullmatch(f"{dates.EITHER_ORDER}|{cells.EITHER_MARK}|{_NO_MARK}", na=False)
        ] = 2
        scores[column.str.strip().str.lower().isin(cells.BLANKS)] = 1
    best = int(scores.argmax())
    return scores[best], column.iloc[[best]]
