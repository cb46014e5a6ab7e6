"""Regenerate reports/: every study and benchmark, or those named.

Finished work is kept in .cache/ for as long as the code stays the same, so an interrupted run
goes on where it stopped. Timings run last, one process at a time: keep the machine quiet.
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from analysis import harness

ROOT = Path(__file__).resolve().parents[1]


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
    options = parser.parse_args()
    if options.quick and options.out == harness.REPORTS:
        options.out = ROOT / ".cache" / "quick"
    if not options.quick and options.data is None:
        parser.error("give --data DIR, or --quick to run the studies on small simulated data")
    modules = scripts("studies") + ([] if options.quick else scripts("benchmarks"))
    modules = [m for m in modules if not options.names or any(n in m for n in options.names)]
    if not modules:
        parser.error(f"no script's name contains {' or '.join(options.names)}")

    shared = [f"--out={options.out.resolve()}", f"--first-seed={options.first_seed}"]
    shared += ["--quick"] if options.quick else [f"--data={options.data.resolve()}"]
    resume = {harness.RESUME: str(ROOT / ".cache" / code_version())}
    for number, module in enumerate(sorted(modules, key=lambda name: name.endswith("speed")), 1):
        print(f"[{number}/{len(modules)}] {module}", file=sys.stderr)
        is_timed = module.endswith("speed")
        command = [
            sys.executable,
            "-m",
            module,
            *shared,
            f"--jobs={1 if is_timed else options.jobs}",
        ]
        environment = os.environ | ({} if is_timed or options.quick else resume)
        subprocess.run(command, cwd=ROOT, env=environment, check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
