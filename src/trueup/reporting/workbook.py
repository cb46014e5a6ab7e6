"""Writing a table as an xlsx file, in which text stays text and numbers keep every digit."""

import math
from collections.abc import Callable
from datetime import date, datetime
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import pandas as pd
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from trueup.errors import InputError

_LONGEST_TEXT = 32_767
# A spreadsheet keeps 15 digits of a number.
_LARGEST_WHOLE = 10**15


class _Exact(float):
    """XlsxWriter formats numbers to 16 digits, one short of what a float needs."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


def write_workbook(table: pd.DataFrame, path: Path, as_text: Callable[[object], str]) -> None:
    book = Workbook(path)
    sheet = book.add_worksheet()
    day, moment = (
        book.add_format({"num_format": f"yyyy-mm-dd{time}"}) for time in ("", " hh:mm:ss")
    )
    for at, (name, column) in enumerate(table.items()):
        sheet.write_string(0, at, name)
        values = column.astype("str") if column.dtype.kind in "mM" else column.astype(object)
        for row in np.flatnonzero(column.notna()).tolist():
            value = values.array[row]
            if isinstance(value, bool | np.bool_):
                sheet.write_boolean(row + 1, at, bool(value))
            elif _is_kept_as_number(value):
                sheet.write_number(row + 1, at, _Exact(value))
            elif (
                isinstance(value, date) and value.year > 1900 and not getattr(value, "tzinfo", None)
            ):
                sheet.write_datetime(
                    row + 1, at, value, moment if isinstance(value, datetime) else day
                )
            elif len(text := as_text(value)) <= _LONGEST_TEXT:
                sheet.write_string(row + 1, at, text)
            else:
                raise InputError(
                    f"Column {name!r}, row {column.index[row]}, holds {len(text):,} characters, "
                    f"and an xlsx cell at most {_LONGEST_TEXT:,}. Write .csv or .parquet."
                )
    try:
        book.close()
    except FileCreateError as error:
        raise OSError(str(error)) from error


def _is_kept_as_number(value: object) -> bool:
    if isinstance(value, Integral):
        return abs(int(value)) < _LARGEST_WHOLE
    return isinstance(value, Real) and math.isfinite(value)
