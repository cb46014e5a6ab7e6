"""The audit: hold labels out, plan the tests without them, and run those tests."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.inputs.sample import Sample
from trueup.selective import audit as tests
from trueup.selective.guarantee import AuditRecord, Guarantee, Predictions, Verdict
from trueup.selective.holdout import audit_shift, hold_out
from trueup.selective.planning import Plan, make_plan
from trueup.selective.promise import Promise

_POOL_SAMPLE = 10_000

# A model's probabilities for any rows, with those rows' labels.
type Judge = Callable[[Sample], Predictions]
# From the training labels: a model, how it judges, and its out-of-fold predictions of them.
type Trainer[M] = Callable[[Sample], tuple[M, Judge, Predictions]]


@dataclass(frozen=True)
class Audited[M]:
    """An audit's result. The `model` did not see the `withheld` labels; None if none was tried."""

    guarantee: Guarantee
    record: AuditRecord
    model: M | None
    withheld: Bools


def run_audit[M](
    sample: Sample, promise: Promise, train: Trainer[M], seed: int | None, is_by_class: bool = False
) -> Audited[M]:
    rng, loosest = np.random.default_rng(seed), float(np.nanmax(promise.max_error))
    # An audit that may be read early keeps part of its level for that.
    level = promise.level * (1 if sample.audit is None else tests.FINAL_SHARE)
    holdout = hold_out(sample, needed := tests.labels_needed(loosest, level), rng)
    is_skipped, is_labelled = sample.skipped[holdout.rows], sample.labelled[holdout.rows]
    guarantee = Guarantee(
        loosest,
        promise.confidence,
        needed,
        audit_labels=int(is_labelled.sum()),
        skipped=int(is_skipped.sum()),
        pending=int((~is_labelled & ~is_skipped).sum()),
    )
    if reason := _obstacle(guarantee, is_by_class and sample.audit is None):
        nobody = Predictions(np.empty((0, len(promise.classes))), np.empty(0, dtype=int))
        record = AuditRecord(nobody, nobody, np.empty(0), np.empty(0))
        return Audited(_failed(guarantee, reason), record, None, holdout.withheld)

    model, judge, practice = train(sample.withholding(holdout.withheld))
    reached = holdout.rows[sample.drawn[holdout.rows]]
    outside = np.setdiff1d(np.flatnonzero(~sample.drawn), holdout.rows)
    # Pending rows stay out of the plan, which is then the same at every reading of a sheet.
    examined = sample[np.append(reached, rng.permutation(outside)[:_POOL_SAMPLE])]
    found, size = judge(examined), int(sample.has_f0[holdout.rows].sum())
    reference = found[len(reached) :].where_f0_spoke().beside(practice)
    plan = make_plan(promise, reference, practice, size, level, rng)

    # Only now are the audit's labels looked at.
    audited = found[: len(reached)].where_f0_spoke()
    pending = None if sample.audit is None else size - len(audited.labels)
    cuts, reasons = _Tests(promise, plan, audited, size, pending, guarantee).run()
    is_by_verdict = not promise.is_pooled and np.isfinite(np.maximum(cuts, 0)).any()
    record = AuditRecord.of(
        practice, audited, reference, found, cuts if is_by_verdict else plan.floors
    )
    if sample.audit is None:
        shift = audit_shift(examined, found.probabilities, promise.classes)
        if shift.failed:
            reason = f"{shift.headline()}. An audit needs rows drawn at random from the pool"
            return Audited(_failed(guarantee, reason), record, model, holdout.withheld)
    if (cuts == np.inf).all():
        reason = ". ".join(dict.fromkeys(each for each in reasons if each and each != _TOO_WRONG))
        return Audited(_failed(guarantee, reason), record, model, holdout.withheld)
    verdicts = _verdicts(promise, cuts, reasons, audited, found)
    guarantee = replace(
        guarantee,
        cut=float(cuts.min()),
        accepted_share=float(found.accepted(cuts).mean()),
        audit_accepted=sum(each.audit_accepted for each in verdicts),
        audit_errors=sum(each.audit_errors for each in verdicts),
        verdicts=verdicts,
    )
    return Audited(guarantee, record, model, holdout.withheld)


def _obstacle(guarantee: Guarantee, is_by_class: bool) -> str:
    """Why no audit could pass, or nothing."""
    if is_by_class:
        return (
            "the labels were sampled by class, and an audit needs at least "
            f"{guarantee.labels_needed} rows drawn at random"
        )
    if guarantee.audit_labels < guarantee.labels_needed:
        return (
            f"an error of at most {100 * guarantee.max_error:g}% with "
            f"{100 * guarantee.confidence:g}% confidence needs at least "
            f"{guarantee.labels_needed:,} independent random labels for the audit, besides those "
            f"that train; {guarantee.audit_labels:,} can be spared"
        )
    return ""


def _failed(guarantee: Guarantee, reason: str) -> Guarantee:
    if blank := guarantee.pending + guarantee.skipped:
        reason = f"{reason}. Fill in the audit's {blank:,} blank rows"
    return replace(guarantee, reason=reason)


