"""A black box's numbers as probabilities: scores, logits, votes and rows with gaps."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs import cells


def from_matrix(table: pd.DataFrame, frame: pd.DataFrame, logits: bool) -> Floats:
    """(rows, classes), from one column for each class. ``frame`` names the rows in errors."""
    return _normalised(_numbers(table), frame, logits)


def from_score(column: pd.Series, frame: pd.DataFrame, logits: bool) -> Floats:
    """(rows, 2), from the probability or the log odds of the second class."""
    score = _numbers(column.to_frame())
    if not logits:
        _refuse_logits(score, np.abs(score - 0.5) > 0.5 + 1e-9, frame)
    first = np.zeros_like(score) if logits else 1 - score
    return _normalised(np.hstack([first, score]), frame, logits)


def _numbers(table: pd.DataFrame) -> Floats:
    if all(dtype.kind in "fiub" for dtype in set(table.dtypes)):
        return table.to_numpy(float, na_value=np.nan)
    return np.column_stack([cells.as_numbers(column) for _, column in table.items()])


def _normalised(values: Floats, frame: pd.DataFrame, logits: bool) -> Floats:
    """Rows that sum to one. Those that already do, up to rounding, are kept bit for bit."""
    if logits:
        # Clipping lets an infinite logit take all the mass; a row of -inf says nothing.
        silent = np.isneginf(values).all(axis=1, keepdims=True)
        return np.where(silent, np.nan, softmax(np.clip(values, -1e300, 1e300), axis=1))
    gaps = np.isnan(values)
    totals = np.nansum(values, axis=1, keepdims=True)
    _refuse_logits(values, (values < -1e-9) | np.isinf(values), frame)
    # Scaled similarities are positive logits; percentages and votes have a steady total.
    if len(values) and (values > 1).all() and np.ptp(totals) > 0.05 * totals.mean():
        _refuse_logits(values, values % 1 != 0, frame)
    if gaps.any():
        # A model that lists only its top classes leaves the rest of the mass to the others.
        rest = np.maximum(1 - totals, 0) / np.maximum(gaps.sum(axis=1, keepdims=True), 1)
        values = np.where(gaps & ~gaps.all(axis=1, keepdims=True), rest, values)
        totals = values.sum(axis=1, keepdims=True)
    totals = np.where(np.abs(totals - 1) < 1e-6, 1.0, totals)
    return np.maximum(values, 0) / np.where(totals > 0, totals, np.nan)


def _refuse_logits(values: Floats, wrong: Bools, frame: pd.DataFrame) -> None:
    if wrong.any():
        raise InputError(
            f"f0 holds {values[wrong][0]:.4g} in row {frame.index[wrong.any(axis=1)][0]}, which is "
            "not a probability. If these are logits or log-probabilities, pass logits=True."
        )
