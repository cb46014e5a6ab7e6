"""A class prior and a cost matrix's findings, in words and as plain data."""

from typing import Any

from trueup.diagnostics.comparison import Comparison
from trueup.inference.collection import Estimates
from trueup.inference.estimates import RiskEstimate
from trueup.reporting.numbers import number, percent, with_interval, writer
from trueup.rewrite.findings import ClassEstimates, PriorFindings

_MOST_NAMED = 4


def shares_in_words(found: PriorFindings) -> tuple[str, str]:
    """A few words, and the reasons."""
    table, main = found.by_class, found.main
    largest = table.nlargest(_MOST_NAMED, "share")
    short = ", ".join(
        f"{n} {percent(s)}" for n, s in zip(largest["class"], largest.share, strict=True)
    )
    detail = f"The labels are taken as drawn class by class, and these shares are {found.origin}."
    if found.prior.covariance.any():
        first = largest.iloc[0]
        detail += (
            f" The {main.level:.0%} interval for {first['class']} is {percent(first.lower)} to "
            f"{percent(first.upper)}."
        )
    if (changes := (table.doubled - table.halved).abs()).max() > 0:
        most, write = table.loc[changes.idxmax()], writer(main)
        detail += (
            f" With the odds of {most['class']} halved or doubled, the labels alone put the "
            f"{main.measure} at {write(most.halved)} or {write(most.doubled)}."
        )
    return short + ", ..." * (len(table) > _MOST_NAMED), detail


def cost_in_words(cost: RiskEstimate, comparison: Comparison | None) -> tuple[str, str]:
    detail = f"That is the mean cost of f0's verdicts: {with_interval(cost)}."
    if comparison is not None:
        score = comparison.scores[-1]
        detail += (
            f" On held-out labels it is {number(score.f0)} for f0 and {number(score.corrected)} "
            "for the predictions, which are the likeliest classes and not the cheapest."
        )
    return f"{writer(cost)(cost.value)} a row", detail


def class_prior_data(found: Estimates | None) -> dict[str, Any] | None:
    if not isinstance(found, ClassEstimates):
        return None
    prior = found.prior
    return {
        "origin": prior.origin,
        "measure": prior.main.measure,
        "variance_shares": prior.variance_shares,
        "by_class": prior.by_class,
    }
