"""What a fitted regressor keeps of its labels, and the scale on which it models them."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.features import location_and_scale
from trueup.inputs.sample import Sample
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.fitting import Fit
from trueup.residual.regression.points import Points
from trueup.residual.regression.posterior import Posterior
from trueup.residual.regression.screening import trend_at
from trueup.residual.regression.solver import Solver, discounted
from trueup.storage import storable

# Beside the mean label, amounts below this share count as "about nothing" under the log link.
_SHIFT_SHARE = 0.5


@storable("link")
@dataclass(frozen=True)
class Link:
    """The scale on which the residual adds to f0: their own, or ``log(value + shift)``.

    The log of a label's mean exceeds the mean of its log by ``lift + gain · spread²``, for spreads
    up to `widest`.
    """

    is_log: bool = False
    shift: float = 0.0
    lift: float = 0.0
    gain: float = 0.0
    widest: float = 0.0

    @classmethod
    def log(cls, labels: Floats, black_box: Floats) -> Link:
        """The log link, shifted only if some label or value of f0 has no logarithm."""
        if labels.min() < 0 or labels.max() == 0:
            raise InputError(
                "link='log' needs labels that are never negative and not all zero, but they run "
                f"from {labels.min():g} to {labels.max():g}. Use link='identity'."
            )
        has_zeros = labels.min() == 0 or np.nanmin(black_box) <= 0
        return cls(True, _SHIFT_SHARE * float(labels.mean()) * bool(has_zeros))

    def __call__(self, values: Floats) -> Floats:
        if not self.is_log:
            return values
        if self.shift == 0 and (values <= 0).any():
            raise InputError(
                f"f0 is {np.nanmin(values):g} in a new row, but it was above zero throughout the "
                "fit with link='log'. Fit again with such rows in the table."
            )
        return np.log(np.maximum(values, 0) + self.shift)

    def inverse(self, linked: Floats) -> Floats:
        return np.maximum(np.exp(linked) - self.shift, 0) if self.is_log else linked

    def of_limit(self, values: Floats) -> Floats:
        """The link of any values, with minus infinity for those that no label can be as low as."""
        if not self.is_log:
            return values
        with np.errstate(divide="ignore"):
            return np.where(values < 0, -np.inf, np.log(np.abs(values) + self.shift))

    def smeared(self, training: Training, residual_scale: float) -> Link:
        """With the step from a mean logarithm to a mean, fitted to held-out errors."""
        sound = ~training.wild
        errors = residual_scale * (training.targets - training.held_out)[sound]
        spreads = training.spread[sound]
        # Log-normal noise of a well-known spread calls for the largest gain, a noisy one for less.
        gains = np.linspace(0, residual_scale**2 / 2, 9)
        lifts = logsumexp(errors - np.outer(gains, spreads**2), axis=1) - np.log(len(errors))
        best = np.argmin(lifts + gains * np.mean(spreads**2))  # the least gamma deviance
        widest = float(spreads.max())
        return replace(self, lift=float(lifts[best]), gain=float(gains[best]), widest=widest)

    def mean(self, black_box: Floats, correction: Floats, spread: Floats) -> Floats:
        """The mean label, from the linked correction and the spread of errors about it."""
        smearing = self.lift + self.gain * np.minimum(spread, self.widest) ** 2
        return self.inverse(self(black_box) + correction + smearing)

    def slope(self, values: Floats) -> Floats:
        """The link's derivative, which carries a small difference over to its scale."""
        return np.exp(-self(values)) if self.is_log else np.ones_like(values)


@storable("scales")
@dataclass(frozen=True)
class Scales:
    """What standardises f0 and the residual after the link, and the least linked prediction."""

    f0_centre: float
    f0_scale: float
    residual_scale: float
    floor: float

    @classmethod
    def of(cls, labels: Floats, black_box: Floats, residuals: Floats) -> Scales:
        centre, scale = location_and_scale(black_box[:, None])
        # Labels that pile up at zero and never go below, such as rain, cannot be negative.
        zeros = np.sum(labels == 0)
        stops_at_zero = labels.min() == 0 and zeros >= max(3, 0.05 * len(labels))
        floor = 0.0 if stops_at_zero else -np.inf
        return cls(float(centre[0]), float(scale[0]), typical_size(residuals), floor)


