"""How many rows can be accepted at 10% error with 90% confidence, from 500 random labels."""

import numpy as np
import pandas as pd

import trueup
from analysis import harness
from analysis.baselines import selective as peers
from analysis.harness import Pool, Records

LABELS, MAX_ERROR, CONFIDENCE = 500, 0.1, 0.9


def accept(name: str, pool: Pool, seed: int) -> Records:
    X, f0, y = pool["embedding"].astype(np.float32), pool["f0"], pool["y"]
    known, rest = harness.split(len(y), LABELS, len(y), seed)
    labels = harness.masked(y, known)
    model = trueup.SelectiveClassifier(MAX_ERROR, CONFIDENCE).fit(X, labels, f0=f0)
    probabilities, accepted = model.decide(X[rest], f0[rest])
    outcomes = {"trueup": (accepted, probabilities.argmax(axis=1) != y[rest])}

    wrong, top, gap = f0.argmax(axis=1) != y, peers.confidence(f0), peers.margin(f0)
    labelled, level = (top[known], wrong[known]), 1 - CONFIDENCE
    kept = {
        "Learn-then-Test on f0": top
        >= peers.learn_then_test_cut(*labelled, top[rest], MAX_ERROR, level),
        "MAPIE on f0": top >= peers.mapie_cut(*labelled, MAX_ERROR, level),
        "softmax threshold †": top >= peers.empirical_cut(*labelled, MAX_ERROR),
        "margin threshold †": gap >= peers.empirical_cut(gap[known], wrong[known], MAX_ERROR),
    }
    outcomes |= {method: (rows[rest], wrong[rest]) for method, rows in kept.items()}
    certificate = trueup.certify(X[rest], X[known], y[known])
    outcomes["forced in the embedding †"] = (certificate.forced, certificate.labels != y[rest])

    for method, (rows, mistakes) in outcomes.items():
        error = mistakes[rows].mean() if rows.any() else np.nan
        yield {"pool": name, "seed": seed, "method": method, "share": rows.mean(), "error": error}


def main() -> None:
    options = harness.parser(__doc__, seeds=20).parse_args()
    seeds = harness.seeds(options)
    pools = harness.classification_pools(options.data)
    results = harness.run_grid(accept, harness.grid(pools, seeds), options)

    by_method = results.assign(broken=results.error > MAX_ERROR).groupby("method", sort=False)
    summary = pd.DataFrame(
        {
            "share accepted": by_method.share.mean(),
            "runs over the bound": by_method.broken.mean(),
            "worst error": by_method.error.max(),
        }
    )
    by_pool = results.pivot_table("share", "pool", "method", sort=False)
    ours = results[results.method == "trueup"]
    broken = (ours.error > MAX_ERROR).groupby(ours.pool).sum()
    by_pool["trueup's runs over the bound"] = broken.map(f"{{}} of {options.seeds}".format)
    text = f"""
# Acceptance

Each run has {LABELS} random labels and must keep the error among accepted rows at or below
{MAX_ERROR:.0%} with {CONFIDENCE:.0%} confidence. Shares and errors are measured on all other rows,
and averaged over {len(pools)} pools and seeds {seeds[0]} to {seeds[-1]}.
Methods marked with a dagger promise nothing: the thresholds meet the bound on the labelled rows,
and forced rows are not audited.

{harness.markdown_table(summary.reset_index())}

## Share accepted by pool

{harness.markdown_table(by_pool.reset_index())}
"""
    harness.write_report(options.out, "acceptance", text, results)


if __name__ == "__main__":
    main()
