"""Margin bounds for a whole pool: in chunks, and again more precisely where digits were lost."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.errors import InputError
from trueup.selective import kernels
from trueup.selective.geometry import Metric, as_points, check_metric, check_points, placed
from trueup.selective.version_space import VersionSpace, rounding, version_space

# Distances per chunk: 8 MB of float32 stays in the cache between the product and the maximum.
_CHUNK_CELLS = 2**21
# A row is done again if one of its distances may be too long by this share.
_TOLERANCE: dict[type, float] = {np.float32: 2e-3, np.float64: 1e-9}


@dataclass(frozen=True)
class RowBounds:
    """Outward-rounded bounds for some rows of the pool.

    Attributes
    ----------
    lower, upper : (rows, classes)
    error : (rows,)
        The most by which a distance from the row is too long. If it is not finite, the bounds
        are meaningless.
    """

    lower: Floats
    upper: Floats
    error: Floats


type _Stage = Callable[[Iterator[Floats], VersionSpace, int], Iterator[RowBounds]]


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
    return bounds_of_rows(pool, space, chunk_size)


def bounds_of_rows(
    points: Any, space: VersionSpace, chunk_size: int | None
) -> tuple[Floats, Floats]:
    """`lipschitz_bounds` for any part of a pool."""
    points = as_pool(points, space)
    precision = np.float32 if points.itemsize <= 4 else np.float64
    lower, upper = np.empty((2, len(points), len(space.classes)))

    def settle(rows: Ints, found: RowBounds) -> Bools:
        lower[rows], upper[rows] = found.lower, found.upper
        return np.ones(len(rows), dtype=bool)

    refine(points, space, settle, precision, chunk_size)
    return lower, upper


def as_pool(pool: Any, space: VersionSpace) -> Floats:
    points = as_points(pool, "pool")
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
    a row the same bits in any chunk.
    """
    size = _chunk_rows(chunk_size, len(space.anchors))
    by_product = partial(_by_product, tolerance=_TOLERANCE[precision])
    stages: list[_Stage] = [partial(by_product, dtype=np.float64), _by_differences]
    if precision == np.float32 and _fits_float32(space):
        stages.insert(0, partial(by_product, dtype=np.float32))
    pending = np.arange(len(pool))
    with jax.enable_x64(True), np.errstate(invalid="ignore", over="ignore"):
        for stage in stages:
            if len(pending) == 0:
                break
            if stage is _by_differences:  # a row with a gap or an infinity gets this far
                check_points(pool[pending], "pool", space.metric, positions=pending)
            settled = np.zeros(len(pending), dtype=bool)
            parts = list(row_chunks(len(pending), size))
            is_whole = len(pending) == len(pool)
            chunks = (pool[part if is_whole else pending[part]] for part in parts)
            for part, found in zip(parts, stage(chunks, space, size), strict=True):
                settled[part] = settle(pending[part], found) & np.isfinite(found.error)
            pending = pending[~settled]


def padded(values: np.ndarray, rows: int) -> np.ndarray:
    """``values`` with its last row repeated, so that JAX compiles for few shapes."""
    extra = rows - len(values)
    return np.concatenate([values, np.repeat(values[-1:], extra, axis=0)]) if extra else values


def padded_size(rows: int, at_most: int) -> int:
    return min(at_most, max(256, 1 << (rows - 1).bit_length()))


