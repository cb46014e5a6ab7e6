"""A table's labels, from its own column or from filled-in sheets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from trueup.arrays import Bools
from trueup.errors import InputError
from trueup.inputs.problem import target_column
from trueup.inputs.rows import find_column
from trueup.pools.pool import Pool
from trueup.sheet import LABEL, read_sheets


def listed_sheets(labels: Any) -> list[Any]:
    """``labels=`` takes one sheet or several."""
    return [*labels] if isinstance(labels, list | tuple) else [] if labels is None else [labels]


@dataclass(frozen=True)
class Labels:
    """Each row's label and, if sheets gave the labels, its chosen, skipped and audit marks."""

    y: pd.Series
    marks: dict[str, Bools]

    @classmethod
    def read(cls, pool: Pool, target: str | None, sheets: Sequence[Any]) -> Self:
        if not sheets:
            if target is None:
                raise InputError(
                    "Name the label column with target=, or give a sheet with labels=."
                )
            return cls(pool[find_column(target, pool.columns)].whole(), {})
        name = target_column(pool.columns, target)
        read = read_sheets(sheets, pool, target=name)
        if not read.round:
            raise InputError(f"The labelling sheet has no labels yet. Fill in its column {LABEL}.")
        marks = {"chosen": read.chosen, "skipped": read.skipped, "audit": read.audit}
        return cls(read.labels.rename(name or "label"), marks)
