"""`ResidualClassifier`: f0's class probabilities, corrected where the labels call for it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.errors import InputError
from trueup.inputs.black_box import call_black_box
from trueup.inputs.classes import ClassData, class_shares, read_classes
from trueup.inputs.features import CATEGORY, FeatureEncoder
from trueup.inputs.rows import as_frame, check_share, row_flags, row_values
from trueup.inputs.units import Units, find_units, structure_columns
from trueup.residual.base import BlackBoxEstimator
from trueup.residual.classification import evidence, sampling
from trueup.residual.classification.basis import Basis, Design
from trueup.residual.classification.correction import Correction, Training
from trueup.residual.classification.sets import SetCalibration
from trueup.residual.gate import Gate, check_threshold
from trueup.storage import storable

MAX_LABELS = 10_000
POOL_SAMPLE = 5_000
_SAMPLINGS = ("auto", "random", "by_class")


@dataclass(frozen=True)
class _Problem:
    """One call's checked inputs. ``usable`` marks the rows with both a label and f0."""

    frame: pd.DataFrame
    data: ClassData
    usable: Bools
    units: Units
    is_random: Bools
    training: Training
    shares: Floats | None
    pool: tuple[Design, list[Floats]] | None

    def correct(self, rows: Ints) -> Correction:
        """Fit on ``rows``; if the pool's class shares were a guess, let the fit improve on it."""
        correction = self.training.fit(rows)
        if self.pool is None or self.shares is None:
            return correction
        design, kernels = self.pool
        on_pool = correction.probabilities(design.logits, design.directions, kernels)
        return replace(
            correction, bias=correction.bias + sampling.share_shift(on_pool, self.shares)
        )


