"""The gate against choosing on a holdout: harm, power, false openings, coverage, labels saved."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

import trueup
from analysis import harness
from analysis.baselines.regression import holdout
from analysis.benchmarks.regression import HARM, compare
from analysis.harness import Records
from analysis.null_cases import null_case
from analysis.studies import gate_against_holdout_report

KINDS = ("normal", "t3", "uneven", "log-normal")
# Runs when f0 is right. False openings are rare, so they need far more than the other cells.
NULL_RUNS = {30: 200, 100: 80, 300: 30}
BIASED_RUNS = 10
DISTANCES = (0.0, 0.15, 0.3, 0.6, 1.2, 2.4)
THRESHOLDS = (0.5, 0.75, 0.9, 0.99)
SHARES = (0.1, 0.2, 0.35, 0.5)
TESTS = 300
CURVE_LABELS = (25, 50, 100, 200, 400)
CURVE_SEEDS = 3
CURVE_TESTS = 600


def smooth_function(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few random waves, with a root mean square of 1 on the test rows."""
    waves = np.cos(X @ rng.normal(0, 0.7, (X.shape[1], 8)) + rng.uniform(0, 2 * np.pi, 8))
    values = waves @ rng.normal(size=8)
    return values / np.sqrt(np.mean(values[-TESTS:] ** 2))


def simulate(
    labels: int, noises: dict[str, float], distances: tuple[float, ...], seed: int
) -> Records:
    """One draw of the covariates, under each kind of noise and with f0 at each distance."""
    cases = {kind: null_case(kind, labels + TESTS, seed) for kind in noises}
    X = next(iter(cases.values())).X
    shape = smooth_function(X, np.random.default_rng([seed, 1]))
    train, test = slice(labels), slice(labels, None)
    settings = list(product(noises, distances))
    truths = np.transpose([noises[kind] * distance * shape for kind, distance in settings])
    errors = np.transpose([cases[kind].y - cases[kind].f0 for kind, _ in settings]) + truths
    held = {s: holdout(X[train], errors[train], X[test], seed, s).residual for s in SHARES}

    records = []
    for column, (kind, distance) in enumerate(settings):
        f0, truth = cases[kind].f0, truths[test, column]
        y = f0 + errors[:, column]
        model = trueup.ResidualRegressor().fit(X[train], y[train], f0[train])
        low, high = model.predict_interval(X[test], f0[test]).T
        coverage = {("gate", model.threshold): np.mean((low <= y[test]) & (y[test] <= high))}
        guesses = {("holdout", share): guess[:, column] for share, guess in held.items()}
        # The threshold decides only whether the correction is used, so one fit serves them all.
        for threshold in THRESHOLDS:
            model.gate_ = replace(model.gate_, threshold=threshold)
            guesses["gate", threshold] = model.predict(X[test], f0[test]) - f0[test]
        for (method, setting), guess in guesses.items():
            risk = np.mean((guess - truth) ** 2) / noises[kind] ** 2
            records.append(
                {
                    "noise": kind,
                    "labels": labels,
                    "distance": distance,
                    "seed": seed,
                    "method": method,
                    "setting": setting,
                    "risk": risk,
                    "opens": guess.any(),
                    "harm": 1 + risk > HARM * (1 + distance**2),
                    "coverage": coverage.get((method, setting), np.nan),
                }
            )
    return records


def learning_curve(name: str, table: pd.DataFrame, sizes: tuple[int, ...], seed: int) -> Records:
    """Growing sets of labels, all tested on the same rows."""
    train, test = harness.split(len(table), max(sizes), CURVE_TESTS, seed)
    return [
        {"table": name, "seed": seed, **record}
        for labels in sizes
        for record in compare(table.iloc[np.r_[train[:labels], test]], labels, seed)
    ]


def biased_table() -> pd.DataFrame:
    case = null_case("normal", 200, 0)
    return pd.DataFrame(case.X).add_prefix("x").assign(f0=case.f0, y=case.y + case.X[:, 2])


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    if options.quick:
        kinds, runs, biased, distances = KINDS[::3], {30: 4}, 2, (0.0, 2.4)
        tables, sizes, curves = {"simulated": biased_table()}, CURVE_LABELS[:2], 2
    else:
        kinds, runs, biased, distances = KINDS, NULL_RUNS, BIASED_RUNS, DISTANCES
        tables, sizes, curves = harness.regression_tables(options.data), CURVE_LABELS, CURVE_SEEDS
    large = {kind: null_case(kind, 200_000, 0) for kind in kinds}
    noises = {kind: float(np.std(case.y - case.f0)) for kind, case in large.items()}
    cases = [
        (labels, noises, distances if run < biased else (0.0,), options.first_seed + run)
        for labels, count in runs.items()
        for run in range(count)
    ]
    splits = harness.grid(tables, [sizes], harness.seeds(options, curves))
    gate_against_holdout_report.write(
        options.out,
        harness.run_grid(simulate, cases, options),
        harness.run_grid(learning_curve, splits, options),
    )


if __name__ == "__main__":
    main()
