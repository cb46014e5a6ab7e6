"""Numbers as a report writes them."""

import math
from collections.abc import Callable
from dataclasses import replace

from trueup.inference.collection import Estimates
from trueup.inference.estimates import RiskEstimate, rounded

_SHARES = (
    "accuracy", "error_rate", "class_share", "confusion", "precision", "recall", "win_rate", "mean",
)  # fmt: skip


def number(value: float) -> str:
    """Three significant digits, without an exponent for everyday sizes."""
    if math.isnan(value):
        return "unknown"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:#.3g}".rstrip(".")
    return "0" if value == 0 else text.replace("-", "−")


def percent(share: float) -> str:
    return "unknown" if math.isnan(share) else f"{share:.1%}"


def points(change: float) -> str:
    return number(change) if not math.isfinite(change) else f"{100 * change:+.1f}".replace("-", "−")


def is_rate(estimate: RiskEstimate) -> bool:
    """A mean is a rate if the labels are 0 or 1."""
    is_bounded = estimate.uncertainty.limits in ((0, 1), (-1, 1))
    return estimate.metric in _SHARES and (estimate.metric != "mean" or is_bounded)


def in_target_units(found: Estimates) -> Estimates:
    """With each mean squared error as its root."""

    def root(each: RiskEstimate) -> RiskEstimate:
        value, *ends = (
            max(x, 0) ** 0.5 for x in (each.value, *each.interval, *each.labels_only_interval)
        )
        own, alone = (ends[0], ends[1]), (ends[2], ends[3])
        return replace(each, metric="RMSE", value=value, interval=own, labels_only_interval=alone)

    return replace(found, estimates=tuple(root(e) if e.metric == "mse" else e for e in found))


def shown_interval(estimate: RiskEstimate) -> tuple[float, float]:
    """If the labels do not stand for the pool, the interval for rows like them."""
    return estimate.labels_only_interval if estimate.shifted else estimate.interval


def writer(estimate: RiskEstimate) -> Callable[[float], str]:
    """How to write this estimate's figures: rates to a tenth of a point, others by its width."""
    if is_rate(estimate):
        return points if estimate.is_difference else percent

    def write(value: float) -> str:
        text = rounded(estimate.value, *shown_interval(estimate), value)[-1]
        return text.replace("-", "−") if math.isfinite(value) else number(value)

    return write


def with_interval(estimate: RiskEstimate) -> str:
    """Such as "62.0% (90% interval 57.1% to 66.6%)"."""
    if math.isnan(estimate.value):
        return "unknown"
    write, (low, high) = writer(estimate), shown_interval(estimate)
    unit = " points" * (write is points)
    span = f"{100 * estimate.level:g}% interval {write(low)} to {write(high)}"
    text = f"{write(estimate.value)}{unit} ({span})"
    return text + " on the labelled rows; unknown for the others" * estimate.shifted
