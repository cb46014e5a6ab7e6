"""Training on the rewritten risk against supervised learning, pseudo-labelling and VAT."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import pearsonr, spearmanr
from sklearn.decomposition import PCA

import trueup
from analysis import harness, presentation
from analysis.baselines import semi_supervised as peers
from analysis.harness import Pool, Records

POOLS, SEEDS, EACH, POOL, WIDTH = ("sms_spam", "ag_news", "tweet_emotion"), 30, 15, 1000, 64
# The largest class's share over the smallest's.
IMBALANCES = {"balanced": 1, "mild": 3, "severe": 20}
FULL, PEERS_START = "class coefficients, full step", "the peers' supervised head"
REWRITES = {
    "supervised": {"coefficients": "supervised"},
    "trueup": {},
    FULL: {"coefficients": "iterative", "step": 1.0},
    "equal covariance, full step": {"coefficients": "equal_covariance", "step": 1.0},
}
PEERS = {"pseudo-labelling": peers.pseudo_labels, "VAT": peers.virtual_adversary}
METRICS, CELL, REDUCTION = ("log loss", "error"), ["data", "imbalance"], "variance reduction"


def sample(y: np.ndarray, shares: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    """Disjoint positions: labels sorted by class, a pool with these shares, and all other rows."""
    rng = np.random.default_rng(seed)
    parts = [
        np.split(rng.permutation(np.flatnonzero(y == each)), [EACH, EACH + count])
        for each, count in enumerate(rng.multinomial(POOL, shares))
    ]
    return tuple(np.concatenate(part) for part in zip(*parts, strict=True))


def estimated_reduction(task: peers.Task, known: np.ndarray) -> float:
    """The share of the supervised risk's variance that the pool removes, from held-out losses."""
    heads, _ = task.supervised
    rows = np.arange(len(task.pool))
    in_pool = peers.probabilities(heads, task.pool)[1 + rows % peers.FOLDS, :, rows]
    losses = np.vstack([task.held_out_losses(heads), -np.log(np.maximum(in_pool, 1e-12))])
    found = trueup.estimate_risk(losses, known, sampling="by_class", class_prior=task.shares)
    return 1 - found.n_labels / found.effective_labels


def train(name: str, pool: Pool, imbalance: str, seed: int) -> Records:
    y, sizes = pool["y"], np.bincount(pool["y"])
    # The class with the most rows gets the largest share, so that none runs out.
    shares = np.geomspace(1, IMBALANCES[imbalance], len(sizes))[sizes.argsort().argsort()]
    shares /= shares.sum()
    labelled, unlabelled, test = sample(y, shares, seed)
    seen, X = np.append(labelled, unlabelled), pool["embedding"].astype(np.float32)
    # trueup would rescale each of fewer columns, and so see other features than the peers.
    X = PCA(WIDTH, random_state=0).fit(X[seen]).transform(X)
    X /= np.sqrt(np.mean(X[seen] ** 2) * X.shape[1])
    known = harness.masked(y, labelled)[seen]

    found = {
        method: trueup.RewriteClassifier(shares, **settings)
        .fit(X[seen], known)
        .predict_proba(X[test])
        .T
        for method, settings in REWRITES.items()
    }
    task = peers.Task(X[labelled], y[labelled], X[unlabelled], shares, seed)
    heads = {PEERS_START: task.supervised[0][0]}
    for peer, gradient in PEERS.items():
        heads[peer], heads[f"{peer}, fixed"] = task.with_pool(gradient)
    found |= {method: peers.probabilities(head, X[test]) for method, head in heads.items()}

    case = {"data": name, "imbalance": imbalance, "seed": seed}
    case[REDUCTION] = estimated_reduction(task, known)
    weights = (shares / np.bincount(y[test]))[y[test]]
    for method, probabilities in found.items():
        losses = -np.log(np.maximum(probabilities[y[test], np.arange(len(test))], 1e-12))
        error = weights @ (probabilities.argmax(axis=0) != y[test])
        yield case | {"method": method, "log loss": weights @ losses, "error": error}


def with_changes(runs: pd.DataFrame) -> pd.DataFrame:
    """Add each metric's paired change, in percent of the cell's supervised mean."""
    keys = [*CELL, "seed"]
    supervised = runs[runs.method == "supervised"].set_index(keys)[list(METRICS)]
    runs = runs.set_index(keys)
    scale = supervised.groupby(CELL).transform("mean").reindex(runs.index)
    changes = 100 * (runs[list(METRICS)] - supervised.reindex(runs.index)) / scale
    return runs.assign(**changes.add_suffix(" change")).reset_index()


def draw(runs: pd.DataFrame, out: Path) -> None:
    shown = runs[runs.method.isin(["trueup", FULL, *PEERS])]
    with presentation.panels(out / "risk_rewrite_training.png", 2, runs.data.nunique()) as grid:
        for column, (name, part) in zip(grid.T, shown.groupby("data", sort=False), strict=True):
            for axes, metric in zip(column, METRICS, strict=True):
                by_ratio = part.assign(imbalance=part.imbalance.map(IMBALANCES))
                presentation.error_bars(axes, by_ratio, "imbalance", f"{metric} change")
                axes.axhline(0, color="grey", linewidth=0.8)
                axes.set(title=name, xscale="log", xlabel="", ylabel=f"{metric}, % change")
                axes.set_xticks(list(IMBALANCES.values()), list(IMBALANCES))
                axes.minorticks_off()
    with presentation.panels(out / "risk_rewrite_training_gain.png", 1, 2) as grid:
        for axes, method in zip(grid.flat, ("trueup", FULL), strict=True):
            for name, part in runs[runs.method == method].groupby("data", sort=False):
                axes.scatter(part[REDUCTION], -part["log loss change"], s=7, label=name)
            axes.set(title=method, xlabel=f"estimated {REDUCTION}", ylabel="log loss gain, %")


