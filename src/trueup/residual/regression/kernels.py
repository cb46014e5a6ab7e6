"""One family of covariance functions, and the members of it that the prior mixes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.arrays import Floats, Ints
from trueup.residual.prior import Prior
from trueup.storage import storable


@storable
@dataclass(frozen=True)
class Points:
    """Rows as the kernels see them.

    Attributes
    ----------
    linear : (n, p)
        Regressors of the linear term, bounded; f0 is the first.
    position : (n, p)
        Coordinates for the Matérn term.
    codes : (n, c)
        Category levels; -1 matches no labelled row.
    time : (n,)
        Standardised time, NaN where unknown.
    """

    linear: Floats
    position: Floats
    codes: Ints
    time: Floats

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> "Points":
        return Points(self.linear[rows], self.position[rows], self.codes[rows], self.time[rows])


@storable
@dataclass(frozen=True)
class Kernel:
    """The variances of an offset, slopes, category effects, a Matérn term and a drift in time.

    Attributes
    ----------
    slopes : (p,)
    effects : (c,)
    relevance : (p + c,)
        Weights in the Matérn term's squared distance: inverse squared length scales for the
        numbers, then the cost of a mismatch in each category.
    drift_rate
        The drift's correlation over a time lag t is ``exp(-drift_rate * t)``.
    """

    offset: float
    slopes: Floats
    effects: Floats
    matern: float
    relevance: Floats
    smoothness: float
    drift: float = 0.0
    drift_rate: float = 1.0

    @property
    def is_linear(self) -> bool:
        return not (self.matern or self.drift or self.effects.any())

    def linear_features(self, points: Points) -> Floats:
        """(n, q) features whose inner products are the offset and slope terms."""
        used = self.slopes > 0
        scaled = points.linear[:, used] * np.sqrt(self.slopes[used])
        return np.column_stack([np.full(len(points), np.sqrt(self.offset)), scaled])

    def variance(self, points: Points) -> Floats:
        constant = self.offset + self.effects.sum() + self.matern + self.drift
        return constant + points.linear**2 @ self.slopes

    def __call__(self, a: Points, b: Points) -> Floats:
        """The (len(a), len(b)) covariance. Pass the same object twice for a set with itself."""
        return self.terms(a, b).covariance

    def terms(self, a: Points, b: Points, *, with_slope: bool = False) -> "Terms":
        covariance = self.linear_features(a) @ self.linear_features(b).T
        terms = Terms(covariance, [])
        if self.is_linear:
            return terms
        for column, effect in enumerate(self.effects):
            terms.matches.append(a.codes[:, column, None] == b.codes[:, column])
            covariance += effect * terms.matches[-1]
        if self.matern:
            squared = self._squared_distance(a, b, terms.matches)
            terms.matern, terms.matern_slope = matern(squared, self.smoothness, with_slope)
            covariance += self.matern * terms.matern
        if self.drift:
            # A row without a time is far from every other.
            terms.lag = np.fmin(self.drift_rate * np.abs(a.time[:, None] - b.time), 50.0)
            if a is b:
                np.fill_diagonal(terms.lag, 0.0)
            terms.drift = np.exp(-terms.lag)
            covariance += self.drift * terms.drift
        return terms

    def _squared_distance(self, a: Points, b: Points, matches: list[Any]) -> Floats:
        weights, mismatch = np.split(self.relevance, [a.position.shape[1]])
        # |a|² + |b|² - 2ab, with the norms folded into one matrix product.
        left = [-2 * a.position * weights, a.position**2 @ weights, np.ones(len(a))]
        right = [b.position, np.ones(len(b)), b.position**2 @ weights]
        squared = np.column_stack(left) @ np.column_stack(right).T
        for cost, match in zip(mismatch, matches, strict=True):
            squared += cost * ~match
        return np.maximum(squared, 0.0, out=squared)


@dataclass
class Terms:
    """A covariance matrix with the unscaled pieces that its gradient needs."""

    covariance: Floats
    matches: list[Any]
    matern: Any = None
    matern_slope: Any = None
    drift: Any = None
    lag: Any = None


def matern(squared: Floats, smoothness: float, with_slope: bool = False) -> tuple[Floats, Any]:
    """Matérn correlation at squared distances, and its derivative in them if asked for."""
    scaled = np.sqrt(2 * smoothness * squared)
    decay = np.exp(-scaled)
    if smoothness == 0.5:
        # The derivative is unbounded at zero, where the distance has no gradient to pass on.
        return decay, -0.5 * decay / np.maximum(scaled, 1e-4) if with_slope else None
    if smoothness == 1.5:
        scaled += 1
        scaled *= decay
        return scaled, -1.5 * decay if with_slope else None
    slope = -5 / 6 * (1 + scaled) * decay if with_slope else None
    return (1 + scaled + scaled**2 / 3) * decay, slope


def prior_kernels(prior: Prior, numbers: int, categories: int) -> tuple[list[Kernel], Floats]:
    """The fixed kernels, each of about unit variance, and their prior probabilities.

    They depend on the table's shape alone, never on the labels.
    """
    only_f0 = np.r_[1.0, np.zeros(numbers - 1)]
    dimensions = numbers + categories

    def kernel(f0: float, slopes: float, effects: float, curve: float, scale: float = 1) -> Kernel:
        effects = effects if categories else 0.0
        total = 1 + f0 + slopes + effects + curve
        return Kernel(
            offset=1 / total,
            slopes=(f0 * only_f0 + slopes / numbers) / total,
            effects=np.full(categories, effects / max(categories, 1) / total),
            matern=curve / total,
            relevance=np.full(dimensions, 1 / (dimensions * scale**2)),
            smoothness=prior.smoothness,
        )

    shapes = [
        [kernel(0, 0, 0, 0)],
        [kernel(0.5, 0, 0, 0)],
        [kernel(0.5, 1, 0, 0), *([kernel(0.5, 0.5, 1, 0)] if categories else [])],
        [kernel(0.3, 0.3, 0.3, 2, scale) for scale in prior.length_scales],
    ]
    weighted = [
        (member, weight / len(members))
        for members, weight in zip(shapes, prior.shape_weights, strict=True)
        for member in members
        if weight > 0
    ]
    weights = np.array([weight for _, weight in weighted])
    return [member for member, _ in weighted], weights / weights.sum()
