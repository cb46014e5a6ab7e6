"""Timing one case at one size in a process of its own. Memory is read from Linux's /proc."""

import ctypes
import gc
import multiprocessing
import os
import re
import signal
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import pyarrow
from threadpoolctl import threadpool_limits

from analysis.speed.case import Case, Script
from analysis.speed.cases import CASES
from analysis.speed.inputs import Inputs

SLOW_SECONDS, MOST_REPEATS = 6, 7
_GIVE_UP_SECONDS = 400
# ru_maxrss starts from the parent's peak, so a script reports its own status as it exits.
_OWN_STATUS = "open('/proc/self/status').read()"
_WARM_UP = """import trueup.cli, arviz, numpyro, optax, distributed, analysis.baselines.regression
from trueup import *
demo(sys.argv[1])"""


def level_the_field(inputs: Inputs) -> None:
    """Undo settings that slow the peers, and leave the libraries compiled and in the disk cache."""
    # The first two pin OpenBLAS to older kernels; the last makes every import compile its source.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(variable, None)
    Script(_WARM_UP, (str(inputs.scratch / "warm-up"),)).run(_OWN_STATUS, inputs.scratch / "status")


def measure(name: str, size: int, inputs: Inputs, patience: float) -> dict[str, float]:
    """Seconds, megabytes and score. Warm calls are repeated until they fill ``patience``."""
    # Each process starts from one that has imported this module, with NumPy and pandas.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])

    def attempt() -> dict[str, float]:
        with ProcessPoolExecutor(1, context) as process:
            return process.submit(_measure_here, name, size, inputs, patience).result()

    return attempt() or attempt()


def _measure_here(name: str, size: int, inputs: Inputs, patience: float) -> dict[str, float]:
    signal.alarm(_GIVE_UP_SECONDS)
    case = CASES[name]
    if not case.on_cluster:
        return _figures(case, size, inputs, patience)
    from distributed import LocalCluster

    os.environ["MALLOC_TOP_PAD_"] = str(2**28)  # as docs/large-pools.md advises
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        return _figures(case, size, replace(inputs, scheduler=cluster.scheduler_address), patience)


def _figures(case: Case, size: int, inputs: Inputs, patience: float) -> dict[str, float]:
    """Nothing if an input file had to be made: fitting its model would warm this process."""
    files = set(inputs.scratch.iterdir())
    work = case.prepare(inputs, size)
    if set(inputs.scratch.iterdir()) - files and not isinstance(work, Script):
        return {}
    if case.one_thread:
        threadpool_limits(1)
        os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    if isinstance(work, Script):
        status, held = inputs.scratch / "status", 0.0
        work = partial(work.run, _OWN_STATUS, status)
    else:
        status, held = Path("/proc/self/status"), _forget_peak()

    first, result = _timed(work)
    workers = [Path(f"/proc/{child.pid}/status") for child in psutil.Process().children(True)]
    peak = sum(_megabytes(each, "VmHWM") for each in (status, *workers))
    warm: list[float] = []
    if first < SLOW_SECONDS or case.compiles:
        while len(warm) < MOST_REPEATS and sum(warm) < patience:
            warm.append(_timed(work)[0])
    found = {"first_s": first, "peak_mb": peak - held, "process_mb": peak}
    if warm:
        found["warm_s"] = statistics.median(warm)
    if case.score:
        found["score"] = float(case.score(inputs, size, result))
    return found


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _forget_peak() -> float:
    """Start the peak again from what is in use now, and return that."""
    gc.collect()
    # Memory that the preparation freed would otherwise be used again without being counted.
    ctypes.CDLL(None).malloc_trim(0)
    pyarrow.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")
    return _megabytes(Path("/proc/self/status"), "VmRSS")


def _megabytes(status: Path, field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+) kB", status.read_text())[1]) * 1024 / 1e6
