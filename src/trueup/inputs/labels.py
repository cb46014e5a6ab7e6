"""The label column, with gaps for the pool."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.rows import aligned, is_name, row_values


def label_column(y: Any, frame: pd.DataFrame) -> pd.Series:
    """``y`` as a column lined up with ``frame``, checked as scikit-learn expects."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if not is_name(y) and (y := aligned(y, frame, "y")).shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    column = row_values(y, frame, "y")
    if cells.is_text(column):
        cells.refuse_nested(column.dropna())
    return column


def numeric_labels(y: pd.Series) -> Floats:
    """One float per row, NaN for unlabelled rows; at least one is labelled."""
    remedy = "Correct that cell, name it in missing= if it means no label, or classify text labels."
    labels = cells.as_numbers(y, remedy)
    if np.isnan(labels).all():
        raise InputError("No row has a label. Fill in the target for at least a few rows.")
    return labels
