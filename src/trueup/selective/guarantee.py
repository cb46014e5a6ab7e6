"""What an audit found: the guarantee, and the curves that describe it."""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit

from trueup.arrays import Bools, Floats, Ints
from trueup.results import Result
from trueup.selective import audit
from trueup.storage import storable
lazy from trueup.selective.pool_bounds import certify
lazy from trueup.selective.version_space import head_margins

# A sweep's time grows with its anchors times its rows, so each is a sample of at most this many.
_MOST_SWEPT = 5000


@storable("verdict")
@dataclass(frozen=True)
class Verdict:
    """One class in an audit.

    Attributes
    ----------
    cut
        Rows with this verdict are accepted from these log odds; infinite for none.
    max_error, min_recall
        The bounds that were stated for it alone, if any.
    accepted_share
        The share of all rows that are accepted with this verdict.
    audit_accepted, audit_errors
        Such rows in the audit, and those that are wrong or skipped.
    audit_labels, audit_missed
        Audit rows labelled with this class, and those that are accepted as another.
    reason
        Why it is not accepted, though it was asked for.
    """

    name: Hashable
    cut: float
    max_error: float | None
    min_recall: float | None
    accepted_share: float
    audit_accepted: int
    audit_errors: int
    audit_labels: int
    audit_missed: int
    reason: str


@storable("guarantee")
@dataclass(frozen=True, repr=False)
class Guarantee(Result):
    """With probability `confidence`, at most `max_error` of the accepted rows are wrong.

    Attributes
    ----------
    labels_needed
        The smallest audit that could pass, if it found no error.
    reason
        Why nothing is accepted; empty if the guarantee `holds` for some rows.
    cut
        No row is accepted below these log odds of its likeliest class; infinite for none.
    accepted_share
        Of the rows whose labels did not train the model; estimated if the pool is large.
    audit_labels, skipped, pending
        Audit rows that were labelled, that were passed over, and that are still to come.
    audit_accepted, audit_errors
        Labelled or skipped audit rows that are accepted, and those that are wrong or skipped.
    verdicts
        Each class's cut, bounds and counts, if the guarantee holds; see `by_verdict`. With a bound
        for each verdict, `max_error` is the largest.
    """

    max_error: float
    confidence: float
    labels_needed: int
    reason: str = ""
    cut: float = np.inf
    accepted_share: float = 0.0
    audit_labels: int = 0
    skipped: int = 0
    pending: int = 0
    audit_accepted: int = 0
    audit_errors: int = 0
    verdicts: tuple[Verdict, ...] = ()

    @property
    def holds(self) -> bool:
        return not self.reason

    @property
    def min_probability(self) -> float:
        """`cut` as the probability of the likeliest class."""
        return float(expit(self.cut))

    def accepts(self, probabilities: Floats) -> Bools:
        """Which rows it covers, given the audited model's (rows, classes) probabilities."""
        cuts = [each.cut for each in self.verdicts] or [self.cut] * probabilities.shape[1]
        return Predictions(probabilities, np.empty(0, dtype=int)).accepted(np.array(cuts))

    def by_verdict(self) -> pd.DataFrame:
        """One row for each class: the fields of `Verdict`, and the audit's error and recall."""
        table = pd.DataFrame(map(vars, self.verdicts), columns=[f.name for f in fields(Verdict)])
        return table.assign(
            error_rate=table.audit_errors / table.audit_accepted.where(table.audit_accepted > 0),
            recall=1 - table.audit_missed / table.audit_labels.where(table.audit_labels > 0),
        )

    def bounds_in_words(self) -> str:
        """What holds of the accepted rows, all at once."""
        parts = [
            f"at most {100 * each.max_error:g}% of those accepted as {each.name} are wrong"
            for each in self.verdicts
            if each.max_error is not None and not each.reason
        ]
        parts = parts or [f"at most {100 * self.max_error:g}% of them are wrong"]
        parts += [
            f"at least {100 * each.min_recall:g}% of the true {each.name} rows are not accepted "
            "as anything else"
            for each in self.verdicts
            if each.min_recall is not None
        ]
        return ", and ".join(parts)

    def headline(self) -> str:
        if not self.holds:
            return f"nothing is accepted: {self.reason}"
        return (
            f"{self.accepted_share:.1%} of rows are accepted; with {100 * self.confidence:g}% "
            f"confidence {self.bounds_in_words()} (the audit found "
            f"{self.audit_errors:,} {'wrong or skipped' if self.skipped else 'wrong'} among "
            f"{self.audit_accepted:,} such rows)"
        )


