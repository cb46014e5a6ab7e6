"""Everything that one run found."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

import pandas as pd

from trueup.diagnostics.certification import Certification
from trueup.diagnostics.comparison import Comparison
from trueup.diagnostics.cross_checks import CrossChecks, cross_checks
from trueup.diagnostics.error_profile import ErrorProfile, where_wrong
from trueup.diagnostics.sensitivity import Sensitivity, sensitivity
from trueup.diagnostics.subject import Subject
from trueup.inference.collection import Estimates
from trueup.inputs.outcomes import REGRESSION
from trueup.inputs.sample import Sample
from trueup.reporting.roles import table_roles
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.gate import Gate
from trueup.residual.regressor import ResidualRegressor
from trueup.results import Result
from trueup.selective.classifier import SelectiveClassifier
from trueup.selective.guarantee import Guarantee
from trueup.selective.regressor import SelectiveRegressor

# Beyond this, each other prior costs as much as a whole fit that is already slow.
_MOST_LABELS_SWEPT = 1000
# A regressor's other length scales and smoothness take a whole fit each.
_MOST_LABELS_REFITTED = 250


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
    problem
        The table as it was read; ``problem.roles`` gives each column's role.
    model
        The fitted `SelectiveClassifier` or `ResidualRegressor`; given a tolerance, a
        `SelectiveRegressor`.
    predictions
        The table with the ``trueup_`` columns added.
    comparison
        The corrected model against f0 on held-out labels; None if they are too few.
    estimates
        How good f0 is over all rows; None without random labels.
    versus
        f0's figures less those of the second black box, if one was named.
    certificates
        With ``certify``, how many rows the anchors force, and how often wrongly.
    agreement
        How well the sheets' raters agree, if some rows have several.
    answers, checks
        The report's first screen, and each assumption with the result of its check.
    """

    problem: Sample
    model: ResidualRegressor | SelectiveRegressor | SelectiveClassifier
    predictions: pd.DataFrame
    comparison: Comparison | None
    estimates: Estimates | None
    level: float
    seed: int
    answers: tuple[Answer, ...] = ()
    checks: tuple[Check, ...] = ()
    versus: Estimates | None = None
    data_sha256: str = ""
    agreement: pd.DataFrame | None = None
    certificates: Certification | None = None

    @property
    def target(self) -> Hashable:
        return self.problem.schema.named("y")[0]

    @property
    def has_black_box(self) -> bool:
        return bool(self.problem.schema.named("f0"))

    @property
    def roles(self) -> dict[Hashable, str]:
        return table_roles(self.problem)

    @property
    def is_regression(self) -> bool:
        return self.problem.task == REGRESSION

    @property
    def corrector(self) -> ResidualRegressor | ResidualClassifier:
        """The `ResidualRegressor` or `ResidualClassifier` that makes the predictions."""
        return Subject.of(self.model).corrector

    @property
    def gate(self) -> Gate:
        return self.corrector.gate_

    @property
    def guarantee(self) -> Guarantee | None:
        return None if isinstance(self.model, ResidualRegressor) else self.model.guarantee_

    @property
    def tolerance(self) -> float | None:
        return self.model.tolerance if isinstance(self.model, SelectiveRegressor) else None

    @cached_property
    def cross_checks(self) -> CrossChecks:
        return cross_checks(self)

    @cached_property
    def profile(self) -> ErrorProfile:
        return where_wrong(self, self.level, self.seed)

    @cached_property
    def sensitivity(self) -> Sensitivity:
        """The quick sweeps that the report shows; `trueup.sensitivity` has them all."""
        skipped = ["lipschitz"]
        labels = self.predictions.trueup_in_sample.sum()
        if self.is_regression and labels > _MOST_LABELS_REFITTED:
            skipped += ["length_scale", "smoothness"]
        if labels > _MOST_LABELS_SWEPT:
            skipped += ["amplitude", "length_scale", "smoothness", "class_share", "class_strength"]
        settings: dict[str, Any] = dict.fromkeys(skipped, ())
        return sensitivity(self, **settings)

    def headline(self) -> str:
        return "\n".join(f"{a.question} {a.short}. {a.detail}" for a in self.answers)

    def to_frame(self) -> pd.DataFrame:
        return self.predictions

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><b>{escape(a.question)} {escape(a.short)}.</b> {escape(a.detail)}</p>"
            for a in self.answers
        )
