"""What a caller may say of each label: its standard error, weight, trials and censoring."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.rows import find_column, is_name, name_key, row_values
from trueup.inputs.schema import Schema

# Each argument's test, its fault and the remedy.
_RULES: dict[str, tuple[Callable[[Floats], Bools], str, str]] = {
    "label_error": (
        lambda values: values >= 0,
        "missing or negative",
        "Give every label its standard error, with 0 for an exact one.",
    ),
    "sample_weight": (
        lambda values: values >= 0,
        "missing or negative",
        "Give every label a weight, with 0 to leave it out.",
    ),
    "trials": (
        lambda values: (values >= 1) & (values % 1 == 0),
        "not a whole number from 1 on",
        "Give the number of trials behind each share.",
    ),
    "censored": (
        lambda values: np.isin(values, (-1, 0, 1)),
        "not -1, 0 or 1",
        "Use -1 for 'at most the label', 1 for 'at least the label' and 0 for an exact one.",
    ),
}
DETAILS = tuple(_RULES)


def read_detail(name: str, column: pd.Series, needed: Bools, mark: str | None) -> Floats:
    """(rows,) numbers, which must be sound in the ``needed`` rows and are NaN where unsound."""
    holds, fault, remedy = _RULES[name]
    if name == "censored" and (column.dtype.kind == "b" or _is_flag_text(column)):
        raise InputError(f"censored is true or false, which does not say on which side. {remedy}")
    values = cells.as_numbers(column, mark=mark)
    values = np.nan_to_num(values) if name == "censored" else values
    if (unusable := ~holds(values) & needed).any():
        raise InputError(f"{name} is {fault} in row {column.index[unusable][0]}. {remedy}")
    if name == "sample_weight" and needed.any() and not values[needed].any():
        raise InputError(f"Every label has a weight of zero. {remedy}")
    return np.where(holds(values), values, np.nan)


def new_trials(given: Any, frame: pd.DataFrame, schema: Schema) -> Floats | None:
    """New rows' trials: those ``given``, or else the fitted column's if the table has it."""
    if given is None:
        fitted = {*map(name_key, schema.named("trials"))}
        given = next((name for name in frame.columns if fitted and name_key(name) in fitted), None)
        if given is None:
            return None
        column = frame[given]
    else:
        column = detail_column(given, frame, "trials")
    mark = schema.mark_shown(frame)
    return read_detail("trials", column, ~np.isnan(cells.as_numbers(column, mark=mark)), mark)


def detail_column(given: Any, frame: pd.DataFrame, name: str) -> pd.Series:
    """From a column's name, one number of trials for all rows, or a value for each."""
    if name == "trials" and isinstance(given, Real):
        return pd.Series(given, frame.index, name=name)
    return (
        frame[find_column(given, frame.columns)]
        if is_name(given)
        else row_values(given, frame, name)
    )


def _is_flag_text(column: pd.Series) -> bool:
    return cells.is_text(column) and column.astype("str").str.lower().isin(["true", "yes"]).any()
