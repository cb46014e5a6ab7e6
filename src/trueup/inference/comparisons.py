"""Differences between estimates whose errors are correlated, and ranks that hold jointly."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from trueup.arrays import Floats, Ints
from trueup.inference.estimates import ALL_ROWS, RiskEstimate
from trueup.inference.interval import Uncertainty

_DRAWS = 4000


def difference(first: RiskEstimate, second: RiskEstimate, correlation: float) -> RiskEstimate:
    """``first`` less ``second``."""
    pair, level = (first, second), first.level
    matrix = np.array([[1, correlation], [correlation, 1]])
    low, high = _lower_ends(pair, matrix, level)[[0, 1], [1, 0]] * [1, -1]
    value = first.value - second.value
    variance = float(_joined(first.standard_error, second.standard_error, correlation)) ** 2
    parts = {
        name: part + second.variance_parts[name] for name, part in first.variance_parts.items()
    }
    parts = {name: part * variance / (sum(parts.values()) or 1.0) for name, part in parts.items()}

    alone = first.labels_only - second.labels_only
    own = [np.abs(np.subtract(each.labels_only_interval, each.labels_only)) for each in pair]
    below, above = _joined(own[0], own[1][::-1], correlation)
    gain = ((below + above) / (high - low)) ** 2 if 0 < high - low + below + above < math.inf else 1
    labels = first.n_labels + second.n_labels
    ends = [replace(each.uncertainty, variance=math.inf).interval(level) for each in pair]
    limits = ends[0][0] - ends[1][1], ends[0][1] - ends[1][0]
    scale = ((high - low) / (2 * ndtri((1 + level) / 2))) ** 2 / (variance or 1.0)
    return replace(
        first,
        value=value,
        interval=(float(low), float(high)),
        standard_error=math.sqrt(variance),
        coefficients=np.empty(0),
        coefficient_spread=np.empty(0),
        controls=(),
        variance_parts=parts,
        effective_labels=labels * float(gain),
        labels_only=alone,
        labels_only_interval=(float(alone - below), float(alone + above)),
        n_labels=labels,
        n_pool=first.n_pool + second.n_pool,
        n_skipped=first.n_skipped + second.n_skipped,
        uncertainty=Uncertainty(value, limits, scale * parts["labels"], scale * parts["pool"]),
        population=second.population if first.population == ALL_ROWS else first.population,
        notes=tuple(dict.fromkeys([*first.notes, *second.notes])),
        slice=None,
        is_difference=True,
        uncorrected=first.uncorrected - second.uncorrected,
        title=f"{first.measure} of {first.slice} less that of {second.slice}",
    )


def rank_ranges(estimates: Sequence[RiskEstimate], correlations: Floats) -> tuple[Ints, Ints]:
    """The best and the worst rank of each, from intervals for all differences at once (Tukey)."""
    errors = np.nan_to_num([each.standard_error for each in estimates], posinf=0)
    errors = np.where(errors > 0, errors, errors.max() or 1.0)
    sizes, axes = np.linalg.eigh(correlations)
    normal = np.random.default_rng(0).standard_normal((_DRAWS, len(errors)))
    draws = normal @ (axes * np.sqrt(sizes.clip(0))).T * errors
    spreads = np.maximum(_joined(errors[:, None], errors, correlations), 1e-6 * errors.min())
    largest = np.zeros(_DRAWS)
    for draw, spread in zip(draws.T, spreads, strict=True):
        scores: Floats = (draws - draw[:, None]) / spread
        largest = largest.clip(scores.max(axis=1))
    level = estimates[0].level
    joint = max(2 * float(ndtr(np.quantile(largest, level))) - 1, level)
    beats = _lower_ends(estimates, correlations, joint) > 0
    return 1 + beats.sum(axis=0), len(estimates) - beats.sum(axis=1)


def _lower_ends(estimates: Sequence[RiskEstimate], correlations: Floats, level: float) -> Floats:
    """Entry (a, b) is the lower end of the interval for a less b.

    Each estimate's own interval shows its variance on the side that matters (Newcombe, 1998).
    """
    values = np.array([each.value for each in estimates])
    known = [each.uncertainty for each in estimates]
    ends = np.array([each.interval(level) for each in known])
    inner = np.array([replace(each, slack=(0.0, 0.0)).interval(level) for each in known])
    # Pairs that have always agreed may still differ, by as much as one surprise allows.
    surprises = np.array([each.surprises if each.back is float else (0, 0) for each in known])
    with np.errstate(invalid="ignore"):
        apart: Floats = inner - values[:, None]
        own = abs(apart)
        slack: Floats = np.nan_to_num(abs(ends - inner), posinf=math.inf)
        least: Floats = np.minimum(float(ndtri((1 + level) / 2)) ** 2 * surprises, own)
        reach = _joined(own[:, :1], own[:, 1], correlations).clip(least[:, :1]).clip(least[:, 1])
        reach += slack[:, :1] + slack[:, 1]
        lower: Floats = values[:, None] - values - reach
        # Whatever the correlation, the two intervals' far ends are a bound.
        bound: Floats = ends[:, :1] - ends[:, 1]
        return np.fmax(lower, bound)


def _joined(first: Any, second: Any, correlation: Any) -> Floats:
    """The spread of a difference, for numbers or arrays."""
    with np.errstate(invalid="ignore"):
        squares = np.asarray(first**2 + second**2 - 2 * correlation * first * second)
    return np.where(np.isinf(first + second), math.inf, squares.clip(0) ** 0.5)
