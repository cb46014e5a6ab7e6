"""`Pool`: rows in a fixed order, wherever they lie, and functions mapped over their chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from dask import delayed

from trueup.arrays import Bools, Ints, among
from trueup.inputs.containers import is_dask
from trueup.inputs.rows import with_index
from trueup.pools.cluster import Runner
from trueup.pools.parquet import ParquetRows
from trueup.pools.parts import Part, Rows, Work, by_position, chunk_rows, sliced, stacked
from trueup.progress import progress_bar

type Beside = Sequence["Pool | None"]


@dataclass(frozen=True)
class Pool:
    """A table or an array that is read a chunk at a time. `sources.open_pool` makes one.

    Attributes
    ----------
    source
        The table or array; None for Parquet.
    width
        About how many numbers a row takes.
    columns
        None for an array or a Series.
    index
        What pandas arguments are matched to; None where rows have positions only.
    layout
        The Parquet data, if that is the source.
    origin
        The text file or workbook whose cells ``source`` holds as they were written.
    selected
        The column, or list of columns, that chunks are narrowed to.
    """

    source: Any
    parts: Sequence[Part]
    width: int
    columns: Any
    index: pd.Index | None
    runner: Runner
    layout: ParquetRows | None = None
    origin: Path | None = None
    selected: Any = None

    def __len__(self) -> int:
        return sum(part.rows for part in self.parts)

    def __getitem__(self, columns: Any) -> Self:
        return replace(self, selected=columns)

    @property
    def is_one_chunk(self) -> bool:
        return len(self.parts) == 1 and len(self) <= chunk_rows(self.width)

    @cached_property
    def first_row(self) -> Any:
        return self.take(np.zeros(1, dtype=int))

    def map(
        self,
        function: Callable[..., Any],
        doing: str,
        *,
        beside: Beside = (),
        only: Ints | None = None,
    ) -> Iterator[Any]:
        """``function(chunk, position of its first row, *rows of beside)`` for each chunk in turn.

        Either give ``beside``, which are None or pools over arrays with as many rows; or
        ``only``, the sorted positions of the rows that chunks are to hold.
        """
        parts = [p for p in self.parts if only is None or len(among(only, p.start, p.rows))]
        work = self._work(function, beside, only)
        arguments = [_arguments(part, beside) for part in parts]
        results: Iterator[Any]
        if self.runner.client or any(is_dask(each.source) for each in (self, *beside) if each):
            results = self.runner.in_order(_tasks(work, arguments))
        else:
            results = (work.over(*each) for each in arguments)
        with progress_bar(len(self), self.runner.verbose) as advance:
            advance(doing, 0)
            for found in results:
                for start, result in found:
                    advance(doing, start)
                    yield result

    def delayed(self, function: Callable[..., pd.DataFrame], beside: Beside) -> list[Any]:
        """`map`, as one delayed DataFrame for each part."""
        arguments = [_arguments(part, beside) for part in self.parts]
        return [delayed(_joined)(t) for t in _tasks(self._work(function, beside, None), arguments)]

    def take(self, positions: Ints) -> Any:
        """The rows at these distinct positions, in that order."""
        order = np.argsort(positions)
        rows = stacked(list(self.map(_itself, "Gathering rows", only=positions[order])))
        return by_position(rows)[np.argsort(order)] if (np.diff(order) < 0).any() else rows

    def whole(self) -> Any:
        """Every row, in memory."""
        if isinstance(self.source, pd.DataFrame | pd.Series | np.ndarray):
            return self.source if self.selected is None else self.source[self.selected]
        return stacked(list(self.map(_itself, "Reading")))

    def for_file(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Some of these rows with a named index as columns, unless it only numbers a file's."""
        return rows if self.origin else with_index(rows)

    def where(self, test: Callable[[Any], Bools], doing: str) -> Ints:
        """The positions of the rows that pass ``test``."""
        return np.concatenate(list(self.map(partial(_passing, test), doing)))

    def _work(self, function: Callable[..., Any], beside: Beside, only: Ints | None) -> Work:
        width = self.width + sum(other.width for other in beside if other)
        return Work(function, chunk_rows(width), self.selected, only)


def _arguments(part: Part, beside: Beside) -> tuple[Any, ...]:
    arrays = [other and other.source for other in beside]
    return part.content, part.start, *sliced(arrays, part.start, part.rows)


def _tasks(work: Work, arguments: list[tuple[Any, ...]]) -> list[Any]:
    def opaque(value: Any) -> Any:
        """Dask would otherwise take a model or a dataclass apart to look for tasks."""
        return value if is_dask(value) else delayed(value, traverse=False)

    shared = opaque(work)
    return [delayed(Work.listed)(shared, *map(opaque, each)) for each in arguments]


def _joined(results: list[tuple[int, pd.DataFrame]]) -> pd.DataFrame:
    return stacked([result for _, result in results])


def _itself(chunk: Rows, start: int) -> Rows:
    return chunk


def _passing(test: Callable[[Any], Bools], chunk: Rows, start: int) -> Ints:
    return start + np.flatnonzero(test(chunk))
