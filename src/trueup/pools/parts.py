"""One task's share of a pool, and the chunks that it is worked through in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from trueup.arrays import Ints, among, row_chunks
from trueup.pools.npy import NpyRows

CELLS_PER_CHUNK = 8_000_000
# Work on a row takes more room than its cells, however few they are.
_LEAST_WIDTH = 32

type Rows = pd.DataFrame | pd.Series | np.ndarray


@runtime_checkable
class ReadInChunks(Protocol):
    def read(
        self, start: int, size: int, columns: list[Any] | None, only: Ints | None
    ) -> Iterator[tuple[int, pd.DataFrame]]:
        """Each chunk's first position, and its rows (those in ``only``) indexed by position."""


@dataclass(frozen=True)
class Part:
    """Consecutive rows: in memory, in a file, or still to be computed by Dask."""

    start: int
    rows: int
    content: Any


@dataclass(frozen=True)
class Work:
    """A function of each chunk. It is the same here and on a worker."""

    function: Callable[..., Any]
    size: int
    selected: Any
    only: Ints | None

    def over(self, content: Any, start: int, *beside: Any) -> Iterator[tuple[int, Any]]:
        """The first position and the result of each chunk of one part."""
        for first, chunk in self._chunks(content, start):
            others = (_in_memory(array) for array in sliced(beside, first - start, len(chunk)))
            rows = chunk if self.selected is None else chunk[self.selected]
            yield first, self.function(rows, first, *others)

    def listed(self, *arguments: Any) -> list[tuple[int, Any]]:
        return list(self.over(*arguments))

    def _chunks(self, content: Any, start: int) -> Iterator[tuple[int, Rows]]:
        if isinstance(content, ReadInChunks):
            is_one = self.selected is not None and not isinstance(self.selected, list)
            # Without any column, Arrow would lose count of the rows.
            columns = [self.selected] if is_one else self.selected or None
            yield from content.read(start, self.size, columns, self.only)
            return
        for rows in row_chunks(len(content), self.size):
            first, chunk = start + rows.start, _in_memory(by_position(content)[rows])
            if self.only is not None:
                chunk = by_position(chunk)[among(self.only, first, len(chunk)) - first]
            yield first, chunk


def chunk_rows(width: int) -> int:
    return max(CELLS_PER_CHUNK // max(width, _LEAST_WIDTH), 1)


def by_position(rows: Any) -> Any:
    return getattr(rows, "iloc", rows)


def sliced(arrays: Any, start: int, rows: int) -> list[Any]:
    return [None if array is None else array[start : start + rows] for array in arrays]


def stacked(chunks: list[Any]) -> Any:
    """Chunks end to end. Categories stay categories, though each chunk may list other ones."""
    if len(chunks) == 1:
        return chunks[0]
    if isinstance(chunks[0], np.ndarray):
        return np.concatenate(chunks)
    whole = pd.concat(chunks)
    if whole.ndim == 1:
        return whole
    return whole.astype(dict.fromkeys(chunks[0].select_dtypes("category"), "category"))


def _in_memory(rows: Any) -> Any:
    return np.asarray(rows) if isinstance(rows, NpyRows | np.memmap) else rows
