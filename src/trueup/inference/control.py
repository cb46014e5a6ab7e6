"""The corrected model's forecast of every row, from fits that never saw the row's own unit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from trueup.arrays import Bools, Floats, Ints, thinned
from trueup.inputs.sample import Sample
from trueup.residual.gate import MIN_UNITS

# Beyond this many labels the control barely improves, and each fold costs their cube.
_MAX_TRAINING_LABELS = 1500
_CLASSIFIER_FOLDS = 20
_REGRESSOR_FOLDS = 5
_MAX_FORECASTS = 4_000_000
_POOL_ROWS_FOR_SCALES = 1000
_SPREAD_LEVEL = 0.8


@dataclass(frozen=True)
class CrossFit:
    """The corrected models of a sample's folds."""

    sample: Sample
    seed: int

    def probabilities(self) -> Floats:
        """(rows, classes) corrected probabilities; NaN where f0 is."""
        from trueup.inference.self_training import sharpened
        from trueup.residual.classifier import ResidualClassifier

        sample, f0, training = self.sample, self.sample.f0, self._training()
        if training is None:
            return f0
        work = max(f0.size / _MAX_FORECASTS, (training.sum() / _MAX_TRAINING_LABELS) ** 2 / 5)
        folds = self._folds(int(np.clip(1 / work, 3, _CLASSIFIER_FOLDS)))
        model = ResidualClassifier(sampling="random", random_state=self.seed)
        by_fold = model.cross_fit_sample(sample.withholding(~training), folds)
        if sample.encoder.is_embedding:
            rows = sample.has_f0
            trains = training & (folds != np.arange(len(by_fold))[:, None])
            embedding, labels = sample.features.numeric[rows], sample.labels[rows]
            by_fold[:, rows] = sharpened(
                by_fold[:, rows], embedding, f0[rows], labels, trains[:, rows], self.seed
            )
        own = by_fold[folds, np.arange(len(folds))]
        return np.where(folds[:, None] < 0, by_fold.mean(axis=0), own)

    def mean_and_variance(self) -> tuple[Floats, Floats]:
        """The corrected model's (rows,) forecasts; NaN where f0 is."""
        from trueup.residual.regressor import ResidualRegressor

        sample, training = self.sample, self._training()
        mean, variance = sample.f0.copy(), np.zeros(len(sample))
        if training is None:
            return mean, variance
        folds = self._folds(_REGRESSOR_FOLDS if training.sum() <= 500 else 3)
        # Each pool row is forecast by one fold's model, as each labelled row is.
        anywhere = np.random.default_rng(self.seed).integers(folds.max() + 1, size=len(folds))
        # A weak correction still helps as a control, so the gate only weighs it.
        model = ResidualRegressor(threshold=0.0, random_state=self.seed)
        # The pool only sets f0's scale, for which a sample will do.
        some = thinned(np.flatnonzero(sample.labelled), len(sample), _POOL_ROWS_FOR_SCALES)
        for fold in range(folds.max() + 1):
            used = training & (folds != fold)
            if not used.any():
                continue
            model.fit_sample(sample.withholding(~used)[some])
            rows = np.where(folds < 0, anywhere, folds) == fold
            found = model.predict_rows(sample[rows], _SPREAD_LEVEL)
            spread = (found.upper - found.lower).to_numpy() / (2 * ndtri((1 + _SPREAD_LEVEL) / 2))
            mean[rows] = found.prediction
            variance[rows] = np.where(np.isfinite(spread), spread**2, 0.0)
        return mean, variance

    def _training(self) -> Bools | None:
        """The labels to learn from, or None if they are too few to learn anything."""
        usable = np.flatnonzero(self.sample.usable)
        if len(usable) < MIN_UNITS:
            return None
        kept = np.random.default_rng(self.seed).permutation(usable)[:_MAX_TRAINING_LABELS]
        return np.isin(np.arange(len(self.sample)), kept)

    def _folds(self, count: int) -> Ints:
        return self.sample.folds(count, np.random.default_rng(self.seed), self.sample.random)
