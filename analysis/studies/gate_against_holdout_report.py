"""Tables, figures and text for the study of the gate against the holdout."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean

from analysis import harness
from analysis.benchmarks.regression import HARM
from analysis.presentation import plus_minus

DEFAULTS = ("gate 0.75", "holdout 0.2")
FAR = 1.2
CELL = ["noise", "labels", "distance", "rule"]


def risk_ratio(fits: pd.DataFrame) -> pd.Series:
    """The default gate's mean risk over the default holdout's, paired by run, with its error."""
    by_run = fits.pivot_table("risk", "seed", "rule", "sum")
    gate, held = (by_run[rule] for rule in DEFAULTS)
    ratio = gate.mean() / held.mean() if held.any() else np.nan
    return pd.Series({"ratio": ratio, "error": (gate - ratio * held).sem() / (held.mean() or 1)})


def ratio_text(fits: pd.DataFrame) -> str:
    return "{:.2f} ± {:.2f}".format(*risk_ratio(fits))


def by_rule(fits: pd.DataFrame) -> pd.DataFrame:
    """Every rule, pooled over the kinds of noise. A run's kinds share covariates: one draw."""
    rows = []
    for (labels, rule), own in fits.groupby(["labels", "rule"]):
        null, off = own[own.distance == 0], own[own.distance > 0]
        runs, far = null.groupby("seed"), off[off.distance >= FAR].groupby("seed")
        rows.append(
            {
                "labels": labels,
                "rule": rule,
                "false openings": plus_minus(runs.opens.mean()),
                "risk of one": null.risk[null.opens].mean(),
                "n × risk, f0 right": plus_minus(labels * runs.risk.mean(), 2),
                "harm, f0 right": plus_minus(runs.harm.mean()),
                "harm, f0 off": plus_minus(off.groupby("seed").harm.mean()),
                "risk, f0 far off": plus_minus(far.risk.mean()),
            }
        )
    return pd.DataFrame(rows)


def labels_to_match(curves: pd.DataFrame) -> pd.DataFrame:
    """For each of trueup's scores, where each peer's curve first reaches it; inf if never."""
    cells = curves.pivot_table("score", ["table", "labels"], "method", sort=False)
    scores = cells.groupby("labels").agg(gmean)
    logs = np.log(scores.index.to_numpy(float))
    needed = {
        peer: np.exp(np.interp(-scores.trueup, -scores[peer].cummin(), logs, right=np.inf))
        for peer in scores.columns.drop("trueup")
    }
    return pd.DataFrame(needed, scores.index).iloc[:-1]


def matching_table(curves: pd.DataFrame) -> pd.DataFrame:
    """`labels_to_match` with jackknife errors over the splits."""
    found = labels_to_match(curves)
    others = np.array([labels_to_match(curves[curves.seed != s]) for s in curves.seed.unique()])
    errors = np.where(np.isinf(others), np.nan, others).std(axis=0) * np.sqrt(len(others) - 1)

    def cell(value: float, error: float) -> str:
        if np.isinf(value):
            return f"over {curves.labels.max()}"
        if np.isclose(value, curves.labels.min()):
            return f"{value:.0f} or fewer"
        return f"{value:.0f}" if np.isnan(error) else f"{value:.0f} ± {error:.0f}"

    text = pd.DataFrame(np.vectorize(cell)(found, errors), found.index, found.columns)
    return text.reset_index(names="trueup's labels")


def draw_simulation(fits: pd.DataFrame, path: Path) -> None:
    sizes = fits[fits.rule.isin(DEFAULTS)].groupby("labels")
    figure = Figure((3.2 * len(sizes), 6.4), layout="constrained")
    panels = figure.subplots(3, len(sizes), squeeze=False, sharex=True, sharey="row")
    names = {"opens": "share corrected", "harm": "harm rate", "risk": "risk / σ²"}
    for column, (labels, own) in zip(panels.T, sizes, strict=True):
        for axes, (key, name) in zip(column, names.items(), strict=True):
            for rule, runs in own.groupby("rule"):
                cells = runs.groupby(["distance", "seed"])[key].mean().groupby("distance")
                axes.errorbar(cells.mean().index, cells.mean(), cells.sem(), label=rule)
            axes.set_ylabel(name)
            axes.label_outer()
        column[0].set_title(f"{labels} labels")
        column[-1].set_xlabel("δ / σ")
    panels[0, -1].legend(frameon=False)
    figure.savefig(path, dpi=80)


