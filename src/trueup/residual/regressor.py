"""`ResidualRegressor`: a black box plus a gated Bayesian correction."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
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
from trueup.errors import InputError, NumericalError
from trueup.inputs.missing import Missing
from trueup.inputs.new_rows import NewRows
from trueup.inputs.outcomes import REGRESSION
from trueup.inputs.reading import Reading
from trueup.inputs.rows import check_share, row_values
from trueup.inputs.sample import Sample
from trueup.residual import sampled
from trueup.residual.base import BlackBoxEstimator, Seed, seed_for_draws
from trueup.residual.cross_fit import cross_forecasts
from trueup.residual.declaration import settled_outcome
from trueup.residual.forecast import calibrate
from trueup.residual.gate import Gate, check_threshold
from trueup.residual.likelihoods.base import Likelihood
from trueup.residual.likelihoods.choice import likelihood_for
from trueup.residual.likelihoods.custom import Custom
from trueup.residual.nuts import Chains
from trueup.residual.outcome import CALIBRATED, NOISES, Outcome
from trueup.residual.placement import Placement, coordinates
from trueup.residual.predictor import Predictor
from trueup.residual.prior import Prior, checked_prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.calibration import ErrorDistribution
from trueup.residual.regression.evidence import weigh
from trueup.residual.regression.fitting import Fit, Structure
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.propagation import Propagation
from trueup.residual.regression.screening import screen
from trueup.residual.regression.sizes import Sizes
from trueup.residual.regression.solver import Solver
from trueup.residual.training import Link, Scales, Training, typical_size
from trueup.residual.yes_no import two_values, yes_no_gate
from trueup.storage import storable
from trueup.terms import Effect, named_columns
from trueup.threads import small_matrices

_KINDS = ("mean", "label")
# A miss within this many known standard errors is not wild.
_EXPLAINED_MISS = 6.0
_CHOICES: dict[str, tuple[str, ...]] = {
    "link": ("identity", "log"),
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

    gate_: Gate
    errors_: ErrorDistribution
    likelihood_: Likelihood | None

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
            model, structure, fit = self._candidate(
                sample, outcome.plain() if outcome.is_inferred else outcome
            )
            if outcome.is_inferred:
                with suppress(InputError, NumericalError):
                    richer = self._candidate(sample, outcome)
                    if _does_no_harm(richer[2], fit, model.training_):
                        model, structure, fit = richer
            model._adopt(fit)
            gate = gate or model._gates(structure, [prior])[0]
            self.__dict__.update(vars(model._gated(prior, gate)))
        self.wild_rows_ = sample.rows[labelled][self.training_.wild[sample.distinct(labelled)[1]]]

    def outcome_of(self, sample: Sample) -> Outcome:
        """Check the settings, and read the kind of outcome from them and the labels."""
        check_threshold(self.threshold)
        self._check_choices(_CHOICES | ({} if callable(self.noise) else {"noise": NOISES}))
        prior = checked_prior(self.prior, of_numbers=True)
        return settled_outcome(sample, prior, self.noise, self.link, self.bounds, self.period)

    def _prepare(self, sample: Sample, outcome: Outcome) -> None:
        """Place the labels."""
        known, pool = sample[sample.distinct(sample.weighed)[0]], sample.f0[sample.has_f0]
        link, is_log = Link(), self.link == "log"
        if outcome.period:
            link = Link.circle(known.labels, outcome.period)
            known = replace(known, labels=link.unwrapped(known.labels, known.f0))
        elif is_log and outcome.noise in CALIBRATED:
            link = Link.log(sample.labels[sample.usable], pool)
        residuals = link(known.labels) - link(known.f0)
        law = likelihood_for(outcome, known, pool, self.noise, is_log, typical_size(residuals))
        if law is not None:
            low, high = zip(outcome.bounds, law.support, strict=True)
            outcome = replace(outcome, bounds=(max(low), min(high)))
        scales = Scales.of(coordinates(pool, link, law)[:, 0], residuals, link, outcome)
        placement, points = Placement.of_labels(known, link, law, scales)
        self.outcome_, self.link_, self.likelihood_, self.scales_ = outcome, link, law, scales
        self.encoder_, self.training_ = sample.encoder, Training.of(known, link, scales, points)
        self.domain_, self.time_column_ = placement.domain, placement.time_column
        if self.inference == "nuts":
            sampled.check_labels(residuals)

    def _candidate(
        self, sample: Sample, outcome: Outcome
    ) -> tuple[Self, Structure | Propagation, Fit]:
        model, prior = copy.copy(self), self.prior or Prior()
        model._prepare(sample, outcome)
        structure = model._learn(prior)
        return model, structure, model._solve(prior, structure)

    def cross_fit_sample(self, sample: Sample, folds: Ints) -> tuple[Floats, Floats]:
        """The (rows,) mean and variance of each row's label, from the other folds' labels alone.

        A row of fold -1 is forecast by the folds' models together. No gate shuts: the correction is
        weighed by its posterior probability. The noise is taken to be normal, and the labels as
        they stand. The estimator itself stays as it is.
        """
        model = copy.copy(self).set_params(threshold=0.0, inference="auto")
        sample = replace(sample, label_error=None, label_weights=None, censored=None, trials=None)
        model._prepare(sample, Outcome())
        of_labels, numbers = folds[sample.distinct(sample.usable)[0]], np.unique(folds[folds >= 0])
        with small_matrices(len(of_labels)):
            fits = model._on_subsets([of_labels != number for number in numbers])
            return cross_forecasts(sample, folds, [fit and fit._predictor() for fit in fits])

    def _on_subsets(self, subsets: Iterable[Bools]) -> Iterator[Self | None]:
        """Copies fitted to each subset of `training_`, which share the fixed kernels' spectra."""
        prior = self.prior or Prior()
        self._place(prior)
        points = self.training_.points
        shared = None if choose_basis(prior, points) is not None else Mixture.of(prior, points)
        for rows in subsets:
            if not rows.any():
                yield None
                continue
            model = copy.copy(self)
            model.training_ = training = self.training_[rows]
            mixture = shared and shared.among(rows)
            structure = Structure.learn(prior, training.points, training.targets, mixture)
            own = replace(structure.mixture, amplitude=prior.amplitude)
            evidence = own.log_bayes_factor(structure.screening.pulled_in)
            model._adopt(model._solve(prior, structure))
            yield model._gated(prior, Gate(evidence, int(training.partitions[0].max()) + 1))

    def with_priors(self, priors: Sequence[Prior]) -> Iterator[Self]:
        """For each prior in turn, the model that `fit` would give with the same likelihood.

        Neighbours that differ only in their sizes or odds share nearly all of the work.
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
        """
        training, link = self.training_, self.link_
        labels = link.beside(sample.labels, np.nan_to_num(sample.f0))
        if training.censored is not None:
            drawn = link.inverse(link(training.f0) + self.scales_.residual_scale * training.targets)
            filled = pd.Series(drawn, training.rows)[training.censored != 0]
            filled = filled.reindex(sample.originals)
            labels = np.where(filled.notna() & sample.labelled, filled, labels)
        versus = sample.versus
        versus = (
            versus if versus is None else link.beside(versus, np.nan_to_num(sample.f0)[:, None])
        )
        return replace(sample, labels=labels, versus=versus, censored=None)

    def saved_state(self) -> dict[str, Any]:
        state = super().saved_state()
        if isinstance(getattr(self, "likelihood_", None), Custom):
            state |= {"noise": "custom", "likelihood_": self.likelihood_.with_function(None)}
        return state

    def fitted_likelihood(self) -> Likelihood | None:
        """`likelihood_`, with the function that was passed again if it is the user's own."""
        found = self.likelihood_
        return found.with_function(self.noise) if isinstance(found, Custom) else found

    def solver(self) -> Solver:
        """The closed form behind `posterior_`, at the cost of decomposing its kernel again."""
        prior = self.prior or Prior()
        return self.training_.solver(prior, self.sizes(prior), self.posterior_)

    def sizes(self, prior: Prior) -> Sizes:
        """The prior's stated sizes in the units of the posterior, at a typical row."""
        unit = self.scales_.residual_scale
        return self.training_.sizes(prior, self.link_, unit, self.fitted_likelihood())

    def _refits(self, priors: Sequence[Prior], gate: Gate | None) -> Iterator[Self]:
        """Copies fitted to `training_` under each prior, behind ``gate`` if it is given."""
        for shape, group in groupby(priors, Prior.shape):
            alike, base = list(group), copy.copy(self)
            structure = base._learn(shape)
            # What stands in for a censored label at the gate depends on the fit.
            is_shared = gate is None and self.training_.censored is None
            gates = base._gates(structure, alike) if is_shared else [gate] * len(alike)
            for prior, own in zip(alike, gates, strict=True):
                model = copy.copy(base)
                model._adopt(model._solve(prior, structure))
                yield model._gated(prior, own or model._gates(structure, [prior])[0])

    def _place(self, prior: Prior) -> None:
        """Set `training_` back to before any fit, at the points that this prior sees."""
        self.domain_, points = self._placement().under(prior.terms, self.encoder_, self.training_)
        unfitted = self.training_.unfitted(
            self.link_, self.scales_.residual_scale, self.fitted_likelihood()
        )
        self.training_ = replace(unfitted, points=points)

    def _learn(self, prior: Prior) -> Structure | Propagation:
        self._place(prior)
        training, points, law = self.training_, self.training_.points, self.fitted_likelihood()
        if law is None:
            return Structure.learn(prior, points, training.targets)
        mixture = Mixture.of(prior, points, choose_basis(prior, points))
        screened = training.targets if law.is_calibrated else training.tested
        screening = screen(mixture, points, screened, prior.size is None)
        wild = screening.wild & (
            np.abs(screened - screening.pulled_in) > _EXPLAINED_MISS * training.label_error
        )
        if training.censored is not None:
            wild &= training.censored == 0
        training = replace(
            training, wild=wild, trend=screening.trend, noise_shape=np.ones(len(wild))
        )
        labels = training.for_likelihood(self.link_, self.scales_.residual_scale, law)
        return Propagation.learn(prior, points, labels, law, mixture, screening, wild)

    def _solve(self, prior: Prior, structure: Structure | Propagation) -> Fit:
        if isinstance(structure, Structure):
            return structure.fit(prior.amplitude, self.sizes(prior))
        return structure.fit(prior.amplitude, self.sizes(prior), self.scales_.residual_scale)

    def _adopt(self, fit: Fit) -> None:
        unit, rng = self.scales_.residual_scale, np.random.default_rng(self.random_state)
        self.training_ = self.training_.with_fit(fit, self.link_, unit)
        self.chains_: Chains | None = None
        if self.inference == "nuts" and fit.likelihood is None:
            self.chains_ = sampled.sample_scales(fit.solver, self.draws, rng)
        elif self.inference == "nuts" and fit.likelihood is not None:
            labels = self.training_.for_likelihood(self.link_, unit, fit.likelihood)
            self.chains_, fit = sampled.sample_likelihood(fit, labels, self.draws, rng)
        self.posterior_, self.likelihood_ = fit.posterior, fit.likelihood
        self.convergence_ = self.chains_.convergence if self.chains_ else None
        if self.link_.is_log:
            self.link_ = self.link_.smeared(self.training_, unit)

    def _gates(self, structure: Structure | Propagation, priors: Sequence[Prior]) -> list[Gate]:
        training, mixture, screening = self.training_, structure.mixture, structure.screening
        points, tested = training.points, training.tested
        if not np.array_equal(tested, screening.residuals):
            screening = screen(mixture, points, tested)
        # A stated size is set against the residuals' own, in which their signs play no part.
        linked = np.mean(1 / self.link_.slope(training.f0)) * self.scales_.residual_scale
        spread = float(linked * np.sqrt(np.mean(training.targets[~screening.wild] ** 2))) or 1.0
        amplitudes = np.array(
            [p.size / (p.noise or spread) if p.size else p.amplitude for p in priors]
        )
        return weigh(
            mixture, amplitudes, points, tested, screening, training.partitions, training.is_series
        )

    def _gated(self, prior: Prior, gate: Gate) -> Self:
        model = copy.copy(self)
        model.prior = self.prior if prior == (self.prior or Prior()) else prior
        model.gate_ = replace(gate, threshold=self.threshold, prior_odds=prior.odds)
        scales, training = model.scales_, model.training_
        ends = np.array([[scales.floor], [scales.ceiling]]) - model.link_(training.f0)
        model.errors_ = calibrate(model.gate_, training, *ends / scales.residual_scale)
        return model

    def _placement(self) -> Placement:
        law = self.fitted_likelihood()
        return Placement(self.link_, law, self.scales_, self.domain_, self.time_column_)

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return Predictor(self._placement(), self.posterior_, self.gate_, self.errors_)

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


def _does_no_harm(richer: Fit, plain: Fit, training: Training) -> bool:
    """Unless its held-out squared errors are larger by over two standard errors."""
    sound, targets = ~(richer.wild | plain.wild), training.targets
    targets = targets if richer.completed is None else richer.completed[0]
    ours, theirs = ((targets - fit.held_out)[sound] ** 2 for fit in (richer, plain))
    excess = ours - theirs
    return bool(excess.mean() <= 2 * excess.std() / np.sqrt(len(excess)))


def _numbers(given: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(given, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"{name} must be a number or a list of numbers, not {given!r}.") from None
