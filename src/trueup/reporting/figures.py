"""The figures of a run's report. Call these inside `figure_style`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from trueup.diagnostics.comparison import Comparison
from trueup.reporting.findings import Run
from trueup.reporting.style import BLACK_BOX, CORRECTED, QUIET, WARNING, new_axes
from trueup.selective.guarantee import Guarantee

_MOST_POINTS = 600


def run_figures(run: Run) -> Iterator[tuple[Figure, str]]:
    """Each figure with its caption."""
    held_out = run.comparison
    if run.is_regression:
        yield (
            _residuals(run),
            "Each dot is a label. Where the dots stray from zero, f0 is off; the line is the "
            "average correction applied to rows with that f0.",
        )
        if held_out:
            yield (
                _error_sizes(held_out, run.gate.is_open),
                f"Errors on held-out labels ({held_out.method}). A higher curve is better.",
            )
    if run.guarantee and len(curve := run.model.risk_coverage()):
        yield (
            _risk_coverage(curve, run.guarantee),
            "The audit's error rate as less confident rows are let in. Only the accepted share "
            "carries the guarantee.",
        )


def _residuals(run: Run) -> Figure:
    training, problem = run.corrector.training_, run.problem
    figure, axes = new_axes("f0", "label − f0")
    shown = np.flatnonzero(~training.wild)
    shown = shown[:: -(-len(shown) // _MOST_POINTS)]
    axes.axhline(0, color=BLACK_BOX, linewidth=1, label="f0")
    residuals = (training.labels - training.f0)[shown]
    axes.plot(training.f0[shown], residuals, "o", color=QUIET, markersize=3, alpha=0.55, mew=0)
    if run.gate.is_open:
        f0 = problem.f0
        rows = pd.DataFrame({"f0": f0, "shift": run.predictions.trueup_prediction.to_numpy() - f0})
        means = rows.groupby(np.ceil(15 * rows.f0.rank(pct=True))).mean()
        axes.plot(means.f0, means["shift"], ".-", color=CORRECTED, linewidth=2, label="corrected")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return figure


def _error_sizes(held_out: Comparison, is_corrected: bool) -> Figure:
    figure, axes = new_axes("size of the error", "labels within that size")
    shares = np.linspace(0, 0.98, 99)
    curves = [("f0", held_out.f0, BLACK_BOX), ("corrected", held_out.corrected, CORRECTED)]
    for name, predicted, colour in curves[: 1 + is_corrected]:
        sizes = np.quantile(np.abs(predicted - held_out.labels), shares)
        axes.plot(sizes, shares, color=colour, label=name)
    axes.set(xlim=(0, None), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    return figure


def _risk_coverage(curve: pd.DataFrame, guarantee: Guarantee) -> Figure:
    figure, axes = new_axes("share of rows kept", "error rate among them")
    curve = curve[curve.audit_rows >= 10]
    axes.plot(curve.share, curve.errors / curve.audit_rows, color=CORRECTED, label="in the audit")
    axes.axhline(guarantee.max_error, color=WARNING, linewidth=1, linestyle="--", label="allowed")
    if guarantee.holds:
        axes.axvspan(
            0, guarantee.accepted_share, color=CORRECTED, alpha=0.1, lw=0, label="accepted"
        )
    axes.set(xlim=(0, 1), ylim=(0, 1.3 * axes.get_ylim()[1]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="upper left", ncols=3, columnspacing=1, handlelength=1.4)
    return figure
