"""ResidualClassifier against other ways to improve a zero-shot classifier from a few labels."""

import warnings

import numpy as np
import pandas as pd
from scipy.stats import gmean

import trueup
from analysis import harness
from analysis.baselines import classification as baselines
from analysis.baselines.classification import Rows, log_loss
from analysis.harness import Pool, Records

LABELS, SEEDS, TESTS = (30, 100, 300), 5, 2000
NULL_SEEDS, NULL_POOL = 25, 1000
IMBALANCE = 30
HOLDOUT = "residual head, chosen against f0 on a holdout"
BASELINES = {
    "logistic probe (C = 30)": baselines.probe,
    "head from scratch": baselines.scratch,
    "head on embedding and f0": baselines.concatenated,
    "weighted ensemble": baselines.weighted_ensemble,
    "temperature": baselines.temperature,
    "temperature and class bias": baselines.temperature_and_bias,
    "Tip-Adapter cache": baselines.cache,
    HOLDOUT: baselines.holdout_residual,
}


def calibration_error(probabilities: np.ndarray, y: np.ndarray) -> float:
    """The mean gap between confidence and accuracy over ten equally full bins."""
    confidence = probabilities.max(axis=1)
    gaps = (confidence - (probabilities.argmax(axis=1) == y))[np.argsort(confidence)]
    return float(np.mean([abs(part.mean()) for part in np.array_split(gaps, 10)]))


def scores(probabilities: np.ndarray, y: np.ndarray) -> dict[str, float]:
    return {
        "log loss": log_loss(probabilities, y),
        "error": float(np.mean(probabilities.argmax(axis=1) != y)),
        "calibration error": calibration_error(probabilities, y),
    }


def unbalanced(pool: Pool) -> Pool:
    """The pool with its classes kept at rates from 1 down to 1 / IMBALANCE, in a random order."""
    rng = np.random.default_rng(0)
    rates = IMBALANCE ** -rng.permutation(np.linspace(0, 1, len(pool["classes"])))
    kept = rng.random(len(pool["y"])) < rates[pool["y"]]
    return {name: pool[name][kept] for name in ("embedding", "f0", "y")}


def compare(study: str, name: str, pool: Pool, labels: int, seed: int) -> Records:
    rows, y = Rows(pool["embedding"].astype(float), pool["f0"].astype(float)), pool["y"]
    labelled, test = harness.split(len(y), labels, TESTS, seed)
    case = {"study": study, "pool": name, "labels": labels, "seed": seed}
    yield case | {"method": "f0"} | scores(rows.f0[test], y[test])
    for method in BASELINES if study == "pools" else [HOLDOUT]:
        with warnings.catch_warnings(action="ignore"):
            probabilities = BASELINES[method](rows[labelled], y[labelled], rows[test])
        yield case | {"method": method} | scores(probabilities, y[test])

    known = harness.masked(y, labelled)
    for method, seen in (("trueup, without the pool", labelled), ("trueup", slice(None))):
        model = trueup.ResidualClassifier().fit(rows.embedding[seen], known[seen], f0=rows.f0[seen])
        record = scores(model.predict_proba(rows.embedding[test], rows.f0[test]), y[test])
        sets = model.predict_set(rows.embedding[test], rows.f0[test], level=0.9)
        record["coverage"] = sets[np.arange(len(test)), y[test]].mean()
        record["set size"] = sets.sum(axis=1).mean()
        yield case | {"method": method, "gate open": float(model.gate_.is_open)} | record


def right_f0(name: str, pool: Pool, labels: int, seed: int) -> Records:
    """Fit to labels that are drawn from f0 itself."""
    rng = np.random.default_rng([seed, labels, len(pool["y"]), pool["f0"].shape[1]])
    rows = rng.permutation(len(pool["y"]))[:NULL_POOL]
    f0, y = pool["f0"][rows], np.full(len(rows), np.nan)
    y[:labels] = (np.log(f0[:labels] + 1e-30) + rng.gumbel(size=f0[:labels].shape)).argmax(axis=1)
    gate = trueup.ResidualClassifier().fit(pool["embedding"][rows], y, f0=f0).gate_
    case = {"study": "right f0", "pool": name, "labels": labels, "seed": seed}
    yield case | {"method": "trueup", "gate open": float(gate.is_open)}


def cell_means(results: pd.DataFrame) -> pd.DataFrame:
    """Means over the seeds, with log loss and error also as ratios to f0's."""
    keys = ["study", "method", "pool", "labels"]
    cells = results.drop(columns="seed").groupby(keys, sort=False).mean()
    losses = cells[["log loss", "error"]]
    f0 = losses.xs("f0", level="method").reindex(cells.index.droplevel("method"))
    return cells.join((losses / f0.to_numpy()).add_suffix(" ratio")).reset_index()


def by_method(cells: pd.DataFrame) -> str:
    summary = cells.groupby("method", sort=False).agg(
        **{
            "log loss": ("log loss ratio", gmean),
            "error rate": ("error ratio", gmean),
            "worst cell's log loss": ("log loss ratio", "max"),
            "calibration error": ("calibration error", "mean"),
        }
    )
    return harness.markdown_table(summary.reset_index())


def report(cells: pd.DataFrame, first_seed: int) -> str:
    real, thin, null = (cells[cells["study"] == s] for s in ("pools", "thinned", "right f0"))
    columns = ["pool", "labels", "log loss ratio", "error ratio", "gate open", "coverage"]
    ours = real.loc[real["method"] == "trueup", [*columns, "set size"]]
    openings = null.groupby("labels")["gate open"].mean().reset_index()
    return f"""
# Classification

{real["pool"].nunique()} pools of embeddings, with a model's zero-shot probabilities as f0;
{", ".join(map(str, LABELS))} random labels; seeds {first_seed} to {first_seed + SEEDS - 1};
tested on the next {TESTS:,} rows.
trueup has its default settings and gets all other rows, the test rows among them, without labels.
The other methods get no pool, and those with a holdout train on 80% of the labels.

A cell is one pool at one number of labels, averaged over the seeds. Log loss and error rate are
geometric means of the cells' ratios to f0. Calibration error is the mean gap between confidence
and accuracy, in ten bins.

{by_method(real)}

## Each cell

Coverage and set size are those of `predict_set(level=0.9)`, whose mean coverage is
{ours["coverage"].mean():.3f}.
A set always holds the likeliest class, so it covers more where accuracy is above 90%.

{harness.markdown_table(ours)}

## Unbalanced pools

Most of the pools have equally common classes, which suits one of trueup's terms. Here each pool's
classes are thinned at rates from 1 down to 1/{IMBALANCE}.

{by_method(thin)}

## When f0 is right

Labels are drawn from f0 itself, in pools of {NULL_POOL:,} rows. The gate opened in
{null["gate open"].mean():.1%} of {len(null) * NULL_SEEDS} runs.

{harness.markdown_table(openings)}
"""


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    pools, seeds = harness.classification_pools(options.data), harness.seeds(options, SEEDS)
    studies = {"pools": pools, "thinned": {name: unbalanced(pool) for name, pool in pools.items()}}
    cases = [(s, *case) for s, own in studies.items() for case in harness.grid(own, LABELS, seeds)]
    null = harness.grid(pools, LABELS, harness.seeds(options, NULL_SEEDS))
    results = [harness.run_grid(compare, cases, options), harness.run_grid(right_f0, null, options)]
    cells = cell_means(pd.concat(results))
    harness.write_report(options.out, "classification", report(cells, options.first_seed), cells)


if __name__ == "__main__":
    main()
