"""The terms that a kernel adds up. Each is a Gaussian process that can be tuned and drawn from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from trueup.arrays import Floats, Ints
from trueup.residual.regression.paths import Paths, level_slots, matern_paths
from trueup.residual.regression.points import Pairs, Points
from trueup.storage import storable

# The waves' frequencies are multiples of the first, in radians per standard deviation.
_FIRST_FREQUENCY, _HARMONICS = 0.75, 6
_WAVE_SPECTRUM = 1 / (4 + np.arange(1, _HARMONICS + 1) ** 2)
_WAVE_SPECTRUM /= _WAVE_SPECTRUM.sum()
# At this many correlation lengths a drift has forgotten everything.
_FAR_LAG = 50.0
_PRODUCTS = 6

type Pullback = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Weights:
    """One field of a term, whose values tuning moves together.

    Attributes
    ----------
    covariates
        The covariate of each value: numbers first, then categories. None for a single value.
    is_variance
        Whether the term is proportional to these values.
    """

    name: str
    covariates: Ints | None = None
    is_variance: bool = True


class Term(ABC):
    """A zero-mean Gaussian process over rows. Subclasses are frozen dataclasses."""

    @abstractmethod
    def weights(self, numbers: int) -> list[Weights]:
        """The tunable fields, for points with so many numbers."""

    @abstractmethod
    def variance(self, points: Points) -> Floats | float:
        """(n,) prior variances."""

    @abstractmethod
    def covariance(self, pairs: Pairs, dtype: DTypeLike) -> Floats:
        """(len(a), len(b)) covariances, which the caller must not change."""

    @abstractmethod
    def differentiate(self, pairs: Pairs) -> tuple[Floats, Pullback]:
        """The covariance K among ``pairs.a``, and a map from symmetric G to ``∂ΣGK/∂weights``."""

    @abstractmethod
    def paths(self, basis: Points, count: int, rng: np.random.Generator) -> Paths:
        """``count`` functions drawn from the process."""

    def expanded(self, basis: Points, coefficients: Floats) -> Callable[[Pairs], Floats]:
        """``covariance(rows, basis) @ coefficients``, as quickly as the term allows."""
        return lambda pairs: self.covariance(pairs, pairs.dtype) @ coefficients.astype(pairs.dtype)

    def scaled(self, factor: float) -> Self:
        """The term with ``factor`` times the variance."""
        names = [weights.name for weights in self.weights(0) if weights.is_variance]
        return self.with_values({name: factor * getattr(self, name) for name in names})

    def without_negligible(self, least: float) -> Self | None:
        """Less any part that is dear to evaluate and has a variance below ``least``."""
        return self

    def with_values(self, values: dict[str, Floats | float]) -> Self:
        return replace(self, **values)  # type: ignore[type-var]


class FeatureTerm(Term):
    """A regression on a few features, with independent normal coefficients."""

    @abstractmethod
    def features(self, points: Points) -> Floats:
        """(n, q) features, which the variances do not scale."""

    @abstractmethod
    def feature_variances(self) -> Floats:
        """(q,) prior variances of their coefficients."""

    @abstractmethod
    def by_weight(self, by_feature: Floats) -> Floats:
        """A gradient in `feature_variances`, carried over to the weights."""

    def variance(self, points: Points) -> Floats:
        return self.features(points) ** 2 @ self.feature_variances()

    def covariance(self, pairs: Pairs, dtype: DTypeLike) -> Floats:
        if id(self) not in pairs.kept:
            pairs.kept[id(self)] = (self.features(pairs.b) * self.feature_variances()).T
        return self.features(pairs.a).astype(dtype) @ pairs.kept[id(self)].astype(dtype, copy=False)

    def differentiate(self, pairs: Pairs) -> tuple[Floats, Pullback]:
        features = self.features(pairs.a)
        scaled = features * np.sqrt(self.feature_variances())
        return scaled @ scaled.T, lambda pull: self.by_weight(
            np.sum(pull @ features * features, axis=0)
        )

    def paths(self, basis: Points, count: int, rng: np.random.Generator) -> Paths:
        spreads = np.sqrt(self.feature_variances())[:, None]
        slopes = spreads * rng.standard_normal((len(spreads), count))
        return lambda points: self.features(points) @ slopes

    def expanded(self, basis: Points, coefficients: Floats) -> Callable[[Pairs], Floats]:
        slopes = self.feature_variances() * (coefficients @ self.features(basis))
        return lambda pairs: self.features(pairs.a) @ slopes


@storable("linear_term")
@dataclass(frozen=True)
class Linear(FeatureTerm):
    """The variances of an offset and of (p,) slopes."""

    offset: float
    slopes: Floats

    def weights(self, numbers: int) -> list[Weights]:
        return [Weights("offset"), Weights("slopes", np.arange(numbers))]

    def features(self, points: Points) -> Floats:
        return np.column_stack([np.ones(len(points)), points.linear])

    def feature_variances(self) -> Floats:
        return np.append(self.offset, self.slopes)

    def by_weight(self, by_feature: Floats) -> Floats:
        return by_feature


@storable("waves_term")
@dataclass(frozen=True)
class Waves(FeatureTerm):
    """A smooth curve in each number alone, with (p,) variances: a short Fourier series."""

    variances: Floats

    def weights(self, numbers: int) -> list[Weights]:
        return [Weights("variances", np.arange(numbers))]

    def features(self, points: Points) -> Floats:
        position = points.position[:, self.variances > 0]
        waves = np.empty((len(points), _HARMONICS, position.shape[1]), complex)
        waves[:, 0] = np.exp(1j * _FIRST_FREQUENCY * position)
        for harmonic in range(1, _HARMONICS):
            np.multiply(waves[:, harmonic - 1], waves[:, 0], out=waves[:, harmonic])
        return waves.view(float).reshape(len(points), 2 * _HARMONICS * position.shape[1])

    def variance(self, points: Points) -> Floats:
        return np.full(len(points), self.variances.sum())

    def feature_variances(self) -> Floats:
        return np.repeat(np.outer(_WAVE_SPECTRUM, self.variances[self.variances > 0]), 2)

    def without_negligible(self, least: float) -> Self | None:
        variances = np.where(self.variances < least, 0.0, self.variances)
        return replace(self, variances=variances) if variances.any() else None

    def by_weight(self, by_feature: Floats) -> Floats:
        gradient, by_wave = np.zeros(len(self.variances)), by_feature.reshape(_HARMONICS, -1, 2)
        gradient[self.variances > 0] = _WAVE_SPECTRUM @ by_wave.sum(axis=2)
        return gradient


@storable("cycle_term")
@dataclass(frozen=True)
class Cycle(FeatureTerm):
    """A Fourier series with variance ``size``, in one number. The frequency is in radians."""

    size: float
    number: int
    frequency: float
    harmonics: int

    def weights(self, numbers: int) -> list[Weights]:
        return [Weights("size")]

    def features(self, points: Points) -> Floats:
        orders = np.arange(1, self.harmonics + 1)
        angles = np.outer(points.position[:, self.number], self.frequency * orders)
        return (np.exp(1j * angles) / (orders * np.linalg.norm(1 / orders))).view(float)

    def feature_variances(self) -> Floats:
        return np.full(2 * self.harmonics, self.size)

    def by_weight(self, by_feature: Floats) -> Floats:
        return by_feature.sum(keepdims=True)


@storable("product_term")
@dataclass(frozen=True)
class Product(Term):
    """The covariance is ``size`` times the product of the factors'."""

    size: float
    factors: tuple[Term, ...]

    def weights(self, numbers: int) -> list[Weights]:
        return [Weights("size")]

    def variance(self, points: Points) -> Floats | float:
        return math.prod((each.variance(points) for each in self.factors), start=self.size)

    def covariance(self, pairs: Pairs, dtype: DTypeLike) -> Floats:
        first, *others = (each.covariance(pairs, dtype) for each in self.factors)
        return math.prod(others, start=float(self.size) * first)

    def differentiate(self, pairs: Pairs) -> tuple[Floats, Pullback]:
        covariance = self.covariance(pairs, np.float64)
        return covariance, lambda pull: np.array([np.vdot(pull, covariance) / self.size])

    def paths(self, basis: Points, count: int, rng: np.random.Generator) -> Paths:
        # A product of paths has the right covariance, and a sum of those is nearly normal too.
        each = [[one.paths(basis, count, rng) for one in self.factors] for _ in range(_PRODUCTS)]
        spread = np.sqrt(self.size / _PRODUCTS)
        return lambda at: spread * np.sum([math.prod(p(at) for p in paths) for paths in each], 0)


