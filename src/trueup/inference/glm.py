"""The coefficients of a generalised linear model, as an estimand."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from trueup.arrays import Floats
from trueup.inference.cases import Cases
from trueup.inference.estimands import ANY_NUMBER, Estimand, Expansion

_MOST_STEPS = 60
_FEWEST_DEGREES = 1.5


@dataclass(frozen=True)
class Family:
    """A canonical link: the mean given the linear predictor, and the variance given the mean."""

    mean: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    limits: tuple[float, float]
    start: Callable[[float], float] = lambda mean: 0.0


FAMILIES = {
    "gaussian": Family(np.asarray, np.ones_like, ANY_NUMBER),
    "binomial": Family(expit, lambda mean: mean * (1 - mean), (0.0, 1.0)),
    "poisson": Family(
        lambda linear: np.exp(linear.clip(max=300)),
        np.asarray,
        (0.0, math.inf),
        start=lambda mean: math.log(max(mean, 1e-9)),
    ),
}


class _NoFitError(Exception):
    """Its text says why, as a sentence."""


@dataclass(frozen=True)
class ModelCoefficients(Estimand):
    """The roots of ``Σ weight x (y - mean(x β)) = 0``, whether or not the model is true.

    Attributes
    ----------
    matrices
        The response (rows, J or 1) and the design (rows, J or 1, p) of some cases.
    terms
        The name of each column of the design.
    contrasts : (quantities, p)
        What is reported of the coefficients; by default, each one.
    """

    matrices: Callable[[Cases], tuple[Floats, Floats]]
    family: Family
    terms: Sequence[str]
    contrasts: Floats | None = None

    def expand(self, cases: Cases, weights: Floats) -> Iterator[Expansion]:
        response, design = self.matrices(cases)
        contrasts = np.eye(len(self.terms)) if self.contrasts is None else self.contrasts
        try:
            coefficients, inverse = self._fit(response, design, weights)
        except _NoFitError as reason:
            yield from [Expansion(None, ANY_NUMBER, doubt=str(reason))] * len(contrasts)
            return
        means = self.family.mean(design @ coefficients)
        labels = int((cases.observed >= 0).sum())
        # With the usual n / (n - 1) of a variance, this makes the sandwich HC1.
        errors = (response - means) * math.sqrt(
            max(labels - 1, 1) / max(labels - len(self.terms), 1)
        )
        for contrast in contrasts:
            pull = design @ (inverse @ contrast)
            squares = np.broadcast_to(pull**2 * self.family.variance(means), weights.shape)
            squares = np.nan_to_num(cases.at_labels(squares))
            # Satterthwaite's degrees of freedom, which are few if few labels decide the term.
            freedom = squares.sum() ** 2 / (squares @ squares) - 1 if labels else math.inf
            if min(freedom, labels - len(self.terms) if labels else math.inf) < _FEWEST_DEGREES:
                doubt = "Too few labels bear on this term to show its error. Label more such rows."
                yield Expansion(None, ANY_NUMBER, doubt=doubt)
            else:
                losses = np.broadcast_to(contrast @ coefficients + pull * errors, weights.shape)
                yield Expansion(losses, ANY_NUMBER, freedom=float(freedom))

    def _fit(self, response: Floats, design: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Newton's method. Gives the coefficients and the inverse of the information."""
        totals = weights * response
        if design.shape[1] == 1:
            weights, totals = weights.sum(axis=1, keepdims=True), totals.sum(axis=1, keepdims=True)
        used = weights != 0
        x, weights, totals = design[used], weights[used], totals[used]
        scales = np.sqrt(np.abs(weights) @ x**2)
        x = x / np.where(scales > 0, scales, 1)
        self._check_rank(x * np.sqrt(np.abs(weights))[:, None])
        # Starting from a constant mean keeps the first steps of a Poisson fit short.
        linear = np.full(len(x), self.family.start(float(totals.sum())))
        coefficients, step = np.zeros(x.shape[1]), np.zeros(x.shape[1])
        for count in range(_MOST_STEPS):
            means = self.family.mean(linear)
            curvatures = weights * self.family.variance(means)
            sizes, axes = np.linalg.eigh(x.T * curvatures @ x)
            if sizes[0] <= 1e-13 * sizes[-1]:
                break
            inverse = axes / sizes @ axes.T
            step = inverse @ (
                x.T @ (totals - weights * means + curvatures * (linear - x @ coefficients))
            )
            move = np.abs(x @ (coefficients + step) - linear).max()
            if self.family.variance is not np.ones_like and count and move > 2:
                step *= 2 / move
            coefficients = coefficients + step
            linear = x @ coefficients
            if count and move <= 1e-7 * max(1, np.abs(linear).max()):
                return coefficients / scales, inverse / np.outer(scales, scales)
        runaway = np.abs(step) >= np.abs(step).max() / 2
        raise _NoFitError(
            f"On the labelled rows, {_listed(self.terms, runaway)} separate(s) the outcomes "
            "perfectly, so a coefficient would be infinite. Label more rows, or drop that term."
        )

    def _check_rank(self, x: Floats) -> None:
        sizes, axes = np.linalg.eigh(x.T @ x)
        if sizes[0] <= 1e-12 * sizes[-1] or sizes[-1] == 0:
            tied = np.abs(axes[:, 0]) > 1e-3
            fault = "is always zero" if tied.sum() == 1 else "determine one another"
            raise _NoFitError(
                f"The design is singular: on the labelled rows, {_listed(self.terms, tied)} "
                f"{fault}. Label rows that tell them apart, or drop a term."
            )


def _listed(terms: Sequence[str], which: np.ndarray) -> str:
    names = [repr(term) for term, is_named in zip(terms, which, strict=True) if is_named]
    return ", ".join(names[:6]) + ", ..." * (len(names) > 6)
