"""Turning a table of numbers, categories, dates and gaps into arrays that a model can use."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.rows import find_column
from trueup.storage import storable

MAX_COLUMNS = 10_000
NUMBER, DATE, CATEGORY, VECTOR = "number", "date", "category", "embedding"

_EMBEDDING_WIDTH = 64
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uid|uuid)|index|idx|row|unnamed.*|__index.*|)|.*[a-z](Id|ID)"
)
_YEAR = 365.2425


@dataclass(frozen=True)
class Features:
    """Encoded rows.

    Attributes
    ----------
    numeric : (rows, p) float64
        Standardised numbers, with gaps at zero; then 0/1 gap markers and the waves of dates.
    codes : (rows, c) int
        The level of each category; a gap is a level of its own, and an unseen level is -1.
    days : (rows, t) float64
        Each date column in days since 1970, NaN for gaps. `numeric` holds it standardised too.
    """

    numeric: Floats
    codes: Ints
    days: Floats

    def __len__(self) -> int:
        return len(self.numeric)

    def __getitem__(self, rows: Any) -> "Features":
        return Features(self.numeric[rows], self.codes[rows], self.days[rows])


@storable("column")
@dataclass(frozen=True)
class Column:
    """How one column is read: its role, or the reason why it is left out."""

    name: Any
    role: str | None
    note: str = ""
    levels: tuple[str, ...] = ()
    day_first: bool | None = None
    periods: tuple[float, ...] = ()
    width: int = 1

    def describe(self) -> str:
        role = f"{CATEGORY} with {len(self.levels)} levels" if self.levels else self.role
        return f"{role or 'left out'}{': ' if self.note else ''}{self.note}"


@storable("feature_encoder")
@dataclass(frozen=True)
class FeatureEncoder:
    """The roles and scales of the covariates, learnt from the pool and the labelled rows.

    An embedding (`is_embedding`) is centred and keeps its geometry: all of its columns share
    one scale, which gives them unit variance on average.
    """

    columns: tuple[Column, ...]
    centre: Floats
    scale: Floats
    marks_gaps: Bools
    is_embedding: bool

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        labelled: Bools,
        *,
        categorical: Collection[Any] = (),
        exclude: Mapping[Any, str] | None = None,
    ) -> Self:
        """Learn the encoding. ``exclude`` maps columns that are no covariates to the reason."""
        check_width(frame.shape[1])
        categorical = {find_column(name, frame.columns) for name in categorical}
        exclude = exclude or {}
        # Columns of floats without gaps need no closer look, which keeps embeddings quick.
        floats = frame.select_dtypes("floating")
        varied = np.ptp(floats.to_numpy(float, na_value=np.nan), axis=0) > 0
        plain = set(floats.columns[varied]) - categorical
        columns = tuple(
            Column(name, None, exclude[name])
            if name in exclude
            else Column(name, NUMBER)
            if name in plain
            else _read_column(frame[name], labelled, name in categorical)
            for name in frame.columns
        )
        numbers = _numbers(frame, columns)[0]
        centre, scale = location_and_scale(numbers)
        marks_gaps = np.isnan(numbers).mean(axis=0) > 0.02
        typical = np.median(scale) if len(scale) else 1.0
        alike = (scale < 10 * typical) & ~marks_gaps
        is_embedding = alike.sum() >= _EMBEDDING_WIDTH and alike.mean() > 0.9
        if is_embedding:
            scale[alike] = np.sqrt(np.mean(scale[alike] ** 2))
        return cls(columns, centre, scale, marks_gaps, bool(is_embedding))

    def transform(self, frame: pd.DataFrame) -> Features:
        """Encode rows; each row's result does not depend on the others."""
        frame = self._as_fitted(frame)
        numbers, days = _numbers(frame, self.columns)
        gaps = np.isnan(numbers)
        numeric = (numbers - self.centre) / self.scale
        numeric[gaps] = 0.0
        extras = [gaps[:, self.marks_gaps]]
        for column, day in zip(self.with_role(DATE), days.T, strict=True):
            angles = 2 * np.pi * day[:, None] / np.array(column.periods)
            extras += [np.nan_to_num(np.sin(angles)), np.nan_to_num(np.cos(angles))]
        categories = self.with_role(CATEGORY)
        codes = np.empty((len(frame), len(categories)), dtype=np.int64)
        for position, column in enumerate(categories):
            entries, keys = cells.distinct_text(frame[column.name])
            numbered = {level: code for code, level in enumerate(column.levels)}
            by_entry = np.array([numbered.get(key or "", -1) for key in [*keys, None]])
            codes[:, position] = by_entry[entries]
        if any(extra.size for extra in extras):
            numeric = np.hstack([numeric, *extras])
        return Features(numeric, codes, days)

    def with_role(self, *roles: str | None) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    @cached_property
    def roles(self) -> dict[Any, str]:
        """Each column's role in words, with the reason for those left out."""
        return {column.name: column.describe() for column in self.columns}

    def _as_fitted(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The fitted covariates under their fitted names, checked to be there and not empty."""
        names = [column.name for column in self.columns]
        by_name = any(isinstance(n, str) for n in names) and any(
            isinstance(n, str) for n in frame.columns
        )
        used = [column.name for column in self.columns if column.role]
        if by_name:
            frame = frame[[find_column(name, frame.columns) for name in used]]
            return frame.set_axis(used, axis=1)
        if frame.shape[1] == len(names):
            return frame if set(frame.columns) == set(names) else frame.set_axis(names, axis=1)
        if not used and frame.shape[1] == 0:
            return frame
        raise InputError(f"X has {frame.shape[1]} columns, but the model needs {len(names)}.")

    def check_filled(self, frame: pd.DataFrame) -> None:
        """Refuse new rows in which a covariate that the fit relied on is wholly empty.

        A few rows may lack a value by chance, the more so if the fitted column had gaps.
        """
        frame = self._as_fitted(frame)
        gap_free = iter(~self.marks_gaps)
        # One filled cell clears a column, so few are read beyond their first rows.
        unfilled = frame.head(100).isna().all()
        for column in self.with_role(NUMBER, DATE, CATEGORY):
            complete = "" not in column.levels if column.levels else next(gap_free)
            suspect = unfilled[column.name] and len(frame) >= (2 if complete else 500)
            if suspect and frame[column.name].isna().all():
                raise InputError(
                    f"Column {column.name!r} is empty in every new row, but the model was fitted "
                    "with it. Fill it in, or fit again without that column."
                )


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"There are {columns:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Drop some, or reduce them with PCA."
        )


def location_and_scale(numbers: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and spread, with the outer 1% pulled in so that no typo sets them."""
    if numbers.size == 0:
        return np.zeros(numbers.shape[1]), np.ones(numbers.shape[1])
    # Order statistics of every row would dominate the fit for a large pool of embeddings.
    sample = np.sort(numbers[:: max(1, numbers.size // 500_000)], axis=0)
    last = np.maximum(np.isfinite(sample).sum(axis=0) - 1, 0)
    low, high = np.take_along_axis(sample, np.stack([last // 100, last - last // 100]), axis=0)
    core = np.clip(sample, low, high)
    rare = ~(high > low)
    centre, scale = np.empty_like(low), np.empty_like(low)
    for chosen, values in ((~rare, core), (rare, numbers)):
        centre[chosen] = np.nanmean(values[:, chosen], axis=0)
        scale[chosen] = np.nanstd(values[:, chosen], axis=0)
    return centre, np.where(scale > 1e-14 * np.abs(centre), scale, 1.0)


def _numbers(frame: pd.DataFrame, columns: tuple[Column, ...]) -> tuple[Floats, Floats]:
    """All numbers and dates in column order with embeddings last, and the dates alone."""
    scalars = [column for column in columns if column.role in (NUMBER, DATE)]
    block = frame[[column.name for column in scalars]]
    is_date = np.array([column.role == DATE for column in scalars], dtype=bool)
    converted = {
        column.name: cells.as_days(block[column.name], column.day_first)
        if column.role == DATE
        else cells.as_numbers(block[column.name])
        for column, dtype in zip(scalars, block.dtypes, strict=True)
        if column.role == DATE or dtype.kind not in "fiub"
    }
    for name, values in converted.items():
        block[name] = values
    numbers = block.to_numpy(dtype=float, na_value=np.nan)
    for position in np.flatnonzero(np.isinf(numbers).any(axis=0)):
        cells.as_numbers(block.iloc[:, position])  # raises, naming the cell
    vectors = [_stack(frame[c.name], c.width) for c in columns if c.role == VECTOR]
    return np.hstack([numbers, *vectors]) if vectors else numbers, numbers[:, is_date]


def _stack(column: pd.Series, width: int) -> Floats:
    wrong = np.array([np.shape(cell) != (width,) for cell in column.to_numpy()], dtype=bool)
    if wrong.any():
        raise InputError(
            f"Column {column.name!r} must hold {width} numbers in every row, but row "
            f"{column.index[wrong][0]} does not."
        )
    return np.array(column.tolist(), dtype=float).reshape(len(column), width)


def _read_column(column: pd.Series, labelled: Bools, categorical: bool) -> Column:
    name = column.name
    first = next(iter(column.dropna().head(1)), None)
    if isinstance(first, list | np.ndarray) and np.asarray(first).dtype.kind in "fiu":
        return Column(name, VECTOR, width=len(first))
    if column.dtype == object and not column.map(types.is_scalar).all():
        return Column(name, None, "its cells hold lists or records")
    values = cells.as_text(column) if cells.is_text(column) else column
    present, distinct = values.notna().to_numpy(), values.nunique()
    if not present.any():
        return Column(name, None, "empty")
    if distinct == 1 and present.all():
        return Column(name, None, "constant")
    if _comes_with_label(present, labelled):
        return Column(name, None, "empty wherever the label is, so probably measured with it")
    unique = present.sum() >= 10 and distinct > 0.9 * present.sum()
    if categorical or isinstance(column.dtype, pd.CategoricalDtype):
        return _category(column)
    if cells.looks_like_dates(column):
        return _date(column)
    if cells.is_text(column):
        numbers, words = cells.read_numbers(column)
        if len(words) > 0.5 * present.sum() and not cells.could_be_numbers(words.head(200)):
            return Column(name, None, "an ID or free text") if unique else _category(column)
        if len(words) and _is_mixed_category(numbers, words):
            return _category(column, f"it mixes numbers with words such as {words.iloc[0]!r}")
    numbers = cells.as_numbers(column, "Correct that cell, or declare the column categorical.")
    if np.isnan(numbers).all():
        return Column(name, None, "empty")
    whole = (numbers[np.isfinite(numbers)] % 1 == 0).all()
    if whole and isinstance(name, str) and _ID_NAME.fullmatch(name.strip()):
        return Column(name, None, "an ID") if unique else _category(column, "its name says ID")
    return Column(name, NUMBER)


def _comes_with_label(present: Bools, labelled: Bools) -> bool:
    """Filled in for the labels but not the pool, beyond what chance gaps would explain."""
    if labelled.all() or not labelled.any() or present[~labelled].mean() > 0.1:
        return False
    filled = present[labelled].mean()
    return bool(filled > 0.5 and (1 - filled) ** (~present[~labelled]).sum() < 1e-3)


def _is_mixed_category(numbers: Floats, words: pd.Series) -> bool:
    """Codes such as the weeks 1 to 18 and "Final", as opposed to numbers with a typo."""
    codes = np.unique(numbers[np.isfinite(numbers)])
    recurring = len(words) >= 3 * words.nunique() and not cells.could_be_numbers(words)
    return recurring and len(codes) <= 30 and bool((codes % 1 == 0).all())


def _category(column: pd.Series, note: str = "") -> Column:
    levels = tuple(sorted(cells.as_text(column).fillna("").unique()))
    return Column(column.name, CATEGORY, note, levels)


def _date(column: pd.Series) -> Column:
    day_first = cells.day_comes_first(column)
    days = cells.as_days(column)
    days = days[np.isfinite(days)]
    # A cycle is worth modelling once the dates have been through it, and move within it.
    cycles = [(_YEAR, np.ptp(days) > _YEAR), (1.0, np.ptp(days) > 2 and np.ptp(days % 1) > 0.2)]
    periods = tuple(period for period, present in cycles if present)
    return Column(column.name, DATE, day_first=day_first, periods=periods)
