"""`RewriteClassifier`: a head trained on the labels and the pool together."""

from collections.abc import Collection, Hashable
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin

from trueup.arrays import Floats, row_chunks
from trueup.errors import InputError
from trueup.inference.shift import mixture_test, summaries
from trueup.inference.solve import pool_can_help
from trueup.inputs.classes import ABSENT, ClassEncoder
from trueup.inputs.features import FeatureRows
from trueup.inputs.missing import Missing
from trueup.inputs.new_rows import NewRows
from trueup.inputs.outcomes import CLASSIFICATION
from trueup.inputs.reading import Reading
from trueup.inputs.sample import Sample
from trueup.residual.base import SavedEstimator
from trueup.residual.gate import MIN_UNITS
from trueup.rewrite.class_prior import ClassPrior, for_classes
from trueup.rewrite.head import initial_weights, logits
from trueup.rewrite.points import coordinates
from trueup.rewrite.training import TrainingSet, train
from trueup.storage import storable

MAX_LABELS = 20_000
_POOL_ROWS = 2048
_FOLDS = 5
_RULES = ("forecasts", "iterative", "equal_covariance", "supervised")


@storable("rewrite_classifier")
class RewriteClassifier(ClassifierMixin, SavedEstimator):
    """A linear or small neural head that minimises the rewritten cross-entropy.

    Parameters
    ----------
    class_prior
        A `ClassPrior`, or shares that are known exactly. None takes the labels to be a random
        sample, so that their own counts give the shares.
    coefficients : {"forecasts", "iterative", "equal_covariance", "supervised"}
        "forecasts" gives each row its own coefficients: its self-trained, cross-fitted class
        probabilities. "iterative" has one for each class, and alternates between fitting the head
        and the coefficients with the least error.
    step
        How far to go from supervised training (0) to the coefficients (1). By default it is 1 for
        "forecasts". Otherwise it is cross-fitted, and stays at 0 unless the pool clearly helps.
    hidden
        Hidden units beside the linear head; 0 for none.
    classes
        All the classes, if some may have no label.
    categorical
        Columns of numbers that are categories.
    random_state
        Seeds the folds, the sample of the pool and the hidden units.
    missing
        As for `ResidualClassifier`.

    Attributes
    ----------
    classes_, coefficients_ : (classes,)
        For "forecasts", the coefficients are their means over the pool.
    step_ : float
    shift_ : ShiftTest or None
        If it failed, the pool was not used.
    """

    def __init__(
        self,
        class_prior: Any = None,
        coefficients: str = "forecasts",
        step: float | None = None,
        hidden: int = 0,
        classes: Any = None,
        categorical: Collection[Hashable] = (),
        random_state: int | None = 0,
        *,
        missing: Missing = None,
    ) -> None:
        self.class_prior = class_prior
        self.coefficients = coefficients
        self.step = step
        self.hidden = hidden
        self.classes = classes
        self.categorical = categorical
        self.random_state = random_state
        self.missing = missing

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, time: Any = None, chosen: Any = None
    ) -> Self:
        """Learn from the labelled rows and the pool (rows whose ``y`` is missing).

        Parameters
        ----------
        X : (rows, covariates)
        y : (rows,)
        groups, time : (rows,) or a column name
            Rows in one group, or close in time, share a fold.
        chosen : (rows,) bool or a column name
            Labels that were not sampled. They enter the supervised risk only.
        """
        named = self.classes if self.classes is not None else _prior_classes(self.class_prior)
        reading = Reading(CLASSIFICATION, named, categorical=self.categorical, missing=self.missing)
        return self._read_and_fit(X, reading, y=y, groups=groups, time=time, chosen=chosen)

    def _fit(self, sample: Sample) -> None:
        self._check_settings()
        if sample.labelled.sum() > MAX_LABELS:
            raise InputError(
                f"There are {sample.labelled.sum():,} labels and the limit is {MAX_LABELS:,}. "
                "The pool adds little to so many: use an ordinary classifier."
            )
        self.classes_, count, self.encoder_ = sample.classes, len(sample.classes), sample.encoder
        rng = np.random.default_rng(self.random_state)
        distinct = sample.distinct(sample.labelled)[0]
        known = sample[distinct]
        classes, random = known.labels, known.random
        pool_rows = rng.permutation(np.flatnonzero(~sample.labelled))[:_POOL_ROWS]
        rows = coordinates(sample.features[np.concatenate([distinct, pool_rows])], self.encoder_)
        self.scale_ = float(np.sqrt(np.mean(rows**2) * rows.shape[1])) if rows.any() else 1.0
        rows /= self.scale_

        if self.class_prior is None:
            counts = np.bincount(classes[random] if random.any() else classes, minlength=count)
            # Half a label each keeps in play the classes that only chosen labels show.
            prior = ClassPrior.dirichlet(np.maximum(counts, 0.5))
        else:
            prior = for_classes(self.class_prior, self._class_encoder())
        training = TrainingSet(
            rows[: len(classes)],
            classes,
            random,
            known.folds(_FOLDS, rng, known.labelled, by_class=True),
            known.partitions()[0],
            rows[len(classes) :],
            prior,
        )
        rule = self.coefficients if self._pool_fits(training) else "supervised"
        start = initial_weights(rows.shape[1], count, self.hidden, rng)
        self.weights_, trial = train(training, start, rule, self.step)
        self.unseen_shares_ = prior.mean * (np.bincount(classes, minlength=count) == 0)
        self.coefficients_, self.step_ = trial.coefficients, trial.step

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes) probabilities, for a population with the class prior's shares."""
        return self._probabilities(self._read(X=X).features)

    def _probabilities(self, features: FeatureRows) -> Floats:
        scores = np.empty((len(features), len(self.classes_)))
        for rows in row_chunks(len(features), 10_000):
            scores[rows] = logits(
                self.weights_, coordinates(features[rows], self.encoder_) / self.scale_
            )
        # Nothing is known of a class with no label, so every row gets its share of the prior.
        unseen = self.unseen_shares_
        return (1 - unseen.sum()) * softmax(scores, axis=1) + unseen

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the labelled rows."""
        rows = self._read(X=X, y=y, sample_weight=sample_weight)
        right = self._probabilities(rows.features).argmax(axis=1) == rows.labels
        return float(np.average(right, weights=rows.weights))

    def _read(self, **arguments: Any) -> NewRows:
        return self._call(f0=None, **arguments).read(None, self.encoder_, self._class_encoder())

    def _class_encoder(self) -> ClassEncoder:
        return ClassEncoder(self.classes_, ABSENT)

    def _pool_fits(self, data: TrainingSet) -> bool:
        """Whether the pool is large enough, and can be a mixture of the labelled classes."""
        self.shift_ = None
        labels = np.concatenate([data.classes[data.random], np.full(len(data.pool), -1)])
        if len(np.unique(data.units[data.random])) < MIN_UNITS:
            return False
        if not (pool_can_help(labels >= 0, np.arange(len(labels))) and np.ptp(data.pool, 0).any()):
            return False
        rows = np.vstack([data.rows[data.random], data.pool])
        features = summaries(rows, range(rows.shape[1]), "the covariates", most=12)
        self.shift_ = mixture_test(features, labels, data.prior.mean, data.prior.covariance)
        return not self.shift_.failed

    def _check_settings(self) -> None:
        self._check_choices({"coefficients": _RULES})
        if self.step is not None and not 0 <= self.step <= 1:
            raise InputError(f"step must lie in [0, 1], or be None, not {self.step!r}.")
        if not isinstance(self.hidden, int | np.integer) or not 0 <= self.hidden <= 1024:
            raise InputError(f"hidden must be a whole number up to 1024, not {self.hidden!r}.")


def _prior_classes(prior: Any) -> Any:
    if prior is None:
        return None
    return (prior if isinstance(prior, ClassPrior) else ClassPrior.known(prior)).classes
