"""`certify` and `lipschitz_bounds`, for a pool in memory, in files or on a cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from trueup.errors import InputError
from trueup.inputs.containers import loaded
from trueup.inputs.rows import Names, find_columns
from trueup.pools.cluster import connected
from trueup.pools.parts import stacked
from trueup.pools.sources import is_streamed, open_pool
from trueup.selective import kernels
from trueup.selective.bounds import bounds_of_rows
from trueup.selective.certificate import Certificate, certify_rows, check_rule
from trueup.selective.geometry import Metric, as_points, check_metric, check_points
from trueup.selective.version_space import version_space


def certify(
    pool: Any,
    anchors: Any,
    labels: Any,
    margins: Any = None,
    lipschitz: Any = None,
    *,
    head: Any = None,
    metric: Metric = "euclidean",
    classes: Any = None,
    slack: float = 0.0,
    min_margin: float = 0.0,
    chunk_size: int | None = None,
    columns: Names = None,
    scheduler: Any = None,
    verbose: bool = False,
) -> Certificate:
    """Find the rows whose label is the same under every head that fits the anchors.

    Parameters
    ----------
    pool : (rows, features)
        An array or a table; or a ``.npy`` file, Parquet data or a Dask collection, which is
        read a chunk at a time.
    anchors : (anchors, features)
    labels : (anchors,)
    margins : () or (anchors,), optional
        The least margin of each anchor's label. By default, half the distance to the nearest
        anchor of another class.
    lipschitz : () or (classes,), optional
        How fast a class's margin may change with distance. By default 1.
    head : optional
        A fitted linear classifier, or a pair of weights (classes, features) and offsets
        (classes,), to take margins and constants from.
    metric
        "cosine" is the Euclidean distance between rows scaled to unit length.
    classes : optional
        The classes in column order, or their number. By default 0..K-1 for labels that are
        small whole numbers, and otherwise the sorted labels.
    slack, min_margin
        A label is feasible while its upper bound is at least ``-slack``. It is forced if it
        alone is feasible, or if its lower bound reaches ``min_margin`` and exceeds every other
        upper bound by more than ``slack``.
    chunk_size
        Rows per step. It sets the memory used and changes no verdict.
    columns
        The pool's columns to use, as a list or a pattern; each holds numbers or lists of them.
        By default those named like the anchors' columns, or else all.
    scheduler
        A Dask scheduler's address, or a client, to do the work.
    verbose
        Show progress.
    """
    check_rule(slack, min_margin)
    space = version_space(anchors, labels, margins, lipschitz, head, metric, classes)
    _ = space.conflicts  # found once, before the space is sent to any worker
    verdicts = partial(
        certify_rows, space=space, slack=slack, min_margin=min_margin, chunk_size=chunk_size
    )
    found = _by_chunk(verdicts, pool, anchors, metric, columns, scheduler, verbose)
    by_row: dict[str, Any] = {
        name: stacked([getattr(part, name) for part in found])
        for name in ("forced", "labels", "feasible", "anchor")
    }
    return replace(found[0], **by_row)


def lipschitz_bounds(
    pool: Any,
    anchors: Any,
    labels: Any,
    margins: Any = None,
    lipschitz: Any = None,
    *,
    head: Any = None,
    metric: Metric = "euclidean",
    classes: Any = None,
    chunk_size: int | None = None,
    columns: Names = None,
    scheduler: Any = None,
    verbose: bool = False,
) -> tuple[Any, Any]:
    """Bounds on each class's margin at each row, for every head in the version space.

    The arguments are those of `trueup.certify`, which also checks that such a head exists.
    Under ``jax.jit`` or ``jax.vmap``, pass ``margins``, labels 0..K-1 and ``classes=K``.

    Returns
    -------
    lower, upper : (rows, classes) float64
        Rounded outwards, and computed in float32 unless the pool is float64. A bound that no
        anchor constrains is infinite.
    """
    arguments = (pool, anchors, labels, margins, lipschitz)
    if any(isinstance(argument, jax.core.Tracer) for argument in arguments):
        return _traced_bounds(pool, anchors, labels, margins, lipschitz, metric, classes)
    space = version_space(anchors, labels, margins, lipschitz, head, metric, classes)
    bound = partial(bounds_of_rows, space=space, chunk_size=chunk_size)
    found = _by_chunk(bound, pool, anchors, metric, columns, scheduler, verbose)
    lower, upper = (stacked(list(side)) for side in zip(*found, strict=True))
    return lower, upper


def _by_chunk[T](
    function: Callable[[Any], T],
    source: Any,
    anchors: Any,
    metric: Metric,
    columns: Names,
    scheduler: Any,
    verbose: bool,
) -> list[T]:
    source = source if is_streamed(source) else loaded(source)
    is_table = isinstance(source, pd.DataFrame) and len(source) > 0
    if not (is_streamed(source) or is_table or columns is not None or scheduler or verbose):
        return [function(source)]
    with connected(scheduler, verbose) as runner:
        pool = open_pool(source, runner)
        if columns is not None:
            if pool.columns is None:
                raise InputError("columns= picks from a table, but the pool is an array.")
            pool = pool[find_columns(columns, pool.columns)]
        elif pool.columns is not None and _is_named_among(anchors, pool.columns):
            pool = pool[list(anchors.columns)]
        return list(pool.map(partial(_on_points, function, metric), "Bounding"))


def _is_named_among(anchors: Any, columns: pd.Index) -> bool:
    """Columns that are only numbered have no names to match."""
    names = getattr(anchors, "columns", [None])
    return all(isinstance(name, str) and name in columns for name in names)


def _on_points[T](function: Callable[[Any], T], metric: Metric, chunk: Any, start: int) -> T:
    points = as_points(chunk, "pool")
    try:
        return function(points)
    except InputError:
        # If a row is at fault, number it as in the whole pool.
        check_points(points, "pool", metric, start + np.arange(len(points)))
        raise


def _traced_bounds(
    pool: Any, anchors: Any, labels: Any, margins: Any, lipschitz: Any, metric: Metric, classes: Any
) -> tuple[Array, Array]:
    check_metric(metric)
    if classes is None and not isinstance(labels, jax.core.Tracer):
        classes = max(int(np.max(labels)) + 1, np.size(lipschitz), 2)
    if margins is None or not isinstance(classes, int):
        raise InputError("Under jit or vmap, pass margins=, labels 0..K-1 and classes=K.")
    lipschitz = 1.0 if lipschitz is None else lipschitz
    return kernels.margin_bounds(
        pool, anchors, labels, margins, lipschitz, classes, cosine=metric == "cosine"
    )
