"""Estimates laid out as forest plots, which the page draws as tables."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from trueup.inference.estimates import RiskEstimate
from trueup.reporting.numbers import number, shown_interval, writer

_MARGIN = 0.04
MOST_ROWS = 60


@dataclass(frozen=True)
class Line:
    """One estimate in words, and where its marks go, in percent of the axis."""

    label: str
    value: str
    interval: str
    uncorrected: str | None
    labels: str
    worth: str
    notes: tuple[str, ...]
    at: float | None
    bar: tuple[float, float] | None
    uncorrected_at: float | None


@dataclass(frozen=True)
class Forest:
    """Estimates on one axis. ``notes`` hold for all of them, and ``left_out`` did not fit."""

    title: str
    lines: tuple[Line, ...]
    ends: tuple[str, str]
    zero_at: float | None
    notes: tuple[str, ...]
    left_out: int

    @property
    def has_uncorrected(self) -> bool:
        return any(line.uncorrected for line in self.lines)


def forest(
    title: str,
    estimates: Sequence[RiskEstimate],
    label: Callable[[RiskEstimate], object],
    said: Iterable[str] = (),
    marks_zero: bool = False,
) -> Forest:
    """Notes that were ``said`` elsewhere are not repeated."""
    shown, said = estimates[:MOST_ROWS], {*said}
    figures = [
        x
        for e in shown
        for x in (e.value, *shown_interval(e), e.uncorrected)
        if not math.isnan(e.value)
    ]
    figures = [x for x in [*figures, *[0.0] * marks_zero] if math.isfinite(x)] or [0.0]
    low, high = min(figures), max(figures)

    def place(value: float) -> float | None:
        if math.isnan(value):
            return None
        share = (value - low) / (high - low) if high > low else 0.5
        return round(100 * min(max(_MARGIN + (1 - 2 * _MARGIN) * share, 0), 1), 1)

    common = [
        n for n in shown[0].notes if len(shown) > 1 and all(n in each.notes for each in shown)
    ]

    def line(each: RiskEstimate) -> Line:
        write, (start, end) = writer(each), shown_interval(each)
        is_known = not math.isnan(each.value)
        return Line(
            f"{label(each)}{' (labelled rows only)' * each.shifted}",
            write(each.value),
            f"{write(start)} to {write(end)}" if is_known else "",
            None if math.isnan(each.uncorrected) else write(each.uncorrected),
            f"{each.n_labels:,}",
            f"{each.effective_labels:,.0f}"
            if math.isfinite(each.effective_labels)
            else number(math.nan),
            tuple(note for note in each.notes if note not in said and note not in common),
            place(each.value),
            (place(start) or 0.0, place(end) or 0.0) if is_known else None,
            place(each.uncorrected),
        )

    write = writer(shown[0])
    return Forest(
        f"{title[0].upper()}{title[1:]}",
        tuple(map(line, shown)),
        (write(low), write(high)),
        place(0.0) if marks_zero else None,
        tuple(note for note in common if note not in said),
        len(estimates) - len(shown),
    )
