"""`Schema`: how each column of a table is read. It is decided once, and saved with the model."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from trueup.arrays import Floats, Ints
from trueup.errors import InputError
from trueup.inputs import cells, dates
from trueup.inputs.missing import Codes, blanked
from trueup.inputs.rows import find_column, name_key
from trueup.storage import storable

NUMBER, DATE, CATEGORY, VECTOR = "number", "date", "category", "embedding"

_PURPOSES = {
    "y": "the target",
    "f0": "the black box, f0",
    "versus": "a second black box",
    "id": "the ID",
    "chosen": "marks the chosen labels",
    "probability": "each row's chance of a label",
    "groups": "the groups",
    "time": "the time",
}


@storable("column")
@dataclass(frozen=True)
class Column:
    """How one column is read.

    Attributes
    ----------
    role
        Its kind as a covariate; None if it is none, for the reason in ``note``.
    purposes
        The arguments that name it, such as "f0" or "groups".
    levels
        A category's values, as `cells.as_text` writes them.
    day_first, decimal_mark
        The notation of its text, where the fitted table showed one.
    numbered
        Its dates were written as numbers.
    periods
        The cycles that its dates have been through, in days.
    width
        The length of an embedding.
    missing
        The numbers that stand for a gap.
    """

    name: Hashable
    role: str | None
    note: str = ""
    levels: tuple[str, ...] = ()
    day_first: bool | None = None
    periods: tuple[float, ...] = ()
    width: int = 1
    purposes: tuple[str, ...] = ()
    decimal_mark: str | None = None
    numbered: bool = False
    missing: tuple[float, ...] = ()

    @staticmethod
    def note_for(argument: str) -> str:
        """Why a column that ``argument`` names is no covariate, unless its purpose says so."""
        return "" if argument in _PURPOSES else f"it is {argument}="

    def describe(self) -> str:
        role = f"{CATEGORY} with {len(self.levels)} levels" if self.levels else self.role
        parts = [_PURPOSES[each] for each in self.purposes if each in _PURPOSES]
        if role or not parts:
            return "; ".join([*parts, f"{role or 'left out'}{': ' * bool(self.note)}{self.note}"])
        return "; ".join([*parts, *filter(None, [self.note])])

    def numbers(self, written: pd.Series, codes: Codes = None) -> Floats:
        """A number or, for a date, days since 1970 in each row; NaN for gaps."""
        if codes and cells.is_text(written):
            is_word = cells.read_numbers(written)[0] if self.role == NUMBER else np.nan
            written = written.mask(cells.as_text(written, ()).isin(codes) & np.isnan(is_word))
        if self.role != DATE:
            return cells.as_numbers(written, mark=self.decimal_mark)
        if self.numbered:
            return dates.numbered_days(written, self.decimal_mark)
        return dates.as_days(written, self.day_first)

    def codes(self, written: pd.Series) -> Ints:
        """Each cell's position in `levels`, or -1."""
        entries, keys = cells.distinct_text(written)
        text = pd.Series([key or "" for key in [*keys, None]], dtype="str")
        found = pd.Index(self.levels).get_indexer(text)
        if (found[:-1] < 0).any() and (values := self._numbered_levels) is not None:
            # Codes that are numbers match however a format writes them: 2.5, 2.50 or 2,5.
            numbers, words = cells.read_numbers(text, self.decimal_mark)
            unseen = (found < 0) & ~text.index.isin(words.index)
            found[unseen] = values.get_indexer(numbers[unseen])
        return found[entries]

    @cached_property
    def _numbered_levels(self) -> pd.Index | None:
        numbers, words = cells.read_numbers(pd.Series(self.levels, dtype="str"), self.decimal_mark)
        values = pd.Index(numbers)
        return values if values.is_unique and not len(words) else None


