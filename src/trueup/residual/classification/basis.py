"""What the residual is built from: label-free directions in logit space, and kernels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from trueup.arrays import Floats
from trueup.inputs.features import Features
from trueup.residual.classification.logits import (
    centred,
    matching_offsets,
    probability_floor,
    unit_length,
)
from trueup.residual.classification.pool import PoolGeometry
from trueup.storage import storable

# Standard deviations beyond which a covariate stops moving the correction.
_REACH = 4.0
_CATEGORY_WIDTH = 64
_KNOTS = np.linspace(-2, 2, 5)

# The weights tend to move together: if the pool's opinions deserve trust, f0 deserves less.
_JOINT_MOVE = {
    "temperature": -0.4,
    "balance": 0.4,
    "neighbours": 0.25,
    "clusters": 0.25,
    "trend": 0.3,
}
_WEIGHT_SPREAD = 0.3

# Each kernel is exp(-decay |a - b|²), or a·b without a decay, beside this much noise.
_KERNELS = {
    "f0": (1.0, 2.0),
    "smooth": (0.5, 0.2),
    "local": (1.0, 0.3),
    "linear": (None, 1.0),
    "additive": (None, 1.0),
}


@dataclass(frozen=True)
class Design:
    """Rows as the model sees them.

    Attributes
    ----------
    logits : (rows, classes)
        The prior's centre: log f0.
    directions : (directions, rows, classes)
        Ways in which to move the logits, each with one weight to learn.
    coordinates
        For each kernel by name, the (rows, dimensions) points that it compares.
    """

    logits: Floats
    directions: Floats
    coordinates: dict[str, Floats]

    def kernels(self, others: dict[str, Floats]) -> list[Floats]:
        """Each kernel's (rows, other rows) matrix."""
        matrices = []
        for name, points in self.coordinates.items():
            matrix, decay = points @ others[name].T, _KERNELS[name][0]
            if decay is not None:
                # Such points have length one, so |a - b|² = 2 - 2 a·b.
                matrix -= 1
                matrix *= 2 * decay
                np.exp(matrix, out=matrix)
            matrices.append(matrix)
        return matrices

    @property
    def noises(self) -> list[float]:
        return [_KERNELS[name][1] for name in self.coordinates]

    @property
    def prior_covariance(self) -> Floats:
        """Covariance of the directions' weights, whose mean is zero."""
        move = np.array(list(_JOINT_MOVE.values()))[: len(self.directions)]
        return _WEIGHT_SPREAD**2 * np.eye(len(move)) + np.outer(move, move)


@storable
@dataclass(frozen=True)
class Basis:
    """Turns covariates and f0 into a `Design`, one row at a time and without any label.

    Attributes
    ----------
    floor
        The probability that stands in for f0's zeros.
    balance : (classes,)
        Logit offsets under which f0 uses the classes equally often in the pool.
    level_points
        For each category column, (levels + 1, width) coordinates; the last is an unseen level.
    geometry
        None without covariates.
    """

    floor: float
    balance: Floats
    level_points: tuple[Floats, ...]
    is_embedding: bool
    geometry: PoolGeometry | None

    @classmethod
    def fit(
        cls, features: Features, f0: Floats, levels: list[int], is_embedding: bool, seed: int
    ) -> Self:
        """Learn from a sample of the pool. ``levels`` counts each category column's levels."""
        floor, classes = probability_floor(f0), f0.shape[1]
        floored = np.maximum(f0, floor)
        balance = matching_offsets(floored, np.full(classes, 1 / classes))
        rng = np.random.default_rng(seed)
        level_points = tuple(_level_points(count, rng) for count in levels)
        basis = cls(floor, balance, level_points, is_embedding, None)
        if features.numeric.shape[1] + len(levels) == 0:
            return basis
        points = basis._on_sphere(*basis._columns(features))
        geometry = PoolGeometry.fit(points, np.log(floored), balance, seed)
        return cls(floor, balance, level_points, is_embedding, geometry)

    def design(self, features: Features, f0: Floats) -> Design:
        logits = centred(np.log(np.maximum(f0, self.floor)))
        directions: list[Any] = [logits, np.broadcast_to(self.balance, logits.shape)]
        coordinates = {"f0": np.sqrt(softmax(logits, axis=1))}
        if self.geometry is not None:
            numbers, categories = self._columns(features)
            coordinates["smooth"] = self._on_sphere(numbers, categories)
            opinions, coordinates["local"] = self.geometry.consult(coordinates["smooth"])
            directions += opinions
            if not self.is_embedding:
                columns = numbers.shape[1] + len(self.level_points)
                bumps = np.exp(-((numbers[:, :, None] - _KNOTS) ** 2)).reshape(len(f0), -1)
                coordinates["linear"] = np.hstack([numbers, categories]) / np.sqrt(columns)
                coordinates["additive"] = np.hstack([bumps, categories]) / np.sqrt(columns)
        return Design(logits, np.stack(directions), coordinates)

    def _columns(self, features: Features) -> tuple[Floats, Floats]:
        """The numbers, kept within reach, and the categories' coordinates side by side."""
        levels = zip(self.level_points, features.codes.T, strict=True)
        categories = [np.empty((len(features), 0)), *(points[codes] for points, codes in levels)]
        return np.clip(features.numeric, -_REACH, _REACH), np.hstack(categories)

    def _on_sphere(self, numbers: Floats, categories: Floats) -> Floats:
        if self.is_embedding:
            # Counted as single columns, categories would vanish beside hundreds of dimensions.
            return unit_length(np.hstack([unit_length(numbers), unit_length(categories) / 2]))
        # A constant coordinate keeps apart the rows that differ only in their length.
        height = np.full((len(numbers), 1), np.sqrt(numbers.shape[1] + len(self.level_points)))
        return unit_length(np.hstack([numbers, categories, height]))


def _level_points(levels: int, rng: np.random.Generator) -> Floats:
    """Orthogonal unit vectors for the levels; random, nearly orthogonal ones if there are many."""
    if levels <= _CATEGORY_WIDTH:
        points = np.eye(levels)
    else:
        points = unit_length(rng.normal(size=(levels, _CATEGORY_WIDTH)))
    return np.vstack([points, np.zeros(points.shape[1])])
