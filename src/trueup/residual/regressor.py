"""`ResidualRegressor`: a black box plus a gated Bayesian correction."""

import copy
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs.missing import Missing
from trueup.inputs.new_rows import NewRows
from trueup.inputs.outcomes import REGRESSION
from trueup.inputs.reading import Reading
from trueup.inputs.rows import check_share, row_values
from trueup.inputs.sample import Sample
from trueup.residual.base import Seed, seed_for_draws
from trueup.residual.declaration import settled_outcome
from trueup.residual.gate import check_threshold
from trueup.residual.likelihoods.custom import Custom
from trueup.residual.outcome import NOISES, Outcome
from trueup.residual.prior import Prior, checked_prior
from trueup.residual.refitting import Refitting
from trueup.residual.regression.solver import Solver
from trueup.residual.selection import Candidate, chosen_candidate
from trueup.residual.yes_no import two_values, yes_no_gate
from trueup.storage import storable
from trueup.terms import Effect, named_columns
from trueup.threads import small_matrices

_KINDS = ("mean", "label")
_CHOICES: dict[str, tuple[str, ...]] = {
    "link": ("identity", "log"),
    "inference": ("auto", "nuts"),
}


@storable("regressor")
class ResidualRegressor(RegressorMixin, Refitting):
    """Correct a regression black box from a few labels, or leave it exactly as it is.

    Parameters
    ----------
    prior
        A `Prior`; None means ``Prior()``.
    threshold
        The gate opens when the probability that f0 needs a correction exceeds this. None turns
        the gate off.
    random_state
        Seeds NUTS. The gate and the closed form do not depend on it.
    f0
        The black box as a column name of X, a callable or a fitted estimator. Leave it None to
        pass predictions as ``f0=`` on each call.
    categorical
        Columns of numbers that are really category codes.
    link : {"identity", "log"}
        Whether the correction adds to f0 or multiplies it. Predictions are means under both.
    noise
        The likelihood: "count", "binomial", "ordinal", "amount" (positive or zero), "normal",
        "student", "varying", "varying_student", or a NumPyro function from locations to a
        distribution. "auto" reads it from the labels and f0.
    bounds : (low, high), optional
        The labels' range, with None for no limit. By default it is read from the labels and f0.
    period
        The labels are angles or times of day, which repeat after this much.
    inference : {"auto", "nuts"}
        "auto" uses the closed form, on normal stand-ins for the labels if the noise is not normal.
    draws
        The length of each of NUTS's four chains, and of its warm-up.
    missing
        Codes that stand for a missing value, such as -999. By default a plain one among the labels
        or in f0 is an error; "none" says that there are none.

    Attributes
    ----------
    gate_ : Gate
        The evidence and the decision.
    outcome_ : Outcome
        The kind of outcome and its range, as they were modelled.
    likelihood_ : Likelihood or None
        ``likelihood_.named()`` gives its parameters. None for the closed form's normal noise.
    posterior_ : Posterior
        What predictions, intervals, draws and diagnostics read.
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
        threshold: float | None = 0.75,
        random_state: int | None = 0,
        *,
        f0: Any = None,
        categorical: Collection[Any] = (),
        link: str = "identity",
        noise: str | Callable[..., Any] = "auto",
        bounds: tuple[float | None, float | None] | None = None,
        period: float | None = None,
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
        self.bounds = bounds
        self.period = period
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
        sample_weight: Any = None,
        trials: Any = None,
        censored: Any = None,
    ) -> Self:
        """Weigh the evidence for a correction and fit it.

        Parameters
        ----------
        X : (rows, columns) array or DataFrame, or None
            Covariates: numbers, categories, dates and gaps.
        y : (rows,)
            Labels. Missing ones mark the pool, which sets the covariates' scales.
        f0 : (rows,) or (rows, members), optional
            The black box's predictions. Rows without one are not fitted. The mean of an ensemble's
            members is corrected, and their spread informs the noise.
        groups, time : (rows,) or a column name, optional
            Labels in one group, or close in time, do not count as independent.
        chosen : (rows,) bool or a column name, optional
            Labels that were not sampled at random. They train the correction, and set the
            width of intervals only if there are too few others.
        label_error : (rows,) or a column name, optional
            Each label's known standard error. Intervals are then for a label without it.
        sample_weight : (rows,) or a column name, optional
            Each label's precision beside the others'. Intervals are for a label of mean weight.
        trials : (rows,) or a column name, optional
            The labels are shares of so many trials.
        censored : (rows,) or a column name, optional
            -1 where the true value is at most the label, 1 where it is at least that, else 0.
        """
        reading = Reading(
            REGRESSION, source=self.f0, categorical=self.categorical, missing=self.missing
        )
        structure = {"groups": groups, "time": time, "chosen": chosen, "label_error": label_error}
        structure |= {"sample_weight": sample_weight, "trials": trials, "censored": censored}
        return self._read_and_fit(X, reading_for(self.prior, reading), y=y, f0=f0, **structure)

    def _fit(self, sample: Sample) -> None:
        prior, labelled, gate = checked_prior(self.prior, of_numbers=True), sample.weighed, None
        outcome = self.outcome_of(sample)
        if (
            sample.trials is None
            and (values := two_values(sample.labels[labelled], sample.f0)) is not None
        ):
            gate = yes_no_gate(sample, values)
        with small_matrices(int(labelled.sum())):
            best = chosen_candidate(outcome, lambda each: self._candidate(sample, each))
            model = best.model
            model._adopt(best.fit)
            gate = gate or model._gates(best.structure, [prior])[0]
            self.__dict__.update(vars(model._gated(prior, gate)))
        self.wild_rows_ = sample.rows[labelled][self.training_.wild[sample.distinct(labelled)[1]]]

    def outcome_of(self, sample: Sample) -> Outcome:
        """Check the settings, and read the kind of outcome from them and the labels."""
        check_threshold(self.threshold)
        self._check_choices(_CHOICES | ({} if callable(self.noise) else {"noise": NOISES}))
        prior = checked_prior(self.prior, of_numbers=True)
        return settled_outcome(sample, prior, self.noise, self.link, self.bounds, self.period)

    def _candidate(self, sample: Sample, outcome: Outcome) -> Candidate[Self]:
        model, prior = copy.copy(self), self.prior or Prior()
        model._prepare(sample, outcome)
        structure = model._learn(prior)
        return Candidate(model, structure, model._solve(prior, structure))

    def predict(self, X: Any, f0: Any = None) -> Floats:
        """(rows,) corrected predictions: exactly f0 while the gate is shut, NaN where f0 is."""
        rows = self.read_rows(X=X, f0=f0)
        return self._predictor().predictions(rows)

    def predict_interval(
        self, X: Any, f0: Any = None, level: float = 0.9, *, trials: Any = None
    ) -> Floats:
        """(rows, 2) bounds that hold a new label with probability ``level``.

        For shares, ``trials`` are the new rows': by default the fitted column, or else the labels'
        median. An angle's interval runs upwards from the first bound, through zero if need be.
        """
        return self.predict_frame(X, f0, level, trials=trials)[["lower", "upper"]].to_numpy(
            copy=True
        )

    def predict_frame(
        self, X: Any, f0: Any = None, level: float = 0.9, *, trials: Any = None
    ) -> pd.DataFrame:
        """`predict`, `predict_interval` and `is_outside` in one pass, under X's index.

        The columns are ``prediction``, ``lower``, ``upper`` and ``outside``.
        """
        rows = self.read_rows(X=X, f0=f0, trials=trials)
        return self.predict_rows(rows, level).set_axis(rows.index)

    def predict_rows(self, rows: Sample | NewRows, level: float) -> pd.DataFrame:
        """`predict_frame`, for rows that have been read already."""
        check_share(level, "level")
        tails = np.array([1 - level, 1 + level]) / 2
        predictions, bounds, outside = self._predictor().with_quantiles(rows, tails)
        columns = {"prediction": predictions, "lower": bounds[:, 0], "upper": bounds[:, 1]}
        return pd.DataFrame(columns | {"outside": outside})

    def predict_quantiles(
        self, X: Any, f0: Any = None, q: ArrayLike = (0.1, 0.5, 0.9), *, trials: Any = None
    ) -> Floats:
        """(rows, len(q)) quantiles of a new label, or (rows,) for a single ``q``."""
        return self.quantiles_of(self.read_rows(X=X, f0=f0, trials=trials), q)

    def quantiles_of(self, rows: Sample | NewRows, q: ArrayLike) -> Floats:
        """`predict_quantiles`, for rows that have been read already."""
        shares = _numbers(q, "q")
        if shares.ndim > 1 or not shares.size or not ((shares > 0) & (shares < 1)).all():
            raise InputError(f"q must hold probabilities strictly between 0 and 1, not {q!r}.")
        quantiles = self._predictor().with_quantiles(rows, shares.ravel())[1]
        return quantiles if shares.ndim else quantiles[:, 0]

    def predict_cdf(
        self, X: Any, f0: Any = None, value: ArrayLike = 0.0, *, trials: Any = None
    ) -> Floats:
        """(rows,) the probability that a new label is at most ``value``, a number or (rows,)."""
        rows = self.read_rows(X=X, f0=f0, trials=trials)
        if isinstance(value, pd.Series):
            value = row_values(value, pd.DataFrame(index=rows.index), "value")
        return self.cdf_of(rows, value)

    def cdf_of(self, rows: Sample | NewRows, value: ArrayLike) -> Floats:
        """`predict_cdf`, for rows that have been read already."""
        values, count = _numbers(value, "value"), len(rows.f0)
        if values.shape not in ((), (count,)):
            raise InputError(
                f"value has shape {values.shape}. Give one number, or one for each row."
            )
        return self._predictor().cdf(rows, np.broadcast_to(values, count))

    def sample(
        self,
        X: Any,
        f0: Any = None,
        draws: int = 1000,
        kind: str = "mean",
        random_state: Seed = 0,
        *,
        trials: Any = None,
    ) -> Floats:
        """(draws, rows) joint draws from the posterior, at a cost linear in the rows.

        Parameters
        ----------
        kind : {"mean", "label"}
            "mean" draws the mean label of each row. With one seed and number of draws, a row gets
            the same ones in any batch. They mix f0 and the correction as predictions do, or by the
            gate's probability while it is shut. "label" adds noise that is independent by row,
            and has the quantiles of `predict_quantiles`.
        """
        if kind not in _KINDS:
            raise InputError(f"kind must be one of {_KINDS}, not {kind!r}.")
        rows, seed = self.read_rows(X=X, f0=f0, trials=trials), seed_for_draws(draws, random_state)
        return self._predictor().draws(rows, draws, kind == "label", seed)

    def is_outside(self, X: Any, f0: Any = None) -> Bools:
        """(rows,) true where f0 or a covariate is beyond the labels' range by over its width."""
        rows = self.read_rows(X=X, f0=f0)
        return self._predictor().outside(rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """R² of the predictions on the rows that have a label and an f0."""
        rows = self.read_rows(X=X, f0=f0, y=y, sample_weight=sample_weight)
        predictions = self._predictor().predictions(rows)
        known = np.isfinite(rows.labels + predictions)
        if not known.any():
            raise InputError("No row has both a label and a value of f0.")
        labels = rows.labels[known]
        predictions = self.link_.beside(predictions[known], labels)
        return float(r2_score(labels, predictions, sample_weight=rows.weights[known]))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "errors_")

    def comparable(self, sample: Sample) -> Sample:
        """The fitted ``sample``, with labels whose difference from f0 is its error.

        Each angle is on f0's turn, and each censored label is a held-out draw of its true value.
        A label of zero weight is left out.
        """
        training, link = self.training_, self.link_
        labels = link.beside(sample.labels, np.nan_to_num(sample.f0))
        if training.censored is not None:
            drawn = link.inverse(link(training.f0) + self.scales_.residual_scale * training.targets)
            filled = pd.Series(drawn, training.rows)[training.censored != 0]
            filled = filled.reindex(sample.originals)
            labels = np.where(filled.notna() & sample.labelled, filled, labels)
        if sample.label_weights is not None:
            labels = np.where(sample.label_weights == 0, np.nan, labels)
        versus = sample.versus
        versus = (
            versus if versus is None else link.beside(versus, np.nan_to_num(sample.f0)[:, None])
        )
        return replace(sample, labels=labels, versus=versus, censored=None)

    def saved_state(self) -> dict[str, Any]:
        state = super().saved_state()
        if isinstance(law := getattr(self, "likelihood_", None), Custom):
            state |= {"noise": "custom", "likelihood_": law.with_function(None)}
        return state

    def solver(self) -> Solver:
        """The closed form behind `posterior_`, at the cost of decomposing its kernel again."""
        prior = self.prior or Prior()
        return self.training_.solver(prior, self.sizes(prior), self.posterior_)

    def read_rows(self, **arguments: Any) -> NewRows:
        """``X``, ``f0`` and any other arguments of a call, as the fit read its own."""
        rows = self._call(**arguments).read(self.f0, self.encoder_, None)
        if arguments.get("trials") is not None and self.outcome_.noise != "binomial":
            raise InputError("trials= is for a model that was fitted to shares of trials.")
        return rows


def reading_for(prior: Prior | None, reading: Reading) -> Reading:
    """With each column that the prior's terms name read as they need it."""
    named = list(named_columns(checked_prior(prior, of_numbers=True).terms))
    return replace(reading, stated={name: isinstance(part, Effect) for name, part in named})


def _numbers(given: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(given, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"{name} must be a number or a list of numbers, not {given!r}.") from None
