"""A run's accepted and forced rows, in words and as plain data."""

from dataclasses import asdict
from typing import Any

from trueup.diagnostics.certification import Certification
from trueup.results import sentence
from trueup.selective.guarantee import Guarantee

_MOST_NAMED, _MOST_CONFLICTS = 3, 20


def accepted_in_words(guarantee: Guarantee, tolerance: float | None) -> tuple[str, str]:
    """A few words, and the reasons."""
    if not guarantee.holds:
        return "None yet", sentence(guarantee.reason)
    detail = (
        f"With {100 * guarantee.confidence:g}% confidence, among the rows marked trueup_accepted, "
        f"{guarantee.bounds_in_words()}"
        f"{'' if tolerance is None else f' by more than {tolerance:g}'}. The audit found "
        f"{guarantee.audit_errors:,} wrong{' or skipped' * bool(guarantee.skipped)} among "
        f"{guarantee.audit_accepted:,} such rows."
    )
    refused = [each for each in guarantee.verdicts if each.reason]
    if len(refused) > _MOST_NAMED:
        detail += f" {len(refused):,} verdicts are never accepted."
    else:
        detail += "".join(f" The verdict {v.name} is not accepted: {v.reason}." for v in refused)
    return f"{guarantee.accepted_share:.0%} of them", detail


def forced_in_words(found: Certification) -> tuple[str, str]:
    short = f"{found.forced_share:.0%} of them" if found.forced_share >= 0 else "All are labelled"
    return short, (
        f"In {found.space}, {found.headline()}. A forced label rests on the anchors and on "
        "smoothness, and no audit bounds its error."
    )


def guarantee_data(guarantee: Guarantee | None, tolerance: float | None) -> dict[str, Any] | None:
    if guarantee is None:
        return None
    return asdict(guarantee) | {
        "holds": guarantee.holds,
        "min_probability": guarantee.min_probability,
        "tolerance": tolerance,
        "verdicts": guarantee.by_verdict() if tolerance is None else [],
    }


def certification_data(found: Certification | None) -> dict[str, Any] | None:
    if found is None:
        return None
    conflicts = found.conflicts
    return vars(found) | {
        "conflicts": conflicts.head(_MOST_CONFLICTS),
        "conflicting": len(conflicts),
    }
