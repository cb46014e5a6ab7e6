"""A table's cells as the values that identify its rows.

Sheets that are out with labellers depend on this reading, so it never changes.
"""

import re
from contextlib import suppress
from datetime import date

import pandas as pd

from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.files.access import read_text, reading
from trueup.inputs.files.delimited import read_delimited
from trueup.inputs.files.tables import is_delimited
from trueup.inputs.files.workbooks import SPREADSHEETS
from trueup.pools.pool import Pool
from trueup.pools.sources import open_pool


def as_first_read(pool: Pool) -> Pool:
    """The values that identify a file's rows, whatever the spacing and notation of its cells."""
    if pool.origin is None:
        return pool
    table = pool.source
    if is_delimited(pool.origin) and _has_spacing(table):
        text = re.sub(r"\r\n?", "\n", read_text(pool.origin))
        with suppress(InputError), reading(pool.origin):
            trimmed = read_delimited(text, pool.origin, trimmed=True)
            is_same = trimmed.index.equals(table.index) and trimmed.columns.equals(table.columns)
            table = trimmed if is_same else table
    is_workbook = pool.origin.suffix.lower() in SPREADSHEETS
    columns = {name: _first_read_text(column, is_workbook) for name, column in table.items()}
    mark = cells.decimal_mark(
        pd.concat([each.head(200).astype("str") for each in columns.values()])
    )
    typed = {name: cells.typed(column, mark) for name, column in columns.items()}
    return open_pool(pd.DataFrame(typed), pool.runner)


def _has_spacing(table: pd.DataFrame) -> bool:
    text = table.select_dtypes("str")
    return any(column.str.contains(r"^ |\r").any() for _, column in text.items())


def _first_read_text(column: pd.Series, is_workbook: bool) -> pd.Series:
    if is_workbook:
        column = column.astype(object).map(_workbook_text, na_action="ignore").astype("str")
    if column.dtype != "str":
        return column
    if column.str.startswith("'").any():
        column = column.str.replace(r"^'([=+\-@\t\r])", r"\1", regex=True)
    is_error = is_workbook and column.str.fullmatch(f"{cells.SPREADSHEET_ERROR}|#N/A")
    return column.mask(column.str.isspace() | is_error)


def _workbook_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(pd.Timestamp(cell) if isinstance(cell, date) else cell)


def numbered_keys(pool: Pool) -> list[str]:
    """The keys of a Parquet folder that count by their value, so that 00501 is 501."""
    groups = pool.layout.dataset.groups if pool.layout else ()
    values = pd.DataFrame([group.keys for group in groups], dtype="str")
    return [name for name in values if values[name].dropna().str.fullmatch(r"-?0*\d{1,9}").all()]