@storable("effects_term")
@dataclass(frozen=True)
class Effects(Term):
    """An effect for each level of each category, with (c,) variances."""

    variances: Floats

    def weights(self, numbers: int) -> list[Weights]:
        return [Weights("variances", numbers + np.arange(len(self.variances)))]

    def variance(self, points: Points) -> float:
        return float(self.variances.sum())

    def covariance(self, pairs: Pairs, dtype: DTypeLike) -> Floats:
        total = np.multiply(pairs.matches[0], self.variances[0], dtype=dtype)
        for match, variance in zip(pairs.matches[1:], self.variances[1:], strict=True):
            total += np.multiply(match, variance, dtype=dtype)
        return total

    def differentiate(self, pairs: Pairs) -> tuple[Floats, Pullback]:
        return self.covariance(pairs, np.float64), lambda pull: np.array(
            [np.vdot(pull, match) for match in pairs.matches]
        )

    def paths(self, basis: Points, count: int, rng: np.random.Generator) -> Paths:
        slots, sizes = level_slots(basis)
        tables = [
            np.sqrt(variance) * rng.standard_normal((size, count))
            for variance, size in zip(self.variances, sizes, strict=True)
        ]
        return lambda points: np.sum(
            [table[rows] for table, rows in zip(tables, slots(points), strict=True)], axis=0
        )

    def expanded(self, basis: Points, coefficients: Floats) -> Callable[[Pairs], Floats]:
        # A row for code -1, one for each level, and a last one for any higher code.
        tables = [
            variance * np.bincount(codes + 1, coefficients, codes.max() + 3)
            for variance, codes in zip(self.variances, basis.codes.T, strict=True)
        ]

        def evaluate(pairs: Pairs) -> Floats:
            columns = zip(tables, pairs.a.codes.T, strict=True)
            return np.sum([table.take(codes + 1, mode="clip") for table, codes in columns], axis=0)

        return evaluate


