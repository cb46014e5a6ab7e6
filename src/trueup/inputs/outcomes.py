"""The labels and f0 together: whether they are numbers or classes, and their values as arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.black_box import BlackBoxOutput, mean_and_spread, numeric_output
from trueup.inputs.classes import (
    MATRIX,
    VERDICT,
    ClassEncoder,
    read_classes,
    refuse_class_as_gap,
    refuse_rivals,
)
from trueup.inputs.labels import numeric_labels
from trueup.inputs.missing import refuse_cells, refuse_codes, stands_apart
from trueup.inputs.rows import row_values
from trueup.inputs.schema import Schema, stacked_lists

REGRESSION, CLASSIFICATION = "regression", "classification"
MAX_LABELS = 100_000


@dataclass(frozen=True)
class OutcomeReading:
    """What the caller says of the labels and f0.

    Attributes
    ----------
    task
        None to tell it from the labels and f0.
    classes, logits
        As the classifiers take them.
    sort_classes
        Sort the classes, whatever the order of f0's columns.
    is_text
        The table comes from a file without types, so labels that look like numbers are numbers.
    fits
        A correction is to be fitted, which takes only so many labels and, for numbers, an f0.
    prefers_numbers
        With no `task`, labels that are whole numbers are not for that reason classes.
    """

    task: str | None
    classes: Any = None
    logits: bool = False
    sort_classes: bool = False
    is_text: bool = False
    fits: bool = True
    prefers_numbers: bool = False

    @property
    def may_have_classes(self) -> bool:
        return self.task != REGRESSION


@dataclass(frozen=True)
class Outcomes:
    """The fields of `Sample` with these names, and the spread of an ensemble's members."""

    labels: np.ndarray
    labelled: Bools
    f0: Floats
    class_encoder: ClassEncoder | None
    versus: Floats | None = None
    rivals: dict[Hashable, ClassEncoder | None] | None = None
    spread: Floats | None = None

    @property
    def f0_range(self) -> tuple[float, float] | None:
        if self.class_encoder is not None:
            return None
        both = np.append(self.f0, self.labels)
        return float(np.nanmin(both)), float(np.nanmax(both))


def read_outcomes(
    y: pd.Series,
    f0: BlackBoxOutput | None,
    rivals: Mapping[Hashable, BlackBoxOutput],
    frame: pd.DataFrame,
    reading: OutcomeReading,
    schema: Schema,
    mark: str | None,
) -> Outcomes:
    """``schema`` holds the codes for gaps."""
    if reading.task not in (None, REGRESSION, CLASSIFICATION):
        raise InputError(
            f"task must be {REGRESSION!r} or {CLASSIFICATION!r}, not {reading.task!r}."
        )
    y = schema.values(y, mark, as_text=reading.may_have_classes and not reading.is_text)
    f0 = f0 and _cleaned(f0, frame, schema, mark)
    rivals = {name: _cleaned(output, frame, schema, mark) for name, output in rivals.items()}
    if schema.missing != ():
        for output in (f0, *rivals.values()):
            refuse_codes(y, _table(output, frame), reading.classes is not None)
    if (reading.task or _task(y, _table(f0, frame), reading)) == REGRESSION:
        found = _numbers(y, f0, rivals, frame, reading)
    else:
        found = _classes(y, f0, rivals, frame, reading)
        if schema.missing != () and found.class_encoder:
            refuse_class_as_gap(y, found.class_encoder)
    if reading.fits and (count := found.labelled.sum()) > MAX_LABELS:
        raise InputError(
            f"There are {count:,} labels and the limit is {MAX_LABELS:,}. "
            "Keep a random sample of them and leave the other rows unlabelled."
        )
    if np.isnan(found.f0).all():
        raise InputError("f0 is missing in every row. Pass the black box's output as f0=.")
    return found


def new_f0(
    output: BlackBoxOutput | None, frame: pd.DataFrame, schema: Schema, classes: ClassEncoder | None
) -> Floats:
    """f0 at new rows, read as it was when ``schema`` and ``classes`` were decided."""
    return new_f0_and_spread(output, frame, schema, classes)[0]


def new_f0_and_spread(
    output: BlackBoxOutput | None, frame: pd.DataFrame, schema: Schema, classes: ClassEncoder | None
) -> tuple[Floats, Floats | None]:
    """`new_f0`, and the spread of its members if it is an ensemble."""
    if output is not None:
        is_text = bool(classes and classes.form == VERDICT and classes.classes.dtype == object)
        output = _cleaned(output, frame, schema, schema.mark_shown(frame), is_text)
    if classes is not None:
        return classes.probabilities(output, frame), None
    found = mean_and_spread(output, frame)
    if schema.f0_range and schema.missing != ():
        for _, column in _table(output, frame).items():
            numbers = found[0] if found[1] is None else cells.as_numbers(column)
            refuse_cells(column, stands_apart(numbers, *schema.f0_range))
    return found


