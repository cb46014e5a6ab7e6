"""The posterior under any likelihood: the closed form, repeated on stand-ins for the labels."""

from dataclasses import dataclass, replace

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import NumericalError
from trueup.residual.likelihoods.base import Labels, Likelihood
from trueup.residual.likelihoods.location import Normal
from trueup.residual.likelihoods.marginal import Marginal
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.fitting import Fit, average_kernel, horizon_of, learn_kernel
from trueup.residual.regression.kernels import Expansion, Kernel
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.points import Points
from trueup.residual.regression.posterior import Noise, Posterior
from trueup.residual.regression.screening import Screening, log_spread
from trueup.residual.regression.sites import Sites, Tilted, improved
from trueup.residual.regression.sizes import EXACT, UNSTATED, Sizes
from trueup.residual.regression.solver import Solver

# A kernel could chase one far stand-in, so they lie nearer while it is learnt.
_FARTHEST, _FARTHEST_TO_LEARN = 5.0, 2.0
_MOST_PASSES, _FIRST_PASSES = 15, 3
# Passes end once no held-out prediction or parameter moves by more than this.
_SETTLED = 0.05
_DAMPING = 0.3
# With more labels, all passes but the last ones run on a basis of half as many rows.
_MOST_QUICK_LABELS = 600
_OFFSETS = np.arange(-30, 31.0)
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class _State:
    """The likelihood's parameters, and each label's residual given the other labels."""

    likelihood: Likelihood
    mean: Floats
    variance: Floats
    tilted: Tilted | None = None
    solver: Solver | None = None

    def held_out(self, labels: Labels) -> Marginal:
        return Marginal(self.likelihood, labels.rows, self.mean, np.sqrt(self.variance))

    def stand_ins(self, labels: Labels, farthest: float) -> tuple[_State, Floats]:
        """With better parameters; and `Tilted.stand_ins` under those."""
        likelihood, tilted = self.likelihood, self.tilted
        tilted = Tilted.of(likelihood, labels, self.mean, self.variance, tilted)
        for _ in range(1 if self.solver else 4):
            before, likelihood = likelihood, improved(likelihood, labels, tilted, 2)
            if np.array_equal(before.parameters, likelihood.parameters):
                break
            tilted = Tilted.of(likelihood, labels, self.mean, self.variance, tilted)
        natural = tilted.stand_ins(likelihood, labels, self.mean, self.variance, farthest)
        if not np.isfinite(natural).all():
            raise NumericalError(
                f"The {likelihood.name} likelihood could not be fitted. "
                "Look for extreme values in the labels and f0."
            )
        return replace(self, likelihood=likelihood, tilted=tilted), natural


