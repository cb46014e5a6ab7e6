"""A weight for each term and covariate of a kernel, at the mode of a shrinkage prior."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from trueup.arrays import Floats, Ints
from trueup.errors import NumericalError
from trueup.residual.regression.kernels import Kernel
from trueup.residual.regression.points import Pairs, Points

_STEPS = 20
_BLOCK_LABELS = 400
_MOST_BLOCKS = 5
MOST_TUNING_LABELS = _BLOCK_LABELS * _MOST_BLOCKS
_TERM_SPREAD = 1.25
# A share of the variance that exceeds what rounding can take from an eigenvalue.
_ROUNDING = 1e-10
_LOG_LIMIT = 14.0


@dataclass(frozen=True)
class Tuned:
    """The kernel, in units of the noise variance, and how far tuning moved it.

    `freedom` is the squared length of the standardised move, which estimates the effective
    number of parameters that were fitted.
    """

    kernel: Kernel
    freedom: float


def tune(
    centre: Kernel,
    spread: float,
    points: Points,
    targets: Floats,
    noise: Floats,
    is_exact: bool = False,
) -> Tuned:
    """Maximise the marginal likelihood times a log-normal prior around ``centre``.

    ``noise`` is each label's standard deviation, up to a factor unless it ``is_exact``, and
    ``spread`` that of a covariate's log weight. Many labels are cut into blocks that count as
    independent, so the cost stays bounded.
    """
    numbers = points.linear.shape[1]
    start = flattened(centre, numbers)
    shifts = _Shifts.of(centre, numbers, spread)
    parts = [
        (Pairs(some := points[rows], some), targets[rows], noise[rows])
        for rows in blocks(points)
        if targets[rows].any()
    ]

    def kernel_at(move: Floats) -> tuple[Kernel, Floats]:
        bounded = np.tanh(shifts(move) / _LOG_LIMIT)
        return with_weights(centre, numbers, start * np.exp(_LOG_LIMIT * bounded)), 1 - bounded**2

    def objective(move: Floats) -> tuple[float, Floats]:
        kernel, slope = kernel_at(move)
        found = [log_loss_and_gradient(kernel, *part, is_exact) for part in parts]
        gradient = sum((each[1] for each in found), np.zeros(len(start)))
        loss = sum(each[0] for each in found) + move @ move / 2
        return float(loss), shifts.transposed(slope * gradient) + move

    options = {"maxiter": _STEPS, "maxfun": _STEPS, "ftol": 1e-4}
    origin = np.zeros(shifts.sources.max() + 1)
    move = minimize(objective, origin, jac=True, method="L-BFGS-B", options=options).x
    return Tuned(kernel_at(move)[0], float(move @ move))


def log_loss_and_gradient(
    kernel: Kernel, pairs: Pairs, targets: Floats, noise: Floats, is_exact: bool = False
) -> tuple[float, Floats]:
    """Minus the log evidence for s²(diag(noise²) + K), and its gradient in the log weights."""
    labels = len(targets)
    covariances, pullbacks = zip(*(term.differentiate(pairs) for term in kernel.terms), strict=True)
    covariance = covariances[0]
    for other in covariances[1:]:
        covariance += other
    half_log_determinant, precision = _invert(covariance, noise)
    solved = precision @ targets
    misfit = solved @ targets
    loss, slope = (misfit, 1.0) if is_exact else (labels * np.log(misfit), labels / misfit)
    # The loss changes by sum(pull * dK) / 2.
    pull = np.subtract(precision, np.outer(solved, solved * slope), out=precision)
    gradient = np.concatenate([pullback(pull) for pullback in pullbacks])
    weights = flattened(kernel, pairs.a.linear.shape[1])
    return float(half_log_determinant + loss / 2), gradient * weights / 2


def held_out_errors(covariance: Floats, targets: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """(n,) leave-one-out errors, and their standard deviations. Overwrites ``covariance``."""
    precision = _invert(covariance, noise)[1]
    return precision @ targets / precision.diagonal(), precision.diagonal() ** -0.5


def _invert(covariance: Floats, noise: Floats) -> tuple[float, Floats]:
    """Half the log determinant and the inverse of ``covariance + diag(noise²)``. Overwrites it."""
    diagonal = slice(None, None, len(noise) + 1)
    # Some labels may have next to no noise, as the zeros among rare events do.
    covariance.flat[diagonal] = covariance.flat[diagonal] * (1 + _ROUNDING) + noise**2
    factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed:
        raise NumericalError("The kernel could not be tuned. Look for extreme values in X and f0.")
    half_log_determinant = float(np.log(factor.diagonal()).sum())
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = lower + lower.T
    inverse.flat[diagonal] /= 2
    return half_log_determinant, inverse


def flattened(kernel: Kernel, numbers: int) -> Floats:
    """Every tunable weight, term after term."""
    fields = [(term, weights.name) for term in kernel.terms for weights in term.weights(numbers)]
    return np.hstack([getattr(term, name) for term, name in fields])


def with_weights(kernel: Kernel, numbers: int, values: Floats) -> Kernel:
    """The inverse of `flattened`."""
    terms, used = [], 0
    for term in kernel.terms:
        fields: dict[str, Floats | float] = {}
        for weights in term.weights(numbers):
            size = 1 if weights.covariates is None else len(weights.covariates)
            own, used = values[used : used + size], used + size
            fields[weights.name] = float(own[0]) if weights.covariates is None else own
        terms.append(term.with_values(fields))
    return Kernel(tuple(terms))


@dataclass(frozen=True)
class _Shifts:
    """The prior on the log weights, as a sparse linear map of standard normal variables.

    A log weight is the sum of a shift for all variances, one for its field, one for its covariate
    (shared between the terms) and a smaller one of its own. Both arrays are (4, weights).
    """

    sources: Ints
    spreads: Floats

    @classmethod
    def of(cls, kernel: Kernel, numbers: int, spread: float) -> _Shifts:
        fields = [weights for term in kernel.terms for weights in term.weights(numbers)]
        owners = [[-1] if each.covariates is None else each.covariates for each in fields]
        field = np.repeat(np.arange(len(fields)), [len(each) for each in owners])
        owner, is_variance = (
            np.concatenate(owners),
            np.array([f.is_variance for f in fields])[field],
        )
        names = np.array([each.name for each in fields])[field]
        # The slope on f0 has a prior of its own, since a black box's scale is so often off.
        field[(names == "slopes") & (owner == 0)] = len(fields)
        first_owner = len(fields) + 2
        first_own = first_owner + owner.max() + 1
        sources = [0 * field, 1 + field, first_owner + owner, first_own + np.arange(len(owner))]
        local = spread * (owner >= 0)
        spreads = [is_variance, np.full(len(owner), _TERM_SPREAD), local, local / 2]
        return cls(np.array(sources), np.array(spreads))

    def __call__(self, move: Floats) -> Floats:
        return np.sum(self.spreads * move[self.sources], axis=0)

    def transposed(self, gradient: Floats) -> Floats:
        return np.bincount(self.sources.ravel(), (self.spreads * gradient).ravel())


def blocks(points: Points) -> list[Ints]:
    """Neighbours in time stay together, since the drift shows only between them."""
    order = np.random.default_rng(0).permutation(len(points))
    order = order[np.argsort(points.time[order], kind="stable")]
    parts: list[Ints] = [*np.array_split(order, -(-len(points) // _BLOCK_LABELS))]
    return parts[:: -(-len(parts) // _MOST_BLOCKS)]
