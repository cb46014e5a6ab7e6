"""The speed report: the targets, then every case."""

import os
import platform
import re
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

import pandas as pd
import psutil

from analysis import harness
from analysis.speed.case import Case
from analysis.speed.cases import SECTIONS
from analysis.speed.measure import MOST_REPEATS, SLOW_SECONDS
from analysis.speed.targets import TARGETS, Target, number, with_seconds

LIBRARIES = (
    "numpy scipy pandas pyarrow scikit-learn jax numpyro arviz dask "
    "faiss-cpu apricot-select scikit-activeml"
)
METHOD = f"""
- Each case runs at each size in a fresh process that has imported NumPy and pandas. The **first
  call** includes all other imports and any compilation, except what making its input needed: a
  method's model is loaded beforehand, and so are most peers' libraries.
- **Warm** is the median of up to {MOST_REPEATS} later calls, and is what the targets compare. Work
  that takes over {SLOW_SECONDS} s is timed once, unless much of that is compilation.
- A command is timed as a whole process; warm then means a later process. Python's own bytecode is
  compiled beforehand, as an installation does.
- **Peak** is the most resident memory during the first call, less that held before it. It counts
  imported libraries, JAX's buffers and mapped files. A command's peak is its whole process's.
  With two workers, on a loopback Dask cluster that is started beforehand, their peaks are added.
- **Growth** is the time and the peak over those at a tenth of the size.
- Peers are in italics. They get a ready matrix, whereas trueup's times include reading and
  checking its input, the gate and the noise model. Peers that use both NumPy's and SciPy's thread
  pools are also timed on one thread, and the faster time counts.
- Tables are Seoul's maximum temperatures (21 numeric columns with f0). Pools are AG News (384
  dimensions, 4 classes) or, with 100 classes, 5,000 rows of CIFAR-100 (768 dimensions). Both are
  repeated to reach larger sizes. There are 200 labels, or 500 for `ResidualClassifier` and
  `SelectiveClassifier`, unless a case says otherwise. Basis fits, bounds (2,000 anchors),
  selections of 1,000 and the pools on disk use simulated data.
- The scores are in speed.csv. A basis fit's is the mean squared distance from the true mean on
  new rows, and the bounds' is their largest gap from NumPy's unrounded ones. That of draws is
  ArviZ's bulk effective size for the worst parameter: trueup's time covers the fit and the whole
  export, and the peer's one chain of three parameters.
"""


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {each.name: each.version for each in distributions()}
    versions = [f"{name} {installed[name]}" for name in LIBRARIES.split() if name in installed]
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB of memory, no GPU used. "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def target_rows(target: Target, results: pd.DataFrame) -> Iterator[dict[str, str]]:
    """A row for each check; the first also has the times."""
    try:
        findings = [check(target, results) for check in target.checks]
    except KeyError:
        yield {"work": target.work, "verdict": "not measured"}
        return
    row = {"work": target.work, "trueup, s": number(target.ours(results).seconds)}
    if target.peers:
        seconds = target.theirs(results).seconds
        row |= {"fastest peer": seconds.idxmin(), "peer, s": number(seconds.min())}
    for aim, figure, is_met in findings:
        yield row | {"aim": aim, "measured": figure, "verdict": "met" if is_met else "**missed**"}
        row = {}


def case_rows(case: Case, results: pd.DataFrame) -> Iterator[dict[str, str]]:
    sizes = results.loc[case.name]
    name = f"*{case.name}*" if case.is_peer else "`{}`{}{}".format(*case.name.partition(","))
    for size, found in sizes.iterrows():
        growth = ""
        if size // 10 in sizes.index:
            tenth = sizes.loc[size // 10]
            # Below a megabyte, the peak is the allocator's noise.
            memory = max(found.peak_mb, 1) / max(tenth.peak_mb, 1)
            growth = f"{found.seconds / tenth.seconds:.1f}×, {memory:.1f}×"
        yield {
            "case": name,
            "size": f"{size:,} {case.unit}" if case.unit else "",
            "first call, s": number(found.first_s),
            "warm, s": number(found.warm_s),
            "peak, MB": f"{found.peak_mb:z,.0f}",
            "growth of time, peak": growth,
        }
        name = ""


def every_case(results: pd.DataFrame) -> str:
    timed, rows = set(results.index.get_level_values("case")), []
    for title, cases in SECTIONS.items():
        own = [row for case in cases if case.name in timed for row in case_rows(case, results)]
        rows += [{"case": f"**{title}**"}, *own] if own else []
    return harness.markdown_table(pd.DataFrame(rows))


def report(results: pd.DataFrame, is_quick: bool) -> str:
    results = with_seconds(results)
    columns = ["work", "trueup, s", "fastest peer", "peer, s", "aim", "measured", "verdict"]
    rows = [row for target in TARGETS for row in target_rows(target, results)]
    targets = harness.markdown_table(pd.DataFrame(rows, columns=columns))
    return f"""
# Speed

`python -m analysis.speed --data DIR` times everything, and with names after it, only those cases.
It needs Linux and the `benchmarks` and `dask` extras.
The versions below are those of the last cases timed; other rows may come from earlier ones.

{hardware()}

## Targets

{"A quick run on small simulated data checks no target." if is_quick else targets}

## Every function and command

{every_case(results)}

## Method
{METHOD}"""
