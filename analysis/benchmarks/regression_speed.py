"""Time and memory of regression fits and predictions, beside scikit-learn."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import trueup
from analysis import harness
from analysis.baselines.regression import design_matrix, fit_gaussian_process, fit_nystroem_ridge

type Records = list[dict[str, Any]]

PEER_CHUNK = 1000


def once(work: Callable[[], Any], *, with_memory: bool = False) -> tuple[harness.Timing, Any]:
    """Time one call of slow work. Tracing memory slows Python down, so it takes a second call."""
    start = time.perf_counter()
    result = work()
    seconds, peak = time.perf_counter() - start, np.nan
    if with_memory:
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return harness.Timing(seconds, np.nan, peak / 1e6), result


def records(work: str, timings: dict[str, harness.Timing]) -> Records:
    """Table rows, with each time over that of the first method."""
    seconds = [each.first if np.isnan(each.warm) else each.warm for each in timings.values()]
    return [
        {
            "work": work,
            "method": method,
            "first call (s)": timing.first,
            "warm (s)": timing.warm,
            "peak (MB)": "" if np.isnan(timing.peak_mb) else f"{timing.peak_mb:.0f}",
            "times trueup's": own / seconds[0],
        }
        for (method, timing), own in zip(timings.items(), seconds, strict=True)
    ]


def exact_fit_and_prediction(table: pd.DataFrame, labels: int, rows: int, seed: int) -> Records:
    train = harness.split(len(table), labels, 0, seed)[0]
    covariates, y = table.drop(columns="y"), table.y.iloc[train]
    matrix, residuals = design_matrix(covariates), (table.y - table.f0).to_numpy()[train]
    model = trueup.ResidualRegressor(f0="f0")
    peer = partial(fit_gaussian_process, matrix[train], residuals / np.std(residuals))
    fits = {
        "trueup": harness.measure(partial(model.fit, covariates.iloc[train], y), 2),
        "scikit-learn GP, one scale": harness.measure(peer, 1),
        "scikit-learn GP, a scale per feature": once(partial(peer, True))[0],
    }

    new = np.random.default_rng(seed).integers(len(table), size=rows)
    frame, chunks, process = covariates.iloc[new], matrix[new], peer()
    chunks = np.array_split(chunks, rows // PEER_CHUNK)
    predictions = {
        "trueup": partial(model.predict_interval, frame),
        "trueup, with the point predictions too": partial(model.predict_frame, frame),
        "scikit-learn GP, in chunks": lambda: [process.predict(c, return_std=True) for c in chunks],
    }
    return records(f"fit, {labels:,} labels", fits) + records(
        f"intervals for {rows:,} rows, {labels:,} labels",
        {name: once(work, with_memory=name == "trueup")[0] for name, work in predictions.items()},
    )


def simulated_table(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Ten covariates, of which f0 misses a wave, a kink and a product; and the true mean."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 10))
    f0 = X[:, 0] + np.tanh(X[:, 1])
    truth = f0 + 0.5 * (np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) + X[:, 4] * X[:, 5])
    return pd.DataFrame(X).add_prefix("x").assign(f0=f0, y=truth + rng.normal(size=rows)), truth


def basis_fit(labels: int, size: int, seed: int) -> Records:
    table, truth = simulated_table(labels + 5000, seed)
    X, y, f0 = table.drop(columns="y"), table.y.to_numpy(), table.f0.to_numpy()
    matrix, train, test = design_matrix(X), slice(labels), slice(labels, None)
    model = trueup.ResidualRegressor(trueup.Prior(basis_size=size), f0="f0")
    ours, _ = once(partial(model.fit, X[train], y[train]), with_memory=True)
    theirs, peer = once(partial(fit_nystroem_ridge, matrix[train], (y - f0)[train], size))
    timings = {"trueup": ours, "scikit-learn Nystroem + RidgeCV": theirs}
    found = records(f"fit, {labels:,} labels, {size:,} features", timings)
    guesses = (model.predict(X[test]), f0[test] + peer.predict(matrix[test]))
    for record, guess in zip(found, guesses, strict=True):
        record["error"] = np.mean((guess - truth[test]) ** 2)
    return found


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    seed = options.first_seed
    if options.quick:
        table, sizes, rows, basis = simulated_table(200, seed)[0], (50,), 2000, (500, 50)
    else:
        table = harness.regression_tables(options.data)["seoul_tmax"]
        table = table.drop(columns=["station", "date"])
        sizes, rows, basis = (200, 1000), 1_000_000, (100_000, 1000)
    found = [row for n in sizes for row in exact_fit_and_prediction(table, n, rows, seed)]
    results = pd.DataFrame(found + basis_fit(*basis, seed))
    text = f"""
# Speed of the regressor

On {harness.hardware()}. The exact fits and the predictions use
{"a simulated table" if options.quick else "Seoul's maximum temperatures"}, {table.shape[1] - 1}
features with f0. The basis fit uses a simulated table with ten covariates, and its error is the
mean squared distance from the true mean on new rows. trueup's times include reading the
DataFrame, the gate and the noise model; the peers get a ready matrix. Nothing is compiled,
so slow work is timed once. Peak memory leaves out the input.

{harness.markdown_table(results)}
"""
    harness.write_report(options.out, "regression_speed", text, results)


if __name__ == "__main__":
    main()
