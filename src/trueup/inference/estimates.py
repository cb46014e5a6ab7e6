"""The results of `estimate_risk` and `evaluate`."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inference.shift import ShiftTest
from trueup.inference.solve import Estimand, Solution
from trueup.residual.gate import MIN_UNITS
from trueup.results import Result, sentence

ALL_ROWS = "all rows"
LABELLED_ROWS = "the labelled rows"
NOTICEABLE_GAIN = 1.05
_METRIC_NAMES = {"class_share": "share", "brier": "Brier score", "mse": "MSE"}


@dataclass(frozen=True, repr=False, eq=False)
class RiskEstimate(Result):
    """An estimate for the population that the table's rows come from.

    Attributes
    ----------
    value, interval, standard_error, level
        If the shift test failed, `value` describes the labelled rows alone and `interval` is
        everything that the quantity can be. `value` is NaN if no label bears on it.
    coefficients, coefficient_spread : (p,)
        The weight of each of the `controls`, and its posterior standard deviation.
    variance_parts
        The squared standard error, divided between "labels", "pool" and "prior".
    effective_labels
        How many labels would give this precision without the pool.
    labels_only, labels_only_interval
        What the labels say with no help from the pool.
    population
        The rows that `value` describes, in words.
    notes
        What a reader should know before using the figure, in plain sentences.
    metric, for_class, slice
        What was measured; the last two are None for a figure about all classes or all rows.
    is_difference
        The figure is f0's less that of the black box given as ``versus``.
    """

    value: float
    interval: tuple[float, float]
    standard_error: float
    level: float
    coefficients: Floats
    coefficient_spread: Floats
    controls: tuple[str, ...]
    variance_parts: dict[str, float]
    effective_labels: float
    labels_only: float
    labels_only_interval: tuple[float, float]
    n_labels: int
    n_pool: int
    n_skipped: int = 0
    n_without_f0: int = 0
    shift: ShiftTest | None = None
    population: str = ALL_ROWS
    notes: tuple[str, ...] = ()
    metric: str = "risk"
    for_class: Hashable = None
    slice: Hashable = None
    is_difference: bool = False
    # The part of the interval's width that comes from skipped rows, which no new label narrows.
    fixed_width: float = 0.0

    @property
    def name(self) -> str:
        """What was measured, in words."""
        name = _METRIC_NAMES.get(self.metric, self.metric.replace("_", " "))
        name = "difference in " * self.is_difference + name
        name += "" if self.for_class is None else f" of class {self.for_class}"
        return name + ("" if self.slice is None else f" in slice {self.slice}")

    @property
    def shifted(self) -> bool:
        return self.shift is not None and self.shift.failed

    def labels_needed(self, width: float) -> int | None:
        """About how many more labels, drawn like these, narrow the interval to ``width``.

        None if more labels cannot do it: the pool, the class prior or skipped rows set a wider
        floor, the labels are not a random sample, or there are too few to say.
        """
        if not width > 0:
            raise InputError(
                f"width is the interval's whole length and must be above 0: {width!r}."
            )
        now = self.interval[1] - self.interval[0]
        if now <= width:
            return 0
        if self.shifted or not math.isfinite(now + self.standard_error):
            return None
        span = 2 * float(ndtri((1 + self.level) / 2))
        labels = span**2 * self.variance_parts["labels"]
        floor = span**2 * self.standard_error**2 - labels
        # With s = labels now / labels then, the width is sqrt(labels s + floor) + caution s.
        caution = max(now - self.fixed_width - span * self.standard_error, 0.0)
        wanted = width - self.fixed_width
        if wanted <= 0 or wanted**2 <= floor:
            return None
        linear, constant = labels + 2 * wanted * caution, wanted**2 - floor
        root = math.sqrt(max(linear**2 - 4 * caution**2 * constant, 0.0))
        growth = (linear + root) / (2 * constant)
        return max(math.ceil(self.n_labels * (growth - 1)), 1)

    def headline(self) -> str:
        if math.isnan(self.value):
            return f"{self.name} is unknown: no label bears on it"
        ends = self.labels_only_interval if self.shifted else self.interval
        value, low, high = (_rounded(number, ends[1] - ends[0]) for number in (self.value, *ends))
        text = f"{self.name} is {value} ({100 * self.level:g}% interval {low} to {high})"
        if self.shifted:
            return f"{text} for {self.population} only; unknown for the pool, which differs"
        where = "" if self.population == ALL_ROWS else f" for {self.population}"
        labels = "1 label is" if self.n_labels == 1 else f"{self.n_labels:,} labels are"
        return f"{text}{where}; {labels} worth {self.effective_labels:,.0f}"

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([self._row()])

    def _row(self) -> dict[str, Any]:
        named = ("metric", "for_class", "slice", "value")
        further = ("standard_error", "labels_only", "n_labels", "effective_labels", "population")
        total = sum(self.variance_parts.values()) or math.nan
        return {
            **{name: getattr(self, name) for name in named},
            "lower": self.interval[0],
            "upper": self.interval[1],
            **{name: getattr(self, name) for name in further},
            **{f"variance_from_{k}": part / total for k, part in self.variance_parts.items()},
            "notes": " ".join(self.notes),
        }

    def _repr_html_(self) -> str:
        table = self.to_frame().drop(columns="notes").dropna(axis=1).to_html(index=False)
        paragraphs = "".join(f"<p>{escape(line)}</p>" for line in (self.headline(), *self.notes))
        return paragraphs + table


@dataclass(frozen=True, repr=False, eq=False)
class Estimates(Result):
    """Several estimates from one table: iterate over them, or pick one with `get`."""

    estimates: tuple[RiskEstimate, ...]

    def __iter__(self) -> Iterator[RiskEstimate]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def get(
        self, metric: str | None = None, *, for_class: Hashable = None, slice: Hashable = None
    ) -> RiskEstimate:
        """The one estimate of this metric, class and slice."""
        found = [
            estimate
            for estimate in self
            if metric in (None, estimate.metric)
            and (estimate.for_class, estimate.slice) == (for_class, slice)
        ]
        if len(found) != 1:
            names = ", ".join(estimate.name for estimate in self.estimates[:12])
            raise InputError(f"{len(found)} estimates match. Name one of: {names}.")
        return found[0]

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes that hold for every estimate."""
        first = self.estimates[0].notes
        return tuple(note for note in first if all(note in other.notes for other in self))

    def headline(self) -> str:
        more = f"\n... and {len(self) - 12} more" if len(self) > 12 else ""
        return "\n".join(estimate.headline() for estimate in self.estimates[:12]) + more

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([estimate._row() for estimate in self])

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False, max_rows=60)


