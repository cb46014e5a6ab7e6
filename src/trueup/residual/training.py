"""What a fitted regressor keeps of its labels, and the scale on which it models them."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.features import location_and_scale
from trueup.inputs.sample import Sample
from trueup.residual.likelihoods.base import Labels, Likelihood
from trueup.residual.outcome import Outcome
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.fitting import Fit
from trueup.residual.regression.points import Points
from trueup.residual.regression.posterior import Posterior
from trueup.residual.regression.screening import trend_at
from trueup.residual.regression.sites import Sites
from trueup.residual.regression.sizes import Sizes
from trueup.residual.regression.solver import Solver, discounted
from trueup.storage import storable

# Beside the mean label, amounts below this share count as "about nothing" under the log link.
_SHIFT_SHARE = 0.5


@storable("link")
@dataclass(frozen=True)
class Link:
    """The scale on which the residual adds to f0: their own, or ``log(value + shift)``.

    The log of a label's mean exceeds the mean of its log by ``lift + gain · spread²``, for spreads
    up to `widest`. Angles have a `period`, and run on from `origin`.
    """

    is_log: bool = False
    shift: float = 0.0
    lift: float = 0.0
    gain: float = 0.0
    widest: float = 0.0
    period: float | None = None
    origin: float = 0.0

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

    @classmethod
    def circle(cls, labels: Floats, period: float) -> Link:
        return cls(period=period, origin=-period / 2 if labels.min() < 0 else 0.0)

    def beside(self, labels: Floats, others: Floats, offset: float = 0.0) -> Floats:
        """The labels, with each angle on the turn that is nearest to ``others + offset``."""
        if not self.period:
            return labels
        return labels - self.period * np.rint((labels - others - offset) / self.period)

    def covers(self, low: Floats, high: Floats, labels: Floats) -> Bools:
        """Whether each interval holds its label. An angle's runs upwards from ``low``."""
        if not self.period:
            return (low <= labels) & (labels <= high)
        return (labels - low) % self.period <= (high - low) % self.period

    def unwrapped(self, labels: Floats, black_box: Floats) -> Floats:
        """`beside` f0 and its mean error, so that a bias of half a turn is not cut in two."""
        if not self.period:
            return labels
        turn = np.angle(np.nansum(np.exp(2j * np.pi * (labels - black_box) / self.period)))
        return self.beside(labels, black_box, self.period * turn / (2 * np.pi))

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
        if self.period:
            return self.origin + (linked - self.origin) % self.period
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
    """What standardises f0 and the residual after the link, and the range of linked labels.

    Unless that range `is_firm`, it stretches to any f0 that lies beyond it.
    """

    f0_centre: float
    f0_scale: float
    residual_scale: float
    floor: float
    ceiling: float = np.inf
    is_firm: bool = False

    @classmethod
    def of(cls, black_box: Floats, residuals: Floats, link: Link, outcome: Outcome) -> Scales:
        centre, scale = location_and_scale(black_box[:, None])
        low, high = link.of_limit(np.array(outcome.bounds))
        # The log link stops at zero by itself.
        low = -np.inf if link.is_log and outcome.bounds[0] <= 0 else low
        sizes = float(centre[0]), float(scale[0]), typical_size(residuals)
        return cls(*sizes, float(low), float(high), outcome.is_firm)

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite([self.floor, self.ceiling]).any())

    def limits(self, linked: Floats) -> tuple[Floats, Floats]:
        """The (rows,) ends of the range, in rows with this f0."""
        if self.is_firm:
            return np.full_like(linked, self.floor), np.full_like(linked, self.ceiling)
        return np.minimum(self.floor, linked), np.maximum(self.ceiling, linked)

    def corrected(self, linked_f0: Floats, correction: Floats) -> Floats:
        shifted = linked_f0 + self.residual_scale * correction
        return shifted.clip(*self.limits(linked_f0)) if self.is_bounded else shifted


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
        The residuals behind the gate: `targets`, scaled by what is known of their noise.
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
    weights, censored, trials : (n,) or None
        As `fit` took them, with weights that average one. After a fit, `targets` and `tested`
        hold stand-ins for censored labels.
    sites
        The labels' normal stand-ins, unless the closed form took them as they are.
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
    weights: Floats | None = None
    censored: Floats | None = None
    trials: Floats | None = None
    sites: Sites | None = None

    @classmethod
    def of(cls, known: Sample, link: Link, scales: Scales, points: Points) -> Training:
        """Before any fit, when f0 alone predicts the labels."""
        count, residuals = len(known), link(known.labels) - link(known.f0)
        error = np.zeros(count) if known.label_error is None else known.label_error
        targets, weights = residuals / scales.residual_scale, known.label_weights
        return cls(
            known.rows,
            known.labels,
            known.f0,
            known.features.numeric,
            points,
            known.partitions(residuals),
            targets,
            targets,
            label_error=error * link.slope(known.labels) / scales.residual_scale,
            is_random=~known.chosen,
            is_series=known.times is not None,
            wild=np.zeros(count, dtype=bool),
            held_out=np.zeros(count),
            spread=np.ones(count),
            trend=np.zeros(2),
            noise_shape=np.ones(count),
            weights=None if weights is None else weights / weights.mean(),
            censored=known.censored,
            trials=known.trials,
        )

    def unfitted(self, link: Link, unit: float, likelihood: Likelihood | None) -> Training:
        """With the labels' own residuals, in the given ``unit``, as `targets`."""
        targets = (link(self.labels) - link(self.f0)) / unit
        return replace(self, targets=targets, tested=self._tested(targets, link, unit, likelihood))

    def for_likelihood(self, link: Link, unit: float, likelihood: Likelihood) -> Labels:
        """What that likelihood models: the labels or, if it is calibrated, their residuals."""
        values, rows = self.labels, likelihood.rows(self.f0, self.trials, self.numeric)
        if likelihood.is_calibrated:
            values, logs = self.unfitted(link, unit, likelihood).targets, np.log(self.noise_shape)
            rows = replace(rows, f0=self.level, log_spread=logs, label_error=self.label_error)
        weights = np.ones(len(values)) if self.weights is None else self.weights
        weights = weights * (~self.wild | likelihood.has_heavy_tails)
        return Labels(values, rows, 0 * values if self.censored is None else self.censored, weights)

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

    def with_fit(self, fit: Fit, link: Link, unit: float) -> Training:
        targets, tested = self.targets, self.tested
        if fit.completed is not None:
            targets, tested = (
                fit.completed[0],
                self._tested(fit.completed[1], link, unit, fit.likelihood),
            )
        return replace(
            self,
            targets=targets,
            tested=tested,
            sites=fit.sites,
            wild=fit.wild,
            held_out=fit.held_out,
            spread=fit.spread,
            trend=fit.posterior.trend,
            noise_shape=fit.noise_shape,
        )

    def sizes(self, prior: Prior, link: Link, unit: float, law: Likelihood | None) -> Sizes:
        """The prior's stated sizes in the units of the posterior, at a typical row."""
        if prior.size is None and prior.noise is None:
            return Sizes()
        if law is None or law.is_calibrated:
            step = unit * np.mean(1 / link.slope(self.f0))
        elif prior.noise:
            raise InputError(f"Prior's noise is for normal or Student noise, not {law.name!r}.")
        else:
            rows = law.rows(self.f0, self.trials, self.numeric)
            ends = law.from_prior().mean(np.outer([-0.01, 0.01], np.ones(len(rows.f0))), rows)
            step = np.mean(ends[1] - ends[0]) / 0.02
        size, noise = (each and each / float(step) for each in (prior.size, prior.noise))
        return Sizes(size, noise)

    def solver(self, prior: Prior, sizes: Sizes, posterior: Posterior) -> Solver:
        """The closed form behind ``posterior``, at the cost of decomposing its kernel again."""
        targets, noise = self.detrended, discounted(self.noise_shape, self.wild)
        if self.sites is not None:
            targets, noise = self.sites.targets, self.sites.noise
            sizes = Sizes(sizes.residual, is_exact=True)
        basis = choose_basis(prior, self.points)
        solver = Solver.of(posterior.process.kernel, self.points, basis, targets, noise)
        return replace(solver, amplitude=prior.amplitude, sizes=sizes)

    def _tested(
        self, targets: Floats, link: Link, unit: float, likelihood: Likelihood | None
    ) -> Floats:
        """What the gate tests: residuals of about unit size, shrunk where noise is known.

        The weights depend on sizes alone, never on signs, so the evidence stays valid.
        """
        if likelihood is None and not link.is_log:
            return targets
        errors = self.label_error
        if link.is_log:
            # Logs of labels fall short of the log of their mean, so relative errors are tested.
            targets = np.expm1(unit * targets)
            errors = errors * unit * (1 + targets)
        if likelihood is not None:
            rows = likelihood.rows(self.f0, self.trials, self.numeric)
            targets = targets / likelihood.relative_spread(rows)
        if self.weights is not None:
            targets = targets * np.sqrt(self.weights)
        own = typical_size(targets[errors <= np.quantile(errors, 0.25)])
        residuals = targets / np.hypot(1, errors / own)
        return residuals / typical_size(residuals)
