"""A new label's distribution, from the residual's: by calibrated errors, or by the likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from trueup.arrays import Floats
from trueup.residual.gate import Gate
from trueup.residual.likelihoods.base import LINK_UNIT, Likelihood, Rows
from trueup.residual.likelihoods.marginal import Marginal
from trueup.residual.regression.calibration import ErrorDistribution
from trueup.residual.regression.posterior import Moments
from trueup.residual.training import Link, Scales, Training

_FEWEST_TO_CALIBRATE = 30
_LIFT_POINTS = 200
_SHARES = (np.arange(100) + 0.5) / 100


@dataclass(frozen=True)
class Forecast(ABC):
    """For some rows: their f0, the residual's moments, and how far beyond the labels they lie."""

    f0: Floats
    moments: Moments
    excess: Floats
    gate: Gate
    scales: Scales

    @abstractmethod
    def means(self) -> Floats:
        """(rows,) predictions, for a gate that is open."""

    @abstractmethod
    def variances(self) -> Floats: ...

    @abstractmethod
    def quantiles(self, probabilities: Floats) -> Floats:
        """(q, rows)"""

    @abstractmethod
    def cdf(self, values: Floats) -> Floats: ...

    @abstractmethod
    def mean_draws(self, deviation: Floats) -> Floats:
        """(draws, rows) mean labels if f0 needs a correction, from the residual less its mean."""

    @abstractmethod
    def label_draws(self, deviation: Floats, rng: np.random.Generator) -> Floats:
        """(draws, rows), from the residual less the part of its mean that the gate lets pass."""

    @abstractmethod
    def uncorrected(self) -> Floats:
        """(rows,) f0, within firm bounds."""


@dataclass(frozen=True)
class Calibrated(Forecast):
    """On the link's scale, a new label is ``centre + width · error``, cut off at the bounds."""

    link: Link
    errors: ErrorDistribution
    largest_noise: float

    def means(self) -> Floats:
        if not self.link.is_log:
            return self.link.inverse(self._centre)
        return self._within(self.f0 + self.gate.weight * (self._whole_means - self.f0))

    def variances(self) -> Floats:
        return self.quantiles(_SHARES).var(axis=0)

    def quantiles(self, probabilities: Floats) -> Floats:
        return self._labels(self.errors.at(probabilities)[:, None])

    def cdf(self, values: Floats) -> Floats:
        def below(linked: Floats | float) -> Floats:
            (low, high), errors = self._limits, (linked - self._centre) / self._width
            return np.where(
                linked < low, 0.0, np.where(linked >= high, 1.0, self.errors.cdf(errors))
            )

        if not (period := self.link.period):
            return below(self.link.of_limit(values))
        # An angle is at most a value if it lies between the origin and that value, on any turn.
        first = self.link.origin + period * np.floor((self._limits[0] - self.link.origin) / period)
        arc = np.clip(values - self.link.origin, 0, period)
        return sum(below(start + arc) - below(start) for start in (first, first + period))  # type: ignore[return-value]

    def mean_draws(self, deviation: Floats) -> Floats:
        stretch = self.scales.residual_scale * self._widening
        deviation, doubt = stretch * deviation, stretch * self.moments.doubt
        if self.link.is_log:
            return self._within(self._whole_means * np.exp(deviation - doubt**2 / 2))
        mean = self.f0 + self.scales.residual_scale * self.moments.mean
        if not self.scales.is_bounded:
            return self.link.inverse(mean + deviation)
        # Cutting draws off moves their mean, so they are scaled back to it from the nearer bound.
        low, high = self.scales.limits(self.f0)
        wanted = mean.clip(low, high)
        moved = mean + _excess(low - mean, doubt) - _excess(mean - high, doubt)
        nearer = np.where(np.abs(mean - low) < np.abs(high - mean), low, high)
        scale = abs(wanted - nearer) / abs(moved - nearer).clip(1e-100)
        return nearer + np.minimum(scale, 1) * ((mean + deviation).clip(low, high) - nearer)

    def label_draws(self, deviation: Floats, rng: np.random.Generator) -> Floats:
        # A label's error is jointly normal with the residual's, but has calibrated quantiles.
        deviation += rng.standard_normal(deviation.shape) * self.moments.noise
        return self._labels(self.errors.from_normal(deviation / self._spread))

    def uncorrected(self) -> Floats:
        return self._within(self.f0)

    def _labels(self, errors: Floats) -> Floats:
        linked = self._centre + self._width * errors
        is_cut = self.scales.is_bounded or self.link.period
        return self._within(self.link.inverse(linked.clip(*self._limits) if is_cut else linked))

    def _within(self, values: Floats) -> Floats:
        scales = self.scales
        if not (scales.is_firm and scales.is_bounded):
            return values
        ends = self.link.inverse(np.array([scales.floor, scales.ceiling]))
        # The way through the logarithm must not leave a bound off by its last digit.
        return values.clip(*([float(f"{end:.14g}") for end in ends] if self.link.is_log else ends))

    @cached_property
    def _whole_means(self) -> Floats:
        """Under the log link, the mean label with all of the correction."""
        unit = self.scales.residual_scale
        return self.link.mean(self.f0, unit * self.moments.mean, self.moments.spread)

    @cached_property
    def _centre(self) -> Floats:
        return self.scales.corrected(self.link(self.f0), self.gate.weight * self.moments.mean)

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        if self.link.period:
            return self._centre - self.link.period / 2, self._centre + self.link.period / 2
        return self.scales.limits(self._centre)

    @cached_property
    def _spread(self) -> Floats:
        return _with_withheld(self.gate, self.moments.mean, self.moments.spread)

    @cached_property
    def _widening(self) -> Floats:
        """Far from the labels, neither the correction nor the noise there is known."""
        widest = np.maximum(1, self.largest_noise / self._spread)
        return np.where(self.excess > 1, widest * (1 + np.log(np.maximum(self.excess, 1))), 1.0)

    @cached_property
    def _width(self) -> Floats:
        return self.scales.residual_scale * self._spread * self._widening


