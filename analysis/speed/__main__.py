"""Time every public function and command beside its peers, and write speed.md and speed.csv.

Keep the machine quiet. The report is saved after each case, and figures already in speed.csv
stay until their case is timed again.
"""

import sys
import tempfile
import time
import traceback
from pathlib import Path

import pandas as pd

from analysis import harness
from analysis.speed.cases import CASES
from analysis.speed.inputs import Inputs
from analysis.speed.measure import level_the_field, measure
from analysis.speed.report import report
from analysis.speed.targets import TARGETS

FIGURES = ["first_s", "warm_s", "peak_mb", "process_mb", "score"]
# Seconds of warm calls, where a ratio to a peer rests on the figure and elsewhere.
PATIENCE = {True: 3.0, False: 0.2}


def main() -> None:
    parser = harness.parser(__doc__, has_grid=False)
    parser.add_argument("names", nargs="*", help="parts of case names, such as certify")
    options = harness.whole_run_options(parser)
    cases = [c for c in CASES.values() if not (options.quick and c.is_peer)]
    every = [
        (case.name, size)
        for case in cases
        for size in ([case.quick_size or case.sizes[0]] if options.quick else case.sizes)
    ]
    for name in options.names:
        if not any(name in case.name for case in cases):
            parser.error(f"no case's name contains {name!r}")
    wanted = [key for key in every if any(name in key[0] for name in options.names or [""])]
    in_targets = {key for target in TARGETS for key in target.needs}
    compared = {key for target in TARGETS if target.peers for key in target.needs}

    results = pd.DataFrame(
        index=pd.MultiIndex.from_tuples(every, names=["case", "size"]), columns=FIGURES, dtype=float
    )
    if (earlier := options.out / "speed.csv").exists():
        results.update(pd.read_csv(earlier, index_col=["case", "size"]))
    failed, start = [], time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        data = None if options.quick else options.data.resolve()
        inputs = Inputs(data, Path(scratch), options.first_seed)
        if not options.quick:
            level_the_field(inputs)
        for number, key in enumerate(sorted(wanted, key=lambda key: key not in in_targets), 1):
            progress = f"[{number}/{len(wanted)}, {time.monotonic() - start:.0f} s]"
            print(progress, *key, file=sys.stderr)
            try:
                found = measure(*key, inputs, PATIENCE[key in compared])
            except Exception:
                traceback.print_exc()
                found = {}
                failed.append(key[0])
            results.loc[key, :] = pd.Series(found, FIGURES, dtype=float)
            timed = results.dropna(subset="first_s")
            text = report(timed, options.quick)
            harness.save_report(options.out, "speed", text, timed.reset_index())
    print(text)
    if failed:
        raise SystemExit(f"These cases failed: {'; '.join(dict.fromkeys(failed))}")


if __name__ == "__main__":
    main()
