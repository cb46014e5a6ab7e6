"""Checked points, and the distance between them."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from trueup.arrays import Floats, Ints, row_chunks
from trueup.errors import InputError

type Metric = Literal["euclidean", "cosine"]

# Squares of larger numbers overflow float64.
_LARGEST = 1e150


def as_points(values: Any, name: str, *, keep_integers: bool = False) -> Floats:
    """A (rows, features) array of floats. A flat array is one feature; floats are not copied.

    Nor are integers with ``keep_integers``, for a caller that converts them a chunk at a time.
    """
    try:
        points = _side_by_side(values) if isinstance(values, pd.DataFrame) else np.asarray(values)
        if points.dtype.kind not in ("fiu" if keep_integers else "f"):
            points = points.astype(np.float64, casting="unsafe" if points.dtype == "O" else "safe")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold numbers only ({error}). Pass an embedding or numeric columns."
        ) from error
    if points.ndim == 1:
        points = points[:, None]
    if points.ndim != 2 or points.shape[1] == 0:
        raise InputError(f"{name} must have the shape (rows, features), not {points.shape}.")
    return points


def _side_by_side(table: pd.DataFrame) -> np.ndarray:
    """A table's numbers, with a column of lists spread over as many features."""
    if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in table.dtypes):
        return table.to_numpy()
    return np.column_stack(
        [
            np.array(column.tolist()) if column.dtype == object else column.to_numpy(float)
            for _, column in table.items()
        ]
    )


def check_points(points: Floats, name: str, metric: Metric, positions: Ints | None = None) -> None:
    """Refuse rows that have no place in the geometry. ``positions`` numbers them for the user."""
    check_metric(metric)
    numbers = range(len(points)) if positions is None else positions
    for rows in row_chunks(len(points), 1 + 2**16 // points.shape[1]):
        size = np.abs(points[rows].astype(np.float64)).max(axis=1)
        if not (size < _LARGEST).all():
            raise InputError(
                f"Row {numbers[rows][np.argmin(size < _LARGEST)]} of {name} holds a missing, "
                "infinite or enormous value. Fill it in or leave the row out."
            )
        if metric == "cosine" and size.min() < 1 / _LARGEST:
            raise InputError(
                f"Row {numbers[rows][size.argmin()]} of {name} is zero, so it has no direction. "
                "Leave it out or use metric='euclidean'."
            )


def check_metric(metric: str) -> None:
    if metric not in ("euclidean", "cosine"):
        raise InputError(f"metric must be 'euclidean' or 'cosine', not {metric!r}.")


def placed(points: Floats, metric: Metric) -> Floats:
    """Float64 rows whose Euclidean distances are the metric's: unit length for cosine."""
    exact = np.asarray(points, np.float64, order="C")
    if metric == "euclidean":
        return exact
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return exact / np.sqrt((exact * exact).sum(axis=1, keepdims=True))


def squared_distances(rows: Floats, others: Floats) -> Floats:
    """(rows, others) by one matrix product. Centre both first, or digits are lost."""
    squares = rows @ (-2 * others).T
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    squares += np.einsum("ij,ij->i", others, others)
    return np.maximum(squares, 0, out=squares)
