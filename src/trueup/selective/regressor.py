"""`SelectiveRegressor`: the corrected numbers, and an audit of which are within a tolerance."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin, clone
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs.new_rows import NewRows
from trueup.inputs.outcomes import REGRESSION
from trueup.inputs.reading import Reading
from trueup.inputs.rows import check_share
from trueup.inputs.sample import Sample
from trueup.residual.base import SavedEstimator
from trueup.residual.regressor import ResidualRegressor, reading_for
from trueup.selective.auditing import Judge, run_audit
from trueup.selective.guarantee import AuditRecord, Guarantee, Predictions
from trueup.selective.promise import Promise
from trueup.storage import storable


@storable("selective_regressor")
class SelectiveRegressor(RegressorMixin, SavedEstimator):
    """The corrected model, accepting only rows of which an audit shows few to be far off.

    Parameters
    ----------
    tolerance
        A prediction is wrong if it is further than this from the label, in the label's units.
    max_error, confidence
        With probability ``confidence`` over the audit, at most ``max_error`` of the accepted
        rows are wrong.
    regressor
        A `ResidualRegressor` with the settings to use, f0 among them.
    random_state
        Seeds the split into training and audit.

    Attributes
    ----------
    guarantee_ : Guarantee
    regressor_ : ResidualRegressor
        Fitted to all labels. It gives the intervals, and predicts the rows that are not accepted.
    audited_ : ResidualRegressor or None
        Fitted without the audit's labels. It picks and predicts the accepted rows.
    """

    guarantee_: Guarantee
    regressor_: ResidualRegressor
    audited_: ResidualRegressor | None
    record_: AuditRecord

    def __init__(
        self,
        tolerance: float = 1.0,
        max_error: float = 0.1,
        confidence: float = 0.9,
        regressor: ResidualRegressor | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.tolerance = tolerance
        self.max_error = max_error
        self.confidence = confidence
        self.regressor = regressor
        self.random_state = random_state

    def fit(self, X: Any, y: Any, f0: Any = None, **marks: Any) -> Self:
        """``marks`` are those of `SelectiveClassifier.fit`, such as ``groups`` and ``audit``."""
        inner = self._corrector()
        reading = Reading(
            REGRESSION, source=inner.f0, categorical=inner.categorical, missing=inner.missing
        )
        self._read_and_fit(X, reading_for(inner.prior, reading), y=y, f0=f0, **marks)
        for model in filter(None, (self.regressor_, self.audited_)):
            model._remember_columns([column.name for column in model.encoder_.schema.columns])
        return self

    def _fit(self, sample: Sample) -> None:
        if not (isinstance(self.tolerance, Real) and 0 < self.tolerance < np.inf):
            raise InputError(f"tolerance must be a positive number, not {self.tolerance!r}.")
        if not isinstance(self.max_error, Real):
            raise InputError("Numbers have no verdicts, so max_error= must be one share.")
        if sample.censored is not None and sample.censored.any():
            raise InputError("A censored label cannot audit a tolerance. Leave one of them out.")
        check_share(self.max_error, "max_error")
        check_share(self.confidence, "confidence")
        # Being within the tolerance is one of two classes, and the only verdict to accept.
        bounds, none = np.array([self.max_error, np.nan]), np.full(2, np.nan)
        promise = Promise(("within", "beyond"), bounds, False, none, self.confidence)
        found = run_audit(sample, promise, self._train, self.random_state)
        self.audited_ = found.model if found.guarantee.holds else None
        self.regressor_, self.record_ = self._corrector().fit_sample(sample), found.record
        # The bound is on all accepted rows, and "within" is no verdict of the user's.
        verdicts = tuple(replace(each, max_error=None) for each in found.guarantee.verdicts)
        self.guarantee_ = replace(found.guarantee, verdicts=verdicts)

    def decide(self, X: Any, f0: Any = None) -> tuple[Floats, Bools]:
        """`predict` and `accept` in one pass."""
        check_is_fitted(self)
        rows = self.regressor_.read_rows(X=X, f0=f0)
        return self.decide_rows(rows, self.regressor_.predict_rows(rows, 0.9).prediction.to_numpy())

    def decide_rows(self, rows: Sample | NewRows, predictions: Floats) -> tuple[Floats, Bools]:
        """`decide`, for rows that have been read, given `regressor_`'s predictions of them."""
        if self.audited_ is None:
            return predictions, np.zeros(len(predictions), dtype=bool)
        audited, chances = self._chances(self.audited_, rows)
        accepted = self.guarantee_.accepts(chances)
        return np.where(accepted, audited, predictions), accepted

    def predict(self, X: Any, f0: Any = None) -> Floats:
        """(rows,) predictions, accepted or not; NaN where f0 is missing."""
        return self.decide(X, f0)[0]

    def accept(self, X: Any, f0: Any = None) -> Bools:
        """Whether the guarantee covers each row's prediction; never for a row without f0."""
        return self.decide(X, f0)[1]

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """R² on the rows that have a label and an f0, accepted or not."""
        found = self.predict(X, f0)
        rows = self.regressor_.read_rows(X=X, f0=f0, y=y, sample_weight=sample_weight)
        known = np.isfinite(rows.labels + found)
        return float(r2_score(rows.labels[known], found[known], sample_weight=rows.weights[known]))

    def risk_coverage(self) -> pd.DataFrame:
        """As `SelectiveClassifier.risk_coverage`."""
        check_is_fitted(self)
        return self.record_.risk_coverage(self.guarantee_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "guarantee_")

    def _corrector(self) -> ResidualRegressor:
        if not (self.regressor is None or isinstance(self.regressor, ResidualRegressor)):
            raise InputError(f"regressor must be a ResidualRegressor, not {self.regressor!r}.")
        return ResidualRegressor() if self.regressor is None else clone(self.regressor)

    def _train(self, sample: Sample) -> tuple[ResidualRegressor, Judge, Predictions]:
        """The model's intervals are calibrated on held-out labels, so the plan needs no others."""
        model = self._corrector().fit_sample(sample)
        return model, partial(self._judge, model), Predictions(np.empty((0, 2)), np.empty(0, int))

    def _judge(self, model: ResidualRegressor, rows: Sample) -> Predictions:
        predictions, chances = self._chances(model, rows)
        predictions = model.link_.beside(predictions, rows.labels)
        is_beyond = np.abs(predictions - rows.labels) > self.tolerance
        return Predictions(chances, np.where(rows.labelled, is_beyond, -1))

    def _chances(self, model: ResidualRegressor, rows: Sample | NewRows) -> tuple[Floats, Floats]:
        """The predictions, and the (rows, 2) chances that a label is within and beyond reach."""
        predictions = model.predict_rows(rows, 0.9).prediction.to_numpy()
        ends = np.array([predictions - self.tolerance, predictions + self.tolerance])
        # An angle's reach may run through zero, where its cdf starts again.
        turned = model.link_.inverse(ends) if model.period else ends
        low, high = (model.cdf_of(rows, end) for end in turned)
        within = np.clip(high - low + (turned[1] < turned[0]), 1e-9, 1 - 1e-9)
        return predictions, np.column_stack([within, 1 - within])
