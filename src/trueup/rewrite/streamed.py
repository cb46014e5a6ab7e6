"""Reading `evaluate`'s arguments from a pool that is never held whole.

Passes over single columns find the labels and count what must be exact. Then the rows that a table
in memory would be thinned to are gathered, so both give the same estimates.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Ints
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.black_box import BlackBoxOutput, is_code, numeric_output
from trueup.inputs.class_names import MAX_CLASSES
from trueup.inputs.classes import ClassEncoder
from trueup.inputs.rows import find_column, row_flags, row_values
from trueup.pools.cluster import Runner
from trueup.pools.pool import Pool
from trueup.pools.sources import open_pool, pool_beside
from trueup.rewrite.table import Table, checked_table, names_columns, rows_kept

_BLACK_BOXES = ("f0", "versus")


def streamed_table(
    X: Any, arguments: dict[str, Any], class_settings: dict[str, Any] | None, runner: Runner
) -> Table:
    """`checked_table`, thinned, for files, memory maps and Dask collections."""
    if arguments["y"] is None:
        raise InputError("y is None. Name the label column, or pass the labels.")
    pool = open_pool(arguments["y"] if X is None else X, runner)
    values = {
        name: _values(pool, given, name)
        for name, given in arguments.items()
        if given is not None and not is_code(given)
    }
    separate = {name: each for name, each in values.items() if each.selected is None}
    skipped: Any = values["skipped"].where(_is_flagged, "Reading") if "skipped" in values else []
    # A sample could miss a rare slice, or a rare class that f0 predicts.
    listed = ["by", *(_BLACK_BOXES if class_settings else ())]
    examples = [_examples(values[name]) for name in listed if name in values]

    def gathered(is_label: Callable[[pd.Series], Bools]) -> Table:
        labelled = values["y"].where(partial(_is_labelled, is_label), "Finding the labels")
        width = pool.width + sum(other.width for other in separate.values())
        kept = rows_kept(np.union1d(labelled, skipped).astype(int), len(pool), width)
        rows = reduce(np.union1d, examples, kept)
        taken = {name: each.take(rows) for name, each in separate.items()}
        frame = None if X is None else pool.take(rows)
        if not any(hasattr(each, "index") for each in (frame, *taken.values())):
            taken["y"] = row_values(taken["y"], pd.DataFrame(index=rows), "y")  # numbers the rows
        table = checked_table(frame, arguments | taken, class_settings)
        return table.sample(np.searchsorted(rows, kept), len(pool))

    table = gathered(cells.is_filled if class_settings else _is_number)
    if table.encoder and not cells.is_filled(pd.Series(table.encoder.classes)).all():
        table = gathered(partial(_is_class, table.encoder))  # a class is named like a gap: "n/a"
    return replace(table, without_f0=_count_without_f0(table, arguments, values))


def _values(pool: Pool, given: Any, name: str) -> Pool:
    columns = () if pool.columns is None else pool.columns
    if isinstance(given, str):
        return pool[find_column(given, columns)]
    if name in _BLACK_BOXES and names_columns(given, len(pool)):
        return pool[[find_column(each, columns) for each in given]]
    return pool_beside(pool, given, name)


def _count_without_f0(table: Table, arguments: dict[str, Any], values: dict[str, Pool]) -> int:
    """Exact, except for a callable, which is asked about the sample alone."""
    if any(is_code(arguments[name]) for name in _BLACK_BOXES):
        return table.estimate_without_f0()
    lacking = [
        values[name].where(partial(_lacks_f0, encoder), f"Checking {name}")
        for name, encoder in zip(_BLACK_BOXES, table.encoders or (None, None), strict=False)
        if name in values
    ]
    return len(reduce(np.union1d, lacking, np.empty(0)))


def _examples(pool: Pool) -> Ints:
    """The first row with each distinct value of a column, up to more than any limit allows."""
    found = pd.Series()
    for firsts in pool.map(_firsts, "Listing values"):
        found = pd.concat([found, firsts]).drop_duplicates() if len(found) else firsts
        if len(found) > MAX_CLASSES or not len(found):
            break
    return found.index.to_numpy(int)


def _firsts(chunk: Any, start: int) -> pd.Series:
    if np.shape(chunk)[1:] not in ((), (1,)):
        return pd.Series()
    column = _column(chunk).set_axis(pd.RangeIndex(start, start + len(chunk)))
    return column.drop_duplicates().head(MAX_CLASSES + 1)


def _frame(chunk: Any) -> pd.DataFrame:
    return pd.DataFrame(index=getattr(chunk, "index", range(len(chunk))))


def _column(chunk: Any) -> pd.Series:
    return row_values(chunk, _frame(chunk), "y")


def _is_labelled(is_label: Callable[[pd.Series], Bools], chunk: Any) -> Bools:
    return is_label(_column(chunk))


def _is_number(column: pd.Series) -> Bools:
    return ~np.isnan(cells.as_numbers(column))


def _is_class(encoder: ClassEncoder, column: pd.Series) -> Bools:
    return encoder.codes(column) >= 0


def _is_flagged(chunk: Any) -> Bools:
    return row_flags(chunk, _frame(chunk), "skipped")


def _lacks_f0(encoder: ClassEncoder | None, chunk: Any) -> Bools:
    read = encoder.probabilities if encoder else numeric_output
    return np.isnan(read(BlackBoxOutput(chunk), _frame(chunk))).reshape(len(chunk), -1)[:, 0]