def narrower(rewritten: Solution, supervised: Solution) -> Solution:
    """``rewritten``, with an interval that is never wider than the labels' own."""
    if rewritten.width < supervised.width:
        return rewritten
    if not supervised.interval[0] <= rewritten.value <= supervised.interval[1]:
        return supervised
    # Labels that happen to hold few rare events look precise just when their value is furthest off.
    return replace(rewritten, interval=supervised.interval, wary_variance=supervised.wary_variance)


def describe(
    estimand: Estimand,
    solution: Solution,
    supervised: Solution,
    *,
    level: float,
    controls: tuple[str, ...],
    n_pool: int,
    shift: ShiftTest | None,
) -> RiskEstimate:
    """Put a solution beside the labels' own, and explain whatever is unusual about it."""
    labels = len(estimand.labelled)
    gain = supervised.wary_variance / solution.wary_variance if solution.wary_variance > 0 else 1.0
    estimate = RiskEstimate(
        value=solution.value,
        interval=solution.interval,
        standard_error=math.sqrt(sum(solution.variances.values())),
        level=level,
        coefficients=solution.coefficients.value,
        coefficient_spread=np.linalg.norm(solution.coefficients.influence, axis=0),
        controls=controls,
        variance_parts=solution.variances,
        effective_labels=labels * (gain if math.isfinite(gain) else 1.0),
        labels_only=supervised.value,
        labels_only_interval=supervised.interval,
        n_labels=labels,
        n_pool=n_pool,
        shift=shift,
    )
    if shift is not None and shift.failed:
        note = (
            f"{sentence(shift.headline())} The value describes the labelled rows only, and the "
            "interval allows anything for the pool. Label a random sample of the pool and mark "
            "the other labels as chosen, or for labels drawn class by class, check the class prior "
            "and give it to estimate_risk."
        )
        return replace(estimate, interval=estimand.limits, population=LABELLED_ROWS, notes=(note,))
    if math.isnan(solution.value):
        return with_notes(estimate, "No label is of this class, so any value is possible.")
    if not estimand.has_enough_units:
        return with_notes(
            estimate,
            f"There are too few independent units for an interval ({estimand.units}, where at "
            f"least {MIN_UNITS} are needed). Label more rows, from more groups or times.",
        )
    if gain < NOTICEABLE_GAIN:
        return with_notes(estimate, f"The pool brings no gain: {_why_no_gain(estimand, estimate)}.")
    return estimate


def unknown(
    limits: tuple[float, float], level: float, n_pool: int, shift: ShiftTest | None
) -> RiskEstimate:
    """The estimate for rows among which there is no random label."""
    return RiskEstimate(
        value=math.nan,
        interval=limits,
        standard_error=math.nan,
        level=level,
        coefficients=np.empty(0),
        coefficient_spread=np.empty(0),
        controls=(),
        variance_parts=dict.fromkeys(("labels", "pool", "prior"), math.nan),
        effective_labels=0.0,
        labels_only=math.nan,
        labels_only_interval=limits,
        n_labels=0,
        n_pool=n_pool,
        shift=shift,
        notes=("No random label falls among these rows, so any value is possible.",),
    )


def with_notes(estimate: RiskEstimate, *notes: str) -> RiskEstimate:
    return replace(estimate, notes=(*estimate.notes, *notes))


def _why_no_gain(estimand: Estimand, estimate: RiskEstimate) -> str:
    if not estimate.controls:
        if estimate.n_pool == 0:
            return "every row is labelled"
        return "there are too few independent rows, labelled or unlabelled, to measure its worth"
    losses = estimand.labelled[:, 0]
    if np.unique(losses, return_counts=True)[1].max() >= max(0.95 * len(losses), len(losses) - 5):
        return "nearly all labels have the same outcome, which leaves little to predict"
    if estimate.variance_parts["prior"] > estimate.standard_error**2 / 2:
        return "the doubt is mostly about the class shares, and the pool does not reveal them"
    if estimand.unit_size >= 2:
        return (
            "the doubt is mostly about how groups or periods differ, which the pool cannot settle"
        )
    return "what is known of a row without its label says little about its outcome"


def _rounded(number: float, width: float) -> str:
    """``number`` to the decimal that shows two digits of an interval's ``width``."""
    decimals = (
        max(1 - math.floor(math.log10(width)), 2 * (width <= 1)) if 0 < width < math.inf else 3
    )
    return f"{number:.{decimals}f}" if decimals <= 8 else f"{number:.4g}"
