"""A first look at the residuals under the fixed kernels: plain trends, typos and uneven noise."""

from dataclasses import dataclass

import numpy as np

from trueup.arrays import Bools, Floats
from trueup.residual.regression.mixture import Mixture, Smoothing
from trueup.residual.regression.points import Points

_CLIP_IN_MEDIANS = 4.5
# What a trend leaves to the kernels, in standard deviations of the errors about it.
_LEFT_TO_KERNELS = 3.0
_FEWEST_FOR_TREND = 6
_FAR_SIZE, _FAR_GAP = 6.0, 2.5
_FEWEST_FOR_WILD = 10
# In standard errors.
_SKEW_ERRORS = 2.5
# The heaviest tail that has a mean leaves a gap of this ratio once in as many samples.
_IMPOSSIBLE_GAP = 30.0
# f0 allows for far values if the other labels fall short of it by this share of their sum.
_ALLOWED_SHARE = 0.25


@dataclass(frozen=True)
class Screening:
    """n residuals, made ready for a Gaussian process.

    Attributes
    ----------
    trend : (2,)
        An offset and a slope on f0 that are too large to share a prior with the rest.
    far, wild : (n,)
        The labels that stand apart from the others, and those of them that no tail explains.
    targets : (n,)
        The residuals less the trend, with the others' prediction in place of each wild one.
    pulled_in : (n,)
        The residuals, with each wild one moved in to where it would not stand apart.
    signal, spread
        The smoothing of `targets`, and that of the log of their errors' size.
    """

    residuals: Floats
    trend: Floats
    far: Bools
    wild: Bools
    targets: Floats
    pulled_in: Floats
    signal: Smoothing
    spread: Smoothing


def screen(
    mixture: Mixture, points: Points, residuals: Floats, has_trend: bool = True
) -> Screening:
    level = trend_at(has_trend * _plain_trend(points, residuals, mixture.has_slope), points)
    errors, limits = _errors_and_limits(mixture, residuals - level)
    far = np.abs(errors) > limits
    wild = far & ~_is_explained(errors / limits, far, errors, residuals)
    expected = np.where(wild, residuals - errors, residuals)
    pulled_in = np.where(wild, expected + np.clip(errors, -limits, limits), residuals)
    trend = has_trend * _plain_trend(points, expected, mixture.has_slope)
    targets = expected - trend_at(trend, points)
    signal = mixture.smooth(targets)
    spread = log_spread(mixture, (targets - signal.held_out) / np.sqrt(signal.inflation), wild)
    return Screening(residuals, trend, far, wild, targets, pulled_in, signal, spread)


def trend_at(trend: Floats, points: Points) -> Floats:
    return trend[0] + trend[1] * points.linear[:, 0]


def clipped(residuals: Floats) -> Floats:
    """Residuals with their sizes capped by a rule that ignores their signs."""
    sizes = np.abs(residuals[residuals != 0])
    limit = _CLIP_IN_MEDIANS * np.median(sizes) if len(sizes) else 0.0
    return np.clip(residuals, -limit, limit)


def log_spread(mixture: Mixture, errors: Floats, wild: Bools) -> Smoothing:
    """How the log of the errors' size varies between rows, around zero."""
    sizes = np.abs(errors) / (np.abs(errors[~wild]).mean() or 1.0)
    scale = np.ones(len(errors))
    # The floor keeps a chance near-zero from dominating the log; it follows the local scale.
    for _ in range(2):
        logs = np.log(sizes + 0.25 * scale * np.mean(sizes / scale) + 1e-9)
        logs = np.where(wild, np.log(scale), logs - logs[~wild].mean())
        smoothing = mixture.smooth(np.round(logs, 12), one_scale=True)
        scale = np.exp(smoothing.held_out)
    return smoothing


def skewed_side(errors: Floats) -> int:
    """The sign of the errors' skewness, or zero if normal errors could have as much."""
    centred = errors - errors.mean()
    skew = np.mean(centred**3) / max(float(np.mean(centred**2)), 1e-200) ** 1.5
    return int(np.sign(skew)) if abs(skew) > _SKEW_ERRORS * np.sqrt(6 / len(errors)) else 0


def _plain_trend(points: Points, residuals: Floats, has_slope: bool) -> Floats:
    """The least-squares line in f0, less a margin. It is zero unless it dwarfs its errors.

    So a black box in other units, or with another zero, costs nothing.
    """
    if len(residuals) < _FEWEST_FOR_TREND:
        return np.zeros(2)
    design = np.column_stack([np.ones(len(points)), has_slope * points.linear[:, 0]])
    solver = np.linalg.pinv(design, rcond=1e-12)
    line, slack = solver @ residuals, np.maximum(1 - np.vecdot(design, solver.T), 1e-12)
    # Held-out errors keep one row with an absurd f0 from making a line of its own.
    size, errors = np.linalg.norm(design @ line), (residuals - design @ line) / slack
    margin = max(_LEFT_TO_KERNELS * np.linalg.norm(errors), 1e-6 * size)
    return line * (1 - margin / size) if size > margin else np.zeros(2)


def _errors_and_limits(mixture: Mixture, residuals: Floats) -> tuple[Floats, Floats]:
    """Held-out errors that no far label has bent, and the size from which each stands apart."""
    if len(residuals) < _FEWEST_FOR_WILD:
        return np.zeros(len(residuals)), np.full(len(residuals), np.inf)
    # The first pass cannot be bent by a far label; the second clears those it merely clipped.
    targets = clipped(residuals)
    for _ in range(2):
        smoothing = mixture.smooth(targets)
        errors, spread = residuals - smoothing.held_out, np.sqrt(smoothing.inflation)
        limits = max(_far_limit(np.abs(errors) / spread), 1e-4) * spread
        used, targets = targets, np.where(np.abs(errors) > limits, smoothing.held_out, residuals)
        if np.array_equal(used, targets):
            break
    return errors, limits


def _far_limit(sizes: Floats) -> float:
    """The first limit, set by the smaller sizes, that one of the largest 2.5% exceeds."""
    ordered = np.sort(sizes)
    root_mean_square = np.sqrt(np.cumsum(ordered**2) / np.arange(1, len(sizes) + 1))
    limits = np.maximum(_FAR_SIZE * root_mean_square, _FAR_GAP * ordered)[:-1]
    top = slice(-max(1, len(sizes) // 40), None)
    return float(limits[top][ordered[top] > limits[top]].min(initial=np.inf))


def _is_explained(standard: Floats, far: Bools, errors: Floats, residuals: Floats) -> Bools:
    """Which far labels are the tail of the noise, as large claims and downpours are.

    On the side to which the other errors are skewed, they are unless a gap is impossibly wide and
    f0 does not allow for them. Elsewhere it takes several, without such a gap, that f0 allows for.
    """
    explained = np.zeros(len(far), dtype=bool)
    if not far.any():
        return explained
    long_side = skewed_side(standard[~far])
    for side in (-1, 1):
        sizes = side * standard
        steps = np.append(np.abs(standard[~far]).max(), np.sort(sizes[far & (sizes > 0)]))
        impossible = steps[1:][steps[1:] > _IMPOSSIBLE_GAP * steps[:-1]].min(initial=np.inf)
        tail, is_long = far & (sizes > 0), side == long_side
        possible = tail & (sizes < impossible)
        is_allowed = -side * residuals[~far].sum() > _ALLOWED_SHARE * abs(errors[tail].sum())
        if is_allowed and (is_long or possible.sum() > 1):
            explained |= tail
        elif is_long:
            explained |= possible
    return explained