@storable("schema")
@dataclass(frozen=True)
class Schema:
    """A table's columns.

    Attributes
    ----------
    missing
        The declared codes for a missing value.
    f0_range
        The least and the largest number that f0 gave, by which a new code is recognised.
    """

    columns: tuple[Column, ...]
    missing: Codes = None
    f0_range: tuple[float, float] | None = None

    def with_role(self, *roles: str | None) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    def named(self, purpose: str) -> list[Hashable]:
        """The columns that serve as ``purpose``, such as "f0"."""
        return [column.name for column in self.columns if purpose in column.purposes]

    @property
    def in_use(self) -> list[Hashable]:
        """The columns that a fit reads, apart from the labels and their marks."""
        wanted = {"f0", "groups", "time", "trials"}
        return [c.name for c in self.columns if c.role or wanted.intersection(c.purposes)]

    @cached_property
    def roles(self) -> dict[Hashable, str]:
        """Each column's role in words, with the reason for those left out."""
        return {column.name: column.describe() for column in self.columns}

    def covariates(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The covariates of new rows under their fitted names: by name, or else by position."""
        names = [column.name for column in self.columns]
        used = [column.name for column in self.columns if column.role]
        are_named = [any(isinstance(name, str) for name in each) for each in (names, frame.columns)]
        if all(are_named) or (not any(are_named) and set(used) <= set(frame.columns)):
            return frame[[find_column(name, frame.columns) for name in used]].set_axis(used, axis=1)
        if frame.shape[1] == len(names):
            return frame.set_axis(names, axis=1)[used]
        if not used:
            return frame[[]]
        raise InputError(f"X has {frame.shape[1]} columns, but the model needs {len(names)}.")

    def mark_shown(self, frame: pd.DataFrame) -> str | None:
        """The decimal mark of new rows, by the columns that were fitted as numbers."""
        text = [name for name, dtype in frame.dtypes.items() if dtype.kind in "OU"]
        numbers = [name for name in text if name_key(name) in self._number_keys]
        return cells.table_mark(frame[numbers]) if numbers else None

    @cached_property
    def _number_keys(self) -> set[str]:
        return {name_key(c.name) for c in self.columns if c.role == NUMBER or "f0" in c.purposes}

    def settled(self, covariates: pd.DataFrame, mark: str | None) -> Self:
        """This schema for one table's `covariates`, whose text has the decimal ``mark``.

        The table may show a notation where the fit saw none, but cannot overrule the fit's.
        """
        text = {
            *covariates.select_dtypes(
                exclude=["number", "bool", "datetime", "datetimetz", "timedelta"]
            )
        }

        def settle(column: Column) -> Column:
            if column.role == DATE and not column.numbered:
                order = dates.day_comes_first(covariates[column.name], column.day_first)
                return replace(column, day_first=order)
            if column.role in (NUMBER, DATE):
                found = settled_mark(covariates[column.name], column.decimal_mark, mark)
                return replace(column, decimal_mark=found)
            return column

        columns = tuple(settle(each) if each.name in text else each for each in self.columns)
        return replace(self, columns=columns)

    def numbers(self, covariates: pd.DataFrame) -> Floats:
        """(rows, p) numbers and dates in column order, then embeddings; NaN for gaps."""
        scalars = self.with_role(NUMBER, DATE)
        block = covariates[[column.name for column in scalars]]
        for column, dtype in zip(scalars, block.dtypes, strict=True):
            if column.role == DATE or dtype.kind not in "fiub":
                block[column.name] = column.numbers(block[column.name], self.missing)
        numbers = block.to_numpy(dtype=float, na_value=np.nan, copy=True)
        for position in np.flatnonzero(np.isinf(numbers).any(axis=0)):
            cells.as_numbers(block.iloc[:, position])  # raises, naming the cell
        for values, column in zip(numbers.T, scalars, strict=True):
            if column.missing:
                values[np.isin(values, column.missing)] = np.nan
        vectors = [stacked_lists(covariates[c.name], c.width) for c in self.with_role(VECTOR)]
        return np.hstack([numbers, *vectors]) if vectors else numbers

    def codes(self, covariates: pd.DataFrame) -> Ints:
        """(rows, c) levels of the categories."""
        found = [column.codes(covariates[column.name]) for column in self.with_role(CATEGORY)]
        return np.column_stack([np.empty((len(covariates), 0), dtype=np.int64), *found])

    def values(self, written: pd.Series, mark: str | None, as_text: bool = False) -> pd.Series:
        """The target or a column of f0, with declared codes as gaps, and text as its numbers."""
        if as_text or not cells.is_text(written):
            return blanked(written, self.missing, mark)
        fitted = next((c.decimal_mark for c in self.columns if c.name == written.name), None)
        mark = settled_mark(written, fitted, mark)
        return cells.typed(blanked(written, self.missing, mark), mark)


def settled_mark(written: pd.Series, fitted: str | None, table: str | None) -> str | None:
    """The decimal mark of a text column: its own, its ``table``'s or the ``fitted`` one."""
    if written.dtype == object:
        written = written[[isinstance(cell, str) for cell in written]]
    text = written.astype("str")
    if "," not in (fitted, table) and not text.str.contains(",", regex=False).any():
        return None
    shown = cells.decimal_mark(text) or (None if fitted == "." else table)
    if {shown, fitted} == {",", "."} and (doubtful := text.str.fullmatch(cells.EITHER_MARK)).any():
        raise InputError(
            f"{cells.describe_cell(text[doubtful])}. The model was fitted on numbers with the "
            f"decimal mark {fitted!r}, but other cells here have {shown!r}. Save the table in the "
            "notation of the fitted one, or as xlsx or Parquet."
        )
    return shown or fitted


def stacked_lists(column: pd.Series, width: int) -> Floats:
    """(rows, width), from a column of lists of numbers."""
    wrong = np.array([not _is_list(cell) or len(cell) != width for cell in column], dtype=bool)
    if not wrong.any():
        with suppress(TypeError, ValueError):
            return np.array(column.tolist(), dtype=float).reshape(len(column), width)
        wrong = np.array([not all(map(pd.api.types.is_number, cell)) for cell in column])
    raise InputError(
        f"Column {column.name!r} must hold {width} numbers in every row, but row "
        f"{column.index[wrong][0]} does not."
    )


def _is_list(cell: object) -> bool:
    return isinstance(cell, list | tuple | np.ndarray)
