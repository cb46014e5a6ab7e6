"""Which labels are independent of one another: copies, groups and blocks of time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.rows import find_column, row_values


@dataclass(frozen=True)
class Units:
    """The labelled rows with each copy counted once, and how they depend on one another.

    Attributes
    ----------
    rows : (n,) int
        Positions in the table of the distinct labelled rows.
    copy_of : (labelled rows,) int
        For each labelled row in table order, its entry in `rows`.
    groups, times : (n,) or None
        The group number and the time of each distinct row, where given. A gap in time is NaN.
    """

    rows: Ints
    copy_of: Ints
    groups: Ints | None
    times: Floats | None

    def partitions(self, residuals: Floats | None = None) -> list[Ints]:
        """Unit numbers 0..G-1 for each distinct row, one array per kind of dependence.

        Groups and time usually cross (stations by days), so they give one partition each and
        evidence has to hold under both. The one with fewer units comes first.
        """
        found = [] if self.groups is None else [self.groups]
        if self.times is not None:
            found.append(time_blocks(self.times, residuals))
        return sorted(found, key=np.max) or [np.arange(len(self.rows))]


def find_units(
    frame: pd.DataFrame, labelled: Bools, y: Any, f0: Any, groups: Any = None, time: Any = None
) -> Units:
    """Find the units among the ``labelled`` rows. ``y`` and ``f0`` are arrays over all rows."""
    positions = np.flatnonzero(labelled)
    group = None if groups is None else group_numbers(groups, frame)[positions]
    times = None if time is None else time_values(time, frame)[positions]
    known = [frame.iloc[positions], np.asarray(f0)[positions], group, times]
    original = _originals([part for part in known if part is not None], np.asarray(y)[positions])
    distinct, copy_of = np.unique(original, return_inverse=True)
    return Units(
        positions[distinct],
        copy_of,
        None if group is None else pd.factorize(group[distinct])[0],
        None if times is None else times[distinct],
    )


def structure_columns(frame: pd.DataFrame, **arguments: Any) -> dict[Any, str]:
    """The columns that arguments such as ``chosen="flag"`` name, with the argument's name."""
    named = {key: name for key, name in arguments.items() if isinstance(name, str)}
    return {find_column(name, frame.columns): f"it is {key}=" for key, name in named.items()}


def group_numbers(groups: Any, frame: pd.DataFrame) -> Ints:
    """A number for each row's group. Rows without a group share one."""
    return pd.factorize(cells.as_text(row_values(groups, frame, "groups")).fillna(""))[0]


def time_values(time: Any, frame: pd.DataFrame) -> Floats:
    """Each row's time as a number (days, for dates), NaN for gaps."""
    column = row_values(time, frame, "time")
    is_date = cells.looks_like_dates(column)
    values = cells.as_days(column) if is_date else cells.as_numbers(column, "Use dates or numbers.")
    if np.isnan(values).all():
        raise InputError(f"The time column {column.name!r} is empty.")
    return values


def time_blocks(times: Floats, residuals: Floats | None = None) -> Ints:
    """Consecutive blocks of time, long enough for errors in different blocks to be independent.

    Rows at one time always share a block. Given ``residuals``, a block spans five times the
    integrated autocorrelation beyond independence; without them, the square root of the number
    of times, halved.
    """
    step = np.unique(times, return_inverse=True)[1]
    steps = step.max() + 1
    if residuals is None:
        length = np.sqrt(steps) / 2
    else:
        ranks = pd.Series(residuals).rank().groupby(step).mean().to_numpy()
        length = 1 + 5 * (_autocorrelation_time(ranks) - 1)
    # A trend looks like endless autocorrelation, and must still leave blocks to compare.
    fewest = max(6, round(2 * steps ** (1 / 3)))
    blocks = min(steps, max(fewest, round(steps / max(length, 1))))
    return step * blocks // steps


def _autocorrelation_time(series: Floats) -> float:
    """1 + twice the sum of the autocorrelations, up to the first that is within noise of zero."""
    centred = series - series.mean()
    total, power = 1.0, float(centred @ centred)
    for lag in range(1, min(len(series) // 4, 2000)):
        covariance = float(centred[lag:] @ centred[:-lag])
        if covariance <= power / np.sqrt(len(series)):
            break
        total += 2 * covariance / power
    return total


def _originals(known: list[Any], y: np.ndarray) -> Ints:
    """For each row, the first row that it is a copy of; itself if ties could be chance."""
    rows = np.arange(len(y))
    inputs = np.column_stack([_row_hashes(part) for part in known])
    inputs = _row_hashes(inputs)
    _, first, same = np.unique(
        _row_hashes(np.column_stack([inputs, _row_hashes(y)])),
        return_index=True,
        return_inverse=True,
    )
    if len(first) == len(y):
        return rows
    covariates, f0, labels = (
        pd.DataFrame(part).select_dtypes("number").to_numpy(float, na_value=np.nan)
        for part in (known[0], known[1], y)
    )
    certain = any(map(_is_continuous, np.column_stack([covariates, labels])[first].T))
    # Chance ties also leave rows that agree on everything but the label, or they recur many
    # times over, as a few categories with one f0 each do. Copies do neither.
    told_apart = len(np.unique(inputs[first])) >= 0.9 * len(first)
    if not (certain or (told_apart and len(first) >= max(12, len(y) / 5))):
        return rows
    numbers = np.column_stack([covariates, f0, labels])
    # Dry days and the like: a continuous column can still have many exact zeros.
    all_zero = ~np.nan_to_num(numbers).any(axis=1)
    return np.where(all_zero, rows, first[same])


def _is_continuous(values: Floats) -> bool:
    """All different, and with more digits than ratings, counts or their means have."""
    different = len(np.unique(values)) >= max(2, 0.9 * len(values))
    return different and bool(np.mean(np.abs(values * 360 - np.round(values * 360)) > 0.02) > 0.6)


def _row_hashes(values: Any) -> np.ndarray:
    table = pd.DataFrame(values)
    # One random projection stands in for the many columns of an embedding.
    floats = table.select_dtypes("floating").to_numpy(float, na_value=np.nan)
    bits = np.ascontiguousarray(floats + 0.0).view(np.uint64)
    odd = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
    hashes = (pd.util.hash_array(bits.ravel()).reshape(bits.shape) * odd).sum(axis=1)
    others = table.select_dtypes(exclude="floating")
    if others.shape[1] == 0:
        return hashes
    for name in others.columns[others.dtypes.map(pd.api.types.is_object_dtype)]:
        others[name] = [repr(np.asarray(cell).tolist()) for cell in others[name]]
    return hashes + pd.util.hash_pandas_object(others, index=False).to_numpy()
