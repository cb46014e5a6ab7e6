"""The corrected model: terms fitted to f0's residuals, and weighed on held-out labels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from trueup.arrays import Floats, Ints, row_chunks
from trueup.residual.classification.basis import JOINT_MOVE, NOISE, Design
from trueup.residual.classification.mode import fit_mode
from trueup.residual.classification.processes import LowRank, fit_process
from trueup.residual.classification.sparse import sparse_regression
from trueup.residual.classification.weights import Laplace, WeightPrior, fit_weights
from trueup.storage import storable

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


@storable("class_correction")
@dataclass(frozen=True)
class Correction:
    """The posterior of the residual.

    Attributes
    ----------
    duals : (basis rows, classes) for each kernel
        Each Gaussian process's mean is its kernel matrix times these; zero for rows left out.
        One more, if there is one, is for the smooth kernel's posterior mode.
    slopes : (candidates, classes)
    weights : (terms,)
        Of the directions, then the Gaussian processes, then the sparse effects.
    spread : (terms, terms)
        The Cholesky factor of the weights' covariance.
    bias : (classes,)
    deviations : (draws, terms + classes), optional
        Draws of the weights and biases by NUTS, less their means above. Without them the weights
        are normal, as Laplace's method has it.
    """

    duals: tuple[Floats, ...]
    slopes: Floats
    weights: Floats
    spread: Floats
    bias: Floats
    deviations: Floats | None = None

    def probabilities(self, design: Design, offsets: Floats | float = 0.0) -> Floats:
        """(rows, classes) predictions for rows whose logits carry ``offsets``."""
        return self.combine(design.logits + offsets, self.terms(design))

    def terms(self, design: Design) -> Floats:
        """(terms, rows, classes) what each weight multiplies."""
        names = [*design.kernels, "smooth"][: len(self.duals)]
        means = [design.kernels[name] @ dual for name, dual in zip(names, self.duals, strict=True)]
        means.append(design.candidates @ self.slopes)
        return np.concatenate([design.directions, means])

    def combine(self, logits: Floats, terms: Floats) -> Floats:
        """Add (terms, rows, classes) to the logits, averaging over the weights' posterior."""
        # With the classes before the rows, NumPy sums over a few classes many times faster.
        terms = np.ascontiguousarray(terms.transpose(0, 2, 1))
        centre = np.tensordot(self.weights, terms, 1)
        centre += (logits + self.bias).T
        moves = self.deviations
        if moves is None:
            # Two points on each axis of the posterior match its mean and covariance.
            axes = np.sqrt(len(terms)) * np.eye(len(terms))
            moves = self._normal_moves(np.vstack([axes, -axes]))
        total = np.zeros_like(centre)
        for some in row_chunks(len(moves), 1 + 100_000 // max(centre.size, 1)):
            moved = np.tensordot(moves[some, : len(terms)], terms, 1)
            moved += centre + moves[some, len(terms) :, None]
            total += softmax(moved, axis=1).sum(axis=0)
        return total.T / len(moves)

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, terms + classes) weights and biases, from the posterior that predicts."""
        centre = np.append(self.weights, self.bias)
        if self.deviations is not None:
            return centre + rng.choice(self.deviations, count)
        return centre + self._normal_moves(rng.normal(size=(count, len(self.weights))))

    def _normal_moves(self, standard: Floats) -> Floats:
        return np.pad(standard @ self.spread.T, [(0, 0), (0, len(self.bias))])


@dataclass(frozen=True)
class Terms:
    """The fitted terms, and the multinomial regression that is left: that of their weights.

    Attributes
    ----------
    duals, slopes
        As in `Correction`.
    rows : (n,)
        The labelled rows that weigh the terms.
    values : (terms, n, classes)
        The terms at those rows, each row's without the labels of its unit.
    logits : (n, classes)
        Those rows' logits a priori.
    worth : (n,)
        How many independent labels each counts as.
    expected_bias
        The part of `logits` that the biases take over in predictions.
    """

    duals: tuple[Floats, ...]
    slopes: Floats
    rows: Ints
    values: Floats
    logits: Floats
    labels: Ints
    worth: Floats
    prior: WeightPrior
    expected_bias: Floats | float

    def laplace(self) -> Laplace:
        return fit_weights(self.logits, self.values, self.labels, self.worth, self.prior)

    def correction(self, draws: Floats | None = None) -> Correction:
        """By Laplace's method, or from (draws, terms + classes) draws of the weights and biases."""
        size, deviations = len(self.values), None
        if draws is None:
            laplace = self.laplace()
            centre, covariance = laplace.mode, laplace.covariance(size)
        else:
            centre, covariance = draws.mean(axis=0), np.cov(draws[:, :size].T)
            kept = draws[:: -(-len(draws) // _PREDICTING_DRAWS)]
            deviations = kept - kept.mean(axis=0)
        bias, spread = centre[size:] + self.expected_bias, np.linalg.cholesky(covariance)
        return Correction(self.duals, self.slopes, centre[:size], spread, bias, deviations)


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
    mode_kernel: LowRank | None = None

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
        for name, kernel in design.kernels.items():
            targets = about_average if name == "local" else residuals
            dual, held_out = fit_process(kernel, rows, NOISE[name], targets, units, weighed)
            duals.append(dual)
            values.append(held_out)
        if self.mode_kernel is not None:
            dual, held_out = fit_mode(
                self.mode_kernel, rows, NOISE["smooth"], logits, observed, units, effort.steps
            )
            duals.append(dual / _GAIN)
            values.append(held_out[weighed] / _GAIN)
        rows, residuals, units = rows[weighed], residuals[weighed], units[weighed]
        slopes, held_out = sparse_regression(design.candidates[rows], residuals, units)
        return Terms(
            tuple(duals),
            slopes,
            rows,
            np.stack([*values, held_out]),
            logits[weighed],
            labels[weighed],
            independent_worth(residuals, units),
            self.weight_prior(),
            self.expected_bias,
        )

    def predict(self, correction: Correction, rows: Ints, *, as_sampled: bool = False) -> Floats:
        """(rows, classes) predictions for labelled rows: as rows of the pool, or ``as_sampled``."""
        result = np.empty((len(rows), self.offsets.shape[1]))
        for some in row_chunks(len(rows), min(4096, 200_000 // result.shape[1])):
            offsets = self.offsets[rows[some]] if as_sampled else 0.0
            result[some] = correction.probabilities(self.design[rows[some]], offsets)
        return result

    @property
    def term_names(self) -> list[str]:
        """One name for each of a `Correction`'s weights."""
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
