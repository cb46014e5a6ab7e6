"""Passing a table's own cells through to a result."""

from collections.abc import Hashable, Iterable

import pandas as pd

from trueup.inputs.files.tables import with_values
from trueup.inputs.rows import name_key
from trueup.inputs.schema import NUMBER, Schema
from trueup.pools.pool import Pool


def as_values(
    table: pd.DataFrame, pool: Pool, schema: Schema, f0: Iterable[Hashable] = ()
) -> pd.DataFrame:
    """Rows of ``pool`` for a format with types, with numbers where ``schema`` reads them.

    ``f0`` names the black box's columns, if the schema does not.
    """
    if pool.origin is None:
        return table
    valued = {"y", "f0", "versus", "chosen"}
    keys = {name_key(c.name) for c in schema.columns if c.role == NUMBER or valued & {*c.purposes}}
    keys |= set(map(name_key, f0))
    own = [name for name in table.columns if name in pool.columns]
    numbers = [name for name in own if name_key(name) in keys]
    table = table.copy(deep=False)
    table[own] = with_values(table[own], numbers, pool.origin)
    return table
