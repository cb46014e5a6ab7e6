"""The cases' inputs at any size. Nothing here imports a library that trueup imports lazily."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import trueup
from analysis import harness

LABELS, WIDTH, CLASSES = 200, 384, 10
FORECASTS, NEWS = 7648, 7600


@dataclass(frozen=True)
class Inputs:
    """Public data from the folder ``data``, or simulated data without one."""

    data: Path | None
    scratch: Path
    seed: int
    scheduler: str | None = None

    def table(self, rows: int | None = None, labels: int | None = LABELS) -> pd.DataFrame:
        """Seoul's maximum temperatures, repeated to reach ``rows``; y is empty in the pool."""
        if self.data is None:
            table = simulated_table(2000, self.seed)[0]
            days = pd.to_datetime(table.index // 5, unit="D")
            table = table.assign(station="S" + (table.index % 5).astype(str), date=days)
        else:
            table = harness.regression_table(self.data / "regression" / "seoul_tmax.csv")
        positions, labelled = self._draw(len(table), rows, labels)
        table = table.iloc[positions].reset_index(drop=True)
        return table.assign(y=table.y.where(labelled))

    def numbers(self, rows: int | None, labels: int | None = None) -> tuple[pd.DataFrame, Any]:
        """The numeric columns of `table`, f0 among them, and y."""
        table = self.table(rows, labels)
        return table.drop(columns=["station", "date", "y"]), table.y

    def pool(
        self, rows: int | None = None, labels: int = LABELS, name: str = "ag_news"
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Embeddings, y with gaps, and f0. Rows past the pool's own are copies, moved a little."""
        if self.data is None:
            pool = harness.simulated_pool(2000)
        else:
            pool = np.load(self.data / "classification" / f"{name}.npz")
        y = pool["y"]
        positions, labelled = self._draw(len(y), rows, labels)
        X = pool["embedding"].astype(np.float32)[positions]
        if len(X) > len(y):
            noise = np.random.default_rng(self.seed).standard_normal(X.shape, dtype=np.float32)
            X += 0.3 * X.std() * noise
            X /= np.linalg.norm(X, axis=1, keepdims=True)
        return X, np.where(labelled, y[positions], np.nan), pool["f0"][positions]

    def file(self, name: str, write: Callable[[Path], object]) -> Path:
        """A scratch file, written by the first case that needs it."""
        path = self.scratch / name
        if not path.exists():
            write(draft := path.with_name(f"draft-{name}"))
            draft.rename(path)
        return path

    def regressor_file(self, labels: int = LABELS) -> Path:
        def write(path: Path) -> None:
            trueup.ResidualRegressor(f0="f0").fit(*self.numbers(labels)).save(path)

        return self.file(f"regressor-{labels}", write)

    def regressor(self, labels: int = LABELS) -> Any:
        return trueup.load(self.regressor_file(labels))

    def _draw(self, held: int, rows: int | None, labels: int | None) -> tuple[Any, Any]:
        """Row positions in the data's own order, and which have a label; None means all."""
        order = np.resize(harness.split(held, held, 0, self.seed)[0], rows or held)
        ranks = np.argsort(order, kind="stable")
        return order[ranks], ranks < (labels or len(order))


def simulated_table(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Ten covariates, of which f0 misses a wave, a kink and a product; and the true mean."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 10))
    f0 = X[:, 0] + np.tanh(X[:, 1])
    truth = f0 + 0.5 * (np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) + X[:, 4] * X[:, 5])
    return pd.DataFrame(X).add_prefix("x").assign(f0=f0, y=truth + rng.normal(size=rows)), truth


def simulated_embedding(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit-length float32 rows around 300 topics, and each row's class."""
    centres = np.random.default_rng(0).standard_normal((300, WIDTH), dtype=np.float32)
    rng = np.random.default_rng(seed)
    topics = rng.integers(len(centres), size=rows)
    points = rng.standard_normal((rows, WIDTH), dtype=np.float32)
    for start in range(0, rows, 10_000):
        chunk = points[start : start + 10_000]
        chunk += centres[topics[start : start + 10_000]]
        chunk /= np.linalg.norm(chunk, axis=1, keepdims=True)
    return points, topics % CLASSES
