"""Reading CSV, TSV, Parquet and spreadsheet files as people save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from bs4.dammit import UnicodeDammit
from python_calamine import CalamineError

from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.features import check_width
from trueup.inputs.rows import is_dask, loaded

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
# The starts of a cell that make a spreadsheet run it as a formula.
FORMULA_START = r"[=+\-@\t\r]"

_PEEK = 200
_LOSES_DIGITS = r"[+-]?(?:0\d+|\d{16,})\s*"


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in PARQUET


def read_table(source: Any) -> pd.DataFrame:
    """A file, or a folder of Parquet files, as a DataFrame; a DataFrame is returned as it is.

    Numbers and true/false are parsed. Other cells, dates included, stay as they were written.
    Rows of text files and spreadsheets are numbered as a spreadsheet would show them.
    """
    if isinstance(source, pd.DataFrame) or is_dask(source):
        return loaded(source)
    path = Path(source)
    with reading(path):
        if is_parquet(path):
            return from_arrow(parquet_dataset(path).to_table())
        grid = _sheet_grid(path) if path.suffix.lower() in SPREADSHEETS else _text_grid(path)
    return _typed(_under_header(grid, path))


def parquet_dataset(path: Path) -> Any:
    import pyarrow.dataset

    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    if not dataset.count_rows():
        raise InputError(f"{path} holds no rows of Parquet data.")
    check_width(len(dataset.schema))
    return dataset


@contextmanager
def reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise InputError(f"There is no file at {path}.")
    try:
        yield
    except (pa.ArrowException, CalamineError, csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).strip()}") from error


def from_arrow(rows: Any) -> pd.DataFrame:
    # Without the nullable type, one gap would round a column of long IDs to floats.
    return rows.to_pandas(ignore_metadata=True, types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def _text_grid(path: Path) -> pd.DataFrame:
    """Every cell as text, from the header on."""
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text table. Save it as CSV (UTF-8), xlsx or Parquet.")
    lines = io.StringIO(text, newline=None)
    head = list(islice(lines, _PEEK))
    delimiter = max("\t;,|", key=lambda candidate: _regularity(_split(head, candidate)))
    rows = _split(head, delimiter)
    start = _header_position(rows, path)
    width = max(len(row) for row in rows[start:])
    check_width(width)
    lines.seek(0)
    grid = pd.read_csv(
        lines,
        sep=delimiter,
        names=range(width),
        index_col=False,
        skiprows=start,
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return grid.set_axis(grid.index + start + 1)


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _regularity(rows: list[list[str]]) -> int:
    """How many rows split into the same number of cells, more than one."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def _sheet_grid(path: Path) -> pd.DataFrame:
    book = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    tables = {name: grid for name, grid in book.items() if min(grid.shape) > 1} or book
    if len(tables) > 1:
        raise InputError(
            f"{path} has several sheets with tables ({', '.join(map(repr, tables))}). "
            "Save the one to use as a file of its own."
        )
    grid = next(iter(tables.values())).astype("str").fillna("")
    check_width(grid.shape[1])
    start = _header_position(grid.head(_PEEK).to_numpy().tolist(), path)
    return grid.set_axis(grid.index + 1).iloc[start:]


def _header_position(rows: list[list[str]], path: Path) -> int:
    """The first row about as full as the table's, which passes over titles and comments."""
    # Over an index that pandas or R wrote, the first name is missing.
    lacks_first = [len(row) > 1 and not row[0] and all(row[1:]) for row in rows]
    filled = np.array([sum(bool(cell.strip()) for cell in row) for row in rows]) + lacks_first
    if not filled.any():
        raise InputError(f"{path} is empty.")
    typical = np.median(filled[filled > 0])
    needed = max(min(typical, 2), min(typical - 1, 0.75 * typical))
    return int(np.argmax(filled >= needed))


def _under_header(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Name the columns, and drop rows and unnamed columns that are wholly empty."""
    for name in grid.columns[[column.str.startswith("'").any() for _, column in grid.items()]]:
        grid[name] = grid[name].str.replace(f"^'({FORMULA_START})", r"\1", regex=True)
    blank = grid.apply(lambda column: column.str.strip() == "").to_numpy()
    names = [" ".join(re.sub(r"^# ", "", name).split()) for name in grid.iloc[0]]
    used = ~blank.all(axis=0)
    named = np.flatnonzero(~blank[0])
    if (spill := ~blank[:, named[-1] + 1 :].all(axis=1)).any():
        raise InputError(
            f"Row {grid.index[spill][0]} of {path} has more cells than the header has names. Name "
            "every column, and put quotes around cells that contain the separator."
        )
    names = [name or f"Unnamed: {position}" for position, name in enumerate(names)]
    # Files that were joined end to end repeat their header.
    keep = ~blank.all(axis=1) & ~(grid == grid.iloc[0]).all(axis=1).to_numpy()
    table = grid.mask(blank).set_axis(names, axis=1).loc[keep, used].rename_axis("row")
    if table.empty:
        raise InputError(f"{path} has a header but no rows.")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise InputError(f"Two columns of {path} are named {twice!r}. Rename or drop one of them.")
    _refuse_total(table, path)
    return table


def _refuse_total(table: pd.DataFrame, path: Path) -> None:
    """A row of totals would pass for one very large case."""
    last = table.iloc[-1].dropna()
    is_total = re.fullmatch(r"(grand )?totals?:?|sum|mean|average", last.iloc[0].strip().lower())
    if is_total and (table[last.index[0]] == last.iloc[0]).sum() == 1:
        raise InputError(f"Row {last.name} of {path} starts with {last.iloc[0]!r}. Delete it.")


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    mark = cells.decimal_mark(pd.concat([column.head(_PEEK) for _, column in table.items()]))
    columns = {name: _typed_column(column, mark) for name, column in table.items()}
    return pd.DataFrame(columns, table.index)


def _typed_column(column: pd.Series, mark: str | None) -> Any:
    numbers, words = cells.read_numbers(column, mark)
    if len(words):
        text = cells.as_text(column)
        is_flag = text.dropna().isin(["true", "false"]).all()
        return (text == "true").astype("boolean").mask(text.isna()) if is_flag else column
    if column.str.fullmatch(_LOSES_DIGITS).any():
        return column
    known = numbers[~np.isnan(numbers)]
    if len(known) and (np.abs(known) < 2**53).all() and (known == np.round(known)).all():
        return pd.array(numbers, dtype="Int64")
    return numbers


def with_embeddings(frame: pd.DataFrame, embeddings: np.ndarray | None) -> pd.DataFrame:
    if embeddings is None:
        return frame
    names = [f"embedding[{position}]" for position in range(embeddings.shape[1])]
    return pd.concat([frame, pd.DataFrame(embeddings, frame.index, names, copy=False)], axis=1)
