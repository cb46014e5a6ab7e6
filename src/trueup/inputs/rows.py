"""Lining up the arguments of one call row by row, and finding columns by name."""

import difflib
import unicodedata
from collections.abc import Hashable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from trueup.errors import InputError
from trueup.inputs.containers import has_index, loaded

MAX_COLUMNS = 10_000

type Names = str | int | Sequence[str | int] | None


def as_frame(X: Any, *companions: Any) -> pd.DataFrame:
    """View ``X`` as a DataFrame without copying it.

    An array gets the column names 0, 1, ... ``None`` means no covariates. Without an index of
    its own, it takes that of the first pandas object among ``companions`` (such as y and f0), so
    that `aligned` matches those to one another.
    """
    X = loaded(X)
    if issparse(X):
        raise InputError("X is a sparse matrix, which is not supported. Pass X.toarray().")
    if isinstance(X, pd.DataFrame) and X.columns.has_duplicates:
        twice = X.columns[X.columns.duplicated()][0]
        raise InputError(f"Two columns are named {twice!r}. Rename or drop one of them.")
    if isinstance(X, pd.DataFrame) and has_index(X):
        return X
    given = [loaded(c) for c in companions if c is not None and not is_name(c)]
    if X is None:
        if not given or not hasattr(given[0], "__len__"):
            raise InputError("X is None and nothing else says how many rows there are. Pass f0=.")
        X = np.empty((len(given[0]), 0))
    elif not isinstance(X, pd.DataFrame):
        X = _as_matrix(X)
    indexes = (c.index for c in given if has_index(c) and len(c) == len(X))
    return pd.DataFrame(X, copy=False).set_axis(next(indexes, pd.RangeIndex(len(X))))


def _as_matrix(X: Any) -> np.ndarray:
    matrix = np.asarray(X)
    if matrix.ndim != 2:
        raise InputError(
            f"X must have one row per case and one column per covariate, but its shape is "
            f"{matrix.shape}. Reshape your data, with X.reshape(-1, 1) for a single covariate."
        )
    if matrix.shape[1] == 0:
        raise InputError(
            f"X has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required. "
            "Pass X=None to go without covariates."
        )
    return matrix


def aligned(values: Any, frame: pd.DataFrame, name: str) -> Any:
    """``values`` in the order of ``frame``'s rows: pandas objects by index, others by position.

    Returns a Series or DataFrame if given one, else an array.
    """
    values = loaded(values)
    if not isinstance(values, pd.Series | pd.DataFrame):
        # NumPy would turn a list that mixes text and NaN into the text "nan".
        is_list = isinstance(values, list | tuple)
        if is_list and values:
            is_flat = not all(map(pd.api.types.is_list_like, values))
            values = (pd.Series(values) if is_flat else pd.DataFrame(values)).to_numpy()
        values = np.asarray(values)
        if values.ndim == 0:
            raise InputError(f"{name} must hold one value per row, not {values.item()!r}.")
    if len(values) != len(frame):
        raise InputError(f"{name} has {len(values):,} rows but X has {len(frame):,}.")
    if isinstance(values, np.ndarray) or values.index.equals(frame.index):
        return values
    if not has_index(values):
        return values.set_axis(frame.index)
    if values.index.is_unique and frame.index.is_unique and frame.index.isin(values.index).all():
        return values.loc[frame.index]
    raise InputError(
        f"{name} and X have different indexes, so their rows cannot be matched. Give them one "
        f"index, or pass {name}.to_numpy() to match rows by position."
    )


def is_positions(index: pd.Index) -> bool:
    """Whether an index only counts from 0. pandas also stores names such as 2, 1, 0 as a range."""
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def is_name(values: object) -> bool:
    """Whether an argument names a column, as opposed to holding one."""
    return isinstance(values, str | int | np.integer) and not isinstance(values, bool)


def row_values(values: Any, frame: pd.DataFrame, name: str) -> pd.Series:
    """One value per row, from an array, a Series or the name of a column of ``frame``."""
    if is_name(values):
        return frame[find_column(values, frame.columns)]
    column = aligned(values, frame, name)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column.iloc[:, 0] if isinstance(column, pd.DataFrame) else column[:, 0]
    if column.ndim != 1:
        raise InputError(f"{name} must hold one value per row, but its shape is {column.shape}.")
    return column if isinstance(column, pd.Series) else pd.Series(column, frame.index, name=name)


def with_index(table: pd.DataFrame) -> pd.DataFrame:
    """A table with the named levels of its index as columns, which a file keeps."""
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    return table.reset_index(named) if named else table


def name_key(name: Hashable) -> str:
    """A name or a cell without the letter case, spacing and Unicode form that people vary."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).lower()


def find_column(name: Hashable, columns: Sequence[Any] | pd.Index) -> Any:
    """The column that ``name`` means, or an error that suggests the nearest."""
    if name in columns:
        return name
    matches = [column for column in columns if name_key(column) == name_key(name)]
    if len(matches) == 1:
        return matches[0]
    known = {name_key(column): column for column in columns}
    nearest = matches or [known[key] for key in difflib.get_close_matches(name_key(name), known)]
    if nearest:
        hint = f"Did you mean {' or '.join(repr(column) for column in nearest)}?"
    elif not len(columns):
        hint = "X has no named columns, so pass the values themselves."
    else:
        shown = ", ".join(repr(column) for column in list(columns)[:12])
        hint = f"The columns are {shown}{', ...' if len(columns) > 12 else '.'}"
    raise InputError(f"There is no column named {name!r}. {hint}")


def find_columns(names: Names, columns: pd.Index) -> list[Any]:
    """Columns by name, by a pattern such as ``p_*``, or from a list with commas."""
    found: list[Any] = []
    listed: Any = [names] if is_name(names) else () if names is None else names
    for name in listed:
        if name in columns:
            found.append(name)
            continue
        keys = [name_key(column) for column in columns]
        is_literal = not isinstance(name, str) or name_key(name) in keys
        for part in [name] if is_literal else name.split(","):
            fits = [not is_literal and fnmatchcase(key, name_key(part)) for key in keys]
            found += list(columns[fits]) or [find_column(part, columns)]
    return list(dict.fromkeys(found))


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"There are {columns:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Drop some, or reduce them with PCA."
        )


def check_share(value: float, name: str) -> None:
    """Refuse a level, confidence or error rate that is not strictly between 0 and 1."""
    if not 0 < value < 1:
        raise InputError(f"{name} must lie between 0 and 1 (0.9 means 90%), not {value!r}.")
