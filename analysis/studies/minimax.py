"""Worst-case risk of trueup and its peers against the minimax rates and Pinsker's constant."""

from functools import partial

import numpy as np
import pandas as pd

import trueup
from analysis import harness
from analysis.baselines.regression import SCALES, holdout, kernel_ridge
from analysis.harness import Records
from analysis.studies import minimax_report
from analysis.studies.minimax_classes import NOISE, Holder, Sobolev, black_box, bumps

CLASSES = (Holder(1, 1), Holder(2, 1), Holder(1, 2), Holder(2, 3))
ELLIPSOIDS = (Sobolev(1, 8.0), Sobolev(2, 200.0))
# Runs at each number of labels. A large fit averages over many bumps, so it varies less.
RUNS = {50: 16, 100: 12, 200: 8, 400: 5, 800: 3, 2400: 2, 6400: 2}
# Residuals as (norm over the critical norm, width over the narrowest that the class allows).
TALLEST = tuple((size, 1) for size in (0.5, 1.0, 1.4, 2.0, 2.8, 4.0, 8.0))
SMALL = ((0.0, 1), *((size, wide) for size in (0.125, 0.25, 0.5, 1.0) for wide in (1, 3, 9)))
SMALL_LABELS, SMALL_RUNS = 100, 20
TESTS = 1500
# The peers get a shorter length scale for the narrow bumps, and a basis to keep them affordable.
PEER = {"scales": (1 / 32, *SCALES), "landmarks": 640}


def basis_size(labels: int) -> int:
    return int(min(labels / 2, 8 * np.sqrt(labels)))


def risks(X: np.ndarray, truths: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each method's risk on the last rows, for each column of true residuals.

    The columns share their covariates and noise, so that differences between them are steady.
    """
    train, test = slice(None, -TESTS), slice(-TESTS, None)
    labels, f0 = len(X) - TESTS, black_box(X)
    residuals = truths[train] + rng.normal(0, NOISE, (labels, 1))
    y = f0[train, None] + residuals

    def corrections(size: int | None) -> np.ndarray:
        model = trueup.ResidualRegressor(trueup.Prior(basis_size=size))
        fitted = [model.fit(X[train], each, f0[train]).predict(X[test], f0[test]) for each in y.T]
        return np.transpose(fitted - f0[test])

    guesses = {
        "f0 alone": 0.0,
        "from scratch": kernel_ridge(X[train], y, X[test], **PEER) - f0[test, None],
        "holdout (Zhou)": holdout(X[train], residuals, X[test], 0, **PEER).residual,
        "trueup": corrections(None),
        "trueup, small basis": corrections(basis_size(labels)),
    }
    return {name: np.mean((guess - truths[test]) ** 2, axis=0) for name, guess in guesses.items()}


def on_bumps(
    part: str, holder: Holder, labels: int, members: tuple[tuple[float, int], ...], seed: int
) -> Records:
    rng = np.random.default_rng([seed, labels, holder.beta, holder.d])
    X = rng.random((labels + TESTS, holder.d))
    norms = [size * holder.critical_norm(labels) for size, _ in members]
    truths = [
        bumps(X, norm, wide * holder.narrowest(norm), rng) if norm else np.zeros(len(X))
        for norm, (_, wide) in zip(norms, members, strict=True)
    ]
    case = {"part": part, "beta": holder.beta, "d": holder.d, "labels": labels, "seed": seed}
    return [
        {**case, "method": method, "size": size, "width": wide, "delta": norm, "risk": risk}
        for method, found in risks(X, np.transpose(truths), rng).items()
        for (size, wide), norm, risk in zip(members, norms, found, strict=True)
    ]


def on_ellipsoid(sobolev: Sobolev, labels: int, seed: int) -> Records:
    rng = np.random.default_rng([seed, labels, sobolev.beta])
    X = rng.random((labels + TESTS, 1))
    found = risks(X, sobolev.hardest(X[:, 0], labels, rng)[:, None], rng)
    case = {"part": "pinsker", "beta": sobolev.beta, "d": 1, "labels": labels, "seed": seed}
    return [{**case, "method": method, "risk": risk[0]} for method, risk in found.items()]


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    classes, ellipsoids, runs, tallest, small = CLASSES, ELLIPSOIDS, RUNS, TALLEST, SMALL
    small_runs = SMALL_RUNS
    if options.quick:
        classes, ellipsoids, runs = CLASSES[:1], ELLIPSOIDS[:1], {25: 2, 50: 2, 100: 2}
        tallest, small, small_runs = TALLEST[1::3], (SMALL[0], *SMALL[4::3]), 2

    seeds = partial(harness.seeds, options)
    grid = [("grid", h, n, tallest, s) for h in classes for n in runs for s in seeds(runs[n])]
    below = [("below", h, SMALL_LABELS, small, s) for h in classes for s in seeds(small_runs)]
    edge = [(e, n, s) for e in ellipsoids for n in list(runs)[::3] for s in seeds(runs[n] + 1)]
    fits = [harness.run_grid(on_bumps, cases, options) for cases in (grid, below)]
    fits.append(harness.run_grid(on_ellipsoid, edge, options))
    minimax_report.write(options.out, pd.concat(fits), ellipsoids)


if __name__ == "__main__":
    main()
