"""Fitting terms to f0's residuals, and weighing them on held-out labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from trueup.arrays import Floats, Ints, row_chunks
from trueup.residual.classification.basis import JOINT_MOVE, NOISE, Design
from trueup.residual.classification.coefficients import Coefficients
from trueup.residual.classification.mode import ModeKernel, fit_mode
from trueup.residual.classification.processes import Inverse, LowRank, fit_process
from trueup.residual.classification.sparse import sparse_regression
from trueup.residual.classification.weights import Laplace, WeightPrior, fit_weights

# Logits per unit of residual probability: 1 / p(1 - p) at even odds, shared among the terms.
_GAIN = 4.0
_GAIN_SPREAD = 2.5
_WEIGHT_SPREAD = 0.3
_BIAS_SPREAD = 0.5
_ALWAYS_WEIGHED = 10_000
_PREDICTING_DRAWS = 200


@dataclass(frozen=True)
class Effort:
    """What a fit spends on very many labels.

    Attributes
    ----------
    values
        The most rows times classes that settle the weights, which are few and need no more.
    steps
        Towards the smooth kernel's mode.
    """

    values: int
    steps: int


# For the fit that predicts, and for those that only test it.
FINAL, TRIAL = Effort(2_000_000, 20), Effort(100_000, 8)


@dataclass(frozen=True)
class Terms:
    """The fitted terms, and the multinomial regression that is left: that of their weights.

    Attributes
    ----------
    duals, slopes
        As in `Coefficients`.
    rows : (n,)
        The labelled rows that weigh the terms.
    values : (terms, n, classes)
        The terms at those rows, each row's without the labels of its unit.
    centre, offsets : (n, classes)
        Those rows' logits under f0, and what sampling by class adds to them.
    worth : (n,)
        How many independent labels each counts as.
    expected_bias
        The part of `logits` that the biases take over in predictions.
    names
        One for each term.
    """

    duals: tuple[Floats, ...]
    slopes: Floats
    rows: Ints
    values: Floats
    centre: Floats
    offsets: Floats
    labels: Ints
    worth: Floats
    prior: WeightPrior
    expected_bias: Floats | float
    names: list[str]

    @property
    def logits(self) -> Floats:
        """(n, classes) the labels' logits a priori."""
        return self.centre + self.offsets + self.expected_bias

    def laplace(self) -> Laplace:
        return fit_weights(self.logits, self.values, self.labels, self.worth, self.prior)

    def coefficients(self, draws: Floats | None = None) -> Coefficients:
        """By Laplace's method, or from (draws, terms + classes) draws of the weights and biases."""
        size, deviations = len(self.values), None
        if draws is None:
            laplace = self.laplace()
            centre, covariance = laplace.mode, laplace.covariance()
        else:
            centre, covariance = draws.mean(axis=0), np.cov(draws.T)
            kept = draws[:: -(-len(draws) // _PREDICTING_DRAWS)]
            deviations = kept - kept.mean(axis=0)
        bias = centre[size:] + self.expected_bias
        spread = np.linalg.cholesky(covariance[:size, :size])
        return Coefficients(
            self.duals, self.slopes, centre[:size], spread, bias, deviations, covariance
        )


@dataclass(frozen=True)
class ClassTraining:
    """The distinct labelled rows, ready for fitting any subset of them.

    Attributes
    ----------
    labels, units : (rows,) int
        Rows of one unit depend on one another.
    offsets : (rows, classes)
        What sampling by class adds to the logits; zero for other rows.
    expected_bias : (classes,)
        The centre of the biases' prior: the log ratio of stated class shares to f0's.
    amplitude
        Scales the prior of the weights and biases.
    mode_kernel
        The smooth kernel, if there are labels enough to make its posterior mode a term.
    """

    design: Design
    labels: Ints
    units: Ints
    offsets: Floats
    expected_bias: Floats | float = 0.0
    amplitude: float = 1.0
    mode_kernel: ModeKernel | None = None

    def fit(self, rows: Ints, effort: Effort = FINAL) -> Terms:
        """The terms given the labels of ``rows`` alone."""
        design, labels, units = self.design, self.labels[rows], self.units[rows]
        logits = design.logits[rows] + self.offsets[rows] + self.expected_bias
        expected = softmax(logits, axis=1)
        observed = labels[:, None] == np.arange(logits.shape[1])
        residuals = observed - expected
        # Where f0 is mostly noise, so are its residuals: one process sees only f0's average.
        about_average = observed - expected.sum(axis=0) / max(len(rows), 1)
        weighed = _sample(len(rows), max(effort.values // logits.shape[1], _ALWAYS_WEIGHED))
        duals, values = [], list(design.directions[:, rows[weighed]])
        # Taking a few labels out of the full inverse is cheaper than inverting the others.
        is_most = 3 * len(rows) >= 2 * len(self.labels)
        for name, kernel in design.kernels.items():
            targets = about_average if name == "local" else residuals
            if is_most and name in self._inverses:
                dual, held_out = self._inverses[name].fit(rows, targets, units)
                held_out = held_out[weighed]
            else:
                dual, held_out = fit_process(kernel, rows, NOISE[name], targets, units, weighed)
            duals.append(dual)
            values.append(held_out)
        if self.mode_kernel is not None:
            expansion = self.mode_kernel.expansion
            dual, held_out = fit_mode(
                expansion, rows, NOISE["smooth"], logits, observed, units, effort.steps
            )
            duals.append(self.mode_kernel.duals(dual / _GAIN))
            values.append(held_out[weighed] / _GAIN)
        rows, residuals, units = rows[weighed], residuals[weighed], units[weighed]
        slopes, held_out = sparse_regression(design.candidates[rows], residuals, units)
        return Terms(
            tuple(duals),
            slopes,
            rows,
            np.stack([*values, held_out]),
            design.logits[rows],
            self.offsets[rows],
            labels[weighed],
            independent_worth(residuals, units),
            self.weight_prior(),
            self.expected_bias,
            self.term_names,
        )

    @cached_property
    def _inverses(self) -> dict[str, Inverse]:
        return {
            name: Inverse.of(kernel.copy(), NOISE[name])
            for name, kernel in self.design.kernels.items()
            if not isinstance(kernel, LowRank)
        }

    def predict(self, fit: Coefficients, rows: Ints, f0: Floats | None = None) -> Floats:
        """(rows, classes) for labelled rows: as sampled or, given their ``f0``, as in the pool."""
        result = np.empty((len(rows), self.offsets.shape[1]))
        for some in row_chunks(len(rows), min(4096, 200_000 // result.shape[1])):
            design = self.design[rows[some]]
            if f0 is None:
                result[some] = fit.probabilities(design, self.offsets[rows[some]])
            else:
                result[some] = fit.probabilities(design, f0=f0[some])
        return result

    @property
    def term_names(self) -> list[str]:
        """One name for each of a fit's weights."""
        fitted = [f"{name} kernel" for name in self.design.kernels]
        fitted += [] if self.mode_kernel is None else ["smooth kernel's mode"]
        return [*list(JOINT_MOVE)[: len(self.design.directions)], *fitted, "sparse effects"]

    def weight_prior(self) -> WeightPrior:
        """Weights lie about zero. Fitted terms are zero a priori, so their gains need not."""
        directions = len(self.design.directions)
        fitted = len(self.term_names) - directions
        # A negative gain could read a row's own label from its absence in the held-out mean.
        is_gain = np.arange(directions + fitted) >= directions
        move = np.array([*JOINT_MOVE.values()][:directions] + [0.0] * fitted)
        covariance = np.diag(np.where(is_gain, _GAIN_SPREAD, _WEIGHT_SPREAD) ** 2)
        covariance += np.outer(move, move)
        scale = self.amplitude
        return WeightPrior(
            scale * is_gain * _GAIN / fitted, scale**2 * covariance, is_gain, scale * _BIAS_SPREAD
        )


def _sample(rows: int, most: int) -> Ints:
    """All positions, or ``most`` of them, in order. No label has a say."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def independent_worth(residuals: Floats, units: Ints) -> Floats:
    """What each row is worth: one over Kish's design effect, ``1 + (unit size - 1) ρ``."""
    companions = np.bincount(units)[units] - 1
    if not companions.any():
        return np.ones(len(units))
    totals = np.zeros((units.max() + 1, residuals.shape[1]))
    np.add.at(totals, units, residuals)
    squares = np.sum(residuals**2, axis=1)
    correlation = (np.sum(totals**2) - squares.sum()) / (companions @ squares + 1e-300)
    return 1 / (1 + companions * np.clip(correlation, 0, 1))
