"""Reading a column's cells as text, numbers or dates, however people wrote them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.rows import name_key

# What R, pandas, databases and spreadsheets write in an empty cell.
BLANKS = ("", "na", "n/a", "nan", "null", "<na>", "#n/a", "nat")
# These could name a category, so they are gaps only among numbers and dates.
_NO_NUMBER = (*BLANKS, "none", "missing", "-", "--", "–", "—", "?", ".", "n.a.")

# The ".0" of a whole number, and the full stop that a language model puts after its verdict.
_IDLE_ENDING = re.compile(r"^(-?\d+)\.0$|(?<=[^\W\d_]{2})\.$")
_PLAIN_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
# Numbers whose decimal mark D cannot be a thousands separator T: 1D5, 0D123, 1T234D5, 1T234T567.
_PROOF_OF_MARK = (
    r"[+-]?(?:(?:\d*D(?:\d{1,2}|\d{4,})|(?:0?|\d{4,})D\d+)(?:e[+-]?\d+)?"
    r"|\d{1,3}(?:T\d{3})+(?:D\d+|T\d{3}))"
)
_ONLY_COMMA = _PROOF_OF_MARK.replace("D", ",").replace("T", r"\.")
_ONLY_POINT = _PROOF_OF_MARK.replace("D", r"\.").replace("T", ",")
_EITHER_WITH_COMMA = r"[+-]?[1-9]\d{0,2},\d{3}"

_TIME_OF_DAY = r"(?:[ t,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}(?:-\d\d|[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME_OF_DAY})"
_YEAR_LAST = rf"(\d{{1,2}})[-/.](\d{{1,2}})[-/.](?:\d{{4}}|\d\d){_TIME_OF_DAY}"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTH_NAMED = rf"(?:\d{{1,2}}[ -]{_MONTH}|{_MONTH} \d{{1,2}},?)[ -]\d{{2,4}}{_TIME_OF_DAY}"
_ANY_DATE = re.compile("|".join([_YEAR_FIRST, _YEAR_LAST, _MONTH_NAMED]))


def is_text(column: pd.Series) -> bool:
    return not (types.is_numeric_dtype(column) or types.is_datetime64_any_dtype(column))


def as_text(column: pd.Series, blanks: Iterable[str] = BLANKS) -> pd.Series:
    """Cells as comparable text: lower case, single spaces, 1.0 as "1", blanks as missing."""
    codes, keys = distinct_text(column, blanks)
    text = pd.array(keys, dtype="str").take(codes, allow_fill=True)
    return pd.Series(text, column.index, name=column.name, copy=False)


def is_filled(column: pd.Series) -> Bools:
    return as_text(column).notna().to_numpy()


def distinct_text(column: pd.Series, blanks: Iterable[str] = BLANKS) -> tuple[Ints, list[Any]]:
    """`as_text` for each distinct cell (None if blank), and each row's entry (-1 if missing)."""
    codes, values = pd.factorize(column.array)
    empty = set(blanks)
    keys = (_IDLE_ENDING.sub(r"\1", name_key(value)) for value in values.tolist())
    return codes, [None if key in empty else key for key in keys]


def _number_text(column: pd.Series) -> pd.Series:
    text = column.astype("str").str.strip().str.lower()
    return text.mask(text.isin(_NO_NUMBER)).str.replace("−", "-")


def decimal_mark(column: pd.Series) -> str | None:
    """The decimal mark that most cells insist on, or None if they could have either."""
    text = _number_text(column)
    lead = text.str.fullmatch(_ONLY_COMMA).sum() - text.str.fullmatch(_ONLY_POINT).sum()
    return None if lead == 0 else "," if lead > 0 else "."


def read_numbers(column: pd.Series, mark: str | None = None) -> tuple[Floats, pd.Series]:
    """A text column's numbers (NaN where there is none), and the cells that are not numbers.

    ``mark`` is the decimal mark of the rest of the table, for cells like 1,234.
    """
    if mark != "," and column.dtype == "str":
        with suppress(ValueError):
            plain = column.astype("float64[pyarrow]")
            return plain.to_numpy(float, na_value=np.nan), column.iloc[:0]
    if column.dtype == "str" and not column.str.contains(r"^\W*(?:\d|inf)", case=False).any():
        return np.full(len(column), np.nan), column[as_text(column, _NO_NUMBER).notna().to_numpy()]
    text = _number_text(column)
    if mark == "," or not (text.str.fullmatch(_PLAIN_NUMBER) | text.isna()).all():
        mark = decimal_mark(column) or mark
        text = _plain_notation(text, mark)
    percent = text.str.endswith("%").to_numpy()
    text = text.str.rstrip("% ")
    valid = text.str.fullmatch(_PLAIN_NUMBER)
    numbers = text.where(valid).astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    return np.where(percent, numbers / 100, numbers), column[(text.notna() & ~valid).to_numpy()]


