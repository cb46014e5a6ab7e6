"""Pools of a foundation model's outputs, and the tables and figures of the studies on them."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import softmax

from analysis import harness

type Pool = dict[str, np.ndarray]
type Records = Iterator[dict[str, Any]]


def simulated_pool(rows: int, classes: int = 3, width: int = 16) -> Pool:
    """Gaussian classes on the unit sphere, and a zero-shot f0 whose class centres are off."""
    rng = np.random.default_rng(0)
    centres, y = 2.2 * np.eye(classes, width), rng.integers(classes, size=rows)
    points = centres[y] + rng.normal(size=(rows, width))
    f0 = softmax(points @ (centres + 0.5 * rng.normal(size=centres.shape)).T, axis=1)
    embedding = points / np.linalg.norm(points, axis=1, keepdims=True)
    return {"embedding": embedding, "f0": f0, "y": y, "classes": np.arange(classes)}


def load_pools(options: argparse.Namespace, names: Sequence[str]) -> dict[str, Pool]:
    if options.quick:
        return {"simulated": simulated_pool(250)}
    if options.data is None:
        raise SystemExit("Give --data DIR, or --quick for a small run on simulated data.")
    pools = harness.classification_pools(options.data)
    return {name: pools[name] for name in names}


def masked(y: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """The labels of the ``labelled`` positions, and NaN for the pool."""
    return np.where(np.isin(np.arange(len(y)), labelled), y, np.nan)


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
