"""The least risk that any method can promise when a black box is within δ of the truth.

Risk is the mean squared distance from the true regression function. The residual is β-smooth on
the unit cube in d dimensions, and n labels carry normal noise. Arguments broadcast as in NumPy.
"""

import numpy as np
from numpy.typing import ArrayLike

from trueup.arrays import Floats
from trueup.errors import InputError

__all__ = ["critical_radius", "labels_needed", "pinsker_bound", "rate"]


def rate(
    n: ArrayLike,
    delta: ArrayLike,
    beta: ArrayLike,
    d: ArrayLike,
    *,
    radius: ArrayLike = 1.0,
    noise: ArrayLike = 1.0,
) -> Floats | float:
    """The order of the minimax risk, ``min(δ², n^(-2β/(2β+d)))`` at unit radius and noise.

    Parameters
    ----------
    n
        Number of labels.
    delta
        Bound on the root mean squared distance between f0 and the truth; infinite for no bound.
    beta, d
        The residual's smoothness (1 is Lipschitz) and the number of covariates.
    radius, noise
        The residual's smoothness constant, and the noise's standard deviation.
    """
    distance = _numbers("delta", delta)
    if not (distance >= 0).all():
        raise InputError(f"delta is a distance and must be zero or positive, not {delta!r}.")
    return np.minimum(distance, critical_radius(n, beta, d, radius=radius, noise=noise)) ** 2


def critical_radius(
    n: ArrayLike, beta: ArrayLike, d: ArrayLike, *, radius: ArrayLike = 1.0, noise: ArrayLike = 1.0
) -> Floats | float:
    """The order of the δ below which f0 alone is optimal: ``n^(-β/(2β+d))`` by default.

    The arguments are those of `rate`.
    """
    n, beta, d, radius, noise = _positive(n=n, beta=beta, d=d, radius=radius, noise=noise)
    return radius * (noise**2 / (n * radius**2)) ** (beta / (2 * beta + d))


def labels_needed(
    delta: ArrayLike,
    beta: ArrayLike,
    d: ArrayLike,
    *,
    radius: ArrayLike = 1.0,
    noise: ArrayLike = 1.0,
) -> Floats | float:
    """The order of the n at which labels start to beat f0: the inverse of `critical_radius`."""
    delta, beta, d, radius, noise = _positive(
        delta=delta, beta=beta, d=d, radius=radius, noise=noise
    )
    return (noise / radius) ** 2 * (radius / delta) ** (2 + d / beta)


def pinsker_bound(
    n: ArrayLike, beta: ArrayLike, *, radius: ArrayLike = 1.0, noise: ArrayLike = 1.0
) -> Floats | float:
    """The minimax risk with its constant, as n grows, for one covariate and no bound on δ.

    The class is the periodic functions on [0, 1] whose β-th derivative has a root mean square
    of at most ``radius``.
    """
    (order,) = _positive(beta=beta)
    power = 2 * order + 1
    constant = power ** (1 / power) * (order / (np.pi * (order + 1))) ** (2 * order / power)
    return constant * critical_radius(n, beta, 1, radius=radius, noise=noise) ** 2


def _numbers(name: str, value: ArrayLike) -> Floats:
    try:
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a number or an array of them, not {value!r}.") from error


def _positive(**arguments: ArrayLike) -> list[Floats]:
    arrays = [_numbers(name, value) for name, value in arguments.items()]
    for (name, value), array in zip(arguments.items(), arrays, strict=True):
        if not (np.isfinite(array) & (array > 0)).all():
            raise InputError(f"{name} must be positive and finite, not {value!r}.")
    return arrays