@storable("matern_term")
@dataclass(frozen=True)
class Matern(Term):
    """A Matérn process in all covariates together.

    Attributes
    ----------
    size
        Its variance.
    relevance : (p + c,)
        Weights in the squared distance: inverse squared length scales for the numbers, then the
        cost of a mismatch in each category.
    is_fixed
        Whether tuning leaves the relevance alone.
    """

    size: float
    relevance: Floats
    smoothness: float
    is_fixed: bool = False

    def weights(self, numbers: int) -> list[Weights]:
        relevance = Weights("relevance", np.arange(len(self.relevance)), False)
        return [Weights("size")] if self.is_fixed else [Weights("size"), relevance]

    def variance(self, points: Points) -> float:
        return self.size

    def covariance(self, pairs: Pairs, dtype: DTypeLike) -> Floats:
        return np.multiply(self._correlation(pairs), float(self.size), dtype=dtype)

    def expanded(self, basis: Points, coefficients: Floats) -> Callable[[Pairs], Floats]:
        weighted = self.size * coefficients
        return lambda pairs: self._correlation(pairs) @ weighted.astype(pairs.dtype)

    def differentiate(self, pairs: Pairs) -> tuple[Floats, Pullback]:
        correlation, slope = self._curve(pairs, with_slope=True)
        position = pairs.a.position

        def pullback(pull: Floats) -> Floats:
            if self.is_fixed:
                return np.array([np.vdot(pull, correlation)])
            on_distance = pull * slope
            sums = on_distance.sum(axis=1)
            by_number = sums @ position**2 - np.sum(on_distance @ position * position, axis=0)
            by_category = [sums.sum() - np.vdot(on_distance, match) for match in pairs.matches]
            by_relevance = self.size * np.append(2 * by_number, by_category)
            return np.append(np.vdot(pull, correlation), by_relevance)

        return self.size * correlation, pullback

    def paths(self, basis: Points, count: int, rng: np.random.Generator) -> Paths:
        return matern_paths(self.size, self.relevance, self.smoothness, basis, count, rng)

    def _correlation(self, pairs: Pairs) -> Floats:
        if id(self) not in pairs.shared:
            pairs.shared[id(self)] = self._curve(pairs)[0]
        return pairs.shared[id(self)]

    def _curve(self, pairs: Pairs, *, with_slope: bool = False) -> tuple[Floats, Floats | float]:
        """The correlation, and if asked for, its derivative in the squared distance."""
        scaled = pairs.distances(2 * self.smoothness * self.relevance)
        decay = np.negative(scaled)
        np.exp(decay, out=decay)
        if self.smoothness == 0.5:
            # The derivative is unbounded at zero, where the distance has no gradient to pass on.
            return decay, -0.5 * decay / np.maximum(scaled, 1e-4) if with_slope else 0.0
        if self.smoothness == 1.5:
            scaled += 1
            scaled *= decay
            return scaled, -1.5 * decay if with_slope else 0.0
        slope = -5 / 6 * (1 + scaled) * decay if with_slope else 0.0
        return (1 + scaled + scaled**2 / 3) * decay, slope


