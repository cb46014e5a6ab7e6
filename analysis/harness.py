"""What every benchmark shares: arguments, data, splits, a parallel grid, timing and reports."""

import argparse
import importlib
import os
import platform
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track
from sklearn.utils.parallel import Parallel, delayed

REPORTS = Path(__file__).resolve().parents[1] / "reports"
RESUME = "TRUEUP_RESUME"


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that all benchmarks take; add your own before parsing."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, help="folder with regression/ and classification/")
    options.add_argument("--out", type=Path, default=REPORTS, help="where the report goes")
    options.add_argument("--jobs", type=int, default=1, help="parallel processes")
    options.add_argument("--first-seed", type=int, default=0, help="move to other splits")
    options.add_argument("--quick", action="store_true", help="a small run on simulated data")
    return options


def regression_tables(data: Path) -> dict[str, pd.DataFrame]:
    """Each table has the label ``y``, the black box ``f0`` and covariates; dates are parsed."""
    tables = {path.stem: pd.read_csv(path) for path in sorted(data.glob("regression/*.csv"))}
    if not tables:
        raise SystemExit(f"There are no CSV files in {data / 'regression'}.")
    for table in tables.values():
        for name in table.columns.intersection(["date", "time_utc"]):
            table[name] = pd.to_datetime(table[name])
    return tables


def classification_pools(data: Path) -> dict[str, dict[str, np.ndarray]]:
    """Each pool has ``embedding``, ``f0``, ``y`` and ``classes``."""
    pools = {path.stem: dict(np.load(path)) for path in sorted(data.glob("classification/*.npz"))}
    if not pools:
        raise SystemExit(f"There are no .npz files in {data / 'classification'}.")
    return pools


def split(rows: int, labels: int, tests: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions of the labelled rows and of the test rows after them."""
    order = np.random.default_rng(seed).permutation(rows)
    return order[:labels], order[labels : labels + tests]


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(np.asarray(values, dtype=float)))))


def run_grid(
    job: Callable[..., Iterable[dict[str, Any]]], cases: Sequence[tuple[Any, ...]], jobs: int
) -> pd.DataFrame:
    """Call ``job(*case)`` for each case and stack the records that it returns.

    If ``TRUEUP_RESUME`` names a folder, finished cases are kept there and not run again.
    """
    if job.__module__ == "__main__":
        # Workers cannot find a script's cached functions unless they can import it by name.
        script = importlib.import_module(sys.modules["__main__"].__spec__.name)
        job = getattr(script, job.__name__, job)
    folder = os.environ.get(RESUME)
    # Keys are made here, since a worker cannot hash a script's own classes.
    calls = (
        delayed(_remembered)(job, case, folder, folder and joblib.hash(case)) for case in cases
    )
    results = Parallel(jobs, return_as="generator")(calls)
    shown = track(results, job.__name__, len(cases), console=Console(stderr=True))
    return pd.DataFrame([record for records in shown for record in records])


def _remembered(
    job: Callable[..., Iterable[dict[str, Any]]],
    case: tuple[Any, ...],
    folder: str | None,
    key: str | None,
) -> list[dict[str, Any]]:
    def records(name: str, key: str | None) -> list[dict[str, Any]]:
        return list(job(*case))

    name = f"{Path(job.__code__.co_filename).stem}.{job.__name__}"
    return joblib.Memory(folder, verbose=0).cache(records)(name, key)


@dataclass(frozen=True)
class Timing:
    """Seconds for the first call and the median later one, and the peak of NumPy's memory."""

    first: float
    warm: float
    peak_mb: float


def measure(work: Callable[[], object], repeats: int = 3) -> Timing:
    """Time ``work``. Memory is traced in a call of its own, and excludes JAX's buffers."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Timing(seconds[0], float(np.median(seconds[1:])), peak / 1e6)


def hardware() -> str:
    return f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"


def markdown_table(table: pd.DataFrame, digits: int = 3) -> str:
    """The table's columns, without its index."""

    def cell(value: Any) -> str:
        return (
            "" if pd.isna(value) else f"{value:.{digits}f}" if isinstance(value, float) else value
        )

    rows = [list(table.columns), ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(str(cell(value)) for value in row) + " |" for row in rows)


def write_report(out: Path, name: str, text: str, results: pd.DataFrame) -> None:
    """Write NAME.md, which ends with the command that made it, and NAME.csv."""
    module = getattr(sys.modules["__main__"].__spec__, "name", name)
    data = " --data DIR" if any(word.startswith("--data") for word in sys.argv) else ""
    out.mkdir(parents=True, exist_ok=True)
    command = f"Made by `python -m {module}{data}`. The figures are in [{name}.csv]({name}.csv)."
    (out / f"{name}.md").write_text(f"{text.strip()}\n\n{command}\n", encoding="utf-8")
    results.to_csv(out / f"{name}.csv", index=False, float_format="%.5g")
    print(text)