def _table(output: BlackBoxOutput | None, frame: pd.DataFrame) -> pd.DataFrame:
    if output is None:
        return frame[[]]
    if np.ndim(output.values) == 1:
        return row_values(output.values, frame, "f0").to_frame()
    if np.ndim(output.values) > 2:
        raise InputError(f"f0 must be (rows, classes), but its shape is {np.shape(output.values)}.")
    return pd.DataFrame(output.values, frame.index, copy=False)


def _cleaned(
    output: BlackBoxOutput,
    frame: pd.DataFrame,
    schema: Schema,
    mark: str | None,
    as_text: bool = False,
) -> BlackBoxOutput:
    table = _table(output, frame)
    if table.shape[1] == 1 and (width := _list_width(table.iloc[:, 0])):
        # Class probabilities in one list for each row, as JSON and Parquet hold them.
        filled = table.iloc[:, 0].notna().to_numpy()
        matrix = np.full((len(table), width), np.nan)
        matrix[filled] = stacked_lists(table.iloc[filled, 0], width)
        return replace(output, values=matrix)
    if not schema.missing and all(dtype.kind in "fiub" for dtype in set(table.dtypes)):
        return output
    for _, column in table.items():
        cells.refuse_nested(column)
    columns = [schema.values(column, mark, as_text) for _, column in table.items()]
    values = pd.concat(columns, axis=1).set_axis(table.columns, axis=1)
    return replace(output, values=columns[0] if np.ndim(output.values) == 1 else values)


def _list_width(column: pd.Series) -> int:
    first = next(iter(column.dropna().head(1)), None) if cells.is_text(column) else None
    return len(first) if isinstance(first, list | np.ndarray) else 0


def _task(y: pd.Series, f0: pd.DataFrame, reading: OutcomeReading) -> str:
    labels = y[cells.is_filled(y)]
    if not len(labels):
        raise InputError(f"No row has a label: the target {y.name!r} is empty. Fill in some rows.")
    numbers, words = cells.read_numbers(labels)
    is_text = len(words) > len(labels) / 2 and not cells.could_be_numbers(words)
    values = np.unique(numbers[np.isfinite(numbers)])
    whole = not (values % 1).any()
    is_two_valued = whole and (len(values) == 2 or np.isin(values, [0, 1]).all())
    are_codes = (is_two_valued or (f0.shape[1] == 0 and whole)) and not reading.prefers_numbers
    # Columns of f0 that could not be one for each class are an ensemble's members.
    is_declared = reading.logits or reading.classes is not None
    by_class = f0.shape[1] > 1 and (
        is_declared or (whole and (len(values) <= f0.shape[1] or _are_shares(f0)))
    )
    has_classes = is_text or are_codes or by_class
    return CLASSIFICATION if has_classes else REGRESSION


def _are_shares(f0: pd.DataFrame) -> bool:
    numbers = f0.head(1000).apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    return not ((numbers < 0) | (numbers > 1)).any()


def _numbers(
    y: pd.Series,
    f0: BlackBoxOutput | None,
    rivals: Mapping[Hashable, BlackBoxOutput],
    frame: pd.DataFrame,
    reading: OutcomeReading,
) -> Outcomes:
    for name, is_given in (("classes", reading.classes is not None), ("logits", reading.logits)):
        if is_given:
            raise InputError(
                f"{name}= is for classes, but {y.name!r} is read as numbers. Leave it out."
            )
    labels = numeric_labels(y)
    if f0 is None and reading.fits:
        raise InputError(
            f"f0 is missing. Correcting the numbers in {y.name!r} takes a column of predictions. "
            "Name it with f0=."
        )
    values, spread = (
        mean_and_spread(f0, frame) if f0 else (np.full(len(y), np.nanmedian(labels)), None)
    )
    found = Outcomes(labels, ~np.isnan(labels), values, None, spread=spread)
    if not rivals:
        return found
    versus = np.stack([numeric_output(rival, frame) for rival in rivals.values()], axis=1)
    return replace(found, versus=versus, rivals=dict.fromkeys(rivals))


def _classes(
    y: pd.Series,
    f0: BlackBoxOutput | None,
    rivals: Mapping[Hashable, BlackBoxOutput],
    frame: pd.DataFrame,
    reading: OutcomeReading,
) -> Outcomes:
    logits, sort = reading.logits, reading.sort_classes
    data = read_classes(y, f0, frame, classes=reading.classes, logits=logits, sort=sort)
    if f0 is not None and data.encoder.form == MATRIX and not logits:
        refuse_rivals(data.encoder.in_class_order(f0, frame), data)
    found = Outcomes(data.labels, data.labelled, data.probabilities, data.encoder)
    if not rivals:
        return found
    others = {
        name: read_classes(y, rival, frame, classes=data.classes, logits=logits)
        for name, rival in rivals.items()
    }
    versus = np.stack([other.probabilities for other in others.values()], axis=1)
    return replace(found, versus=versus, rivals={name: it.encoder for name, it in others.items()})
