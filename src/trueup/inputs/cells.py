"""Reading a column's cells as text or numbers, however people wrote them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.rows import name_key, row_values

# What R, pandas, databases and spreadsheets write in an empty cell.
BLANKS = ("", "na", "n/a", "nan", "null", "<na>", "#n/a", "nat")
# These could name a category, so they are gaps only among numbers and dates.
NO_NUMBER = (*BLANKS, "none", "missing", "-", "--", "–", "—", "?", ".", "n.a.")

SPREADSHEET_ERROR = r"(?i)#(?:div/0!|value!|ref!|name\?|num!|null!|spill!|calc!|error!)"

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
# A number whose value depends on the decimal mark.
EITHER_MARK = r"\W*[1-9]\d{0,2}[.,]\d{3}\W*"
_LOSES_DIGITS = r"[+-]?(?:0\d+|\d{16,})\s*"
# The first rows of a table show its notation.
PEEK = 200


def is_text(column: pd.Series) -> bool:
    return not (types.is_numeric_dtype(column) or column.dtype.kind in "mM")


def as_text(column: pd.Series, blanks: Iterable[str] = BLANKS) -> pd.Series:
    """Cells as comparable text: lower case, single spaces, 1.0 as "1", blanks as missing."""
    codes, keys = distinct_text(column, blanks)
    text = pd.array(keys, dtype="str").take(codes, allow_fill=True)
    return pd.Series(text, column.index, name=column.name, copy=False)


def is_filled(column: pd.Series) -> Bools:
    return as_text(column).notna().to_numpy()


def distinct_text(column: pd.Series, blanks: Iterable[str] = BLANKS) -> tuple[Ints, list[Any]]:
    """`as_text` for each distinct cell (None if blank), and each row's entry (-1 if missing)."""
    try:
        codes, values = pd.factorize(column.array)
    except TypeError, NotImplementedError:
        refuse_nested(column)
        raise
    empty = set(blanks)
    keys = (_IDLE_ENDING.sub(r"\1", name_key(value)) for value in values.tolist())
    return codes, [None if key in empty else key for key in keys]


def refuse_nested(column: pd.Series) -> None:
    if column.dtype == object or isinstance(column.dtype, pd.ArrowDtype):
        nested = column[[not types.is_scalar(cell) for cell in column]]
        if len(nested):
            raise InputError(f"{describe_cell(nested)}, where one value is expected. Keep one.")


def _number_text(column: pd.Series) -> pd.Series:
    text = column.astype("str").str.strip().str.lower()
    return text.mask(text.isin(NO_NUMBER)).str.replace("−", "-")


def decimal_mark(column: pd.Series) -> str | None:
    """The decimal mark that most cells insist on, or None if they could have either."""
    text = _number_text(column)
    lead = text.str.fullmatch(_ONLY_COMMA).sum() - text.str.fullmatch(_ONLY_POINT).sum()
    return None if lead == 0 else "," if lead > 0 else "."


def table_mark(table: pd.DataFrame) -> str | None:
    """`decimal_mark` over the first rows of the text columns that mostly hold numbers."""
    top = table.head(PEEK).iloc[:, [dtype.kind in "OU" for dtype in table.dtypes]]
    found = {at: c for at, c in enumerate(top.to_numpy(object).ravel("F")) if isinstance(c, str)}
    if not any("," in cell for cell in found.values()):
        return "." if any(map(re.compile(_ONLY_POINT).fullmatch, found.values())) else None
    written = pd.Series(found, dtype="str")
    text = _number_text(written).dropna()
    is_number = text.str.fullmatch(r"\W*[\d.,' ]*\d(?:e[+-]?\d+)?\W*")
    return decimal_mark(text[is_number.groupby(text.index // len(top)).transform("mean") > 0.5])


def read_numbers(column: pd.Series, mark: str | None = None) -> tuple[Floats, pd.Series]:
    """A text column's numbers (NaN where there is none), and the cells that are not numbers.

    ``mark`` is the decimal mark of the rest of the table, for cells like 1,234.
    """
    if column.dtype == object:
        # A cell that is a number already, as in a workbook, has no decimal mark to misread.
        is_number = np.array([isinstance(c, Real) and not types.is_bool(c) for c in column], bool)
        numbers = np.empty(len(column))
        numbers[is_number] = column[is_number].to_numpy(float)
        numbers[~is_number], words = read_numbers(column[~is_number].astype("str"), mark)
        return numbers, words
    if column.dtype.kind in "fiu":
        return column.to_numpy(float, na_value=np.nan), column.iloc[:0]
    if mark != "," and column.dtype == "str":
        with suppress(ValueError):
            plain = pa.array(column.array).cast(pa.float64())
            return np.array(plain), column.iloc[:0]
    if column.dtype == "str" and not column.str.contains(r"^\W*(?:\d|inf)", case=False).any():
        return np.full(len(column), np.nan), column[as_text(column, NO_NUMBER).notna().to_numpy()]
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


def as_flags(column: pd.Series) -> pd.Series | None:
    """A column of true and false as booleans; None for any other column."""
    for part in (column.dropna().head(10), column):
        text = as_text(part.astype("str"))
        if not text.dropna().isin(["true", "false"]).all():
            return None
    return (text == "true").astype("boolean").mask(text.isna())


def typed(column: pd.Series, mark: str | None) -> pd.Series:
    """Text as numbers or booleans, if every cell is one and no leading zero or digit is lost."""
    if not is_text(column):
        return column
    numbers, words = read_numbers(column, mark)
    if len(words):
        return column if (flags := as_flags(column)) is None else flags
    gaps, is_whole = np.isnan(numbers), numbers == np.round(numbers)
    digits = pa.array(column.astype("str").array).filter(is_whole)
    if pc.any(pc.match_substring_regex(digits, f"^{_LOSES_DIGITS}$")).as_py():
        return column
    if is_whole.any() and (gaps | (is_whole & (np.abs(numbers) < 2**53))).all():
        integers = pd.arrays.IntegerArray(np.where(gaps, 0, numbers).astype(np.int64), gaps)
        return pd.Series(integers, column.index, name=column.name)
    return pd.Series(numbers, column.index, name=column.name, copy=False)


def as_numbers(
    column: pd.Series, remedy: str = "Correct or empty that cell.", mark: str | None = None
) -> Floats:
    """A column that must hold finite numbers or gaps, as float64."""
    if types.is_complex_dtype(column):
        raise InputError(f"Complex data not supported: {column.name!r} holds complex numbers.")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if types.is_numeric_dtype(column):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        numbers, words = read_numbers(column, mark)
        if len(words) and (flags := as_flags(column)) is not None:
            return flags.to_numpy(float, na_value=np.nan)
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


def row_flags(values: Any, frame: pd.DataFrame, name: str) -> Bools:
    """True or false for each row, from `row_values`; ``None`` is false throughout."""
    if values is None:
        return np.zeros(len(frame), dtype=bool)
    flags = typed(row_values(values, frame, name), None)
    if (others := flags.notna() & ~flags.isin([True, False, 0, 1])).any():
        raise InputError(
            f"{name} must be true or false for each row. {describe_cell(flags[others])}."
        )
    return flags.astype("boolean").to_numpy(dtype=bool, na_value=False)


def describe_cell(cells: pd.Series) -> str:
    """Where the first of these cells is and what it holds, to start an error message."""
    more = f" (and {len(cells) - 1:,} more like it)" if len(cells) > 1 else ""
    where = f"{cells.index.name or 'row'} {cells.index[0]}"
    return f"Column {cells.name!r}, {where}, holds {str(cells.iloc[0])!r}{more}"
