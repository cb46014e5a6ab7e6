"""A matrix of what each verdict costs under each label, as a metric."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from trueup.arrays import Floats, Ints
from trueup.errors import InputError
from trueup.inputs.class_names import class_keys, listed
from trueup.inputs.classes import VERDICT
from trueup.inputs.files.tables import read_cells
from trueup.inputs.rows import is_positions
from trueup.inputs.sample import Sample


@dataclass(frozen=True)
class Costs:
    """``matrix[verdict, label]``, in the order of `classes`. Calling it gives each row's cost."""

    matrix: Floats
    classes: np.ndarray
    takes_verdicts: bool
    __name__ = "cost"

    @classmethod
    def read(cls, costs: Any, sample: Sample) -> Self:
        """A file, DataFrame, dict of dicts or array, with verdicts down and labels across."""
        if sample.class_encoder is None:
            raise InputError("costs= is for classes, and the labels are numbers. Leave it out.")
        if not sample.schema.named("f0"):
            raise InputError("costs= prices a black box's verdicts. Name it with f0=.")
        table, classes = _as_table(costs), sample.classes
        if table.shape != (len(classes),) * 2:
            raise InputError(
                f"costs= needs a row for each verdict and a column for each label, of "
                f"{listed(classes)}, but it has {len(table)} rows and {table.shape[1]} columns. "
                "In a file, the first column names the verdicts."
            )
        table = table.iloc[_order(table.index, classes), _order(table.columns, classes)]
        matrix = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        for verdict, label in np.argwhere(~np.isfinite(matrix)):
            raise InputError(
                f"The cost of the verdict {classes[verdict]} for the label {classes[label]} is "
                f"{table.iat[verdict, label]!r}. Give a number in every cell."
            )
        return cls(matrix, classes, sample.class_encoder.form == VERDICT)

    def __call__(self, labels: np.ndarray, f0: np.ndarray) -> Floats:
        positions = pd.Index(self.classes).get_indexer
        if self.takes_verdicts:
            return self.matrix[positions(f0), positions(labels)]
        return self.matrix[f0.argmax(axis=1) if f0.ndim == 2 else 1 * (f0 > 0.5), positions(labels)]


def _as_table(costs: Any) -> pd.DataFrame:
    if isinstance(costs, str | PathLike):
        cells = read_cells(Path(costs))
        return cells.set_index(cells.columns[0])
    if isinstance(costs, Mapping) and all(isinstance(row, Mapping) for row in costs.values()):
        return pd.DataFrame.from_dict(dict(costs), orient="index")
    if not isinstance(costs, Iterable) or np.ndim(np.asarray(costs, dtype=object)) != 2:
        raise InputError(f"costs= takes a table or its file, not {costs!r}.")
    return pd.DataFrame(costs)


def _order(names: pd.Index, classes: np.ndarray) -> Ints:
    """Where each class stands among ``names``. Bare positions are in the classes' own order."""
    if is_positions(names):
        return np.arange(len(classes))
    keys = class_keys(names)
    if missing := [name for name in classes if class_keys([name])[0] not in keys]:
        raise InputError(
            f"costs= names {listed(names)} on one side, and so lacks the class {missing[0]}. "
            "Name every class once, both down and across."
        )
    return keys.get_indexer(class_keys(classes))