def _plain_notation(text: pd.Series, mark: str | None) -> pd.Series:
    """Drop currency signs and thousands separators, and make the decimal mark a point."""
    text = text.str.replace(r"^(-?)[$€£] ?| ?[$€£]$", r"\1", regex=True)
    separator = "[ '\xa0\u202f" + {",": ".", ".": ",", None: ""}[mark] + "]"
    grouped = text.str.fullmatch(
        rf"[+-]?[1-9]\d{{0,2}}(?:{separator}\d{{3}})+(?:{re.escape(mark or '.')}\d*)?"
    )
    text = text.mask(grouped, text.str.replace(separator, "", regex=True))
    return text.str.replace(",", ".") if mark == "," else text


def could_be_numbers(words: pd.Series) -> bool:
    """Whether unread cells are numbers at heart, such as 1,234 or 12.5 kg or <0.01."""
    pattern = rf"{_EITHER_WITH_COMMA}|[<>~]? ?[+-]?\d+[.,]\d+ ?[^\d\s.,]{{0,5}}"
    return bool(_number_text(words).str.fullmatch(pattern).mean() > 0.5)


def as_numbers(column: pd.Series, remedy: str = "Correct or empty that cell.") -> Floats:
    """A column that must hold finite numbers or gaps, as float64."""
    if types.is_complex_dtype(column):
        raise InputError(f"Complex data not supported: {column.name!r} holds complex numbers.")
    if types.is_numeric_dtype(column):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        numbers, words = read_numbers(column)
        if len(words) and _number_text(words).str.fullmatch(_EITHER_WITH_COMMA).all():
            raise InputError(
                f"{describe_cell(words)}, where the comma could mark decimals or thousands. "
                "Save the file with decimal points and no thousands separators."
            )
        if len(words):
            raise InputError(f"{describe_cell(words)}, which is not a number. {remedy}")
    if np.isinf(numbers).any():
        infinite = describe_cell(column[np.isinf(numbers)])
        raise InputError(f"{infinite}, which is infinite. Correct or empty that cell.")
    return numbers


def describe_cell(cells: pd.Series) -> str:
    """Where the first of these cells is and what it holds, to start an error message."""
    more = f" (and {len(cells) - 1:,} more like it)" if len(cells) > 1 else ""
    where = f"{cells.index.name or 'row'} {cells.index[0]}"
    return f"Column {cells.name!r}, {where}, holds {str(cells.iloc[0])!r}{more}"


def looks_like_dates(column: pd.Series) -> bool:
    if not is_text(column):
        return types.is_datetime64_any_dtype(column)
    keys = [key for key in distinct_text(column.dropna().head(200), _NO_NUMBER)[1] if key]
    return sum(bool(_ANY_DATE.fullmatch(key)) for key in keys) > 0.6 * len(keys)


def day_comes_first(column: pd.Series, fallback: bool | None = None) -> bool | None:
    """Whether 01/02/2024 is in February; None if no date in the column is written that way."""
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
    if max(first.max(), second.max()) > 12 or (first == second).all():
        return bool(first.max() > 12)
    if fallback is None:
        raise InputError(
            f"{describe_cell(text[first != second].head(1))}, which could be day first or month "
            "first. Write dates as 2024-01-31."
        )
    return fallback


def as_days(column: pd.Series, day_first: bool | None = None) -> Floats:
    """Dates as days since 1970 in UTC. ``day_first`` settles a column that does not say."""
    if types.is_numeric_dtype(column) and column.notna().any():
        raise InputError(
            f"{describe_cell(column.dropna())}, which is a number where a date is expected. "
            "Format the column as dates, such as 2024-01-31."
        )
    if not is_text(column):
        return _days_since_1970(column.array)
    codes, keys = distinct_text(column, _NO_NUMBER)
    text = np.array([key and key.upper() for key in [*keys, None]], dtype=object)
    days, filled = _days_since_1970(text, format="ISO8601", errors="coerce"), pd.notna(text)
    if (others := filled & np.isnan(days)).any():
        day_first = bool(day_comes_first(column, day_first))
        for layout in (*_timestamp_layouts(text[others][0], day_first), "mixed"):
            others &= np.isnan(days)
            days[others] = _days_since_1970(
                text[others], format=layout, dayfirst=day_first, errors="coerce"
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
