"""From residuals to their posterior: which kernel, how to weigh the labels, and what lasts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trueup.arrays import Bools, Floats
from trueup.residual.likelihoods.base import Likelihood
from trueup.residual.nystrom import MOST_EXACT_LABELS
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.horizon import Horizon, forward_stretch
from trueup.residual.regression.kernels import Kernel
from trueup.residual.regression.mixture import Mixture, Smoothing
from trueup.residual.regression.points import Points
from trueup.residual.regression.posterior import Noise, Posterior
from trueup.residual.regression.screening import (
    Screening,
    log_spread,
    screen,
    skewed_side,
    trend_at,
)
from trueup.residual.regression.sites import Sites
from trueup.residual.regression.sizes import UNSTATED, Sizes
from trueup.residual.regression.solver import Solver, discounted
from trueup.residual.regression.terms import Drift, Waves
from trueup.residual.regression.tuning import MOST_TUNING_LABELS, blocks, held_out_errors, tune

# The tuned kernel gets half of the prior at this many labels, and more beyond.
_TUNING_HALFWAY = 50
# Shares this small change little, and would add to the cost of every prediction.
_LEAST_FIXED_SHARE, _LEAST_SUPPORT = 0.075, 0.02
# Prior variances of the terms that only the tuned kernel has, beside the others' total of 1.
_WAVES, _DRIFT, _DRIFT_RATE = 0.03, 0.05, 30.0
# Tuning starts from a residual as large as the noise, or this far below what the labels show.
_TUNING_REACH = 30.0
_POWERS = (0.0, 0.5, 1.0)
# Excesses of one sign, in standard errors. Loud labels alone can move the targets' mean some way.
_ERROR_SIGNS, _TARGET_SIGNS = 2.0, 6.0
# Passes end once the log of the labels' relative noise moves by less than this.
_MOST_PASSES, _SETTLED = 4, 0.25


@dataclass(frozen=True)
class Fit:
    """The posterior, and what it says of each of the n labels.

    Attributes
    ----------
    held_out, spread : (n,)
        Its prediction from the other labels, and the standard deviation of that one's error.
    noise_shape : (n,)
        The relative standard deviation by which it was weighed, unless it is wild.
    optimism
        How much larger new errors run than held-out ones, since tuning saw every label.
    likelihood, sites
        The fitted likelihood and the labels' stand-ins; None for the closed form.
    completed : (2, n) or None
        The residuals with each censored one filled in by a draw: given the other labels, and
        given that f0 is right.
    """

    posterior: Posterior
    wild: Bools
    held_out: Floats
    spread: Floats
    noise_shape: Floats
    optimism: float
    solver: Solver
    likelihood: Likelihood | None = None
    sites: Sites | None = None
    completed: Floats | None = None


@dataclass(frozen=True)
class Structure:
    """All of a fit that does not depend on the prior's amplitude, and so all that is dear.

    Labels are weighed by their noise, which is ``exp(spread)``, to the ``power``.
    """

    points: Points
    mixture: Mixture
    screening: Screening
    solver: Solver
    spread: Smoothing
    power: float
    optimism: float
    fades: bool

    @classmethod
    def learn(
        cls, prior: Prior, points: Points, residuals: Floats, mixture: Mixture | None = None
    ) -> Structure:
        """From (n,) ``residuals`` of about unit size, and the prior's ``mixture`` if at hand."""
        basis = choose_basis(prior, points)
        mixture = mixture or Mixture.of(prior, points, basis)
        screening = screen(mixture, points, residuals, prior.size is None)
        targets, wild, spread = screening.targets, screening.wild, screening.spread
        weighted, noise = mixture, _noise(spread, 0.0, wild)
        # A better fit leaves less of the residual to be mistaken for noise, and the reverse.
        for passes in range(_MOST_PASSES):
            signal = screening.signal
            if passes:
                weighted = Mixture.of(prior, points, basis, noise)
                signal = weighted.smooth(targets / noise)
            kernel, optimism = learn_kernel(prior, weighted, signal, points, targets, noise)
            if len(points) <= MOST_EXACT_LABELS:
                errors, sizes = held_out_errors(kernel(points, points), targets, noise)
                spread = log_spread(mixture, errors * noise / sizes, wild)
            power = _best_power(kernel, points, targets, spread, wild)
            used, noise = noise, _noise(spread, power, wild)
            if np.std(np.log(noise / used)) < _SETTLED:
                break
        noise = discounted(np.exp(power * spread.held_out), wild)
        solver = Solver.of(kernel, points, basis, targets, noise)
        return cls(points, mixture, screening, solver, spread, power, optimism, not prior.terms)

    def fit(self, amplitude: float, sizes: Sizes = UNSTATED) -> Fit:
        solver, wild = replace(self.solver, amplitude=amplitude, sizes=sizes), self.screening.wild
        logs, (held_out, doubt) = self.spread.held_out, solver.held_out
        shape, stretch = np.exp(self.power * logs), np.exp((1 - self.power) * logs)
        spread = np.sqrt(doubt + solver.noise_variance * shape**2)
        # The part of the noise's unevenness that the weights left out moves the spread between
        # rows, and must leave its overall level alone.
        squares = ((solver.targets - held_out) / spread)[~wild] ** 2 + 1e-200
        level = float(np.sqrt(np.average(stretch[~wild] ** -2, weights=squares)))
        noise = Noise(
            level * self.optimism * np.sqrt(solver.noise_variance),
            self.spread.mean,
            (float(logs.min()), float(logs.max())),
            1 - self.power,
        )
        process, trend = solver.process().stretched(level * self.optimism), self.screening.trend
        held_out = held_out + trend_at(trend, self.points)
        posterior = Posterior(process, noise, trend, [], self._horizon)
        return Fit(
            posterior, wild, held_out, level * stretch * spread, shape, self.optimism, solver
        )

    @cached_property
    def _horizon(self) -> Horizon:
        solver, sound = self.solver, ~self.screening.wild
        held_out = solver.held_out[0] + trend_at(self.screening.trend, self.points)
        found = horizon_of(self.mixture, solver, self.points, solver.targets, held_out, sound)
        return found if self.fades else replace(found, lasting=1.0)


