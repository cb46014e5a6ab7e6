"""Regenerate reports/: every study and benchmark, or those named.

Finished work is kept in .cache/ for as long as the code stays the same, so an interrupted run
goes on where it stopped. Timings run last, and always on this machine: keep it quiet.
"""

import hashlib
import os
import subprocess
import sys

from analysis import harness
from analysis.harness import ROOT

SPEED = "analysis.speed"


def scripts(folder: str) -> list[str]:
    """The modules in a folder of analysis/ that can be run."""
    paths = sorted((ROOT / "analysis" / folder).glob("*.py"))
    return [f"analysis.{folder}.{p.stem}" for p in paths if '== "__main__"' in p.read_text()]


def code_version() -> str:
    sources = sorted(
        path for folder in ("src", "analysis") for path in (ROOT / folder).rglob("*.py")
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("names", nargs="*", help="parts of script names, such as minimax or speed")
    parser.set_defaults(jobs=os.cpu_count())
    options = harness.whole_run_options(parser)
    modules = scripts("studies") + ([] if options.quick else [*scripts("benchmarks"), SPEED])
    modules = [m for m in modules if not options.names or any(n in m for n in options.names)]
    if not modules:
        parser.error(f"no script's name contains {' or '.join(options.names)}")

    shared = [f"--out={options.out.resolve()}", f"--first-seed={options.first_seed}"]
    shared += ["--quick"] if options.quick else [f"--data={options.data.resolve()}"]
    for_grids = [f"--jobs={options.jobs}"]
    for_grids += [f"--scheduler={options.scheduler}"] if options.scheduler else []
    resume = {} if options.quick else {harness.RESUME: str(ROOT / ".cache" / code_version())}
    for number, module in enumerate(modules, 1):
        print(f"[{number}/{len(modules)}] {module}", file=sys.stderr)
        command = [sys.executable, "-m", module, *shared, *([] if module == SPEED else for_grids)]
        environment = os.environ | resume
        subprocess.run(command, cwd=ROOT, env=environment, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