@storable
class ResidualClassifier(ClassifierMixin, BlackBoxEstimator):
    """A Bayesian residual on a black-box classifier's logits, behind a gate.

    Parameters
    ----------
    f0
        The black box as column names of X, a callable or a fitted estimator. Leave it None to
        pass ``f0=`` to each call. Without either, f0 is uniform.
    classes
        The class of each column of f0. By default its column names, or 0..K-1.
    threshold
        The gate opens when the probability that f0 needs a correction exceeds this.
    sampling : {"auto", "random", "by_class"}
        How the labelled rows were drawn. "auto" means by class if the counts plainly say so.
    class_prior : (classes,), optional
        The pool's class shares, for labels sampled by class. By default they are estimated.
    logits
        f0 holds logits or log-probabilities.
    categorical
        Columns of numbers that are categories.
    random_state
        Seeds the order of the labels, the folds and the sample of the pool.

    Attributes
    ----------
    classes_ : (classes,)
        In the order of the columns of `predict_proba` and `predict_set`.
    gate_ : Gate
    sampling_ : {"random", "by_class"}
    out_of_fold_proba_ : (labelled rows, classes)
        For each labelled row in table order, the corrected model's probabilities, whatever the
        gate says, from a fit without that row, its copies, its group and any label that is not
        earlier in time. NaN where f0 is missing.
    """

    def __init__(
        self,
        f0: Any = None,
        classes: Any = None,
        threshold: float = 0.75,
        sampling: str = "auto",
        class_prior: Any = None,
        logits: bool = False,
        categorical: Collection[Any] = (),
        random_state: int | None = 0,
    ) -> None:
        self.f0 = f0
        self.classes = classes
        self.threshold = threshold
        self.sampling = sampling
        self.class_prior = class_prior
        self.logits = logits
        self.categorical = categorical
        self.random_state = random_state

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
        """Learn from the labelled rows and the pool (rows whose ``y`` is missing).

        Parameters
        ----------
        X : (rows, covariates) or None
        y : (rows,)
        f0 : (rows, classes) or (rows,)
            Probabilities or logits, verdicts, or the probability of the second of two classes.
        groups, time, chosen : (rows,) or a column name
            Rows that depend on one another, when each was observed, and which labels were
            picked by their covariates or f0 instead of at random.
        """
        check_threshold(self.threshold)
        problem = self._prepare(X, y, f0, groups, time, chosen)
        training, units, data = problem.training, problem.units, problem.data
        labelled_f0 = data.probabilities[units.rows]
        self.gate_ = self._weigh_evidence(training, labelled_f0, units)
        self.correction_ = problem.correct(np.arange(len(units.rows)))

        held_out = np.empty_like(labelled_f0)
        splits = evidence.honest_splits(len(held_out), units.groups, units.times, self.seed_)
        for train, test in splits:
            held_out[test] = training.predict(problem.correct(train), test)
        self.out_of_fold_proba_ = np.full((data.labelled.sum(), len(self.classes_)), np.nan)
        self.out_of_fold_proba_[problem.usable[data.labelled]] = held_out[units.copy_of]
        self.calibration_ = _calibrate(problem, self._gated(labelled_f0, held_out))
        return self

    def predict_proba(self, X: Any, f0: Any = None) -> Floats:
        """(rows, classes) probabilities: f0 itself while the gate is shut; NaN without f0."""
        check_is_fitted(self, "gate_")
        frame = as_frame(X, f0)
        self._check_columns(frame)
        output = call_black_box(self.f0, f0, X, frame, probabilities=True)
        probabilities = self.class_encoder_.probabilities(output, frame)
        self.encoder_.check_filled(frame)
        if not self.gate_.is_open:
            return probabilities
        return self._gated(
            probabilities, self._corrected([self.correction_], frame, probabilities)[0]
        )

    def predict(self, X: Any, f0: Any = None) -> np.ndarray:
        """The likeliest class of each row; None where f0 is missing."""
        probabilities = self.predict_proba(X, f0)
        classes, missing = (
            self.classes_[probabilities.argmax(axis=1)],
            np.isnan(probabilities[:, 0]),
        )
        return np.where(missing, np.array(None), classes) if missing.any() else classes

    def predict_set(self, X: Any, f0: Any = None, level: float = 0.9) -> Bools:
        """(rows, classes) sets that hold the true class in a share ``level`` of new rows.

        With too few random labels to vouch for that level, every class is in.
        """
        check_share(level, "level")
        probabilities = self.predict_proba(X, f0)
        return self.calibration_.sets(probabilities, level)

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """Accuracy on the labelled rows. A row without f0 counts as wrong."""
        probabilities = self.predict_proba(X, f0)
        labels = self.class_encoder_.codes(row_values(y, as_frame(X, f0, y), "y"))
        right = (probabilities.argmax(axis=1) == labels) & ~np.isnan(probabilities[:, 0])
        weights = (labels >= 0) * (1.0 if sample_weight is None else np.asarray(sample_weight))
        if not weights.any():
            raise InputError("No row has a label to score against.")
        return float(np.average(right, weights=weights))

    def cross_fit(
        self,
        X: Any,
        y: Any,
        f0: Any = None,
        *,
        folds: Any,
        groups: Any = None,
        time: Any = None,
        chosen: Any = None,
    ) -> Floats:
        """(folds, rows, classes) probabilities for all rows, from fits that each omit one fold.

        ``folds`` numbers each row's fold from 0; a label marked -1 is in every fit. No gate is
        applied, and this estimator is left as it was.
        """
        model = self.__sklearn_clone__()
        problem = model._prepare(X, y, f0, groups, time, chosen)
        numbers = row_values(folds, problem.frame, "folds").to_numpy()
        if numbers.dtype.kind not in "iu" or numbers.max() < 0:
            raise InputError("folds must give each row a whole number from 0, or -1 for no fold.")
        everyone, copy_of = np.arange(len(problem.units.rows)), problem.units.copy_of
        corrections = [
            problem.correct(np.setdiff1d(everyone, copy_of[numbers[problem.usable] == fold]))
            for fold in range(numbers.max() + 1)
        ]
        return model._corrected(corrections, problem.frame, problem.data.probabilities)

    def _prepare(self, X: Any, y: Any, f0: Any, groups: Any, time: Any, chosen: Any) -> _Problem:
        """Check the inputs, and fit everything that needs no labels."""
        if self.sampling not in _SAMPLINGS:
            raise InputError(f"sampling must be one of {_SAMPLINGS}, not {self.sampling!r}.")
        vars(self).pop("gate_", None)
        frame = as_frame(X, y, f0)
        self._remember_columns(frame)
        output = call_black_box(self.f0, f0, X, frame, probabilities=True)
        # scikit-learn's scorers, which only this form can serve, take the classes to be sorted.
        sort = self.f0 is not None
        data = read_classes(y, output, frame, classes=self.classes, logits=self.logits, sort=sort)
        usable = data.labelled & data.has_f0
        if not usable.any():
            raise InputError("f0 is missing for every labelled row. Label some rows that have it.")
        if usable.sum() > MAX_LABELS:
            raise InputError(
                f"There are {usable.sum():,} labels and the limit is {MAX_LABELS:,}. "
                "Keep a random sample of them and leave the other rows unlabelled."
            )
        self.class_encoder_, self.classes_ = data.encoder, data.classes
        self.seed_ = int(np.random.default_rng(self.random_state).integers(2**31))

        exclude = structure_columns(frame, y=y, groups=groups, chosen=chosen)
        exclude |= dict.fromkeys(output.columns if output else (), "it is f0")
        self.encoder_ = FeatureEncoder.fit(
            frame, data.labelled, categorical=self.categorical, exclude=exclude
        )
        sample = self._sample(data.has_f0)
        levels = [len(column.levels) for column in self.encoder_.with_role(CATEGORY)]
        self.basis_ = Basis.fit(
            self.encoder_.transform(frame.iloc[sample]),
            data.probabilities[sample],
            levels,
            self.encoder_.is_embedding,
            self.seed_,
        )
        units = find_units(frame, usable, data.labels, data.probabilities, groups, time)
        design = self._design(frame, data.probabilities, units.rows)
        self.coordinates_ = design.coordinates

        labels, is_random = data.labels[units.rows], ~row_flags(chosen, frame, "chosen")[units.rows]
        counts = np.bincount(labels[is_random], minlength=len(self.classes_))
        shares, pool = self._class_shares(frame, data, counts, units.rows[is_random])
        self.sampling_ = "random" if shares is None else "by_class"
        offsets = np.zeros_like(design.logits)
        if shares is not None:
            offsets[is_random] = sampling.sampling_offsets(counts, shares)
        kernels = design.kernels(self.coordinates_)
        training = Training(design, kernels, labels, units.partitions()[0], offsets)
        return _Problem(frame, data, usable, units, is_random, training, shares, pool)

    def _class_shares(
        self, frame: pd.DataFrame, data: ClassData, counts: Ints, sampled: Ints
    ) -> tuple[Floats | None, tuple[Design, list[Floats]] | None]:
        """For labels sampled by class: the pool's shares, and its rows if those are f0's guess."""
        stated = None if self.class_prior is None else class_shares(self.class_prior, self.classes_)
        detected = self.sampling == "auto" and sampling.looks_sampled_by_class(counts)
        if not (counts.any() and (detected or self.sampling == "by_class")):
            return None, None
        if stated is not None:
            return stated, None
        if (data.has_f0 & ~data.labelled).sum() < counts.sum():
            floored = np.maximum(data.probabilities[sampled], self.basis_.floor)
            return sampling.implied_shares(floored, counts), None
        pool = self._sample(data.has_f0 & ~data.labelled)
        design = self._design(frame, data.probabilities, pool)
        shares = np.maximum(data.probabilities[pool], self.basis_.floor).mean(axis=0)
        return shares / shares.sum(), (design, design.kernels(self.coordinates_))

    def _sample(self, eligible: Bools) -> Ints:
        rows = np.random.default_rng(self.seed_).permutation(np.flatnonzero(eligible))
        return np.sort(rows[:POOL_SAMPLE])

    def _design(self, frame: pd.DataFrame, f0: Floats, rows: Ints) -> Design:
        return self.basis_.design(self.encoder_.transform(frame.iloc[rows]), f0[rows])

    def _weigh_evidence(self, training: Training, f0: Floats, units: Units) -> Gate:
        """The evidence has to hold for groups and for blocks of time, so the weaker one counts."""
        # f0's surprise at each label, beyond what it expects, shows how long its errors persist.
        orders = units.partitions(
            evidence.leading_residual(f0, training.labels) if units.times is not None else None
        )
        orders = [
            steps
            if units.times is not None and steps is not units.groups
            else evidence.shuffled(steps, self.seed_)
            for steps in orders
        ]
        log_factor = min(evidence.log_evidence(training, f0, steps) for steps in orders)
        count = int(orders[0].max()) + 1
        return Gate(log_factor, count, self.threshold, at_cap=log_factor > evidence.ENOUGH_EVIDENCE)

    def _corrected(self, corrections: list[Correction], frame: pd.DataFrame, f0: Floats) -> Floats:
        """(corrections, rows, classes) probabilities, in chunks of bounded size."""
        result = np.full((len(corrections), *f0.shape), np.nan)
        present = np.flatnonzero(~np.isnan(f0[:, 0]))
        width = 4 * f0.shape[1] + len(self.coordinates_["f0"]) + len(self.encoder_.centre)
        for chunk in row_chunks(len(present), max(256, 4_000_000 // width)):
            rows = present[chunk]
            design = self._design(frame, f0, rows)
            kernels = design.kernels(self.coordinates_)
            for out, correction in zip(result, corrections, strict=True):
                out[rows] = correction.probabilities(design.logits, design.directions, kernels)
        return result

    def _gated(self, f0: Floats, corrected: Floats) -> Floats:
        if not self.gate_.is_open:
            return f0
        mixed = f0 + self.gate_.weight * (corrected - f0)
        return mixed / mixed.sum(axis=1, keepdims=True)


def _calibrate(problem: _Problem, held_out: Floats) -> SetCalibration:
    """Calibrate sets on the sampled labels, weighted to stand for the pool."""
    labels = problem.training.labels[problem.is_random]
    scores = held_out[problem.is_random][np.arange(len(labels)), labels]
    if problem.shares is None:
        return SetCalibration.fit(scores, np.ones(len(scores)))
    counts = np.bincount(labels, minlength=len(problem.shares))
    weights = problem.shares[labels] / counts[labels]
    return SetCalibration.fit(scores, weights, problem.shares[counts == 0].sum())
