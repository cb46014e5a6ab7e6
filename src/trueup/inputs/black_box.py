"""Getting the black box's output, whether it is precomputed, in X, or a function of X."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inputs.cells import as_numbers
from trueup.inputs.containers import loaded
from trueup.inputs.rows import aligned, find_column, is_name, row_values


def is_code(source: Any) -> bool:
    """Whether the constructor's ``f0`` is a callable or an estimator, which cannot be saved."""
    return callable(source) or hasattr(source, "predict") or hasattr(source, "predict_proba")


@dataclass(frozen=True)
class BlackBoxOutput:
    """f0's raw output, lined up with the rows, and the columns of X that it came from."""

    values: Any
    columns: tuple[Any, ...] = ()


def source_and_values(given: Any, rows: int) -> tuple[Any, Any]:
    """`call_black_box`'s first two arguments, for a function that takes either kind as one."""
    return (given, None) if is_code(given) or names_columns(given, rows) else (None, given)


def names_columns(given: Any, rows: int) -> bool:
    """Whether a black box is a list of column names, as opposed to a verdict for each row."""
    return isinstance(given, list | tuple) and len(given) != rows and all(map(is_name, given))


def call_black_box(
    source: Any, given: Any, X: Any, frame: pd.DataFrame, *, probabilities: bool = False
) -> BlackBoxOutput | None:
    """f0 for each row, from the constructor's ``source`` or the call's ``given``; else None.

    With ``probabilities``, an estimator is asked for ``predict_proba`` if it has one, and the
    result is a DataFrame whose columns are its ``classes_``.
    """
    if source is not None and given is not None:
        raise InputError(
            "f0 was named in the constructor and passed to this call as well. Use one or the other."
        )
    if is_code(given):
        raise InputError(
            "A callable or an estimator goes in the constructor's f0=, not the call's."
        )
    if is_code(source):
        output = _run(source, X, frame, probabilities)
        return BlackBoxOutput(aligned(output, frame, "f0's output"))
    names = given if is_name(given) else source
    if is_name(names):
        column = find_column(names, frame.columns)
        return BlackBoxOutput(frame[column], (column,))
    if isinstance(names, list | tuple) and all(map(is_name, names)):
        columns = [find_column(name, frame.columns) for name in names]
        return BlackBoxOutput(frame[columns], tuple(columns))
    if source is not None:
        raise InputError(
            "The constructor's f0 takes column names, a callable or a fitted estimator. "
            "Pass precomputed predictions to each call instead: fit(X, y, f0=...)."
        )
    return None if given is None else BlackBoxOutput(aligned(given, frame, "f0"))


def _run(source: Any, X: Any, frame: pd.DataFrame, probabilities: bool) -> Any:
    if probabilities and hasattr(source, "predict_proba"):
        classes = getattr(source, "classes_", None)
        return pd.DataFrame(np.asarray(source.predict_proba(X)), frame.index, classes)
    output = source.predict(X) if hasattr(source, "predict") else source(X)
    if np.ndim(output := loaded(output)) == 0:
        return np.full(len(frame), output)
    # A function that builds a fresh Series answers in row order, whatever X's index.
    if isinstance(getattr(output, "index", None), pd.RangeIndex) and len(output) == len(frame):
        return output.set_axis(frame.index)
    return output


def numeric_output(output: BlackBoxOutput | None, frame: pd.DataFrame) -> Floats:
    """A regression black box's predictions as float64, NaN where it gave none."""
    return mean_and_spread(output, frame)[0]


def mean_and_spread(
    output: BlackBoxOutput | None, frame: pd.DataFrame
) -> tuple[Floats, Floats | None]:
    """`numeric_output`, and the standard deviation of the members if it is an ensemble."""
    if output is None:
        raise InputError(
            "f0 is missing. Pass the black box's predictions for these rows as f0=. "
            "(A saved model does not keep a callable or an estimator.)"
        )
    if np.ndim(output.values) != 2 or np.shape(output.values)[1] < 2:
        return as_numbers(row_values(output.values, frame, "f0")), None
    columns = pd.DataFrame(output.values, frame.index, copy=False).items()
    members = pd.DataFrame(np.column_stack([as_numbers(column) for _, column in columns]))
    return members.mean(axis=1).to_numpy(copy=True), members.std(axis=1).to_numpy()
