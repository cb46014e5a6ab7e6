"""Kernels as sums of terms, functions expanded in them, and the kernels that a prior mixes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from trueup.arrays import Floats
from trueup.residual.prior import Prior
from trueup.residual.regression.paths import Paths
from trueup.residual.regression.points import Pairs, Points
from trueup.residual.regression.stated import learnt_dimensions, stated_terms
from trueup.residual.regression.terms import Effects, FeatureTerm, Linear, Matern, Term, Waves
from trueup.storage import storable

_SCALE_STEP = 3.0
# Of the curved shapes, this share is a curve in one number alone.
_WAVE_SHARE = 0.2
# More numbers than this are an embedding, whose dimensions mean nothing alone.
MOST_WAVES = 64


@storable("kernel")
@dataclass(frozen=True)
class Kernel:
    """The covariance function of a sum of independent terms, of which the first is `Linear`."""

    terms: tuple[Term, ...]

    @classmethod
    def sum(cls, kernels: Iterable[Kernel]) -> Kernel:
        """Terms that differ only in their variances become one."""
        merged: dict[type | int, Term] = {}
        for term in (term for kernel in kernels for term in kernel.terms):
            weights = term.weights(0)
            key = type(term) if isinstance(term, Linear | Waves | Effects) else id(term)
            if key in merged:
                names = (each.name for each in weights)
                term = term.with_values(
                    {name: getattr(term, name) + getattr(merged[key], name) for name in names}
                )
            merged[key] = term
        return cls(tuple(merged.values()))

    @property
    def linear(self) -> Linear:
        return next(term for term in self.terms if isinstance(term, Linear))

    @property
    def matern(self) -> Matern | None:
        return next((term for term in self.terms if isinstance(term, Matern)), None)

    @property
    def is_linear(self) -> bool:
        return len(self.terms) == 1

    @property
    def is_curved(self) -> bool:
        return any(isinstance(term, Matern | Waves) for term in self.terms)

    def features(self, points: Points) -> Floats | None:
        """(n, q) features whose inner products are the kernel, if so few of them exist."""
        terms = [term for term in self.terms if isinstance(term, FeatureTerm)]
        if len(terms) < len(self.terms):
            return None
        variances = np.concatenate([term.feature_variances() for term in terms])
        features = np.hstack([term.features(points) for term in terms])
        return features[:, variances > 0] * np.sqrt(variances[variances > 0])

    def scaled(self, factor: float) -> Kernel:
        return Kernel(tuple(term.scaled(factor) for term in self.terms))

    def variance(self, points: Points) -> Floats:
        total = np.zeros(len(points))
        for term in self.terms:
            total += term.variance(points)
        return total

    def __call__(self, a: Points, b: Points) -> Floats:
        """The (len(a), len(b)) covariance. Pass the same object twice for a set with itself."""
        return self.covariance(Pairs(a, b))

    def covariance(self, pairs: Pairs, dtype: DTypeLike = np.float64) -> Floats:
        total = self.terms[0].covariance(pairs, dtype)
        for term in self.terms[1:]:
            total += term.covariance(pairs, dtype)
        return total

    def paths(self, basis: Points, count: int, rng: np.random.Generator) -> Paths:
        """``count`` functions drawn from the prior."""
        first, *others = (term.paths(basis, count, rng) for term in self.terms)
        return lambda points: sum((paths(points) for paths in others), first(points))


@storable("expansion")
@dataclass(frozen=True)
class Expansion:
    """The function ``kernel(rows, basis) @ coefficients``, with (m,) coefficients."""

    kernel: Kernel
    coefficients: Floats


def summed(expansions: Iterable[Expansion], basis: Points) -> Callable[[Pairs], Floats]:
    """The sum of the ``expansions``, as a function of new rows paired with ``basis``."""
    parts = [
        term.expanded(basis, each.coefficients[: len(basis)])
        for each in expansions
        for term in each.kernel.terms
    ]
    return lambda pairs: sum((part(pairs) for part in parts), np.zeros(len(pairs.a)))


def length_scales(prior: Prior, dimensions: int, labels: int) -> list[float]:
    """The prior's length scales, after any shorter ones that so many labels can resolve."""
    # A standardised covariate spans about four units, and a scale needs some labels within it.
    spacing = 4 * max(labels / 4, 1) ** (-1 / dimensions) / np.sqrt(dimensions)
    scales = list(prior.length_scales)
    while min(scales) / _SCALE_STEP > spacing and len(scales) < len(prior.length_scales) + 3:
        scales.insert(0, min(scales) / _SCALE_STEP)
    return scales


def prior_kernels(prior: Prior, points: Points) -> tuple[list[Kernel], Floats]:
    """The fixed kernels, each of about unit variance, and their prior probabilities.

    They depend on the shape of ``points`` alone, never on the labels' values.
    """
    if prior.terms:
        return _stated_kernels(prior, points)
    numbers, categories = points.linear.shape[1], points.codes.shape[1]
    only_f0 = np.r_[1.0, np.zeros(numbers - 1)]
    dimensions = numbers + categories
    # f0 is usually a function of the covariates, and then adds no dimension to fill.
    scales = length_scales(prior, max(dimensions - 1, 1), len(points))

    def kernel(f0: float, slopes: float, effects: float, curve: float, scale: float = 1) -> Kernel:
        effects = effects if categories else 0.0
        terms: list[Term] = [Linear(1.0, f0 * only_f0 + slopes / numbers)]
        if effects:
            terms.append(Effects(np.full(categories, effects / categories)))
        if curve:
            relevance = np.full(dimensions, 1 / (dimensions * scale**2))
            terms.append(Matern(curve, relevance, prior.smoothness))
        return Kernel(tuple(terms)).scaled(1 / (1 + f0 + slopes + effects + curve))

    def wave(number: int) -> Kernel:
        terms = (Linear(1.0, 0.3 * only_f0), Waves(2.0 * (np.arange(numbers) == number)))
        return Kernel(terms).scaled(1 / 3.3)

    offset, affine, linear, curved = prior.shape_weights
    waves = [wave(number) for number in range(numbers) if numbers <= MOST_WAVES]
    shapes = [
        (offset, [kernel(0, 0, 0, 0)]),
        (affine, [kernel(0.5, 0, 0, 0)]),
        (linear, [kernel(0.5, 1, 0, 0), *([kernel(0.5, 0.5, 1, 0)] if categories else [])]),
        (curved * (1 - _WAVE_SHARE * bool(waves)), [kernel(0.3, 0.3, 0.3, 2, s) for s in scales]),
        (curved * _WAVE_SHARE, waves),
    ]
    weighted = [
        (member, weight / len(members))
        for weight, members in shapes
        for member in members
        if weight
    ]
    weights = np.array([weight for _, weight in weighted])
    return [member for member, _ in weighted], weights / weights.sum()


def _stated_kernels(prior: Prior, points: Points) -> tuple[list[Kernel], Floats]:
    """The terms with equal shares: once, or at each length scale if some length is not stated."""
    free = learnt_dimensions(prior)
    scales = length_scales(prior, free, len(points)) if free else [1.0]
    each = (stated_terms(prior, points, scale) for scale in scales)
    kernels = [Kernel.sum([Kernel(tuple(terms))]).scaled(1 / len(terms)) for terms in each]
    return kernels, np.full(len(kernels), 1 / len(kernels))
