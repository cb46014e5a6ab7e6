"""Reading a column's cells as dates, however people wrote them."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inputs.cells import (
    NO_NUMBER,
    PEEK,
    as_numbers,
    as_text,
    describe_cell,
    distinct_text,
    is_text,
    read_numbers,
)

_TIME_OF_DAY = r"(?:[ t,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}(?:-\d\d|[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME_OF_DAY})"
_YEAR_LAST = rf"(\d{{1,2}})[-/.](\d{{1,2}})[-/.](?:\d{{4}}|\d\d){_TIME_OF_DAY}"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTH_NAMED = rf"(?:\d{{1,2}}[ -]{_MONTH}|{_MONTH} \d{{1,2}},?)[ -]\d{{2,4}}{_TIME_OF_DAY}"
_MAY_BE_DATE = re.compile(r"\d[-/ ]|\.\d+\.")
_ANY_DATE = re.compile("|".join([_YEAR_FIRST, _YEAR_LAST, _MONTH_NAMED]))
# A date that reads differently with the day first and with the month first, and a few that do not.
EITHER_ORDER = r"\s*(?:0?\d|1[0-2])[-/.](?:0?\d|1[0-2])[-/.]\d\d.*"

# Spreadsheets count days from 1899-12-30. These serial numbers are the years 1950 to 2100.
_SERIAL_OF_1970, _SERIALS = 25_569, (18_264, 73_051)
_COMPACT = (1900_01_01, 2100_12_31)
_DATE_NAME = re.compile(
    r"(?i:(.*[ _.-])?(date|datum|datetime|timestamp)([ _.-].*)?|day|.*_(at|on))|.*[a-z]Date"
)


def looks_like_dates(column: pd.Series) -> bool:
    if not is_text(column):
        return types.is_datetime64_any_dtype(column)
    first = column.dropna().head(PEEK)
    if not any(_MAY_BE_DATE.search(str(cell)) for cell in first.tolist()):
        return False
    keys = [key for key in distinct_text(first, NO_NUMBER)[1] if key]
    return sum(bool(_ANY_DATE.fullmatch(key)) for key in keys) > 0.6 * len(keys)


def are_numbered_dates(name: object, numbers: Floats) -> bool:
    """Whether a column named as a date holds a spreadsheet's serial numbers, or 20240131."""
    known = numbers[~np.isnan(numbers)]
    within = any(((low <= known) & (known <= high)).all() for low, high in (_SERIALS, _COMPACT))
    return len(known) > 0 and within and bool(_DATE_NAME.fullmatch(str(name).strip()))


def numbered_days(column: pd.Series, mark: str | None = None) -> Floats:
    """`as_days` for a column that may hold the numbers of `are_numbered_dates`."""
    if types.is_datetime64_any_dtype(column) or len(read_numbers(column, mark)[1]):
        return as_days(column)
    numbers = as_numbers(column, mark=mark)
    days, compact = numbers - _SERIAL_OF_1970, numbers >= _COMPACT[0]
    if compact.any():
        digits = pd.Series(numbers[compact], column.index[compact], name=column.name).astype(int)
        days[compact] = as_days(digits.astype("str"))
    return days


def day_comes_first(column: pd.Series, fitted: bool | None = None) -> bool | None:
    """Whether 01/02/2024 is in February; None if no date in the column is written that way.

    ``fitted`` is the order that a model has learnt, which other rows may not overrule.
    """
    if not is_text(column):
        return None
    if not any(map(re.compile(_YEAR_LAST).fullmatch, filter(None, distinct_text(column)[1]))):
        return None
    text = as_text(column.drop_duplicates())
    text = text[text.str.fullmatch(_YEAR_LAST)]
    first, second = text.str.extract(_YEAR_LAST).astype(int).to_numpy().T
    if first.max() > 12 and second.max() > 12:
        raise InputError(
            f"{describe_cell(text[first > 12].head(1))}, with the day first, but "
            f"{text[second > 12].iloc[0]!r} has the month first. Write dates as 2024-01-31."
        )
    shown = bool(first.max() > 12) if max(first.max(), second.max()) > 12 else None
    doubtful = text[(first != second) & (np.maximum(first, second) <= 12)].head(1)
    if len(doubtful) and shown == fitted is None:
        raise InputError(
            f"{describe_cell(doubtful)}, which could be day first or month first. "
            "Write dates as 2024-01-31."
        )
    if len(doubtful) and {shown, fitted} == {True, False}:
        raise InputError(
            f"{describe_cell(doubtful)}. The model was fitted on dates with the "
            f"{'day' if fitted else 'month'} first, but other rows here have it second. "
            "Write dates as 2024-01-31."
        )
    return fitted if shown is None else shown


def as_days(column: pd.Series, day_first: bool | None = None) -> Floats:
    """Dates as days since 1970 in UTC. ``day_first`` settles a column that does not say."""
    if types.is_numeric_dtype(column) and column.notna().any():
        raise InputError(
            f"{describe_cell(column.dropna())}, which is a number where a date is expected. "
            "Format the column as dates, such as 2024-01-31."
        )
    if not is_text(column):
        return _days_since_1970(column.array)
    codes, keys = distinct_text(column, NO_NUMBER)
    text = np.array([key and key.upper() for key in [*keys, None]], dtype=object)
    days, filled = _days_since_1970(text, format="ISO8601", errors="coerce"), pd.notna(text)
    if (others := filled & np.isnan(days)).any():
        day_first = bool(day_comes_first(column, day_first))
        year_first = np.array([bool(key) and key[:4].isdigit() for key in text])
        for layout in (*_timestamp_layouts(text[others][0], day_first), "mixed"):
            # After a year comes the month, whatever the other cells do.
            for rows, order in ((year_first, False), (~year_first, day_first)):
                rows = rows & others & np.isnan(days)
                days[rows] = _days_since_1970(
                    text[rows], format=layout, dayfirst=order, errors="coerce"
                )
    if (unread := (filled & np.isnan(days))[codes]).any():
        raise InputError(
            f"{describe_cell(column[unread])}, which is not a date. Correct or empty that cell."
        )
    return days[codes]


def _timestamp_layouts(example: str, day_first: bool) -> list[str]:
    """The layout of a cell like 31.01.2024 09:30, if it is one: "mixed" is ten times as slow."""
    found = re.fullmatch(r"\d\d?([-/.])\d\d?\1\d{4} \d\d?:\d\d(:\d\d)?", example)
    if found is None:
        return []
    date = found[1].join(["%d", "%m", "%Y"] if day_first else ["%m", "%d", "%Y"])
    return [f"{date} %H:%M{':%S' if found[2] else ''}"]


def _days_since_1970(dates: Any, **reading: Any) -> Floats:
    stamps = pd.to_datetime(dates, utc=True, **reading).tz_localize(None).to_numpy()
    return (stamps - np.datetime64(0, "s")) / np.timedelta64(1, "D")
