"""Forecasts of every row's label, from fits that never saw the row's own unit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.inference.cases import Cases, class_cases, number_cases
from trueup.inference.recalibration import recalibrated
from trueup.inputs.classes import SCORE, ClassEncoder
from trueup.inputs.sample import Sample
from trueup.residual.gate import MIN_UNITS
lazy from trueup.inference.self_training import sharpened
lazy from trueup.residual.classifier import ResidualClassifier
lazy from trueup.residual.regressor import ResidualRegressor

# Beyond this many labels the corrected model barely improves, and each fold costs their cube.
_MAX_TRAINING_LABELS = 1500
_MOST_FOLDS = 20
_REGRESSOR_FOLDS = 5
_MAX_FORECASTS = 4_000_000
_CORRECTED = "the corrected model's expected loss"
_RECALIBRATED = "the recalibrated black boxes' expected loss"


@dataclass(frozen=True)
class CrossFit:
    """The forecasts of a sample's folds. With ``is_wanted`` false, no costly model is fitted."""

    sample: Sample
    seed: int
    is_wanted: bool = True

    def cases(self) -> Cases:
        return self._numbers() if self.sample.class_encoder is None else self._classes()

    def _classes(self) -> Cases:
        sample = self.sample
        boxes = sample.black_boxes
        forecasts: dict[str, Floats] = {}
        is_binary = len(sample.classes) == 2
        if self._can_correct and (self._has_covariates or not is_binary):
            forecasts[_CORRECTED] = self._probabilities()
        if is_binary and self._can_learn and (not forecasts or len(boxes) > 1):
            second = self._recalibrated([box[:, 1] for box in boxes]).clip(0, 1)
            forecasts[_RECALIBRATED] = np.column_stack([1 - second, second])
        else:
            names = ["f0", *map(str, sample.rivals or ())]
            forecasts |= {f"{n}'s expected loss": box for n, box in zip(names, boxes, strict=True)}
        return class_cases(sample.labels, {name: filled(p) for name, p in forecasts.items()})

    def _numbers(self) -> Cases:
        sample, labels = self.sample, self.sample.labels
        plain = self._recalibrated(sample.black_boxes) if self._can_learn else filled(sample.f0)
        means = {_RECALIBRATED: plain}
        variance = np.full(len(sample), np.nanmean((labels - plain) ** 2))
        if self._can_correct and self._has_covariates and {*labels[sample.labelled]} == {0, 1}:
            ones = replace(self, sample=_as_two_classes(sample))._probabilities()[:, 1]
            means = {_CORRECTED: np.where(sample.has_f0, ones, plain)} | means
        elif self._can_correct and self._has_covariates:
            folds = self._folds(_REGRESSOR_FOLDS if self._training.sum() <= 500 else 3)
            model = ResidualRegressor(random_state=self.seed)
            mean, own = model.cross_fit_sample(self._for_training(), folds)
            means = {_CORRECTED: np.where(sample.has_f0, mean, plain)} | means
            variance = np.where(sample.has_f0, own, variance)
        return number_cases(labels, means, variance, sample.f0)

    def _probabilities(self) -> Floats:
        """(rows, classes) corrected probabilities; NaN where f0 is."""
        sample, f0, training = self.sample, self.sample.f0, self._training
        work = max(f0.size / _MAX_FORECASTS, (training.sum() / _MAX_TRAINING_LABELS) ** 2 / 5)
        folds = self._folds(int(np.clip(1 / work, 3, _MOST_FOLDS)))
        model = ResidualClassifier(sampling="random", random_state=self.seed)
        by_fold = model.cross_fit_sample(self._for_training(), folds)
        if sample.encoder.is_embedding:
            rows = sample.has_f0
            trains = training & (folds != np.arange(len(by_fold))[:, None])
            embedding, labels = sample.features.numeric[rows], sample.labels[rows]
            by_fold[:, rows] = sharpened(
                by_fold[:, rows], embedding, f0[rows], labels, trains[:, rows], self.seed
            )
        own = by_fold[folds, np.arange(len(folds))]
        return np.where(folds[:, None] < 0, by_fold.mean(axis=0), own)

    def _recalibrated(self, scores: list[Floats]) -> Floats:
        sample, folds = self.sample, self._folds(_MOST_FOLDS)
        return recalibrated(np.column_stack(scores), sample.labels, sample.labelled, folds)

    @property
    def _has_covariates(self) -> bool:
        """`recalibrated` serves black boxes sooner, and a held-out group's effect is unknown."""
        columns = self.sample.schema.columns
        return any(c.role and not {"versus", "groups"} & {*c.purposes} for c in columns)

    @property
    def _can_learn(self) -> bool:
        return len(np.unique(self.sample.units[self.sample.random])) >= MIN_UNITS

    @property
    def _can_correct(self) -> bool:
        return self.is_wanted and self._can_learn and int(self._training.sum()) >= MIN_UNITS

    @cached_property
    def _training(self) -> Bools:
        usable = np.flatnonzero(self.sample.usable)
        kept = np.random.default_rng(self.seed).permutation(usable)[:_MAX_TRAINING_LABELS]
        return np.isin(np.arange(len(self.sample)), kept)

    def _for_training(self) -> Sample:
        return self.sample.without_rivals().withholding(~self._training)

    def _folds(self, count: int) -> Ints:
        return self.sample.folds(count, np.random.default_rng(self.seed), self.sample.random)


def _as_two_classes(sample: Sample) -> Sample:
    """For labels of 0 and 1, which the classifier forecasts best. f0 may be on any scale."""
    low, high = min(float(np.nanmin(sample.f0)), 0.0), max(float(np.nanmax(sample.f0)), 1.0)
    ones = (sample.f0 - low) / (high - low)
    return replace(
        sample,
        class_encoder=ClassEncoder(np.arange(2), SCORE),
        labels=np.nan_to_num(sample.labels, nan=-1).astype(int),
        f0=np.column_stack([1 - ones, ones]),
    )


def filled(values: Floats) -> Floats:
    """Rows without a forecast get the mean one: a poor control, but a valid one."""
    gaps = np.isnan(values)
    return np.where(gaps, np.nanmean(values, axis=0), values) if gaps.any() else values