def typical_size(residuals: Floats) -> float:
    sizes = np.abs(residuals[residuals != 0])
    return float(np.median(sizes)) if len(sizes) else 1.0


@storable("regression_training")
@dataclass(frozen=True)
class Training:
    """The n distinct labelled rows, kept so that the fit can be checked and argued with.

    Attributes
    ----------
    rows : (n,) int
        Their positions in the fitted table.
    numeric : (n, p)
        Their standardised covariates, as in `Features`.
    partitions : list of (n,) int
        The independent units, coarsest first.
    targets : (n,)
        The residuals after the link, in units of `Scales.residual_scale`.
    tested : (n,)
        The residuals behind the gate; `targets`, but for a log link or known label errors.
    label_error : (n,)
        Each target's known standard error.
    is_random : (n,)
        False for chosen labels.
    is_series
        Whether the labels' times were declared to matter.
    held_out, spread : (n,)
        Each target as predicted from the other labels, and the size of that prediction's error.
    trend, noise_shape
        The fit's prior mean as in `Posterior`, and the (n,) relative noise that weighed the labels.
    """

    rows: Ints
    labels: Floats
    f0: Floats
    numeric: Floats
    points: Points
    partitions: list[Ints]
    targets: Floats
    tested: Floats
    label_error: Floats
    is_random: Bools
    is_series: bool
    wild: Bools
    held_out: Floats
    spread: Floats
    trend: Floats
    noise_shape: Floats

    @classmethod
    def of(cls, known: Sample, link: Link, scales: Scales, points: Points) -> Training:
        """Before any fit, when f0 alone predicts the labels."""
        count, residuals = len(known), link(known.labels) - link(known.f0)
        error = np.zeros(count) if known.label_error is None else known.label_error
        targets = residuals / scales.residual_scale
        tested: Floats = targets
        if link.is_log or error.any():
            # Logs of labels fall short of the log of their mean, so relative errors are tested.
            slope = link.slope(known.f0)
            tested = _tested_residuals(slope * (known.labels - known.f0), slope * error)
        return cls(
            known.rows,
            known.labels,
            known.f0,
            known.features.numeric,
            points,
            known.partitions(residuals),
            targets,
            tested,
            label_error=error * link.slope(known.labels) / scales.residual_scale,
            is_random=~known.chosen,
            is_series=known.times is not None,
            wild=np.zeros(count, dtype=bool),
            held_out=np.zeros(count),
            spread=np.ones(count),
            trend=np.zeros(2),
            noise_shape=np.ones(count),
        )

    def __getitem__(self, rows: Bools) -> Training:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        by_label: dict[str, Any] = {
            name: value[rows]
            for name, value in values.items()
            if isinstance(value, np.ndarray | Points) and name != "trend"
        }
        units = [np.unique(each[rows], return_inverse=True)[1] for each in self.partitions]
        return replace(self, **by_label, partitions=sorted(units, key=np.max))

    @property
    def level(self) -> Floats:
        """(n,) the trend at the labels."""
        return trend_at(self.trend, self.points)

    @property
    def detrended(self) -> Floats:
        """(n,) what the process is fitted to, with the others' prediction for each wild label."""
        return np.where(self.wild, self.held_out, self.targets) - self.level

    def with_fit(self, fit: Fit) -> Training:
        return replace(
            self,
            wild=fit.wild,
            held_out=fit.held_out,
            spread=fit.spread,
            trend=fit.posterior.trend,
            noise_shape=fit.noise_shape,
        )

    def solver(self, prior: Prior, posterior: Posterior) -> Solver:
        """The closed form behind ``posterior``, at the cost of decomposing its kernel again."""
        basis, noise = choose_basis(prior, self.points), discounted(self.noise_shape, self.wild)
        solver = Solver.of(posterior.process.kernel, self.points, basis, self.detrended, noise)
        return replace(solver, amplitude=prior.amplitude)


def _tested_residuals(differences: Floats, label_error: Floats) -> Floats:
    """What the gate tests: residuals of about unit size, shrunk where a label is known to be noisy.

    The weights depend on sizes alone, never on signs, so the evidence stays valid.
    """
    own = typical_size(differences[label_error <= np.quantile(label_error, 0.25)])
    residuals = differences / np.hypot(1, label_error / own)
    return residuals / typical_size(residuals)