@dataclass(frozen=True)
class Integrated(Forecast):
    """A new label follows the likelihood, given a residual that is normal."""

    likelihood: Likelihood
    rows: Rows

    def means(self) -> Floats:
        whole, f0 = (
            Marginal(self.likelihood, self.rows, self.moments.mean, self.moments.doubt),
            self.uncorrected(),
        )
        return f0 + self.gate.weight * (self._within(whole.mean) - f0)

    def variances(self) -> Floats:
        return self._marginal.variance

    def quantiles(self, probabilities: Floats) -> Floats:
        return self._within(np.array([self._marginal.quantile(each) for each in probabilities]))

    def cdf(self, values: Floats) -> Floats:
        values = values - self._beyond
        chances = np.where(values >= self.scales.ceiling, 1.0, self._marginal.cdf(values))
        return np.where(values < self.scales.floor, 0.0, chances)

    def mean_draws(self, deviation: Floats) -> Floats:
        return self._within(self.likelihood.mean(self.moments.mean + deviation, self.rows))

    def label_draws(self, deviation: Floats, rng: np.random.Generator) -> Floats:
        residuals = self._marginal.centre + self._widening * deviation
        return self._within(self.likelihood.draw(residuals, self.rows, rng))

    def uncorrected(self) -> Floats:
        return self._within(self.f0)

    def _within(self, values: Floats) -> Floats:
        return values.clip(self.scales.floor, self.scales.ceiling) + self._beyond

    @cached_property
    def _beyond(self) -> Floats:
        """A floor that is not firm moves down to an f0 below it."""
        return np.nan_to_num(np.minimum(self.f0 - self.scales.floor, 0)) * (not self.scales.is_firm)

    @cached_property
    def _widening(self) -> Floats:
        return 1 + np.log(np.maximum(self.excess, 1))

    @cached_property
    def _marginal(self) -> Marginal:
        weight, moments = self.gate.weight, self.moments
        doubt, centre = (
            _with_withheld(self.gate, moments.mean, moments.doubt),
            weight * moments.mean,
        )
        if self.likelihood.is_log:
            # Doubt lifts the mean of an exponential, which a shut gate leaves at f0.
            centre = centre - LINK_UNIT * (doubt**2 - weight * moments.doubt**2) / 2
        return Marginal(self.likelihood, self.rows, centre, doubt * self._widening)


def calibrate(gate: Gate, known: Training, lowest: Floats, highest: Floats) -> ErrorDistribution:
    """From the gated model's held-out errors, each over its own size.

    ``lowest`` and ``highest`` are the (n,) ends of the range that each target had.
    """
    centres, widths = (
        gate.weight * known.held_out,
        _with_withheld(gate, known.held_out, known.spread),
    )
    errors = (known.targets - centres) / widths
    # A wild label keeps its place in the tail without setting the tail's length.
    largest = np.abs(errors[~known.wild]).max()
    used = known.is_random | (known.is_random.sum() < _FEWEST_TO_CALIBRATE)
    errors = np.clip(errors[used], -largest, largest)
    if np.isfinite(ends := np.array([lowest, highest])).any():
        limits = ((ends - centres) / widths)[:, used]
        errors -= _lift(errors, limits, widths[used])
    return ErrorDistribution(errors)


def _lift(errors: Floats, limits: Floats, widths: Floats) -> float:
    """How far to lower the errors, so that cutting them off at (2, n) limits keeps their mean."""
    rows = slice(None, None, 1 + len(errors) // _LIFT_POINTS)
    shares = (np.arange(_LIFT_POINTS) + 0.5) / _LIFT_POINTS
    has_floor, has_ceiling = np.isfinite(limits).any(axis=1)
    shifts = np.arange(-10 * has_ceiling, 10 * has_floor + 1) / 10 * errors.std()
    shifted = (ErrorDistribution(errors - shift).quantiles(shares)[:, None] for shift in shifts)
    means = [each.clip(*limits[:, rows]).mean(axis=0) for each in shifted]
    lifted = np.average(means, axis=1, weights=widths[rows])
    return float(np.interp(-np.average(errors, weights=widths), -lifted, shifts))


def _with_withheld(gate: Gate, correction: Floats, spread: Floats) -> Floats:
    """The part of the correction that the gate holds back is part of the error."""
    return np.hypot(spread, (1 - gate.weight) * correction)


def _excess(mean: Floats, spread: Floats) -> Floats:
    """The mean of the positive part of a normal variable."""
    spread = np.maximum(spread, 1e-100)
    mean = np.maximum(mean, -40 * spread)
    return mean * ndtr(mean / spread) + spread * np.exp(-((mean / spread) ** 2) / 2) / np.sqrt(
        2 * np.pi
    )