def _by_product(
    chunks: Iterator[Floats], space: VersionSpace, size: int, dtype: type, tolerance: float
) -> Iterator[RowBounds]:
    centre: Floats = np.median(space.anchors[:: 1 + len(space.anchors) // 32], axis=0).astype(dtype)
    anchors = padded((space.anchors - centre).astype(dtype), _anchor_rows(space))
    constants = jax.device_put((centre, anchors, dtype(tolerance), *_assumptions(space, dtype)))
    shape, started = 0, []
    for chunk in chunks:
        if space.metric == "cosine" or chunk.itemsize > 4:
            chunk = placed(chunk, space.metric)
        else:
            chunk = np.asarray(chunk, np.float32)
        shape = shape or padded_size(len(chunk), size)
        results = _product_kernel(padded(chunk, shape), *constants, classes=len(space.classes))
        # JAX works on the newest chunks while the caller reads the oldest.
        started.append((len(chunk), results))
        if len(started) > 4:
            yield _fetched(*started.pop(0))
    yield from (_fetched(*item) for item in started)


@partial(jax.jit, static_argnames="classes")
def _product_kernel(
    chunk: Array,
    centre: Array,
    anchors: Array,
    tolerance: Array,
    blocks: Array,
    labels: Array,
    margins: Array,
    lipschitz: Array,
    classes: int,
) -> tuple[Array, Array, Array]:
    squares, excess = kernels.squared_ceilings(
        (chunk - centre).astype(anchors.dtype), anchors, blocks
    )
    # A distance too short to trust makes its row's bound infinite. That flags the row without
    # a second pass over the distances.
    shortest = excess / tolerance
    distances = [jnp.where(layer < shortest, -jnp.inf, jnp.sqrt(layer)) for layer in squares]
    lower, upper = kernels.bounds_from_distances(
        distances, blocks, labels, margins, lipschitz, classes
    )
    trusted = (lower < jnp.inf).all(axis=1)
    return lower, upper, jnp.where(trusted, excess / jnp.sqrt(shortest), jnp.inf)


def _by_differences(
    chunks: Iterator[Floats], space: VersionSpace, size: int
) -> Iterator[RowBounds]:
    blocks, *assumptions = _assumptions(space, np.float64)
    for chunk in chunks:
        distances = cdist(placed(chunk, space.metric), space.anchors)
        distances *= 1 + rounding(space.anchors)
        layers = list(padded(distances, padded_size(len(chunk), size)).T[blocks])
        lower, upper = _distance_kernel(layers, blocks, *assumptions, classes=len(space.classes))
        yield _fetched(len(chunk), (lower, upper, np.zeros(len(chunk))))


_distance_kernel = jax.jit(kernels.bounds_from_distances, static_argnames="classes")


def _fetched(rows: int, results: tuple[Any, ...]) -> RowBounds:
    return RowBounds(*(np.asarray(result)[:rows] for result in results))


def _anchor_rows(space: VersionSpace) -> int:
    return -(-len(space.anchors) // 16) * 16


def _assumptions(space: VersionSpace, dtype: type) -> tuple[np.ndarray, ...]:
    """Blocks, labels, margins and constants, in shapes that the labels do not affect."""
    rows, classes = _anchor_rows(space), len(space.classes)
    # Blocks save a pass over the distances, but take longer to compile.
    depth = 8 if rows >= max(256, 8 * classes) else 1
    members = (np.flatnonzero(space.codes == code) for code in np.unique(space.codes))
    blocks = np.concatenate([padded(own, -(-len(own) // depth) * depth) for own in members])
    blocks = padded(blocks.reshape(-1, depth), rows // depth + classes * (depth > 1))
    return (
        blocks.T.astype(np.int32, order="C"),
        padded(space.codes, rows).astype(np.int32),
        padded(space.margins, rows).astype(dtype),
        space.lipschitz.astype(dtype),
    )


def _fits_float32(space: VersionSpace) -> bool:
    """Whether margins and constants are far from float32's underflow and overflow."""
    sizes = np.append(space.margins[space.margins > 0], space.lipschitz)
    return bool(sizes.min() > 1e-12 and sizes.max() < 1e12)


def _chunk_rows(chunk_size: int | None, anchors: int) -> int:
    if chunk_size is None:
        return 1 << min(14, max(6, (_CHUNK_CELLS // anchors).bit_length() - 1))
    if not isinstance(chunk_size, int | np.integer) or chunk_size < 1:
        raise InputError(f"chunk_size must be a whole number of rows, not {chunk_size!r}.")
    return int(chunk_size)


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
