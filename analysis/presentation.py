"""Tables and figures of repeated runs, with their Monte Carlo errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis import harness


def plus_minus(values: pd.Series, digits: int = 3) -> str:
    """The mean of independent runs, and its Monte Carlo standard error."""
    mean, error = (f"{figure:z.{digits}f}" for figure in (values.mean(), values.sem()))
    return "" if not values.count() else mean if values.count() == 1 else f"{mean} ± {error}"


def mean_table(runs: pd.DataFrame, value: str, rows: Any, column: str, digits: int = 3) -> str:
    """A Markdown table of `plus_minus`, in the order in which the runs come."""
    table = runs.pivot_table(
        value, rows, column, aggfunc=lambda values: plus_minus(values, digits), sort=False
    )
    return harness.markdown_table(table.reset_index())


def clear_signs(differences: Any) -> pd.Series:
    """For each group of paired differences, the mean's sign; 0 within two standard errors."""
    means = differences.mean()
    return np.sign(means) * (means.abs() > 2 * differences.sem())


def listed(items: Any) -> str:
    return "; ".join(map(str, items)) or "none"


def error_bars(axes: Axes, runs: pd.DataFrame, x: str, y: str, by: str = "method") -> None:
    """One line of means for each method, with bars of one standard error."""
    for method, part in runs.groupby(by, sort=False):
        means = part.groupby(x)[y].agg(["mean", "sem"])
        axes.errorbar(means.index, means["mean"], means["sem"], marker=".", label=method)
    axes.set(xlabel=x, ylabel=y)


@contextmanager
def panels(path: Path, rows: int, columns: int) -> Iterator[np.ndarray]:
    """A (rows, columns) grid of axes, saved under the first one's legend."""
    figure = Figure(figsize=(max(7, 3.1 * columns), 0.7 + 2.6 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    yield grid
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    handles, names = grid[0, 0].get_legend_handles_labels()
    across = len(names) if len(names) <= 4 else 3
    figure.legend(handles, names, loc="outside upper center", ncols=across, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=85)
