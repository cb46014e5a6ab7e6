"""Spreadsheets: the one sheet with a table, whose cells keep their types."""

from pathlib import Path

import pandas as pd
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

from trueup.errors import InputError
from trueup.inputs.cells import PEEK
from trueup.inputs.files.grids import header_position, native_column, under_header
from trueup.inputs.rows import check_width

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


def worksheets(path: Path) -> dict[str, list[list[object]]]:
    """The rows of each sheet that has any, from its cell A1 on. None is an empty cell."""
    with CalamineWorkbook.from_path(path) as book:
        names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        return {
            name: [list(map(_cell, row)) for row in sheet.to_python(False, preserve_errors=True)]
            for name, sheet in sheets.items()
            if sheet.start is not None
        }


def read_workbook(path: Path) -> pd.DataFrame:
    book = worksheets(path)
    tables = {name: rows for name, rows in book.items() if min(len(rows), len(rows[0])) > 1} or book
    if len(tables) > 1:
        raise InputError(
            f"{path} has several sheets with tables ({', '.join(map(repr, tables))}). "
            "Save the one to use as a file of its own."
        )
    rows = next(iter(tables.values()), [])
    grid = pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object)
    check_width(grid.shape[1])
    text = grid.astype("str").fillna("")
    start = header_position(text.head(PEEK).to_numpy().tolist(), path)
    table = under_header(text.iloc[start:], path)
    used = text.columns[text.iloc[start:].apply(lambda cells: (cells.str.strip() != "").any())]
    native = grid.loc[table.index, used].set_axis(table.columns, axis=1)
    return pd.DataFrame(
        {name: native_column(column.tolist(), table.index) for name, column in native.items()}
    )


def _cell(value: object) -> object:
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, CellError):
        return str(value)
    return None if value == "" else value
