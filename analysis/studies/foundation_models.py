"""Sample-efficiency curves for correcting a foundation model's zero-shot probabilities."""

from pathlib import Path

import numpy as np
import pandas as pd

import trueup
from analysis import harness, presentation
from analysis.baselines import classification as baselines
from analysis.benchmarks.classification import scores
from analysis.harness import Pool, Records

POOLS, LABELS, SEEDS, TESTS = ("cifar100", "ag_news"), (25, 50, 100, 200, 500, 1000, 2000), 5, 2000
ENSEMBLE, RESIDUAL, ALONE = "weighted ensemble", "residual head", "trueup, without the pool"
PEERS = {
    "head from scratch": baselines.scratch,
    ENSEMBLE: baselines.weighted_ensemble,
    RESIDUAL: baselines.holdout_residual,
}
METRICS = ("error", "log loss")


def learn(name: str, pool: Pool, labels: int, tests: int, seed: int) -> Records:
    rows, y = baselines.Rows(pool["embedding"].astype(float), pool["f0"].astype(float)), pool["y"]
    # The test rows come first, so that one seed's curve has one test set and nested labels.
    test, labelled = harness.split(len(y), tests, labels, seed)
    found = {"f0": rows.f0[test]}
    found |= {peer: fit(rows[labelled], y[labelled], rows[test]) for peer, fit in PEERS.items()}
    known = harness.masked(y, labelled)
    for method, seen in ((ALONE, labelled), ("trueup", np.setdiff1d(np.arange(len(y)), test))):
        model = trueup.ResidualClassifier().fit(rows.embedding[seen], known[seen], f0=rows.f0[seen])
        found[method] = model.predict_proba(rows.embedding[test], rows.f0[test])
    for method, probabilities in found.items():
        case = {"pool": name, "labels": labels, "seed": seed, "method": method}
        yield case | scores(probabilities, y[test])


def draw(runs: pd.DataFrame, path: Path) -> None:
    with presentation.panels(path, runs.pool.nunique(), len(METRICS)) as grid:
        for row, (name, part) in zip(grid, runs.groupby("pool", sort=False), strict=True):
            for axes, metric in zip(row, METRICS, strict=True):
                presentation.error_bars(axes, part, "labels", metric)
                means = part.groupby(["method", "labels"])[metric].mean()
                top = min(means.max(), 1.35 * means["f0"].max())
                axes.set(title=name, xscale="log", ylim=(0.93 * means.min(), 1.03 * top))


def paired(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    return runs.pivot_table(metric, ["pool", "labels", "seed"], "method", sort=False)


def over_ensemble(runs: pd.DataFrame) -> str:
    error, loss = (paired(runs, metric).xs(runs.labels.max(), level="labels") for metric in METRICS)
    gains = {
        "accuracy, points": error.rsub(error[ENSEMBLE], axis=0),
        "accuracy, % higher": (1 - error).div(1 - error[ENSEMBLE], axis=0) - 1,
        "log loss, % lower": 1 - loss.div(loss[ENSEMBLE], axis=0),
    }
    gains = pd.DataFrame({name: gain[[RESIDUAL, "trueup"]].stack() for name, gain in gains.items()})
    table = (100 * gains).groupby(["pool", "method"], sort=False).agg(presentation.plus_minus, 1)
    return harness.markdown_table(table.reset_index())


def labels_to_match(runs: pd.DataFrame) -> str:
    """The fewest labels on the grid with which trueup does as well as each peer does with most."""
    records = []
    for name, part in runs.groupby("pool", sort=False):
        for metric in METRICS:
            means = part.pivot_table(metric, "labels", "method")
            enough = {peer: means.index[means.trueup <= means[peer].iloc[-1]] for peer in PEERS}
            fewest = {peer: f"{n[0]:,}" if len(n) else "never" for peer, n in enough.items()}
            records.append({"pool": name, "metric": metric} | fewest)
    return harness.markdown_table(pd.DataFrame(records))


def verdict(runs: pd.DataFrame, metric: str) -> str:
    scored = paired(runs, metric)
    gaps = {rival: scored.trueup - scored[rival] for rival in ("f0", *PEERS, ALONE)}
    signs = pd.DataFrame(
        {
            rival: presentation.clear_signs(gap.groupby(["pool", "labels"]))
            for rival, gap in gaps.items()
        }
    )
    peers = signs.drop(columns=ALONE)
    behind = [
        f"{rival} on {name} at {n:,}" for (name, n, rival), s in signs.stack().items() if s > 0
    ]
    level = [f"{name} at {n:,}" for name, n in peers.index[peers.max(axis=1) == 0]]
    ratios = scored.trueup / scored[["f0", *PEERS]].min(axis=1)
    name, labels, seed = ratios.idxmax()
    return (
        f"- By {metric}, trueup is ahead of f0 and every peer in {(peers.max(axis=1) < 0).sum()} "
        f"of {len(peers)} cells. Level with the best: {presentation.listed(level)}. "
        f"Behind: {presentation.listed(behind)}. In its worst single run ({name}, "
        f"{labels:,} labels, seed {seed}) "
        f"it has {ratios.max():.2f} times the best rival's {metric}."
    )


def report(runs: pd.DataFrame, tests: int) -> str:
    most = runs.labels.max()
    return f"""
# Foundation models: sample efficiency

f0 is a model's zero-shot probabilities (SigLIP for cifar100, Flan-T5 for ag_news), and the
covariates are an embedding. Each of seeds {runs.seed.min()} to {runs.seed.max()} sets aside
{tests:,} test rows and draws nested random labels from the rest. trueup has its default settings
and sees the rest as its pool, but never the test rows. The peers are linear heads that train on
80% of the labels and choose their settings by log loss on 20%, with C up to
{max(baselines.INVERSE_PENALTIES):g}; the residual head is Zhou's method (arXiv 2606.25743).
Bars and ± are standard errors over the seeds, which share one data set.

![Error and log loss against the number of labels](foundation_models.png)

Values far above f0's are cut off. A cell is one pool at one number of labels,
and a lead counts if it exceeds two standard errors of the paired difference.

{"\n".join(verdict(runs, metric) for metric in METRICS)}

## Gain over the weighted ensemble at {most:,} labels

The paper's residual beats the weighted ensemble by 2.5% on CIFAR-100 with 2,000 labels. Its f0 is
CLIP, so only the direction and rough size can be compared. Here is the gain on three scales.

{over_ensemble(runs)}

## Labels that trueup needs to match a peer that has {most:,}

The smallest number on the grid, judged by the means.

{labels_to_match(runs)}

## Error

{presentation.mean_table(runs, "error", ["pool", "labels"], "method")}
"""


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    labels, seeds, tests = ((25, 100), 2, 100) if options.quick else (LABELS, SEEDS, TESTS)
    pools = harness.named_pools(options, POOLS)
    cases = harness.grid(pools, labels, [tests], harness.seeds(options, seeds))
    runs = harness.run_grid(learn, cases, options)
    draw(runs, options.out / "foundation_models.png")
    harness.write_report(options.out, "foundation_models", report(runs, tests), runs)


if __name__ == "__main__":
    main()
