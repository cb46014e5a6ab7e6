"""`ResidualClassifier`: f0's class probabilities, corrected where the labels call for it."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.errors import InputError
from trueup.inputs.black_box import call_black_box
from trueup.inputs.classes import VERDICT, ClassData, class_shares, read_classes
from trueup.inputs.features import CATEGORY, FeatureEncoder, Features
from trueup.inputs.rows import as_frame, check_share, row_flags, row_values
from trueup.inputs.units import find_units, structure_columns
from trueup.residual import nuts, nystrom
from trueup.residual.base import BlackBoxEstimator
from trueup.residual.classification import limits, sites
from trueup.residual.classification.basis import Basis, Design
from trueup.residual.classification.correction import Correction
from trueup.residual.classification.label_set import LabelledRows, LabelSet
from trueup.residual.classification.sampling import looks_sampled_by_class
from trueup.residual.gate import Gate, check_threshold
from trueup.residual.prior import check_basis_size
from trueup.storage import storable
from trueup.threads import small_matrices

POOL_SAMPLE = 5_000
_CHOICES = {"sampling": ("auto", "random", "by_class"), "inference": ("auto", "nuts")}


@storable("classifier")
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
        The pool's class shares. Given these, the labels' own class counts are not used, as for
        sampling by class. By default they are estimated.
    logits
        f0 holds logits or log-probabilities.
    categorical
        Columns of numbers that are categories.
    random_state
        Seeds the order of the labels, the folds, the sample of the pool, the basis and NUTS.
    basis_size
        Expand the kernels on this many labelled rows, up to 4,000, at a cost linear in the number
        of labels. With no more labels than that, the fit is exact, and then this may be as much
        as 10,000. None is exact up to 2,000 labels. Beyond, it takes 2,000 rows at first and 500
        at 100,000 labels.
    inference : {"auto", "nuts"}
        "auto" is Laplace's method for the weights and biases. "nuts" samples them.
    draws
        The length of each of NUTS's four chains, and of its warm-up.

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
    convergence_ : Convergence or None
        How NUTS went, if it was used.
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
        *,
        basis_size: int | None = None,
        inference: str = "auto",
        draws: int = 500,
    ) -> None:
        self.f0 = f0
        self.classes = classes
        self.threshold = threshold
        self.sampling = sampling
        self.class_prior = class_prior
        self.logits = logits
        self.categorical = categorical
        self.random_state = random_state
        self.basis_size = basis_size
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
        _, data, label_set = self._prepare(X, y, f0, groups, time, chosen)
        everyone = np.arange(len(label_set.f0))
        with small_matrices(len(everyone)):
            gate = label_set.gate(self.threshold, self.seed_)
            self.correction_, self.chains_ = self._correction(label_set, everyone)
            held_out = label_set.out_of_fold(self.seed_)
        self.convergence_ = self.chains_.convergence if self.chains_ else None
        self.calibration_ = label_set.calibration(gate.blend(label_set.f0, held_out))
        self.out_of_fold_proba_ = np.full((data.labelled.sum(), len(self.classes_)), np.nan)
        self.out_of_fold_proba_[data.has_f0[data.labelled]] = held_out[label_set.units.copy_of]
        self.gate_ = gate
        return self

    def predict_proba(self, X: Any, f0: Any = None) -> Floats:
        """(rows, classes) probabilities: f0 itself while the gate is shut; NaN without f0."""
        check_is_fitted(self)
        frame = as_frame(X, f0)
        self._check_columns(frame)
        output = call_black_box(self.f0, f0, X, frame, probabilities=True)
        probabilities = self.class_encoder_.probabilities(output, frame)
        self.encoder_.check_filled(frame)
        if not self.gate_.is_open:
            return probabilities
        corrected = self._corrected([self.correction_], frame, probabilities)[0]
        return self.gate_.blend(probabilities, corrected)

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

    @small_matrices()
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
        frame, data, label_set = model._prepare(X, y, f0, groups, time, chosen)
        numbers = row_values(folds, frame, "folds").to_numpy()
        if numbers.dtype.kind not in "iu" or numbers.max() < 0:
            raise InputError("folds must give each row a whole number from 0, or -1 for no fold.")
        label_folds, everyone = numbers[data.labelled & data.has_f0], np.arange(len(label_set.f0))
        corrections = []
        for fold in range(numbers.max() + 1):
            rows = np.delete(everyone, label_set.units.copy_of[label_folds == fold])
            corrections.append(model._correction(label_set, rows)[0])
        return model._corrected(corrections, frame, data.probabilities)

    def label_set(self, stretch: float = 1.0) -> LabelSet:
        """The labelled rows as they were fitted, less the pool, for diagnostics that refit them.

        ``stretch`` multiplies the kernels' length scales.
        """
        check_is_fitted(self)
        return self.labelled_.label_set(self.basis_, stretch)[0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "gate_")

    def _prepare(
        self, X: Any, y: Any, f0: Any, groups: Any, time: Any, chosen: Any
    ) -> tuple[pd.DataFrame, ClassData, LabelSet]:
        """Check the inputs, and fit everything that needs no labels."""
        frame, data, labelled = self._read(X, y, f0, groups, time, chosen)
        # A basis expansion shares the cores out itself.
        with small_matrices() if labelled.basis_rows is None else nullcontext():
            label_set, self.coordinates_ = labelled.label_set(self.basis_)
            label_set = self._as_sampled(label_set, frame, data)
        expected_bias = label_set.training.expected_bias
        self.labelled_ = replace(labelled, shares=label_set.shares, expected_bias=expected_bias)
        self.sampling_ = "random" if label_set.shares is None else "by_class"
        return frame, data, label_set

    @small_matrices()
    def _read(
        self, X: Any, y: Any, f0: Any, groups: Any, time: Any, chosen: Any
    ) -> tuple[pd.DataFrame, ClassData, LabelledRows]:
        self._check_choices(_CHOICES)
        check_basis_size(self.basis_size, limits.LARGEST_EXACT_FIT)
        nuts.check_draws(self.draws)
        # A refit that fails halfway must not leave a mixture of two models that looks fitted.
        self.__dict__.pop("gate_", None)
        frame = as_frame(X, y, f0)
        self._remember_columns(frame)
        output = call_black_box(self.f0, f0, X, frame, probabilities=True)
        # scikit-learn's scorers, which only this form can serve, take the classes to be sorted.
        sort = self.f0 is not None
        data = read_classes(y, output, frame, classes=self.classes, logits=self.logits, sort=sort)
        usable = data.labelled & data.has_f0
        if not usable.any():
            raise InputError("f0 is missing for every labelled row. Label some rows that have it.")
        limits.check_labels(int(usable.sum()), len(data.classes), self.basis_size, self.inference)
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
        # Rows with nothing but a verdict tie by chance, however closely their labels follow it.
        only_verdicts = data.encoder.form == VERDICT and len(exclude) == frame.shape[1]
        marks = np.arange(len(frame)) if only_verdicts else data.probabilities
        units = find_units(frame, usable, data.labels, marks, groups, time)
        features, basis_rows = self._labelled_features(frame, units.rows)
        labelled = LabelledRows(
            **vars(units),
            **vars(features),
            basis_rows=basis_rows,
            labels=data.labels[units.rows],
            f0=data.probabilities[units.rows],
            is_sampled=~row_flags(chosen, frame, "chosen")[units.rows],
        )
        return frame, data, labelled

    def _labelled_features(self, frame: pd.DataFrame, rows: Ints) -> tuple[Features, Ints | None]:
        """The rows' covariates, in single precision for a basis expansion, and its basis rows."""
        size = limits.basis_size(len(rows), self.basis_size)
        if size is None:
            return self.encoder_.transform(frame.iloc[rows]), None
        parts = (self.encoder_.transform(frame.iloc[rows[s]]) for s in row_chunks(len(rows), 8192))
        fields = [(part.numeric.astype(np.float32), part.codes, part.days) for part in parts]
        features = Features(*map(np.concatenate, zip(*fields, strict=True)))
        rng = np.random.default_rng([self.seed_, 1])
        return features, nystrom.basis_rows(features.codes, size, rng)

    def _correction(self, label_set: LabelSet, rows: Ints) -> tuple[Correction, nuts.Chains | None]:
        """The posterior given the labels of ``rows``, and NUTS's chains if it was asked for."""
        terms = label_set.training.fit(rows)
        if self.inference != "nuts":
            return label_set.correction(terms), None
        from trueup.residual.models import categorical_model

        chains = nuts.sample(
            categorical_model, sites.categorical_data(terms), self.draws, self.seed_
        )
        return label_set.correction(terms, sites.parameters(chains.flat_sites)), chains

    def _as_sampled(self, label_set: LabelSet, frame: pd.DataFrame, data: ClassData) -> LabelSet:
        """Allow for sampling by class, with the best class shares to be had."""
        stated = None if self.class_prior is None else class_shares(self.class_prior, self.classes_)
        counts, in_pool = label_set.class_counts, data.has_f0 & ~data.labelled
        declared = self.sampling == "by_class" or stated is not None
        detected = self.sampling == "auto" and looks_sampled_by_class(counts)
        if not (counts.any() and (declared or detected)):
            return label_set
        if in_pool.sum() < counts.sum():
            return label_set.by_class(stated, None)
        pool = self._design(frame, data.probabilities, self._sample(in_pool))
        return label_set.by_class(stated, pool)

    def _sample(self, eligible: Bools) -> Ints:
        rows = np.random.default_rng(self.seed_).permutation(np.flatnonzero(eligible))
        return np.sort(rows[:POOL_SAMPLE])

    def _design(self, frame: pd.DataFrame, f0: Floats, rows: Ints) -> Design:
        features = self.encoder_.transform(frame.iloc[rows])
        return self.basis_.design(features, f0[rows], self.coordinates_)[0]

    def _corrected(self, corrections: list[Correction], frame: pd.DataFrame, f0: Floats) -> Floats:
        """(corrections, rows, classes) probabilities, in chunks of bounded size."""
        result = np.full((len(corrections), *f0.shape), np.nan)
        present = np.flatnonzero(~np.isnan(f0[:, 0]))
        width = 8 * f0.shape[1] + max(map(len, corrections[0].duals)) + len(corrections[0].slopes)
        for chunk in row_chunks(len(present), int(np.clip(2_000_000 // width, 128, 2048))):
            design = self._design(frame, f0, present[chunk])
            for out, correction in zip(result, corrections, strict=True):
                out[present[chunk]] = correction.probabilities(design)
        return result


def gate_alone(model: ResidualClassifier, X: Any, y: Any, f0: Any, groups: Any, time: Any) -> Gate:
    """The gate that ``model.fit`` would give, without the cost of fitting what predicts."""
    label_set = model._prepare(X, y, f0, groups, time, None)[2]
    with small_matrices(len(label_set.f0)):
        return label_set.gate(model.threshold, model.seed_)
