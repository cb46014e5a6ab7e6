"""Margin bounds from only those anchors that a product of 8-bit integers cannot rule out.

That product is four times as fast as float32's on CPUs made for it. Its error is bounded, so the
anchor that sets a bound is always kept; and bounds from any subset of anchors would be sound.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from trueup.arrays import Bools, Floats, Ints
from trueup.selective import kernels
from trueup.selective.stages import ByProduct, Cones, RowBounds, Stage, bounds_from_layers

# Below these sizes, screening saves less than it costs.
_FEWEST_ROWS, _FEWEST_ANCHORS, _FEWEST_FEATURES = 8192, 768, 256
# More features compile slowly.
_MOST_FEATURES = 4096
# Redoing more than one pair of a row and an anchor in this many loses most of the gain.
_SPARSITY = 32
# A row's rounding to 8 bits, over its length. The bound holds for any value and is best near it.
_TYPICAL_RESIDUAL = 1 / 128
_LANES = 32

# XLA would use only half of each AVX-512 register.
_compiled = partial(
    jax.jit, static_argnames="classes", compiler_options={"xla_cpu_prefer_vector_width": 512}
)


class Coarse(NamedTuple):
    """Points as (n, features) integer ``levels`` times (n,) ``steps``.

    For two of them, twice the error in their product is at most the sum of their (n,) ``slack``.
    """

    levels: Array
    steps: Array
    slack: Array


class Rows(NamedTuple):
    """A centred chunk with its `kernels.square_terms`."""

    centred: Array
    by_anchor: Array
    by_row: Array
    excess: Array


@dataclass(frozen=True)
class ByScreening:
    """The stage that gives the bounds of `ByProduct`, up to the order of summation."""

    product: ByProduct
    anchors: Coarse

    def __call__(self, chunk: Floats, shape: int) -> RowBounds:
        rows, pairs = self.screen(chunk, shape)
        cones, room = self.product.cones, self.room(shape)
        if len(pairs) > room:
            return self.product(chunk, shape)
        slots = np.zeros(room, dtype=np.uint32)
        slots[: len(pairs)] = pairs
        results = _pair_kernel(rows, slots, len(pairs), cones, len(self.product.space.classes))
        return RowBounds.fetched(len(chunk), results)

    def screen(self, chunk: Floats, shape: int) -> tuple[Rows, Ints]:
        """The rows, and the flat positions in (anchors, rows) of the pairs to redo."""
        cones, classes = self.product.cones, len(self.product.space.classes)
        rows, kept = _screen_kernel(self.product.rows(chunk, shape), self.anchors, cones, classes)
        return rows, _positions(np.asarray(kept))

    def room(self, shape: int) -> int:
        return shape * len(self.anchors.steps) // _SPARSITY


def screened(product: ByProduct, pool: Floats, shape: int) -> Stage:
    """A float32 ``product`` with a screen before it, if that pays on the pool's first chunk."""
    if product.space.lipschitz.ndim or not _may_pay(product, len(pool), shape):
        return product
    stage = ByScreening(product, _coarse(product.cones.anchors, product.cones.squares))
    return stage if len(stage.screen(pool[:shape], shape)[1]) <= stage.room(shape) else product


def _may_pay(product: ByProduct, rows: int, shape: int) -> bool:
    anchors, features = product.space.anchors.shape
    return (
        rows >= _FEWEST_ROWS
        and _FEWEST_FEATURES <= features <= _MOST_FEATURES
        # Each class keeps a pair or two.
        and anchors >= max(_FEWEST_ANCHORS, 2 * _SPARSITY * len(product.space.classes))
        and anchors * shape < 2**30
        and all(device.platform == "cpu" for device in product.cones.anchors.devices())
        and _has_fast_integers()
    )


@cache
def _has_fast_integers() -> bool:
    """Whether the CPU has AVX-512's instructions for 8-bit products (VNNI)."""
    return "AVX512_ICL" in np.show_config("dicts")["SIMD Extensions"].get("found", ())


