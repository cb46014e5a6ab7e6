"""Class labels, and a classifier's probabilities, logits or verdicts, on one list of classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.black_box import BlackBoxOutput
from trueup.inputs.class_names import (
    checked_classes,
    class_keys,
    distinct_classes,
    listed,
    named_classes,
    numbered_classes,
    positions,
)
from trueup.inputs.labels import label_column
from trueup.inputs.probabilities import from_matrix, from_score, matrix_numbers, score_scale
from trueup.inputs.rows import is_positions, row_values
from trueup.inputs.verdicts import classes_of_one_column
from trueup.storage import storable

ABSENT, MATRIX, SCORE, VERDICT = "absent", "matrix", "score", "verdict"

_NAME_CLASSES = "Pass classes= with the class of each column of f0, in order."


@storable("class_encoder")
@dataclass(frozen=True)
class ClassEncoder:
    """The classes, and how f0 speaks of them.

    Attributes
    ----------
    classes : (classes,)
        In the order of the columns of every probability matrix.
    form
        f0 has one column per class (``MATRIX``), one column for the second of two classes
        (``SCORE``), names a class (``VERDICT``), or is ``ABSENT`` and so uniform.
    columns
        The name of each class's column, if f0's columns had names.
    logits
        f0 holds logits or log-probabilities.
    scale
        The ends of a ``SCORE``'s scale, if it is no probability.
    """

    classes: np.ndarray
    form: str
    columns: tuple[Any, ...] = ()
    logits: bool = False
    scale: tuple[float, float] | None = None

    def codes(self, column: pd.Series, remedy: str = "Correct that cell.") -> Ints:
        """Each cell's position in `classes`, whatever its case and spacing; -1 if it is empty."""
        known = class_keys(self.classes)
        text = cells.as_text(column, set(cells.BLANKS) - set(known))
        codes = known.get_indexer(text)
        unknown = (codes < 0) & text.notna().to_numpy()
        if unknown.any():
            raise InputError(
                f"{cells.describe_cell(column[unknown])}, which is not among the classes "
                f"{listed(self.classes)}. {remedy}"
            )
        return codes

    def probabilities(self, output: BlackBoxOutput | None, frame: pd.DataFrame) -> Floats:
        """f0 as a (rows, classes) float64 matrix; a row is all NaN where f0 gave nothing."""
        count = len(self.classes)
        if output is None:
            if self.form != ABSENT:
                raise InputError(
                    "f0 is missing. Pass the black box's output for these rows as f0=. "
                    "(A saved model does not keep a callable or an estimator.)"
                )
            return np.full((len(frame), count), 1 / count)
        if self.form == ABSENT:
            raise InputError("The model was fitted without f0. Leave it out, or fit again with it.")
        if self.form == MATRIX:
            return from_matrix(self.in_class_order(output, frame), frame, self.logits)
        column = row_values(output.values, frame, "f0")
        if self.form == VERDICT:
            codes = self.codes(column)[:, None]
            return np.where(codes < 0, np.nan, codes == np.arange(count))
        return from_score(column, frame, self.logits, self.scale)

    def in_class_order(self, output: BlackBoxOutput, frame: pd.DataFrame) -> pd.DataFrame:
        """A ``MATRIX`` f0's columns as they were given, in the order of `classes`."""
        table = pd.DataFrame(output.values)
        if table.shape[1] != len(self.classes):
            raise InputError(
                f"f0 has {table.shape[1]} column(s) but there are {len(self.classes)} classes. "
                "Give it one column per class."
            )
        names = _column_names(output, frame)
        if names is None:
            return table
        order = positions(self.columns, names) or positions(self.classes, names)
        if order is None and (
            self.columns or class_keys(names).isin(class_keys(self.classes)).any()
        ):
            raise InputError(
                f"f0's columns {listed(names)} do not match "
                f"{listed(self.columns or self.classes)}. Name each column after its class."
            )
        return table if order is None else table.iloc[:, order]


@dataclass(frozen=True)
class ClassData:
    """Checked labels and f0.

    Attributes
    ----------
    labels : (rows,) int
        Positions in `classes`; -1 for an unlabelled row.
    probabilities : (rows, classes) float64
        f0, with rows that sum to one; all NaN where it gave nothing.
    """

    encoder: ClassEncoder
    labels: Ints
    probabilities: Floats

    @property
    def classes(self) -> np.ndarray:
        return self.encoder.classes

    @property
    def labelled(self) -> Bools:
        return self.labels >= 0

    @property
    def has_f0(self) -> Bools:
        return ~np.isnan(self.probabilities[:, 0])


