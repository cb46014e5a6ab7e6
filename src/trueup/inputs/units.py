"""Which rows depend on one another: groups, given or found, and blocks of time."""

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs import cells, dates
from trueup.inputs.roles import AN_ID, ID_OR_TEXT, is_named_as_id
from trueup.inputs.schema import CATEGORY, NUMBER, Schema

# With fewer values, a column such as model_id is a category: every value is there to be seen.
_FEWEST_GROUPS = 20
_RANDOM_SAMPLES = 20


def group_numbers(column: pd.Series) -> Ints:
    """A number for each row's group. Rows without a group share one."""
    entries, keys = cells.distinct_text(column)
    of_entry = pd.factorize(np.array([key or "" for key in [*keys, None]], dtype=object))[0]
    return pd.factorize(of_entry[entries])[0]


def time_values(column: pd.Series, mark: str | None) -> Floats:
    """Each row's time as a number (days, for dates), NaN for gaps."""
    if dates.looks_like_dates(column):
        values = dates.as_days(column)
    else:
        values = cells.as_numbers(column, "Use dates or numbers.", mark)
    if np.isnan(values).all():
        raise InputError(f"The time column {column.name!r} is empty.")
    return values


def grouping_column(
    frame: pd.DataFrame,
    schema: Schema,
    drawn: Bools,
    counted: Bools,
    declared: Collection[Hashable],
) -> Hashable | None:
    """The column that plainly names groups, if there is one.

    That is an ID with many values that repeat, or a column whose values were labelled together.
    Only the ``counted`` rows show either. Among several, one that the labels
    were ``drawn`` by comes first, and then the one with fewest groups, which is the most cautious.
    """
    found = []
    for column in schema.columns:
        is_id = is_named_as_id(column.name)
        if (
            "id" in column.purposes
            and cells.as_text(frame[column.name]).dropna().duplicated().any()
        ):
            return column.name  # the caller has said that it names rows
        names_things = column.role == CATEGORY or column.note in (AN_ID, ID_OR_TEXT)
        if column.name in declared or not (names_things or column.role == NUMBER):
            continue
        if not names_things:
            groups = _whole_number_groups(frame[column.name], drawn)
        elif column.role or frame[column.name][drawn & counted].dropna().duplicated().any():
            groups = pd.factorize(cells.as_text(frame[column.name]))[0]
        else:
            continue
        if groups is None:
            continue
        rows = counted & (groups >= 0)
        sizes = np.bincount(groups[rows])
        if (count := np.count_nonzero(sizes)) >= _FEWEST_GROUPS:
            together = _drawn_together(groups[rows], drawn[rows])
            if together or (is_id and sizes[sizes > 1].sum() > rows.sum() / 2):
                found.append((not together, count, column.name))
    return min(found, key=lambda each: each[:2])[2] if found else None


def _whole_number_groups(column: pd.Series, drawn: Bools) -> Ints | None:
    """Whole numbers that are labelled entirely or not at all, and not up to a year or a size."""
    if drawn.all() or (cells.read_numbers(column.head(100))[0] % 1 != 0).any():
        return None
    groups = pd.factorize(cells.read_numbers(column)[0], sort=True)[0]
    has_labels = np.bincount(groups[drawn & (groups >= 0)], minlength=groups.max() + 1) > 0
    is_scattered = np.count_nonzero(np.diff(has_labels)) > 4
    return groups if is_scattered and drawn[has_labels[groups]].mean() > 0.9 else None


def _drawn_together(groups: Ints, drawn: Bools) -> bool:
    """Whether the drawn rows come from far fewer groups than rows drawn one by one would."""
    rng, count = np.random.default_rng(0), int(drawn.sum())
    samples = (rng.choice(groups, count, replace=False) for _ in range(_RANDOM_SAMPLES))
    usual = np.array([len(pd.unique(sample)) for sample in samples])
    seen = len(pd.unique(groups[drawn]))
    return bool(seen < min(0.75 * usual.mean(), usual.mean() - 5 * max(usual.std(), 1)))


def time_blocks(times: Floats, residuals: Floats | None = None) -> Ints:
    """Consecutive blocks of time, long enough for errors in different blocks to be independent.

    Rows at one time always share a block. Given ``residuals``, a block spans five times the
    integrated autocorrelation beyond independence; without them, the square root of the number
    of times, halved.
    """
    step = np.unique(times, return_inverse=True)[1]
    steps = step.max() + 1
    if residuals is None:
        length = float(np.sqrt(steps)) / 2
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
