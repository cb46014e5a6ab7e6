"""Everything that one run found."""

from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd

from trueup.diagnostics.comparison import Comparison
from trueup.inputs.problem import REGRESSION, Problem
from trueup.residual.gate import Gate
from trueup.results import Result
from trueup.rewrite.estimates import Estimates
from trueup.selective.guarantee import Guarantee


@dataclass(frozen=True)
class Answer:
    """A question that users bring, its answer in a few words, and the reasons."""

    question: str
    short: str
    detail: str


@dataclass(frozen=True)
class Check:
    """An assumption, whether the data bear it out (None if they cannot say), and the finding."""

    assumption: str
    passed: bool | None
    finding: str


@dataclass(frozen=True, repr=False, eq=False)
class Run(Result):
    """The result of `trueup.run`.

    Attributes
    ----------
    model
        The fitted `ResidualRegressor` or `SelectiveClassifier`.
    predictions
        The table with the ``trueup_`` columns added.
    comparison
        The corrected model against f0 on held-out labels; None if they are too few.
    estimates
        How good f0 is over all rows; None without random labels.
    answers, checks
        The report's first screen, and each assumption with the result of its check.
    """

    problem: Problem
    model: Any
    predictions: pd.DataFrame
    comparison: Comparison | None
    estimates: Estimates | None
    level: float
    seed: int
    answers: tuple[Answer, ...] = ()
    checks: tuple[Check, ...] = ()

    @property
    def is_regression(self) -> bool:
        return self.problem.task == REGRESSION

    @property
    def corrector(self) -> Any:
        """The `ResidualRegressor` or `ResidualClassifier` that makes the predictions."""
        return self.model if self.is_regression else self.model.classifier_

    @property
    def gate(self) -> Gate:
        return self.corrector.gate_

    @property
    def guarantee(self) -> Guarantee | None:
        return None if self.is_regression else self.model.guarantee_

    def headline(self) -> str:
        return "\n".join(f"{a.question} {a.short}. {a.detail}" for a in self.answers)

    def to_frame(self) -> pd.DataFrame:
        return self.predictions

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><b>{escape(a.question)} {escape(a.short)}.</b> {escape(a.detail)}</p>"
            for a in self.answers
        )
