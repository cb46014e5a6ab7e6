"""How often the regression gate opens when f0 is the true mean, and when it is not."""

from typing import Any

import numpy as np

import trueup
from analysis import harness
from analysis.harness import Records
from analysis.null_cases import DEPENDENT, SKEWED, SYMMETRIC, null_case

RUNS = 500
BIASED_RUNS = 100


def opens(kind: str, labels: int, first_seed: int) -> Records:
    def gate(seed: int, bias: float = 0.0) -> Any:
        case = null_case(kind, labels, first_seed + seed)
        model = trueup.ResidualRegressor()
        return model.fit(case.X, case.y, f0=case.f0 + bias, **case.structure).gate_

    large = null_case(kind, 20_000, first_seed)
    bias = 4 * np.std(large.y - large.f0) / np.sqrt(labels)
    gates = [gate(seed) for seed in range(RUNS)]
    ordinary = [g.ordinary_log_bayes_factor for g in gates]
    share = np.mean([g.is_open for g in gates])
    return [
        {
            "noise": kind,
            "labels": labels,
            "false openings": share,
            "standard error": np.sqrt(share * (1 - share) / RUNS),
            "with the ordinary factor": np.nan
            if None in ordinary
            else np.mean(np.array(ordinary) > np.log(3)),
            "power": np.mean([gate(seed, bias).is_open for seed in range(BIASED_RUNS)]),
        }
    ]


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    kinds = (*SYMMETRIC, *SKEWED, *DEPENDENT)
    cases = [(kind, labels, options.first_seed) for kind in kinds for labels in (30, 150)]
    cases.append(("rare large", 200, options.first_seed))
    results = harness.run_grid(opens, cases, options)
    text = f"""
# The regression gate

Each row is {RUNS} simulated tables in which f0 is the true mean (`analysis/null_cases.py`), at the
default threshold. The ordinary factor is the textbook Bayes factor at the same threshold, with
copies already counted once. Power is the share of {BIASED_RUNS} runs that open when f0 is too high
by 4 standard deviations of the noise over the root of the number of labels; duplicated, grouped
and autocorrelated labels carry less information than that number suggests.

Autocorrelation is 0.8 at lag one, so 30 such labels are worth about three independent ones, and
only a large bias can be told from a wandering error. Rare large values are 2% of the rows and half
of the mean: most samples of 30 hold none, and then nothing shows that f0 is right.

{harness.markdown_table(results)}
"""
    harness.write_report(options.out, "gate", text, results)


if __name__ == "__main__":
    main()
