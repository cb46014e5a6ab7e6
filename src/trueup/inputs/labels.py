"""The label column, with gaps for the pool."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inputs.cells import as_numbers
from trueup.inputs.rows import row_values


def label_column(y: Any, frame: pd.DataFrame) -> pd.Series:
    """``y`` as a column lined up with ``frame``, checked as scikit-learn expects."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if np.asarray(y).shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    return row_values(y, frame, "y")


def numeric_labels(y: Any, frame: pd.DataFrame) -> Floats:
    """One float per row of ``frame``, NaN for unlabelled rows; at least one is labelled."""
    remedy = "Correct that cell, empty it if the row is unlabelled, or classify text labels."
    labels = as_numbers(label_column(y, frame), remedy)
    if np.isnan(labels).all():
        raise InputError("No row has a label. Fill in the target for at least a few rows.")
    return labels
