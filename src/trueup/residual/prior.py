"""The prior over the regression residual, as plain data."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

from trueup.errors import InputError
from trueup.storage import storable
from trueup.terms import Term

LARGEST_BASIS = 4000


@storable("prior")
@dataclass(frozen=True)
class Prior:
    """What the residual ``y - f0`` may look like. ``str(prior)`` says so in words.

    The last three settings are in the table's units, and apply to numbers alone.

    Attributes
    ----------
    amplitude
        Median of the half-Cauchy prior on the residual's size, in noise standard deviations.
    length_scales
        One Matérn process for each, in standard deviations of the covariates. Shorter ones join
        them once the labels are dense enough to resolve those.
    smoothness
        The Matérn order: 0.5, 1.5 or 2.5.
    shape_weights
        Relative weights of four shapes: an offset, an affine function of f0, a linear function
        of the covariates, and the Matérn processes together.
    relevance_spread
        Standard deviation of each covariate's log weight in the tuned kernel. At 0, all
        covariates weigh the same.
    odds
        Prior odds that f0 needs a correction.
    basis_size
        Expand the prior on this many labelled rows, up to 4,000, at a cost linear in the number
        of labels. With no more labels than that, the fit is exact. None is exact up to 2,000
        labels and takes 1,000 rows beyond.
    size
        The residual's prior standard deviation, in y's units. It takes the place of `amplitude`.
    noise
        The prior standard deviation of normal or Student noise, in y's units. It weighs as much
        as six labels.
    terms
        From `trueup.terms`. With an offset, they take the place of the four shapes.
    """

    amplitude: float = 1.0
    length_scales: tuple[float, ...] = (0.15, 0.5, 1.2, 3.0)
    smoothness: float = 1.5
    shape_weights: tuple[float, ...] = (1.0, 1.0, 2.0, 4.0)
    relevance_spread: float = 1.0
    odds: float = 1.0
    basis_size: int | None = None
    size: float | None = None
    noise: float | None = None
    terms: Any = ()

    def __post_init__(self) -> None:
        for name in ("length_scales", "shape_weights"):
            object.__setattr__(self, name, tuple(float(value) for value in getattr(self, name)))
        terms = self.terms if isinstance(self.terms, list | tuple) else [self.terms]
        if not all(isinstance(term, Term) for term in terms):
            raise InputError(f"Prior's terms must come from trueup.terms, not {self.terms!r}.")
        object.__setattr__(self, "terms", tuple(each for t in terms for each in t.summands()))
        scales, weights = self.length_scales, self.shape_weights
        rules = {
            "amplitude": (0 < self.amplitude < math.inf, "a positive number"),
            "size": (_is_size(self.size), "a positive number or None"),
            "noise": (_is_size(self.noise), "a positive number or None"),
            "odds": (0 < self.odds < math.inf, "a positive number"),
            "relevance_spread": (0 <= self.relevance_spread < math.inf, "zero or positive"),
            "smoothness": (self.smoothness in (0.5, 1.5, 2.5), "0.5, 1.5 or 2.5"),
            "length_scales": (
                len(scales) > 0 and all(0 < scale < math.inf for scale in scales),
                "one or more positive numbers",
            ),
            "shape_weights": (
                len(weights) == 4 and min(weights) >= 0 and 0 < sum(weights) < math.inf,
                "four weights, none negative and not all zero",
            ),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise InputError(f"Prior's {name} must be {wanted}, not {getattr(self, name)!r}.")
        check_basis_size(self.basis_size)
        if self.size is not None and self.amplitude != 1:
            raise InputError("Prior's size takes the place of its amplitude. Give one of them.")

    def shape(self) -> Self:
        """Without the sizes and the odds, which a fit can change at little cost."""
        return replace(self, amplitude=1.0, odds=1.0, size=self.size and 1.0, noise=None)

    def __str__(self) -> str:
        size = f"a half-Cauchy prior on its size, with median {self.amplitude:g} times the noise's"
        if self.size is not None:
            size = f"a standard deviation of {self.size:g}"
        noise = "The noise's size is learnt from the labels."
        if self.noise is not None:
            noise = f"The noise has a prior standard deviation of {self.noise:g}."
        return (
            f"The prior odds that f0 needs a correction are {self.odds:g} to 1. If it does, the "
            f"residual is a Gaussian process with mean zero and {size}. {self._terms_in_words()} "
            f"Matérn processes are of order {self.smoothness} unless stated. {noise}"
        )

    def _terms_in_words(self) -> str:
        if self.terms:
            terms = "; ".join(map(str, self.terms))
            return f"It is a sum, with shares that are learnt, of: an offset; {terms}."
        weights = ":".join(f"{weight:g}" for weight in self.shape_weights)
        scales = ", ".join(f"{scale:g}" for scale in self.length_scales)
        return (
            f"It is an offset, an affine function of f0, a linear function of the covariates or a "
            f"curve in them, with prior weights {weights}. The curves' length scales are {scales} "
            "standard deviations of the covariates."
        )


def _is_size(size: object) -> bool:
    return size is None or (isinstance(size, Real) and 0 < float(size) < math.inf)


def checked_prior(prior: object, of_numbers: bool = False) -> Prior:
    """An estimator's ``prior`` setting, with None as the default."""
    if not (prior is None or isinstance(prior, Prior)):
        raise InputError(f"prior must be a trueup.Prior or None, not a {type(prior).__name__}.")
    if prior and not of_numbers and (prior.size or prior.noise or prior.terms):
        raise InputError("Prior's size, noise and terms apply to numbers, not classes.")
    return prior or Prior()


def check_basis_size(size: int | None, largest: int = LARGEST_BASIS) -> None:
    if not (size is None or (isinstance(size, Integral) and 2 <= size <= largest)):
        raise InputError(
            f"basis_size must be None or a whole number from 2 to {largest:,}, not {size!r}."
        )
