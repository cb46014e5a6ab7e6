"""Tables, figures and text for the minimax study."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy.stats import gmean

import trueup
from analysis import harness
from analysis.studies.minimax_classes import NOISE, Holder, Sobolev

CELL = ["part", "beta", "d", "method", "labels", "size", "width", "delta"]
OURS = ("trueup", "trueup, small basis")
HOLDOUT = "holdout (Zhou)"


def summarise(fits: pd.DataFrame) -> pd.DataFrame:
    by_cell = fits.groupby(CELL, sort=False, dropna=False).risk
    return by_cell.agg(risk="mean", error="sem", runs="size").reset_index()


def worst(cells: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return cells.loc[cells.groupby(by, sort=False).risk.idxmax()]


def slope(x: pd.Series, y: pd.Series, theory: float, tolerance: float) -> dict[str, object]:
    """The least-squares slope on log scales, its 95% interval, and whether it is near theory."""
    if not (y > 0).all():
        return {"theory": theory, "slope": np.nan, "95% interval": "", "within": "no"}
    fit = sm.OLS(np.log(y.to_numpy()), sm.add_constant(np.log(x.to_numpy(float)))).fit()
    return {
        "theory": theory,
        "slope": fit.params[1],
        "95% interval": "{:.3f} to {:.3f}".format(*fit.conf_int()[1]),
        "within": "yes" if abs(fit.params[1] - theory) <= tolerance else "no",
    }


def label_slopes(plateau: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (beta, d, method), curve in plateau.groupby(["beta", "d", "method"], sort=False):
        holder = Holder(beta, d)
        of_radius = slope(curve.labels, np.sqrt(curve.risk), -holder.exponent / 2, 0.05)
        rows.append(
            {
                "class": str(holder),
                "method": method,
                **slope(curve.labels, curve.risk, -holder.exponent, 0.1),
                "δc's slope": f"{of_radius['slope']:.3f} ({of_radius['95% interval']})",
                "δc's theory": of_radius["theory"],
                "risk / rate, first and last n": "{:.2f}, {:.2f}".format(
                    *(curve.risk / curve.rate).iloc[[0, -1]]
                ),
            }
        )
    return pd.DataFrame(rows)


def delta_slopes(below: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (beta, d, method), cells in below.groupby(["beta", "d", "method"], sort=False):
        null, curve = cells[cells.delta == 0].iloc[0], worst(cells[cells.delta > 0], ["size"])
        rows.append(
            {
                "class": str(Holder(beta, d)),
                "method": method,
                **slope(curve.delta, curve.risk - null.risk, 2.0, 0.2),
                "n × risk / σ² at δ = 0": "{:.2f} ± {:.2f}".format(
                    *null[["risk", "error"]] * null.labels / NOISE**2
                ),
            }
        )
    return pd.DataFrame(rows)


def pinsker_table(cells: pd.DataFrame, ellipsoids: Sequence[Sobolev]) -> pd.DataFrame:
    rows = []
    for sobolev in ellipsoids:
        for labels, found in cells[cells.beta == sobolev.beta].groupby("labels"):
            bound = trueup.minimax.pinsker_bound(
                labels, sobolev.beta, radius=sobolev.radius, noise=NOISE
            )
            ratios = {
                cell.method: f"{cell.risk / bound:.2f} ± {cell.error / bound:.2f}"
                for cell in found.itertuples()
            }
            case = {"β": sobolev.beta, "radius": round(sobolev.radius), "labels": labels}
            rows.append({**case, "bound": f"{bound:.5f}", **ratios})
    return pd.DataFrame(rows)


def draw_rates(plateau: pd.DataFrame, path: Path) -> None:
    classes = plateau.groupby(["beta", "d"], sort=False)
    figure = Figure((2.8 * len(classes), 3.2), layout="constrained")
    panels = figure.subplots(1, len(classes), squeeze=False, sharey=True)[0]
    for axes, (key, cells) in zip(panels, classes, strict=True):
        for method, curve in cells.groupby("method", sort=False):
            axes.errorbar(curve.labels, curve.risk, curve.error, label=method)
        axes.plot(curve.labels, curve.rate, "k--", label="rate, constant 1")
        axes.set(xscale="log", yscale="log", title=str(Holder(*key)), xlabel="labels")
    panels[0].set_ylabel("worst risk")
    panels[-1].legend(fontsize="small", frameon=False)
    figure.savefig(path, dpi=80)


def draw_phases(grid: pd.DataFrame, plateau: pd.DataFrame, path: Path) -> None:
    classes = grid[grid.method == "trueup"].groupby(["beta", "d"], sort=False)
    figure = Figure((2.8 * len(classes) + 0.8, 3.2), layout="constrained")
    panels = figure.subplots(1, len(classes), squeeze=False, sharey=True)[0]
    for axes, (key, cells) in zip(panels, classes, strict=True):
        # The worst case within δ includes every smaller residual.
        share = cells.groupby("labels").risk.cummax() / cells.delta**2
        dots = axes.scatter(cells.labels, cells.delta, 50, share, norm=LogNorm(0.03, 1.2))
        curve = plateau.query("method == 'trueup' and beta == @key[0] and d == @key[1]")
        axes.plot(curve.labels, np.sqrt(curve.risk), "r", label="measured δc")
        axes.plot(curve.labels, np.sqrt(curve.rate), "k--", label="δc, constant 1")
        axes.set(xscale="log", yscale="log", title=str(Holder(*key)), xlabel="labels")
    panels[0].set_ylabel("δ")
    panels[-1].legend(fontsize="small", frameon=False, loc="lower left")
    figure.colorbar(dots, ax=panels, label="trueup's worst risk over f0's")
    figure.savefig(path, dpi=80)


def findings(slopes: pd.DataFrame, deltas: pd.DataFrame, plateau: pd.DataFrame) -> str:
    lines = []
    for name, table in (("n (and so for δc)", slopes), ("δ", deltas)):
        ours = table[table.method.isin(OURS)]
        missed = [
            f"{row['method']} at {row['class']} ({row['slope']:.3f} for {row['theory']:.3f})"
            for _, row in ours[ours.within == "no"].iterrows()
        ]
        lines.append(
            f"The slope in {name} is within tolerance in {len(ours) - len(missed)} of trueup's "
            f"{len(ours)} cases." + (f" It misses for {'; '.join(missed)}." if missed else "")
        )
    risks = plateau.pivot_table("risk", ["labels", "beta", "d"], "method")
    for peer in (HOLDOUT, "from scratch"):
        ratio = risks["trueup"] / risks[peer]
        by_labels = ratio.groupby("labels").agg(gmean)
        lines.append(
            f"trueup's worst risk over that of *{peer}* is {gmean(ratio):.2f}: "
            f"{by_labels.iloc[0]:.2f} at {by_labels.index[0]} labels and {by_labels.iloc[-1]:.2f} "
            f"at {by_labels.index[-1]:,}. "
            f"trueup loses in {(ratio > 1).sum()} of {len(ratio)} cells."
        )
    return "\n".join(f"- {line}" for line in lines)


def write(out: Path, fits: pd.DataFrame, ellipsoids: Sequence[Sobolev]) -> None:
    cells = summarise(fits)
    grid, below, edge = (cells[cells.part == part] for part in ("grid", "below", "pinsker"))
    plateau = worst(grid[grid.method != "f0 alone"], ["beta", "d", "method", "labels"])
    plateau["rate"] = [
        Holder(cell.beta, cell.d).critical_norm(cell.labels) ** 2 for cell in plateau.itertuples()
    ]
    slopes, deltas = label_slopes(plateau), delta_slopes(below)
    out.mkdir(parents=True, exist_ok=True)
    draw_rates(plateau, out / "minimax_rates.png")
    draw_phases(grid, plateau, out / "minimax_phases.png")
    classes = [Holder(*key) for key in grid.groupby(["beta", "d"], sort=False).groups]
    at_edge = plateau[plateau.method == "trueup"]["size"] == grid["size"].max()
    text = f"""
