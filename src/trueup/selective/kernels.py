"""Margin bounds and the forcing rule as pure JAX functions, safe under ``jit`` and ``vmap``."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def distance_ceilings(pool: Array, anchors: Array) -> tuple[Array, Array]:
    """Distances by one matrix product, rounded up so that none is below the true distance.

    Parameters
    ----------
    pool : (rows, features)
    anchors : (anchors, features)
        Centre both on the anchors first: the rounding error grows with the rows' lengths.

    Returns
    -------
    ceilings : (anchors, rows)
    excess : (rows,)
        The most by which a row's squared ceilings exceed its true squared distances.
    """
    precision = jnp.finfo(pool.dtype)
    # |u|² + |z|² - 2 u·z is off by at most this share of |u|² + |z|², in any order of summation.
    # The 16 covers the casts, the centring and the square root.
    share = (pool.shape[1] + 16) * float(precision.eps)
    underflow = float(precision.tiny) / float(precision.eps) * pool.shape[1]
    pool_squares = jnp.sum(pool * pool, axis=1)
    anchor_squares = jnp.sum(anchors * anchors, axis=1)
    products = jnp.matmul(anchors, -2 * pool.T, precision="highest")
    padded = ((1 + share) * anchor_squares + underflow)[:, None] + (1 + share) * pool_squares
    excess = 2 * (share * (pool_squares + anchor_squares.max()) + underflow)
    return jnp.sqrt(padded + products), excess


def bounds_from_distances(
    distances: Array, labels: Array, margins: Array, lipschitz: Array, classes: int
) -> tuple[Array, Array]:
    """Lower and upper margin bounds, each (rows, classes), rounded outwards.

    Parameters
    ----------
    distances : (anchors, rows)
        No smaller than the true distances.
    labels, margins : (anchors,)
    lipschitz : () or (classes,)
    """
    rounding = 4 * float(jnp.finfo(distances.dtype).eps)
    heights = (margins - rounding * jnp.abs(margins))[:, None]
    slopes = lipschitz * (1 + rounding)

    def reach(slope: Array) -> Array:
        """max of m_i - slope · |u - z_i| over the anchors of each class: (classes, rows)."""
        return jax.ops.segment_max(heights - slope * distances, labels, classes)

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
    distances, _ = distance_ceilings(rows - centre, points - centre)
    return bounds_from_distances(
        distances + blur,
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
