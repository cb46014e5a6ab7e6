"""Other libraries' tables and columns as pandas ones, with their names, types and gaps."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
lazy import dask

from trueup.errors import InputError

# NumPy's integers have no gaps, and floats would round long IDs.
_NULLABLE = {
    pa.from_numpy_dtype(np.dtype(name.lower())): pd.api.types.pandas_dtype(name)
    for name in (f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))
}


def is_dask(values: object) -> bool:
    # An xarray object has the method whether or not Dask holds its values.
    return hasattr(type(values), "__dask_graph__") and not hasattr(type(values), "dims")


def from_arrow(rows: pa.Table) -> pd.DataFrame:
    """A table in which no cell has lost anything."""
    return rows.to_pandas(ignore_metadata=True, types_mapper=_pandas_type)


def _pandas_type(kind: pa.DataType) -> Any:
    is_vector = hasattr(kind, "value_field") and pa.types.is_floating(kind.value_type)
    if (pa.types.is_nested(kind) and not is_vector) or "binary" in str(kind):
        return pd.ArrowDtype(kind)
    return _NULLABLE.get(kind)


def loaded(values: Any) -> Any:
    """Any library's table or column as a pandas one in memory; anything else as it is."""
    if isinstance(values, pd.DataFrame | pd.Series | list | tuple | str | None):
        return values
    if isinstance(values, np.ma.MaskedArray):
        table = pd.DataFrame(values) if values.ndim == 2 else pd.Series(values)
        return table.to_numpy()
    if isinstance(values, np.ndarray):
        return values
    if is_dask(values):
        return loaded(values.compute())
    if isinstance(values, pa.RecordBatch):
        values = pa.table(values)
    if isinstance(values, pa.Array):
        values = pa.chunked_array([values])
    found = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(found, nw.Series):
        column = from_arrow(pa.table({"": found.to_arrow()}))[""]
        return _positional(column.rename(found.name or None))
    if isinstance(found, nw.LazyFrame | nw.DataFrame):
        table = found.collect() if isinstance(found, nw.LazyFrame) else found
        return _positional(from_arrow(table.to_arrow()))
    return values.to_pandas() if hasattr(values, "to_pandas") else values


def _positional[T: (pd.Series, pd.DataFrame)](rows: T) -> T:
    return rows.set_axis(pd.RangeIndex(len(rows), name=_Position("row")))


def has_index(values: object) -> bool:
    """Whether rows go by their index. Those from a library without indexes go by position."""
    return isinstance(values, pd.Series | pd.DataFrame) and not isinstance(
        values.index.name, _Position
    )


class _Position(str):
    """The name of an index that only counts rows."""


def loaded_together(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """`loaded` for the arguments of one call, whose rows must stay in step."""
    lazy = {name: each for name, each in arguments.items() if is_dask(each)}
    if lazy:
        check_row_order(arguments)
        # Optimised one by one, each would get a shuffle of its own.
        arguments = {**arguments, **dask.compute(lazy, optimize_graph=False)[0]}
    return {name: loaded(each) for name, each in arguments.items()}


def for_black_box(given: Any, in_memory: Any) -> Any:
    """X for a callable or an estimator, which expects the caller's own kind of table."""
    return in_memory if is_dask(given) else given


def held_together(arguments: Mapping[str, Any], client: Any) -> dict[str, Any]:
    """The arguments, with shuffled Dask tables computed once, so that every pass sees one order."""
    shuffled = {name: each for name, each in arguments.items() if is_shuffled(each)}
    if not shuffled:
        return dict(arguments)
    check_row_order(arguments)
    held = dask.persist(*shuffled.values(), optimize_graph=False, scheduler=client)
    return {**arguments, **dict(zip(shuffled, held, strict=True))}


def is_shuffled(values: Any) -> bool:
    """Whether a Dask collection's rows may come in another order each time, as after a merge."""
    if not is_dask(values):
        return False
    if hasattr(values, "divisions"):
        steps = [type(step).__name__ for step in values.expr.lower_completely().walk()]
    else:
        steps = list(map(str, values.__dask_graph__()))
    return any(word in step.lower() for step in steps for word in ("shuffle", "p2p"))


def check_row_order(arguments: Mapping[str, Any]) -> None:
    """Refuse to match rows by position to a collection whose order is not fixed."""
    by_row = {name: each for name, each in arguments.items() if _holds_rows(each)}
    shuffled = [name for name, each in by_row.items() if is_shuffled(each)]
    for name, each in by_row.items():
        in_step = name in shuffled and hasattr(each, "divisions")
        if shuffled and len(by_row) > 1 and not (in_step or _has_unique_index(each)):
            raise InputError(
                f"{name} cannot be matched to the other arguments' rows: {shuffled[0]} comes from "
                "a Dask merge or shuffle, whose row order changes from one pass to the next. "
                "Keep everything in columns of one Dask DataFrame, or call .persist() on it first."
            )


def _holds_rows(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return not all(isinstance(value, str) for value in values)
    return hasattr(values, "shape") or hasattr(values, "__fspath__")


def _has_unique_index(values: Any) -> bool:
    return has_index(values) and values.index.is_unique