# The model against the minimax rates

Risk is the mean squared distance from the true function, with normal noise of σ = {NOISE}. No
method is told β. [The method page](../docs/minimax.md) defines the classes and the methods.

{findings(slopes, deltas, plateau)}

These comparisons are above the transition, where theory gives f0 no value. Its value is below it.

## Above the transition

The worst mean risk over {grid["size"].nunique()} bump widths, each as tall as the class allows, at
{grid.labels.min()} to {grid.labels.max():,} labels. The radii stay fixed:
{"; ".join(f"{holder.radius:.0f} for {holder}" for holder in classes)}.
f0 alone has risk δ² at any n.

![Worst risk against labels](minimax_rates.png)

The tolerance is 0.1. The critical radius δc is the root of this worst risk, so its slope is half as
steep and its tolerance of 0.05 is the same test. Intervals come from the regression's residuals.
No method can beat the rate for long, so a slope steeper than theory means a constant that is still
falling. With few labels, bumps somewhat above δc leave trueup's gate shut, and in three dimensions
the labels are too sparse for any of the methods to trace the widest bumps.

{harness.markdown_table(slopes)}

A cell has {grid.runs.max()} runs at the fewest labels and {grid.runs.min()} at the most, and the
median Monte Carlo error of a worst risk is {(plateau.error / plateau.risk).median():.0%}. A maximum
of noisy means runs high by about that much. The widest bumps were trueup's worst in
{at_edge.sum()} of {len(at_edge)} cells; only there may wider ones be worse still.

## The phase diagram

Below the critical radius trueup does as well as f0 and no better (yellow). Above it, the risk
stops growing with δ.

![Phase diagram](minimax_phases.png)

## Below the transition

{below.labels.max()} labels, {below.runs.max()} runs, and δ from
{below["size"][below.delta > 0].min()} to {below["size"].max()} of the rate's δc; the worst of
{below.width.nunique()} widths at each δ, less the risk at δ = 0. The tolerance is 0.2. A blank
slope means that this net risk was not positive. The last column is the price of false openings;
[the gate study](gate_against_holdout.md) measures it with more runs.

{harness.markdown_table(deltas.drop(columns="theory"))}

## Pinsker's constant

Risk over Pinsker's bound, ± one Monte Carlo error, on the least favourable functions of a Sobolev
ellipsoid in one dimension. Only a method that knows β and the radius is sure to approach 1.

{harness.markdown_table(pinsker_table(edge, ellipsoids))}
"""
    harness.write_report(out, "minimax", text, cells)
