"""`RiskEstimate`: one figure with its interval, and the words that go with it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtri

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inference.interval import Pair, Uncertainty
from trueup.inference.shift import ShiftTest
from trueup.inference.solve import MeanLoss, Solution
from trueup.residual.gate import MIN_UNITS
from trueup.results import Result, sentence

ALL_ROWS = "all rows"
LABELLED_ROWS = "the labelled rows"
NOTICEABLE_GAIN = 1.05
_MOST_GROWTH = 1e6
_METRIC_NAMES = {
    "auc": "AUC",
    "brier": "Brier score",
    "class_share": "share",
    "confusion": "share",
    "f1": "F1",
    "macro_f1": "macro F1",
    "mae": "MAE",
    "mse": "MSE",
    "spearman": "Spearman correlation",
}


@dataclass(frozen=True, repr=False, eq=False)
class RiskEstimate(Result):
    """An estimate for the population that the table's rows come from, or for the table itself.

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
        How many simple random labels would give this width without the pool.
    uncorrected
        The figure if f0's outputs were taken for labels; NaN if it is about f0 itself.
    labels_only, labels_only_interval
        What the labels say with no help from the pool.
    population
        The rows that `value` describes, in words.
    notes
        What a reader should know before using the figure, in plain sentences.
    metric, for_class, slice
        What was measured; the last two are None for a figure about all classes or all rows.
    q, verdict
        A quantile's level; the class that f0 says, for a cell of the confusion matrix.
    is_difference, versus
        The figure is f0's less that of the black box of this name.
    title
        Its name, where that is not made of the fields above.
    uncertainty
        What the interval is made from, which gives it at other levels too.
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
    uncertainty: Uncertainty
    n_skipped: int = 0
    n_without_f0: int = 0
    shift: ShiftTest | None = None
    population: str = ALL_ROWS
    notes: tuple[str, ...] = ()
    metric: str = "risk"
    for_class: Hashable = None
    slice: Hashable = None
    is_difference: bool = False
    versus: Hashable = None
    q: float | None = None
    verdict: Hashable = None
    uncorrected: float = math.nan
    title: str = ""

    @property
    def name(self) -> str:
        """What was measured, in words."""
        where = "" if self.slice is None else f" in slice {self.slice}"
        return self.title or self.measure + where

    @property
    def measure(self) -> str:
        """`name`, without the slice."""
        name = _METRIC_NAMES.get(self.metric, self.metric.replace("_", " "))
        name = (
            "difference in " * self.is_difference
            + ("" if self.q is None else f"{self.q:g} ")
            + name
        )
        name += "" if self.for_class is None else f" of class {self.for_class}"
        name += "" if self.verdict is None else f" with verdict {self.verdict}"
        return name + ("" if self.versus in (None, "versus") else f" from {self.versus}")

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
        if self.shifted or not math.isfinite(now):
            return None

        def excess(log_growth: float) -> float:
            return self.uncertainty.with_labels(math.exp(log_growth)).width(self.level) - width

        if excess(most := math.log(_MOST_GROWTH)) > 0:
            return None
        growth = math.exp(brentq(excess, 0, most, xtol=1e-6)) if excess(0) > 0 else 1.0
        return max(math.ceil(self.n_labels * (growth - 1)), 1)

    def headline(self) -> str:
        if math.isnan(self.value):
            return " ".join([f"{self.name} is unknown.", *self.notes[:1]])
        ends = self.labels_only_interval if self.shifted else self.interval
        value, low, high = rounded(self.value, *ends)
        text = f"{self.name} is {value} ({100 * self.level:g}% interval {low} to {high})"
        if self.shifted:
            return f"{text} for {self.population} only; unknown for the pool, which differs"
        where = "" if self.population == ALL_ROWS else f" for {self.population}"
        labels = "1 label is" if self.n_labels == 1 else f"{self.n_labels:,} labels are"
        return f"{text}{where}; {labels} worth {self.effective_labels:,.0f}"

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([self._row()])

    def _row(self) -> dict[str, Any]:
        extra = [name for name in ("q", "verdict", "versus") if getattr(self, name) is not None]
        named = ("metric", "for_class", *extra, "slice", "value")
        further = (
            "standard_error",
            "labels_only",
            "uncorrected",
            "n_labels",
            "effective_labels",
            "population",
        )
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


def narrower(rewritten: Solution, supervised: Solution) -> Solution:
    """``rewritten``, with an interval that is never wider than the labels' own."""
    if rewritten.width < supervised.width:
        return rewritten
    if not supervised.interval[0] <= rewritten.value <= supervised.interval[1]:
        return supervised
    # Labels that happen to hold few rare events look precise just when their value is furthest off.
    return replace(rewritten, uncertainty=supervised.uncertainty, better_value=rewritten.value)


