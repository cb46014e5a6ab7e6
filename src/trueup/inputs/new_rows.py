"""Reading rows to predict as a fitted model's schema says."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.black_box import call_black_box
from trueup.inputs.classes import ClassEncoder
from trueup.inputs.containers import for_black_box, loaded_together
from trueup.inputs.features import FeatureEncoder, FeatureRows
from trueup.inputs.label_details import new_trials
from trueup.inputs.labels import label_column, numeric_labels
from trueup.inputs.outcomes import new_f0_and_spread
from trueup.inputs.rows import as_frame, row_values


@dataclass(frozen=True)
class NewRows:
    """Rows to predict and, for a score, their labels and weights.

    Attributes
    ----------
    f0, labels, trials
        As in `Sample`.
    weights : (rows,)
        Zero where there is no label.
    """

    index: pd.Index
    features: FeatureRows
    f0: Floats
    labels: np.ndarray
    weights: Floats
    trials: Floats | None = None


@dataclass(frozen=True)
class Call:
    """The arguments of a call on new rows, in memory and in step."""

    frame: pd.DataFrame
    given: dict[str, Any]

    @classmethod
    def of(cls, **arguments: Any) -> Call:
        """From ``X``, ``f0`` and, for a score, ``y`` and ``sample_weight``."""
        given = loaded_together(arguments)
        frame = as_frame(given["X"], given["f0"], given.get("y"))
        return cls(frame, given | {"X": for_black_box(arguments["X"], given["X"])})

    def read(self, source: Any, encoder: FeatureEncoder, classes: ClassEncoder | None) -> NewRows:
        frame, given = self.frame, self.given
        features = encoder.new_rows(frame)
        output = call_black_box(source, given["f0"], given["X"], frame, probabilities=bool(classes))
        f0, spread = new_f0_and_spread(output, frame, encoder.schema, classes)
        if (spread is not None) != encoder.has_spread:
            fitted = "an ensemble's members" if encoder.has_spread else "one column of predictions"
            raise InputError(f"The model was fitted with {fitted} as f0. Pass the same here.")
        features = replace(features, spread=spread)
        if "y" not in given:
            trials = new_trials(given.get("trials"), frame, encoder.schema)
            return NewRows(frame.index, features, f0, np.empty(0), np.empty(0), trials)
        is_text = classes is not None and classes.classes.dtype == object
        y = encoder.schema.values(label_column(given["y"], frame), None, is_text)
        labels = numeric_labels(y) if classes is None else classes.codes(y)
        weights: Floats = 1.0 * (~np.isnan(labels) if classes is None else labels >= 0)
        if given["sample_weight"] is not None:
            stated = row_values(given["sample_weight"], frame, "sample_weight")
            weights = np.where(weights > 0, cells.as_numbers(stated), 0.0)
        if not weights.any():
            raise InputError("No row has a label to score against.")
        return NewRows(frame.index, features, f0, labels, weights)
