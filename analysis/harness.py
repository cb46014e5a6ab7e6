"""What every benchmark and study shares: options, data, splits, a parallel grid and reports."""

import argparse
import importlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
REPORTS = ROOT / "reports"
RESUME = "TRUEUP_RESUME"
_NEEDS_DATA = "Give --data DIR, or --quick for a small run on simulated data."

type Pool = dict[str, np.ndarray]
type Record = dict[str, Any]
type Records = Iterable[Record]


def parser(
    description: str | None, seeds: int | None = None, has_grid: bool = True
) -> argparse.ArgumentParser:
    """The shared options, with ``--seeds`` if it has a default; add your own before parsing."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, help="folder with regression/ and classification/")
    options.add_argument("--out", type=Path, default=REPORTS, help="where the report goes")
    options.add_argument("--first-seed", type=int, default=0, help="move to other splits")
    options.add_argument("--quick", action="store_true", help="a small run on simulated data")
    if seeds:
        options.add_argument("--seeds", type=int, default=seeds, help="splits of each data set")
    if has_grid:
        options.add_argument("--jobs", type=int, default=1, help="parallel processes")
        options.add_argument(
            "--scheduler",
            metavar="ADDRESS",
            help="run on a Dask cluster whose workers have this repository on their PYTHONPATH",
        )
    return options


def whole_run_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parse a command that needs data unless it is quick, and then stays out of reports/."""
    options = parser.parse_args()
    if not options.quick and options.data is None:
        parser.error(_NEEDS_DATA)
    if options.quick and options.out == REPORTS:
        options.out = ROOT / ".cache" / "quick"
    return options


def seeds(options: argparse.Namespace, count: int | None = None) -> range:
    """``count`` seeds from the first on; by default as many as ``--seeds`` says."""
    return range(options.first_seed, options.first_seed + (count or options.seeds))


def regression_table(path: Path) -> pd.DataFrame:
    """The label ``y``, the black box ``f0`` and covariates; dates are parsed."""
    table = pd.read_csv(path)
    for name in table.columns.intersection(["date", "time_utc"]):
        table[name] = pd.to_datetime(table[name])
    return table


def regression_tables(data: Path | None) -> dict[str, pd.DataFrame]:
    return {path.stem: regression_table(path) for path in _files(data, "regression/*.csv")}


def classification_pools(data: Path | None) -> dict[str, Pool]:
    """Each pool has ``embedding``, ``f0``, ``y`` and ``classes``."""
    return {path.stem: dict(np.load(path)) for path in _files(data, "classification/*.npz")}


def _files(data: Path | None, pattern: str) -> list[Path]:
    if data is None:
        raise SystemExit(_NEEDS_DATA)
    if not (paths := sorted(data.glob(pattern))):
        raise SystemExit(f"No file matches {data / pattern}.")
    return paths


def simulated_pool(rows: int, classes: int = 3, width: int = 16) -> Pool:
    """Gaussian classes on the unit sphere, and a zero-shot f0 whose class centres are off."""
    from scipy.special import softmax

    rng = np.random.default_rng(0)
    centres, y = 2.2 * np.eye(classes, width), rng.integers(classes, size=rows)
    points = centres[y] + rng.normal(size=(rows, width))
    f0 = softmax(points @ (centres + 0.5 * rng.normal(size=centres.shape)).T, axis=1)
    embedding = points / np.linalg.norm(points, axis=1, keepdims=True)
    return {"embedding": embedding, "f0": f0, "y": y, "classes": np.arange(classes)}


def named_pools(options: argparse.Namespace, names: Sequence[str]) -> dict[str, Pool]:
    """These pools, or a small simulated one for a quick run."""
    if options.quick:
        return {"simulated": simulated_pool(250)}
    pools = classification_pools(options.data)
    return {name: pools[name] for name in names}


def split(rows: int, labels: int, tests: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions of the labelled rows and of the test rows after them."""
    order = np.random.default_rng(seed).permutation(rows)
    return order[:labels], order[labels : labels + tests]


def masked(y: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """The labels of the ``labelled`` positions, and NaN for the pool."""
    return np.where(np.isin(np.arange(len(y)), labelled), y, np.nan)


def grid(data_sets: dict[str, Any], *axes: Iterable[Any]) -> list[tuple[Any, ...]]:
    """Each data set's name and contents, with every combination of the axes' values."""
    return [(*item, *values) for item, *values in itertools.product(data_sets.items(), *axes)]


def run_grid(
    job: Callable[..., Records], cases: Sequence[tuple[Any, ...]], options: argparse.Namespace
) -> pd.DataFrame:
    """Call ``job(*case)`` for each case and stack the records that it returns.

    If ``TRUEUP_RESUME`` names a folder, finished cases are kept there and not run again.
    """
    from rich.console import Console
    from rich.progress import track

    if job.__module__ == "__main__":
        # Workers cannot find a script's cached functions unless they can import it by name.
        script = importlib.import_module(sys.modules["__main__"].__spec__.name)
        job = getattr(script, job.__name__)
    folder, name = os.environ.get(RESUME), f"{job.__module__}.{job.__name__}"
    keys = [(name, number, folder and joblib.hash(case)) for number, case in enumerate(cases)]

    # Results are kept here, where they arrive, since a cluster's workers have other disks.
    @joblib.Memory(folder, verbose=0).cache
    def kept(key: tuple[Any, ...]) -> list[Record]:
        return next(fresh)

    pending = [c for c, key in zip(cases, keys, strict=True) if not kept.check_call_in_cache(key)]
    with _workers(options):
        calls = (joblib.delayed(_records)(job, *case) for case in pending)
        fresh = joblib.Parallel(return_as="generator")(calls)
        shown = track(keys, job.__name__, console=Console(stderr=True))
        records = [record for key in shown for record in kept(key)]
        next(fresh, None)  # lets joblib finish
    return pd.DataFrame(records)


def _records(job: Callable[..., Records], *case: Any) -> list[Record]:
    return list(job(*case))


@contextmanager
def _workers(options: argparse.Namespace) -> Iterator[None]:
    if options.scheduler is None:
        with joblib.parallel_config(n_jobs=options.jobs):
            yield
        return
    from distributed import Client

    with Client(options.scheduler), joblib.parallel_config("dask", n_jobs=-1):
        yield


def markdown_table(table: pd.DataFrame, digits: int = 3) -> str:
    """The table's columns, without its index."""

    def cell(value: Any) -> str:
        return (
            "" if pd.isna(value) else f"{value:.{digits}f}" if isinstance(value, float) else value
        )

    rows = [list(table.columns), ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(str(cell(value)) for value in row) + " |" for row in rows)


def save_report(out: Path, name: str, text: str, results: pd.DataFrame) -> None:
    """Write NAME.md, which ends with the command that made it, and NAME.csv."""
    module = getattr(sys.modules["__main__"].__spec__, "name", name).removesuffix(".__main__")
    data = " --data DIR" if any(word.startswith("--data") for word in sys.argv) else ""
    out.mkdir(parents=True, exist_ok=True)
    command = f"Made by `python -m {module}{data}`. The figures are in [{name}.csv]({name}.csv)."
    (out / f"{name}.md").write_text(f"{text.strip()}\n\n{command}\n", encoding="utf-8")
    results.to_csv(out / f"{name}.csv", index=False, float_format="%.5g")


def write_report(out: Path, name: str, text: str, results: pd.DataFrame) -> None:
    """Save the report and print it."""
    save_report(out, name, text, results)
    print(text)
