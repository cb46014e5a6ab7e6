"""A table's labels, from its own column or from filled-in sheets."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.missing import Codes
from trueup.inputs.outcomes import REGRESSION
from trueup.inputs.rows import find_column, name_key
from trueup.pools.pool import Pool
from trueup.sheet import LABEL
from trueup.sheet.reading import Blanks, SheetLabels, sheet_labels
from trueup.sheet.tickets import Identities


def listed_sheets(labels: Any) -> list[Any]:
    """``labels=`` takes one sheet or several."""
    return [*labels] if isinstance(labels, list | tuple) else [] if labels is None else [labels]


def target_column(columns: pd.Index, target: Hashable) -> Hashable:
    """The target's column. When labels come from a sheet, the table need not have it."""
    known = {name_key(name): name for name in columns}
    return target if target is None else known.get(name_key(target), target)


def blanks_of(
    missing: Codes, pool: Pool, f0: list[Hashable], classes: Sequence[Any] | None
) -> Blanks:
    """What marks a row as unlabelled. NA does not where f0 or ``classes`` make it a class."""
    names = [*(f0 if len(f0) > 1 else ()), *(() if classes is None else classes)]
    if len(f0) == 1 and cells.is_text(pool.first_row[f0[0]]):
        verdicts = pool[f0[0]].take(np.arange(min(len(pool), 1000))).dropna().astype("str")
        # Among codes such as EU and AS, NA is one more.
        names += list(verdicts.unique()) * bool(verdicts.str.fullmatch("[A-Z]{2}").all())
    return Blanks.beside(missing, names)


def task_of_raters(task: str | None, f0: list[Hashable], has_classes: bool) -> str | None:
    """Whole numbers against one column of f0 are read as ratings, so raters' are averaged."""
    return task or (REGRESSION if len(f0) == 1 and not has_classes else None)


@dataclass(frozen=True)
class Labels:
    """Each row's label and, if sheets gave the labels, its chosen, skipped and audit marks.

    ``sheets`` is what they said, with the chances and the raters.
    """

    y: pd.Series
    labelled: Bools
    marks: dict[str, Bools]
    sheets: SheetLabels | None = None

    @property
    def chances(self) -> Floats | None:
        return self.sheets.probability if self.sheets else None

    @classmethod
    def read(
        cls, pool: Pool, target: Hashable, sheets: Sequence[Any], blanks: Blanks, task: str | None
    ) -> Self:
        if not sheets:
            if target is None:
                raise InputError(
                    "Name the label column with target=, or give a sheet with labels=."
                )
            y = pool[find_column(target, pool.columns)].whole()
            return cls(y, blanks.is_label(y), {})
        name = target_column(pool.columns, target)
        read = sheet_labels(sheets, Identities(pool), name, blanks, task)
        if not read.round:
            raise InputError(f"The labelling sheet has no labels yet. Fill in its column {LABEL}.")
        marks = {"chosen": read.chosen, "skipped": read.skipped, "audit": read.audit}
        y = read.labels.rename("label" if name is None else name)
        return cls(y, y.notna().to_numpy(), marks, read)
