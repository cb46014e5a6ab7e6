"""The results of `evaluate` and `regress` as plain data, as sentences and as a page's parts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from trueup.errors import InputError
from trueup.inference.collection import Estimates, Family
from trueup.inference.comparisons import difference
from trueup.inference.design import TABLE
from trueup.inference.estimates import NOTICEABLE_GAIN, RiskEstimate
from trueup.inference.regression import Regression
from trueup.reporting.class_priors import class_prior_data
from trueup.reporting.documents import SCHEMA_VERSION, estimate_entry, plain, versions
from trueup.reporting.forests import Forest, forest
from trueup.reporting.numbers import is_rate, with_interval, writer
from trueup.reporting.roles import table_roles
from trueup.rewrite.findings import ClassEstimates

_MOST_FOR_ALL_PAIRS = 8
_MOST_LINES = 20


@dataclass(frozen=True)
class Threshold:
    """What the first measure's intervals must stay within, and the estimates whose do not."""

    at_least: float | None
    at_most: float | None
    failures: tuple[str, ...]

    @classmethod
    def of(cls, found: Estimates, at_least: float | None, at_most: float | None) -> Threshold:
        own = [each for each in found if each.metric == found.estimates[0].metric]
        if len(measures := list(dict.fromkeys(each.measure for each in own))) > 1:
            raise InputError(
                f"A threshold takes one figure, and there are {', '.join(measures[:4])}. "
                "Pick one with for_class= or the like."
            )
        low, high = (
            -math.inf if at_least is None else at_least,
            math.inf if at_most is None else at_most,
        )
        outside = (each for each in own if not low <= each.interval[0] <= each.interval[1] <= high)
        return cls(at_least, at_most, tuple(each.name for each in outside))

    def in_words(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        wanted = " and ".join(f"{word} {x:g}" for word, x in bounds.items() if x is not None)
        if not self.failures:
            return f"Passed: each interval shows {wanted}."
        names = ", ".join(self.failures[:_MOST_LINES])
        return f"Failed: the interval does not show {wanted} for {names}."


@dataclass(frozen=True)
class Ranking:
    """One measure's slices from the largest down, and differences between them."""

    measure: str
    slices: list[RiskEstimate]
    ranks: pd.DataFrame
    differences: list[tuple[RiskEstimate, RiskEstimate, RiskEstimate]]

    @classmethod
    def of(cls, found: Estimates, family: Family) -> Ranking:
        members = [found.estimates[each] for each in family.members]
        order = np.argsort([-each.value for each in members], kind="stable").tolist()
        known = [place for place in order if not math.isnan(members[place].value)]
        pairs = combinations(known, 2) if len(known) <= _MOST_FOR_ALL_PAIRS else pairwise(known)
        differences = [
            (members[a], members[b], difference(members[a], members[b], family.correlations[a, b]))
            for a, b in pairs
        ]
        return cls(
            members[0].measure, [members[k] for k in order], found.ranks_of(family), differences
        )

    def lines(self) -> list[tuple[str, str, str]]:
        return [
            (
                str(each.slice),
                writer(each)(each.value),
                str(best) if best == worst else f"{best} to {worst}",
            )
            for each, best, worst in zip(
                self.slices, self.ranks.best, self.ranks.worst, strict=True
            )
        ]

    def forest(self) -> Forest | None:
        names = {id(gap): f"{a.slice} − {b.slice}" for a, b, gap in self.differences}
        gaps, said = (
            [each[2] for each in self.differences],
            (n for e in self.slices for n in e.notes),
        )
        title = f"differences in {self.measure}{', in points' * is_rate(self.slices[0])}"
        return (
            forest(title, gaps, lambda gap: names[id(gap)], said, marks_zero=True) if gaps else None
        )


def rankings(found: Estimates) -> list[Ranking]:
    return [Ranking.of(found, family) for family in found.families if len(family.members) > 1]


def evaluation_summary(found: Estimates, threshold: Threshold | None = None) -> dict[str, Any]:
    about, ranked = found.about, rankings(found)
    document = {
        "schema_version": SCHEMA_VERSION,
        "target": about and about.target,
        "f0": about.f0 if about else [],
        "level": found.estimates[0].level,
        "scope": about and about.scope,
        "rows": about and {"total": about.rows, "labelled": about.labels},
        "columns": table_roles(about.columns) if about else {},
        "formula": found.formula if isinstance(found, Regression) else None,
        "family": found.family if isinstance(found, Regression) else None,
        "estimates": [estimate_entry(each) for each in found],
        "ranks": [
            {"measure": each.measure} | row
            for each in ranked
            for row in each.ranks.reset_index().to_dict("records")
        ],
        "differences": [
            {"measure": each.measure, "first": first.slice, "second": second.slice}
            | estimate_entry(gap)
            for each in ranked
            for first, second, gap in each.differences
        ],
        "agreement": [] if found.agreement is None else found.agreement,
        "class_prior": class_prior_data(found),
        "threshold": threshold and asdict(threshold) | {"passed": not threshold.failures},
        "provenance": {"versions": versions()},
    }
    return plain(document)


def forests(found: Estimates, said: Sequence[str]) -> Iterator[Forest]:
    """One for each measure with slices; the others go by metric, a line for each class or term."""
    if isinstance(found, Regression):
        yield forest("coefficients", found.estimates, lambda each: each.metric, said, True)
        return
    is_sliced = any(each.slice is not None for each in found)
    groups: dict[str, list[RiskEstimate]] = {}
    for each in found:
        groups.setdefault(each.measure if is_sliced else each.metric, []).append(each)
    for own in groups.values():
        first = own[0]
        if is_sliced:
            own = sorted(
                own, key=lambda each: (each.slice is not None, math.isnan(each.value), -each.value)
            )
        label = (
            (lambda e: "all rows" if e.slice is None else e.slice)
            if is_sliced
            else lambda e: e.measure
        )
        title = first.measure if is_sliced or len(own) == 1 else first.metric.replace("_", " ")
        yield forest(title, own, label, said, first.is_difference)


def findings(found: Estimates) -> list[tuple[str, str]]:
    """Each overall figure's name, and its value in words."""
    overall = [each for each in found if each.slice is None]
    return [(_named(each, found), _stated(each)) for each in overall[:_MOST_LINES]]


def in_words(found: Estimates) -> str:
    """What the command line prints."""
    if isinstance(found, Regression):
        return found.headline()
    lines = [f"{name}: {text}" for name, text in findings(found)]
    for ranking in rankings(found)[:3]:
        lines += ["", f"By {ranking.measure}, largest first; the ranks hold together:"]
        shown = zip(ranking.slices[:_MOST_LINES], ranking.lines(), strict=False)
        lines += [
            f"  {name}: {with_interval(each)}, rank {rank}" for each, (name, _, rank) in shown
        ]
    notes = [*found.notes, *(note for each in found if each.slice is None for note in each.notes)]
    return "\n".join([*lines, *[""] * bool(notes), *dict.fromkeys(notes)]).strip()


def methods(found: Estimates | None) -> str:
    """A paragraph for a paper."""
    credit = f"The analysis used trueup {versions()['trueup']}."
    if found is None:
        return credit
    first, about = found.estimates[0], found.about
    used = (
        "Labels were"
        if about is None
        else f"Of {about.rows:,} rows, {about.labels:,} were labelled. They were"
    )
    if isinstance(found, ClassEstimates):
        used += (
            f" drawn class by class, and weighted by class shares that were {found.prior.origin}. "
            "The other rows entered through a rewrite of the risk that allows for doubt about them."
        )
    elif any(each.controls for each in found):
        used += (
            " combined with cross-fitted forecasts of the other rows' labels by prediction-powered "
            "inference (an augmented inverse-probability estimator), which is consistent however "
            "wrong the forecasts are."
        )
    else:
        used += " used by themselves."
    schema = about.columns.schema if about else None
    named = {key: schema.named(key) if schema else [] for key in ("groups", "time")}
    units = [f"“{name}”" for names in named.values() for name in names]
    kind = (
        "Student intervals with sandwich variances"
        if isinstance(found, Regression)
        else "score intervals"
    )
    target = (
        "these rows" if about and about.scope == TABLE else "the population that the rows come from"
    )
    text = f"{used} Intervals are {100 * first.level:g}% {kind} for {target}"
    text += f", clustered by {' and '.join(units)}." if units else "."
    if found.families:
        text += (
            " Each interval holds by itself. The ranges of ranks hold jointly, by Tukey's method."
        )
    return f"{text} {credit}"


def _named(estimate: RiskEstimate, found: Estimates) -> str:
    name = estimate.name
    if estimate.metric == "mean" and found.about and found.about.target is not None:
        name = name.replace(
            "mean", f"{'rate' if is_rate(estimate) else 'mean'} of {found.about.target}", 1
        )
    return f"{name[0].upper()}{name[1:]}"


def _stated(estimate: RiskEstimate) -> str:
    text = f"{with_interval(estimate)}."
    if not math.isnan(estimate.uncorrected):
        text += f" The black box alone says {writer(estimate)(estimate.uncorrected)}."
    if estimate.effective_labels > NOTICEABLE_GAIN * estimate.n_labels and not estimate.shifted:
        text += f" Its {estimate.n_labels:,} labels are worth {estimate.effective_labels:,.0f}."
    return text
