"""What the benchmarks of intervals share: records, and a label's worth by the interval's width."""

import numpy as np
import pandas as pd
from scipy.stats import gmean

from analysis import harness
from analysis.harness import Records

LEVEL = 0.9
ALONE = "labels alone"


def judged(found: dict[str, tuple[float, float, float]], truth: float, **cell: object) -> Records:
    """A record for each method's value and two ends."""
    for method, (value, lower, upper) in found.items():
        yield cell | {
            "method": method,
            "squared_error": (value - truth) ** 2,
            "coverage": lower <= truth <= upper,
            "width": upper - lower,
            "open": np.isinf(upper - lower),
        }


def cells(runs: pd.DataFrame, baseline: str = ALONE) -> pd.DataFrame:
    """One row for each data set, metric and method, with its median width over the baseline's."""
    summaries = {"squared_error": "mean", "coverage": "mean", "width": "median", "open": "mean"}
    table = runs.groupby(["data", "metric", "method"], sort=False).agg(summaries)
    base = table.xs(baseline, level="method").reindex(table.index.droplevel("method"))
    table["width"] /= base.width.to_numpy()
    table["worth"] = table.width**-2
    table["worth by MSE"] = base.squared_error.to_numpy() / table.pop("squared_error")
    return table.reset_index()


def summary(table: pd.DataFrame) -> str:
    """A line for each method, over the cells in which every method's typical interval is closed."""
    closed = table.groupby(["data", "metric"]).width.transform("max") < np.inf
    by_method, when_closed = (each.groupby("method", sort=False) for each in (table, table[closed]))
    columns = {
        "worth": when_closed.worth.agg(gmean),
        "worst cell": when_closed.worth.min(),
        "mean coverage": by_method.coverage.mean(),
        "least coverage": by_method.coverage.min(),
        "worth by MSE": by_method["worth by MSE"].agg(gmean),
    }
    if table.open.any():
        columns["open ends"] = by_method.open.mean()
    return harness.markdown_table(pd.DataFrame(columns).reset_index())


def by_cell(table: pd.DataFrame, methods: list[str]) -> str:
    wide = table.pivot_table(["worth", "coverage"], ["data", "metric"], "method", sort=False)
    wide = wide[[(what, method) for what in ("worth", "coverage") for method in methods]]
    wide.columns = [f"{what}, {method}" for what, method in wide.columns]
    return harness.markdown_table(wide.reset_index(), 2)


DEFINITION = f"""Worth is the squared ratio of two median widths, that of the labels' own normal
interval over the method's: how many plain labels one label replaces.
It is a geometric mean over the cells.
Intervals aim at {LEVEL:.0%}, and the truth is the whole table's value."""
