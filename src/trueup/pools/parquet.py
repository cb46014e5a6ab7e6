"""Reading a Parquet data set in chunks of bounded size, however it was laid out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from trueup.arrays import Ints, among
from trueup.inputs.tables import from_arrow, parquet_dataset, reading

_BUFFER_BYTES = 2**16


@dataclass(frozen=True)
class RowGroup:
    """One row group of a file, with the cells that its folders' names stand for."""

    path: Path
    number: int
    rows: int
    keys: dict[str, Any]


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups, which any process that sees the files can read.

    ``dtypes`` are those that gaps elsewhere in the data set give to columns.
    """

    groups: Sequence[RowGroup]
    schema: pa.Schema
    dtypes: dict[str, Any]

    def __len__(self) -> int:
        return sum(group.rows for group in self.groups)

    def read(
        self, start: int, size: int, columns: list[Any] | None, only: Ints | None
    ) -> Iterator[tuple[int, pd.DataFrame]]:
        """As `parts.ReadInChunks` describes."""
        names = self.schema.names if columns is None else columns
        schema = pa.schema([self.schema.field(name) for name in names])
        dtypes = {name: dtype for name, dtype in self.dtypes.items() if name in names}
        for batches in _runs(self._batches(schema, size), size):
            table = pa.Table.from_batches(batches)
            positions: Any = pd.RangeIndex(start, start + len(table))
            if only is not None:
                positions = among(only, start, len(table))
                table = table.take(positions - start)
            yield start, from_arrow(table).astype(dtypes).set_axis(positions)
            start += sum(map(len, batches))
            if only is not None and start > only[-1]:
                return

    def _batches(self, schema: pa.Schema, size: int) -> Iterator[pa.RecordBatch]:
        # Arrow's own scanner reads ahead without limit when its consumer is the slower.
        for path, found in groupby(self.groups, lambda group: group.path):
            groups = list(found)
            options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
            with reading(path), pyarrow.parquet.ParquetFile(path, **options) as file:
                for batch in file.iter_batches(size, [g.number for g in groups], schema.names):
                    cells = [_column(batch, field, groups[0].keys) for field in schema]
                    yield pa.RecordBatch.from_arrays(cells, schema=schema)


@dataclass(frozen=True)
class Layout:
    """A data set's row groups in order.

    Attributes
    ----------
    width
        The size of a row, in numbers of eight bytes.
    misordered
        Two files whose names sort one way as text and the other way by their numbers.
    """

    whole: RowGroups
    width: int
    misordered: tuple[str, str] | None

    def parts(self, size: int) -> list[RowGroups]:
        """Runs of about ``size`` rows, or of one larger row group."""
        runs = _runs(iter(self.whole.groups), size, lambda group: group.rows)
        return [RowGroups(run, self.whole.schema, self.whole.dtypes) for run in runs]


def read_layout(path: Path) -> Layout:
    """Read the footers of a file or of a folder's files."""
    groups, width = [], 1
    with reading(path):
        dataset = parquet_dataset(path)
        for fragment in dataset.get_fragments():
            file = Path(fragment.path).absolute()
            keys = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
            for group in fragment.row_groups:
                if group.num_rows:
                    groups.append(RowGroup(file, group.id, group.num_rows, keys))
                    width = max(width, _width(group.metadata))
        dtypes = _dtypes_from_gaps(dataset)
    files = [Path(file) for file in dataset.files]
    swapped = (
        (first.name, second.name)
        for first, second in pairwise(files)
        if first.parent == second.parent and _numbered(first) > _numbered(second)
    )
    return Layout(RowGroups(groups, dataset.schema, dtypes), width, next(swapped, None))


def _width(group: Any) -> int:
    values = sum(group.column(number).num_values for number in range(group.num_columns))
    return max(values, group.total_byte_size // 8) // group.num_rows


def _numbered(file: Path) -> str:
    """A name that sorts by the value of its last number, as in part.2 and part.10."""
    return re.sub(r"(?<=[._-])\d{1,9}$|^\d{1,9}$", lambda number: number[0].zfill(9), file.stem)


def _dtypes_from_gaps(dataset: Any) -> dict[str, Any]:
    """One gap makes a column of small integers floats, and one of true and false objects."""
    return {
        field.name: from_arrow(pa.table({"gap": pa.nulls(1, field.type)})).gap.dtype
        for field in dataset.schema
        if (pa.types.is_boolean(field.type) or pa.types.is_integer(field.type))
        and field.type != pa.int64()
        and dataset.count_rows(filter=pyarrow.dataset.field(field.name).is_null())
    }


def _column(batch: pa.RecordBatch, field: pa.Field, keys: dict[str, Any]) -> pa.Array:
    if field.name in batch.schema.names:
        return batch[field.name].cast(field.type)
    return pa.repeat(pa.scalar(keys.get(field.name), field.type), len(batch))


def _runs[T](items: Iterator[T], size: int, rows: Any = len) -> Iterator[list[T]]:
    """Consecutive items, gathered until they have ``size`` rows."""
    run, total = [], 0
    for item in items:
        run.append(item)
        total += rows(item)
        if total >= size:
            yield run
            run, total = [], 0
    if run:
        yield run
