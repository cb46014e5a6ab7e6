"""Guarding what is already on disk. A file is replaced only if it is shown to hold no labels."""

import csv
import json
import re
import zipfile
from collections.abc import Hashable, Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path

from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.files.access import read_text, reading
from trueup.inputs.files.parquet import is_parquet, open_dataset
from trueup.inputs.files.tables import read_cells
from trueup.inputs.files.workbooks import SPREADSHEETS, worksheets
from trueup.sheet import LABEL, TICKET
from trueup.sheet.tickets import ID, ORDER, ROLE

PREFIX = "trueup_"
_HEADER_BYTES = 2**20


def protect_inputs(path: Path, *inputs: object) -> None:
    """Refuse to write over an input, or into an input folder."""
    for source in (Path(each) for each in inputs if isinstance(each, str | PathLike)):
        same = path.exists() and source.exists() and path.samefile(source)
        if same or (source.is_dir() and path.resolve().is_relative_to(source.resolve())):
            raise InputError(
                f"Writing {path} would change the input {source}. Choose another out=."
            )
    if path.is_dir():
        raise InputError(f"{path} is a folder. Choose another out=.")


def protect_labels(path: Path, own_column: str) -> None:
    """Allow only a table without rows, or an earlier result, which has ``own_column``."""
    if _may_hold_rows(path):
        names = _column_names(path)
        if TICKET in names or own_column not in names:
            raise _refusal(path, "is not an earlier result of this command")
        if own_column.startswith(PREFIX) and not names[-1].startswith(PREFIX):
            raise _refusal(path, f"has been given a column {names[-1]!r}")


def protect_sheet(path: Path, columns: Iterable[Hashable]) -> None:
    """Allow only a sheet for a table with these ``columns``, to which nothing has been added."""
    if not _may_hold_rows(path):
        return
    try:
        sheet = read_cells(path)
    except InputError as error:
        raise _refusal(path, "is not an untouched labelling sheet") from error
    if LABEL in sheet and sheet[LABEL].notna().any():
        raise InputError(f"{path} is a labelling sheet with labels in it. Choose another out=.")
    marks = {ORDER, ROLE, LABEL, ID, TICKET}
    is_as_written = marks <= {*sheet.columns} <= {*marks, *map(str, columns)}
    if not is_as_written or sheet[TICKET].isna().any() or _has_additions(path):
        raise _refusal(path, "is not an untouched labelling sheet for this table")


def protect_run(predictions: Path, summary: Path) -> None:
    """Refuse to replace a run's predictions if labels have since been typed into them."""
    protect_labels(predictions, f"{PREFIX}prediction")
    if not (_may_hold_rows(predictions) and summary.is_file()):
        return
    # A run writes its summary after its predictions.
    if predictions.stat().st_mtime_ns > summary.stat().st_mtime_ns:
        with suppress(json.JSONDecodeError, KeyError):
            earlier, table = json.loads(summary.read_bytes()), read_cells(predictions)
            written = table[LABEL if LABEL in table else str(earlier["target"])]
            codes = [*cells.BLANKS, *cells.NO_NUMBER, *(earlier.get("missing") or ())]
            if cells.as_text(written, codes).count() > earlier["rows"]["labelled"]:
                raise _refusal(predictions, "has more labels than the run that wrote it")


def refuse_own_columns(columns: Iterable[Hashable]) -> None:
    for name in columns:
        if str(name).startswith(PREFIX):
            raise InputError(
                f"The table has a column {name!r}, so it looks like trueup's own output. Use the "
                "original table, or rename that column. A labelling sheet goes in labels=."
            )


def _refusal(path: Path, finding: str) -> InputError:
    return InputError(
        f"{path} {finding}, and may have labels in it. Choose another out=, or move that file."
    )


def _may_hold_rows(path: Path) -> bool:
    """False only for no file, or one line of plain text."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return not re.fullmatch(rb"[\w ,;\t.-]*\s*", file.read(_HEADER_BYTES))


def _column_names(path: Path) -> list[str]:
    """The header's names; none for an unreadable file, or a workbook with additions."""
    with suppress(InputError), reading(path):
        if is_parquet(path):
            return [n for n in open_dataset(path).schema.names if not n.startswith("__")]
        if path.suffix.lower() in SPREADSHEETS:
            return [] if _has_additions(path) else list(read_cells(path).columns)
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(_HEADER_BYTES)
        return next(csv.reader([header], delimiter=max("\t;,", key=header.count)), [])
    return []


def _has_additions(path: Path) -> bool:
    """Whether there is more than the table: lines above it, further tabs, or comments."""
    if is_parquet(path):
        return False
    if path.suffix.lower() not in SPREADSHEETS:
        return not read_text(path).lstrip('"').startswith(PREFIX)
    book = list(worksheets(path).values())
    if len(book) != 1 or None in book[0][0] or not zipfile.is_zipfile(path):
        return True
    with zipfile.ZipFile(path) as archive:
        return any("comment" in name.lower() for name in archive.namelist())
