"""Greedy cover of a set of points, on the sparse graph of pairs within a radius."""

import numpy as np
from scipy.sparse import csr_array

from trueup.arrays import Floats, Ints, row_chunks
from trueup.selective.geometry import squared_distances

_CHUNK_CELLS = 2**20


def pair_distances(points: Floats) -> Floats:
    """Distances from a few hundred of the (shuffled) points to many of the others."""
    probes = min(256, len(points))
    centred = points[:4096] - np.median(points[:probes], axis=0)
    squares = squared_distances(centred[:probes], centred)
    # What is left of the distance between copies is rounding error.
    squares[squares < 1e-13 * (centred**2).sum(axis=1)] = 0
    return np.sqrt(squares[np.eye(probes, len(centred)) == 0])


def automatic_radius(distances: Floats, share: float) -> float:
    """The radius at which a ball holds ``share`` of the points, not counting copies."""
    apart = distances[distances > 0]
    if len(apart) == 0:
        return 1.0
    return float(np.quantile(apart, min(share, 1.0)) * max(share, 1.0) ** 0.5)


def similarity_graph(points: Floats, radius: float) -> csr_array:
    """``1 - |x_i - x_j|² / radius²`` for the pairs within ``radius``, built in chunks of rows."""
    scaled = (points - np.median(points[:256], axis=0)) / radius
    squares = (scaled**2).sum(axis=1, keepdims=True)
    # Float32 is twice as fast, and good to about 1e-4 if no point is many radii from the centre.
    dtype, tolerance = (np.float32, 1e-5) if squares.max() < 30 else (np.float64, 1e-9)
    ones = np.ones_like(squares)
    left: Floats = np.hstack([2 * scaled, 1 + tolerance - squares, ones]).astype(dtype)
    right: Floats = np.hstack([scaled, ones, -squares]).T.astype(dtype, order="C")
    values, columns, counts = [], [], [np.zeros(1, dtype=int)]
    for rows in row_chunks(len(points), max(64, _CHUNK_CELLS // len(points))):
        block = left[rows] @ right
        block[np.arange(len(block)), np.arange(rows.start, rows.stop)] = 1 + tolerance
        inside = np.flatnonzero(block > 0)
        # Rounding can push copies of a distant outlier far above one.
        values.append(np.minimum(block.ravel()[inside], 1 + tolerance).astype(np.float32))
        columns.append((inside % len(points)).astype(np.int32))
        counts.append(np.diff(np.searchsorted(inside, np.arange(len(block) + 1) * len(points))))
    starts = np.cumsum(np.concatenate(counts), dtype=np.int32)
    return csr_array((np.concatenate(values), np.concatenate(columns), starts), (len(points),) * 2)


def existing_cover(points: Floats, anchors: Floats, radius: float) -> Floats:
    """Each point's similarity to the nearest of ``anchors``, or zero beyond ``radius``."""
    cover = np.zeros(len(points))
    if len(anchors):
        centre = np.median(points[:256], axis=0)
        others = anchors - centre
        for rows in row_chunks(len(points), max(64, _CHUNK_CELLS // len(anchors))):
            nearest = squared_distances(points[rows] - centre, others).min(axis=1)
            cover[rows] = np.maximum(1 + 1e-9 - nearest / radius**2, 0)
    return cover


def greedy(graph: csr_array, weights: Floats, cover: Floats, budget: int) -> Ints:
    """Up to ``budget`` points that raise ``Σ_j weights_j · max(cover_j, max_i graph_ij)`` most.

    Every gain is kept up to date: the graph is symmetric, so the points whose cover a pick raises
    list the gains that fall. Stops early when nothing is left to gain.
    """
    reached, gains = np.zeros(len(weights), dtype=graph.dtype), graph @ weights

    def raise_cover(points: Ints, heights: Floats) -> None:
        for part in row_chunks(len(points), max(1, _CHUNK_CELLS * len(weights) // graph.nnz)):
            links = graph[points[part]]
            counts = np.diff(links.indptr)
            # A neighbour loses the part of its similarity between the old cover and the new.
            links.data = np.minimum(links.data, heights[part].repeat(counts))
            links.data = np.maximum(links.data - reached[points[part]].repeat(counts), 0)
            gains[:] -= weights[points[part]] @ links
        reached[points] = heights

    raise_cover(np.flatnonzero(cover), cover[cover > 0].astype(graph.dtype))
    picks: list[int] = []
    while len(picks) < budget and gains[point := int(gains.argmax())] > 0:
        edges = slice(*graph.indptr[point : point + 2])
        rises = graph.data[edges] > reached[graph.indices[edges]]
        # Rounding leaves a trace of gain on points that have none.
        if rises.any():
            picks.append(point)
            raise_cover(graph.indices[edges][rises], graph.data[edges][rises])
        gains[point] = 0
    return np.array(picks, dtype=np.int64)
