"""The gate: the posterior probability that the black box needs correcting."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import expit

from trueup.arrays import Bools, Floats
from trueup.errors import InputError, NumericalError
from trueup.results import Result
from trueup.storage import storable

MIN_UNITS = 6


@storable("gate")
@dataclass(frozen=True, repr=False)
class Gate(Result):
    """The evidence for a correction, and the decision it leads to.

    Attributes
    ----------
    log_bayes_factor
        Log evidence for "f0 needs a correction" against "f0 is right". It is an e-value: if f0
        is right, it reaches ``log(1 / alpha)`` with probability at most ``alpha``.
    units
        Independent units behind the evidence: labels, groups or blocks of time.
    threshold
        The gate opens when `probability` exceeds this. None means that there is no gate.
    prior_odds
        Odds on needing a correction before any label is seen.
    at_cap
        The evidence is as large as it can be measured, so read it as "at least".
    ordinary_log_bayes_factor
        For regression, the textbook Bayes factor. It assumes even, normal, independent noise,
        is shown for comparison and decides nothing.
    model_log_bayes_factor
        For regression, that of the model which corrects. It has no cap, and once the gate is
        open, it weighs the correction.
    """

    log_bayes_factor: float
    units: int
    threshold: float | None = 0.75
    prior_odds: float = 1.0
    at_cap: bool = False
    ordinary_log_bayes_factor: float | None = None
    model_log_bayes_factor: float | None = None

    def __post_init__(self) -> None:
        check_threshold(self.threshold)
        if not math.isfinite(self.log_bayes_factor):
            raise NumericalError(
                "The evidence for a correction could not be computed. "
                "Look for extreme values in the labels, f0 and the covariates."
            )

    @property
    def probability(self) -> float:
        """Posterior probability that f0 needs a correction."""
        return float(expit(self.log_bayes_factor + math.log(self.prior_odds)))

    @property
    def has_enough_units(self) -> bool:
        return self.units >= MIN_UNITS

    @property
    def is_open(self) -> bool:
        return self.threshold is None or (
            self.has_enough_units and self.probability > self.threshold
        )

    @property
    def weight(self) -> float:
        """Share of the correction that predictions take: zero if shut, and one without a gate."""
        if self.threshold is None or not self.is_open:
            return float(self.is_open)
        own = self.model_log_bayes_factor
        return self.probability if own is None else float(expit(own + math.log(self.prior_odds)))

    def draw_models(self, count: int, rng: np.random.Generator) -> Bools:
        """(count,) which draws are corrected: a share `weight`, or `probability` while shut."""
        share = self.weight if self.is_open else self.probability
        return (rng.permutation(count) + rng.random()) / count < share

    def blend(self, f0: Floats, corrected: Floats) -> Floats:
        """(rows, classes) probabilities, moved by `weight` from f0's to the corrected ones."""
        if not self.is_open:
            return f0
        mixed = (1 - self.weight) * f0 + self.weight * corrected
        return mixed / mixed.sum(axis=1, keepdims=True)

    def headline(self) -> str:
        if self.threshold is None:
            return "off; threshold=None applies the correction whatever the evidence"
        if not self.has_enough_units:
            return (
                f"shut; too few independent units to judge f0 ({self.units}, "
                f"where at least {MIN_UNITS} are needed); threshold=None corrects it all the same"
            )
        return (
            f"{'open' if self.is_open else 'shut'}; the probability that f0 needs a correction "
            f"is {self.probability_in_words()}, from {self.units} independent units"
        )

    def probability_in_words(self) -> str:
        """`probability` as a percentage that never rounds to certainty."""
        if self.probability > 0.999:
            return "above 99.9%"
        if self.probability < 0.001:
            return "below 0.1%"
        return f"{'at least ' if self.at_cap else ''}{self.probability:.1%}"

    def to_frame(self) -> pd.DataFrame:
        return super().to_frame().assign(probability=self.probability, is_open=self.is_open)


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise InputError(
            f"threshold is a probability and must lie in [0, 1], or be None for no gate, "
            f"not {threshold!r}."
        )
