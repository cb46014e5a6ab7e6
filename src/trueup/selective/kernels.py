"""Margin bounds and the forcing rule as pure JAX functions, safe under ``jit`` and ``vmap``.

Anchors are taken in blocks of one class each: ``blocks[k, b]`` is the k-th anchor of block b.
Distances are a list with one (blocks, rows) array for each k. XLA fuses the maximum over that
list with the square roots, so the matrix product is read only once.
"""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def squared_ceilings(
    pool: Array, anchors: Array, anchor_squares: Array, blocks: Array
) -> tuple[list[Array], Array]:
    """Squared distances by one matrix product, rounded up so that none is below the truth.

    Parameters
    ----------
    pool : (rows, features)
    anchors : (anchors, features)
        Centre both on the anchors first: the rounding error grows with the rows' lengths.
    anchor_squares : (anchors,)
        Their squared lengths.
    blocks : (depth, blocks)

    Returns
    -------
    ceilings : depth × (blocks, rows)
    excess : (rows,)
        The most by which a row's ceilings exceed its true squared distances.
    """
    by_anchor, by_row, excess = square_terms(
        jnp.sum(pool * pool, axis=1), anchor_squares, pool.shape[1]
    )
    products = jnp.matmul(anchors, -2 * pool.T, precision="highest")
    ceilings = [
        products.at[layer].get(mode="promise_in_bounds") + by_anchor[layer, None] + by_row
        for layer in blocks
    ]
    return ceilings, excess


def square_terms(
    row_squares: Array, anchor_squares: Array, features: int
) -> tuple[Array, Array, Array]:
    """What each anchor and each row adds to ``-2 u·z`` in a ceiling, and each row's excess."""
    precision = jnp.finfo(row_squares.dtype)
    # |u|² + |z|² - 2 u·z is off by at most this share of |u|² + |z|², in any order of summation.
    # The 16 covers the casts, the centring and the square root.
    share = (features + 16) * float(precision.eps)
    underflow = float(precision.tiny) / float(precision.eps) * features
    excess = 2 * (share * (row_squares + anchor_squares.max()) + underflow)
    return (1 + share) * anchor_squares + underflow, (1 + share) * row_squares, excess


def rounded_cones(margins: Array, lipschitz: Array, upwards: bool = False) -> tuple[Array, Array]:
    """Heights and slopes that keep a rounded ``height - slope · distance`` below the true one.

    With ``upwards``, they keep it above.
    """
    rounding = (-4 if upwards else 4) * float(jnp.finfo(margins.dtype).eps)
    return margins * (1 - rounding * jnp.sign(margins)), lipschitz * (1 + rounding)


def bounds_from_distances(
    distances: list[Array],
    blocks: Array,
    labels: Array,
    margins: Array,
    lipschitz: Array,
    classes: int,
) -> tuple[Array, Array]:
    """Lower and upper margin bounds, each (rows, classes), rounded outwards.

    Parameters
    ----------
    distances : depth × (blocks, rows)
        No smaller than the true distances.
    blocks : (depth, blocks)
    labels, margins : (anchors,)
    lipschitz : () or (classes,)
    """
    heights, slopes = rounded_cones(margins, lipschitz)
    heights = heights[blocks, None]

    def reach(slope: Array) -> Array:
        """max of m_i - slope · |u - z_i| over the anchors of each class: (classes, rows)."""
        cones = (height - slope * layer for height, layer in zip(heights, distances, strict=True))
        return jax.ops.segment_max(reduce(jnp.maximum, cones), labels[blocks[0]], classes)

    if slopes.ndim == 0:
        lower = reach(slopes).T
        return lower, -best_rival(lower)

    def one_class(own: Array) -> tuple[Array, Array]:
        reached = reach(slopes[own])
        is_own = (jnp.arange(classes) == own)[:, None]
        return reached[own], -jnp.where(is_own, -jnp.inf, reached).max(axis=0)

    lower, upper = jax.lax.map(one_class, jnp.arange(classes))
    return lower.T, upper.T


def margin_bounds(
    pool: ArrayLike,
    anchors: ArrayLike,
    labels: ArrayLike,
    margins: ArrayLike,
    lipschitz: ArrayLike,
    classes: int,
    cosine: bool = False,
) -> tuple[Array, Array]:
    """`trueup.lipschitz_bounds` for traced code: no checks, no chunks, labels 0..classes-1."""
    dtype = jnp.result_type(pool, anchors, jnp.float32)
    rows, points = jnp.asarray(pool, dtype), jnp.asarray(anchors, dtype)
    blur = 0.0
    if cosine:
        rows, points = (x / jnp.linalg.norm(x, axis=1, keepdims=True) for x in (rows, points))
        blur = (points.shape[1] + 8) * float(jnp.finfo(dtype).eps)
    centre = points.mean(axis=0)
    blocks = jnp.arange(len(points))[None]
    rows, points = rows - centre, points - centre
    (squares,), _ = squared_ceilings(rows, points, jnp.sum(points * points, axis=1), blocks)
    return bounds_from_distances(
        [jnp.sqrt(squares) + blur],
        blocks,
        jnp.asarray(labels),
        jnp.broadcast_to(jnp.asarray(margins, dtype), points.shape[:1]),
        jnp.asarray(lipschitz, dtype),
        classes,
    )


def best_rival(values: Array) -> Array:
    """For each cell of (rows, classes), the largest other value in its row."""
    is_best = jnp.arange(values.shape[1]) == values.argmax(axis=1)[:, None]
    runner_up = jnp.where(is_best, -jnp.inf, values).max(axis=1, keepdims=True)
    return jnp.where(is_best, runner_up, values.max(axis=1, keepdims=True))


def forced_labels(
    lower: Array, upper: Array, slack: ArrayLike = 0.0, min_margin: ArrayLike = 0.0
) -> tuple[Array, Array]:
    """Each row's forced class or -1, (rows,), and its feasible classes, (rows, classes)."""
    feasible = upper >= -jnp.asarray(slack)
    singleton = feasible.sum(axis=1, keepdims=True) == 1
    gap = (lower >= min_margin) & (lower > best_rival(upper) + slack)
    forced = feasible & (singleton | gap)
    return jnp.where(forced.sum(axis=1) == 1, forced.argmax(axis=1), -1), feasible
