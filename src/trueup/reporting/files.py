"""Writing tables so that nothing is lost and users' text stays text in a spreadsheet."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from trueup.errors import InputError
from trueup.inputs.tables import FORMULA_START, PARQUET

_DELIMITERS = {".csv": ",", ".txt": ",", ".tsv": "\t"}
_MOST_XLSX_ROWS = 1_048_575


def check_format(path: Path, rows: int = 0) -> None:
    if path.suffix.lower() not in (*_DELIMITERS, *PARQUET, ".xlsx"):
        raise InputError(f"{path} must end in .csv, .tsv, .parquet or .xlsx.")
    if path.suffix.lower() == ".xlsx" and rows > _MOST_XLSX_ROWS:
        raise InputError(f"{rows:,} rows do not fit in an xlsx file. Use .csv or .parquet.")


def write_table(
    parts: Iterable[pd.DataFrame], path: Path, *, for_people: bool = False, origin: Any = ()
) -> None:
    """Write the parts one after another, in the format that the name ends in.

    ``for_people`` starts a CSV file with the byte-order mark that Excel needs to read UTF-8.
    ``origin`` is the Arrow schema of the Parquet data that the parts' columns came from, if any.
    """
    check_format(path)
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _write_xlsx(parts, path)
        return
    prepared = map(_uniform, parts) if suffix in PARQUET else (_inert(_flat(p)) for p in parts)
    first = next(prepared)
    schema = _schema(first, {field.name: field.type for field in origin})
    with path.open("wb") as file:
        if suffix in PARQUET:
            # Floats seldom repeat, and trying a dictionary on them halves the speed.
            repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
            writer = pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=repeating)
        else:
            file.write(b"\xef\xbb\xbf" * for_people)
            options = pyarrow.csv.WriteOptions(delimiter=_DELIMITERS[suffix])
            writer = pyarrow.csv.CSVWriter(file, schema, write_options=options)
        # One part is written while the next is made.
        with writer, ThreadPoolExecutor(1) as thread:
            writing = thread.submit(_append, writer, first, schema)
            for part in prepared:
                writing.result()
                writing = thread.submit(_append, writer, part, schema)
            writing.result()


def _append(writer: Any, part: pd.DataFrame, schema: pa.Schema) -> None:
    writer.write_table(pa.Table.from_pandas(part, preserve_index=False).cast(schema))


def _schema(first: pd.DataFrame, known: dict[str, Any]) -> pa.Schema:
    """The first part's types, made wide enough for the parts after it."""
    schema = pa.Schema.from_pandas(first, preserve_index=False)
    for position, (field, dtype) in enumerate(zip(schema, first.dtypes, strict=True)):
        kind = known.get(field.name, field.type) if dtype == np.dtype(object) else field.type
        if pa.types.is_dictionary(kind):
            kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
        schema = schema.set(position, field.with_type(pa.string() if kind == pa.null() else kind))
    return schema


def _write_xlsx(parts: Iterable[pd.DataFrame], path: Path) -> None:
    table = pd.concat(map(_flat, parts))
    check_format(path, len(table))
    options = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
    table.to_excel(path, index=False, engine="xlsxwriter", engine_kwargs=options)


def _uniform(table: pd.DataFrame) -> pd.DataFrame:
    """Columns that mix numbers and words, as text: Parquet has one type for each."""
    kinds = table.select_dtypes("object", exclude="str").apply(pd.api.types.infer_dtype)
    mixed = [
        name
        for name, kind in dict(kinds).items()
        if kind.startswith("mixed") and table[name].map(pd.api.types.is_scalar).all()
    ]
    return table.astype(dict.fromkeys(mixed, "str"))


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """Everything but numbers and true/false as text."""

    def as_cell(value: Any) -> Any:
        return str(value.tolist()) if isinstance(value, np.ndarray) else value

    table = table.rename(columns=str)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        column = table[name].map(as_cell) if table[name].dtype == object else table[name]
        table[name] = column.astype("str")
    return table.astype(dict.fromkeys(table.select_dtypes("float16"), "float32"))


def _inert(table: pd.DataFrame) -> pd.DataFrame:
    """An apostrophe before text that a spreadsheet would run; `read_table` takes it off again."""

    def quoted(text: pd.Series) -> pd.Series:
        runs = text.str.match(FORMULA_START) & ~text.str.fullmatch(r"[+-]?[\d.,]*")
        return text.mask(runs, "'" + text)

    for name in table.select_dtypes("str"):
        table[name] = quoted(table[name])
    return table.set_axis(quoted(table.columns.to_series()), axis=1)
