"""Reading a Parquet data set in chunks of bounded size, however it was laid out."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pyarrow as pa

from trueup.arrays import Ints, among
from trueup.inputs.files.parquet import Dataset


@dataclass(frozen=True)
class ParquetRows:
    """A data set, or a run of its row groups."""

    dataset: Dataset

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def width(self) -> int:
        """The size of a row, in numbers of eight bytes."""
        return max(1, *(group.width for group in self.dataset.groups))

    @property
    def misordered(self) -> tuple[str, str] | None:
        """Two files whose names sort one way as text and the other way by their numbers."""
        swapped = (
            (first.name, second.name)
            for first, second in pairwise(group.path for group in self.dataset.groups)
            if first.parent == second.parent and _numbered(first) > _numbered(second)
        )
        return next(swapped, None)

    def parts(self, size: int) -> list[ParquetRows]:
        """Runs of about ``size`` rows, or of one larger row group."""
        runs = _runs(iter(self.dataset.groups), size, lambda group: group.rows)
        return [ParquetRows(replace(self.dataset, groups=run)) for run in runs]

    def read(
        self, start: int, size: int, columns: list[str] | None, only: Ints | None
    ) -> Iterator[tuple[int, pd.DataFrame]]:
        """As `parts.ReadInChunks` describes."""
        dataset = self.dataset if columns is None else self.dataset.narrowed(columns)
        for batches in _runs(dataset.batches(size), size, len):
            table = pa.Table.from_batches(batches)
            positions = pd.RangeIndex(start, start + len(table))
            if only is not None:
                positions = among(only, start, len(table))
                table = table.take(positions - start)
            yield start, dataset.frame(table).set_axis(positions)
            start += sum(map(len, batches))
            if only is not None and start > only[-1]:
                return


def _numbered(file: Path) -> str:
    """A name that sorts by the value of its last number, as in part.2 and part.10."""
    return re.sub(r"(?<=[._-])\d{1,9}$|^\d{1,9}$", lambda number: number[0].zfill(9), file.stem)


def _runs[T](items: Iterator[T], size: int, rows: Callable[[T], int]) -> Iterator[list[T]]:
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
