"""Margin bounds for a whole pool: in chunks, and again more precisely where digits were lost."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.errors import InputError
from trueup.selective.geometry import as_points, check_points
from trueup.selective.screening import screened
from trueup.selective.stages import (
    ByDifferences,
    ByProduct,
    Cones,
    RowBounds,
    Stage,
    is_single,
    padded_size,
)
from trueup.selective.version_space import VersionSpace
from trueup.threads import workers

# Distances per chunk: 8 MB of float32 stays in the cache between the product and the maximum.
_CHUNK_CELLS = 2**21
# Rows go through all the stages this many at a time, so that memory does not grow with the pool.
_SECTION_ROWS = 2**18
# A row is done again if one of its distances may be too long by this share.
_TOLERANCE: dict[type, float] = {np.float32: 2e-3, np.float64: 1e-9}


def bounds_of_rows(
    points: Any, space: VersionSpace, chunk_size: int | None
) -> tuple[Floats, Floats]:
    """`lipschitz_bounds` for any part of a pool."""
    points = as_pool(points, space)
    precision = np.float32 if is_single(points) else np.float64
    lower, upper = np.empty((2, len(points), len(space.classes)))

    def settle(rows: Ints, found: RowBounds) -> Bools:
        lower[rows], upper[rows] = found.lower, found.upper
        return np.ones(len(rows), dtype=bool)

    refine(points, space, settle, precision, chunk_size)
    return lower, upper


def as_pool(pool: Any, space: VersionSpace) -> Floats:
    points = as_points(pool, "pool", keep_integers=True)
    if points.shape[1] != space.anchors.shape[1]:
        raise InputError(
            f"The pool has {points.shape[1]} features, but the anchors have "
            f"{space.anchors.shape[1]}."
        )
    if space.metric == "cosine":
        check_points(points, "pool", space.metric)
    return points


def refine(
    pool: Floats,
    space: VersionSpace,
    settle: Callable[[Ints, RowBounds], Bools],
    precision: type,
    chunk_size: int | None,
) -> None:
    """Offer each row's bounds to ``settle``, ever more precisely, until it returns true for it.

    The stages are a float32 matrix product, a float64 one, and float64 differences, which give
    a row the same bits in any chunk. Each is set up only if some row gets that far.
    """
    size = _chunk_rows(chunk_size, len(space.anchors))
    cones = cache(partial(Cones.of, space, tolerance=_TOLERANCE[precision]))
    stages: list[Callable[[], Stage]] = [
        lambda: ByProduct(space, cones(np.float64)),
        lambda: ByDifferences(space, cones(np.float64)),
    ]
    if precision == np.float32 and _fits_float32(space):
        shape = min(size, padded_size(len(pool)))
        stages.insert(0, cache(lambda: screened(ByProduct(space, cones(np.float32)), pool, shape)))

    with _arithmetic(), workers() as threads:
        for section in row_chunks(len(pool), size * max(1, _SECTION_ROWS // size)):
            pending = np.arange(section.start, section.stop)
            for stage in stages:
                parts = [pending[part] for part in row_chunks(len(pending), size)]
                work = partial(_offer, stage(), pool, min(size, padded_size(len(pending))))
                pending = np.concatenate(
                    [
                        rows[~(settle(rows, found) & np.isfinite(found.error))]
                        for rows, found in zip(parts, threads.map(work, parts), strict=True)
                    ]
                )
                if len(pending) == 0:
                    break


def _offer(stage: Stage, pool: Floats, shape: int, rows: Ints) -> RowBounds:
    is_run = rows[-1] - rows[0] < len(rows)
    chunk = pool[rows[0] : rows[-1] + 1] if is_run else pool[rows]
    if isinstance(stage, ByDifferences):  # a row with a gap or an infinity gets this far
        check_points(chunk, "pool", stage.space.metric, positions=rows)
    with _arithmetic():
        return stage(chunk, shape)


@contextmanager
def _arithmetic() -> Iterator[None]:
    """Float64 in JAX, and no warnings about rows that a later stage redoes; for this thread."""
    with jax.enable_x64(True), np.errstate(invalid="ignore", over="ignore"):
        yield


def _fits_float32(space: VersionSpace) -> bool:
    """Whether margins, constants and anchors are far from float32's underflow and overflow."""
    sizes = np.append(space.margins[space.margins > 0], space.lipschitz)
    return bool(sizes.min() > 1e-12 and max(sizes.max(), np.ptp(space.anchors)) < 1e12)


def _chunk_rows(chunk_size: int | None, anchors: int) -> int:
    if chunk_size is None:
        return 1 << min(14, max(6, (_CHUNK_CELLS // anchors).bit_length() - 1))
    if not isinstance(chunk_size, int | np.integer) or chunk_size < 1:
        raise InputError(f"chunk_size must be a whole number of rows, not {chunk_size!r}.")
    return int(chunk_size)