@jax.jit
def _coarse(points: Array, squares: Array) -> Coarse:
    steps = jnp.abs(points).max(axis=1) / 127
    levels = jnp.round(points / steps[:, None]).astype(jnp.int8)
    residual = jnp.linalg.norm(points - levels * steps[:, None], axis=1)
    length = jnp.sqrt(squares) + residual
    # u·z - û·ẑ = δu·z + û·δz, and 2 |a·b| ≤ |a|²/t + t |b|². The 1% covers float32's roundings.
    slack = residual**2 / _TYPICAL_RESIDUAL + _TYPICAL_RESIDUAL * length**2
    return Coarse(levels, steps, 1.01 * slack)


@_compiled
def _screen_kernel(chunk: Array, anchors: Coarse, cones: Cones, classes: int) -> tuple[Rows, Array]:
    """The rows, and (anchors, rows) flags for the anchors that may lead their class."""
    centred = cones.centred(chunk)
    row_squares = jnp.sum(centred * centred, axis=1)
    rows = _coarse(centred, row_squares)
    by_anchor, by_row, excess = kernels.square_terms(row_squares, cones.squares, chunk.shape[1])
    # Written with a transpose, the product misses XLA's 8-bit kernel and is ten times slower.
    over_features = (((1,), (1,)), ((), ()))
    products = lax.dot(
        anchors.levels,
        rows.levels,
        dimension_numbers=over_features,
        preferred_element_type=jnp.int32,
    )

    def squares(products: Array, steps: Array, by_anchor: Array, by_row: Array) -> Array:
        return products * steps[:, None] * (-2 * rows.steps) + by_anchor[:, None] + by_row

    ceilings = (
        squares(
            products.at[layer].get(mode="promise_in_bounds"),
            anchors.steps[layer],
            (by_anchor + anchors.slack)[layer],
            by_row + rows.slack,
        )
        for layer in cones.blocks
    )
    reached = bounds_from_layers([jnp.sqrt(layer) for layer in ceilings], cones, classes)[0].T
    floors = squares(
        products, anchors.steps, by_anchor - anchors.slack, by_row - rows.slack - excess
    )
    heights, slope = kernels.rounded_cones(cones.margins, cones.lipschitz, upwards=True)
    # An anchor leads only from within this distance, which spares a root for every pair.
    heights, reached = lax.optimization_barrier((heights / slope, reached / slope))
    radius = heights[:, None] - reached.at[cones.labels].get(mode="promise_in_bounds")
    # Negated, so that a pair whose arithmetic failed is kept.
    return Rows(centred, by_anchor, by_row, excess), ~(floors > radius * jnp.abs(radius))


@_compiled
def _pair_kernel(
    rows: Rows, pairs: Array, count: Array, cones: Cones, classes: int
) -> tuple[Array, Array, Array]:
    """Bounds and their error from the first ``count`` pairs alone.

    XLA makes one vectorised loop of this, three times as fast as gathering the rows.
    """
    padding = ((0, 0), (0, -rows.centred.shape[1] % _LANES))
    anchors, points = jnp.pad(cones.anchors, padding), jnp.pad(rows.centred, padding)
    heights, slope = kernels.rounded_cones(cones.margins, cones.lipschitz)
    at = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)

    def with_pair(k: Array, lower: Array) -> Array:
        anchor, row = jnp.divmod(at(pairs, k), len(points))
        terms = at(anchors, anchor) * at(points, row)
        product = jnp.sum(sum(jnp.split(terms, len(terms) // _LANES)))
        square = -2 * product + at(rows.by_anchor, anchor) + at(rows.by_row, row)
        reach = at(heights, anchor) - slope * cones.distances(square, at(rows.excess, row))
        cell = row * classes + at(cones.labels, anchor).astype(row.dtype)
        best = jnp.maximum(at(lower, cell), reach)
        return lax.dynamic_update_index_in_dim(lower, best, cell, 0, allow_negative_indices=False)

    unbounded = jnp.full(len(points) * classes, -jnp.inf, points.dtype)
    lower = lax.fori_loop(0, count, with_pair, unbounded).reshape(-1, classes)
    return lower, -kernels.best_rival(lower), cones.error(lower, rows.excess)


def _positions(flags: Bools) -> Ints:
    """`numpy.flatnonzero`, eight flags at a time: twice as fast when so few are set."""
    words = flags.reshape(-1).view(np.uint64)
    used = np.flatnonzero(words != 0)
    within = np.flatnonzero(words[used].view(bool))
    return 8 * used[within >> 3] + (within & 7)