@storable("drift_term")
@dataclass(frozen=True)
class Drift(Term):
    """A wander in time with variance ``size``, and correlation ``exp(-rate * lag)``."""

    size: float
    rate: float

    def weights(self, numbers: int) -> list[Weights]:
        return [Weights("size"), Weights("rate", is_variance=False)]

    def variance(self, points: Points) -> float:
        return self.size

    def covariance(self, pairs: Pairs, dtype: DTypeLike) -> Floats:
        if id(self) not in pairs.shared:
            pairs.shared[id(self)] = self.size * np.exp(-self._lags(pairs))
        return pairs.shared[id(self)].astype(dtype, copy=False)

    def differentiate(self, pairs: Pairs) -> tuple[Floats, Pullback]:
        lags = self._lags(pairs)
        correlation = np.exp(-lags)

        def pullback(pull: Floats) -> Floats:
            weighted = pull * correlation
            return np.array([weighted.sum(), -self.size / self.rate * np.vdot(weighted, lags)])

        return self.size * correlation, pullback

    def paths(self, basis: Points, count: int, rng: np.random.Generator) -> Paths:
        direction = rng.standard_normal(basis.position.shape[1] + basis.codes.shape[1])

        def on_line(points: Points) -> Points:
            # A row without a time is given a distant one, which its covariates decide.
            apart = np.hstack([points.position, points.codes]) @ direction
            lag = np.where(np.isnan(points.time), 1e4 * (apart + 100), self.rate * points.time)
            return Points(lag[:, None], lag[:, None], points.codes[:, :0], lag)

        paths = matern_paths(self.size, np.ones(1), 0.5, on_line(basis), count, rng)
        return lambda points: paths(on_line(points))

    def _lags(self, pairs: Pairs) -> Floats:
        """In correlation lengths. A row without a time is far from every other."""
        lags = np.fmin(self.rate * np.abs(pairs.a.time[:, None] - pairs.b.time), _FAR_LAG)
        if pairs.a is pairs.b:
            np.fill_diagonal(lags, 0.0)
        return lags
