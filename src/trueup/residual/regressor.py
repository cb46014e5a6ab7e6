"""`ResidualRegressor`: a black box plus a gated Bayesian correction."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.errors import InputError
from trueup.inputs.black_box import call_black_box, numeric_output
from trueup.inputs.features import (
    CATEGORY,
    DATE,
    NUMBER,
    FeatureEncoder,
    Features,
    location_and_scale,
)
from trueup.inputs.labels import numeric_labels
from trueup.inputs.rows import as_frame, check_share, find_column, row_flags, row_values
from trueup.inputs.units import Units, find_units, structure_columns
from trueup.residual.base import BlackBoxEstimator
from trueup.residual.classifier import MAX_LABELS as MOST_CLASS_LABELS
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.gate import MIN_UNITS, Gate, check_threshold
from trueup.residual.prior import Prior
from trueup.residual.regression.domain import Domain
from trueup.residual.regression.kernels import Points
from trueup.residual.regression.noise import error_quantiles
from trueup.residual.regression.posterior import fit_residual
from trueup.storage import storable

MAX_LABELS = 100_000


@storable
@dataclass(frozen=True)
class Scales:
    """What standardises f0 and the residual, and the least value that a prediction may take."""

    f0_centre: float
    f0_scale: float
    residual_scale: float
    floor: float


@storable
@dataclass(frozen=True)
class Training:
    """The n distinct labelled rows, kept so that the fit can be checked and argued with.

    Attributes
    ----------
    rows : (n,) int
        Their positions in the fitted table.
    partitions : list of (n,) int
        The independent units, coarsest first.
    held_out, spread : (n,)
        The residual as predicted from the other labels, in units of `Scales.residual_scale`,
        and the standard deviation of that prediction's error.
    """

    rows: Ints
    labels: Floats
    f0: Floats
    points: Points
    partitions: list[Ints]
    wild: Bools
    held_out: Floats
    spread: Floats


@storable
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

    Attributes
    ----------
    gate_ : Gate
        The evidence and the decision.
    wild_rows_ : (w,) int
        Positions of labels so far off that the correction leaves them out.
    encoder_
        ``encoder_.roles`` says how each column was read.
    """

    def __init__(
        self,
        prior: Prior | None = None,
        threshold: float = 0.75,
        random_state: int | None = 0,
        *,
        f0: Any = None,
        categorical: Collection[Any] = (),
    ) -> None:
        self.prior = prior
        self.threshold = threshold
        self.random_state = random_state
        self.f0 = f0
        self.categorical = categorical

    def fit(
        self,
        X: Any,
        y: Any,
        f0: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        chosen: Any = None,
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
        """
        check_threshold(self.threshold)
        # A refit that fails halfway must not leave a mixture of two models that looks fitted.
        vars(self).pop("errors_", None)
        prior = self.prior or Prior()
        frame = as_frame(X, y, f0)
        self._remember_columns(frame)
        labels = numeric_labels(y, frame)
        output = call_black_box(self.f0, f0, X, frame)
        black_box = numeric_output(output, frame)
        labelled = _usable_labels(labels, black_box)
        units = find_units(frame, labelled, labels, black_box, groups, time)
        residuals = (labels - black_box)[units.rows]

        exclude = structure_columns(frame, y=y, chosen=chosen)
        exclude |= dict.fromkeys(output.columns if output else (), "it is f0")
        group_column = [find_column(groups, frame.columns)] if isinstance(groups, str) else []
        self.encoder_ = FeatureEncoder.fit(
            frame,
            np.isfinite(labels),
            categorical=[*self.categorical, *group_column],
            exclude=exclude,
        )
        self.scales_ = _scales(labels[labelled], black_box, residuals)
        features = self.encoder_.transform(frame.iloc[units.rows])
        numbers = self._numbers(features, black_box[units.rows])
        points = self._place_labels(numbers, features, units, time, bool(group_column))

        partitions = units.partitions(residuals)
        targets = residuals / self.scales_.residual_scale
        rng = np.random.default_rng(self.random_state)
        fit = fit_residual(prior, points, targets, partitions, rng)
        self.posterior_ = fit.posterior
        self.wild_rows_ = np.flatnonzero(labelled)[fit.wild[units.copy_of]]
        self.training_ = Training(
            units.rows,
            labels[units.rows],
            black_box[units.rows],
            points,
            partitions,
            fit.wild,
            fit.held_out,
            fit.spread,
        )
        count = int(partitions[0].max()) + 1
        evidence = (fit.log_evidence, count, self.threshold, prior.odds, bool(fit.at_cap))
        self.gate_ = Gate(*evidence, fit.ordinary_log_evidence)
        if (values := _two_values(labels[labelled], black_box)) is not None:
            outcome, chance = ((v - values[0]) / np.ptp(values) for v in (labels, black_box))
            gate = self._yes_no_gate(frame, outcome, chance, groups=groups, time=time)
            self.gate_ = replace(gate, threshold=self.threshold, prior_odds=prior.odds)

        errors = (targets - self.gate_.weight * fit.held_out) / self._with_withheld(
            fit.held_out, fit.spread
        )
        # A wild label keeps its place in the tail without setting the tail's length.
        largest = np.abs(errors[~fit.wild]).max()
        random = ~row_flags(chosen, frame, "chosen")[units.rows]
        self.errors_ = np.clip(errors[random] if random.sum() >= 30 else errors, -largest, largest)
        return self

    def predict(self, X: Any, f0: Any = None) -> Floats:
        """(rows,) corrected predictions: exactly f0 while the gate is shut, NaN where f0 is."""
        frame, black_box = self._read(X, f0)
        predictions = black_box.copy()
        if self.gate_.is_open:
            for rows, points, _ in self._chunks(frame, black_box):
                correction = self.posterior_.correction(points)
                predictions[rows] = self._corrected(black_box[rows], correction)
        return predictions

    def predict_interval(self, X: Any, f0: Any = None, level: float = 0.9) -> Floats:
        """(rows, 2) bounds that hold a new label with probability ``level``."""
        check_share(level, "level")
        frame, black_box = self._read(X, f0)
        quantiles = self.scales_.residual_scale * np.array(error_quantiles(self.errors_, level))
        bounds = np.full((len(frame), 2), np.nan)
        for rows, points, excess in self._chunks(frame, black_box):
            correction, spread = self.posterior_.correction_and_spread(points)
            spread = self._with_withheld(correction, spread)
            # Far from the labels, neither the correction nor the noise there is known.
            widest = np.maximum(
                spread, self.posterior_.noise * np.exp(self.posterior_.spread_range[1])
            )
            spread = np.where(excess > 1, widest * (1 + np.log(np.maximum(excess, 1))), spread)
            centre = self._corrected(black_box[rows], correction)
            floor = np.minimum(self.scales_.floor, centre)
            bounds[rows] = np.maximum(centre + quantiles[:, None] * spread, floor).T
        return bounds

    def is_outside(self, X: Any, f0: Any = None) -> Bools:
        """(rows,) true where f0 or a covariate is beyond the labels' range by over its width."""
        frame, black_box = self._read(X, f0)
        outside = np.zeros(len(frame), dtype=bool)
        for rows, _, excess in self._chunks(frame, black_box):
            outside[rows] = excess > 1
        return outside

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """R² of the predictions on the labelled rows."""
        labels = numeric_labels(y, as_frame(X, y, f0))
        known = np.isfinite(labels)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(r2_score(labels[known], self.predict(X, f0=f0)[known], sample_weight=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "errors_")

    def _yes_no_gate(
        self, frame: pd.DataFrame, outcome: Floats, chance: Floats, **structure: Any
    ) -> Gate:
        """With two possible labels a right mean fixes their law, so the classifier's test fits."""
        covariates = frame[[column.name for column in self.encoder_.columns if column.role]]
        given = {k: row_values(v, frame, k) for k, v in structure.items() if v is not None}
        classifier = ResidualClassifier(
            classes=[0, 1],
            sampling="random",
            categorical=[column.name for column in self.encoder_.with_role(CATEGORY)],
            random_state=self.random_state,
        )
        probabilities = np.column_stack([1 - chance, chance])
        return classifier.fit(covariates, outcome, probabilities, **given).gate_

    def _read(self, X: Any, f0: Any) -> tuple[pd.DataFrame, Floats]:
        frame = as_frame(X, f0)
        self._check_columns(frame)
        self.encoder_.check_filled(frame)
        return frame, numeric_output(call_black_box(self.f0, f0, X, frame), frame)

    def _numbers(self, features: Features, black_box: Floats) -> Floats:
        standard = (black_box - self.scales_.f0_centre) / self.scales_.f0_scale
        return np.column_stack([standard, features.numeric])

    def _place_labels(
        self, numbers: Floats, features: Features, units: Units, time: Any, groups_in_X: bool
    ) -> Points:
        """Set the domain. Groups and times from outside X shape the fit, but new rows lack them."""
        dates = [column.name for column in self.encoder_.with_role(DATE)]
        own_time = [
            position
            for position in range(len(dates))
            if units.times is None
            or np.array_equal(features.days[:, position], units.times, equal_nan=True)
        ]
        self.time_column_ = own_time[0] if own_time else None
        times = self._times(features) if units.times is None else units.times
        scalars = self.encoder_.with_role(NUMBER, DATE)
        is_date = np.zeros(numbers.shape[1], dtype=bool)
        is_date[1 : 1 + len(scalars)] = [column.role == DATE for column in scalars]
        self.domain_ = Domain.around(numbers, is_date, times)
        codes = features.codes
        if units.groups is not None and not groups_in_X:
            codes = np.column_stack([codes, units.groups])
        return self.domain_.points(numbers, codes, times)

    def _times(self, features: Features) -> Floats:
        if self.time_column_ is None:
            return np.full(len(features), np.nan)
        return features.days[:, self.time_column_]

    def _chunks(
        self, frame: pd.DataFrame, black_box: Floats
    ) -> Iterator[tuple[Ints, Points, Floats]]:
        """The rows that have an f0, encoded in large pieces and yielded in cache-sized ones."""
        basis = self.posterior_.basis
        for piece in row_chunks(len(frame), 4_000_000 // max(basis.linear.shape[1], 40)):
            known = np.flatnonzero(np.isfinite(black_box[piece]))
            features = self.encoder_.transform(frame.iloc[piece])[known]
            numbers = self._numbers(features, black_box[piece][known])
            codes = np.full((len(known), basis.codes.shape[1]), -1)
            codes[:, : features.codes.shape[1]] = features.codes
            points = self.domain_.points(numbers, codes, self._times(features))
            excess = self.domain_.excess(numbers)
            for rows in row_chunks(len(known), max(128, 64_000 // len(basis))):
                yield piece.start + known[rows], points[rows], excess[rows]

    def _with_withheld(self, correction: Floats, spread: Floats) -> Floats:
        """The part of the correction that the gate holds back is part of the error."""
        return np.hypot(spread, (1 - self.gate_.weight) * correction)

    def _corrected(self, black_box: Floats, correction: Floats) -> Floats:
        shifted = black_box + self.gate_.weight * self.scales_.residual_scale * correction
        return np.maximum(shifted, np.minimum(self.scales_.floor, black_box))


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


def _two_values(labels: Floats, black_box: Floats) -> Floats | None:
    """The two values of a yes/no target, if f0 stays between them."""
    values = np.array([0.0, 1.0]) if np.isin(labels, [0, 1]).all() else np.unique(labels)
    between = values[0] <= np.nanmin(black_box) and np.nanmax(black_box) <= values[-1]
    is_yes_no = len(values) == 2 and between and MIN_UNITS <= len(labels) <= MOST_CLASS_LABELS
    return values if is_yes_no else None


def _scales(labels: Floats, black_box: Floats, residuals: Floats) -> Scales:
    centre, scale = location_and_scale(black_box[:, None])
    sizes = np.abs(residuals[residuals != 0])
    # Labels that pile up at zero and never go below, such as rain or counts, cannot be negative.
    stops_at_zero = labels.min() == 0 and np.mean(labels == 0) >= 0.05 and np.sum(labels == 0) >= 3
    return Scales(
        float(centre[0]),
        float(scale[0]),
        float(np.median(sizes)) if len(sizes) else 1.0,
        0.0 if stops_at_zero else -np.inf,
    )