def overall(runs: pd.DataFrame, metric: str) -> str:
    """Changes averaged over the data sets, and the cells that each method clearly wins or loses."""
    change, others = f"{metric} change", runs[runs.method != "supervised"]
    by_seed = others.groupby(["method", "imbalance", "seed"], sort=False)[change].mean()
    table = by_seed.groupby(["method", "imbalance"], sort=False).agg(presentation.plus_minus, 1)
    table = table.unstack().reindex(others.method.unique())
    signs = presentation.clear_signs(others.groupby(["method", *CELL])[change])
    table["cells better"] = (signs < 0).groupby("method").sum()
    table["cells worse"] = (signs > 0).groupby("method").sum()
    scored = runs.pivot_table(metric, [*CELL, "seed"], "method")
    lines = [harness.markdown_table(table.reset_index()), ""]
    for rival in ("supervised", *PEERS):
        signs = presentation.clear_signs((scored.trueup - scored[rival]).groupby(CELL))
        behind = presentation.listed(f"{name}, {kind}" for name, kind in signs.index[signs > 0])
        lines.append(
            f"- Against {rival}, trueup is ahead in {(signs < 0).sum()} of {len(signs)} cells and "
            f"behind in {(signs > 0).sum()}" + f" ({behind})" * bool((signs > 0).any()) + "."
        )
    worst = (scored.trueup / scored.supervised).max()
    lines.append(f"- Its worst single run has {worst:.2f} times the supervised {metric}.")
    return "\n".join(lines)


def prediction(runs: pd.DataFrame, method: str) -> str:
    part = runs[runs.method == method].assign(gain=lambda part: -part["log loss change"])
    cells = part.groupby(CELL)[[REDUCTION, "gain"]]
    ranks, means = (
        cells.rank() - (cells.transform("size").to_numpy()[:, None] + 1) / 2,
        cells.mean(),
    )
    if len(means) < 3 or not ranks.any().all():
        return f"- {method}: too few distinct runs to tell."
    within, across = pearsonr(ranks[REDUCTION], ranks.gain), spearmanr(means[REDUCTION], means.gain)
    low, high = within.confidence_interval()
    found = "a larger gain" if low > 0 else "a smaller gain" if high < 0 else "no clear change"
    return (
        f"- {method}: within a cell, a larger estimate goes with {found} (rank correlation "
        f"{within.statistic:.2f}, 95% interval {low:.2f} to {high:.2f}). Across the {len(means)} "
        f"cells' means it is {across.statistic:.2f} (p = {across.pvalue:.2g})."
    )


def report(runs: pd.DataFrame) -> str:
    main_methods = runs[runs.method.isin(["supervised", "trueup", FULL, *PEERS])]
    return f"""
# Risk rewrite: training

Every method fits a linear head to {WIDTH} principal components, from {EACH} labels of each
class, a pool of {POOL:,} rows and the pool's true class shares. The largest share is
{", ".join(f"{ratio} ({name})" for name, ratio in IMBALANCES.items())} times the smallest.
All other rows are the test, weighted to those shares. Seeds are {runs.seed.min()} to
{runs.seed.max()}, and ± is a standard error over them. A cell is one data set at one imbalance;
better, worse, ahead and behind mean by two standard errors of the paired difference.

trueup is `RewriteClassifier` with its defaults, which take the pool's forecasts as controls. The
two methods with a full step have one coefficient for each class instead.
Pseudo-labelling and VAT start from a supervised head of their own, and cross-validate by
log loss among it and the thresholds {peers.THRESHOLDS} or the radii {peers.RADII}. "Fixed" takes
the middle value. Both were designed for deep networks, which this study does not test.

![Change from supervised training](risk_rewrite_training.png)

## Log loss, % change from supervised training

{overall(runs, "log loss")}

## Error, % change from supervised training

{overall(runs, "error")}

## Does the estimated variance reduction predict the gain?

The estimate is `estimate_risk`'s, on the supervised head's held-out losses, so it uses no test row.
The gain is the fall in test log loss. Cells differ in more than this estimate, and share data sets,
so the test within cells is the sounder one.

{prediction(runs, "trueup")}
{prediction(runs, FULL)}

![Gain against the estimated variance reduction](risk_rewrite_training_gain.png)

## Log loss in each cell

{presentation.mean_table(main_methods, "log loss", CELL, "method")}
"""


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    pools = {"simulated": harness.simulated_pool(5000, 2, WIDTH)}
    if not options.quick:
        pools |= harness.named_pools(options, POOLS)
    cases = harness.grid(pools, IMBALANCES, harness.seeds(options, 2 if options.quick else SEEDS))
    runs = with_changes(harness.run_grid(train, cases, options))
    draw(runs, options.out)
    harness.write_report(options.out, "risk_rewrite_training", report(runs), runs)


if __name__ == "__main__":
    main()