def horizon_of(
    mixture: Mixture,
    solver: Solver,
    points: Points,
    targets: Floats,
    held_out: Floats,
    sound: Bools,
) -> Horizon:
    """From the (n,) ``targets`` and their ``held_out`` predictions, which are in one unit."""
    if not np.isfinite(points.time).any():
        return Horizon()
    linear = [each for each in mixture.spectra if each.kernel.is_linear][-1:]
    plain = Mixture(linear, np.ones(1)).smooth(targets).held_out if linear else targets.mean()
    kernel = solver.spectrum.kernel.scaled(solver.typical_ratio)
    stretch = forward_stretch(kernel, points[sound], solver.targets[sound], solver.noise[sound])
    return Horizon.of(points.time, held_out, targets - plain, stretch)


def learn_kernel(
    prior: Prior,
    mixture: Mixture,
    signal: Smoothing,
    points: Points,
    targets: Floats,
    noise: Floats,
) -> tuple[Kernel, float]:
    """The fixed kernels' posterior mean, blended with a tuned kernel, and `Fit.optimism`."""
    fixed, centre = average_kernel(mixture, signal), _centre(prior, mixture, signal, points)
    if centre is None:
        return fixed, 1.0
    tuned = tune(centre, prior.relevance_spread, points, targets, noise, mixture.sizes.is_exact)
    share = 1.0 if prior.terms else _tuned_share(len(points))
    others = [fixed.scaled(1 - share)] if share < 1 else []
    # Tuning saw every label, so held-out errors run small by about its share of the freedom.
    freedom = min(tuned.freedom / min(len(points), MOST_TUNING_LABELS), 0.25)
    terms = Kernel.sum([tuned.kernel.scaled(share), *others]).terms
    # All the labels together could not tell an effect within two standard errors from none.
    kept = (term.without_negligible(4 / float(np.sum(noise**-2))) for term in terms)
    return Kernel(tuple(term for term in kept if term)), float(np.exp(share * freedom))


