"""What a label is worth when estimating a regression black box's error, beside PPI++."""

import pandas as pd

import trueup
from analysis import harness
from analysis.benchmarks.evaluation import LABELS, LEVEL, cells, compare, tables
from analysis.harness import Records

MOST_ROWS = 5000


def one_split(name: str, table: pd.DataFrame, seed: int) -> Records:
    y, f0 = table.y.to_numpy(float), table.f0.to_numpy(float)
    labelled = harness.split(len(table), LABELS, 0, seed)[0]
    hidden = table.assign(y=harness.masked(y, labelled))
    losses = {"mean": y, "bias": f0 - y, "mse": (f0 - y) ** 2}
    results = trueup.evaluate_all(hidden, "y", "f0", metrics=list(losses), level=LEVEL)
    return [
        {"data": name, "seed": seed} | record
        for ours, loss in zip(results, losses.values(), strict=True)
        for record in compare(ours, loss, f0, labelled)
    ]


def main() -> None:
    options = harness.parser(__doc__, seeds=30).parse_args()
    seeds = harness.seeds(options)
    found = harness.regression_tables(options.data)
    found = {name: t.sample(min(len(t), MOST_ROWS), random_state=0) for name, t in found.items()}
    cases = harness.grid(found, seeds)
    runs = harness.run_grid(one_split, cases, options)
    text = f"""# Evaluating a regression black box

The mean of y and f0's bias and mean squared error, on {len(found)} tables of at most
{MOST_ROWS:,} rows with {LABELS} random labels; seeds {seeds[0]} to {seeds[-1]}. A point forecast
expects no error of itself, so PPI++ is given f0 as its prediction for all three.

{tables(runs)}"""
    harness.write_report(options.out, "evaluation_regression", text, cells(runs))


if __name__ == "__main__":
    main()
