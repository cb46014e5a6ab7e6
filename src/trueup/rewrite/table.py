"""Reading `evaluate`'s arguments into labels, black boxes, a sampling design and slices."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints, thinned
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.black_box import BlackBoxOutput, call_black_box, is_code, numeric_output
from trueup.inputs.classes import ClassEncoder, read_classes
from trueup.inputs.labels import numeric_labels
from trueup.inputs.rows import as_frame, row_flags, row_values
from trueup.inputs.units import find_units, group_numbers, structure_columns, time_values
from trueup.rewrite.study import Design

MAX_SLICES = 200
# With this many pool rows to a label, the pool's own noise is negligible.
_POOL_ROWS_PER_LABEL = 50
_MIN_POOL_KEPT = 20_000
_MAX_CELLS_KEPT = 40_000_000


@dataclass(frozen=True)
class Table:
    """One call's checked inputs.

    Attributes
    ----------
    covariates
        X without the columns that hold the label, f0 or flags.
    labels : (rows,)
        Class numbers (-1 in the pool) if there is an ``encoder``, else numbers (NaN in the pool).
    black_boxes
        f0, then the one that it is compared with; NaN in rows where they gave nothing.
    encoders
        How each black box speaks of the classes; none for numbers.
    slices : (rows,) or None
        Positions in ``slice_names``.
    without_f0
        The count for the whole table.
    """

    covariates: pd.DataFrame
    labels: Any
    black_boxes: tuple[Floats, ...]
    encoders: tuple[ClassEncoder, ...]
    design: Design
    slices: Ints | None
    slice_names: list[Any]
    without_f0: int

    @property
    def encoder(self) -> ClassEncoder | None:
        return self.encoders[0] if self.encoders else None

    @property
    def has_f0(self) -> Bools:
        return ~np.isnan(np.column_stack(self.black_boxes)).any(axis=1)

    def sample(self, kept: Ints, rows: int) -> "Table":
        """The drawn rows and some others, ``kept`` to stand for a table of ``rows``."""
        if len(kept) == rows:
            return self
        design = self.design[kept].standing_for(rows)
        return replace(
            self,
            covariates=self.covariates.iloc[kept],
            labels=self.labels[kept],
            black_boxes=tuple(f0[kept] for f0 in self.black_boxes),
            # Numbered afresh, the units do not depend on the rows that were dropped.
            design=replace(design, units=pd.factorize(design.units)[0]),
            slices=None if self.slices is None else self.slices[kept],
        )

    def within(self, rows: int) -> "Table":
        """This table as the drawn rows, and a random sample of the rest, of one with ``rows``."""
        here = round(self.design.weights.sum())
        if rows < here:
            raise InputError(f"total_rows is {rows:,}, but X alone has {here:,} rows.")
        if rows == here:
            return self
        table = replace(self, design=self.design.standing_for(rows))
        return replace(table, without_f0=table.estimate_without_f0())

    def estimate_without_f0(self) -> int:
        return round(self.design.weights[~self.has_f0].sum())

    def thinned(self) -> "Table":
        """This table, with a very large pool cut down at random."""
        design, width = self.design, self.covariates.shape[1] + self.black_boxes[0][0].size
        rows = len(self.labels)
        return self.sample(rows_kept(np.flatnonzero(design.drawn), rows, width), rows)


def rows_kept(drawn: Ints, rows: int, width: int) -> Ints:
    """The ``drawn`` rows, and as many others as add to an estimate's precision."""
    wanted = min(_POOL_ROWS_PER_LABEL * len(drawn), _MAX_CELLS_KEPT // width)
    return thinned(drawn, rows, max(_MIN_POOL_KEPT, wanted))


def checked_table(
    X: Any, arguments: dict[str, Any], class_settings: dict[str, Any] | None
) -> Table:
    """``arguments`` holds y, f0, versus, by, groups, time, chosen and skipped.

    Without ``class_settings``, the labels are numbers.
    """
    y, f0, versus = (arguments[name] for name in ("y", "f0", "versus"))
    frame = as_frame(X, y, None if is_code(f0) else f0)
    outputs = [_output(given, X, frame, class_settings is not None) for given in (f0, versus)]
    encoders = []
    labels: Any
    if class_settings is None:
        labels = numeric_labels(y, frame)
        labelled = ~np.isnan(labels)
        boxes = [numeric_output(output, frame) for output in outputs if output]
        boxes = boxes or [np.full(len(frame), np.nanmedian(labels))]
    else:
        data = read_classes(y, outputs[0], frame, **class_settings)
        labels, labelled = data.labels, data.labelled
        encoders, boxes = [data.encoder], [data.probabilities]
        if outputs[1]:
            settings: dict[str, Any] = class_settings | {"classes": data.classes}
            rival = read_classes(y, outputs[1], frame, **settings)
            encoders.append(rival.encoder)
            boxes.append(rival.probabilities)
    design = _design(frame, labelled, labels, boxes[0], arguments)
    flags = {name: arguments[name] for name in ("chosen", "skipped")}
    left_out = [
        *structure_columns(frame, y=y, **flags),
        *(outputs[0].columns if outputs[0] else ()),
    ]
    slices, names = _slices(arguments["by"], frame)
    covariates = frame.drop(columns=left_out) if left_out else frame
    table = Table(covariates, labels, tuple(boxes), tuple(encoders), design, slices, names, 0)
    if not table.has_f0.any():
        raise InputError("f0 is missing in every row. Pass the black box's output as f0=.")
    return replace(table, without_f0=int((~table.has_f0).sum()))


def names_columns(given: Any, rows: int) -> bool:
    """Whether a black box is a list of column names, as opposed to a verdict for each row."""
    is_list = isinstance(given, list | tuple) and len(given) != rows
    return is_list and all(isinstance(name, str) for name in given)


def _output(given: Any, X: Any, frame: pd.DataFrame, probabilities: bool) -> BlackBoxOutput | None:
    is_source = is_code(given) or names_columns(given, len(frame))
    source, values = (given, None) if is_source else (None, given)
    return call_black_box(source, values, X, frame, probabilities=probabilities)


def _design(
    frame: pd.DataFrame, labelled: Bools, labels: Any, f0: Floats, structure: dict[str, Any]
) -> Design:
    groups, time = structure["groups"], structure["time"]
    chosen = row_flags(structure["chosen"], frame, "chosen") & labelled
    skipped = row_flags(structure["skipped"], frame, "skipped")
    if (skipped & labelled).any():
        raise InputError(
            f"Row {frame.index[skipped & labelled][0]} is marked as skipped but has a label. "
            "skipped is true only for rows that were drawn for labelling and left empty."
        )
    if not (labelled & ~chosen).any():
        raise InputError(
            "Every label is marked as chosen, and chosen labels cannot speak for other rows. "
            "Label a random sample of the rows as well."
        )
    if groups is None:
        copies = find_units(frame, labelled, labels, f0, None, time)
        units = np.arange(len(frame))
        units[labelled] = copies.rows[copies.copy_of]
    else:
        units = np.asarray(group_numbers(groups, frame))
    times = None if time is None else time_values(time, frame)
    weights = np.ones(len(frame))
    return Design(labelled & ~chosen, chosen, skipped, weights, units, groups is not None, times)


def _slices(by: Any, frame: pd.DataFrame) -> tuple[Ints | None, list[Any]]:
    if by is None:
        return None, []
    column = row_values(by, frame, "by")
    text = cells.as_text(column)
    codes = pd.factorize(text, use_na_sentinel=False)[0]
    first = np.unique(codes, return_index=True)[1]
    if len(first) > MAX_SLICES:
        raise InputError(
            f"by has {len(first):,} different values and the limit is {MAX_SLICES}. "
            "Merge them, or cut numbers into bands with pandas.cut."
        )
    names = column.iloc[first].astype(object).where(text.iloc[first].notna().to_numpy(), "(empty)")
    order = sorted(range(len(first)), key=lambda code: _sort_key(names.iloc[code]))
    return np.argsort(order)[codes], names.iloc[order].tolist()


def _sort_key(name: Any) -> tuple[float, str]:
    number = name.left if isinstance(name, pd.Interval) else name
    return float(number) if pd.api.types.is_number(number) else np.inf, str(name).casefold()
