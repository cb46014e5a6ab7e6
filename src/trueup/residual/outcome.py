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
_PLAIN = 3.0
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
    """

    noise: str = "normal"
    bounds: tuple[float, float] = OPEN
    period: float | None = None
    is_firm: bool = True
    is_inferred: bool = False

    def plain(self) -> Outcome:
        return replace(self, noise="normal", is_inferred=False)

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
    found = _inferred(labels, f0, pool) if len(labels) >= _FEWEST_LABELS else _few(labels, pool)
    if bounds is not None:
        limits = _checked_bounds(bounds)
        is_within = limits[0] >= found.bounds[0] and limits[1] <= found.bounds[1]
        is_kept = is_within or (found.noise == "ordinal" and np.isfinite(limits).all())
        found = replace(found if is_kept else found.plain(), bounds=limits, is_firm=True)
    if name == "auto":
        return found
    if name in CALIBRATED:
        return replace(found, noise=name, is_inferred=False)
    if bounds is not None or name == found.noise:
        return Outcome(name, found.bounds)
    return Outcome(name)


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


def _inferred(labels: Floats, f0: Floats, pool: Floats) -> Outcome:
    steps, is_share = steps_per_unit(labels), pool.min() >= 0 and pool.max() <= 1
    if np.isin(labels, [0, 1]).all() and is_share:
        return Outcome("binomial", (0.0, 1.0))
    if np.ptp(labels) == 0:
        return Outcome()
    line = _Line.of(labels, f0, 0.5 / steps if steps else 0.0)
    if steps and (scale := _rating_scale(labels, pool, line)):
        return Outcome("ordinal", scale, is_inferred=True)
    (low, is_piled), (high, is_capped) = (_limit(labels, line, side) for side in (-1, 1))
    if is_share and labels.min() >= 0 and labels.max() <= 1 and np.ptp(labels) > 0.5:
        low, high = max(low, 0.0), min(high, 1.0)
    # Firm limits are those that labels pile up on, or that f0 crosses while no label does.
    is_firm = bool(is_piled or is_capped or pool.min() < low or pool.max() > high)
    if low < 0 <= pool.min() and _grows_from_zero(labels, f0, pool, line):
        low = 0.0
    if low == 0 and high == math.inf and (steps == 1 or is_piled) and pool.mean() > 0:
        return Outcome("count" if steps == 1 else "amount", (low, high), None, is_firm, True)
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
    is_crossed = line.against_no_limit(end, side) > _PLAIN
    # Rounded labels tie by chance, so a pile at an unusual value must stand out from the rest.
    ties = np.unique(labels, return_counts=True)[1][::-side]
    stands_out = end in _USUAL_LIMITS[side] or ties[0] >= max(5, 2 * int(ties[1:].max()))
    if _is_piled(labels, end) and stands_out and (is_crossed or (end == 0 and side < 0)):
        return end, True
    usual = _USUAL_LIMITS[side] * bool(labels.min() >= 0)
    limit = next((each for each in usual if side * each >= side * end), side * math.inf)
    is_plain = np.isfinite(limit) and line.against_no_limit(limit, side) > _PLAIN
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
    return bool(evidence > (0.0 if is_likely else _PLAIN))


def _rating_scale(labels: Floats, pool: Floats, line: _Line) -> tuple[float, float] | None:
    """The ends of a usual scale, if the labels pile up at its top or f0 rates on it too."""
    top = float(labels.max())
    is_capped = _is_piled(labels, top) and line.against_no_limit(top, 1) > _PLAIN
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
