"""The kind of outcome and its range: as declared, or as the labels and f0 make plain."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.storage import storable

CALIBRATED = ("normal", "student", "varying", "varying_student")
NOISES = ("auto", *CALIBRATED, "count", "binomial", "ordinal", "amount")
OPEN = (-math.inf, math.inf)

_KINDS = {
    "student": "numbers with Student-t noise",
    "varying_student": "numbers with Student-t noise",
    "count": "counts",
    "binomial": "shares of trials",
    "ordinal": "ratings",
    "amount": "amounts",
    "custom": "numbers with your own likelihood",
}
_FEWEST_LABELS = 10
# Log odds, against a line in f0 with normal noise, that make a limit or a kind plain.
PLAIN = 3.0
_RATING_TOPS = (3, 4, 5, 6, 7, 9, 10)
_MOST_RATERS, _OVERSHOOT = 6, 0.25
_USUAL_LIMITS = {-1: (0.0,), 1: (1.0, 100.0)}
# In median errors.
_USUAL_ERROR = 4.0
_PERIODS = {"360": 360.0, "24": 24.0, "6.2832": 2 * math.pi}


@storable("outcome")
@dataclass(frozen=True)
class Outcome:
    """What the labels are. ``str(outcome)`` says it in words.

    Attributes
    ----------
    noise
        The likelihood's name, as the regressor's ``noise`` takes it, or "custom".
    bounds
        The least and the largest possible label.
    is_firm
        Whether the bounds hold even in a row where f0 itself is beyond them.
    is_inferred
        Whether the likelihood was read from the data, and so gives way to a better one.
    is_floor_hidden
        Whether censoring hides the low labels, so that only the likelihood speaks for a floor.
    """

    noise: str = "normal"
    bounds: tuple[float, float] = OPEN
    period: float | None = None
    is_firm: bool = True
    is_inferred: bool = False
    is_floor_hidden: bool = False

    def plain(self, noise: str = "normal") -> Outcome:
        """With additive noise, and the range that the labels themselves show."""
        if self.is_floor_hidden:
            return Outcome(noise)
        return replace(self, noise=noise, is_inferred=False)

    def __str__(self) -> str:
        low, high = self.bounds
        if self.period:
            return f"angles with a period of {self.period:g}"
        ends = [
            f"{word} {end:g}" for word, end in (("from", low), ("up to", high)) if np.isfinite(end)
        ]
        return " ".join([_KINDS.get(self.noise, "numbers"), *ends])


def read_outcome(
    labels: Floats,
    f0: Floats,
    pool: Floats,
    noise: str | Callable[..., Any],
    bounds: Any,
    period: float | None,
    censored: Floats | None = None,
) -> Outcome:
    """From the (n,) labels with their ``f0``, f0 in every row, and the estimator's settings."""
    name = "custom" if callable(noise) else noise
    if period is not None:
        if not (isinstance(period, Real) and 0 < period < math.inf):
            raise InputError(f"period must be a positive number, not {period!r}.")
        if bounds is not None or name not in ("auto", *CALIBRATED):
            raise InputError(
                "period= is for angles, which take no bounds= and only additive noise=."
            )
        return Outcome("normal" if name == "auto" else name, period=float(period))
    if bounds is None and name in ("auto", *CALIBRATED):
        _refuse_angles(labels, f0, pool)
    censored = np.zeros(len(labels)) if censored is None else censored
    is_few = len(labels) < _FEWEST_LABELS
    found = _few(labels, pool) if is_few else _inferred(labels, f0, pool, censored)
    if bounds is not None:
        limits = _checked_bounds(bounds)
        is_within = limits[0] >= found.bounds[0] and limits[1] <= found.bounds[1]
        is_kept = is_within or (found.noise == "ordinal" and np.isfinite(limits).all())
        found = found if is_kept else found.plain()
        found = replace(found, bounds=limits, is_firm=True, is_floor_hidden=False)
    if name == "auto":
        return found
    if name in CALIBRATED:
        return found.plain(name)
    if bounds is not None or name == found.noise:
        return Outcome(name, found.bounds)
    return Outcome(name)


