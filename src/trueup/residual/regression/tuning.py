"""One kernel with a weight for each term and covariate, at the mode of a shrinkage prior."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from trueup.arrays import Floats
from trueup.errors import NumericalError
from trueup.residual.regression.kernels import Kernel, Points

_STEPS = 20
_BLOCK_LABELS = 400
_MOST_BLOCKS = 5
MOST_TUNING_LABELS = _BLOCK_LABELS * _MOST_BLOCKS
_TERM_SPREAD = 1.25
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
    centre: Kernel, spread: float, points: Points, residuals: Floats, rng: np.random.Generator
) -> Tuned:
    """Maximise the marginal likelihood times a log-normal prior around ``centre``.

    A log weight is the sum of a shift for its term, one for its covariate (shared between the
    linear and Matérn terms, with standard deviation ``spread``) and half as much of its own.
    Many labels are cut into blocks that count as independent, so the cost stays bounded.
    """
    numbers, categories = len(centre.slopes), len(centre.effects)
    covariates = numbers + categories
    # Order of `_flatten`: offset, Matérn, drift, drift rate, slopes, effects, relevance.
    term = np.r_[0:5, np.full(numbers - 1, 5), np.full(categories, 6), np.full(covariates, 7)]
    is_variance = ~np.isin(term, [3, 7])
    start = _flatten(centre)

    def weights(move: Floats) -> Floats:
        overall, terms, shared, own = np.split(move, np.cumsum([1, 8, covariates]))
        shift = _TERM_SPREAD * terms[term] + overall * is_variance
        shift[4:] += spread * (np.tile(shared, 2) + own / 2)
        return start * np.exp(_LOG_LIMIT * np.tanh(shift / _LOG_LIMIT))

    blocks = [(points[rows], residuals[rows]) for rows in _blocks(points, rng)]

    def objective(move: Floats) -> tuple[float, Floats]:
        current = weights(move)
        kernel = _unflatten(centre, current)
        parts = [log_loss_and_gradient(kernel, *block) for block in blocks if block[1].any()]
        gradient = sum((part[1] for part in parts), np.zeros(len(term)))
        on = start > 0
        gradient[on] *= 1 - (np.log(current[on] / start[on]) / _LOG_LIMIT) ** 2
        local = spread * gradient[4:]
        by_term = _TERM_SPREAD * np.bincount(term, gradient, 8)
        pulled = np.r_[gradient @ is_variance, by_term, local.reshape(2, -1).sum(0), local / 2]
        return float(sum(part[0] for part in parts) + move @ move / 2), pulled + move

    options = {"maxiter": _STEPS, "maxfun": _STEPS, "ftol": 1e-4}
    origin = np.zeros(9 + 3 * covariates)
    move = minimize(objective, origin, jac=True, method="L-BFGS-B", options=options).x
    return Tuned(_unflatten(centre, weights(move)), float(move @ move))


def log_loss_and_gradient(
    kernel: Kernel, points: Points, residuals: Floats
) -> tuple[float, Floats]:
    """Minus the log evidence for covariance s²(I + K), and its gradient in the log weights."""
    labels = len(residuals)
    terms = kernel.terms(points, points, with_slope=True)
    covariance = kernel.covariance(points, points, terms)
    covariance.flat[:: labels + 1] += 1.0
    factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed:
        raise NumericalError("The kernel could not be tuned. Look for extreme values in X and f0.")
    half_log_determinant = np.log(factor.diagonal()).sum()
    solved = lapack.dpotrs(factor, residuals, lower=True)[0]
    misfit = solved @ residuals
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    # The loss changes by sum(pull * dK) / 2.
    pull = lower + lower.T
    pull.flat[:: labels + 1] /= 2
    pull -= np.outer(solved, solved * (labels / misfit))

    on_distance = kernel.matern * pull * terms.matern_slope
    row_sums, position = on_distance.sum(axis=1), points.position
    by_number = 2 * (row_sums @ position**2 - ((on_distance @ position) * position).sum(axis=0))
    by_category = [row_sums.sum() - np.vdot(on_distance, match) for match in terms.matches]
    by_drift = [0.0, 0.0]
    if kernel.drift:
        on_drift = pull * terms.drift
        by_drift = [
            on_drift.sum(),
            -kernel.drift / kernel.drift_rate * np.vdot(on_drift, terms.lag),
        ]
    gradient = np.r_[
        pull.sum(),
        np.vdot(pull, terms.matern),
        by_drift,
        ((pull @ points.linear) * points.linear).sum(axis=0),
        [np.vdot(pull, match) for match in terms.matches],
        by_number,
        by_category,
    ]
    return half_log_determinant + labels / 2 * np.log(misfit), gradient * _flatten(kernel) / 2


def _blocks(points: Points, rng: np.random.Generator) -> list[np.ndarray]:
    """Neighbours in time stay together, since the drift shows only between them."""
    order = rng.permutation(len(points))
    order = order[np.argsort(points.time[order], kind="stable")]
    blocks = np.array_split(order, -(-len(points) // _BLOCK_LABELS))
    return blocks[:: -(-len(blocks) // _MOST_BLOCKS)]


def _flatten(kernel: Kernel) -> Floats:
    scalars = [kernel.offset, kernel.matern, kernel.drift, kernel.drift_rate]
    return np.r_[scalars, kernel.slopes, kernel.effects, kernel.relevance]


def _unflatten(like: Kernel, weights: Floats) -> Kernel:
    sizes = np.cumsum([4, len(like.slopes), len(like.effects)])
    (offset, matern, drift, rate), slopes, effects, relevance = np.split(weights, sizes)
    return replace(
        like,
        offset=offset,
        matern=matern,
        drift=drift,
        drift_rate=rate,
        slopes=slopes,
        effects=effects,
        relevance=relevance,
    )
