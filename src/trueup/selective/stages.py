"""Margin bounds for one chunk of the pool: quickly by a matrix product, or exactly by differences.

Every array is padded to one of a few sizes, so that JAX compiles little.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

from trueup.arrays import Floats
from trueup.selective import kernels
from trueup.selective.geometry import placed
from trueup.selective.version_space import VersionSpace, rounding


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

    @classmethod
    def fetched(cls, rows: int, results: tuple[Any, ...]) -> Self:
        """From a kernel's padded results."""
        return cls(*(np.asarray(result)[:rows] for result in results))


class Stage(Protocol):
    def __call__(self, chunk: Floats, shape: int) -> RowBounds:
        """Bounds for a chunk, which is padded to ``shape`` rows. Call it with x64 enabled."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cones:
    """The padded anchors and assumptions on JAX's device, in one precision.

    Attributes
    ----------
    centre : (features,)
    anchors : (anchors, features)
        Less the centre.
    squares : (anchors,)
        Their squared lengths.
    blocks, labels, margins, lipschitz
        As in `kernels.bounds_from_distances`.
    tolerance
        A row is given up if one of its distances may be too long by this share.
    """

    centre: Array
    anchors: Array
    squares: Array
    blocks: Array
    labels: Array
    margins: Array
    lipschitz: Array
    tolerance: Array

    @classmethod
    def of(cls, space: VersionSpace, dtype: type, tolerance: float) -> Self:
        some = space.anchors[:: 1 + len(space.anchors) // 32]
        centre: Floats = np.median(some, axis=0).astype(dtype)
        anchors = padded((space.anchors - centre).astype(dtype), _anchor_rows(space))
        parts = (
            centre,
            anchors,
            np.vecdot(anchors, anchors),
            *_assumptions(space, dtype),
            dtype(tolerance),
        )
        # Naming the device binds other threads to the caller's choice of it.
        return cls(*jax.device_put(parts, jax.device_put(centre).device))

    def centred(self, chunk: Array) -> Array:
        return (chunk - self.centre).astype(self.anchors.dtype)

    def distances(self, squares: Array, excess: Array) -> Array:
        """Roots of ``squares``, or minus infinity where they are too short to trust.

        That makes the row's bound infinite, which flags it without a pass over the distances.
        """
        return jnp.where(squares < excess / self.tolerance, -jnp.inf, jnp.sqrt(squares))

    def error(self, lower: Array, excess: Array) -> Array:
        """`RowBounds.error` for bounds that were made from `distances`."""
        trusted = (lower < jnp.inf).all(axis=1)
        return jnp.where(trusted, excess / jnp.sqrt(excess / self.tolerance), jnp.inf)


@dataclass(frozen=True)
class ByProduct:
    """The stage that takes every distance from one matrix product."""

    space: VersionSpace
    cones: Cones

    def __call__(self, chunk: Floats, shape: int) -> RowBounds:
        results = _product_kernel(self.rows(chunk, shape), self.cones, len(self.space.classes))
        return RowBounds.fetched(len(chunk), results)

    def rows(self, chunk: Floats, shape: int) -> Floats:
        """The chunk as the kernels take it, with none of its digits lost."""
        if self.space.metric == "euclidean" and is_single(chunk):
            return padded(np.asarray(chunk, np.float32), shape)
        return padded(placed(chunk, self.space.metric), shape)


@dataclass(frozen=True)
class ByDifferences:
    """The stage that gives a row the same bits in any chunk, from float64 differences."""

    space: VersionSpace
    cones: Cones

    def __call__(self, chunk: Floats, shape: int) -> RowBounds:
        distances = cdist(placed(chunk, self.space.metric), self.space.anchors)
        distances *= 1 + rounding(self.space.anchors)
        layers = list(padded(distances, shape).T[np.asarray(self.cones.blocks)])
        bounds = bounds_from_layers(layers, self.cones, len(self.space.classes))
        return RowBounds.fetched(len(chunk), (*bounds, np.zeros(shape)))


@partial(jax.jit, static_argnames="classes")
def bounds_from_layers(distances: list[Array], cones: Cones, classes: int) -> tuple[Array, Array]:
    return kernels.bounds_from_distances(
        distances, cones.blocks, cones.labels, cones.margins, cones.lipschitz, classes
    )


@partial(jax.jit, static_argnames="classes")
def _product_kernel(chunk: Array, cones: Cones, classes: int) -> tuple[Array, Array, Array]:
    squares, excess = kernels.squared_ceilings(
        cones.centred(chunk), cones.anchors, cones.squares, cones.blocks
    )
    distances = [cones.distances(layer, excess) for layer in squares]
    lower, upper = bounds_from_layers(distances, cones, classes)
    return lower, upper, cones.error(lower, excess)


def is_single(points: np.ndarray) -> bool:
    """Whether the points are floats that float32 holds exactly."""
    return points.dtype.kind == "f" and points.itemsize <= 4


def padded(values: np.ndarray, rows: int) -> np.ndarray:
    """``values`` with its last row repeated."""
    extra = rows - len(values)
    return np.concatenate([values, np.repeat(values[-1:], extra, axis=0)]) if extra else values


def padded_size(rows: int) -> int:
    return max(256, 1 << (rows - 1).bit_length())


def _anchor_rows(space: VersionSpace) -> int:
    """At most 16 sizes from one power of two to the next."""
    step = max(16, padded_size(len(space.anchors)) // 32)
    return -(-len(space.anchors) // step) * step


def _assumptions(space: VersionSpace, dtype: type) -> tuple[np.ndarray, ...]:
    """Blocks, labels, margins and constants, in shapes that the labels do not affect."""
    rows, classes = _anchor_rows(space), len(space.classes)
    # Blocks save a pass over the distances, but take longer to compile.
    depth = 8 if rows >= max(256, 8 * classes) else 1
    members = (np.flatnonzero(space.codes == code) for code in np.unique(space.codes))
    blocks = np.concatenate([padded(own, -(-len(own) // depth) * depth) for own in members])
    blocks = padded(blocks.reshape(-1, depth), rows // depth + classes * (depth > 1))
    margins = np.pad(space.margins, (0, rows - len(space.margins)), constant_values=-np.inf)
    return (
        blocks.T.astype(np.int32, order="C"),
        padded(space.codes, rows).astype(np.int32),
        margins.astype(dtype),
        space.lipschitz.astype(dtype),
    )
