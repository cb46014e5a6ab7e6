"""From a table and the names of its special columns to the arguments of a fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.features import DATE, FeatureEncoder
from trueup.inputs.rows import Names, as_frame, find_column, find_columns, name_key, row_flags
from trueup.inputs.tables import with_embeddings

REGRESSION, CLASSIFICATION = "regression", "classification"

_MOST_COLUMNS_LISTED = 30


@dataclass(frozen=True)
class Problem:
    """One table, read for one job.

    Attributes
    ----------
    table
        As it was given.
    X
        The covariates in use, and the columns of f0, the groups and the time.
    y
        The labels, missing in the pool.
    f0
        The name of f0's column in X, a list of names, or None.
    structure
        ``groups``, ``time`` and ``chosen``, as `fit` takes them.
    marks
        ``skipped`` and ``audit``, if the labels came from a sheet.
    roles
        What each column of the table is used for, in words.
    total_rows
        More than ``table`` has, if that holds the labelled rows and a sample of the others.
    """

    table: pd.DataFrame
    X: pd.DataFrame
    y: pd.Series
    f0: Any
    task: str
    id: Any
    categorical: tuple[Any, ...]
    structure: dict[str, Any]
    roles: dict[Any, str]
    total_rows: int
    marks: dict[str, Bools] = field(default_factory=dict)

    @property
    def labelled(self) -> Bools:
        return cells.is_filled(self.y)

    @property
    def chosen(self) -> Bools:
        return row_flags(self.structure["chosen"], self.X, "chosen")

    @property
    def is_sample(self) -> bool:
        return len(self.table) < self.total_rows

    def columns_by_role(self) -> dict[str, str]:
        """Each role with its columns' names, shortened where there are very many."""
        names: dict[str, list[str]] = {}
        for name, role in self.roles.items():
            names.setdefault(role, []).append(str(name))
        return {
            role: ", ".join(found)
            if len(found) <= _MOST_COLUMNS_LISTED or role.startswith("left out")
            else f"{found[0]}, {found[1]}, ... {found[-1]} ({len(found):,} columns)"
            for role, found in names.items()
        }

    def describe(self) -> str:
        lines = [f"  {names} -> {role}" for role, names in self.columns_by_role().items()]
        whole = f" of {self.total_rows:,}" if self.is_sample else ""
        counts = f"{len(self.table):,}{whole} rows, {self.labelled.sum():,} labelled"
        return "\n".join([f"{self.task.capitalize()}: {counts}", *lines, ""])


def target_column(columns: pd.Index, target: str | None) -> Any:
    """The target's column. When labels come from a sheet, the table need not have it."""
    known = {name_key(name): name for name in columns}
    return target if target is None else known.get(name_key(target), target)


def read_problem(
    table: pd.DataFrame,
    y: pd.Series,
    *,
    f0: Names = None,
    task: str | None = None,
    id: str | None = None,
    groups: str | None = None,
    time: str | None = None,
    chosen: Any = None,
    categorical: Names = None,
    drop: Names = None,
    embeddings: np.ndarray | None = None,
) -> Problem:
    """Settle the task and each column's role. ``y`` is named after the target's column."""
    table = as_frame(table)
    f0_columns, dropped = find_columns(f0, table.columns), find_columns(drop, table.columns)
    id, groups, time = (name and find_column(name, table.columns) for name in (id, groups, time))
    if y.name in f0_columns:
        raise InputError(f"{y.name!r} is both the target and f0. Name two different columns.")
    for name in {*f0_columns, groups, time} & {*dropped}:
        raise InputError(f"{name!r} is dropped, but it is also f0, the groups or the time.")
    labelled = cells.is_filled(y)
    if not labelled.any():
        raise InputError(f"No row has a label: the target {y.name!r} is empty. Fill in some rows.")
    task = _task(task, y[labelled], table[f0_columns])

    named = dict.fromkeys(dropped, "left out: dropped") | {id: "the ID", y.name: "the target"}
    named |= dict.fromkeys(f0_columns, "the black box, f0")
    if isinstance(chosen, str):
        named[find_column(chosen, table.columns)] = "marks the chosen labels"
        chosen = row_flags(chosen, table, "chosen")
    if groups is None and id is not None and table[id].dropna().duplicated().any():
        groups = id  # rows that share an ID are not independent
    categories = tuple(
        dict.fromkeys([*find_columns(categorical, table.columns), *filter(None, [groups])])
    )
    others = [name for name in table.columns if name not in named]
    categories = tuple(name for name in categories if name in others or name == groups)
    encoder = FeatureEncoder.fit(
        table[others], labelled, categorical=[name for name in categories if name in others]
    )
    dates = encoder.with_role(DATE)
    time = dates[0].name if time is None and len(dates) == 1 else time

    roles = {name: named.get(name) or encoder.roles[name] for name in table.columns}
    for name, role in ((groups, "the groups"), (time, "the time")):
        if name is not None:
            roles[name] = f"{role}; {roles[name]}"
    if embeddings is not None:
        roles["(embeddings)"] = f"{embeddings.shape[1]} numbers"
    wanted = {column.name for column in encoder.columns if column.role} | {
        *f0_columns,
        groups,
        time,
    }
    X = with_embeddings(table[[name for name in table.columns if name in wanted]], embeddings)
    black_box = f0_columns[0] if len(f0_columns) == 1 else f0_columns or None
    structure = {"groups": groups, "time": time, "chosen": chosen}
    return Problem(table, X, y, black_box, task, id, categories, structure, roles, len(table))


def _task(stated: str | None, labels: pd.Series, f0: pd.DataFrame) -> str:
    if stated not in (None, REGRESSION, CLASSIFICATION):
        raise InputError(f"task must be {REGRESSION!r} or {CLASSIFICATION!r}, not {stated!r}.")
    numbers, words = cells.read_numbers(labels)
    is_text = len(words) > len(labels) / 2 and not cells.could_be_numbers(words)
    values = np.unique(numbers[np.isfinite(numbers)])
    whole = not (values % 1).any()
    is_two_valued = whole and (len(values) == 2 or np.isin(values, [0, 1]).all())
    has_classes = is_text or is_two_valued or f0.shape[1] > 1 or (f0.shape[1] == 0 and whole)
    task = stated or (CLASSIFICATION if has_classes else REGRESSION)
    if task == REGRESSION and f0.shape[1] != 1:
        raise InputError(
            f"Correcting the numbers in {labels.name!r} takes one column of predictions. "
            "Name it with f0=."
        )
    return task
