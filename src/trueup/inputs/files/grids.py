"""From a grid of cells, with titles, gaps and notes around it, to a table with a header."""

import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.cells import PEEK

_NUMBER = re.compile(r"\W*\d[\d.,' ]*(?:[eE][+-]?\d+)?\W*")
_TOTAL = r"(grand )?totals?:?|sum|mean|average"
# The line under the header of a Markdown table.
_RULE = r"\s*:?-{2,}:?\s*"


def header_position(rows: Sequence[Sequence[str]], path: Path) -> int:
    """The first row about as full as the table's, which passes over titles and comments."""
    # Over an index that pandas or R wrote, the first name is missing.
    lacks_first = [len(row) > 1 and not row[0] and all(row[1:]) for row in rows]
    written = np.array([sum(bool(cell.strip()) for cell in row) for row in rows], dtype=int)
    if not written.any():
        raise InputError(f"{path} is empty.")
    filled = (written + lacks_first) * (written > 0)
    typical = np.median(filled[filled > 0])
    needed = max(min(typical, 2), min(typical - 1, 0.75 * typical))
    return int(np.argmax(filled >= needed))


def under_header(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Name a grid of text by its first row, and drop empty rows and empty unnamed columns."""
    columns = [pa.array(column.array).fill_null("") for _, column in grid.items()]
    blank = np.column_stack([pc.equal(pc.utf8_trim_whitespace(each), "") for each in columns])
    header = [each[0].as_py() for each in columns]
    if blank[0].all():
        raise InputError(f"{path} has no header. Put the columns' names in its first row.")
    if (spill := ~blank[:, np.flatnonzero(~blank[0])[-1] + 1 :].all(axis=1)).any():
        raise InputError(
            f"Row {grid.index[spill][0]} of {path} has more cells than the header has names. Name "
            "every column, and put quotes around cells that contain the separator."
        )
    names = [" ".join(re.sub(r"^# ", "", name).split()) for name in header]
    names = [name or f"Unnamed: {position}" for position, name in enumerate(names)]
    keep, used = ~blank.all(axis=1), ~blank.all(axis=0)
    # Files that were joined end to end repeat their header, perhaps after a byte-order mark.
    repeats = np.arange(len(grid))
    for name, column in zip(header, columns, strict=True):
        repeats = repeats[np.array(pc.equal(pc.utf8_ltrim(column.take(repeats), "\ufeff"), name))]
    keep[[0, *repeats]] = False
    if len(grid) > 1 and all(
        re.fullmatch(_RULE, each[1].as_py()) for each in compress(columns, used)
    ):
        keep[1] = False
    kept = [each.filter(keep) for each in compress(columns, used)]
    filled = pa.table(
        [pc.if_else(pc.equal(each, ""), None, each) for each in kept], [*compress(names, used)]
    )
    table = filled.to_pandas().set_axis(grid.index[keep].rename("row"))
    if table.empty:
        raise InputError(f"{path} has a header but no rows.")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise InputError(f"Two columns of {path} are named {twice!r}. Rename or drop one of them.")
    _refuse_total(table, path)
    _refuse_units(table, path)
    _refuse_note(table, blank[keep][:, used], path)
    return table


def native_column(values: Sequence[object], index: pd.Index) -> pd.Series:
    """Cells that have types of their own, with None for gaps. Mixed ones stay as they are."""
    # No number type holds so many digits.
    values = [str(each) if type(each) is int and abs(each) >= 2**63 else each for each in values]
    column = pd.Series(values, index, dtype=object)
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str} or kinds in ({bool}, {int}):
        return column.astype("boolean" if bool in kinds else "Int64" if int in kinds else "str")
    largest = max((abs(each) for each in values if type(each) is int), default=0)
    return column.astype(float) if kinds <= {int, float} and largest < 2**53 else column


def _refuse_total(table: pd.DataFrame, path: Path) -> None:
    """A row of totals would pass for one very large case."""
    last = table.iloc[-1].dropna()
    is_total = re.fullmatch(_TOTAL, last.iloc[0].strip().lower())
    if is_total and (table[last.index[0]] == last.iloc[0]).sum() == 1:
        raise InputError(f"Row {last.name} of {path} starts with {last.iloc[0]!r}. Delete it.")


def _refuse_units(table: pd.DataFrame, path: Path) -> None:
    """Words or dashes over every column of numbers are their units, or a second header."""
    first = {name: cell.strip() for name, cell in table.iloc[0].dropna().items()}
    if len(table) < 3 or any(_NUMBER.fullmatch(cell) for cell in first.values()):
        return
    # A dash means "no unit", unless the row has something to say in another column.
    gaps = cells.BLANKS if {*first.values()} <= {*"-–—", ""} else cells.NO_NUMBER
    for name, cell in first.items():
        numbers, words = cells.read_numbers(table[name].iloc[1:PEEK])
        is_word = cell.lower() not in gaps and not re.match(r"\W*\d", cell)
        if is_word and not len(words) and np.isfinite(numbers).sum() >= 2:
            raise InputError(
                f"Row {table.index[0]} of {path} holds {cell!r} above the numbers of {name!r}, and "
                "no number. If it gives units or a second header, delete it."
            )


def _refuse_note(table: pd.DataFrame, blank: np.ndarray, path: Path) -> None:
    """A lone phrase in a first column of single words or numbers is a comment, not a row."""
    first, alone = table.iloc[:, 0], blank[:, 1:].all(axis=1)
    if table.shape[1] < 3 or not 0 < alone.mean() < 0.5:
        return
    is_phrase = r"\s*#|.*[^\W\d_] +\S|.*\d rows?\b"
    notes = first[alone][first[alone].str.match(is_phrase)]
    if len(notes) and not first[~alone].head(PEEK).str.match(is_phrase).any():
        raise InputError(
            f"Row {notes.index[0]} of {path} holds only {notes.iloc[0][:60]!r}, which looks like a "
            "note. Delete it."
        )
