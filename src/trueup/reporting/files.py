"""Writing tables so that nothing is lost and users' text stays text in a spreadsheet."""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from trueup.arrays import row_chunks
from trueup.errors import InputError
from trueup.inputs.files.delimited import HARMLESS, RUNS_AS_FORMULA
from trueup.inputs.files.parquet import PARQUET
lazy from trueup.reporting.workbook import write_workbook

_DELIMITERS = {".csv": ",", ".txt": ",", ".tsv": "\t"}
_MOST_XLSX_ROWS = 1_048_575
_LINES_AT_ONCE = 100_000
# Cells that may need quotes or an apostrophe. Numbers in plain notation never do.
_NEEDS_CARE = r"^[ '=@]|^[+-].*[^\d.]|[\",;\t\r\n]"
_TEXT = pa.large_string()


def check_format(path: Path, rows: int = 0) -> None:
    if path.suffix.lower() not in (*_DELIMITERS, *PARQUET, ".xlsx"):
        raise InputError(f"{path} must end in .csv, .tsv, .parquet or .xlsx.")
    if path.suffix.lower() == ".xlsx" and rows > _MOST_XLSX_ROWS:
        raise InputError(f"{rows:,} rows do not fit in an xlsx file. Use .csv or .parquet.")


def has_types(path: Path) -> bool:
    """Whether the format tells numbers from text."""
    return path.suffix.lower() not in _DELIMITERS


def write_table(
    parts: Iterable[pd.DataFrame],
    path: Path,
    *,
    for_people: bool = False,
    origin: Iterable[pa.Field] = (),
) -> None:
    """Write the parts one after another, in the format that the name ends in.

    ``for_people`` starts a CSV file with the byte-order mark that Excel needs to read UTF-8.
    ``origin`` is the Arrow schema of the Parquet data that the parts' columns came from, if any.
    """
    check_format(path)
    suffix, parts = path.suffix.lower(), (part.rename(columns=str) for part in parts)
    if suffix == ".xlsx":
        table = pd.concat(parts)
        check_format(path, len(table))
        write_workbook(table, path, as_cell)
    elif suffix in PARQUET:
        _write_parquet(map(_uniform, parts), path, {field.name: field.type for field in origin})
    else:
        first = next(parts)
        with path.open("wb") as file:
            file.write(b"\xef\xbb\xbf" * for_people)
            header = pd.DataFrame([list(first.columns)], dtype="str")
            _overlapped(
                partial(_write_lines, file, _DELIMITERS[suffix]), chain([header, first], parts)
            )


def as_cell(value: object) -> str:
    """Any value as text."""
    if isinstance(value, bytes):
        return value.hex()
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def _overlapped(write: Callable[[pd.DataFrame], None], parts: Iterator[pd.DataFrame]) -> None:
    """One part is written while the next is made."""
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write, next(parts))
        for part in parts:
            writing.result()
            writing = thread.submit(write, part)
        writing.result()


def _write_lines(file: BinaryIO, delimiter: str, part: pd.DataFrame) -> None:
    """Arrow's own writer quotes all text, and with it the numbers that are kept as written."""
    for rows in row_chunks(len(part), _LINES_AT_ONCE):
        fields = [_fields(column, delimiter) for _, column in part.iloc[rows].items()]
        fields[-1] = _joined([fields[-1], ""], "\n")
        lines = pa.chunked_array(_joined(fields, delimiter)).combine_chunks()
        whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
        file.write(pc.binary_join(whole, pa.scalar("", _TEXT))[0].as_buffer())


def _fields(column: pd.Series, delimiter: str) -> pa.ChunkedArray:
    if column.dtype.kind in "fiub":
        numbers = column.astype("float32") if column.dtype == np.float16 else column
        return pa.chunked_array([pa.array(numbers)]).cast(_TEXT).fill_null("")
    if column.dtype == object or isinstance(column.dtype, pd.ArrowDtype):
        column = column.astype(object).map(as_cell, na_action="ignore")
    text = column.astype("str")
    plain = pa.table({"": text.array})[0].cast(_TEXT).fill_null("")
    if not pc.any(pc.match_substring_regex(plain, _NEEDS_CARE)).as_py():
        return plain
    text = text.fillna("")
    if (runs := text.str.match(RUNS_AS_FORMULA)).any():
        text = text.mask(runs & ~text.str.fullmatch(HARMLESS), "'" + text)
    # Other separators are quoted too, since a spreadsheet may split at them.
    if (needs_quotes := text.str.contains(rf'^ |["\r\n;\t{delimiter}]')).any():
        text = text.mask(needs_quotes, '"' + text.str.replace('"', '""') + '"')
    return pa.table({"": text})[0].cast(_TEXT)


def _joined(pieces: list[pa.ChunkedArray | str], separator: str) -> pa.ChunkedArray:
    typed = (
        pa.scalar(each, _TEXT) if isinstance(each, str) else each for each in (*pieces, separator)
    )
    return pc.binary_join_element_wise(*typed)


def _write_parquet(
    parts: Iterator[pd.DataFrame], path: Path, known: dict[str, pa.DataType]
) -> None:
    first = next(parts)
    schema = _schema(first, known)
    # Floats seldom repeat, and trying a dictionary on them halves the speed.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=repeating) as writer:

        def append(part: pd.DataFrame) -> None:
            writer.write_table(pa.Table.from_pandas(part, preserve_index=False).cast(schema))

        _overlapped(append, chain([first], parts))


def _schema(first: pd.DataFrame, known: dict[str, pa.DataType]) -> pa.Schema:
    """The first part's types, made wide enough for the parts after it."""
    schema = pa.Schema.from_pandas(first, preserve_index=False)
    for position, field in enumerate(schema):
        kind = known.get(field.name, field.type)
        if pa.types.is_dictionary(kind):
            kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        schema = schema.set(position, field.with_type(pa.string() if kind == pa.null() else kind))
    # pandas cannot read its own names for nested Arrow types back.
    notes = schema.pandas_metadata
    for column, field in zip(notes["columns"], schema, strict=True):
        column["numpy_type"] = "object" if pa.types.is_nested(field.type) else column["numpy_type"]
    return schema.with_metadata({"pandas": json.dumps(notes)})


def _uniform(table: pd.DataFrame) -> pd.DataFrame:
    """Columns that no one type holds, such as numbers mixed with words, as text."""
    for name in table.select_dtypes("object", exclude="str"):
        try:
            pa.array(table[name])
        except pa.ArrowException, OverflowError:
            table[name] = table[name].map(as_cell, na_action="ignore").astype("str")
    return table