def hides_floor(labels: Floats, censored: Floats) -> bool:
    """Whether positive labels are censored from below, so that none can show a floor at zero."""
    return bool(censored.min() < 0 < labels.min())


def steps_per_unit(values: Floats) -> int | None:
    """1 for whole numbers, 3 for the means of three raters; None if they lie on no such grid."""
    grids = range(1, _MOST_RATERS + 1)
    fits = (
        n for n in grids if np.abs(values * n - np.rint(values * n)).max() <= 0.006 * (n - 1) * 2
    )
    return next(fits, None)


def _few(labels: Floats, pool: Floats) -> Outcome:
    is_yes_no = len(labels) > 2 and {*labels} == {0, 1} and pool.min() >= 0 and pool.max() <= 1
    return Outcome(bounds=(0.0, 1.0) if is_yes_no else OPEN)


def _inferred(labels: Floats, f0: Floats, pool: Floats, censored: Floats) -> Outcome:
    steps, is_share = steps_per_unit(labels), pool.min() >= 0 and pool.max() <= 1
    if np.isin(labels, [0, 1]).all() and is_share:
        return Outcome("binomial", (0.0, 1.0))
    if np.ptp(labels) == 0:
        return Outcome()
    line = _Line.of(labels, f0, 0.5 / steps if steps else 0.0)

    def is_cut(end: float, side: int) -> bool:
        """Censored labels pile up at a limit that the true values do cross."""
        return bool(np.any((censored == side) & (labels == end)))

    scale = _rating_scale(labels, pool, line) if steps else None
    if scale and not any(map(is_cut, scale, (-1, 1), strict=True)):
        return Outcome("ordinal", scale, is_inferred=True)
    (low, is_piled), (high, is_capped) = (_limit(labels, line, side) for side in (-1, 1))
    low, is_piled = (-math.inf, False) if is_cut(low, -1) else (low, is_piled)
    high, is_capped = (math.inf, False) if is_cut(high, 1) else (high, is_capped)
    if is_share and labels.min() >= 0 and labels.max() <= 1 and np.ptp(labels) > 0.5:
        low = low if is_cut(0, -1) else max(low, 0.0)
        high = high if is_cut(1, 1) else min(high, 1.0)
    # Firm limits are those that labels pile up on, or that f0 crosses while no label does.
    is_firm = bool(is_piled or is_capped or pool.min() < low or pool.max() > high)
    kind, may_multiply = "count" if steps == 1 else "amount", high == math.inf and pool.mean() > 0
    if low <= 0 and hides_floor(labels, censored) and may_multiply:
        return Outcome(kind, (0.0, high), is_inferred=True, is_floor_hidden=low < 0)
    if low < 0 <= pool.min() and not is_cut(0, -1) and _grows_from_zero(labels, f0, pool, line):
        low = 0.0
    if low == 0 and (steps == 1 or is_piled) and may_multiply:
        return Outcome(kind, (low, high), None, is_firm, True)
    return Outcome(bounds=(low, high), is_firm=is_firm)


@dataclass(frozen=True)
class _Line:
    """The least-squares line in f0, for labels that are rounded by up to ``rounding``."""

    fitted: Floats
    spread: float
    rounding: float

    @classmethod
    def of(cls, labels: Floats, f0: Floats, rounding: float = 0.0) -> _Line:
        standard = (f0 - f0.mean()) / (f0.std() or 1.0)
        fitted = labels.mean() + standard * np.mean(standard * (labels - labels.mean()))
        return cls(
            fitted, max(float(np.std(labels - fitted)), 1e-9 * float(np.ptp(labels))), rounding
        )

    def against_no_limit(self, limit: float, side: int) -> float:
        """Minus the log chance that no label would have crossed ``limit``, if labels could."""
        return -float(log_ndtr((side * (limit - self.fitted) + self.rounding) / self.spread).sum())


def _is_piled(labels: Floats, value: float) -> bool:
    return bool(np.sum(labels == value) >= max(3, 0.05 * len(labels)))


