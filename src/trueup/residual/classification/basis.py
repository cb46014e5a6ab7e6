"""What the residual is built from: directions in logit space, kernels and candidate effects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from trueup.arrays import Floats, Ints, row_chunks
from trueup.inputs.features import Features
from trueup.residual.classification.logits import (
    centred,
    matching_offsets,
    probability_floor,
    unit_length,
)
from trueup.residual.classification.pool import PoolGeometry
from trueup.residual.classification.processes import LowRank
from trueup.residual.classification.sparse import candidate_effects
from trueup.residual.nystrom import MOST_EXACT_LABELS
from trueup.storage import storable
from trueup.threads import workers

# Standard deviations beyond which a covariate stops moving the correction.
_REACH = 4.0
_CATEGORY_WIDTH = 64

# The directions in order, and how their weights tend to move together: where the pool's opinions
# deserve trust, f0 itself deserves less.
JOINT_MOVE = {
    "temperature": -0.4,
    "balance": 0.4,
    "neighbours": 0.25,
    "clusters": 0.25,
    "trend": 0.3,
}

# Each kernel is exp(-decay |a - b|²) between unit vectors, or a·b if it has no decay.
_DECAY = {"f0": 1.0, "smooth": 0.5, "local": 1.0}
NOISE = {"f0": 2.0, "smooth": 0.2, "local": 0.3, "linear": 1.0}
_DETAILED, _LEAST_SHARE = ("smooth", "linear"), 0.25

type Coordinates = dict[str, Floats]


@dataclass(frozen=True)
class Design:
    """Rows as the model sees them.

    Attributes
    ----------
    logits : (rows, classes)
        The prior's centre: log f0.
    directions : (directions, rows, classes)
        Ways in which to move the logits, each with one weight to learn.
    candidates : (rows, candidates)
        Standardised effects, of which a few may matter.
    kernels
        Each kernel's (rows, basis rows) matrix, by name. In an exact fit, every labelled row is
        a basis row.
    """

    logits: Floats
    directions: Floats
    candidates: Floats
    kernels: Mapping[str, Floats | LowRank]

    def __getitem__(self, rows: Ints) -> Design:
        kernels = {name: kernel[rows] for name, kernel in self.kernels.items()}
        return Design(self.logits[rows], self.directions[:, rows], self.candidates[rows], kernels)


@storable("class_basis")
@dataclass(frozen=True)
class Basis:
    """Turns covariates and f0 into a `Design`, row by row and without any label.

    Attributes
    ----------
    floor
        The probability that stands in for f0's zeros.
    balance : (classes,)
        Logit offsets under which f0 uses the classes equally often in the pool.
    level_points
        For each category column, (levels + 1, width) coordinates; an unseen level is last.
    geometry
        None without covariates.
    centre, scale : (candidates,)
    """

    floor: float
    balance: Floats
    level_points: tuple[Floats, ...]
    is_embedding: bool
    geometry: PoolGeometry | None = None
    centre: Floats | float = 0.0
    scale: Floats | float = 1.0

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
        basis = cls(floor, balance, level_points, is_embedding)
        if features.numeric.shape[1] + len(levels) == 0:
            return basis
        columns = basis._columns(features)
        geometry = PoolGeometry.fit(basis._on_sphere(*columns), np.log(floored), balance, seed)
        candidates = candidate_effects(*columns, classes, bend=not is_embedding)
        # The floor keeps a rare level or a constant from being blown up.
        scale = np.maximum(candidates.std(axis=0), 0.1)
        return replace(basis, geometry=geometry, centre=candidates.mean(axis=0), scale=scale)

    def design(
        self,
        features: Features,
        f0: Floats,
        others: Coordinates | None = None,
        stretch: float = 1.0,
    ) -> tuple[Design, Coordinates]:
        """The rows' design and coordinates. Kernels compare them to ``others``, or themselves.

        ``stretch`` multiplies the kernels' length scales.
        """
        logits = centred(np.log(np.maximum(f0, self.floor)))
        directions = [logits, np.broadcast_to(self.balance, logits.shape)]
        coordinates = {"f0": np.sqrt(softmax(logits, axis=1))}
        numbers, categories = self._columns(features)
        if self.geometry is not None:
            coordinates["smooth"] = self._on_sphere(numbers, categories)
            opinions, coordinates["local"] = self.geometry.consult(coordinates["smooth"])
            directions += opinions
            if not self.is_embedding:
                coordinates["linear"] = np.hstack([numbers, categories]) / self._length(numbers)
        effects = candidate_effects(numbers, categories, f0.shape[1], bend=not self.is_embedding)
        kernels = kernels_between(coordinates, coordinates if others is None else others, stretch)
        candidates = (effects - self.centre) / self.scale
        return Design(logits, np.stack(directions), candidates, kernels), coordinates

    def expanded_design(
        self, features: Features, f0: Floats, basis_rows: Ints, stretch: float = 1.0
    ) -> tuple[Design, Coordinates]:
        """`design` for many rows, with the kernels expanded on a few, and those few's coordinates.

        The large arrays are filled a chunk at a time, and in single precision. If the basis is
        every row, the smooth kernel is exact and the others take the first few.
        """
        first, coordinates = self.design(features[basis_rows], f0[basis_rows], {})
        kernels: dict[str, Floats | LowRank] = {}
        is_exact = len(basis_rows) == len(f0)
        size = min(len(basis_rows), MOST_EXACT_LABELS) if is_exact else len(basis_rows)
        for name, points in coordinates.items():
            if is_exact and name == "smooth":
                coordinates[name] = points[np.argsort(basis_rows)]
                single = coordinates[name].astype(np.float32)
                kernels[name] = kernel_matrix(name, single @ single.T, stretch)
                continue
            # The other kernels lose little on fewer rows. All become exact as the basis grows.
            share = 1.0 if name in _DETAILED else max(size / len(f0), _LEAST_SHARE)
            points = points[: math.ceil(share * size)]
            kernels[name], needed = LowRank.empty(
                kernel_matrix(name, points @ points.T, stretch), len(f0)
            )
            coordinates[name] = points[needed]
        expanded = {name: each for name, each in kernels.items() if isinstance(each, LowRank)}
        centres = {name: coordinates[name] for name in expanded}
        design = Design(
            np.empty_like(f0),
            np.empty((len(first.directions), *f0.shape), np.float32),
            np.empty((len(f0), first.candidates.shape[1]), np.float32),
            kernels,
        )

        def fill(rows: slice) -> list[Floats]:
            part = self.design(features[rows], f0[rows], centres, stretch)[0]
            design.logits[rows], design.candidates[rows] = part.logits, part.candidates
            design.directions[:, rows] = part.directions
            return [expanded[name].fill(rows, np.asarray(part.kernels[name])) for name in expanded]

        with workers() as threads:
            for grams in threads.map(fill, row_chunks(len(f0), 1024)):
                for kernel, gram in zip(expanded.values(), grams, strict=True):
                    kernel.gram[:] += gram
        return design, coordinates

    def _columns(self, features: Features) -> tuple[Floats, Floats]:
        """The numbers, kept within reach, and the categories' coordinates side by side."""
        levels = zip(self.level_points, features.codes.T, strict=True)
        categories = [np.empty((len(features), 0)), *(points[codes] for points, codes in levels)]
        return np.clip(features.numeric, -_REACH, _REACH, dtype=float), np.hstack(categories)

    def _length(self, numbers: Floats) -> float:
        """The typical length of a row of standardised numbers and categories."""
        return np.sqrt(numbers.shape[1] + len(self.level_points))

    def _on_sphere(self, numbers: Floats, categories: Floats) -> Floats:
        if not self.is_embedding:
            # A constant coordinate keeps apart the rows that differ only in their length.
            height = np.full((len(numbers), 1), self._length(numbers))
            return unit_length(np.hstack([numbers, categories, height]))
        if not self.level_points:
            return unit_length(numbers)
        # Counted as single columns, categories would vanish beside hundreds of dimensions.
        return unit_length(np.hstack([unit_length(numbers), unit_length(categories) / 2]))


def kernels_between(rows: Coordinates, others: Coordinates, stretch: float) -> dict[str, Floats]:
    return {name: kernel_matrix(name, rows[name] @ at.T, stretch) for name, at in others.items()}


def kernel_matrix(name: str, matrix: Floats, stretch: float) -> Floats:
    """The kernel, from the inner products of its coordinates. Overwrites them."""
    if name not in _DECAY:
        return matrix
    # Between unit vectors, |a - b|² = 2 - 2 a·b.
    matrix -= 1
    matrix *= 2 * _DECAY[name] / stretch**2
    return np.exp(matrix, out=matrix)


def _level_points(levels: int, rng: np.random.Generator) -> Floats:
    """Orthogonal unit vectors for the levels; random, nearly orthogonal ones if there are many.

    An unseen level lies at their mean.
    """
    few = levels <= _CATEGORY_WIDTH
    points = np.eye(levels) if few else unit_length(rng.normal(size=(levels, _CATEGORY_WIDTH)))
    return np.vstack([points, points.mean(axis=0)])
