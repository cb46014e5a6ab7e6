"""`ResidualClassifier`: f0's class probabilities, corrected where the labels call for it."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.classes import ClassEncoder, class_shares
from trueup.inputs.containers import loaded_together
from trueup.inputs.features import FeatureEncoder
from trueup.inputs.missing import Missing
from trueup.inputs.new_rows import NewRows
from trueup.inputs.outcomes import CLASSIFICATION
from trueup.inputs.reading import Reading, read_sample
from trueup.inputs.rows import as_frame, check_share, row_values
from trueup.inputs.sample import Sample
from trueup.inputs.schema import CATEGORY
from trueup.residual import nuts, nystrom
from trueup.residual.base import BlackBoxEstimator, Seed, seed_for_draws
from trueup.residual.classification import limits
from trueup.residual.classification.basis import Basis
from trueup.residual.classification.evidence import FIXED_SEED
from trueup.residual.classification.label_set import LabelSet
from trueup.residual.classification.posterior import Posterior, Space, solved
from trueup.residual.classification.sampling import looks_sampled_by_class
from trueup.residual.classification.sets import class_cuts, sets_at
from trueup.residual.gate import Gate, check_threshold
from trueup.residual.prior import Prior, check_basis_size, checked_prior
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
        The gate opens when the probability that f0 needs a correction exceeds this. None turns
        the gate off.
    sampling : {"auto", "random", "by_class"}
        How the labelled rows were drawn. "auto" means by class if the counts plainly say so.
    class_prior : (classes,), optional
        The pool's class shares, or a `ClassPrior`, whose mean is used. Given these, the labels' own
        class counts are not used, as for sampling by class. By default they are estimated.
    logits
        f0 holds logits or log-probabilities.
    categorical
        Columns of numbers that are categories.
    random_state
        Seeds the folds and NUTS. The gate does not depend on it.
    prior
        A `Prior`, of which `odds`, `amplitude` and `length_scales` apply. The last two multiply
        the classifier's own, by their ratio to the defaults.
    basis_size
        Expand the kernels on this many labelled rows, up to 4,000, at a cost linear in the number
        of labels. With no more labels than that, the fit is exact, and then this may be as much
        as 10,000. None is exact up to 2,000 labels. Beyond, it takes 2,000 rows at first and 500
        at 100,000 labels, except that an embedding's own kernel is exact up to 10,000.
    inference : {"auto", "nuts"}
        "auto" is Laplace's method for the weights and biases. "nuts" samples them.
    draws
        The length of each of NUTS's four chains, and of its warm-up.
    missing
        Codes that stand for a missing value, such as -999. By default a plain one among the labels
        or in f0 is an error; "none" says that there are none.

    Attributes
    ----------
    classes_ : (classes,)
        In the order of the columns of `predict_proba` and `predict_set`.
    gate_ : Gate
    posterior_ : Posterior
        The corrected model, which predictions, draws and diagnostics read.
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
        threshold: float | None = 0.75,
        sampling: str = "auto",
        class_prior: Any = None,
        logits: bool = False,
        categorical: Collection[Any] = (),
        random_state: int | None = 0,
        *,
        prior: Prior | None = None,
        basis_size: int | None = None,
        inference: str = "auto",
        draws: int = 500,
        missing: Missing = None,
    ) -> None:
        self.f0 = f0
        self.classes = classes
        self.threshold = threshold
        self.sampling = sampling
        self.class_prior = class_prior
        self.logits = logits
        self.categorical = categorical
        self.random_state = random_state
        self.prior = prior
        self.basis_size = basis_size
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
        structure = {"groups": groups, "time": time, "chosen": chosen}
        return self._read_and_fit(X, self.reading(), y=y, f0=f0, **structure)

    def with_labels(self, sample: Sample) -> Self:
        """A model of the same rows with other labels. It shares what was learnt from the pool."""
        model = self.__sklearn_clone__()
        model._fit(sample, self.posterior_.space.basis)
        model._remember_columns(sample.schema.in_use)
        return model

    def _fit(self, sample: Sample, basis: Basis | None = None) -> None:
        check_threshold(self.threshold)
        space, label_set, basis_rows, entries = self._prepare(sample, basis)
        with small_matrices(len(label_set.f0)):
            posterior = Posterior.of(space, label_set, basis_rows, self._chain_length, self.seed_)
            held_out = self._adopt(posterior, label_set)
        self.out_of_fold_proba_ = np.full((sample.labelled.sum(), len(self.classes_)), np.nan)
        self.out_of_fold_proba_[sample.has_f0[sample.labelled]] = held_out[entries]

    def _adopt(self, posterior: Posterior, label_set: LabelSet) -> Floats:
        """Put the gate and the sets around a posterior. Returns its out-of-fold probabilities."""
        gate = label_set.gate(self.threshold, self._prior.odds)
        held_out = label_set.out_of_fold(self.seed_)
        gated = gate.blend(label_set.f0, held_out)
        self.posterior_, self.calibration_ = posterior, label_set.calibration(gated)
        self.label_scores_ = gated[np.arange(len(gated)), label_set.training.labels]
        self.gate_ = gate
        return held_out

    def with_priors(self, priors: Sequence[Prior]) -> Iterator[Self]:
        """For each prior in turn, the model refitted to the same labels."""
        for prior in priors:
            model = copy.copy(self)
            model.prior = prior
            model.__dict__.pop("out_of_fold_proba_", None)
            with small_matrices(len(self.labelled_)):
                model._adopt(*self.refitted(prior))
            yield model

    def refitted(self, prior: Prior, shares: Floats | None = None) -> tuple[Posterior, LabelSet]:
        """`Posterior.refitted`, by this model's solver."""
        return self.posterior_.refitted(prior, shares, self._chain_length, self.seed_)

    def reading(self) -> Reading:
        """What this estimator's settings say of its inputs."""
        return Reading(
            CLASSIFICATION,
            self.classes,
            self.logits,
            # scikit-learn's scorers, which only this form can serve, take the classes to be sorted.
            sort_classes=self.f0 is not None,
            source=self.f0,
            categorical=self.categorical,
            missing=self.missing,
        )

    def predict_proba(self, X: Any, f0: Any = None) -> Floats:
        """(rows, classes) probabilities: f0 itself while the gate is shut; NaN without f0."""
        return self.predict_rows(self.read_rows(X=X, f0=f0))

    def predict_rows(self, rows: Sample | NewRows) -> Floats:
        """`predict_proba`, for rows that have been read already."""
        if not self.gate_.is_open:
            return rows.f0.copy()
        return self.gate_.blend(rows.f0, self.posterior_.mean(rows))

    def predict(self, X: Any, f0: Any = None) -> np.ndarray:
        """The likeliest class of each row; None where f0 is missing."""
        return likeliest(self.predict_proba(X, f0), self.classes_)

    def predict_set(
        self, X: Any, f0: Any = None, level: float = 0.9, *, by_class: bool = False
    ) -> Bools:
        """(rows, classes) sets that hold the true class in a share ``level`` of new rows.

        With ``by_class`` they do so among the rows of each class. With too few random labels to
        vouch for that level, every class is in; with ``by_class``, each class that has too few.
        """
        return sets_at(self.predict_proba(X, f0), self.set_cuts(level, by_class))

    def set_cuts(self, level: float, by_class: bool) -> Floats:
        """(classes,) the probability that each class needs, to be in a set."""
        check_share(level, "level")
        if not by_class:
            return np.full(len(self.classes_), self.calibration_.cut(level))
        kept, scores = self.labelled_, self.label_scores_
        if scores is None:  # a model saved before format 4
            gated = self.gate_.blend(kept.f0, self.label_set().out_of_fold(self.seed_))
            scores = gated[np.arange(len(kept)), kept.labels]
        random = kept.random
        labels, units = kept.labels[random], kept.units[random]
        return class_cuts(scores[random], labels, units, len(self.classes_), level)

    def sample(self, X: Any, f0: Any = None, draws: int = 1000, random_state: Seed = 0) -> Floats:
        """(draws, rows, classes) joint draws of the probabilities, at a cost linear in the rows.

        With one seed and number of draws, a row gets the same ones in any batch. They mix f0 and
        the correction as `predict_proba` does, or by the gate's probability while it is shut.
        """
        rows, seed = self.read_rows(X=X, f0=f0), seed_for_draws(draws, random_state)
        is_corrected = self.gate_.draw_models(draws, np.random.default_rng([seed, 2]))
        found = np.repeat(rows.f0[None], draws, axis=0)
        if not len(corrected := np.flatnonzero(is_corrected)):
            return found
        with small_matrices(len(self.labelled_)):
            for some, drawn in self.posterior_.draws(len(corrected), seed)(rows):
                found[corrected[:, None], some] = drawn
        return found

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """Accuracy on the labelled rows. A row without f0 counts as wrong."""
        rows = self.read_rows(X=X, f0=f0, y=y, sample_weight=sample_weight)
        return accuracy(self.predict_rows(rows), rows)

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
        given = loaded_together({"X": X, "y": y, "f0": f0, "folds": folds})
        numbers = row_values(given.pop("folds"), as_frame(*given.values()), "folds").to_numpy()
        if numbers.dtype.kind not in "iu" or numbers.max() < 0:
            raise InputError("folds must give each row a whole number from 0, or -1 for no fold.")
        structure = {"groups": groups, "time": time, "chosen": chosen}
        sample = read_sample(reading=self.reading(), **given, **structure)
        return self.cross_fit_sample(sample, numbers, np.float64)

    @small_matrices()
    def cross_fit_sample(self, sample: Sample, folds: Ints, dtype: type = np.float32) -> Floats:
        """`cross_fit`, for inputs that have been read already, to the precision of ``dtype``."""
        model = self.__sklearn_clone__()
        space, label_set, _, entries = model._prepare(sample)
        label_folds, everyone = folds[sample.usable], np.arange(len(label_set.f0))
        fits = []
        for fold in range(folds.max() + 1):
            terms = label_set.training.fit(np.delete(everyone, entries[label_folds == fold]))
            fits.append(solved(label_set, terms, model._chain_length, model.seed_)[0])
        return space.forecasts(fits, sample, dtype)

    def label_set(self, prior: Prior | None = None) -> LabelSet:
        """The labelled rows, less the pool, for diagnostics that refit them under any prior."""
        check_is_fitted(self)
        return self.posterior_.label_set(prior)

    @property
    def _chain_length(self) -> int | None:
        return self.draws if self.inference == "nuts" else None

    @property
    def labelled_(self) -> Sample:
        return self.posterior_.labelled

    @property
    def shares_(self) -> Floats | None:
        return self.posterior_.shares

    @property
    def chains_(self) -> nuts.Chains | None:
        return self.posterior_.chains

    @property
    def convergence_(self) -> nuts.Convergence | None:
        return self.chains_.convergence if self.chains_ else None

    @property
    def _prior(self) -> Prior:
        return checked_prior(self.prior)

    @property
    def encoder_(self) -> FeatureEncoder:
        """``encoder_.roles`` says how each column was read."""
        return self.labelled_.encoder

    @property
    def class_encoder_(self) -> ClassEncoder:
        return cast(ClassEncoder, self.labelled_.class_encoder)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "gate_")

    def read_rows(self, **arguments: Any) -> NewRows:
        """``X``, ``f0`` and any labels, read as they were in the fit."""
        return self._call(**arguments).read(self.f0, self.encoder_, self.class_encoder_)

    def _prepare(
        self, sample: Sample, basis: Basis | None = None
    ) -> tuple[Space, LabelSet, Ints | None, Ints]:
        """All that comes before a fit, with the basis rows and each usable label's entry."""
        self._check_choices(_CHOICES)
        check_basis_size(self.basis_size, limits.LARGEST_EXACT_FIT)
        nuts.check_draws(self.draws)
        if not (count := int(sample.usable.sum())):
            raise InputError("f0 is missing for every labelled row. Label some rows that have it.")
        limits.check_labels(count, len(sample.classes), self.basis_size, self.inference)
        self.classes_ = sample.classes
        self.seed_ = int(np.random.default_rng(self.random_state).integers(2**31))
        some = self._some_of(sample.has_f0)
        levels = [len(column.levels) for column in sample.schema.with_role(CATEGORY)]
        with small_matrices():
            basis = basis or Basis.fit(
                sample.features[some],
                sample.f0[some],
                levels,
                sample.encoder.is_embedding,
                FIXED_SEED,
            )
        rows, entries = sample.distinct(sample.usable)
        labelled, basis_rows = self._with_basis(sample[rows])
        # A basis expansion shares the cores out itself.
        with small_matrices() if basis_rows is None else nullcontext():
            label_set, coordinates = LabelSet.of(labelled, basis, basis_rows, self._prior)
            space = Space(basis, coordinates, self._prior)
            label_set = self._as_sampled(label_set, sample, space)
        self.sampling_ = "random" if label_set.shares is None else "by_class"
        return space, label_set, basis_rows, entries

    def _with_basis(self, labelled: Sample) -> tuple[Sample, Ints | None]:
        """The labels, in single precision for a basis expansion, and its basis rows."""
        size = limits.basis_size(len(labelled), self.basis_size, labelled.encoder.is_embedding)
        if size is None:
            return labelled, None
        features = replace(labelled.features, numeric=labelled.features.numeric.astype(np.float32))
        rng = np.random.default_rng([FIXED_SEED, 1])
        return replace(labelled, features=features), nystrom.basis_rows(features.codes, size, rng)

    def _as_sampled(self, label_set: LabelSet, sample: Sample, space: Space) -> LabelSet:
        """Allow for sampling by class, with the best class shares to be had."""
        stated = None if self.class_prior is None else class_shares(self.class_prior, self.classes_)
        counts, in_pool = label_set.class_counts, sample.has_f0 & ~sample.labelled
        declared = self.sampling == "by_class" or stated is not None
        detected = self.sampling == "auto" and looks_sampled_by_class(counts)
        if not (counts.any() and (declared or detected)):
            return label_set
        if in_pool.sum() < counts.sum():
            return label_set.by_class(stated, None)
        return label_set.by_class(stated, space.locate(sample, self._some_of(in_pool))[0])

    def _some_of(self, eligible: Bools) -> Ints:
        rows = np.random.default_rng(FIXED_SEED).permutation(np.flatnonzero(eligible))
        return np.sort(rows[:POOL_SAMPLE])


def likeliest(probabilities: Floats, classes: np.ndarray) -> np.ndarray:
    """Each row's likeliest class; None where it has no probabilities."""
    found, missing = classes[probabilities.argmax(axis=1)], np.isnan(probabilities[:, 0])
    return np.where(missing, np.array(None), found) if missing.any() else found


def accuracy(probabilities: Floats, rows: NewRows) -> float:
    right = (probabilities.argmax(axis=1) == rows.labels) & ~np.isnan(probabilities[:, 0])
    return float(np.average(right, weights=rows.weights))


def gate_alone(model: ResidualClassifier, sample: Sample) -> Gate:
    """The gate that ``model.fit`` would give, without the cost of fitting what predicts."""
    label_set = model._prepare(sample)[1]
    with small_matrices(len(label_set.f0)):
        return label_set.gate(model.threshold, model._prior.odds)
