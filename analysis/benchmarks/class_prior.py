"""Class shares beside QuaPy's BayesianCC, and what doubt about them does to a risk estimate."""

from typing import Any

import numpy as np
import pandas as pd

import trueup
from analysis import harness
from analysis.baselines import evaluation as peers
from analysis.benchmarks.evaluation import pools_of_few_classes
from analysis.harness import Records

EACH, POOL, STRENGTH = 40, 2000, 20
RULES = ["supervised", "equal_covariance", "known_prior", "optimal"]


def shifted_sample(
    classes: np.ndarray, seed: int
) -> tuple[trueup.ClassPrior, np.ndarray, Any, Any]:
    """A prior, shares drawn from it, rows (labels by class, then a pool with those shares), y."""
    rng, count = np.random.default_rng(seed), classes.max() + 1
    prior = trueup.ClassPrior.dirichlet(STRENGTH * np.bincount(classes) / len(classes))
    shares = prior.sample(1, rng)[0]
    wanted = np.append(np.repeat(np.arange(count), EACH), rng.choice(count, POOL, p=shares))
    rows = np.empty_like(wanted)
    for each in range(count):
        rows[wanted == each] = rng.choice(np.flatnonzero(classes == each), np.sum(wanted == each))
    return prior, shares, rows, np.where(np.arange(len(rows)) < count * EACH, wanted, np.nan)


def class_shares(name: str, classes: np.ndarray, f0: np.ndarray, seed: int) -> Records:
    _, shares, rows, y = shifted_sample(classes, seed)
    f0, labelled = f0[rows], ~np.isnan(y)
    theirs = peers.bayesian_cc(f0[labelled], classes[rows][labelled], f0[~labelled])
    draws = {
        "BayesianCC": theirs,
        "trueup, same prior": trueup.estimate_class_prior(
            y, f0=f0, confusion_strength=f0.shape[1], evidence="verdicts"
        ).draws,
        "trueup, verdicts": trueup.estimate_class_prior(y, f0=f0, evidence="verdicts").draws,
        "trueup": trueup.estimate_class_prior(y, f0=f0).draws,
    }
    ends = {method: np.quantile(found, [0.05, 0.95], axis=0) for method, found in draws.items()}
    return [
        {
            "data": name,
            "method": method,
            "gap to its mean": np.abs(found.mean(axis=0) - theirs.mean(axis=0)).mean(),
            "spread over its": (found.std(axis=0) / theirs.std(axis=0)).mean(),
            "mean error": np.abs(found.mean(axis=0) - shares).mean(),
            "coverage": np.mean((ends[method][0] <= shares) & (shares <= ends[method][1])),
        }
        for method, found in draws.items()
    ]


def risks(name: str, classes: np.ndarray, f0: np.ndarray, seed: int) -> Records:
    prior, shares, rows, y = shifted_sample(classes, seed)
    losses = 1.0 * (f0.argmax(axis=1)[:, None] != np.arange(f0.shape[1]))
    errors = pd.Series(losses[np.arange(len(classes)), classes]).groupby(classes).mean()
    records = []
    for rule in RULES:
        found = trueup.estimate_risk(
            losses[rows], y, sampling="by_class", class_prior=prior, coefficients=rule
        )
        truth = shares @ errors.to_numpy()
        covered = found.interval[0] <= truth <= found.interval[1]
        squared = 1000 * (found.value - truth) ** 2
        records.append({"data": name, "method": rule, "1000 × MSE": squared, "coverage": covered})
    return records


def in_a_run(name: str, classes: np.ndarray, f0: np.ndarray, seed: int) -> Records:
    prior, shares, rows, y = shifted_sample(classes, seed)
    table = pd.DataFrame(f0[rows]).add_prefix("p_").assign(y=y)
    truth = shares @ pd.Series(f0.argmax(axis=1) == classes).groupby(classes).mean()
    for method, given in {"exact": shares, "Dirichlet": prior, "estimated": "estimate"}.items():
        found = trueup.run(table, "y", "p_*", class_prior=given).estimates
        accuracy, (low, high) = found.get("accuracy"), found.prior.prior.interval().T
        yield {
            "data": name,
            "method": method,
            "coverage": accuracy.interval[0] <= truth <= accuracy.interval[1],
            "width": np.diff(accuracy.interval)[0],
            "labels' own width": np.diff(accuracy.labels_only_interval)[0],
            "shares' error": np.abs(found.prior.prior.mean - shares).mean(),
            "shares' coverage": np.mean((low - 1e-9 <= shares) & (shares <= high + 1e-9)),
        }


def main() -> None:
    parser = harness.parser(__doc__, seeds=100)
    parser.add_argument("--sampler-seeds", type=int, default=1, help="samples for the shares")
    parser.add_argument("--run-seeds", type=int, default=20, help="samples for whole runs")
    options = parser.parse_args()
    pools = pools_of_few_classes(options.data)
    found = []
    jobs = {class_shares: options.sampler_seeds, risks: options.seeds, in_a_run: options.run_seeds}
    for job, count in jobs.items():
        cases = [
            (name, pool["y"], pool["f0"], seed)
            for name, pool, seed in harness.grid(pools, harness.seeds(options, count))
        ]
        runs = harness.run_grid(job, cases, options)
        found.append(runs.groupby(["data", "method"], sort=False).mean().reset_index())
    text = f"""# Uncertain class priors

Each sample has {EACH} labels a class and a pool of {POOL:,} rows, whose class shares are drawn from
a Dirichlet prior of strength {STRENGTH} around the data set's own. Intervals aim at 90%.

## The pool's class shares

Means over the classes and {options.sampler_seeds} sample(s). The first two figures compare each
posterior with that of QuaPy's BayesianCC. With its prior, one count in
every cell of the confusion matrix, the two models are the same and only sampling noise is left.
trueup's default reads f0's probabilities, where BayesianCC takes only its verdicts.

{harness.markdown_table(found[0])}

## f0's error rate

{options.seeds} samples, with that Dirichlet prior stated. `known_prior` is best for exact shares
and an endless pool; `optimal` is the default.

{harness.markdown_table(found[1])}

## f0's accuracy in a run

`trueup.run` on {options.run_seeds} samples, with the exact shares, that Dirichlet prior, or an
estimate. With an estimate, the labels' own interval has only a flat prior to go by.

{harness.markdown_table(found[2])}"""
    harness.write_report(options.out, "class_prior", text, pd.concat(found))


if __name__ == "__main__":
    main()
