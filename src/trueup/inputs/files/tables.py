"""Any file as a table: its cells as written, or with numbers parsed."""

from collections.abc import Collection, Hashable
from os import PathLike
from pathlib import Path

import pandas as pd

from trueup.inputs import cells
from trueup.inputs.files.access import format_of, read_text, reading
from trueup.inputs.files.delimited import read_delimited
from trueup.inputs.files.json_rows import JSON, is_json, read_json
from trueup.inputs.files.parquet import is_parquet, open_dataset
from trueup.inputs.files.workbooks import SPREADSHEETS, read_workbook
from trueup.inputs.rows import as_frame

# What a number is written as when nothing but its value is meant.
_SHORTEST_FORM = r"-?(?:0|[1-9]\d{0,14})(?:\.\d*[1-9]|\.0)?(?:e[+-]\d\d+)?"
_EXACT_DIGITS = 15


def is_delimited(path: Path) -> bool:
    """Whether the file's format has no types, so that all of its cells are text."""
    return not is_parquet(path) and format_of(path) not in (*SPREADSHEETS, *JSON)


def read_cells(path: Path) -> pd.DataFrame:
    """A file, or a folder of Parquet files. Each cell keeps its type, or its text if it has none.

    Rows of text files and spreadsheets are numbered as a spreadsheet would show them.
    """
    with reading(path):
        if is_parquet(path):
            return open_dataset(path).whole()
        if format_of(path) in SPREADSHEETS:
            return read_workbook(path)
        text = read_text(path)
        return read_json(text, path) if is_json(text, path) else read_delimited(text, path)


def read_table(source: object) -> pd.DataFrame:
    """A file with its numbers and true/false parsed, or any library's table as a DataFrame."""
    if not isinstance(source, str | PathLike):
        return as_frame(source)
    table = read_cells(Path(source))
    return table if is_parquet(Path(source)) else typed_table(table)


def typed_table(table: pd.DataFrame) -> pd.DataFrame:
    """`cells.typed` for each column, with the decimal mark that the table shows."""
    mark = cells.table_mark(table)
    columns = {name: cells.typed(column, mark) for name, column in table.items()}
    return pd.DataFrame(columns, table.index, table.columns)


def with_values(table: pd.DataFrame, numbers: Collection[Hashable], path: Path) -> pd.DataFrame:
    """A file's cells for a format that has types.

    Text becomes numbers in the columns that a model reads as ``numbers``, and wherever a file
    without types loses nothing by it: 1.5 does, and 1.10 or +49 do not.
    """
    mark, is_untyped = cells.table_mark(table), is_delimited(path)
    table = table.copy(deep=False)
    for name in table.select_dtypes("str"):
        if name in numbers:
            table[name] = cells.typed(table[name], mark)
        elif is_untyped and _is_only_values(table[name].dropna()):
            table[name] = cells.typed(table[name], None)
    return table


def _is_only_values(text: pd.Series) -> bool:
    if text.isin(["True", "False"]).all():
        return True
    if not (
        text.head(10).str.fullmatch(_SHORTEST_FORM).all()
        and text.str.fullmatch(_SHORTEST_FORM).all()
    ):
        return False
    return all(
        repr(float(cell)) == cell for cell in text[text.str.len() > _EXACT_DIGITS + 1].tolist()
    )
