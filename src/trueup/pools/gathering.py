"""A `Sample` of the labelled rows and some others, from a pool that is never held whole.

Passes over single columns find the labels and count what must be exact. Only the rows that are
kept are read, so a large table gives the same sample from memory, from files and from Dask.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Ints, thinned
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.black_box import BlackBoxOutput, is_code, names_columns, source_and_values
from trueup.inputs.class_names import MAX_CLASSES
from trueup.inputs.classes import ClassEncoder
from trueup.inputs.containers import held_together, loaded_together
from trueup.inputs.missing import Codes, blanked, declared_codes
from trueup.inputs.outcomes import new_f0
from trueup.inputs.reading import Reading, read_sample
from trueup.inputs.rows import as_frame, find_column, is_name, row_values
from trueup.inputs.sample import Sample
from trueup.inputs.schema import Schema
from trueup.pools.cluster import Runner
from trueup.pools.pool import Pool
from trueup.pools.sources import is_streamed, open_pool, pool_beside

_RIVAL = "versus: "
# With this many pool rows to a label, the pool's own noise is negligible.
_POOL_ROWS_PER_LABEL = 50
_MIN_POOL_KEPT = 20_000
_MAX_CELLS_KEPT = 40_000_000


def gathered_sample(
    X: Any,
    reading: Reading,
    arguments: Mapping[str, Any],
    runner: Runner,
    total_rows: int | None = None,
) -> tuple[Sample, int | None]:
    """`read_sample`, with a large pool thinned; and then the whole table's rows without f0.

    With ``total_rows``, X holds a larger table's labelled rows and a random sample of the rest.
    """
    if total_rows is not None:
        sample, without_f0 = gathered_sample(X, reading, arguments, runner)
        is_whole = total_rows == sample.total_rows
        return (sample, without_f0) if is_whole else (sample.standing_for(total_rows), None)
    given = held_together({"X": X, **_flattened(arguments)}, runner.client)
    X = given.pop("X")
    if isinstance(X, Pool) and isinstance(X.source, pd.DataFrame):
        X = X.source
    if not any(map(is_streamed, [X, *(each for each in given.values() if not is_name(each))])):
        table, *values = loaded_together({"X": X, **given}).values()
        given = dict(zip(given, values, strict=True))
        frame = as_frame(table, given["y"], None if is_code(given["f0"]) else given["f0"])
        if len(frame) <= _MIN_POOL_KEPT:
            return _read(X, reading, given, len(frame)), None
        X = frame if isinstance(table, pd.DataFrame) else table
    if given["y"] is None:
        raise InputError("y is None. Name the label column, or pass the labels.")
    return _gathered(X, reading, given, runner)


def thinned_sample(sample: Sample) -> Sample:
    """A sample that is held already, with a very large pool cut down at random."""
    width = sample.features.numeric.shape[1] + sample.f0[0].size
    kept = _rows_kept(np.flatnonzero(sample.drawn), len(sample), width)
    return sample if len(kept) == len(sample) else sample[kept].standing_for(sample.total_rows)


def _rows_kept(drawn: Ints, rows: int, width: int) -> Ints:
    """The ``drawn`` rows, and as many others as add to an estimate's precision."""
    wanted = min(_POOL_ROWS_PER_LABEL * len(drawn), _MAX_CELLS_KEPT // width)
    return thinned(drawn, rows, max(_MIN_POOL_KEPT, wanted))


def _read(X: Any, reading: Reading, given: Mapping[str, Any], rows: int) -> Sample:
    source, f0 = source_and_values(given["f0"], rows)
    plain = {name: each for name, each in given.items() if not name.startswith(_RIVAL)}
    if rivals := {name.removeprefix(_RIVAL): given[name] for name in given if name not in plain}:
        plain["versus"] = rivals
    return read_sample(X, replace(reading, source=source), **plain | {"f0": f0})


def _flattened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Each of several black boxes as an argument of its own, since each may be streamed."""
    if not isinstance(rivals := arguments.get("versus"), Mapping):
        return dict(arguments)
    return {**arguments, "versus": None} | {f"{_RIVAL}{name}": box for name, box in rivals.items()}


def _is_black_box(argument: str) -> bool:
    return argument in ("f0", "versus") or argument.startswith(_RIVAL)


def _gathered(
    X: Any, reading: Reading, arguments: dict[str, Any], runner: Runner
) -> tuple[Sample, int | None]:
    pool = open_pool(arguments["y"] if X is None else X, runner)
    values = {
        name: _values(pool, given, name)
        for name, given in arguments.items()
        if given is not None and not is_code(given)
    }
    separate = {name: each for name, each in values.items() if each.selected is None}
    skipped: Any = values["skipped"].where(_is_flagged, "Reading") if "skipped" in values else []
    if "probability" in values:
        having = values["probability"].where(_has_chance, "Reading the chances")
        # Where only the drawn rows have a chance, they must all be kept.
        skipped = np.union1d(skipped, having) if len(having) < len(pool) else skipped
    # A sample could miss a rare slice, or a rare class that f0 predicts.
    listed = ["by", "strata", *filter(_is_black_box, values if reading.may_have_classes else ())]
    examples = [_examples(values[name]) for name in listed if name in values]
    codes = declared_codes(reading.missing)

    def gathered(is_label: Callable[[pd.Series], Bools]) -> Sample:
        labelled = values["y"].where(partial(_is_labelled, is_label, codes), "Finding the labels")
        width = pool.width + sum(other.width for other in separate.values())
        kept = _rows_kept(np.union1d(labelled, skipped).astype(int), len(pool), width)
        rows = reduce(np.union1d, examples, kept)
        taken = {name: each.take(rows) for name, each in separate.items()}
        frame = None if X is None else pool.take(rows)
        if not any(hasattr(each, "index") for each in (frame, *taken.values())):
            taken["y"] = row_values(taken["y"], pd.DataFrame(index=rows), "y")  # numbers the rows
        sample = _read(frame, reading, arguments | taken, len(rows))
        sample = replace(sample, rows=rows, originals=rows[sample.originals])
        return sample[np.searchsorted(rows, kept)].standing_for(len(pool))

    sample = gathered(cells.is_filled if reading.may_have_classes else _is_number)
    if sample.class_encoder and not cells.is_filled(pd.Series(sample.classes)).all():
        sample = gathered(partial(_is_class, sample.class_encoder))  # a class is named like a gap
    if "f0" not in values:
        return sample, None  # a callable is asked about the sample alone
    lacks_f0 = partial(_lacks_f0, sample.schema, sample.class_encoder)
    return sample, len(values["f0"].where(lacks_f0, "Checking f0"))


def _values(pool: Pool, given: Any, name: str) -> Pool:
    columns = () if pool.columns is None else pool.columns
    if is_name(given):
        return pool[find_column(given, columns)]
    if _is_black_box(name) and names_columns(given, len(pool)):
        return pool[[find_column(each, columns) for each in given]]
    return pool_beside(pool, given, name)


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


def _is_labelled(is_label: Callable[[pd.Series], Bools], codes: Codes, chunk: Any) -> Bools:
    return is_label(blanked(_column(chunk), codes))


def _is_number(column: pd.Series) -> Bools:
    return ~np.isnan(cells.as_numbers(column))


def _is_class(encoder: ClassEncoder, column: pd.Series) -> Bools:
    return encoder.codes(column) >= 0


def _has_chance(chunk: Any) -> Bools:
    return cells.is_filled(_column(chunk))


def _is_flagged(chunk: Any) -> Bools:
    return cells.row_flags(chunk, _frame(chunk), "skipped")


def _lacks_f0(schema: Schema, encoder: ClassEncoder | None, chunk: Any) -> Bools:
    f0 = new_f0(BlackBoxOutput(chunk), _frame(chunk), schema, encoder)
    return np.isnan(f0).reshape(len(chunk), -1)[:, 0]
