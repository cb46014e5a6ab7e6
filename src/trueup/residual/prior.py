"""The prior over the regression residual, as plain data."""

import math
from dataclasses import dataclass
from numbers import Integral

from trueup.errors import InputError
from trueup.storage import storable

LARGEST_BASIS = 4000


@storable("prior")
@dataclass(frozen=True)
class Prior:
    """What the residual ``y - f0`` may look like. Every setting is free of the table's units.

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
    """

    amplitude: float = 1.0
    length_scales: tuple[float, ...] = (0.15, 0.5, 1.2, 3.0)
    smoothness: float = 1.5
    shape_weights: tuple[float, ...] = (1.0, 1.0, 2.0, 4.0)
    relevance_spread: float = 1.0
    odds: float = 1.0
    basis_size: int | None = None

    def __post_init__(self) -> None:
        for name in ("length_scales", "shape_weights"):
            object.__setattr__(self, name, tuple(float(value) for value in getattr(self, name)))
        scales, weights = self.length_scales, self.shape_weights
        rules = {
            "amplitude": (0 < self.amplitude < math.inf, "a positive number"),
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


def checked_prior(prior: object) -> Prior:
    """An estimator's ``prior`` setting, with None as the default."""
    if not (prior is None or isinstance(prior, Prior)):
        raise InputError(f"prior must be a trueup.Prior or None, not a {type(prior).__name__}.")
    return prior or Prior()


def check_basis_size(size: int | None, largest: int = LARGEST_BASIS) -> None:
    if not (size is None or (isinstance(size, Integral) and 2 <= size <= largest)):
        raise InputError(
            f"basis_size must be None or a whole number from 2 to {largest:,}, not {size!r}."
        )
