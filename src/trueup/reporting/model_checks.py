"""Figures that hold the model's forecasts against held-out labels. Call them in `figure_style`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.stats import binom

from trueup.arrays import Floats
from trueup.diagnostics.comparison import SHARES, Comparison
from trueup.reporting.findings import Run
from trueup.reporting.style import BLACK_BOX, CORRECTED, QUIET, new_axes

_REPLICATES = 300
_MOST_LABELS = 2000
_MOST_CLASSES = 12
_NAME_LENGTH = 14


def check_figures(run: Run) -> Iterator[tuple[Figure, str]]:
    """A calibration plot and a posterior predictive check, each with its caption."""
    held_out, rng = run.comparison, np.random.default_rng(run.seed)
    if held_out is None:
        return
    band = f"{100 * run.level:g}%"
    if held_out.quantiles is None:
        yield (
            _reliability(held_out, run.has_black_box),
            "Calibration on held-out labels, in bins of equal size. Points below the diagonal "
            "are overconfident.",
        )
        yield (
            _class_counts(held_out, run.problem.classes, rng),
            f"Posterior predictive check. Bars hold {band} of the counts that the held-out "
            "probabilities would give, and dots are the labels' counts.",
        )
        return
    link = run.corrector.link_
    half = len(SHARES) // 2
    ends = zip(held_out.quantiles.T[:half], held_out.quantiles.T[::-1], strict=False)
    held = np.array([link.covers(low, high, held_out.labels).mean() for low, high in ends])
    yield (
        _coverage(1 - 2 * SHARES[:half], held, len(held_out.rows), run.level),
        f"Calibration on held-out labels. Calibrated intervals stay in the band {band} of the time "
        "at each level. Those for whole numbers include both ends, and so hold more.",
    )
    if not link.period:
        yield (
            _distribution(held_out, held_out.quantiles, str(run.target), rng),
            f"Posterior predictive check. The band holds {band} of the samples that the held-out "
            "forecasts would give, and the line is the labels' own distribution.",
        )


def _ends(level: float) -> list[float]:
    return [(1 - level) / 2, (1 + level) / 2]


def _in_percent(axes: object) -> None:
    for name in ("xaxis", "yaxis"):
        getattr(axes, name).set_major_formatter(PercentFormatter(1))


def _reliability(held_out: Comparison, has_f0: bool) -> Figure:
    figure, axes = new_axes("probability of the predicted class", "share that is right")
    axes.plot([0, 1], [0, 1], color=QUIET, linewidth=1, linestyle=":")
    bins = int(np.clip(len(held_out.rows) // 25, 2, 10))
    curves = [("corrected", held_out.corrected, CORRECTED), ("f0", held_out.f0, BLACK_BOX)]
    for name, probabilities, colour in curves[: 1 + has_f0]:
        right = probabilities.argmax(axis=1) == held_out.labels
        rows = pd.DataFrame({"stated": probabilities.max(axis=1), "right": right})
        means = rows.groupby(np.ceil(bins * rows.stated.rank(pct=True))).mean()
        axes.plot(means.stated, means.right, "o-", color=colour, markersize=4, label=name)
    _in_percent(axes)
    axes.legend(loc="upper left")
    return figure


def _class_counts(held_out: Comparison, classes: np.ndarray, rng: np.random.Generator) -> Figure:
    weights = np.ones(len(held_out.rows)) if held_out.weights is None else held_out.weights
    weights = (weights / weights.mean())[:_MOST_LABELS]
    counts = np.bincount(held_out.labels[:_MOST_LABELS], weights, len(classes))
    shown = np.argsort(-counts, kind="stable")[:_MOST_CLASSES]
    chances = held_out.corrected[:_MOST_LABELS, shown]
    replicates = weights @ (rng.random((_REPLICATES, *chances.shape)) < chances)
    low, high = np.quantile(replicates, _ends(held_out.level), axis=0)
    figure, axes = new_axes("held-out labels", "")
    places = -np.arange(len(shown))
    axes.hlines(places, low, high, color=CORRECTED, alpha=0.3, linewidth=8)
    axes.plot(counts[shown], places, "o", color="black", markersize=4)
    axes.set_yticks(places, [str(name)[:_NAME_LENGTH] for name in classes[shown]])
    axes.set_ylim(places[-1] - 0.7, 0.7)
    return figure


def _coverage(levels: Floats, held: Floats, labels: int, level: float) -> Figure:
    figure, axes = new_axes("level of the interval", "labels inside")
    low, high = (binom.ppf(end, labels, levels) / labels for end in _ends(level))
    axes.fill_between(levels, low, high, color=QUIET, alpha=0.2, linewidth=0)
    axes.plot(levels, held, "o-", color=CORRECTED, markersize=3)
    _in_percent(axes)
    return figure


def _distribution(
    held_out: Comparison, quantiles: Floats, target: str, rng: np.random.Generator
) -> Figure:
    labels, quantiles = held_out.labels[:_MOST_LABELS], quantiles[:_MOST_LABELS]
    picks = rng.integers(len(SHARES), size=(_REPLICATES, len(labels)))
    shares = np.linspace(0.02, 0.98, 49)
    replicates = np.quantile(quantiles[np.arange(len(labels)), picks], shares, axis=1)
    low, high = np.quantile(replicates, _ends(held_out.level), axis=1, method="nearest")
    figure, axes = new_axes(target[: 3 * _NAME_LENGTH], "labels at or below")
    axes.fill_betweenx(shares, low, high, color=CORRECTED, alpha=0.3, linewidth=0)
    axes.plot(np.quantile(labels, shares), shares, color="black", linewidth=1.2)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
