"""`ResidualRegressor`: a black box plus a gated Bayesian correction."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs.missing import Missing
from trueup.inputs.new_rows import NewRows
from trueup.inputs.outcomes import REGRESSION
from trueup.inputs.reading import Reading
from trueup.inputs.rows import check_share
from trueup.inputs.sample import Sample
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
    missing
        Codes that stand for a missing value, such as -999. By default a plain one among the labels
        or in f0 is an error; "none" says that there are none.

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
        missing: Missing = None,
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
        self.missing = missing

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
        reading = Reading(
            REGRESSION, source=self.f0, categorical=self.categorical, missing=self.missing
        )
        structure = {"groups": groups, "time": time, "chosen": chosen, "label_error": label_error}
        return self._read_and_fit(X, reading, y=y, f0=f0, **structure)

    def _fit(self, sample: Sample) -> None:
        check_threshold(self.threshold)
        self._check_choices(_CHOICES)
        prior = self.prior or Prior()
        labels, black_box, labelled = sample.labels, sample.f0, sample.usable
        if not labelled.any():
            raise InputError("No row has both a label and a value of f0.")
        rows, entries = sample.distinct(labelled)
        known, is_log = sample[rows], self.link == "log"
        self.link_ = link = Link.log(labels[labelled], black_box) if is_log else Link()
        residuals = link(known.labels) - link(known.f0)
        known_error = np.zeros(len(rows)) if known.label_error is None else known.label_error
        needs_nuts = self.inference == "nuts" or self.noise != "normal" or known_error.any()
        if needs_nuts:
            sampled.check_labels(residuals)

        self.encoder_ = sample.encoder
        self.scales_ = Scales.of(link(labels[labelled]), link(black_box), residuals)
        placement, points = Placement.of_labels(known, self.scales_, link(known.f0))
        self.domain_, self.time_column_ = placement.domain, placement.time_column

        partitions = known.partitions(residuals)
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
            known.rows,
            known.labels,
            known.f0,
            known.features.numeric,
            points,
            partitions,
            targets,
            tested,
            fit.wild,
            fit.held_out,
            fit.spread,
            ~known.chosen,
        )
        self.chains_: Chains | None = None
        self.convergence_: Convergence | None = None
        if needs_nuts:
            known_error *= link.slope(labels[rows]) / self.scales_.residual_scale
            self._sample(prior, fit, known_error, rng)
        if is_log:
            self.link_ = link.smeared(self.training_, self.scales_.residual_scale)
        self.wild_rows_ = sample.rows[labelled][self.training_.wild[entries]]

        self.gate_ = self._gate(prior, weighed)
        if (values := two_values(labels[labelled], black_box)) is not None:
            gate = yes_no_gate(sample, values, self.random_state)
            self.gate_ = replace(gate, threshold=self.threshold, prior_odds=prior.odds)
        self.errors_ = self._predictor().standard_errors(self.training_)

    def predict(self, X: Any, f0: Any = None) -> Floats:
        """(rows,) corrected predictions: exactly f0 while the gate is shut, NaN where f0 is."""
        rows = self._read(X=X, f0=f0)
        return self._predictor().predictions(rows.features, rows.f0)

    def predict_interval(self, X: Any, f0: Any = None, level: float = 0.9) -> Floats:
        """(rows, 2) bounds that hold a new label with probability ``level``."""
        return self.predict_frame(X, f0, level)[["lower", "upper"]].to_numpy(copy=True)

    def predict_frame(self, X: Any, f0: Any = None, level: float = 0.9) -> pd.DataFrame:
        """`predict`, `predict_interval` and `is_outside` in one pass, under X's index.

        The columns are ``prediction``, ``lower``, ``upper`` and ``outside``.
        """
        rows = self._read(X=X, f0=f0)
        return self.predict_rows(rows, level).set_axis(rows.index)

    def predict_rows(self, rows: Sample | NewRows, level: float) -> pd.DataFrame:
        """`predict_frame`, for rows that have been read already."""
        quantiles, predictor = self._quantiles(level), self._predictor()
        predictions, bounds, outside = predictor.with_intervals(rows.features, rows.f0, quantiles)
        columns = {"prediction": predictions, "lower": bounds[:, 0], "upper": bounds[:, 1]}
        return pd.DataFrame(columns | {"outside": outside})

    def is_outside(self, X: Any, f0: Any = None) -> Bools:
        """(rows,) true where f0 or a covariate is beyond the labels' range by over its width."""
        rows = self._read(X=X, f0=f0)
        return self._predictor().outside(rows.features, rows.f0)

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """R² of the predictions on the rows that have a label and an f0."""
        rows = self._read(X=X, f0=f0, y=y, sample_weight=sample_weight)
        predictions = self._predictor().predictions(rows.features, rows.f0)
        known = np.isfinite(rows.labels + predictions)
        if not known.any():
            raise InputError("No row has both a label and a value of f0.")
        weights = rows.weights[known]
        return float(r2_score(rows.labels[known], predictions[known], sample_weight=weights))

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
        return Predictor(self.link_, placement, self.posterior_, self.gate_.weight)

    def _quantiles(self, level: float) -> Floats:
        check_share(level, "level")
        check_is_fitted(self)
        return np.array(error_quantiles(self.errors_, level))

    def _read(self, **arguments: Any) -> NewRows:
        return self._call(**arguments).read(self.f0, self.encoder_, None)
