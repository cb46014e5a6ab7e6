"""`ResidualRegressor`: a black box plus a gated Bayesian correction."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.missing import Missing
from trueup.inputs.new_rows import NewRows
from trueup.inputs.outcomes import REGRESSION
from trueup.inputs.reading import Reading
from trueup.inputs.rows import check_share, row_values
from trueup.inputs.sample import Sample
from trueup.residual import sampled
from trueup.residual.base import BlackBoxEstimator, Seed, seed_for_draws
from trueup.residual.cross_fit import cross_forecasts
from trueup.residual.gate import Gate, check_threshold
from trueup.residual.noise_model import NOISES, NoiseModel
from trueup.residual.nuts import Chains
from trueup.residual.placement import Placement
from trueup.residual.predictor import Predictor, calibrate
from trueup.residual.prior import Prior, checked_prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.calibration import ErrorDistribution
from trueup.residual.regression.evidence import weigh
from trueup.residual.regression.fitting import Structure
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.screening import screen
from trueup.residual.training import Link, Scales, Training
from trueup.residual.yes_no import two_values, yes_no_gate
from trueup.storage import storable
from trueup.threads import small_matrices

_KINDS = ("mean", "label")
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
    posterior_ : Posterior
        What predictions, intervals, draws and diagnostics read.
    wild_rows_ : (w,) int
        Positions of labels so far off that the correction leaves them out.
    encoder_
        ``encoder_.roles`` says how each column was read.
    convergence_ : Convergence or None
        How NUTS went, if it was used.
    """

    gate_: Gate
    errors_: ErrorDistribution

    def __init__(
        self,
        prior: Prior | None = None,
        threshold: float | None = 0.75,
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
        entries, labelled, gate = self._prepare(sample), sample.usable, None
        if (values := two_values(sample.labels[labelled], sample.f0)) is not None:
            gate = yes_no_gate(sample, values)
        with small_matrices(len(self.training_.rows)):
            self.__dict__.update(vars(next(self._refits([self.prior or Prior()], gate))))
        self.wild_rows_ = sample.rows[labelled][self.training_.wild[entries]]

    def _prepare(self, sample: Sample) -> Ints:
        """Place the labels. Gives each usable label's entry in `training_`."""
        check_threshold(self.threshold)
        self._check_choices(_CHOICES)
        checked_prior(self.prior)
        labels, black_box, labelled = sample.labels, sample.f0, sample.usable
        if not labelled.any():
            raise InputError("No row has both a label and a value of f0.")
        rows, entries = sample.distinct(labelled)
        known, is_log = sample[rows], self.link == "log"
        self.link_ = link = Link.log(labels[labelled], black_box) if is_log else Link()
        residuals = link(known.labels) - link(known.f0)
        self.encoder_ = sample.encoder
        self.scales_ = Scales.of(link(labels[labelled]), link(black_box), residuals)
        placement, points = Placement.of_labels(known, self.scales_, link(known.f0))
        self.domain_, self.time_column_ = placement.domain, placement.time_column
        self.training_ = Training.of(known, link, self.scales_, points)
        if self.inference == "nuts" or self._has_noise_model:
            sampled.check_labels(residuals)
        return entries

    def cross_fit_sample(self, sample: Sample, folds: Ints) -> tuple[Floats, Floats]:
        """The (rows,) mean and variance of each row's label, from the other folds' labels alone.

        A row of fold -1 is forecast by the folds' models together. No gate shuts: the correction is
        weighed by its posterior probability. The estimator itself stays as it is.
        """
        model = copy.copy(self).set_params(threshold=0.0)
        model._prepare(sample)
        of_labels, numbers = folds[sample.distinct(sample.usable)[0]], np.unique(folds[folds >= 0])
        fits = model._on_subsets([of_labels != number for number in numbers], is_tested=False)
        with small_matrices(len(of_labels)):
            return cross_forecasts(sample, folds, [fit and fit._predictor() for fit in fits])

    def _on_subsets(self, subsets: Iterable[Bools], is_tested: bool) -> Iterator[Self | None]:
        """Copies fitted to each subset of `training_`, which share the fixed kernels' spectra."""
        prior, points = self.prior or Prior(), self.training_.points
        shared = None if choose_basis(prior, points) is not None else Mixture.of(prior, points)
        for rows in subsets:
            if not rows.any():
                yield None
                continue
            model = copy.copy(self)
            model.training_ = training = self.training_[rows]
            mixture = shared and shared.among(rows)
            structure = Structure.learn(prior, training.points, training.targets, mixture)
            if is_tested:
                (gate,) = _gates(structure, training, np.array([prior.amplitude]))
            else:
                own = replace(structure.mixture, amplitude=prior.amplitude)
                evidence = own.log_bayes_factor(structure.screening.pulled_in)
                gate = Gate(evidence, int(training.partitions[0].max()) + 1)
            model._solve(prior, structure)
            yield model._gated(prior, gate)

    def with_priors(self, priors: Sequence[Prior]) -> Iterator[Self]:
        """For each prior in turn, the model that `fit` would give on the same labels.

        Neighbours that differ only in their amplitude or odds share nearly all of the work.
        """
        check_is_fitted(self)
        own = self.prior or Prior()
        # A yes/no target has the classifier's gate, which only the odds move.
        kept = self.gate_ if self.gate_.ordinary_log_bayes_factor is None else None
        is_own = [replace(prior, odds=own.odds) == own for prior in priors]
        refits = self._refits([p for p, same in zip(priors, is_own, strict=True) if not same], kept)
        for prior, same in zip(priors, is_own, strict=True):
            with small_matrices(len(self.training_.rows)):
                model = self._gated(prior, self.gate_) if same else next(refits)
            if not np.array_equal(model.training_.wild, self.training_.wild):
                model.wild_rows_ = model.training_.rows[model.training_.wild]
            yield model

    def predict(self, X: Any, f0: Any = None) -> Floats:
        """(rows,) corrected predictions: exactly f0 while the gate is shut, NaN where f0 is."""
        rows = self.read_rows(X=X, f0=f0)
        return self._predictor().predictions(rows.features, rows.f0)

    def predict_interval(self, X: Any, f0: Any = None, level: float = 0.9) -> Floats:
        """(rows, 2) bounds that hold a new label with probability ``level``."""
        return self.predict_frame(X, f0, level)[["lower", "upper"]].to_numpy(copy=True)

    def predict_frame(self, X: Any, f0: Any = None, level: float = 0.9) -> pd.DataFrame:
        """`predict`, `predict_interval` and `is_outside` in one pass, under X's index.

        The columns are ``prediction``, ``lower``, ``upper`` and ``outside``.
        """
        rows = self.read_rows(X=X, f0=f0)
        return self.predict_rows(rows, level).set_axis(rows.index)

    def predict_rows(self, rows: Sample | NewRows, level: float) -> pd.DataFrame:
        """`predict_frame`, for rows that have been read already."""
        check_share(level, "level")
        tails = np.array([1 - level, 1 + level]) / 2
        predictions, bounds, outside = self._predictor().with_quantiles(
            rows.features, rows.f0, tails
        )
        columns = {"prediction": predictions, "lower": bounds[:, 0], "upper": bounds[:, 1]}
        return pd.DataFrame(columns | {"outside": outside})

    def predict_quantiles(self, X: Any, f0: Any = None, q: ArrayLike = (0.1, 0.5, 0.9)) -> Floats:
        """(rows, len(q)) quantiles of a new label, or (rows,) for a single ``q``."""
        return self.quantiles_of(self.read_rows(X=X, f0=f0), q)

    def quantiles_of(self, rows: Sample | NewRows, q: ArrayLike) -> Floats:
        """`predict_quantiles`, for rows that have been read already."""
        shares = _numbers(q, "q")
        if shares.ndim > 1 or not shares.size or not ((shares > 0) & (shares < 1)).all():
            raise InputError(f"q must hold probabilities strictly between 0 and 1, not {q!r}.")
        quantiles = self._predictor().with_quantiles(rows.features, rows.f0, shares.ravel())[1]
        return quantiles if shares.ndim else quantiles[:, 0]

    def predict_cdf(self, X: Any, f0: Any = None, value: ArrayLike = 0.0) -> Floats:
        """(rows,) the probability that a new label is at most ``value``, a number or (rows,)."""
        rows = self.read_rows(X=X, f0=f0)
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
        return self._predictor().cdf(rows.features, rows.f0, np.broadcast_to(values, count))

    def sample(
        self,
        X: Any,
        f0: Any = None,
        draws: int = 1000,
        kind: str = "mean",
        random_state: Seed = 0,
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
        rows, seed = self.read_rows(X=X, f0=f0), seed_for_draws(draws, random_state)
        return self._predictor().draws(rows.features, rows.f0, draws, kind == "label", seed)

    def is_outside(self, X: Any, f0: Any = None) -> Bools:
        """(rows,) true where f0 or a covariate is beyond the labels' range by over its width."""
        rows = self.read_rows(X=X, f0=f0)
        return self._predictor().outside(rows.features, rows.f0)

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """R² of the predictions on the rows that have a label and an f0."""
        rows = self.read_rows(X=X, f0=f0, y=y, sample_weight=sample_weight)
        predictions = self._predictor().predictions(rows.features, rows.f0)
        known = np.isfinite(rows.labels + predictions)
        if not known.any():
            raise InputError("No row has both a label and a value of f0.")
        weights = rows.weights[known]
        return float(r2_score(rows.labels[known], predictions[known], sample_weight=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "errors_")

    @property
    def _has_noise_model(self) -> bool:
        return self.noise != "normal" or bool(self.training_.label_error.any())

    def _refits(self, priors: Sequence[Prior], gate: Gate | None) -> Iterator[Self]:
        """Copies fitted to `training_` under each prior, behind ``gate`` if it is given."""
        training = self.training_
        for shape, group in groupby(priors, lambda prior: replace(prior, amplitude=1.0, odds=1.0)):
            alike = list(group)
            structure = Structure.learn(shape, training.points, training.targets)
            amplitudes = np.array([prior.amplitude for prior in alike])
            gates = [gate] * len(alike) if gate else _gates(structure, training, amplitudes)
            for prior, own in zip(alike, gates, strict=True):
                model = copy.copy(self)
                model._solve(prior, structure)
                yield model._gated(prior, own)

    def _solve(self, prior: Prior, structure: Structure) -> None:
        fit, rng = structure.fit(prior.amplitude), np.random.default_rng(self.random_state)
        self.posterior_, self.training_ = fit.posterior, self.training_.with_fit(fit)
        self.noise_model_: NoiseModel | None = None
        self.chains_: Chains | None = None
        if self._has_noise_model:
            found = sampled.sample_noise_model(
                prior, fit, self.training_, self.noise, self.draws, rng
            )
            self.noise_model_, self.chains_, self.posterior_, self.training_ = found
        elif self.inference == "nuts":
            solver = replace(structure.solver, amplitude=prior.amplitude)
            self.chains_ = sampled.sample_scales(solver, self.draws, rng)
        self.convergence_ = self.chains_.convergence if self.chains_ else None
        if self.link_.is_log:
            self.link_ = self.link_.smeared(self.training_, self.scales_.residual_scale)

    def _gated(self, prior: Prior, gate: Gate) -> Self:
        model = copy.copy(self)
        model.prior = self.prior if prior == (self.prior or Prior()) else prior
        model.gate_ = replace(gate, threshold=self.threshold, prior_odds=prior.odds)
        scales, training = model.scales_, model.training_
        lowest = (scales.floor - model.link_(training.f0)) / scales.residual_scale
        model.errors_ = calibrate(model.gate_, training, lowest)
        return model

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        placement = Placement(self.scales_, self.domain_, self.time_column_)
        return Predictor(self.link_, placement, self.posterior_, self.gate_, self.errors_)

    def read_rows(self, **arguments: Any) -> NewRows:
        """``X``, ``f0`` and any other arguments of a call, as the fit read its own."""
        return self._call(**arguments).read(self.f0, self.encoder_, None)


def _gates(structure: Structure, training: Training, amplitudes: Floats) -> list[Gate]:
    mixture, points, tested = structure.mixture, training.points, training.tested
    is_same = np.array_equal(tested, training.targets)
    screening = structure.screening if is_same else screen(mixture, points, tested)
    return weigh(
        mixture, amplitudes, points, tested, screening, training.partitions, training.is_series
    )


def _numbers(given: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(given, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"{name} must be a number or a list of numbers, not {given!r}.") from None
