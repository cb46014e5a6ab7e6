"""What a label is worth when estimating a classifier's error, beside PPI++."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

import trueup
from analysis import harness
from analysis.baselines import evaluation as peers
from analysis.harness import Pool, Records

LABELS, LEVEL, MOST_CLASSES = 200, 0.9, 10
METHODS = ["labels alone", "PPI++", "trueup"]


def pools_of_few_classes(data: Path) -> dict[str, Pool]:
    pools = harness.classification_pools(data)
    return {name: pool for name, pool in pools.items() if len(pool["classes"]) <= MOST_CLASSES}


def compare(
    ours: trueup.RiskEstimate, losses: np.ndarray, expected: np.ndarray, labelled: np.ndarray
) -> Records:
    """Each method's result, judged by the mean of ``losses`` over the whole table."""
    in_pool = np.delete(expected, labelled)
    found = [
        peers.labels_alone(losses[labelled], LEVEL),
        peers.ppi_plus_plus(losses[labelled], expected[labelled], in_pool, LEVEL),
        (ours.value, *ours.interval),
    ]
    for method, (value, lower, upper) in zip(METHODS, found, strict=True):
        yield {
            "metric": ours.metric,
            "method": method,
            "squared_error": (value - losses.mean()) ** 2,
            "coverage": lower <= losses.mean() <= upper,
            "width": upper - lower,
            "false_alarms": method == "trueup" and ours.shifted,
        }


def one_split(name: str, pool: Pool, seed: int) -> Records:
    classes, f0 = pool["y"], pool["f0"].astype(float)
    labelled = harness.split(len(classes), LABELS, 0, seed)[0]
    y = harness.masked(classes, labelled)
    rarest, each = np.bincount(classes).argmin(), np.arange(f0.shape[1])
    matrices = {
        "error_rate": 1.0 * (f0.argmax(axis=1)[:, None] != each),
        "log_loss": -np.log(np.maximum(f0, np.finfo(float).eps)),
        "class_share": np.tile(1.0 * (each == rarest), (len(f0), 1)),
    }
    results = trueup.evaluate_all(
        pool["embedding"], y, f0, metrics=list(matrices), for_class=rarest, level=LEVEL
    )
    return [
        {"data": name, "seed": seed} | record
        for ours, matrix in zip(results, matrices.values(), strict=True)
        for record in compare(
            ours, matrix[np.arange(len(f0)), classes], (matrix * f0).sum(axis=1), labelled
        )
    ]


def cells(runs: pd.DataFrame) -> pd.DataFrame:
    """One row for each data set, metric and method, relative to the labels alone."""
    summaries = {"squared_error": "mean", "coverage": "mean", "width": "median"}
    table = runs.groupby(["data", "metric", "method"]).agg(summaries | {"false_alarms": "sum"})
    alone = table.xs("labels alone", level="method")
    table["worth"] = alone.squared_error / table.squared_error
    table["width"] /= alone.width
    return table.reset_index()


def worth_range(runs: pd.DataFrame) -> np.ndarray:
    """A 90% bootstrap range, over the splits, of each method's mean worth: (2, methods)."""
    errors = runs.pivot_table("squared_error", "seed", ["method", "data", "metric"])
    draws = np.random.default_rng(0).multinomial(len(errors), [1 / len(errors)] * len(errors), 2000)
    logs = np.array([np.log(draws @ errors[method].to_numpy()).mean(axis=1) for method in METHODS])
    return np.quantile(np.exp(logs[0] - logs), [0.05, 0.95], axis=1)


def tables(runs: pd.DataFrame) -> str:
    """The summary and the cells, as Markdown."""
    table = cells(runs)
    by_method = table.groupby("method")
    summary = pd.DataFrame(
        {
            "worth": by_method.worth.agg(gmean)[METHODS],
            "90% range": [f"{low:.2f} to {high:.2f}" for low, high in worth_range(runs).T],
            "worst cell": by_method.worth.min(),
            "mean coverage": by_method.coverage.mean(),
            "least coverage": by_method.coverage.min(),
            "width": by_method.width.agg(gmean),
        },
        index=pd.Index(METHODS, name="method"),
    )
    wide = table.pivot_table(["worth", "coverage"], ["data", "metric"], "method")
    wide = wide.drop(columns=[("worth", "labels alone")])[["worth", "coverage"]]
    wide.columns = [f"{what}, {method}" for what, method in wide.columns]
    splits = runs[runs.method == "trueup"].groupby(["data", "seed"]).false_alarms.any()
    return f"""Worth is the mean squared error of the labels alone over the method's: what one label
is worth. It and the width, which is relative to the labels' normal interval, are geometric means
over the cells. The truth is the whole table's value, and intervals aim at {LEVEL:.0%}.

{harness.markdown_table(summary.reset_index())}

The shift test raised {splits.sum()} false alarm(s) in {len(splits):,} splits; they are included.

{harness.markdown_table(wide.reset_index())}"""


def main() -> None:
    options = harness.parser(__doc__, seeds=200).parse_args()
    seeds = harness.seeds(options)
    pools = pools_of_few_classes(options.data)
    cases = harness.grid(pools, seeds)
    runs = harness.run_grid(one_split, cases, options)
    text = f"""# Evaluating a classifier

f0's error rate, its log loss and the rarest class's share, on {len(pools)} pools with {LABELS}
random labels; seeds {seeds[0]} to {seeds[-1]}. PPI++ is ppi_py's, given the loss that f0 expects.

{tables(runs)}"""
    harness.write_report(options.out, "evaluation", text, cells(runs))


if __name__ == "__main__":
    main()