def read_classes(
    y: Any,
    output: BlackBoxOutput | None,
    frame: pd.DataFrame,
    *,
    classes: Any = None,
    logits: bool = False,
    sort: bool = False,
) -> ClassData:
    """Check ``y`` and f0's ``output`` (from `call_black_box`; None for a uniform f0) together.

    The classes are ``classes``, else f0's column names (sorted if ``sort``), else 0..K-1 for a
    bare matrix, else the sorted values of the labels and verdicts.
    """
    column = label_column(y, frame)
    seen = distinct_classes(column)
    if not len(seen):
        raise InputError("No row has a label. Fill in the class of at least a few rows.")
    if classes is not None and np.ndim(classes) != 1:
        raise InputError(f"classes must list the classes in order, not be {classes!r}.")
    declared = None if classes is None else np.array(list(classes))
    names = None if output is None else _column_names(output, frame)
    remedy = "Correct that cell, or name it in missing= if the row is unlabelled."
    is_bare, scale = False, None
    if output is None:
        found, form = seen, ABSENT
    elif np.ndim(output.values) == 1 or np.shape(output.values)[1] == 1:
        single = row_values(output.values, frame, "f0")
        found, is_score = classes_of_one_column(single, column, seen, declared, logits)
        form = SCORE if is_score else VERDICT
        scale = score_scale(single) if is_score and not logits else None
    elif names is not None:
        found, form = named_classes(names, seen), MATRIX
        remedy += f" If f0's columns are not named after the classes: {_NAME_CLASSES}"
    else:
        found, form = numbered_classes(np.shape(output.values)[1], seen), MATRIX
        is_bare = declared is None
        remedy = (
            f"{_NAME_CLASSES} An unlabelled row is NaN or None, or a code in missing=."
            if is_bare
            else remedy
        )

    columns: tuple[Any, ...] = ()
    if form == MATRIX and names is not None:
        order = np.argsort(found) if sort else np.arange(len(found))
        found, columns = found[order], tuple(names[position] for position in order)
        if declared is not None:
            by_name = class_keys(names).isin(class_keys(declared)).any() or positions(
                declared, names
            )
            columns = () if by_name else tuple(names)
    encoder = ClassEncoder(
        checked_classes(found if declared is None else declared), form, columns, logits, scale
    )
    data = ClassData(encoder, encoder.codes(column, remedy), encoder.probabilities(output, frame))
    if is_bare:
        _refuse_shifted(data)
    return data


def class_shares(shares: Any, classes: np.ndarray) -> Floats:
    """A class prior as shares in the order of ``classes``; a dict or a Series goes by name."""
    if hasattr(shares, "concentration"):  # a ClassPrior
        named = shares.classes is not None
        shares = dict(zip(shares.classes, shares.mean, strict=True)) if named else shares.mean
    if isinstance(shares, Mapping):
        shares = pd.Series(list(shares.values()), pd.Index(list(shares), dtype=object))
    values = np.asarray(shares, dtype=float)
    if values.shape != (len(classes),):
        raise InputError(f"class_prior needs one share for each of the classes {listed(classes)}.")
    if isinstance(shares, pd.Series) and not is_positions(shares.index):
        order = positions(classes, list(shares.index))
        if order is None:
            raise InputError(f"class_prior must name the classes {listed(classes)}.")
        values = values[order]
    if not ((values >= 0).all() and abs(values.sum() - 1) < 1e-3):
        raise InputError(
            f"class_prior must hold shares that are not negative and sum to 1, but they sum to "
            f"{values.sum():.4g} and the smallest is {values.min():.4g}."
        )
    return values / values.sum()


def refuse_class_as_gap(y: pd.Series, encoder: ClassEncoder) -> None:
    """A class named NA, in a column whose unlabelled rows seem to be written NA as well."""
    if cells.is_filled(pd.Series(encoder.classes)).all():
        return
    is_either = ~cells.is_filled(y) & (encoder.codes(y) >= 0)
    if is_either.mean() > 0.5 and (is_either | cells.is_filled(y)).all():
        raise InputError(
            f"{cells.describe_cell(y[is_either])}, which could be that class or no label. Leave "
            "unlabelled rows empty, or pass missing='none' if every row is labelled."
        )


def _column_names(output: BlackBoxOutput, frame: pd.DataFrame) -> list[Any] | None:
    """The names of f0's columns, or None where they are only positions."""
    if not isinstance(output.values, pd.DataFrame):
        return None
    source = frame if output.columns else output.values
    return None if is_positions(source.columns) else list(output.values.columns)


def _refuse_shifted(data: ClassData) -> None:
    """Labels that count from 1 fit in 0..K-1 by luck when the last class has no label."""
    rows = data.labelled & data.has_f0
    labels, verdicts = data.labels[rows], data.probabilities[rows].argmax(axis=1)
    shifted, straight = (labels == verdicts + 1).sum(), (labels == verdicts).sum()
    if len(np.unique(labels)) > 1 and labels.min() > 0 and shifted > max(5, 3 * straight):
        raise InputError(
            f"The labels seem to count from 1, but f0's columns from 0. {_NAME_CLASSES}"
        )


def refuse_rivals(table: pd.DataFrame, data: ClassData) -> None:
    """Columns for classes compete. Those of several judges rise and fall together."""
    rows = np.flatnonzero(data.labelled & table.notna().all(axis=1).to_numpy())[:2000]
    values = matrix_numbers(table.iloc[rows])
    totals = values.sum(axis=1)
    # With independent columns, the total's variance would be the sum of theirs.
    if len(rows) < 10 or totals.var() <= 1.1 * values.var(axis=0).sum():
        return
    own = values[np.arange(len(rows)), data.labels[rows]]
    first = data.labels[rows] == data.labels[rows].min()
    is_lower_for_own = (
        not first.all() and own[first].mean() <= values[~first, data.labels[rows].min()].mean()
    )
    if is_lower_for_own or (np.isin(values, [0, 1]).all() and (totals > 1).mean() > 0.2):
        raise InputError(
            f"f0's columns {listed(table.columns)} rise and fall together, so they look like "
            "separate judges and not one's class probabilities. Name one of them with f0=, and "
            "another with versus= to compare them."
        )