def _support(mixture: Mixture, signal: Smoothing) -> tuple[Floats, Floats]:
    """Each fixed kernel's posterior probability, and its typical λ."""
    support = signal.probabilities.sum(axis=1)
    logs = signal.probabilities @ np.log(mixture.amplitudes.ratios)
    return support, np.exp(logs / np.maximum(support, 1e-300))


def average_kernel(mixture: Mixture, signal: Smoothing) -> Kernel:
    """The posterior mean of the fixed kernels, in units of the noise variance."""
    support, ratios = _support(mixture, signal)
    kept = np.flatnonzero(support >= min(_LEAST_SUPPORT, float(support.max())))
    return Kernel.sum(mixture.spectra[i].kernel.scaled(support[i] * ratios[i]) for i in kept)


def _centre(prior: Prior, mixture: Mixture, signal: Smoothing, points: Points) -> Kernel | None:
    """Where tuning starts and shrinks to: the Matérn kernel that the labels favour, and more.

    None if the prior has no curves.
    """
    (support, ratios), kernels = _support(mixture, signal), [s.kernel for s in mixture.spectra]
    typical = float(support @ ratios)
    start = typical if mixture.sizes.is_exact else max(1.0, typical / _TUNING_REACH)
    if prior.terms:
        return kernels[int(support.argmax())].scaled(start)
    curved = [index for index, kernel in enumerate(kernels) if kernel.matern]
    if not curved:
        return None
    terms = list(kernels[max(reversed(curved), key=lambda index: support[index])].terms)
    shown = [
        share * term.variances
        for kernel, share in zip(kernels, support, strict=True)
        for term in kernel.terms
        if isinstance(term, Waves)
    ]
    if shown:
        terms.append(Waves(_WAVES / len(shown) + np.sum(shown, axis=0)))
    if np.isfinite(points.time).any():
        terms.append(Drift(_DRIFT, _DRIFT_RATE))
    return Kernel(tuple(terms)).scaled(start)


def _tuned_share(labels: int) -> float:
    fixed = _TUNING_HALFWAY / (labels + _TUNING_HALFWAY)
    return 1 - fixed if fixed > _LEAST_FIXED_SHARE else 1.0


def _noise(spread: Smoothing, power: float, wild: Bools) -> Floats:
    """(n,) relative standard deviations with a mean square of one, but for the wild labels."""
    noise = np.exp(power * spread.held_out)
    return discounted(noise / np.sqrt(np.mean(noise**2)), wild)


def _best_power(
    kernel: Kernel, points: Points, targets: Floats, spread: Smoothing, wild: Bools
) -> float:
    """How far to weigh labels by the size of their errors, judged on held-out labels.

    Errors may be large because the labels are noisy, or because the residual is rough there. Only
    the first calls for less weight. Under skewed noise even that would bias the mean, since the
    labels that seem noisy are those that hold the long tail.
    """
    noises, found = [_noise(spread, power, wild) for power in _POWERS], []
    for rows in blocks(points):
        covariance, sizes = kernel(some := points[rows], some), np.exp(spread.held_out[rows])
        each = [held_out_errors(covariance.copy(), targets[rows], own[rows])[0] for own in noises]
        found.append((each / sizes)[:, ~wild[rows]])
    errors = np.hstack(found)
    if _is_skewed(errors[0], targets[~wild]):
        return 0.0
    losses = np.sum(errors**2, axis=1)
    # A tie within rounding goes to the lower power.
    return _POWERS[int(np.argmax(losses <= (1 + 1e-6) * losses.min()))]


def _is_skewed(errors: Floats, targets: Floats) -> bool:
    """Whether most values lie on the short side, too. Heavy tails have skewness without that.

    A fit that chases the long tail evens out its errors' signs, so the targets' count as well.
    """
    signs = np.array(
        [np.sign(v).sum() / np.sqrt(len(v)) for v in (errors, targets - targets.mean())]
    )
    return bool((-skewed_side(errors) * signs > [_ERROR_SIGNS, _TARGET_SIGNS]).any())