@dataclass(frozen=True)
class _Passes:
    """What stays the same from one pass to the next."""

    labels: Labels
    points: Points
    kernel: Kernel
    basis: Ints | None
    amplitude: float = 1.0
    sizes: Sizes = EXACT

    def quick(self) -> _Passes:
        if len(self.points) <= _MOST_QUICK_LABELS:
            return self
        size = min(_MOST_QUICK_LABELS // 2, len(self.points if self.basis is None else self.basis))
        return replace(self, basis=choose_basis(Prior(basis_size=size), self.points))

    def run(self, state: _State, most: int) -> _State:
        change = np.inf
        for _ in range(most):
            new, natural = state.stand_ins(self.labels, _FARTHEST)
            if (old := state.solver) is not None and change < np.inf:
                natural += _DAMPING * (
                    np.array([1 + 0 * old.noise, old.targets]) / old.noise**2 - natural
                )
            targets, noise = natural[1] / natural[0], natural[0] ** -0.5
            solver = Solver.of(self.kernel, self.points, self.basis, targets, noise)
            solver = replace(solver, amplitude=self.amplitude, sizes=self.sizes)
            mean, variance = solver.held_out
            variance = np.maximum(variance, 1e-14)
            moves = (mean - state.mean) / np.sqrt(variance), np.log(variance / state.variance) / 2
            moved = new.likelihood.parameters - state.likelihood.parameters
            change = float(np.abs(moved).max(initial=np.sqrt(np.mean(np.square(moves)))))
            state = replace(new, mean=mean, variance=variance, solver=solver)
            if change < _SETTLED:
                break
        return state


@dataclass(frozen=True)
class Propagation:
    """`Structure` for any likelihood.

    Attributes
    ----------
    mixture, screening
        The fixed kernels, and their first look at the residuals.
    spread
        The expansions behind the rows' ``log_spread``, if it was learnt.
    """

    mixture: Mixture
    screening: Screening
    wild: Bools
    passes: _Passes
    state: _State
    spread: list[Expansion]
    optimism: float
    fades: bool

    @classmethod
    def learn(
        cls,
        prior: Prior,
        points: Points,
        labels: Labels,
        likelihood: Likelihood,
        mixture: Mixture,
        screening: Screening,
        wild: Bools,
    ) -> Propagation:
        """For a calibrated likelihood, the labels' values are the residuals that were screened."""
        basis, spread = choose_basis(prior, points), []
        if is_varying := likelihood.is_calibrated and likelihood.is_uneven:
            labels = _with_rows(labels, log_spread=screening.spread.held_out)
        passes = _Passes(labels, points, average_kernel(mixture, screening.signal), basis)
        state = passes.quick().run(_start(likelihood, labels, screening), _FIRST_PASSES)
        for _ in range(1 + likelihood.is_calibrated):
            if is_varying:
                held_out = state.held_out(labels)
                errors = np.where(wild, 0, _completed(held_out, labels) - held_out.mean)
                smoothing = log_spread(mixture, errors, wild)
                labels, spread = _with_rows(labels, log_spread=smoothing.held_out), smoothing.mean
            state, (precision, shift) = state.stand_ins(labels, _FARTHEST_TO_LEARN)
            targets, noise = shift / precision, precision**-0.5
            weighted = replace(Mixture.of(prior, points, basis, noise), sizes=EXACT)
            signal = weighted.smooth(targets / noise)
            kernel, optimism = learn_kernel(prior, weighted, signal, points, targets, noise)
            passes = _Passes(labels, points, kernel, basis)
            state = passes.quick().run(state, _MOST_PASSES)
        return cls(mixture, screening, wild, passes, state, spread, optimism, not prior.terms)

    def fit(self, amplitude: float, sizes: Sizes, unit: float) -> Fit:
        """``unit`` is that of the residuals, in the labels' own."""
        passes = replace(self.passes, amplitude=amplitude, sizes=Sizes(sizes.residual, None, True))
        state, labels, points = self.state, passes.labels, passes.points
        if isinstance(law := state.likelihood, Normal) and sizes.noise is not None:
            state = replace(state, likelihood=law.expecting(sizes.noise))
        is_same = (amplitude, sizes) == (1.0, UNSTATED)
        if not is_same:
            state = passes.quick().run(state, _MOST_PASSES)
        if len(points) > _MOST_QUICK_LABELS:
            state = passes.run(state, 2)
        assert state.solver is not None
        solver, law, logs = state.solver, state.likelihood, labels.rows.log_spread
        held_out = state.held_out(labels)
        if isinstance(law, Normal):
            power, origin, unit = law.named().get("unevenness", 0.0), 0 * logs, 1.0
            curves = [Expansion(each.kernel, power * each.coefficients) for each in self.spread]
            limits = float(np.min(power * logs)), float(np.max(power * logs))
            noise = Noise(self.optimism * float(law.named()["noise"]), curves, limits, 0.0)
            weights = np.where(labels.weights > 0, labels.weights, 1.0)
            spread = np.sqrt(state.variance + law.scale(labels.rows) ** 2 / weights)
            trend, null = self.screening.trend, -labels.rows.f0
        else:
            noise, origin = (
                Noise(float(np.median(solver.noise)), [], (0.0, 0.0), 0.0),
                labels.rows.f0,
            )
            spread = np.nan_to_num(np.sqrt(held_out.variance) / unit, nan=1.0).clip(1e-6)
            trend, null = np.zeros(2), np.zeros(len(points))
        completed = _completed(held_out, labels)
        under_f0 = _completed(replace(held_out, centre=null, doubt=0 * null), labels)
        targets, predicted = (completed - origin) / unit, (held_out.mean - origin) / unit
        sound = ~self.wild
        horizon = horizon_of(
            self.mixture, solver, points, np.where(sound, targets, predicted), predicted, sound
        )
        horizon = horizon if self.fades else replace(horizon, lasting=1.0)
        return Fit(
            Posterior(solver.process().stretched(self.optimism), noise, trend, [], horizon),
            self.wild,
            predicted,
            spread,
            np.exp(logs),
            self.optimism,
            solver,
            law,
            Sites(solver.targets, solver.noise, state.mean, state.variance),
            np.array([targets, (under_f0 - origin) / unit]) if labels.censored.any() else None,
        )


def _with_rows(labels: Labels, **changes: Floats) -> Labels:
    return replace(labels, rows=replace(labels.rows, **changes))


def _start(likelihood: Likelihood, labels: Labels, screening: Screening) -> _State:
    count, likelihood = len(labels.values), likelihood.from_prior()
    if isinstance(likelihood, Normal):
        signal = screening.signal
        size = max(1.48 * float(np.median(np.abs(screening.targets - signal.held_out))), 1e-6)
        likelihood = likelihood.at(np.append(np.log(size), likelihood.parameters[1:]))
        return _State(likelihood, signal.held_out, size**2 * (1 - 1 / signal.inflation + 1e-3))
    fits = likelihood.log_likelihood(labels, np.outer(_OFFSETS, np.ones(count))).sum(axis=1)
    offset = _OFFSETS[np.argmax(fits - np.abs(_OFFSETS))]
    # A narrow start makes the noise too large at first, which passes mend; too small, it can stay.
    return _State(likelihood, np.full(count, offset), np.full(count, 0.01))


def _completed(marginal: Marginal, labels: Labels) -> Floats:
    """(n,) the labels, with a draw from its own tail for each censored one.

    The draws are spread evenly, and depend on no seed.
    """
    values, cut = labels.values.copy(), np.flatnonzero(labels.censored)
    if not len(cut):
        return values
    law, rows, limit, side = (
        marginal.likelihood,
        marginal.rows[cut],
        values[cut],
        labels.censored[cut],
    )
    some = Marginal(law, rows, marginal.centre[cut], marginal.doubt[cut])
    below = some.cdf(law.last_below(limit, rows, side))
    shares = (np.argsort(np.argsort(below, kind="stable")) * _GOLDEN + 0.5) % 1
    chances = np.where(side < 0, below * shares, below + (1 - below) * shares)
    values[cut] = limit + side * np.maximum(
        side * (some.quantile(chances.clip(1e-9, 1 - 1e-9)) - limit), 0
    )
    return values