def _limit(labels: Floats, line: _Line, side: int) -> tuple[float, bool]:
    """A limit on that side which the labels would have crossed, and whether they pile up on it."""
    end = float(side * np.max(side * labels))
    is_crossed = line.against_no_limit(end, side) > PLAIN
    # Rounded labels tie by chance, so a pile at an unusual value must stand out from the rest.
    ties = np.unique(labels, return_counts=True)[1][::-side]
    stands_out = end in _USUAL_LIMITS[side] or ties[0] >= max(5, 2 * int(ties[1:].max()))
    if _is_piled(labels, end) and stands_out and (is_crossed or (end == 0 and side < 0)):
        return end, True
    usual = _USUAL_LIMITS[side] * bool(labels.min() >= 0)
    limit = next((each for each in usual if side * each >= side * end), side * math.inf)
    is_plain = np.isfinite(limit) and line.against_no_limit(limit, side) > PLAIN
    return limit if is_plain else side * math.inf, False


def _grows_from_zero(labels: Floats, f0: Floats, pool: Floats, line: _Line) -> bool:
    """Whether the labels come near zero, and their noise shrinks there: Box and Cox's test."""
    if not 0 <= labels.min() <= labels.max() / 4 or labels.min() + line.rounding == 0:
        return False
    roots = np.sqrt(labels + line.rounding)
    spread = _Line.of(roots, np.sqrt(f0 + line.rounding)).spread
    evidence = len(labels) * np.log(line.spread / spread) - np.log(2 * roots).sum()
    # Whole numbers whose forecasts span orders of magnitude are likely counts to begin with.
    is_likely = line.rounding == 0.5 and pool.max() > 20 * pool.min()
    return bool(evidence > (0.0 if is_likely else PLAIN))


def _rating_scale(labels: Floats, pool: Floats, line: _Line) -> tuple[float, float] | None:
    """The ends of a usual scale, if the labels pile up at its top or f0 rates on it too."""
    top = float(labels.max())
    is_capped = _is_piled(labels, top) and line.against_no_limit(top, 1) > PLAIN
    if is_capped and labels.min() >= 0 and top in _RATING_TOPS:
        return float(labels.min() >= 1), top
    # An f0 that was fitted to ratings may overshoot their scale a little.
    top = float(np.ceil(max(top, float(pool.max()) - _OVERSHOOT)))
    is_judge = steps_per_unit(pool) is not None and np.ptp(pool) > 0
    is_usual = top == 5 or (top in _RATING_TOPS and (is_judge or _is_piled(labels, top)))
    return (1.0, top) if is_usual and labels.min() >= 1 and pool.min() >= 1 - _OVERSHOOT else None


def _refuse_angles(labels: Floats, f0: Floats, pool: Floats) -> None:
    """On a wrapped scale f0 and the labels both span a turn, and some errors are a whole turn."""
    both, sizes = np.append(labels, pool), np.abs(labels - f0)
    span = min(float(np.ptp(labels)), float(np.ptp(pool)))
    usual = _USUAL_ERROR * float(np.median(sizes))
    for written, period in _PERIODS.items():
        starts = np.array([0, -period / 2]) - 1e-3
        fills = ((starts <= both.min()) & (both.max() <= starts + 1.001 * period)).any()
        wrapped = np.sum(sizes > max(0.75 * period, period - usual))
        halfway = np.sum(np.abs(sizes / period - 0.5) <= 0.25)
        if fills and span > 0.8 * period and wrapped > halfway:
            row = int(sizes.argmax())
            raise InputError(
                f"The labels look like angles: {labels[row]:g} lies next to its f0 of {f0[row]:g} "
                f"on a circle. If they are, give period= as {written}; if not, give bounds=."
            )


def _checked_bounds(bounds: Any) -> tuple[float, float]:
    try:
        ends = zip(bounds, OPEN, strict=True)
        low, high = (otherwise if end is None else float(end) for end, otherwise in ends)
    except TypeError, ValueError:
        low = high = math.nan
    if not low < high:
        raise InputError(
            f"bounds must be (low, high) with low below high and None for no limit, not {bounds!r}."
        )
    return low, high
