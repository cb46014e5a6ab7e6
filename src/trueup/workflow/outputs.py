"""Guarding what is already on disk."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.rows import name_key
from trueup.inputs.tables import read_table
from trueup.sheet import LABEL, TICKET

PREFIX = "trueup_"
_LARGEST_SHEET_BYTES = 50_000_000


def protect(path: Path, *inputs: Any) -> None:
    """Refuse to write over an input, into an input folder, or over a filled-in sheet."""
    for source in (Path(each) for each in inputs if isinstance(each, str | PathLike)):
        same = path.exists() and source.exists() and path.samefile(source)
        if same or (source.is_dir() and path.resolve().is_relative_to(source.resolve())):
            raise InputError(
                f"Writing {path} would change the input {source}. Choose another out=."
            )
    if path.is_dir():
        raise InputError(f"{path} is a folder. Choose another out=.")
    if path.is_file() and _is_filled_sheet(path):
        raise InputError(f"{path} is a labelling sheet with labels in it. Choose another out=.")


def refuse_own_columns(columns: Iterable[Any]) -> None:
    for name in columns:
        if str(name).startswith(PREFIX):
            raise InputError(
                f"The table has a column {name!r}, so it looks like trueup's own output. Use the "
                "original table, or rename that column. A labelling sheet goes in labels=."
            )


def _is_filled_sheet(path: Path) -> bool:
    is_table = path.suffix.lower() not in ("", ".html", ".json")
    if not is_table or path.stat().st_size > _LARGEST_SHEET_BYTES:
        return False
    try:
        table = read_table(path).rename(columns=name_key)
    except InputError:
        # A sheet that was saved untidily is still somebody's work.
        return TICKET.encode() in path.read_bytes()
    return {LABEL, TICKET} <= {*table.columns} and bool(cells.is_filled(table[LABEL]).any())
