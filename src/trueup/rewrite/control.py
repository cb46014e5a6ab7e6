"""The corrected model's forecast of every row, from fits that never saw the row's own unit."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from trueup.arrays import Bools, Floats, Ints, thinned
from trueup.inputs.features import FeatureEncoder, Features
from trueup.residual.gate import MIN_UNITS
from trueup.rewrite.study import Design

# Beyond this many labels the control barely improves, and each fold costs their cube.
_MAX_TRAINING_LABELS = 1500
_CLASSIFIER_FOLDS = 20
_REGRESSOR_FOLDS = 5
_MAX_FORECASTS = 4_000_000
_POOL_ROWS_FOR_SCALES = 1000
_SPREAD_LEVEL = 0.8


@dataclass(frozen=True)
class CrossFit:
    """The covariates and the settings that both kinds of corrected model are fitted with."""

    frame: pd.DataFrame
    encoder: FeatureEncoder
    features: Features
    design: Design
    categorical: Collection[Any]
    seed: int

    def probabilities(self, labels: Ints, f0: Floats) -> Floats:
        """(rows, classes) corrected probabilities; NaN where f0 is."""
        from trueup.residual.classifier import ResidualClassifier
        from trueup.rewrite.self_training import sharpened

        training = self._training(~np.isnan(f0[:, 0]))
        if training is None:
            return f0
        work = max(f0.size / _MAX_FORECASTS, (training.sum() / _MAX_TRAINING_LABELS) ** 2 / 5)
        folds = self._folds(int(np.clip(1 / work, 3, _CLASSIFIER_FOLDS)))
        model = ResidualClassifier(
            classes=range(f0.shape[1]),
            sampling="random",
            categorical=self.categorical,
            random_state=self.seed,
        )
        by_fold = model.cross_fit(
            self.frame,
            np.where(training, labels, np.nan),
            f0,
            folds=folds,
            **_structure(self.design),
        )
        if self.encoder.is_embedding:
            rows = ~np.isnan(f0[:, 0])
            trains = training & (folds != np.arange(len(by_fold))[:, None])
            embedding = self.features.numeric[rows]
            by_fold[:, rows] = sharpened(
                by_fold[:, rows], embedding, f0[rows], labels[rows], trains[:, rows], self.seed
            )
        own = by_fold[folds, np.arange(len(folds))]
        return np.where(folds[:, None] < 0, by_fold.mean(axis=0), own)

    def mean_and_variance(self, labels: Floats, f0: Floats) -> tuple[Floats, Floats]:
        """The corrected model's (rows,) forecasts; NaN where f0 is."""
        from trueup.residual.regressor import ResidualRegressor

        mean, variance = f0.copy(), np.zeros(len(f0))
        training = self._training(~np.isnan(f0))
        if training is None:
            return mean, variance
        folds = self._folds(_REGRESSOR_FOLDS if training.sum() <= 500 else 3)
        # Each pool row is forecast by one fold's model, as each labelled row is.
        anywhere = np.random.default_rng(self.seed).integers(folds.max() + 1, size=len(folds))
        # A weak correction still helps as a control, so the gate only weighs it.
        model = ResidualRegressor(
            threshold=0.0, categorical=self.categorical, random_state=self.seed
        )
        # The pool only sets the covariates' scales, for which a sample will do.
        labelled = np.flatnonzero(self.design.random | self.design.chosen)
        some = thinned(labelled, len(f0), _POOL_ROWS_FOR_SCALES)
        frame, structure = self.frame.iloc[some], _structure(self.design[some])
        for fold in range(folds.max() + 1):
            used = training & (folds != fold)
            if not used.any():
                continue
            model.fit(frame, np.where(used, labels, np.nan)[some], f0=f0[some], **structure)
            rows = np.where(folds < 0, anywhere, folds) == fold
            # Alone, a fold of whole groups could lack a covariate altogether, and be refused.
            asked = rows | used
            forecast = _forecast(model, self.frame[asked], f0[asked])
            mean[rows], variance[rows] = (part[rows[asked]] for part in forecast)
        return mean, variance

    def _training(self, has_f0: Bools) -> Bools | None:
        """The labels to learn from, or None if they are too few to learn anything."""
        usable = np.flatnonzero((self.design.random | self.design.chosen) & has_f0)
        if len(usable) < MIN_UNITS:
            return None
        kept = np.random.default_rng(self.seed).permutation(usable)[:_MAX_TRAINING_LABELS]
        return np.isin(np.arange(len(has_f0)), kept)

    def _folds(self, count: int) -> Ints:
        """Each row's fold: that of its unit, or -1 if the unit has no random label."""
        units = self.design.partitions(self.design.random)[0]
        labelled = np.random.default_rng(self.seed).permutation(
            np.unique(units[self.design.random])
        )
        of_unit = np.full(units.max() + 1, -1)
        of_unit[labelled] = np.arange(len(labelled)) % count
        return of_unit[units]


def _structure(design: Design) -> dict[str, Any]:
    groups = design.units if design.has_groups else None
    return {"groups": groups, "time": design.times, "chosen": design.chosen}


def _forecast(model: Any, frame: pd.DataFrame, f0: Floats) -> tuple[Floats, Floats]:
    found = model.predict_frame(frame, f0, level=_SPREAD_LEVEL)
    spread = (found.upper - found.lower).to_numpy() / (2 * ndtri((1 + _SPREAD_LEVEL) / 2))
    return found.prediction.to_numpy(), np.where(np.isfinite(spread), spread**2, 0.0)