@dataclass(frozen=True)
class _Tests:
    """The plan's tests on an audit of `size` rows; `pending` is None if it is read only once."""

    promise: Promise
    plan: Plan
    audited: Predictions
    size: int
    pending: int | None
    counts: Guarantee

    def run(self) -> tuple[Floats, list[str]]:
        """Each verdict's cut, infinite if it is not accepted, and the reason for that."""
        floors = self.plan.floors
        found = np.full(len(floors), np.inf)
        reasons = np.where(np.isnan(self.promise.max_error), "", _TOO_WRONG).astype(object)
        for (verdicts, bound), cuts in zip(self.promise.families, self.plan.cuts, strict=True):
            if len(cuts):
                cut, reason = self._sequence(verdicts, bound, cuts)
                found[verdicts] = np.maximum(cut, floors[verdicts])
                reasons[verdicts & (floors < np.inf)] = reason
            else:
                reasons[verdicts & (floors < np.inf)] = "no row has that verdict"
        return found, list(reasons)

    def _sequence(self, verdicts: Bools, bound: float, cuts: Floats) -> tuple[float, str]:
        """The last cut before a test fails. A cut's tests share their level: all must pass."""
        audited, floors = self.audited, self.plan.floors
        scores = audited.scores_from(np.where(verdicts, floors, np.inf))
        rows, errors = tests.count_above(scores, audited.wrong, cuts)
        passes = [self._passing(rows, errors, bound)]
        reasons = [self._shortfall(verdicts, int(rows[0]), int(errors[0]), bound)]
        for each, most in self.promise.misses(verdicts):
            labels, missed = audited.missed(each, floors, cuts)
            passes.append(self._passing(labels, missed, most))
            reasons.append(
                f"{missed[0]:,} of the audit's {labels[0]:,} rows of {self.promise.classes[each]} "
                f"would be accepted as something else, which does not show a recall of "
                f"{100 * (1 - most):g}%; that takes at least "
                f"{tests.labels_needed(most, self.promise.level):,} such rows"
            )
        if self.promise.is_pooled:
            passes.append(
                ~tests.has_stray_verdict(scores, audited.verdicts, audited.wrong, cuts, bound)
            )
            reasons.append("the audit found one verdict's most confident rows far too often wrong")
        passed = int(tests.leading_passes(np.all(passes, axis=0)))
        if passed:
            return float(cuts[passed - 1]), ""
        return np.inf, reasons[int(np.argmin([each[0] for each in passes]))]

    def _passing(self, rows: Ints, errors: Ints, bound: float) -> Bools:
        level = self.promise.level
        if self.pending is None:
            return errors <= tests.allowed_errors(self.size, bound, level)[rows]
        return tests.passing(rows, errors, self.pending, self.size, bound, level)

    def _shortfall(self, verdicts: Bools, rows: int, errors: int, bound: float) -> str:
        counts, promise = self.counts, self.promise
        kind = (
            "" if promise.is_pooled else f" with the verdict {promise.classes[verdicts.argmax()]}"
        )
        found = (
            f"{errors:,} of the {rows:,} most confident audit rows{kind} are "
            f"{'wrong or skipped' if counts.skipped else 'wrong'}, which does not show an error "
            f"of at most {100 * bound:g}% with {100 * counts.confidence:g}% confidence"
        )
        if counts.pending or counts.skipped or errors >= 0.9 * bound * rows:
            return found
        level = promise.level * (1 if self.pending is None else tests.FINAL_SHARE)
        sizes = np.unique(np.geomspace(rows + 1, 1e7, 1000).astype(int))
        ceilings = tests.error_ceiling(sizes * errors / rows, sizes, level)
        labels = int(np.ceil(sizes[np.argmax(ceilings <= bound)] / rows * counts.audit_labels))
        return f"{found}. At that rate a fresh audit needs about {labels:,} labels"


_TOO_WRONG = "the training labels suggest that even its most confident rows are too often wrong"


def _verdicts(
    promise: Promise, cuts: Floats, reasons: list[str], audited: Predictions, pool: Predictions
) -> tuple[Verdict, ...]:
    def counted(classes: Ints, among: Bools) -> list[int]:
        return np.bincount(classes[among], minlength=len(cuts)).tolist()

    def stated(bounds: Floats) -> list[float | None]:
        return [None if np.isnan(bound) else bound for bound in bounds.tolist()]

    accepted, known = audited.accepted(cuts), audited.labels >= 0
    columns = (
        promise.classes,
        cuts.tolist(),
        stated(promise.max_error * (np.nan if promise.is_pooled else 1)),
        stated(promise.min_recall),
        np.divide(counted(pool.verdicts, pool.accepted(cuts)), len(pool.labels)).tolist(),
        counted(audited.verdicts, accepted),
        counted(audited.verdicts, accepted & audited.wrong),
        counted(audited.labels, known),
        counted(audited.labels, known & accepted & audited.wrong),
        reasons,
    )
    return tuple(Verdict(*values) for values in zip(*columns, strict=True))
