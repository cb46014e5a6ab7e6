"""Timing one case at one size in a process of its own. Memory is read from Linux's /proc."""

import ctypes
import gc
import multiprocessing
import os
import re
import signal
import statistics
import subprocess
import sys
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

from analysis import harness
from analysis.speed.case import Case, Script
from analysis.speed.cases import CASES
from analysis.speed.inputs import Inputs

SLOW_SECONDS, MOST_REPEATS = 6, 7
_GIVE_UP_SECONDS = 400
# ru_maxrss starts from the parent's peak, so a script reports its own status as it exits.
_REPORT_STATUS = """import atexit
atexit.register(lambda: open({path!r}, "w").write(open("/proc/self/status").read()))
"""


def measure(name: str, size: int, inputs: Inputs, patience: float) -> dict[str, float]:
    """Seconds, megabytes and score. Warm calls are repeated until they fill ``patience``."""
    # These pin OpenBLAS to older kernels, which slows the peers that are built on NumPy.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    # Each process starts from one that has imported this module, with NumPy and pandas.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_measure_here, name, size, inputs, patience).result()


def _measure_here(name: str, size: int, inputs: Inputs, patience: float) -> dict[str, float]:
    signal.alarm(_GIVE_UP_SECONDS)
    case = CASES[name]
    if not case.on_cluster:
        return _figures(case, size, inputs, patience)
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        return _figures(case, size, replace(inputs, scheduler=cluster.scheduler_address), patience)


def _figures(case: Case, size: int, inputs: Inputs, patience: float) -> dict[str, float]:
    work = case.prepare(inputs, size)
    if case.one_thread:
        threadpool_limits(1)
        os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    if isinstance(work, Script):
        status, held = inputs.scratch / "status", 0.0
        work = partial(_run, work, status)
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


def _run(script: Script, status: Path) -> None:
    code = _REPORT_STATUS.format(path=str(status)) + script.code
    command = [sys.executable, "-c", code, *script.arguments]
    subprocess.run(command, cwd=harness.ROOT, stdout=subprocess.DEVNULL, check=True)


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