def describe(
    mean: MeanLoss,
    solution: Solution,
    supervised: Solution,
    *,
    level: float,
    controls: tuple[str, ...],
    n_pool: int,
    shift: ShiftTest | None,
    random_labels: float | None = None,
) -> RiskEstimate:
    """Put a solution beside the labels' own, and explain whatever is unusual about it.

    ``random_labels`` is how many simple random labels are as good as the labels alone.
    """
    labels, uncertainty, (low, high) = len(mean.labelled), solution.uncertainty, solution.interval
    widths = np.diff([supervised.interval, (low, high)])[:, 0]
    if not (np.isfinite(widths).all() and widths.all()):
        widths = np.array([supervised.width, solution.width])
    gain = float(widths[0] / widths[1]) ** 2 if np.isfinite(widths).all() and widths.all() else 1.0
    variances = solution.variances
    if uncertainty.back is not float and (variance := sum(variances.values())):
        # Only the interval shows how the error carries over to the quantity's own scale.
        scale = ((high - low) / (2 * ndtri((1 + level) / 2))) ** 2 / variance
        variances = {name: part and part * scale for name, part in variances.items()}
    estimate = RiskEstimate(
        value=solution.value,
        interval=(low, high),
        standard_error=math.sqrt(sum(variances.values())),
        level=level,
        coefficients=solution.coefficients.value,
        coefficient_spread=np.linalg.norm(solution.coefficients.influence, axis=0),
        controls=controls,
        variance_parts=variances,
        effective_labels=(labels if random_labels is None else random_labels) * gain,
        labels_only=supervised.value,
        labels_only_interval=supervised.interval,
        n_labels=labels,
        n_pool=n_pool,
        uncertainty=uncertainty,
        shift=shift,
    )
    if shift is not None and shift.failed:
        note = (
            f"{sentence(shift.headline())} The value describes the labelled rows only, and the "
            "interval allows anything for the pool. If the labels were drawn at known rates, give "
            "their strata or probability. Otherwise label a random sample of the pool and mark "
            "the other labels as chosen, or for labels drawn class by class, give the class prior."
        )
        anything = replace(uncertainty, variance=math.inf)
        estimate = replace(estimate, interval=anything.interval(level), uncertainty=anything)
        return replace(estimate, population=LABELLED_ROWS, notes=(note,))
    return with_notes(estimate, *_cautions(mean, estimate))


def _cautions(mean: MeanLoss, estimate: RiskEstimate) -> list[str]:
    if not mean.has_enough_units:
        return [
            f"There are too few independent units for an interval ({mean.units}, where at "
            f"least {MIN_UNITS} are needed). Label more rows, from more groups or times."
        ]
    if mean.is_blind and mean.sampled < 1:
        return ["Every label is the same, so nothing shows how far off another could be."]
    if math.inf in estimate.uncertainty.surprises:
        return [
            "A few rows carry this figure, and larger ones may not have been labelled, so one end "
            "of the interval is open. A quantile or the MAE is easier to pin down."
        ]
    if math.isinf(estimate.interval[1] - estimate.interval[0]):
        return ["Too few labels lie beyond this quantile, so one end of the interval is open."]
    if estimate.effective_labels < NOTICEABLE_GAIN * estimate.n_labels:
        return [f"The pool brings no gain: {_why_no_gain(mean, estimate)}."]
    return []


def unknown(
    limits: Pair, level: float, n_pool: int, shift: ShiftTest | None, reason: str
) -> RiskEstimate:
    """The estimate of a quantity that no label bears on."""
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
        uncertainty=Uncertainty(math.nan, limits),
        shift=shift,
        notes=(reason,),
    )


def with_notes(estimate: RiskEstimate, *notes: str) -> RiskEstimate:
    return replace(estimate, notes=(*estimate.notes, *notes))


def _why_no_gain(mean: MeanLoss, estimate: RiskEstimate) -> str:
    if not estimate.controls:
        if estimate.n_pool == 0:
            return "every row is labelled"
        return "there are too few independent rows, labelled or unlabelled, to measure its worth"
    losses = mean.labelled[:, 0]
    if np.unique(losses, return_counts=True)[1].max() >= max(0.95 * len(losses), len(losses) - 5):
        return "nearly all labels have the same outcome, which leaves little to predict"
    if estimate.variance_parts["prior"] > estimate.standard_error**2 / 2:
        return "the doubt is mostly about the class shares, and the pool does not reveal them"
    if mean.unit_size >= 2:
        return (
            "the doubt is mostly about how groups or periods differ, which the pool cannot settle"
        )
    return "what is known of a row without its label says little about its outcome"


def rounded(value: float, low: float, high: float, *others: float) -> list[str]:
    """These figures, to the decimal that shows two digits of the interval's width."""
    width = high - low if math.isfinite(high - low) else 2 * min(value - low, high - value)
    decimals = (
        max(1 - math.floor(math.log10(width)), 2 * (width <= 1)) if 0 < width < math.inf else 3
    )
    return [
        f"{x:.{decimals}f}" if decimals <= 8 else f"{x:.4g}" for x in (value, low, high, *others)
    ]
