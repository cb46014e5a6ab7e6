"""What a random label is worth when estimating a regression black box's error, beside PPI++."""

import pandas as pd

from analysis import harness
from analysis.baselines.heads import number_head
from analysis.benchmarks import worth
from analysis.benchmarks.evaluation import LABELS, compared, in_both_scopes, tables
from analysis.harness import Records

MOST_ROWS = 5000


def one_split(name: str, table: pd.DataFrame, seed: int) -> Records:
    y, f0 = table.y.to_numpy(float), table.f0.to_numpy(float)
    labelled = harness.split(len(table), LABELS, 0, seed)[0]
    hidden = table.assign(y=harness.masked(y, labelled))
    head = number_head(table.drop(columns=["y", "f0"]), f0, hidden.y.to_numpy())
    losses = {"mean": (y, head), "bias": (f0 - y, f0 - head)}
    losses["mse"] = (f0 - y) ** 2, (f0 - head) ** 2
    results = in_both_scopes(hidden, "y", "f0", metrics=[*losses])
    for ours, (metric, (loss, expected)) in zip(results, losses.items(), strict=True):
        found = compared(ours, loss, [f0, expected], labelled)
        yield from worth.judged(found, loss.mean(), data=name, metric=metric, seed=seed)


def main() -> None:
    options = harness.parser(__doc__, seeds=20).parse_args()
    seeds = harness.seeds(options)
    found = harness.regression_tables(options.data)
    found = {name: t.sample(min(len(t), MOST_ROWS), random_state=0) for name, t in found.items()}
    runs = harness.run_grid(one_split, harness.grid(found, seeds), options)
    text = f"""# Evaluating a regression black box

The mean of y and f0's bias and mean squared error, on {len(found)} tables of at most
{MOST_ROWS:,} rows with {LABELS} random labels; seeds {seeds[0]} to {seeds[-1]}.
PPI++ is ppi_py's. Its prediction is f0 itself, or the loss by a head:
f0 corrected by ridge and extra trees, cross-fitted.

{tables(runs)}"""
    harness.write_report(options.out, "evaluation_regression", text, worth.cells(runs))


if __name__ == "__main__":
    main()