@storable("audit_predictions")
@dataclass(frozen=True)
class Predictions:
    """Probabilities (rows, classes) that did not see these labels (rows,); -1 is a skipped row."""

    probabilities: Floats
    labels: Ints

    def __getitem__(self, rows: Ints | Bools | slice) -> Predictions:
        return Predictions(self.probabilities[rows], self.labels[rows])

    @cached_property
    def scores(self) -> Floats:
        return audit.confidence_scores(self.probabilities)

    @cached_property
    def verdicts(self) -> Ints:
        return self.probabilities.argmax(axis=1)

    @property
    def wrong(self) -> Bools:
        return self.verdicts != self.labels

    def accepted(self, cuts: Floats) -> Bools:
        """Whether each row reaches the cut of its verdict, among (classes,) ``cuts``."""
        return self.scores >= cuts[self.verdicts]

    def scores_from(self, floors: Floats) -> Floats:
        """The scores, with NaN for those below their verdict's floor."""
        return np.where(self.accepted(floors), self.scores, np.nan)

    def missed(self, label: int, floors: Floats, cuts: Floats) -> tuple[Ints, Ints]:
        """At each cut, the rows of one class and how many of them get another verdict.

        A skipped row counts as one of that class wherever that makes it a miss.
        """
        others = np.where(self.verdicts == label, np.nan, self.scores_from(floors))
        is_own, is_skipped = self.labels == label, self.labels < 0
        among = is_own | is_skipped
        missed, skipped = audit.count_above(others[among], is_skipped[among], cuts)
        return is_own.sum() + skipped, missed

    def beside(self, other: Predictions) -> Predictions:
        probabilities = np.vstack([self.probabilities, other.probabilities])
        return Predictions(probabilities, np.append(self.labels, other.labels))

    def sample(self, most: int) -> Predictions:
        return self[np.sort(np.random.default_rng(0).permutation(len(self.labels))[:most])]

    def where_f0_spoke(self) -> Predictions:
        return self[~np.isnan(self.probabilities[:, 0])]


@storable("audit_record")
@dataclass(frozen=True)
class AuditRecord:
    """The audited model on its training rows (out of fold), on the audit and on the pool.

    Attributes
    ----------
    cuts, shares : (cuts,)
        Falling cuts of the score, and the share of the pool that each keeps.
    floors : (classes,), optional
        Rows below their verdict's floor come in only at the last cut.
    """

    practice: Predictions
    audited: Predictions
    cuts: Floats
    shares: Floats
    floors: Floats | None = None

    @classmethod
    def of(
        cls,
        practice: Predictions,
        audited: Predictions,
        reference: Predictions,
        pool: Predictions,
        floors: Floats,
    ) -> Self:
        """The cuts are percentiles of the ``reference`` rows."""
        if not reference.accepted(floors).any():
            floors = np.full_like(floors, -np.inf)
        cuts = audit.percentile_cuts(reference.scores_from(floors))[0]
        shares = (pool.scores_from(floors) >= cuts[:, None]).mean(axis=1)
        if (floors == -np.inf).all():
            return cls(practice, audited, cuts, shares)
        cuts, shares = np.append(cuts, -np.inf), np.append(shares, np.mean(pool.scores > -np.inf))
        return cls(practice, audited, cuts, shares, floors)

    def risk_coverage(self, guarantee: Guarantee) -> pd.DataFrame:
        audited, accepted = self.audited, self.cuts >= guarantee.cut
        scores = audited.scores if self.floors is None else audited.scores_from(self.floors)
        rows, errors = audit.count_above(scores, audited.wrong, self.cuts)
        if self.floors is not None:
            rows[-1], errors[-1] = len(scores), audited.wrong.sum()
            accepted = (self.shares <= guarantee.accepted_share) & guarantee.holds
        return pd.DataFrame(
            {
                "min_probability": expit(self.cuts),
                "share": self.shares,
                "audit_rows": rows,
                "errors": errors,
                "error_rate": errors / np.where(rows > 0, rows, np.nan),
                "error_ceiling": audit.error_ceiling(errors, rows, 1 - guarantee.confidence),
                "accepted": accepted,
            }
        )

    def lipschitz_sweep(self, constants: Floats) -> pd.DataFrame:
        practice, audited = self.practice.sample(_MOST_SWEPT), self.audited.sample(_MOST_SWEPT)
        anchors, labels = practice.probabilities, practice.labels
        classes = anchors.shape[1]
        margins, _ = head_margins(anchors, labels, np.eye(classes), np.zeros(classes))
        kept, rows = margins > 0, len(audited.labels)
        records = []
        for constant in constants if kept.any() and rows else ():
            found = certify(
                audited.probabilities,
                anchors[kept],
                labels[kept],
                margins[kept],
                constant,
                classes=classes,
            )
            forced = found.forced.sum()
            errors = (found.labels != audited.labels)[found.forced].sum()
            rate = errors / forced if forced else np.nan
            records.append((constant, found.is_consistent, forced / rows, forced, errors, rate))
        columns = ["lipschitz", "consistent", "forced_share", "forced", "errors", "error_rate"]
        return pd.DataFrame(records, columns=columns)
