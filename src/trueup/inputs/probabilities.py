"""A black box's numbers as probabilities: scores, logits, votes and rows with gaps."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs import cells

_USUAL_TOPS = (2, 3, 4, 5, 7, 10, 100)


def from_matrix(table: pd.DataFrame, frame: pd.DataFrame, logits: bool) -> Floats:
    """(rows, classes), from one column for each class. ``frame`` names the rows in errors."""
    return _normalised(matrix_numbers(table), frame, logits)


def score_scale(column: pd.Series) -> tuple[float, float] | None:
    """The ends of the scale that a column of scores is on; None for probabilities.

    Each end lies half a step beyond the last score, since no rating means certainty.
    """
    scores = matrix_numbers(column.to_frame())
    scores = scores[np.isfinite(scores)]
    step = 0.0 if (scores % 1).any() else 1.0
    is_probability = np.abs(scores - 0.5) <= 0.5 + 1e-9
    # Signed fractions may be logits, and a few strays are mistakes. `from_score` names both.
    if is_probability.all() or (not step and (is_probability.mean() > 0.5 or scores.min() < 0)):
        return None
    high = next((end for end in _USUAL_TOPS if end >= scores.max()), scores.max())
    low = scores.min() if scores.min() < 0 else float(scores.min() >= 1 and high <= 10)
    return float(low - step / 2), float(high + step / 2)


def from_score(
    column: pd.Series, frame: pd.DataFrame, logits: bool, scale: tuple[float, float] | None
) -> Floats:
    """(rows, 2), from the second class's probability, log odds or score on a ``scale``."""
    score = matrix_numbers(column.to_frame())
    if scale is not None:
        score = (score - scale[0]) / (scale[1] - scale[0])
        if (far := np.abs(score[:, 0] - 0.5) > 1.5).any():
            raise InputError(
                f"{cells.describe_cell(column[far])}, which is far off the scale that the model "
                "was fitted on. Correct or empty that cell."
            )
        score = score.clip(0, 1)
    if not logits:
        _refuse_logits(score, np.abs(score - 0.5) > 0.5 + 1e-9, frame)
    first = np.where(np.isnan(score), np.nan, 0.0) if logits else 1 - score
    return _normalised(np.hstack([first, score]), frame, logits)


def matrix_numbers(table: pd.DataFrame) -> Floats:
    if all(dtype.kind in "fiub" for dtype in set(table.dtypes)):
        return table.to_numpy(float, na_value=np.nan)
    return np.column_stack([cells.as_numbers(column) for _, column in table.items()])


def _normalised(values: Floats, frame: pd.DataFrame, logits: bool) -> Floats:
    """Rows that sum to one. Those that already do, up to rounding, are kept bit for bit."""
    if logits:
        return _from_logits(values)
    gaps = np.isnan(values)
    totals = np.nansum(values, axis=1, keepdims=True)
    _refuse_logits(values, (values < -1e-9) | np.isinf(values), frame)
    # Scaled similarities are positive logits; percentages and votes have a steady total.
    if len(values) and (values > 1).all() and np.ptp(totals) > 0.05 * totals.mean():
        _refuse_logits(values, values % 1 != 0, frame)
    if gaps.any():
        values = np.where(gaps & ~gaps.all(axis=1, keepdims=True), _leftover(values), values)
        totals = values.sum(axis=1, keepdims=True)
    totals = np.where(np.abs(totals - 1) < 1e-6, 1.0, totals)
    return np.maximum(values, 0) / np.where(totals > 0, totals, np.nan)


def _from_logits(values: Floats) -> Floats:
    if (gaps := np.isnan(values)).any():
        # Log-probabilities leave some mass over, as probabilities do. Other logits leave none.
        with np.errstate(divide="ignore", over="ignore"):
            rest = np.log(_leftover(np.exp(values)))
        values = np.where(gaps & ~gaps.all(axis=1, keepdims=True), rest, values)
    # Clipping lets an infinite logit take all the mass; a row of -inf says nothing.
    silent = np.isneginf(values).all(axis=1, keepdims=True)
    return np.where(silent, np.nan, softmax(np.clip(values, -1e300, 1e300), axis=1))


def _leftover(probabilities: Floats) -> Floats:
    """(rows, 1): a model that lists only its top classes leaves the rest to each of the others."""
    unlisted = np.isnan(probabilities).sum(axis=1, keepdims=True)
    rest = np.maximum(1 - np.nansum(probabilities, axis=1, keepdims=True), 0)
    return rest / np.maximum(unlisted, 1)


def _refuse_logits(values: Floats, wrong: Bools, frame: pd.DataFrame) -> None:
    if wrong.any():
        raise InputError(
            f"f0 holds {values[wrong][0]:.4g} in row {frame.index[wrong.any(axis=1)][0]}, which is "
            "not a probability. If these are logits or log-probabilities, pass logits=True."
        )
