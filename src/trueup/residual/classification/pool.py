"""Second opinions on f0 from the geometry of the pool. No label enters them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.utils.extmath import randomized_svd

from trueup.arrays import Floats, Ints, row_chunks
from trueup.residual.classification.logits import centred, matching_offsets, unit_length
from trueup.storage import storable

NEIGHBOURS = 15
# Two directions for each class, within these limits.
_RANKS = (128, 512)
_CLUSTERING_STEPS = 4
_SAME = 1 - 1e-12
_CHUNK = 64
# Logits per unit of cosine similarity, and per unit of fitted probability.
_PROTOTYPE_GAIN = 10.0
_LINEAR_GAIN = 5.0


@storable("pool_geometry")
@dataclass(frozen=True)
class PoolGeometry:
    """A sample of the pool, and what f0 says about it.

    Attributes
    ----------
    axes : (dimensions, rank)
        The leading directions of the pool, in which everything below is measured.
    points : (sample, rank)
        The sample, on the unit sphere.
    votes : (sample, classes)
        f0 on the sample, balanced between the classes.
    prototypes : (classes, rank)
        The direction of each class's cluster.
    slopes : (rank, classes)
        The ridge regression of f0 on the points, about their `centre`.
    """

    axes: Floats
    points: Floats
    votes: Floats
    prototypes: Floats
    centre: Floats
    slopes: Floats

    @classmethod
    def fit(cls, points: Floats, logits: Floats, balance: Floats, seed: int) -> Self:
        """Learn from unit-length ``points``, f0's ``logits`` and the offsets that balance them."""
        rank = int(np.clip(2 * logits.shape[1], *_RANKS))
        if points.shape[1] > rank:
            single = points.astype(np.float32)
            axes = randomized_svd(single, rank, n_iter=2, random_state=seed)[2].T
        else:
            axes = np.eye(points.shape[1])
        axes = np.ascontiguousarray(axes, dtype=float)
        points = unit_length(points @ axes)
        centre = points.mean(axis=0)
        spread = points - centre
        scatter = spread.T @ spread
        ridge = max(np.trace(scatter) / len(scatter), 1e-6) * np.eye(len(scatter))
        slopes = solve(scatter + ridge, spread.T @ softmax(logits, axis=1), assume_a="pos")
        votes = softmax(logits + balance, axis=1)
        return cls(axes, points, votes, _prototypes(points, votes), centre, slopes)

    def consult(self, points: Floats) -> tuple[list[Floats], Floats]:
        """Three (rows, classes) opinions, and each point drawn halfway to its neighbours.

        The opinions are the neighbours' vote, the closeness to each class's cluster and the
        linear trend of f0.
        """
        points = unit_length(points @ self.axes)
        weights = neighbour_weights(points, self.points)
        smoothed = unit_length(points + weights @ self.points)
        opinions = [
            np.log(weights @ self.votes + 0.01 / self.votes.shape[1]),
            _PROTOTYPE_GAIN * smoothed @ self.prototypes.T,
            _LINEAR_GAIN * (points - self.centre) @ self.slopes,
        ]
        return [centred(opinion) for opinion in opinions], smoothed


def neighbour_weights(points: Floats, pool: Floats) -> csr_array:
    """(rows, pool) weights on each row's nearest pool rows, summing to one unless all are tied.

    A weight falls to zero as its neighbour is about to be replaced, so that rounding and ties
    cannot make the result jump. A row is not its own neighbour, so it is treated alike in and
    out of the pool.
    """
    count = min(NEIGHBOURS + 1, len(pool))
    nearest = np.empty((len(points), count), dtype=np.int64)
    closeness = np.empty(nearest.shape)
    # Pool rows are dealt into stacks. The nearest of all lie in the stacks with the nearest tops.
    stacks = max(count, math.isqrt(count * len(pool)))
    depth = -(-len(pool) // stacks)
    buffer = np.full((min(len(points), _CHUNK), depth * stacks), -np.inf)
    for rows in row_chunks(len(points), _CHUNK):
        cosines = buffer[: rows.stop - rows.start]
        np.matmul(points[rows], pool.T, out=cosines[:, : len(pool)])
        dealt = cosines.reshape(-1, depth, stacks).mT
        tops = dealt.max(axis=2)
        itself = tops > _SAME
        dealt[itself] = np.where(dealt[itself] > _SAME, -1, dealt[itself])
        tops[itself] = dealt[itself].max(axis=1)
        field = (_largest(tops, count)[:, :, None] + stacks * np.arange(depth)).reshape(
            len(tops), -1
        )
        each = np.arange(len(tops))[:, None]
        nearest[rows] = field[each, _largest(cosines[each, field], count)]
        closeness[rows] = cosines[each, nearest[rows]]
    weights = closeness - closeness.min(axis=1, keepdims=True)
    weights /= weights.sum(axis=1, keepdims=True) + 1e-6
    starts = count * np.arange(len(points) + 1)
    return csr_array((weights.ravel(), nearest.ravel(), starts), (len(points), len(pool)))


def _largest(values: Floats, count: int) -> Ints:
    return np.argpartition(values, -count, axis=1)[:, -count:]


def _prototypes(points: Floats, votes: Floats) -> Floats:
    """Soft k-means on the sphere, one cluster per class, tethered to f0's ``votes``."""
    even = np.full(votes.shape[1], 1 / votes.shape[1])
    prototypes = unit_length(votes.T @ points)
    for _ in range(_CLUSTERING_STEPS):
        members = votes * np.exp(2 * _PROTOTYPE_GAIN * points @ prototypes.T)
        members *= np.exp(matching_offsets(members, even, steps=5))
        prototypes = unit_length((members / members.sum(axis=1, keepdims=True)).T @ points)
    return prototypes
