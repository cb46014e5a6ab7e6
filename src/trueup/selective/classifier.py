"""`SelectiveClassifier`: the corrected model, and an audit of which predictions to accept."""

from collections.abc import Collection, Hashable
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats
from trueup.inputs.classes import ClassEncoder
from trueup.inputs.missing import Missing
from trueup.inputs.new_rows import NewRows
from trueup.inputs.sample import Sample
from trueup.residual.base import BlackBoxEstimator, Seed
from trueup.residual.classification.limits import most_labels
from trueup.residual.classification.posterior import means
from trueup.residual.classification.sampling import looks_sampled_by_class
from trueup.residual.classification.sets import sets_at
from trueup.residual.classifier import ResidualClassifier, accuracy, likeliest
from trueup.residual.prior import Prior
from trueup.selective.anchors import Anchors
from trueup.selective.auditing import Judge, run_audit
from trueup.selective.guarantee import Predictions
from trueup.selective.promise import ByClass, Promise
from trueup.storage import storable


@storable("selective_classifier")
class SelectiveClassifier(ClassifierMixin, BlackBoxEstimator):
    """The corrected model, accepting only rows whose error rate an audit has bounded.

    Parameters
    ----------
    max_error, confidence
        With probability ``confidence`` over the audit, at most ``max_error`` of the accepted
        rows are wrong. A dict gives each verdict its own bound; others are never accepted.
    min_recall
        A share, or a dict of them by class: at least so much of a class is not accepted as
        another. All the bounds hold together.
    f0, classes, threshold, sampling, class_prior, logits, categorical, basis_size, inference, draws
        As for `ResidualClassifier`.
    prior, missing
        As for `ResidualClassifier`.
    random_state
        Seeds the split into training and audit, and the corrected model.

    Attributes
    ----------
    guarantee_ : Guarantee
    classifier_ : ResidualClassifier
        Fitted to all labels, unless they are beyond its limit.
    audited_ : ResidualClassifier or None
        Fitted without the audit's labels. It picks the accepted rows and gives their verdicts.
        None if nothing is accepted, or if `classifier_` is that model.
    trained_ : (rows,) bool
        The rows whose labels `classifier_` has seen.
    audit_ : (rows,) bool
        The rows whose labels `audited_` has not seen.
    anchors_ : Anchors or None
        Set by ``trueup.run(certify=True)``, so that `trueup.predict` certifies new rows.
    """

    def __init__(
        self,
        max_error: float | ByClass = 0.1,
        confidence: float = 0.9,
        f0: Any = None,
        classes: Any = None,
        threshold: float | None = 0.75,
        sampling: str = "auto",
        class_prior: Any = None,
        logits: bool = False,
        categorical: Collection[Hashable] = (),
        random_state: int | None = 0,
        *,
        prior: Prior | None = None,
        basis_size: int | None = None,
        inference: str = "auto",
        draws: int = 500,
        missing: Missing = None,
        min_recall: float | ByClass | None = None,
    ) -> None:
        self.max_error = max_error
        self.confidence = confidence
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
        self.min_recall = min_recall

    def fit(
        self,
        X: Any,
        y: Any,
        f0: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        chosen: Any = None,
        skipped: Any = None,
        audit: Any = None,
    ) -> Self:
        """Train on some of the labels and audit on the others.

        Parameters
        ----------
        X, y, f0, groups, time
            As for `ResidualClassifier.fit`.
        chosen : (rows,) or a column name
            Labels that were not drawn at random. They only train.
        skipped : (rows,) or a column name
            Rows drawn at random but left without a label. They count as errors.
        audit : (rows,) or a column name
            The rows of a simple random sample that was drawn to be the audit, as on a labelling
            sheet, including those not yet reached. By default half of the labels are held out.
        """
        marks = {"chosen": chosen, "skipped": skipped, "audit": audit}
        reading = self._corrector().reading()
        self._read_and_fit(X, reading, y=y, f0=f0, groups=groups, time=time, **marks)
        for model in filter(None, (self.classifier_, self.audited_)):
            model._remember_columns([column.name for column in model.encoder_.schema.columns])
        return self

    def _fit(self, sample: Sample) -> None:
        encoder = cast(ClassEncoder, sample.class_encoder)
        promise = Promise.of(self.max_error, self.min_recall, self.confidence, encoder)
        found = run_audit(
            sample, promise, self._train, self.random_state, self._is_by_class(sample)
        )
        model, self.trained_ = found.model, sample.usable
        self.audited_ = model if found.guarantee.holds else None
        if model is None:
            model = self._corrector().fit_sample(sample)
        elif sample.usable.sum() > most_labels(
            len(sample.classes), self.basis_size, self.inference
        ):
            self.trained_, self.audited_ = sample.usable & ~found.withheld, None
        else:
            model = model.with_labels(sample)
        self.classifier_, self.classes_, self.record_ = model, model.classes_, found.record
        self.audit_ = sample.labelled & found.withheld & found.guarantee.holds
        self.anchors_: Anchors | None = None
        self.guarantee_ = found.guarantee

    def decide(self, X: Any, f0: Any = None) -> tuple[Floats, Bools]:
        """`predict_proba` and `accept` in one pass."""
        return self.decide_rows(self._fitted().read_rows(X=X, f0=f0))

    def decide_rows(self, rows: Sample | NewRows) -> tuple[Floats, Bools]:
        """`decide`, for rows that have been read already."""
        if self.audited_ is None:
            found = self.classifier_.predict_rows(rows)
            return found, self.guarantee_.accepts(found)
        models = self.classifier_, self.audited_
        corrected = iter(means([each.posterior_ for each in models if each.gate_.is_open], rows))
        found, audited = (
            each.gate_.blend(rows.f0, next(corrected)) if each.gate_.is_open else rows.f0.copy()
            for each in models
        )
        accepted = self.guarantee_.accepts(audited)
        # The guarantee is of the audited model's verdicts.
        differs = accepted & (found.argmax(axis=1) != audited.argmax(axis=1))
        found[differs] = audited[differs]
        return found, accepted

    def accept(self, X: Any, f0: Any = None) -> Bools:
        """Whether the guarantee covers each row's prediction; never for a row without f0."""
        return self.decide(X, f0)[1]

    def predict(self, X: Any, f0: Any = None) -> np.ndarray:
        """The likeliest class of every row, accepted or not; None where f0 is missing."""
        return likeliest(self.predict_proba(X, f0), self.classes_)

    def predict_proba(self, X: Any, f0: Any = None) -> Floats:
        """(rows, classes) probabilities; NaN where f0 is missing.

        They are `classifier_`'s, except where that would change an accepted verdict.
        """
        return self.decide(X, f0)[0]

    def predict_set(
        self, X: Any, f0: Any = None, level: float = 0.9, *, by_class: bool = False
    ) -> Bools:
        """As `ResidualClassifier.predict_set`."""
        return sets_at(self.predict_proba(X, f0), self.classifier_.set_cuts(level, by_class))

    def sample(self, X: Any, f0: Any = None, draws: int = 1000, random_state: Seed = 0) -> Floats:
        """(draws, rows, classes) joint draws of the probabilities, from `classifier_`."""
        return self._fitted().sample(X, f0, draws, random_state)

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """Accuracy on all labelled rows, accepted or not."""
        rows = self._fitted().read_rows(X=X, f0=f0, y=y, sample_weight=sample_weight)
        return accuracy(self.decide_rows(rows)[0], rows)

    def risk_coverage(self) -> pd.DataFrame:
        """The audit's error rate as more and more rows are kept; empty if there was no audit.

        ``error_ceiling`` is an upper confidence limit for one cut named in advance. Only the cut
        in `guarantee_` is covered by the guarantee.
        """
        self._fitted()
        return self.record_.risk_coverage(self.guarantee_)

    def lipschitz_sweep(self, constants: Any = None) -> pd.DataFrame:
        """How many audit rows are forced, and how many of those are wrong, at each constant.

        The space is that of the model's probabilities, and the anchors are the training rows with
        their out-of-fold margins. The model itself has the constant √2, where the sweep starts.
        Beyond 5,000 training or audit rows, it takes a random 5,000.
        """
        self._fitted()
        constants = 2 ** np.arange(0.5, 8, 0.5) if constants is None else np.atleast_1d(constants)
        return self.record_.lipschitz_sweep(constants)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "guarantee_")

    def _corrector(self) -> ResidualClassifier:
        settings = self.__sklearn_clone__().get_params(deep=False)
        del settings["max_error"], settings["confidence"], settings["min_recall"]
        return ResidualClassifier(**settings)

    def _fitted(self) -> ResidualClassifier:
        check_is_fitted(self, "guarantee_")
        return self.classifier_

    def _is_by_class(self, sample: Sample) -> bool:
        counts = np.bincount(sample.labels[sample.random], minlength=len(sample.classes))
        implied = self.class_prior is not None or looks_sampled_by_class(counts)
        return implied if self.sampling == "auto" else self.sampling == "by_class"

    def _train(self, sample: Sample) -> tuple[ResidualClassifier, Judge, Predictions]:
        model, trained = self._corrector().fit_sample(sample), sample.labelled
        gated = model.gate_.blend(sample.f0[trained], model.out_of_fold_proba_)
        practice = Predictions(gated, sample.labels[trained]).where_f0_spoke()
        return model, partial(_judge, model), practice


def _judge(model: ResidualClassifier, rows: Sample) -> Predictions:
    return Predictions(model.predict_rows(rows), rows.labels)
