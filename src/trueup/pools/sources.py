"""Opening files, tables, arrays and Dask collections as pools, and matching one to another."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from dask import delayed

from trueup.arrays import row_chunks
from trueup.errors import InputError
from trueup.inputs.containers import check_row_order, held_together, is_dask, loaded
from trueup.inputs.files.parquet import is_parquet, open_dataset
from trueup.inputs.files.tables import read_cells, read_table
from trueup.inputs.rows import aligned, as_frame, check_width
from trueup.pools.cluster import Runner
from trueup.pools.npy import NpyRows
from trueup.pools.parquet import ParquetRows
from trueup.pools.parts import Part, by_position, chunk_rows
from trueup.pools.pool import Pool

EMBEDDING_PREFIX = "embedding["


def is_streamed(source: Any) -> bool:
    """Whether ``source`` may be larger than memory: a file, a memory map or a Dask collection."""
    return isinstance(source, str | PathLike | np.memmap | Pool) or is_dask(source)


def open_pool(source: Any, runner: Runner | None = None) -> Pool:
    """A pool over any table or array. Text files and spreadsheets are read whole."""
    runner = runner or Runner()
    if isinstance(source, Pool):
        return source
    if _is_table_file(source):
        if is_parquet(Path(source)):
            return _parquet_pool(Path(source), runner)
        source = read_table(source)
    if is_dask(source):
        source = held_together({"the table": source}, runner.client)["the table"]
        if hasattr(source, "divisions"):
            return _dask_table_pool(source, runner)
    else:
        source = loaded(source)
    if isinstance(source, pd.Series):
        return Pool(source, _pieces(source, 1), 1, None, source.index, runner)
    if isinstance(source, pd.DataFrame):
        table = as_frame(source)
        width = _table_width(table)
        return Pool(table, _pieces(table, width), width, table.columns, table.index, runner)
    return _array_pool(source, runner)


def _is_table_file(source: object) -> bool:
    return isinstance(source, str | PathLike) and Path(source).suffix.lower() != ".npy"


def open_as_written(source: Any, runner: Runner | None = None, **beside: object) -> Pool:
    """`open_pool` for a job that passes cells through, with arrays ``beside`` its rows."""
    check_row_order(
        {
            "The table": source,
            **{k: Path(v) if isinstance(v, str) else v for k, v in beside.items()},
        }
    )
    if not _is_table_file(source) or is_parquet(Path(source)):
        return open_pool(source, runner)
    return replace(open_pool(read_cells(Path(source)), runner), origin=Path(source))


def open_table(source: Any, runner: Runner | None = None, **beside: object) -> Pool:
    """`open_as_written` for a job that needs named columns."""
    pool = open_as_written(source, runner, **beside)
    if pool.columns is None:
        raise InputError(
            "The table must have named columns: a DataFrame, or a CSV, Parquet or xlsx file. "
            "An array goes in embeddings=."
        )
    check_width(len(pool.columns))
    return pool


def pool_beside(pool: Pool, values: Any, name: str) -> Pool:
    """``values``, which have an entry for each row of ``pool``. pandas objects go by index."""
    if not is_streamed(values):
        index = getattr(values, "index", None) if pool.index is None else pool.index
        has_index = isinstance(index, pd.Index) and len(index) == len(pool)
        values = aligned(values, pd.DataFrame(index=index if has_index else range(len(pool))), name)
    return _matched(pool, open_pool(values, pool.runner), name)


def array_beside(pool: Pool, source: Any, name: str) -> Pool:
    """An array or a ``.npy`` file of numbers, with a row for each row of ``pool``."""
    if not is_streamed(source) and isinstance(source := loaded(source), pd.DataFrame | pd.Series):
        source = pool_beside(pool, source, name).source.to_numpy(float, na_value=np.nan)
    other = _matched(pool, _array_pool(source, pool.runner), name)
    if other.source.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold numbers, but holds {other.source.dtype}.")
    return other


def open_embeddings(pool: Pool, source: Any) -> Pool | None:
    if source is None:
        return None
    vectors = array_beside(pool, source, "The embeddings")
    if len(shape := vectors.source.shape) != 2:
        raise InputError(f"The embeddings must have the shape (rows, width), not {shape}.")
    check_width(shape[1] + (0 if pool.columns is None else len(pool.columns)))
    return vectors


def with_embeddings(frame: pd.DataFrame, embeddings: np.ndarray | None) -> pd.DataFrame:
    if embeddings is None:
        return frame
    names = [f"{EMBEDDING_PREFIX}{position}]" for position in range(embeddings.shape[1])]
    return pd.concat([frame, pd.DataFrame(embeddings, frame.index, names, copy=False)], axis=1)


def _matched(pool: Pool, other: Pool, name: str) -> Pool:
    if len(other) != len(pool):
        raise InputError(
            f"{name} must have one row for each of the table's {len(pool):,} rows, "
            f"not {len(other):,}."
        )
    if pool.layout and pool.layout.misordered:
        first, second = pool.layout.misordered
        raise InputError(
            f"{name} cannot be matched to the table's rows, because tools differ on whether "
            f"{first} comes before {second}. Pad those numbers with zeros, or store everything "
            "in the table."
        )
    return other


def _parquet_pool(path: Path, runner: Runner) -> Pool:
    layout = ParquetRows(open_dataset(path))
    parts = _parts(layout.parts(chunk_rows(layout.width)))
    columns, index = pd.Index(layout.dataset.schema.names), pd.RangeIndex(len(layout))
    return Pool(None, parts, layout.width, columns, index, runner, layout)


def _dask_table_pool(table: Any, runner: Runner) -> Pool:
    partitions = table.to_delayed()
    shapes = list(runner.in_order([delayed(_shape)(partition) for partition in partitions]))
    sizes, widths = zip(*shapes, strict=True)
    columns = table.columns if table.ndim == 2 else None
    return Pool(table, _parts(partitions, sizes), max(widths), columns, None, runner)


def _array_pool(source: Any, runner: Runner) -> Pool:
    if is_dask(source):
        array = source.values if hasattr(source, "divisions") else source
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        whole_rows = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
        parts = _parts(list(whole_rows.to_delayed().ravel()), array.chunks[0])
    else:
        is_file = isinstance(source, str | PathLike)
        array = NpyRows.open(Path(source)) if is_file else np.atleast_1d(source)
        parts = _pieces(array, math.prod(array.shape[1:]))
    return Pool(array, parts, math.prod(array.shape[1:]), None, None, runner)


def _shape(partition: Any) -> tuple[int, int]:
    return len(partition), _table_width(pd.DataFrame(partition))


def _table_width(table: pd.DataFrame) -> int:
    """The columns, and the numbers in the first row's lists."""
    cells = table.head(1).loc[:, (table.dtypes == np.dtype(object)).to_numpy()].to_numpy().ravel()
    return table.shape[1] + sum(len(cell) for cell in cells if isinstance(cell, list | np.ndarray))


def _pieces(rows: Any, width: int) -> list[Part]:
    return _parts([by_position(rows)[part] for part in row_chunks(len(rows), chunk_rows(width))])


def _parts(contents: Sequence[Any], sizes: Sequence[int] | None = None) -> list[Part]:
    sizes = [len(content) for content in contents] if sizes is None else sizes
    if not sum(sizes):
        raise InputError("The table has no rows.")
    found = zip(accumulate(sizes, initial=0), sizes, contents, strict=False)
    return [Part(start, rows, content) for start, rows, content in found if rows]
