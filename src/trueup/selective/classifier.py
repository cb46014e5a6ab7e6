"""`SelectiveClassifier`: the corrected model, and an audit of which predictions to accept."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools, Floats
from trueup.inputs.missing import Missing
from trueup.inputs.rows import check_share
from trueup.inputs.sample import Sample
from trueup.residual.base import BlackBoxEstimator
from trueup.residual.classification.limits import most_labels
from trueup.residual.classification.sampling import looks_sampled_by_class
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.prior import Prior
from trueup.selective import audit as tests
from trueup.selective.guarantee import AuditRecord, Guarantee, Predictions
from trueup.selective.holdout import Holdout, audit_shift, hold_out
from trueup.storage import storable

_POOL_SAMPLE = 10_000


@storable("selective_classifier")
class SelectiveClassifier(ClassifierMixin, BlackBoxEstimator):
    """The corrected model, accepting only rows whose error rate an audit has bounded.

    Parameters
    ----------
    max_error, confidence
        With probability ``confidence`` over the audit, at most ``max_error`` of the accepted
        rows are wrong.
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
        The model whose predictions are returned. If nothing is accepted it has seen all labels.
    trained_ : (rows,) bool
        The rows whose labels it has seen.
    """

    def __init__(
        self,
        max_error: float = 0.1,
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
        self.classifier_._remember_columns(
            [c.name for c in self.classifier_.encoder_.schema.columns]
        )
        return self

    def _fit(self, sample: Sample) -> None:
        check_share(self.max_error, "max_error")
        check_share(self.confidence, "confidence")
        rng = np.random.default_rng(self.random_state)
        needed = tests.labels_needed(self.max_error, self._final_level(sample))
        holdout = hold_out(sample, needed, rng)
        is_skipped, is_labelled = sample.skipped[holdout.rows], sample.labelled[holdout.rows]
        guarantee = Guarantee(
            self.max_error,
            self.confidence,
            needed,
            audit_labels=int(is_labelled.sum()),
            skipped=int(is_skipped.sum()),
            pending=int((~is_labelled & ~is_skipped).sum()),
        )
        model, withheld = None, holdout.withheld
        if reason := self._obstacle(sample, guarantee):
            guarantee = replace(guarantee, reason=reason)
            nobody = Predictions(np.empty((0, len(sample.classes))), np.empty(0, dtype=int))
            self.record_ = AuditRecord(nobody, nobody, np.empty(0), np.empty(0))
        else:
            model = self._corrector().fit_sample(sample.withholding(withheld))
            self.record_, guarantee = self._audit(sample, model, holdout, guarantee, rng)
        if not guarantee.holds and (blank := guarantee.pending + guarantee.skipped):
            reason = f"{guarantee.reason}. Fill in the audit's {blank:,} blank rows"
            guarantee = replace(guarantee, reason=reason)
        # With nothing accepted there is no promise to keep, so every label may train.
        limit = most_labels(len(sample.classes), self.basis_size, self.inference)
        if model is None or (not guarantee.holds and sample.labelled.sum() <= limit):
            withheld = np.zeros_like(withheld)
            model = self._corrector().fit_sample(sample.withholding(withheld))
        self.classifier_, self.classes_ = model, model.classes_
        self.trained_ = sample.labelled & sample.has_f0 & ~withheld
        self.guarantee_ = guarantee

    def decide(self, X: Any, f0: Any = None) -> tuple[Floats, Bools]:
        """`predict_proba` and `accept` in one pass."""
        probabilities = self.predict_proba(X, f0)
        return probabilities, self.accepts(probabilities)

    def accepts(self, probabilities: Floats) -> Bools:
        """`accept`, for rows whose `predict_proba` is at hand."""
        return tests.confidence_scores(probabilities) >= self.guarantee_.cut

    def accept(self, X: Any, f0: Any = None) -> Bools:
        """Whether the guarantee covers each row's prediction; never for a row without f0."""
        return self.decide(X, f0)[1]

    def predict(self, X: Any, f0: Any = None) -> np.ndarray:
        """The likeliest class of every row, accepted or not; None where f0 is missing."""
        return self._fitted().predict(X, f0)

    def predict_proba(self, X: Any, f0: Any = None) -> Floats:
        """(rows, classes) probabilities; NaN where f0 is missing."""
        return self._fitted().predict_proba(X, f0)

    def score(self, X: Any, y: Any, sample_weight: Any = None, f0: Any = None) -> float:
        """Accuracy on all labelled rows, accepted or not."""
        return self._fitted().score(X, y, sample_weight, f0)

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
        del settings["max_error"], settings["confidence"]
        return ResidualClassifier(**settings)

    def _fitted(self) -> ResidualClassifier:
        check_is_fitted(self, "guarantee_")
        return self.classifier_

    def _final_level(self, sample: Sample) -> float:
        return (1 - self.confidence) * (1 if sample.audit is None else tests.FINAL_SHARE)

    def _obstacle(self, sample: Sample, guarantee: Guarantee) -> str:
        """Why no audit could pass, or nothing."""
        sampled = sample.labels[sample.labelled & ~sample.chosen]
        counts = np.bincount(sampled, minlength=len(sample.classes))
        implied = self.class_prior is not None or looks_sampled_by_class(counts)
        by_class = implied if self.sampling == "auto" else self.sampling == "by_class"
        if by_class and sample.audit is None:
            return (
                "the labels were sampled by class, and an audit needs at least "
                f"{guarantee.labels_needed} rows drawn at random"
            )
        if guarantee.audit_labels < guarantee.labels_needed:
            return (
                f"an error of at most {100 * self.max_error:g}% with {100 * self.confidence:g}% "
                f"confidence needs at least {guarantee.labels_needed:,} independent random labels "
                f"for the audit, besides those that train; {guarantee.audit_labels:,} can be spared"
            )
        return ""

    def _audit(
        self,
        sample: Sample,
        model: ResidualClassifier,
        holdout: Holdout,
        guarantee: Guarantee,
        rng: np.random.Generator,
    ) -> tuple[AuditRecord, Guarantee]:
        answered = sample.labelled | sample.skipped
        reached = holdout.rows[answered[holdout.rows]]
        outside = np.setdiff1d(np.flatnonzero(~answered), holdout.rows)
        # Pending rows stay out of the plan, which is then the same at every reading of a sheet.
        rows = np.append(reached, rng.permutation(outside)[:_POOL_SAMPLE])
        probabilities = model.predict_rows(examined := sample[rows])
        scores = tests.confidence_scores(probabilities)

        trained = sample.labelled & ~holdout.withheld
        gated = model.gate_.blend(sample.f0[trained], model.out_of_fold_proba_)
        practice = Predictions(gated, sample.labels[trained]).where_f0_spoke()
        pool = scores[len(reached) :]
        reference = np.append(pool[~np.isnan(pool)], practice.scores)
        size = int(sample.has_f0[holdout.rows].sum())
        allowed = tests.allowed_errors(size, self.max_error, self._final_level(sample))
        cuts = tests.plan_cuts(reference, practice.scores, practice.wrong, allowed, rng)

        # Only now are the audit's labels looked at.
        audited = Predictions(
            probabilities[: len(reached)], sample.labels[reached]
        ).where_f0_spoke()
        above, errors = tests.count_above(audited.scores, audited.wrong, cuts)
        if sample.audit is None:
            passes = errors <= allowed[above]
        else:
            pending, level = size - len(audited.labels), 1 - self.confidence
            passes = tests.passing(above, errors, pending, size, self.max_error, level)
        grid = tests.percentile_cuts(reference)[0]
        record = AuditRecord(practice, audited, grid, (scores >= grid[:, None]).mean(axis=1))

        last = int(tests.leading_passes(passes)) - 1
        if sample.audit is None and (shift := audit_shift(examined, probabilities)).failed:
            reason = f"{shift.headline()}. An audit needs rows drawn at random from the pool"
            return record, replace(guarantee, reason=reason)
        if last < 0:
            reason = self._shortfall(sample, guarantee, int(above[0]), int(errors[0]))
            return record, replace(guarantee, reason=reason)
        return record, replace(
            guarantee,
            cut=float(cuts[last]),
            accepted_share=float((scores >= cuts[last]).mean()),
            audit_accepted=int(above[last]),
            audit_errors=int(errors[last]),
        )

    def _shortfall(self, sample: Sample, guarantee: Guarantee, rows: int, errors: int) -> str:
        found = (
            f"{errors:,} of the {rows:,} most confident audit rows are "
            f"{'wrong or skipped' if guarantee.skipped else 'wrong'}, which does not show an error "
            f"of at most {100 * self.max_error:g}% with {100 * self.confidence:g}% confidence"
        )
        if guarantee.pending or guarantee.skipped or errors >= 0.9 * self.max_error * rows:
            return found
        sizes = np.unique(np.geomspace(rows + 1, 1e7, 1000).astype(int))
        ceilings = tests.error_ceiling(sizes * errors / rows, sizes, self._final_level(sample))
        growth = sizes[np.argmax(ceilings <= self.max_error)] / rows
        labels = int(np.ceil(growth * (guarantee.audit_labels + guarantee.skipped)))
        return f"{found}. At that rate a fresh audit needs about {labels:,} labels"
