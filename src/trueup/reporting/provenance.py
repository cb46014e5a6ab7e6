"""The hash of a run's data, which summary.json has released."""

import hashlib
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import row_chunks


def data_hash(used: pd.DataFrame) -> str:
    """Of the values, so that a file's format does not count."""
    digest = hashlib.sha256()
    numbers = used.select_dtypes(["number", "bool"])
    for rows in row_chunks(len(used), 10_000):
        digest.update(numbers.iloc[rows].to_numpy(float, na_value=np.nan).tobytes())
    for _, column in used.drop(columns=numbers.columns).items():
        digest.update(_cell_hashes(column).tobytes())
    return digest.hexdigest()


def _cell_hashes(column: pd.Series) -> np.ndarray:
    codes: Any = slice(None)
    # Other cells may be arrays, or equal and yet written differently, as 1 and True are.
    if column.dtype != object and not isinstance(column.dtype, pd.ArrowDtype):
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        column = pd.Series(distinct)
    cells = column.map(lambda c: np.asarray(c).tobytes() if np.ndim(c) else str(c))
    return pd.util.hash_array(cells.to_numpy(object))[codes]
