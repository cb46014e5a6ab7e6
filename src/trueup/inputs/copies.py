"""Labelled rows that were entered more than once. Rows are copies only on proof."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints, thinned
from trueup.inputs.features import Features
from trueup.inputs.outcomes import Outcomes
from trueup.inputs.roles import AN_ID, ID_OR_TEXT, MARKS_LABELS, WITH_LABEL
from trueup.inputs.schema import CATEGORY, Column, Schema

_POOL_ROWS_PER_LABEL = 50
_FEWEST_DISTINCT = 12

type Hashes = np.ndarray[tuple[int], np.dtype[np.uint64]]


def originals(
    frame: pd.DataFrame,
    schema: Schema,
    features: Features,
    outcomes: Outcomes,
    outside: Sequence[pd.Series],
) -> Ints:
    """For each row, the position of the first row that it copies, or its own.

    Copies agree in every cell, and one of those is an ID or a continuous value. A tie is chance
    if the pool has the same row too, unless the label itself is continuous. ``outside`` holds
    the groups and times that are not columns of the table.
    """
    labelled, labels = outcomes.labelled, 1.0 * outcomes.labels
    found, rows = np.arange(len(labelled)), np.flatnonzero(labelled)
    unread = [c for c in schema.with_role(None) if not {*c.purposes} - {"id", "groups", "time"}]
    with_label = [frame[c.name] for c in unread if c.note in (WITH_LABEL, MARKS_LABELS)]
    others = [frame[c.name] for c in unread if c.note not in (WITH_LABEL, MARKS_LABELS)]

    # A named index is an ID like any other, unless it only numbers the rows of a file.
    index = frame.index
    levels = [at for at, name in enumerate(index.names) if name not in (None, "row")]
    indexes = [index.get_level_values(at).to_series() for at in levels]

    def inputs(of: Ints) -> Hashes:
        parts = [features.numeric[of], features.codes[of], outcomes.f0[of]]
        return _hashes([*parts, *(column.iloc[of] for column in (*others, *outside, *indexes))])

    own = inputs(rows)
    whole = _hashes([own, labels[rows], *(column.iloc[rows] for column in with_label)])
    _, first, same = np.unique(whole, return_index=True, return_inverse=True)
    if len(first) == len(rows):
        return found
    distinct = rows[first]
    table = frame.iloc[distinct]
    ids = [table[column.name] for column in schema.columns if _may_be_id(column)]
    ids += [column.iloc[distinct] for column in indexes]
    proven = _has_proof(schema.numbers(table), outcomes.f0[distinct], ids, len(rows))
    if (proven & (np.bincount(same) > 1)).any():
        compared = thinned(rows, len(labelled), _POOL_ROWS_PER_LABEL * len(rows))
        proven &= ~np.isin(own[first], inputs(compared[~labelled[compared]]))
    proven |= _is_continuous(labels[distinct]) & _is_own(labels[distinct, None])
    found[rows] = np.where(proven[same], distinct[same], rows)
    return found


def _may_be_id(column: Column) -> bool:
    return (
        column.role == CATEGORY
        or column.note in (AN_ID, ID_OR_TEXT)
        or bool({"id", "groups"} & {*column.purposes})
    )


def _has_proof(covariates: Floats, f0: Floats, ids: list[pd.Series], labels: int) -> Bools:
    """Whether each distinct row has an ID or continuous values of its own."""
    count = len(covariates)
    # A few kinds of row that recur many times over are categories, whatever their digits.
    recur_seldom = count >= max(_FEWEST_DISTINCT, labels / 5)
    numbers = np.nan_to_num(np.column_stack([covariates, f0]))
    fractional = numbers[:, (numbers % 1 != 0).any(axis=0)]
    proof = np.zeros(count, dtype=bool)
    if recur_seldom or any(map(_is_continuous, covariates.T)):
        is_own = _is_own(fractional)
        proof |= is_own & (is_own.sum() >= 0.9 * (fractional % 1 != 0).any(axis=1).sum())
    for column in ids if recur_seldom else ():
        is_own = ~column.duplicated(keep=False).to_numpy()
        proof |= is_own & (is_own.mean() >= 0.9)
    return proof


def _is_own(numbers: Floats) -> Bools:
    """Rows that no other equals. Whole numbers do not count: a dry day is 0 by any gauge."""
    alone = ~pd.Series(_hashes([numbers])).duplicated(keep=False).to_numpy()
    return alone & (numbers % 1 != 0).any(axis=1)


def _is_continuous(values: Floats) -> bool:
    """All different, and with more digits than ratings, counts or their means have."""
    values = values[np.nan_to_num(values) != 0]
    different = len(np.unique(values)) >= max(2, 0.9 * len(values))
    return different and bool(np.mean(np.abs(values * 360 - np.round(values * 360)) > 0.02) > 0.6)


def _hashes(parts: Sequence[np.ndarray | pd.Series]) -> Hashes:
    total = np.zeros(len(parts[0]), dtype=np.uint64)
    for part in parts:
        if isinstance(part, pd.Series):
            as_text = part if part.dtype == "str" else [repr(cell) for cell in part]
            part = pd.util.hash_array(np.asarray(as_text, dtype=object))
        matrix = np.column_stack([part + 0.0 if part.dtype.kind == "f" else part])
        # One random projection stands in for the many columns of an embedding.
        odd = (
            np.random.default_rng(0).integers(2**63, size=matrix.shape[1], dtype=np.uint64) * 2 + 1
        )
        own = (pd.util.hash_array(matrix.ravel()).reshape(matrix.shape) * odd).sum(axis=1)
        total = pd.util.hash_array(total) + own
    return total
