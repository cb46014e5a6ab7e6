"""A regression formula on a table in which one column can take any outcome."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from formulaic import Formula, model_matrix
lazy from formulaic.errors import FormulaicError

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inference.cases import Cases
from trueup.inference.glm import FAMILIES
from trueup.inputs import cells
from trueup.inputs.missing import Missing, blanked, declared_codes
from trueup.inputs.rows import find_column
from trueup.inputs.sample import Sample
from trueup.pools.pool import Pool

MAX_TERMS = 200


def formula_columns(formula: str, pool: Pool) -> list[Hashable]:
    """The formula's columns, with the outcome's first."""
    if pool.columns is None:
        raise InputError("A formula needs a table with named columns.")
    try:
        parsed: Any = Formula(formula)
        sides = [sorted(side.required_variables) for side in (parsed.lhs, parsed.rhs)]
    except (FormulaicError, SyntaxError, AttributeError) as error:
        reason = "" if isinstance(error, AttributeError) else f" {str(error).splitlines()[0]}"
        raise InputError(
            f"Cannot read the formula {formula!r}.{reason} Write it as 'y ~ a + b'."
        ) from None
    names = list(dict.fromkeys(str(name) for side in sides for name in side))
    for name in names:
        if (column := find_column(name, pool.columns)) != name:
            raise InputError(f"The formula has {name!r}, but the column is written {column!r}.")
    return [*names]


def plain_columns(rows: pd.DataFrame, missing: Missing) -> pd.DataFrame:
    """Floats and objects with NaN for every kind of gap, which is what formulaic reads best."""

    def plain(column: pd.Series) -> np.ndarray | pd.Categorical:
        column = blanked(column, declared_codes(missing))
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.cat.remove_unused_categories().array
        if not cells.is_text(column):
            return (
                column.to_numpy()
                if column.dtype.kind in "iumM" and not column.hasnans
                else cells.as_numbers(column)
            )
        numbers, words = cells.read_numbers(column)
        return (
            column.astype(object).where(cells.is_filled(column)).to_numpy()
            if len(words)
            else numbers
        )

    return pd.DataFrame({name: plain(column) for name, column in rows.items()})


@dataclass(frozen=True, eq=False)
class FormulaModel:
    """A formula on a sample's rows, in which ``target`` can take any outcome."""

    frame: pd.DataFrame
    target: Hashable
    sample: Sample
    complete: Bools
    sides: tuple[Any, Any]

    @classmethod
    def of(
        cls, formula: str, frame: pd.DataFrame, target: Hashable, sample: Sample
    ) -> FormulaModel:
        complete = frame.drop(columns=[target]).notna().all(axis=1).to_numpy()
        if not (complete & sample.labelled).any():
            raise InputError("No labelled row has all of the formula's columns.")
        # Levels and centres have to come from real labels, so those stand in throughout the pool.
        seen = np.resize(sample.labels[sample.labelled], len(sample))
        labels = np.where(sample.labelled, sample.labels, seen)
        frame = frame.copy()
        frame[target] = sample.classes[labels].astype(object) if sample.class_encoder else labels
        try:
            with np.errstate(all="ignore"):
                found: Any = model_matrix(formula, frame[complete], context={}, na_action="ignore")
        except FormulaicError as error:
            raise InputError(f"Cannot use the formula {formula!r}: {error}") from None
        if found.rhs.shape[1] > MAX_TERMS:
            raise InputError(
                f"The formula makes {found.rhs.shape[1]:,} terms and the limit is {MAX_TERMS}."
            )
        if found.lhs.shape[1] > 2 or (
            found.lhs.shape[1] == 2 and len(found.lhs.model_spec.terms) > 1
        ):
            raise InputError("The outcome must be one number, or have two classes.")
        return cls(frame, target, sample, complete, (found.lhs, found.rhs))

    @property
    def terms(self) -> list[str]:
        return list(self.sides[1].columns)

    @property
    def notes(self) -> list[str]:
        outcome = self.sides[0].columns
        return [f"The outcome is 1 for {outcome[-1]}."] * (len(outcome) > 1)

    def check_response(self, family: str, index: pd.Index) -> None:
        low, high = FAMILIES[family].limits
        response, design = (np.asarray(side, dtype=float) for side in self.sides)
        unusable = ~np.isfinite(np.hstack([response, design])).all(axis=1)
        outside = (response[:, -1] < low) | (response[:, -1] > high)
        faults = {
            "the formula gives no finite number, as with a logarithm of zero": unusable,
            f"the outcome is outside {low:g} to {high:g}, which family={family!r} needs": outside,
        }
        for fault, rows in faults.items():
            # The pool holds copies of the labels, so a labelled row is the likelier cause.
            labelled = rows & self.sample.labelled[self.complete]
            if rows.any():
                row = index[self.complete][labelled if labelled.any() else rows][0]
                raise InputError(f"In row {row}, {fault}.")

    def matrices(self, cases: Cases) -> tuple[Floats, Floats]:
        response, design = (self._of_cases(side, cases) for side in self.sides)
        return response[:, :, -1], design

    def _of_cases(self, side: Any, cases: Cases) -> Floats:
        """(rows, J or 1, columns)."""
        spec = side.model_spec
        if self.target not in spec.required_variables:
            return np.asarray(side, dtype=float)[(np.cumsum(self.complete) - 1)[cases.rows], None]
        rows, outcomes = self.frame.iloc[cases.rows].copy(), cases.outcomes
        if self.sample.class_encoder:
            outcomes = self.sample.classes[outcomes.astype(int)].astype(object)
        found = []
        # An outcome that no label has may be no level, or have no logarithm. It only serves as a
        # control, for which any number is valid.
        with warnings.catch_warnings(action="ignore"):
            for values in outcomes.T:
                rows[self.target] = values
                found.append(np.asarray(spec.get_model_matrix(rows, context={}), dtype=float))
        return np.nan_to_num(np.stack(found, axis=1), posinf=0, neginf=0)