def draw_curves(cells: pd.DataFrame, path: Path) -> None:
    tables = cells.groupby("table")
    figure = Figure((11, 2.2 * (len(tables) // 5 + 1)), layout="constrained")
    for position, (name, own) in enumerate(tables, 1):
        axes = figure.add_subplot(len(tables) // 5 + 1, 5, position, xscale="log", title=name)
        for method, curve in own.groupby("method", sort=False):
            width = 2.5 if method == "trueup" else 1
            axes.plot(curve.labels, curve.score, label=method, linewidth=width)
        axes.set_xticks(curve.labels, curve.labels)
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="lower right", frameon=False)
    figure.supxlabel("labels")
    figure.supylabel("test MSE over f0's")
    figure.savefig(path, dpi=80)


def write(out: Path, fits: pd.DataFrame, curves: pd.DataFrame) -> None:
    fits = fits.assign(rule=fits.method + " " + fits.setting.astype(str))
    measures = fits.groupby(CELL, sort=False)[["risk", "opens", "harm", "coverage"]]
    cells = measures.mean().join(measures.sem().add_suffix("_error")).assign(runs=measures.size())
    scores = curves.groupby(["table", "labels", "method"], sort=False).score
    scores = scores.agg(score="mean", score_error="sem").reset_index()
    out.mkdir(parents=True, exist_ok=True)
    draw_simulation(fits, out / "gate_against_holdout.png")
    draw_curves(scores, out / "gate_against_holdout_curves.png")

    ratios = fits.groupby(["labels", "noise", "distance"], sort=False).apply(ratio_text)
    numbers = fits.groupby(["distance", "labels", "noise"]).apply(risk_ratio).ratio
    null, far = numbers[0.0], numbers[FAR:]
    between = numbers.drop([0.0, *far.index.unique("distance")])
    scaled = fits.assign(
        risk=fits.risk * fits.labels, seed=fits.groupby(["labels", "seed"]).ngroup()
    )
    worst = numbers.idxmax()
    covered = fits.dropna(subset="coverage")
    coverage = covered.pivot_table("coverage", ["labels", "noise"], "distance", sort=False)
    coverage_error = cells.coverage_error.median()
    by_method = scores.pivot_table("score", ["table", "labels"], "method")
    behind = by_method.trueup / by_method.drop(columns="trueup").min(axis=1)
    counts = cells.runs.groupby("labels").max()
    text = f"""
# The gate against the holdout

*Gate t* is trueup at threshold t. *Holdout s* is Zhou's estimator: Matérn kernel ridge, kept if it
beats f0 on a share s of the labels. The defaults are {" and ".join(DEFAULTS)}. The truth is f0 plus
a random smooth function of three covariates, at distance δ. Risk is the mean squared distance from
the truth over the noise variance σ², and harm is an expected test MSE above {HARM} times f0's.
Each ± is one Monte Carlo error. With f0 right there are
{", ".join(f"{runs} runs at {labels} labels" for labels, runs in counts.items())}, for each noise;
otherwise {cells.runs.min()}.

- **f0 right.** The gate's excess risk is {ratio_text(scaled[scaled.distance == 0])} of the
  holdout's, pooled. The target is a half, which {(null > 0.5).sum()} of {len(null)} cells exceed.
- **f0 far off** (δ ≥ {FAR}σ). The ratio is {ratio_text(scaled[scaled.distance >= FAR])}. The target
  is 1, which {(far > 1).sum()} of {len(far)} cells exceed.
- **In between** trueup loses in {(between > 1).sum()} of {len(between)} cells. It opens later than
  the holdout, and its fit weighs all labels alike, which costs most when the noise is very uneven.
  The worst ratio is {numbers.max():.2f}, at δ = {worst[0]}σ with {worst[1]} labels and
  {worst[2]} noise.

Pooled ratios weigh each run's risk by its number of labels.

## The gate's risk over the holdout's, by δ / σ

{harness.markdown_table(ratios.unstack().reset_index())}

![Power, harm and risk](gate_against_holdout.png)

## Thresholds and holdout shares

Pooled over the kinds of noise. The CSV has every cell, with its power.

{harness.markdown_table(by_rule(fits))}

## Coverage of trueup's 90% intervals, by δ / σ

The lowest is {coverage.min(axis=None):.3f} and the median Monte Carlo error is
{coverage_error:.3f}. The holdout estimator gives no intervals.

{harness.markdown_table(coverage.reset_index())}

## Labels that each peer needs to match trueup

The geometric mean score over {scores.table.nunique()} tables and {curves.seed.nunique()} splits,
interpolated between the numbers of labels.

{harness.markdown_table(matching_table(curves))}

The best peer, picked afterwards in each cell, beats trueup by over 5% in {(behind > 1.05).sum()} of
{len(behind)} cells; {(behind[behind.index.get_level_values("labels") <= 50] > 1.05).sum()} of those
have at most 50 labels. The widest gap is {behind.max():.2f} times, on {behind.idxmax()[0]} with
{behind.idxmax()[1]} labels.

![Learning curves](gate_against_holdout_curves.png)
"""
    results = pd.concat([cells.reset_index(), scores.rename(columns={"method": "rule"})])
    harness.write_report(out, "gate_against_holdout", text, results)
