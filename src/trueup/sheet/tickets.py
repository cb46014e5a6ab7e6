"""The two cells that identify a row of a sheet, and the hashes behind them.

Sheets that are out with labellers depend on every bit of these hashes.
"""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from trueup.arrays import Ints
from trueup.pools.context import telling_row
from trueup.pools.parts import stacked
from trueup.pools.pool import Pool
from trueup.sheet.first_reading import as_first_read, numbered_keys

ORDER, ROLE, LABEL = "trueup_order", "trueup_role", "trueup_label"
ID, TICKET = "trueup_id", "trueup_ticket"
CHOSEN, SPREAD, AUDIT = "chosen", "spread", "audit"
# A ticket gives its row's chance, over the mean chance, in these parts.
TILT_UNIT = 1000

ID_PATTERN = r"^row-(?P<rank>\d{1,12})-(?P<table>[0-9a-f]{8})$"
TICKET_PATTERN = (
    r"^(?P<body>round(?P<round>\d{1,6})-(?P<role>chosen|spread|audit)-(?P<place>\d{1,9})of"
    r"(?P<planned>\d{1,9})-(?P<draw>[0-9a-f]{8})"
    # The rows before the audit, the unlabelled rows, a mark of the sheet and the row's tilt. The
    # first sheets had none of these.
    r"(?:-s(?P<first>\d{1,9})m(?P<eligible>\d{1,12})b(?P<mark>[0-9a-f]{4})x(?P<tilt>\d{1,12}))?"
    r")-(?P<check>[0-9a-f]{4})$"
)


@dataclass(frozen=True)
class Identity:
    """The rows in an order, and a key for the table, that depend only on what the cells hold."""

    by_rank: Ints
    key: str
    distinct: int


class Identities:
    """A table's identity under each choice of columns, for which it is read once."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._values = as_first_read(pool)
        self._found: dict[frozenset[Hashable], Identity] = {}

    def own_columns(self, target: Hashable) -> list[Hashable]:
        """The columns that a sheet can show: all but the labels, embeddings and trueup's own."""
        return [
            name
            for name, cell in self._telling.items()
            if name != target
            and not str(name).startswith("trueup_")
            and types.is_scalar(cell.iloc[0])
        ]

    def under(self, columns: list[Hashable]) -> Identity:
        if (choice := frozenset(columns)) not in self._found:
            hash_rows = partial(_row_hashes, self._telling[columns], numbered_keys(self.pool))
            hashes = np.concatenate(list(self._values[columns].map(hash_rows, "Identifying rows")))
            by_rank = np.argsort(hashes, kind="stable")
            distinct = 1 + int(np.count_nonzero(np.diff(hashes[by_rank])))
            self._found[choice] = Identity(by_rank, digest(hashes[by_rank]), distinct)
        return self._found[choice]

    @cached_property
    def _telling(self) -> pd.DataFrame:
        first = self._values.first_row
        in_doubt = [name for name, cell in first.items() if cell.dtype.kind in "OmM"]
        return telling_row(self._values, [n for n in in_doubt if first[n].dtype != "str"])


def _row_hashes(
    telling: pd.DataFrame, keys: list[str], chunk: pd.DataFrame, start: int
) -> np.ndarray:
    hashes = np.zeros(len(chunk), dtype=np.uint64)
    for name in sorted(chunk.columns, key=str):
        column = chunk[name].astype(float) if name in keys else chunk[name]
        if types.is_numeric_dtype(column):
            values = column.to_numpy(float, na_value=np.nan)
            own = pd.util.hash_array(np.where(np.isnan(values), np.nan, values + 0.0))
        else:
            text = _as_text(stacked([column, telling[name]])).fillna("")[:-1]
            codes, distinct = pd.factorize(text)
            own = pd.util.hash_array(distinct.to_numpy(object), categorize=False)[codes]
        hashes = pd.util.hash_array(hashes) + own
    return hashes


def _as_text(column: pd.Series) -> pd.Series:
    try:
        return column.astype("str")
    except UnicodeError, pa.ArrowException:  # bytes that are no text
        return column.astype(object).map(repr, na_action="ignore").astype("str")


def queue_of(by_rank: Ints, draw: str) -> Ints:
    """All rows of the table in the random order that ``draw`` stands for."""
    # A hash, since NumPy's generators may change between the writing and the reading of a sheet.
    keys = np.frombuffer(hashlib.shake_128(draw.encode()).digest(8 * len(by_rank)), "<u8")
    return by_rank[np.argsort(keys, kind="stable")]


def checksum(row_id: object, ticket: object) -> str:
    return digest(f"{row_id} {ticket}")[:4]


def digest(content: str | np.ndarray) -> str:
    data = content.encode() if isinstance(content, str) else content.tobytes()
    return hashlib.sha256(data).hexdigest()[:8]
