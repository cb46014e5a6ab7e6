"""A Parquet file or folder as one table, whoever wrote it and however its files differ."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from trueup.errors import InputError
from trueup.inputs.containers import from_arrow
from trueup.inputs.files.access import reading
from trueup.inputs.rows import check_width

PARQUET = (".parquet", ".pq")

_UNBUFFERED = {"buffer_size": 2**16, "pre_buffer": False}
_ROWS_MEASURED = 100
_NO_KEY = ("__HIVE_DEFAULT_PARTITION__", "NULL")
# Some writers give their files no ending, and most leave notes beside them.
_NOTES = (".crc", ".json", ".md", ".txt", ".log", ".yaml", ".yml", ".xml")


@dataclass(frozen=True)
class RowGroup:
    """One row group of a file.

    Attributes
    ----------
    width
        The size of a row, in numbers of eight bytes.
    keys
        The cells that its folders' names stand for.
    counters
        Named indexes that pandas stores only as a range.
    """

    path: Path
    number: int
    rows: int
    width: int
    keys: dict[str, str | None]
    counters: dict[str, range]


@dataclass(frozen=True)
class Dataset:
    """Consecutive row groups, which any process that sees the files can read.

    ``gappy_flags`` are the columns of true and false that have a gap somewhere.
    """

    groups: Sequence[RowGroup]
    schema: pa.Schema
    gappy_flags: tuple[str, ...] = ()

    def __len__(self) -> int:
        return sum(group.rows for group in self.groups)

    def narrowed(self, names: Sequence[str]) -> Self:
        return replace(self, schema=pa.schema([self.schema.field(name) for name in names]))

    def whole(self) -> pd.DataFrame:
        return self.frame(pa.Table.from_batches(self.batches(2**20)))

    def frame(self, rows: pa.Table) -> pd.DataFrame:
        """Some of the rows, with the types that all of them would have."""
        flags = [name for name in self.gappy_flags if name in rows.schema.names]
        return from_arrow(rows).astype(dict.fromkeys(flags, object))

    def batches(self, size: int) -> Iterator[pa.RecordBatch]:
        # Arrow's own scanner reads ahead without limit when its consumer is the slower.
        for path, found in groupby(self.groups, lambda group: group.path):
            groups, done = list(found), 0
            with reading(path), pyarrow.parquet.ParquetFile(path, **_UNBUFFERED) as file:
                for batch in file.iter_batches(size, [g.number for g in groups], self.schema.names):
                    batch.validate(full=True)
                    cells = [_column(batch, field, groups[0], done) for field in self.schema]
                    done += len(batch)
                    yield pa.RecordBatch.from_arrays(cells, schema=self.schema)
            if done != sum(group.rows for group in groups):
                raise InputError(f"{path} is damaged: it lacks rows that its footer counts.")


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in PARQUET


def open_dataset(path: Path) -> Dataset:
    """Read the footers. The table has every column of any file, in a type that holds them all."""
    groups: list[RowGroup] = []
    kinds: dict[str, dict[pa.DataType, list[Path]]] = {}
    with reading(path):
        files = _files(path)
    for file in files:
        with reading(file), pyarrow.parquet.ParquetFile(file, **_UNBUFFERED) as opened:
            schema = opened.schema_arrow
            if len(set(schema.names)) < len(schema):
                raise InputError(f"Two columns of {file} have the same name. Rename one of them.")
            counters = _counters(schema, opened.metadata.num_rows)
            for field in [*schema, *(pa.field(name, pa.int64()) for name in counters)]:
                kinds.setdefault(field.name, {}).setdefault(field.type, []).append(file)
            groups += _row_groups(file, opened, _keys(file.relative_to(path)), counters)
    if not groups:
        raise InputError(f"{path} holds no rows of Parquet data.")
    fields = {name: _common_type(name, seen) for name, seen in kinds.items()}
    for name in dict.fromkeys(key for group in groups for key in group.keys):
        fields.setdefault(name, _key_type([group.keys.get(name) for group in groups]))
    check_width(len(fields))
    dataset = Dataset(groups, pa.schema(fields))
    flags = [name for name, kind in fields.items() if pa.types.is_boolean(kind)]
    gappy = [n for n in flags if any(b[0].null_count for b in dataset.narrowed([n]).batches(2**20))]
    return replace(dataset, gappy_flags=tuple(gappy))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if any(b'"remove"' in log.read_bytes() for log in path.glob("_delta_log/*.json")):
        raise InputError(
            f"{path} is a Delta table, whose folder still holds deleted rows. Export it as Parquet."
        )

    def is_data(file: Path) -> bool:
        parts = file.relative_to(path).parts
        is_hidden = any(part[0] in "._" and "=" not in part for part in parts)
        return (
            file.is_file()
            and not is_hidden
            and file.suffix.lower() not in _NOTES
            and not file.name.endswith("$folder$")
        )

    return sorted(filter(is_data, path.rglob("*")), key=Path.as_posix)


def _keys(relative: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in relative.parts[:-1] if "=" in folder)
    return {unquote(name): None if value in _NO_KEY else unquote(value) for name, value in pairs}


def _key_type(values: Sequence[str | None]) -> pa.DataType:
    """Whole numbers, unless that would change one, as it would 00501."""
    is_number = (re.fullmatch(r"0|-?[1-9]\d{0,8}", value) for value in values if value is not None)
    return pa.int32() if all(is_number) else pa.string()


def _counters(schema: pa.Schema, rows: int) -> dict[str, range]:
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(each["name"]): range(each["start"], each["stop"], each["step"])
        for each in indexes
        if isinstance(each, dict) and each["name"] is not None
    }
    return {
        name: each
        for name, each in ranges.items()
        if len(each) == rows and name not in schema.names
    }


def _row_groups(
    file: Path,
    opened: pyarrow.parquet.ParquetFile,
    keys: dict[str, str | None],
    counters: dict[str, range],
) -> Iterator[RowGroup]:
    # The footer has each column's count of values too, but Arrow aborts on a damaged one.
    lists = [field.name for field in opened.schema_arrow if hasattr(field.type, "value_field")]
    top = next(opened.iter_batches(_ROWS_MEASURED, columns=lists), None) if lists else None
    listed = sum(len(column.flatten()) for column in top.columns) // len(top) if top else 0
    for number in range(opened.num_row_groups):
        group = opened.metadata.row_group(number)
        if rows := group.num_rows:
            width = max(group.num_columns + listed, group.total_byte_size // 8 // rows)
            yield RowGroup(file.absolute(), number, rows, width, keys, counters)
            counters = {name: each[rows:] for name, each in counters.items()}


def _is_filled(name: str, file: Path) -> bool:
    with reading(file), pyarrow.parquet.ParquetFile(file, **_UNBUFFERED) as opened:
        batches = opened.iter_batches(columns=[name])
        return any(not batch.num_columns or batch[0].null_count < len(batch) for batch in batches)


def _common_type(name: str, seen: dict[pa.DataType, list[Path]]) -> pa.DataType:
    """An empty column has whatever type was handy, so only the files that fill it count."""
    if len(seen) == 1:
        return next(iter(seen))
    kinds = [kind for kind, files in seen.items() if any(_is_filled(name, f) for f in files)]
    kinds = kinds or list(seen)
    try:
        schemas = [pa.schema({"": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.large_string()


def _column(batch: pa.RecordBatch, field: pa.Field, first: RowGroup, done: int) -> pa.Array:
    """A column of the batch that comes ``done`` rows after the start of the group ``first``."""
    if field.name in batch.schema.names and batch[field.name].null_count < len(batch):
        return batch[field.name].cast(field.type)
    if field.name in first.counters:
        counted = first.counters[field.name][done : done + len(batch)]
        return pa.array(np.arange(counted.start, counted.stop, counted.step)).cast(field.type)
    if (key := first.keys.get(field.name)) is None:
        return pa.nulls(len(batch), field.type)
    return pa.repeat(key, len(batch)).cast(field.type)
