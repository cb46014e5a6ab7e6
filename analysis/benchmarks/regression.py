"""Test error and intervals of corrected regression black boxes, beside the peers."""

import numpy as np
import pandas as pd
from scipy.stats import gmean

import trueup
from analysis import harness
from analysis.baselines.regression import PEERS, Guess, design_matrix
from analysis.harness import Records

LABELS = (25, 50, 100, 200, 400)
SEEDS = 10
TESTS = 1500
HARM = 1.02
DRAWS = 200


def compare(
    rows: pd.DataFrame, labels: int, seed: int, time: str | None = None, totals: bool = False
) -> Records:
    """Fit every method on the first ``labels`` rows and test it on the others."""
    X, residuals = rows.drop(columns="y"), (rows.y - rows.f0).to_numpy(float)
    y = rows.y.where(np.arange(len(rows)) < labels)
    model = trueup.ResidualRegressor(f0="f0").fit(X, y, time=time)
    test, truth = X.iloc[labels:], residuals[labels:]
    f0 = test.f0.to_numpy(float)
    guesses = {
        "trueup": Guess(model.predict(test) - f0, model.predict_interval(test) - f0[:, None])
    }
    matrix = design_matrix(X)
    for name, peer in PEERS.items():
        guesses[name] = peer(matrix[:labels], residuals[:labels], matrix[labels:], seed)
    for method, guess in guesses.items():
        score = np.mean((truth - guess.residual) ** 2) / np.mean(truth**2)
        record = {"method": method, "labels": labels, "score": score, "harm": score > HARM}
        if guess.interval is not None:
            low, high = guess.interval.T
            miss = np.maximum(0, np.maximum(low - truth, truth - high))
            record["coverage"] = np.mean(miss == 0)
            record["interval_score"] = np.mean(high - low + 20 * miss) / np.sqrt(np.mean(truth**2))
        if totals and method == "trueup":
            drawn = model.sample(test, draws=DRAWS, kind="label", random_state=seed).sum(axis=1)
            low, high = np.quantile(drawn, [0.05, 0.95])
            record["total_covered"] = float(low <= rows.y.iloc[labels:].sum() <= high)
        yield record


def shuffled(name: str, table: pd.DataFrame, seed: int) -> Records:
    return [
        {"split": "shuffled", "table": name, **record}
        for labels in LABELS
        for record in compare(
            table.iloc[np.concatenate(harness.split(len(table), labels, TESTS, seed))],
            labels,
            seed,
            totals=True,
        )
    ]


def forward(name: str, table: pd.DataFrame, seed: int) -> Records:
    """200 labels from one fifth of the dates, and the test rows from the next fifth."""
    time = table.select_dtypes("datetime").columns[0]
    period = pd.qcut(table[time], 5, labels=False)
    before, after = (table[period == seed % 4 + step] for step in (0, 1))
    rows = pd.concat(
        [before.sample(200, random_state=seed), after.sample(frac=1, random_state=seed)[:TESTS]]
    )
    return [
        {"split": "forward", "table": name, **r}
        for r in compare(rows, 200, seed, time, totals=True)
    ]


def overall(cells: pd.DataFrame) -> str:
    table = cells.groupby("method", sort=False).agg(
        **{
            "score": ("score", gmean),
            "harm": ("harm", lambda harm: f"{harm.mean():.1%}"),
            "worst cell": ("score", "max"),
        }
    )
    return harness.markdown_table(table.reset_index())


def report(cells: pd.DataFrame, first_seed: int) -> str:
    mixed, later = (cells[cells.split == split] for split in ("shuffled", "forward"))
    scores = mixed.pivot_table("score", "table", "method", gmean, sort=False)
    enough = mixed[mixed.labels >= 100].dropna(subset="coverage")
    intervals = enough.groupby("method", sort=False).agg(
        **{
            "lowest coverage": ("coverage", "min"),
            "highest coverage": ("coverage", "max"),
            "interval score": ("interval_score", gmean),
        }
    )
    own = cells[cells.method == "trueup"]
    by_table = own.pivot_table(["total_covered", "coverage"], "table", "split")
    by_table = by_table[
        [("total_covered", "shuffled"), ("total_covered", "forward"), ("coverage", "forward")]
    ]
    by_table.columns = ["total, at random", "total, next period", "one label, next period"]
    return f"""
# Regression

The score is test MSE over f0's, so lower is better and 1 is no change. A cell is one table at
one number of labels, averaged over seeds {first_seed} to {first_seed + SEEDS - 1}; the means over
cells are geometric. Harm is the share of fits that score above {HARM}. Every method has its
default settings, and sees f0, the covariates and the unlabelled test rows.

## Labels drawn at random

{mixed.table.nunique()} tables, {", ".join(map(str, LABELS))} labels, up to {TESTS:,} test rows.

{overall(mixed)}

{harness.markdown_table(scores.reset_index())}

## Labels from one period, tested on the next

The {later.table.nunique()} dated tables are cut into fifths by date; 200 labels come from one.

{overall(later)}

## 90% intervals

Over the cells with at least 100 labels. The interval score is the width plus 20 times any miss,
in units of f0's RMSE.

{harness.markdown_table(intervals.reset_index())}

## Totals, and the next period

How often trueup's 90% band holds the total of the test rows' labels, from {DRAWS} joint draws:
{len(LABELS) * SEEDS} fits a table at random and {SEEDS} forward in time. The fits of one seed share
labels and test rows, so both standard errors may be as large as 0.1. The last column is the
coverage of single intervals forward in time.

{harness.markdown_table(by_table.reset_index(), 2)}
"""


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    seeds = harness.seeds(options, SEEDS)
    tables = harness.regression_tables(options.data)
    cases = harness.grid(tables, seeds)
    dated = [case for case in cases if case[1].select_dtypes("datetime").shape[1]]
    fits = pd.concat(
        [
            harness.run_grid(shuffled, cases, options),
            harness.run_grid(forward, dated, options),
        ]
    )
    cells = fits.groupby(["split", "table", "labels", "method"], sort=False).mean().reset_index()
    harness.write_report(options.out, "regression", report(cells, options.first_seed), cells)


if __name__ == "__main__":
    main()
