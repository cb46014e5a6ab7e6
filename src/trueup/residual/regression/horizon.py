"""What holds outside the labels' period: how much of the correction, and how large the errors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri, stdtrit

from trueup.arrays import Floats
from trueup.residual.regression.kernels import Kernel
from trueup.residual.regression.points import Points
from trueup.residual.regression.tuning import held_out_errors
from trueup.storage import storable

# Prior variance, over a linear fit's error, of the residual that is peculiar to one period.
_PASSING = 0.2
# The labels' times are cut at these quantiles, to forecast what follows from what went before.
_CUTS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MOST_FORECAST_LABELS, _FEWEST_FORECASTS = 1000, 20
# Errors are compared at this quantile of their sizes.
_LEVEL = 0.9
_FEWEST_PERIODS = 4


@storable("horizon")
@dataclass(frozen=True)
class Horizon:
    """What changes outside the labels' `period`, their first and last time.

    Attributes
    ----------
    lasting
        The share of the mean that holds far outside.
    stretch
        How much larger the errors run there than the process and the noise imply.
    """

    period: tuple[float, float] = (0.0, 0.0)
    lasting: float = 1.0
    stretch: float = 1.0

    @classmethod
    def of(cls, times: Floats, held_out: Floats, linear_errors: Floats, stretch: float) -> Self:
        """Labels from one period cannot tell a lasting residual from one that passes with it.

        So the fit is split between the two by their variances. What passes is taken to be a share
        of what a linear fit leaves unexplained, so a large and plain bias lasts almost whole.
        """
        signal, passing = np.mean(held_out**2), _PASSING * np.mean(linear_errors**2)
        lasting = float(signal / (signal + passing)) if passing else 1.0
        period = float(np.nanmin(times)), float(np.nanmax(times))
        return cls(period, lasting, stretch * _for_few_periods(times, linear_errors))

    def lags(self, points: Points) -> Floats:
        """(rows,) how far each lies outside; zero without a time."""
        beyond: Floats = np.maximum(self.period[0] - points.time, points.time - self.period[1])
        return np.fmax(beyond, 0.0)

    def persistence(self, points: Points) -> Floats:
        """(rows,) factor on the mean, which fades from 1 to `lasting`."""
        return 1 + (1 - self.lasting) * np.expm1(-self.lags(points))


def forward_stretch(kernel: Kernel, points: Points, targets: Floats, noise: Floats) -> float:
    """How much larger standardised errors run for later labels than for held-out ones, if at all.

    ``kernel`` is in the units of the (n,) relative ``noise``.
    """
    rows = np.argsort(points.time, kind="stable")[: np.isfinite(points.time).sum()]
    if len(rows) < _FEWEST_FORECASTS:
        return 1.0
    rows = rows[:: -(-len(rows) // _MOST_FORECAST_LABELS)]
    points, targets, noise = points[rows], targets[rows], noise[rows]
    covariance = kernel(points, points)
    root = np.linalg.cholesky(covariance + np.diag(noise**2))
    innovations, forward = solve_triangular(root, targets, lower=True), []
    for cut in np.searchsorted(points.time, np.quantile(points.time, _CUTS)):
        # What the labels before the cut leave unknown of those after it.
        unknown = root[cut:, cut:]
        forward.append(unknown @ innovations[cut:] / np.linalg.norm(unknown, axis=1))
    errors, sizes = held_out_errors(covariance, targets, noise)
    later, usual = (np.quantile(np.abs(z), _LEVEL) for z in (np.hstack(forward), errors / sizes))
    return float(max(later / usual, 1.0)) if usual else 1.0


def _for_few_periods(times: Floats, errors: Floats) -> float:
    """Student's allowance for errors whose level and size rest on few independent periods."""
    dated = np.isfinite(times)
    steps, errors = np.unique(times[dated], return_inverse=True)[1], errors[dated]
    errors = errors - errors.mean()
    series = np.bincount(steps, errors) / np.bincount(steps)
    if not series @ series > 1e-12 * (errors @ errors):
        return 1.0
    # The share of the variance that rows of one time have in common, and its autocorrelation.
    shared = np.mean(series[steps] ** 2) / np.mean(errors**2)
    correlation = max(float(series[1:] @ series[:-1] / (series @ series)), 0.0)
    periods = max(len(series) * (1 - correlation) / (1 + correlation), _FEWEST_PERIODS)
    upper = (1 + _LEVEL) / 2
    return float(stdtrit(periods / shared**2, upper) / ndtri(upper) * np.sqrt(1 + shared / periods))
