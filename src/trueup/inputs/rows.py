"""Lining up the arguments of one call row by row, and finding columns by name."""

import difflib
import unicodedata
from collections.abc import Hashable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from trueup.arrays import Bools
from trueup.errors import InputError

type Names = str | Sequence[str] | None


def is_dask(values: Any) -> bool:
    return hasattr(type(values), "__dask_graph__")


def loaded(values: Any) -> Any:
    """A Dask collection's rows in memory; anything else as it is."""
    return values.compute() if is_dask(values) else values


def as_frame(X: Any, *companions: Any) -> pd.DataFrame:
    """View ``X`` as a DataFrame without copying it.

    An array gets the column names 0, 1, ... ``None`` means no covariates. Either takes the
    index of the first pandas object among ``companions`` (such as y and f0), so that `aligned`
    matches those to one another.
    """
    X = loaded(X)
    if isinstance(X, pd.DataFrame):
        if X.columns.has_duplicates:
            twice = X.columns[X.columns.duplicated()][0]
            raise InputError(f"Two columns are named {twice!r}. Rename or drop one of them.")
        return X
    if issparse(X):
        raise InputError("X is a sparse matrix, which is not supported. Pass X.toarray().")
    given = [loaded(c) for c in companions if c is not None and not isinstance(c, str)]
    if X is None:
        if not given or np.ndim(given[0]) == 0:
            raise InputError("X is None and nothing else says how many rows there are. Pass f0=.")
        X = np.empty((len(given[0]), 0))
    elif hasattr(X, "to_pandas"):
        return as_frame(X.to_pandas(), *companions)
    else:
        X = _as_matrix(X)
    indexes = (c.index for c in given if isinstance(c, pd.Series | pd.DataFrame))
    index = next((index for index in indexes if len(index) == len(X)), None)
    return pd.DataFrame(X, index=index, copy=False)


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
        values = pd.DataFrame(values).squeeze(axis=1).to_numpy() if is_list and values else values
        values = np.asarray(values)
        if values.ndim == 0:
            raise InputError(f"{name} must hold one value per row, not {values.item()!r}.")
    if len(values) != len(frame):
        raise InputError(f"{name} has {len(values):,} rows but X has {len(frame):,}.")
    if isinstance(values, np.ndarray) or values.index.equals(frame.index):
        return values
    if values.index.is_unique and frame.index.is_unique and frame.index.isin(values.index).all():
        return values.loc[frame.index]
    raise InputError(
        f"{name} and X have different indexes, so their rows cannot be matched. Give them one "
        f"index, or pass {name}.to_numpy() to match rows by position."
    )


def row_values(values: Any, frame: pd.DataFrame, name: str) -> pd.Series:
    """One value per row, from an array, a Series or the name of a column of ``frame``."""
    if isinstance(values, str):
        return frame[find_column(values, frame.columns)]
    column = aligned(values, frame, name)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column.iloc[:, 0] if isinstance(column, pd.DataFrame) else column[:, 0]
    if column.ndim != 1:
        raise InputError(f"{name} must hold one value per row, but its shape is {column.shape}.")
    return column if isinstance(column, pd.Series) else pd.Series(column, frame.index, name=name)


def row_flags(values: Any, frame: pd.DataFrame, name: str) -> Bools:
    """True or false for each row; ``None`` is false throughout."""
    if values is None:
        return np.zeros(len(frame), dtype=bool)
    flags = row_values(values, frame, name)
    if not flags.dropna().isin([True, False, 0, 1]).all():
        raise InputError(f"{name} must be true or false for each row.")
    return flags.astype("boolean").to_numpy(dtype=bool, na_value=False)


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
    found = []
    for name in [names] if isinstance(names, str) else () if names is None else names:
        keys = [name_key(column) for column in columns]
        is_literal = not isinstance(name, str) or name_key(name) in keys
        for part in [name] if is_literal else name.split(","):
            fits = [not is_literal and fnmatchcase(key, name_key(part)) for key in keys]
            found += list(columns[fits]) or [find_column(part, columns)]
    return list(dict.fromkeys(found))


def check_share(value: float, name: str) -> None:
    """Refuse a level, confidence or error rate that is not strictly between 0 and 1."""
    if not 0 < value < 1:
        raise InputError(f"{name} must lie between 0 and 1 (0.9 means 90%), not {value!r}.")
