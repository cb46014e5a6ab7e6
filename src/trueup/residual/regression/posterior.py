"""The regression residual's posterior: what predictions, intervals and draws all read."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from trueup.arrays import Floats, row_chunks
from trueup.residual.nystrom import times_lower
from trueup.residual.regression.horizon import Horizon
from trueup.residual.regression.kernels import Expansion, Kernel, summed
from trueup.residual.regression.paths import Paths
from trueup.residual.regression.points import Pairs, Points, block_rows
from trueup.residual.regression.screening import trend_at
from trueup.storage import storable

# Intervals use single precision if it moves them by less than this share of their spread,
# which is well within the sampling error of their quantiles.
_ROUNDING = 5e-3


@storable("process")
@dataclass(frozen=True)
class Process:
    """A Gaussian process after its labels. With k the (m,) kernel between a row and `basis`:

    - the mean is ``k @ coefficients``;
    - the covariance is the kernel, less that of ``k @ explained``, plus that of ``k @ added``.

    The (m, ·) `explained` has columns that are orthogonal under the kernel.
    """

    kernel: Kernel
    basis: Points
    coefficients: Floats
    explained: Floats
    added: Floats

    def stretched(self, factor: float) -> Process:
        """The same mean, with ``factor`` times the standard deviation."""
        kernel, coefficients = self.kernel.scaled(factor**2), self.coefficients / factor**2
        parts = self.explained / factor, self.added / factor
        return Process(kernel, self.basis, coefficients, *parts)

    def deviations(self, count: int, rng: np.random.Generator) -> Paths:
        """``count`` functions with the covariance and zero mean, by Matheron's rule.

        Each is a draw from the prior, less what the labels would have explained of it.
        """
        prior = self.kernel.paths(self.basis, count, rng)
        shares = np.sum(self.kernel(self.basis, self.basis) @ self.explained * self.explained, 0)
        noise = np.sqrt((1 - shares).clip(0))[:, None] * rng.standard_normal((len(shares), count))
        coefficients = self.added @ rng.standard_normal((self.added.shape[1], count))
        coefficients -= self.explained @ (self.explained.T @ prior(self.basis) + noise)
        return lambda points: prior(points) + self.kernel(points, self.basis) @ coefficients


@storable("noise")
@dataclass(frozen=True)
class Noise:
    """The size of a label's noise, row by row.

    Attributes
    ----------
    size
        Its typical standard deviation.
    log_spread, limits
        The log of a row's size over that is the sum of these, kept within the labels' range.
    coupling
        The residual's own uncertainty scales with this power of that ratio. It is zero if the
        labels were weighed by their noise in full, and one if they were all weighed alike.
    """

    size: float
    log_spread: list[Expansion]
    limits: tuple[float, float]
    coupling: float

    @property
    def largest(self) -> float:
        return self.size * float(np.exp(self.limits[1]))


@dataclass(frozen=True)
class Moments:
    """(rows,) marginals of the residual and of a new label.

    Attributes
    ----------
    mean, doubt
        The residual's posterior mean and standard deviation.
    noise
        The standard deviation of a label about the residual.
    stretch, faded
        `doubt` is that of the process times the first, and of a normal variable times the second.
    """

    mean: Floats
    doubt: Floats
    noise: Floats
    stretch: Floats
    faded: Floats

    @property
    def spread(self) -> Floats:
        """The standard deviation of a new label about `mean`."""
        return np.hypot(self.doubt, self.noise)


@storable("regression_posterior")
@dataclass(frozen=True)
class Posterior:
    """The residual and the noise given the labels, whichever solver found them.

    The process is about a prior mean: the (2,) `trend`, an offset and a slope on f0, and any
    expansions in `centre`.
    """

    process: Process
    noise: Noise
    trend: Floats
    centre: list[Expansion]
    horizon: Horizon

    @property
    def basis(self) -> Points:
        return self.process.basis

    def mean(self, points: Points) -> Floats:
        """(rows,) the residual's posterior mean."""
        mean = self._in_blocks(self._lasting_mean, points, np.empty(len(points)))
        return mean * self.horizon.persistence(points)

    def moments(self, points: Points) -> Moments:
        factor, out = self._factor, np.empty((3, len(points)))
        mean, doubt, logs = self._in_blocks(lambda pairs: self._moments(pairs, factor), points, out)
        kept = mean * self.horizon.persistence(points)
        ahead = np.where(self.horizon.lags(points) > 0, self.horizon.stretch, 1.0)
        stretch = ahead * np.exp(self.noise.coupling * logs)
        noise = ahead * self.noise.size * np.exp(logs)
        return Moments(kept, np.hypot(stretch * doubt, mean - kept), noise, stretch, mean - kept)

    def deviations(
        self, count: int, rng: np.random.Generator
    ) -> Callable[[Points, Moments], Floats]:
        """``count`` joint draws of the residual less its mean, as a function of any rows.

        It takes their `moments`, and returns (rows, count) values.
        """
        paths, fading = self.process.deviations(count, rng), rng.standard_normal(count)

        def at(points: Points, moments: Moments) -> Floats:
            values = np.outer(moments.faded, fading)
            for rows in row_chunks(len(points), block_rows(len(self.basis))):
                values[rows] += moments.stretch[rows, None] * paths(points[rows])
            return values

        return at

    def __getstate__(self) -> dict[str, object]:
        # What is cached holds functions, which cannot be pickled.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _in_blocks(self, work: Callable[[Pairs], Floats], points: Points, out: Floats) -> Floats:
        size = block_rows(len(self.basis))
        kept: dict[int, Floats] = {}
        for rows in row_chunks(len(points), size):
            count = rows.stop - rows.start
            # Blocks of one size round alike on most BLAS kernels, whatever the batch.
            block = points[rows.start + np.arange(size) % count]
            out[..., rows] = work(Pairs(block, self.basis, kept=kept))[..., :count]
        return out

    def _lasting_mean(self, pairs: Pairs) -> Floats:
        return trend_at(self.trend, pairs.a) + self._mean(pairs)

    def _moments(self, pairs: Pairs, factor: Floats) -> Floats:
        """(3, rows) mean, doubt and log spread. The last two take the precision of ``factor``."""
        process, dtype = self.process, factor.dtype
        mean, covariance = self._lasting_mean(pairs), process.kernel.covariance(pairs, dtype)
        explained = times_lower(covariance, factor, np.empty((len(mean), factor.shape[1]), dtype))
        added = covariance @ process.added.astype(dtype)
        variance = process.kernel.variance(pairs.a) - np.vecdot(explained, explained)
        doubt = np.sqrt(np.maximum(variance, 0.0) + np.vecdot(added, added))
        centres, log_spread = self._log_spread
        logs = np.clip(log_spread(Pairs(pairs.a, centres, dtype)), *self.noise.limits)
        return np.stack([mean, doubt, logs])

    @cached_property
    def _mean(self) -> Callable[[Pairs], Floats]:
        own = Expansion(self.process.kernel, self.process.coefficients)
        return summed([own, *self.centre], self.basis)

    @cached_property
    def _log_spread(self) -> tuple[Points, Callable[[Pairs], Floats]]:
        """The basis rows that its curves use, which are few with many labels, and the function."""
        parts = self.noise.log_spread
        curved = [each.coefficients for each in parts if not each.kernel.is_linear]
        centres = self.basis[
            : max((len(np.trim_zeros(each, "b")) for each in curved), default=1) or 1
        ]
        straight = summed([each for each in parts if each.kernel.is_linear], self.basis)
        curves = summed([each for each in parts if not each.kernel.is_linear], centres)
        return centres, lambda pairs: straight(pairs) + curves(pairs)

    @cached_property
    def _factor(self) -> Floats:
        """`Process.explained` as a lower trapezoid, in the least precision that it can bear."""
        double = np.linalg.qr(self.process.explained.T, mode="r").T.copy()
        # Rounding is at its worst on the basis points, where the variance cancels to nearly zero.
        probe = Pairs(self.basis[:: 1 + len(self.basis) // 256], self.basis)

        def spread(factor: Floats) -> Floats:
            _, doubt, logs = self._moments(probe, factor)
            noise = self.noise.size * np.exp(logs)
            return np.hypot(doubt * np.exp(self.noise.coupling * logs), noise)

        with np.errstate(over="ignore", invalid="ignore"):
            single = double.astype(np.float32)
            is_close = np.abs(spread(single) / spread(double) - 1) < _ROUNDING
        return single if is_close.all() else double
