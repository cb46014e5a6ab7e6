"""The ``trueup_`` columns that a model gives some rows."""

from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats
from trueup.inputs import cells
from trueup.inputs.class_names import class_keys
from trueup.inputs.new_rows import NewRows
from trueup.inputs.sample import Sample
from trueup.workflow.forecasts import Forecasts
from trueup.workflow.outputs import PREFIX

ACCEPTED, PREDICTION = f"{PREFIX}accepted", f"{PREFIX}prediction"


def corrector_of(model: Any) -> Any:
    """The model inside any audit, which reads rows and holds the settings."""
    return getattr(model, "classifier_", None) or getattr(model, "regressor_", model)


def table_columns(model: Any, X: pd.DataFrame, f0: Any, forecasts: Forecasts) -> pd.DataFrame:
    """For a table's rows; empty cells where f0 is missing."""
    corrector = corrector_of(model)
    if not hasattr(corrector, "read_rows"):
        found = model.predict_proba(X, *([] if f0 is None else [f0]))
        return _class_columns(model.classes_, found).set_axis(X.index)
    added = row_columns(model, corrector.read_rows(X=X, f0=f0), forecasts)
    if ACCEPTED in added:
        added[ACCEPTED] &= ~contradicted(model, added, _labels_in(X, corrector))
    return added.set_axis(X.index)


def row_columns(model: Any, rows: Sample | NewRows, forecasts: Forecasts) -> pd.DataFrame:
    """For rows that have been read already. No label has a say."""
    corrector = corrector_of(model)
    if hasattr(corrector, "predict_interval"):
        added = forecasts.columns(corrector, rows)
        if model is not corrector:
            added[PREDICTION], added[ACCEPTED] = model.decide_rows(
                rows, added[PREDICTION].to_numpy()
            )
        return added
    if model is corrector:
        return _class_columns(model.classes_, model.predict_rows(rows))
    probabilities, accepted = model.decide_rows(rows)
    added = _class_columns(model.classes_, probabilities).assign(**{ACCEPTED: accepted})
    if model.anchors_ is None:
        return added
    return added.join(model.anchors_.columns(rows.features).add_prefix(PREFIX))


def contradicted(model: Any, added: pd.DataFrame, labels: np.ndarray) -> Bools:
    """The rows whose own label shows their prediction to be wrong. Labels are as in a `Sample`."""
    if hasattr(model, "tolerance"):
        predictions = model.regressor_.link_.beside(added[PREDICTION].to_numpy(), labels)
        return np.abs(predictions - labels) > model.tolerance
    return (labels >= 0) & (pd.Index(model.classes_).get_indexer(added[PREDICTION]) != labels)


def _labels_in(X: pd.DataFrame, corrector: Any) -> np.ndarray:
    """The labels in the fitted target's column, if X has it. Other cells count as no label."""
    schema, classes = corrector.encoder_.schema, getattr(corrector, "classes_", None)
    target = next((name for name in schema.named("y") if name in X.columns), None)
    if target is None:
        return np.full(len(X), np.nan if classes is None else -1)
    column = schema.values(X[target], None, classes is not None and classes.dtype == object)
    if classes is None:
        return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    return class_keys(classes).get_indexer(cells.as_text(column))


def _class_columns(classes: np.ndarray, probabilities: Floats) -> pd.DataFrame:
    known = ~np.isnan(probabilities[:, 0])
    codes = np.where(known, probabilities.argmax(axis=1), -1)
    by_class = {f"probability_{c}": p for c, p in zip(classes, probabilities.T, strict=True)}
    verdicts = pd.array(classes).take(codes, allow_fill=True)
    return pd.DataFrame({"prediction": verdicts, **by_class}).add_prefix(PREFIX)
