"""One family of covariance functions, and the members of it that the prior mixes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.prior import Prior
from trueup.storage import storable

_SCALE_STEP = 3.0


@storable("points")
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

    def matches(self, other: "Points") -> list[Bools]:
        """For each category, the (n, len(other)) pairs of rows that share a level."""
        pairs = zip(self.codes.T, other.codes.T, strict=True)
        return [own[:, None] == theirs for own, theirs in pairs]


@storable("kernel")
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

    def __call__(self, a: Points, b: Points, dtype: DTypeLike = np.float64) -> Floats:
        """The (len(a), len(b)) covariance. Pass the same object twice for a set with itself."""
        return self.covariance(a, b, self.terms(a, b), dtype)

    def terms(self, a: Points, b: Points, *, with_slope: bool = False) -> "Terms":
        terms = Terms(a.matches(b))
        if self.matern:
            distance = distances(a, b, 2 * self.smoothness * self.relevance, terms.matches)
            terms.matern, terms.matern_slope = matern(distance, self.smoothness, with_slope)
        if self.drift:
            # A row without a time is far from every other.
            terms.lag = np.fmin(self.drift_rate * np.abs(a.time[:, None] - b.time), 50.0)
            if a is b:
                np.fill_diagonal(terms.lag, 0.0)
            terms.drift = np.exp(-terms.lag)
        return terms

    def curves(self, terms: "Terms") -> list[tuple[float, Floats]]:
        """The variance and correlations of the Matérn term and of the drift, if they are there."""
        pairs = ((self.matern, terms.matern), (self.drift, terms.drift))
        return [pair for pair in pairs if pair[0]]

    def covariance(
        self, a: Points, b: Points, terms: "Terms", dtype: DTypeLike = np.float64
    ) -> Floats:
        covariance = a.linear.astype(dtype) @ (b.linear * self.slopes).astype(dtype).T
        covariance += float(self.offset)
        for variance, term in [*zip(self.effects, terms.matches, strict=True), *self.curves(terms)]:
            if variance:
                covariance += np.multiply(term, variance, dtype=dtype)
        return covariance


@dataclass
class Terms:
    """The unscaled pieces of a covariance matrix and of its gradient."""

    matches: list[Any]
    matern: Any = None
    matern_slope: Any = None
    drift: Any = None
    lag: Any = None


def block_rows(centres: int) -> int:
    """How many rows to take at once: their covariances fit the cache, yet fill a matrix product."""
    return min(max(192, 192_000 // centres), 1024)


def distances(
    a: Points, b: Points, relevance: Floats, matches: list[Bools], dtype: DTypeLike = np.float64
) -> Floats:
    """(len(a), len(b)) distances whose squares have the weights ``relevance``."""
    numbers = a.position.shape[1]
    weights = relevance[:numbers]
    # |a|² + |b|² - 2ab, with the norms folded into one matrix product.
    left, right = np.ones((len(a), numbers + 2), dtype), np.ones((len(b), numbers + 2), dtype)
    left[:, 2:], left[:, 0] = a.position, a.position**2 @ weights
    right[:, 2:], right[:, 1] = b.position * (-2 * weights), b.position**2 @ weights
    squared = left @ right.T
    for cost, match in zip(relevance[numbers:].astype(dtype), matches, strict=True):
        squared += cost * ~match
    # Rounding can leave a zero slightly negative.
    return np.sqrt(np.abs(squared, out=squared), out=squared)


def matern(scaled: Floats, smoothness: float, with_slope: bool = False) -> tuple[Floats, Any]:
    """Matérn correlation, and its derivative in the squared distance if asked for.

    ``scaled`` is the distance times √(2 · smoothness), and is overwritten.
    """
    decay = np.negative(scaled)
    np.exp(decay, out=decay)
    if smoothness == 0.5:
        # The derivative is unbounded at zero, where the distance has no gradient to pass on.
        return decay, -0.5 * decay / np.maximum(scaled, 1e-4) if with_slope else None
    if smoothness == 1.5:
        scaled += 1
        scaled *= decay
        return scaled, -1.5 * decay if with_slope else None
    slope = -5 / 6 * (1 + scaled) * decay if with_slope else None
    return (1 + scaled + scaled**2 / 3) * decay, slope


def length_scales(prior: Prior, dimensions: int, labels: int) -> list[float]:
    """The prior's length scales, after any shorter ones that so many labels can resolve."""
    # A standardised covariate spans about four units, and a scale needs some labels within it.
    spacing = 4 * max(labels / 4, 1) ** (-1 / dimensions) / np.sqrt(dimensions)
    scales = list(prior.length_scales)
    while min(scales) / _SCALE_STEP > spacing and len(scales) < len(prior.length_scales) + 3:
        scales.insert(0, min(scales) / _SCALE_STEP)
    return scales


def prior_kernels(
    prior: Prior, numbers: int, categories: int, labels: int = 0
) -> tuple[list[Kernel], Floats]:
    """The fixed kernels, each of about unit variance, and their prior probabilities.

    They depend on the table's shape alone, never on the labels' values.
    """
    only_f0 = np.r_[1.0, np.zeros(numbers - 1)]
    dimensions = numbers + categories
    # f0 is usually a function of the covariates, and then adds no dimension to fill.
    scales = length_scales(prior, max(dimensions - 1, 1), labels)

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
        [kernel(0.3, 0.3, 0.3, 2, scale) for scale in scales],
    ]
    weighted = [
        (member, weight / len(members))
        for members, weight in zip(shapes, prior.shape_weights, strict=True)
        for member in members
        if weight > 0
    ]
    weights = np.array([weight for _, weight in weighted])
    return [member for member, _ in weighted], weights / weights.sum()
