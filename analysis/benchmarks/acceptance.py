"""How many rows can be accepted at 10% error with 90% confidence, from 500 random labels."""

import numpy as np
import pandas as pd

import trueup
from analysis import harness
from analysis.baselines import selective as peers
from analysis.harness import Pool, Record, Records

LABELS, MAX_ERROR, CONFIDENCE = 500, 0.1, 0.9
ROUNDS, IN_ROUNDS = (100, 75, 75), "trueup, in rounds"


def outcome(accepted: np.ndarray, verdicts: np.ndarray, y: np.ndarray) -> Record:
    wrong = pd.Series(verdicts != y)[accepted]
    by_verdict = wrong.groupby(verdicts[accepted])
    is_far = (by_verdict.transform("mean") > 2 * MAX_ERROR) & (by_verdict.transform("size") >= 20)
    return {"share": accepted.mean(), "error": wrong.mean(), "far": is_far.mean()}


def in_rounds(name: str, pool: Pool, seed: int) -> Records:
    X, f0, y = pool["embedding"].astype(np.float32), pool["f0"], pool["y"]
    chosen, model = np.zeros(len(y), dtype=bool), trueup.ResidualClassifier()
    for budget in ROUNDS:
        labels, found = np.where(chosen, y, np.nan), f0
        if chosen.any():
            found = model.fit(X, labels, f0=f0, chosen=chosen).predict_proba(X, f0)
        chosen[trueup.select_labels(X, budget, f0=found, labelled=chosen, random_state=seed)] = True
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~chosen))
    rest = others[LABELS - sum(ROUNDS) :]
    labels = harness.masked(y, np.setdiff1d(np.arange(len(y)), rest))
    audited = trueup.SelectiveClassifier(MAX_ERROR, CONFIDENCE).fit(X, labels, f0=f0, chosen=chosen)
    probabilities, accepted = audited.decide(X[rest], f0[rest])
    case = {"pool": name, "seed": seed, "method": IN_ROUNDS}
    yield case | outcome(accepted, probabilities.argmax(axis=1), y[rest])


def accept(name: str, pool: Pool, seed: int) -> Records:
    X, f0, y = pool["embedding"].astype(np.float32), pool["f0"], pool["y"]
    known, rest = harness.split(len(y), LABELS, len(y), seed)
    labels = harness.masked(y, known)
    model = trueup.SelectiveClassifier(MAX_ERROR, CONFIDENCE).fit(X, labels, f0=f0)
    probabilities, accepted = model.decide(X[rest], f0[rest])
    outcomes = {"trueup": (accepted, probabilities.argmax(axis=1))}

    if model.audited_ is None:
        # A failed audit keeps no model. One that is sure to pass has the same head and audit rows.
        model = trueup.SelectiveClassifier(0.9, CONFIDENCE).fit(X, labels, f0=f0)
    head, audit = model.audited_.predict_proba(X, f0), model.audit_
    sure, said = peers.confidence(head), head.argmax(axis=1)
    held_out = sure[audit], (said != y)[audit]
    cuts = {
        "MAPIE": peers.mapie_cut(*held_out, MAX_ERROR, 1 - CONFIDENCE),
        "Learn-then-Test": peers.learn_then_test_cut(
            *held_out, sure[rest], MAX_ERROR, 1 - CONFIDENCE
        ),
    }
    outcomes |= {f"{k} on the same head": (sure[rest] >= c, said[rest]) for k, c in cuts.items()}

    wrong, top, gap = f0.argmax(axis=1) != y, peers.confidence(f0), peers.margin(f0)
    labelled, level = (top[known], wrong[known]), 1 - CONFIDENCE
    kept = {
        "Learn-then-Test on f0": top
        >= peers.learn_then_test_cut(*labelled, top[rest], MAX_ERROR, level),
        "MAPIE on f0": top >= peers.mapie_cut(*labelled, MAX_ERROR, level),
        "softmax threshold †": top >= peers.empirical_cut(*labelled, MAX_ERROR),
        "margin threshold †": gap >= peers.empirical_cut(gap[known], wrong[known], MAX_ERROR),
    }
    outcomes |= {method: (rows[rest], f0[rest].argmax(axis=1)) for method, rows in kept.items()}
    certificate = trueup.certify(X[rest], X[known], y[known])
    outcomes["forced in the embedding †"] = (certificate.forced, certificate.labels)

    for method, (rows, verdicts) in outcomes.items():
        yield {"pool": name, "seed": seed, "method": method} | outcome(rows, verdicts, y[rest])


def main() -> None:
    parser = harness.parser(__doc__, seeds=20)
    parser.add_argument("--round-seeds", type=int, default=5, help="seeds for labels in rounds")
    options = parser.parse_args()
    seeds, fewer = harness.seeds(options), harness.seeds(options, options.round_seeds)
    pools = harness.classification_pools(options.data)
    results = harness.run_grid(accept, harness.grid(pools, seeds), options)
    results = pd.concat([results, harness.run_grid(in_rounds, harness.grid(pools, fewer), options)])

    by_method = results.assign(broken=results.error > MAX_ERROR).groupby("method", sort=False)
    summary = pd.DataFrame(
        {
            "share accepted": by_method.share.mean(),
            "runs over the bound": by_method.broken.mean(),
            "worst error": by_method.error.max(),
            "in a verdict far over": by_method.far.mean(),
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
and forced rows are not audited. The last column is the mean share of accepted rows whose verdict
has at least 20 of them and errs over twice as often as the bound.

"The same head" is trueup's audited model, with its audit's labels to calibrate on. In rounds,
`select_labels` picks {", ".join(map(str, ROUNDS))} training labels,
each time with the model so far. The other {LABELS - sum(ROUNDS)} are random and audit it.
That has seeds {fewer[0]} to {fewer[-1]}.

{harness.markdown_table(summary.reset_index())}

## Share accepted by pool

{harness.markdown_table(by_pool.reset_index())}
"""
    harness.write_report(options.out, "acceptance", text, results)


if __name__ == "__main__":
    main()
