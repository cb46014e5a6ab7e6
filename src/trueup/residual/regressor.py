"""`ResidualRegressor`: a black box plus a gated Bayesian correction."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.black_box import call_black_box, numeric_output
from trueup.inputs.cells import as_numbers
from trueup.inputs.features import FeatureEncoder
from trueup.inputs.labels import numeric_labels
from trueup.inputs.rows import as_frame, check_share, find_column, row_flags, row_values
from trueup.inputs.units import find_units, structure_columns
from trueup.residual import sampled
from trueup.residual.base import BlackBoxEstimator
from trueup.residual.gate import Gate, check_threshold
from trueup.residual.noise_model import NOISES
from trueup.residual.nuts import Chains, Convergence
from trueup.residual.placement import Placement
from trueup.residual.predictor import Predictor
from trueup.residual.prior import Prior
from trueup.residual.regression.noise import error_quantiles
from trueup.residual.regression.posterior import Fit, fit_residual
from trueup.residual.training import Link, Scales, Training, tested_residuals
from trueup.residual.yes_no import two_values, yes_no_gate
from trueup.storage import storable
from trueup.threads import small_matrices

MAX_LABELS = 100_000
_CHOICES: dict[str, tuple[str, ...]] = {
    "link": ("identity", "log"),
    "noise": NOISES,
    "inference": ("auto", "nuts"),
}


@storable("regressor")
class ResidualRegressor(RegressorMixin, BlackBoxEstimator):
    """Correct a regression black box from a few labels, or leave it exactly as it is.

    Parameters
    ----------
    prior
        A `Prior`; None means ``Prior()``.
    threshold
        The gate opens when the probability that f0 needs a correction exceeds this.
    random_state
        Seeds the gate's resampling.
    f0
        The black box as a column name of X, a callable or a fitted estimator. Leave it None to
        pass predictions as ``f0=`` on each call.
    categorical
        Columns of numbers that are really category codes.
    link : {"identity", "log"}
        Whether the correction adds to f0 or multiplies it. Predictions are means under both.
    noise : {"normal", "student", "varying", "varying_student"}
        The likelihood: normal or Student-t, of one size or of a size that depends on the row.
    inference : {"auto", "nuts"}
        "auto" uses the closed form where there is one: normal noise without ``label_error``.
    draws
        The length of each of NUTS's four chains, and of its warm-up.

    Attributes
    ----------
    gate_ : Gate
        The evidence and the decision.
    wild_rows_ : (w,) int
        Positions of labels so far off that the correction leaves them out.
    encoder_
        ``encoder_.roles`` says how each column was read.
    convergence_ : Convergence or None
        How NUTS went, if it was used.
    """

    def __init__(
        self,
        prior: Prior | None = None,
        threshold: float = 0.75,
        random_state: int | None = 0,
        *,
        f0: Any = None,
        categorical: Collection[Any] = (),
        link: str = "identity",
        noise: str = "normal",
        inference: str = "auto",
        draws: int = 500,
    ) -> None:
        self.prior = prior
        self.threshold = threshold
        self.random_state = random_state
        self.f0 = f0
        self.categorical = categorical
        self.link = link
        self.noise = noise
        self.inference = inference
        self.draws = draws

    def fit(
        self,
        X: Any,
        y: Any,
        f0: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        chosen: Any = None,
        label_error: Any = None,
    ) -> Self:
        """Weigh the evidence for a correction and fit it.

        Parameters
        ----------
        X : (rows, columns) array or DataFrame, or None
            Covariates: numbers, categories, dates and gaps.
        y : (rows,)
            Labels. Missing ones mark the pool, which sets the covariates' scales.
        f0 : (rows,), optional
            The black box's predictions. Rows without one are not fitted.
        groups, time : (rows,) or a column name, optional
            Labels in one group, or close in time, do not count as independent.
        chosen : (rows,) bool or a column name, optional
            Labels that were not sampled at random. They train the correction, and set the
            width of intervals only if there are too few others.
        label_error : (rows,) or a column name, optional
            Each label's known standard error. Intervals are then for a label without it.
        """
        check_threshold(self.threshold)
        self._check_choices(_CHOICES)
        # A refit that fails halfway must not leave a mixture of two models that looks fitted.
        self.__dict__.pop("errors_", None)
        prior = self.prior or Prior()
        frame = as_frame(X, y, f0)
        self._remember_columns(frame)
        labels = numeric_labels(y, frame)
        output = call_black_box(self.f0, f0, X, frame)
        black_box = numeric_output(output, frame)
        labelled = _usable_labels(labels, black_box)
        units = find_units(frame, labelled, labels, black_box, groups, time)
        is_log, rows = self.link == "log", units.rows
        self.link_ = link = Link.log(labels[labelled], black_box) if is_log else Link()
        residuals = link(labels[rows]) - link(black_box[rows])
        known_error = _label_errors(label_error, frame, rows)
        needs_nuts = self.inference == "nuts" or self.noise != "normal" or known_error.any()
        if needs_nuts:
            sampled.check_labels(residuals)

        exclude = structure_columns(frame, y=y, chosen=chosen, label_error=label_error)
        exclude |= dict.fromkeys(output.columns if output else (), "it is f0")
        group_column = [find_column(groups, frame.columns)] if isinstance(groups, str) else []
        self.encoder_ = FeatureEncoder.fit(
            frame,
            np.isfinite(labels),
            categorical=[*self.categorical, *group_column],
            exclude=exclude,
        )
        self.scales_ = Scales.of(link(labels[labelled]), link(black_box), residuals)
        features = self.encoder_.transform(frame.iloc[rows])
        placement, points = Placement.of_labels(
            self.encoder_, self.scales_, features, link(black_box[rows]), units, bool(group_column)
        )
        self.domain_, self.time_column_ = placement.domain, placement.time_column

        partitions = units.partitions(residuals)
        targets = residuals / self.scales_.residual_scale
        rng = np.random.default_rng(self.random_state)
        fit_targets = small_matrices(len(rows))(fit_residual)
        fit = weighed = fit_targets(prior, points, targets, partitions, rng)
        tested: Floats = targets
        if is_log or known_error.any():
            # Logs of labels fall short of the log of their mean, so relative errors are tested.
            slope = link.slope(black_box[rows])
            tested = tested_residuals(slope * (labels - black_box)[rows], slope * known_error)
            seeded = np.random.default_rng(self.random_state)
            weighed = fit_targets(prior, points, tested, partitions, seeded)
        self.posterior_: Any = fit.posterior
        self.training_ = Training(
            rows,
            labels[rows],
            black_box[rows],
            features.numeric,
            points,
            partitions,
            targets,
            tested,
            fit.wild,
            fit.held_out,
            fit.spread,
            ~row_flags(chosen, frame, "chosen")[rows],
        )
        self.chains_: Chains | None = None
        self.convergence_: Convergence | None = None
        if needs_nuts:
            known_error *= link.slope(labels[rows]) / self.scales_.residual_scale
            self._sample(prior, fit, known_error, rng)
        if is_log:
            self.link_ = link.smeared(self.training_, self.scales_.residual_scale)
        self.wild_rows_ = np.flatnonzero(labelled)[self.training_.wild[units.copy_of]]

        self.gate_ = self._gate(prior, weighed)
        if (values := two_values(labels[labelled], black_box)) is not None:
            outcome, chance = ((v - values[0]) / np.ptp(values) for v in (labels, black_box))
            structure = {"groups": groups, "time": time}
            gate = yes_no_gate(frame, self.encoder_, outcome, chance, structure, self.random_state)
            self.gate_ = replace(gate, threshold=self.threshold, prior_odds=prior.odds)
        self.errors_ = self._predictor().standard_errors(self.training_)
        return self

    def predict(self, X: Any, f0: Any = None) -> Floats:
        """(rows,) corrected predictions: exactly f0 while the gate is shut, NaN where f0 is."""
        frame, black_box = self._read(X, f0)
        return self._predictor().predictions(frame, black_box)

    def predict_interval(self, X: Any, f0: Any = None, level: float = 0.9) -> Floats:
        """(rows, 2) bounds that hold a new label with probability ``level``."""
        quantiles = self._quantiles(level)
        frame, black_box = self._read(X, f0)
        return self._predictor().with_intervals(frame, black_box, quantiles)[1]

    def predict_frame(self, X: Any, f0: Any = None, level: float = 0.9) -> pd.DataFrame:
        """`predict`, `predict_interval` and `is_outside` in one pass, under X's index.

        The columns are ``prediction``, ``lower``, ``upper`` and ``outside``.
        """
        quantiles = self._quantiles(level)
        frame, black_box = self._read(X, f0)
        predictions, bounds, outside = self._predictor().with_intervals(frame, black_box, quantiles)
        columns = {"prediction": predictions, "lower": bounds[:, 0], "upper": bounds[:, 1]}
        return pd.DataFrame(columns | {"outside": outside}, frame.index)

    def is_outside(self, X: Any, f0: Any = None) -> Bools:
        """(rows,) true where f0 or a covariate is beyond the labels' range by over its width."""
        frame, black_box = self._read(X, f0)
        return self._predictor().outside(frame, black_box)

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """R² of the predictions on the labelled rows."""
        labels = numeric_labels(y, as_frame(X, y, f0))
        known = np.isfinite(labels)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(r2_score(labels[known], self.predict(X, f0=f0)[known], sample_weight=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "errors_")

    def _gate(self, prior: Prior, weighed: Fit) -> Gate:
        units = int(self.training_.partitions[0].max()) + 1
        evidence = (weighed.log_evidence, units, self.threshold, prior.odds, weighed.at_cap)
        return Gate(*evidence, weighed.ordinary_log_evidence)

    def _sample(self, prior: Prior, fit: Fit, error: Floats, rng: np.random.Generator) -> None:
        """Run NUTS. With normal noise alone it samples the posterior that already predicts."""
        if self.noise == "normal" and not error.any():
            self.chains_ = sampled.sample_mixture(prior, self.training_, self.draws, rng)
        else:
            self.chains_, self.posterior_, self.training_ = sampled.sample_noise_model(
                prior, fit, self.training_, self.noise, error, self.draws, rng
            )
        self.convergence_ = self.chains_.convergence

    def _predictor(self) -> Predictor:
        placement = Placement(self.scales_, self.domain_, self.time_column_)
        return Predictor(self.encoder_, self.link_, placement, self.posterior_, self.gate_.weight)

    def _quantiles(self, level: float) -> Floats:
        check_share(level, "level")
        check_is_fitted(self)
        return np.array(error_quantiles(self.errors_, level))

    def _read(self, X: Any, f0: Any) -> tuple[pd.DataFrame, Floats]:
        frame = as_frame(X, f0)
        self._check_columns(frame)
        self.encoder_.check_filled(frame)
        return frame, numeric_output(call_black_box(self.f0, f0, X, frame), frame)


def _usable_labels(labels: Floats, black_box: Floats) -> Bools:
    labelled = np.isfinite(labels) & np.isfinite(black_box)
    if not labelled.any():
        raise InputError("No row has both a label and a value of f0.")
    if labelled.sum() > MAX_LABELS:
        raise InputError(
            f"There are {labelled.sum():,} labels and the limit is {MAX_LABELS:,}. "
            "Fit on a random sample of them."
        )
    return labelled


def _label_errors(label_error: Any, frame: pd.DataFrame, rows: Ints) -> Floats:
    if label_error is None:
        return np.zeros(len(rows))
    errors = as_numbers(row_values(label_error, frame, "label_error"))[rows]
    if (unusable := ~(errors >= 0)).any():
        raise InputError(
            f"label_error is missing or negative in row {frame.index[rows[unusable][0]]}. "
            "Give every label its standard error, with 0 for an exact one."
        )
    return errors
