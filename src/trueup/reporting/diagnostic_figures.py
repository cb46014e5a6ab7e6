"""`plot`: the figures of `sensitivity` and `where_wrong`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from trueup.diagnostics.error_profile import ErrorProfile
from trueup.diagnostics.sensitivity import Sensitivity
from trueup.errors import InputError
from trueup.inputs.rows import find_column
from trueup.inputs.schema import CATEGORY, DATE
from trueup.reporting.style import (
    ACCEPTED,
    BLACK_BOX,
    CORRECTED,
    QUIET,
    RISK,
    WARNING,
    figure_style,
)

_PANEL = (3.0, 2.3)
_CURVES, _RANKED = 4, 8
_LINES = {
    "gate_probability": ("gate's probability", CORRECTED),
    "prediction_change": ("change in predictions", BLACK_BOX),
    "accepted_share": ("accepted or forced share", ACCEPTED),
    "accepted_error": ("errors among forced rows", WARNING),
    "risk": ("f0's error rate", RISK),
}


def plot(result: Sensitivity | ErrorProfile, covariates: Sequence[Any] | None = None) -> Figure:
    """Draw the result of `trueup.sensitivity` or `trueup.where_wrong`.

    ``covariates`` names the curves to draw for the latter; by default the four that rank highest.
    """
    with figure_style():
        if isinstance(result, Sensitivity):
            return _sensitivity(result)
        if isinstance(result, ErrorProfile):
            return _profile(result, [covariates] if isinstance(covariates, str) else covariates)
    raise InputError(
        f"A {type(result).__name__} has no figure. Pass the result of trueup.sensitivity or "
        "trueup.where_wrong."
    )


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = count if count <= 4 else 4 if count in (7, 8) else 3
    rows = -(-count // columns)
    figure = Figure((_PANEL[0] * max(min(columns, 3.3), 2), _PANEL[1] * rows + 0.3))
    return figure, [figure.add_subplot(rows, columns, 1 + number) for number in range(count)]


def _sensitivity(result: Sensitivity) -> Figure:
    settings = result.table.groupby("setting", sort=False)
    figure, panels = _panels(len(settings))
    lines = {}
    for panel, (setting, rows) in zip(panels, settings, strict=True):
        # Values are drawn in order, a step apart: the default ranges are geometric.
        steps = np.arange(len(rows))
        for column, (label, colour) in _LINES.items():
            if column in rows and rows[column].notna().any():
                lines[label] = panel.plot(steps, rows[column], ".-", color=colour)[0]
        if "risk_lower" in rows and rows.risk_lower.notna().any():
            band = (rows.risk_lower, rows.risk_upper)
            panel.fill_between(steps, *band, color=RISK, alpha=0.2, linewidth=0)
        if setting != "lipschitz" and result.gate.threshold is not None:
            lines["gate's threshold"] = panel.axhline(result.gate.threshold, c=QUIET, ls="--", lw=1)
        if "quantity" in rows and rows.quantity.notna().any():
            lines["quantity (right)"] = panel.twinx().plot(steps, rows.quantity, ".-", c=RISK)[0]
        for step in steps[rows.is_fitted]:
            lines["as fitted"] = panel.axvline(step, color=QUIET, linestyle=":", linewidth=1)
        ticks = np.unique(np.linspace(0, len(rows) - 1, len(rows) if len(rows) <= 4 else 3).round())
        panel.set_xticks(ticks, [f"{rows.value.iloc[int(tick)]:.4g}" for tick in ticks])
        panel.set_yticks([0, 0.5, 1])
        panel.set_ylim(-0.05, max(1.05, panel.get_ylim()[1]))
        panel.set_xlabel(_short(result.names[setting], 28))
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=2)
    return figure


def _profile(result: ErrorProfile, covariates: Sequence[Any] | None) -> Figure:
    ranking = result.ranking.set_index("covariate")
    if covariates is None:
        covariates = ranking.index[:_CURVES]
    names = [find_column(name, ranking.index) for name in covariates]
    figure, (ranks, distance, *panels) = _panels(2 + len(names))
    scores = ranking.drop(columns="kind").iloc[:_RANKED, 0].fillna(0)
    ranks.barh(-np.arange(len(scores)), scores, color=CORRECTED)
    ranks.set_yticks(-np.arange(len(scores)), [_short(name, 18) for name in scores.index])
    ranks.set(title="Ranking", xlabel=scores.name, xlim=(0, None))

    heights, edges = np.histogram(result.delta, 25)
    distance.stairs(heights, edges, fill=True, color=CORRECTED, alpha=0.6)
    distance.axvspan(*result.delta_interval, color=QUIET, alpha=0.15, linewidth=0)
    distance.set(title="Distance from the truth", xlabel="δ, if f0 is wrong", yticks=[])
    for panel in (ranks, distance):
        panel.xaxis.set_major_locator(MaxNLocator(3))

    curves = [result.curves[result.curves.covariate == name] for name in names]
    for panel, name, curve in zip(panels, names, curves, strict=True):
        _curve(panel, curve, ranking.kind[name])
        panel.set(xlabel=_short(name, 28), title=result.quantity)
        if panel is not panels[0]:
            panel.sharey(panels[0])
    if panels:
        panels[0].autoscale(axis="y")
    return figure


def _curve(panel: Axes, curve: pd.DataFrame, kind: str) -> None:
    panel.axhline(0, color=BLACK_BOX, linewidth=1)
    panel.yaxis.set_major_locator(MaxNLocator(4))
    if kind == CATEGORY:
        gaps = curve["mean"] - np.average(curve["mean"], weights=curve.labels)
        curve = curve.loc[(gaps**2 * curve.labels).nlargest(_RANKED).index.sort_values()]
        steps = np.arange(len(curve))
        panel.vlines(steps, curve.lower, curve.upper, color=CORRECTED)
        panel.plot(steps, curve["mean"], "o", color=CORRECTED)
        panel.set_xticks(steps, [_short(name, 10) for name in curve.value], rotation=40, ha="right")
        return
    places = curve.value.infer_objects().to_numpy()
    panel.fill_between(places, curve.lower, curve.upper, color=CORRECTED, alpha=0.2, linewidth=0)
    panel.plot(places, curve["mean"], ".-", color=CORRECTED)
    if kind == DATE:
        panel.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        panel.xaxis.set_major_locator(MaxNLocator(4))


def _short(name: Any, most: int) -> str:
    text = str(name)
    return text if len(text) <= most else f"{text[: most - 1]}…"
