"""The checked inputs of a selective fit, and the corrected model with some labels withheld."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.black_box import call_black_box, is_code
from trueup.inputs.classes import ClassData, read_classes
from trueup.inputs.features import FeatureEncoder
from trueup.inputs.rows import as_frame, row_flags, row_values
from trueup.inputs.units import group_numbers, structure_columns, time_values
from trueup.residual.classifier import ResidualClassifier
from trueup.rewrite.shift import ShiftTest, random_sample_test, summaries
from trueup.selective.holdout import Holdout, copy_units, draw_holdout


@dataclass(frozen=True)
class SelectiveInputs:
    """One call's inputs.

    Attributes
    ----------
    model, structure
        The unfitted corrected model, and its ``groups``, ``time`` and ``chosen`` arguments.
    label_columns
        The columns of `frame` that hold the label or were measured with it.
    planned : (rows,) or None
        The audit's rows, if the caller fixed them.
    """

    frame: pd.DataFrame
    y: Any
    f0: Any
    data: ClassData
    model: ResidualClassifier
    structure: dict[str, Any]
    label_columns: list[Any]
    chosen: Bools
    skipped: Bools
    planned: Bools | None

    @classmethod
    def read(
        cls,
        model: ResidualClassifier,
        X: Any,
        y: Any,
        f0: Any,
        structure: dict[str, Any],
        skipped: Any,
        audit: Any,
    ) -> Self:
        frame = as_frame(X, y, f0)
        output = call_black_box(model.f0, f0, X, frame, probabilities=True)
        data = read_classes(
            y, output, frame, classes=model.classes, logits=model.logits, sort=model.f0 is not None
        )
        chosen = row_flags(structure["chosen"], frame, "chosen")
        is_skipped = row_flags(skipped, frame, "skipped")
        planned = None if audit is None else row_flags(audit, frame, "audit") | is_skipped
        for clash, roles in (
            (is_skipped & data.labelled, "labelled and skipped"),
            (chosen & (is_skipped if planned is None else planned), "chosen and in the audit"),
        ):
            if clash.any():
                raise InputError(f"Row {frame.index[clash][0]} is both {roles}. Keep one mark.")

        # A class may have labels in the audit alone.
        model.set_params(classes=data.classes)
        if output is not None and not output.columns:
            f0 = output.values
        if is_code(model.f0):  # it may be slow or random, so it is asked only once
            model.set_params(f0=None)
        if marks := list(structure_columns(frame, skipped=skipped, audit=audit)):
            frame = frame.drop(columns=marks)
        named = [*structure_columns(frame, y=y, **structure), *(output.columns if output else ())]
        hidden = [*structure_columns(frame, y=y), *_measured_with_label(frame, data, named)]
        return cls(frame, y, f0, data, model, structure, hidden, chosen, is_skipped, planned)

    def hold_out(self, needed: int, rng: np.random.Generator) -> Holdout:
        """The planned audit, or else one drawn from the random labels."""
        data, groups = self.data, self.structure["groups"]
        if self.planned is not None:
            units: Ints = np.arange(len(self.frame))
            holdout = Holdout(np.flatnonzero(self.planned), self.planned)
        else:
            grouped, known = groups is not None, data.labelled | self.skipped
            units = (
                group_numbers(groups, self.frame) if grouped else copy_units(self.frame, data, rng)
            )
            holdout = draw_holdout(units, known & ~self.chosen, known, grouped, needed, rng)
        usable = data.labelled & data.has_f0
        if (usable & ~holdout.withheld).any() or not usable.any():
            return holdout
        # The model needs one label to be fitted at all.
        stays = units != units[usable.argmax()]
        return Holdout(holdout.rows[stays[holdout.rows]], holdout.withheld & stays)

    def fit(self, withheld: Bools) -> ResidualClassifier:
        """The corrected model, for which the ``withheld`` rows are part of the pool."""
        frame, y = self.frame.copy(deep=False), self.y
        for name in self.label_columns:
            frame[name] = frame[name].astype(object).mask(withheld).infer_objects()
        if not isinstance(y, str):
            y = row_values(y, frame, "y").astype(object).mask(withheld)
        return clone(self.model).fit(frame, y, self.f0, **self.structure)

    def predict(self, model: ResidualClassifier, rows: Ints) -> Floats:
        has_rows = isinstance(self.f0, np.ndarray | pd.Series | pd.DataFrame)
        return model.predict_proba(
            self.frame.iloc[rows], self.f0.take(rows, axis=0) if has_rows else self.f0
        )

    def shift(self, rows: Ints, probabilities: Floats) -> ShiftTest:
        """Whether, among ``rows``, those of the audit look like those of the pool."""
        groups, time = self.structure["groups"], self.structure["time"]
        filled = np.nan_to_num(probabilities)
        names = [f"the probability of {name}" for name in self.data.classes]
        features = {"the model's confidence": filled.max(axis=1)}
        features |= summaries(filled, names, "the probabilities", most=12)
        if time is not None:
            features["time"] = np.nan_to_num(time_values(time, self.frame)[rows], nan=-np.inf)
        units = np.arange(len(rows)) if groups is None else group_numbers(groups, self.frame)[rows]
        return random_sample_test(features, (self.data.labelled | self.skipped)[rows], [units])


def _measured_with_label(frame: pd.DataFrame, data: ClassData, named: list[Any]) -> list[Any]:
    """Covariates that the pool lacks. Left in the withheld rows, they would pass for real ones."""
    pool = np.flatnonzero(~data.labelled)
    empty = frame.iloc[pool[:: 1 + len(pool) // 1000]].isna().mean() > 0.5
    suspects = [name for name in frame.columns[empty] if name not in named]
    if not suspects:
        return []
    encoder = FeatureEncoder.fit(frame[suspects], data.labelled)
    return [column.name for column in encoder.with_role(None)]
