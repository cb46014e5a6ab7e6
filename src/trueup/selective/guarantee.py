"""What an audit found: the guarantee, and the curves that describe it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from trueup.arrays import Bools, Floats, Ints
from trueup.results import Result
from trueup.selective import audit
from trueup.storage import storable

# A sweep's time grows with its anchors times its rows, so each is a sample of at most this many.
_MOST_SWEPT = 5000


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
        Rows are accepted from these log odds of their likeliest class; infinite for none.
    accepted_share
        Of the rows whose labels did not train the model; estimated if the pool is large.
    audit_labels, skipped, pending
        Audit rows that were labelled, that were passed over, and that are still to come.
    audit_accepted, audit_errors
        Labelled or skipped audit rows that are accepted, and those that are wrong or skipped.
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

    @property
    def holds(self) -> bool:
        return not self.reason

    @property
    def min_probability(self) -> float:
        """`cut` as the probability of the likeliest class."""
        return float(expit(self.cut))

    def headline(self) -> str:
        if not self.holds:
            return f"nothing is accepted: {self.reason}"
        return (
            f"{self.accepted_share:.1%} of rows are accepted; with {100 * self.confidence:g}% "
            f"confidence at most {100 * self.max_error:g}% of them are wrong (the audit found "
            f"{self.audit_errors:,} {'wrong or skipped' if self.skipped else 'wrong'} among "
            f"{self.audit_accepted:,} such rows)"
        )


@storable("audit_predictions")
@dataclass(frozen=True)
class Predictions:
    """Probabilities (rows, classes) that did not see these labels (rows,); -1 is a skipped row."""

    probabilities: Floats
    labels: Ints

    @property
    def scores(self) -> Floats:
        return audit.confidence_scores(self.probabilities)

    @property
    def wrong(self) -> Bools:
        return self.probabilities.argmax(axis=1) != self.labels

    def sample(self, most: int) -> Predictions:
        rows = np.sort(np.random.default_rng(0).permutation(len(self.labels))[:most])
        return Predictions(self.probabilities[rows], self.labels[rows])

    def where_f0_spoke(self) -> Predictions:
        present = ~np.isnan(self.probabilities[:, 0])
        return Predictions(self.probabilities[present], self.labels[present])


@storable("audit_record")
@dataclass(frozen=True)
class AuditRecord:
    """The audited model on its training rows (out of fold), on the audit and on the pool.

    Attributes
    ----------
    cuts, shares : (cuts,)
        Falling cuts of the score, and the share of the pool that each keeps.
    """

    practice: Predictions
    audited: Predictions
    cuts: Floats
    shares: Floats

    def risk_coverage(self, guarantee: Guarantee) -> pd.DataFrame:
        rows, errors = audit.count_above(self.audited.scores, self.audited.wrong, self.cuts)
        return pd.DataFrame(
            {
                "min_probability": expit(self.cuts),
                "share": self.shares,
                "audit_rows": rows,
                "errors": errors,
                "error_rate": errors / np.where(rows > 0, rows, np.nan),
                "error_ceiling": audit.error_ceiling(errors, rows, 1 - guarantee.confidence),
                "accepted": self.cuts >= guarantee.cut,
            }
        )

    def lipschitz_sweep(self, constants: Floats) -> pd.DataFrame:
        from trueup.selective.pool_bounds import certify
        from trueup.selective.version_space import head_margins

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
