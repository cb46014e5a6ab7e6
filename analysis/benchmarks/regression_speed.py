"""Time of the exact regression fit beside scikit-learn's Gaussian process."""

from functools import partial

import numpy as np
import pandas as pd

import trueup
from analysis import harness
from analysis.baselines.regression import design_matrix, fit_gaussian_process


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    table = harness.regression_tables(options.data)["seoul_tmax"].drop(columns=["station", "date"])
    records = []
    for labels in (200, 1000):
        rows = table.iloc[harness.split(len(table), labels, 0, options.first_seed)[0]]
        X, residuals = rows.drop(columns="y"), (rows.y - rows.f0).to_numpy()
        peer = partial(fit_gaussian_process, design_matrix(X), residuals / np.std(residuals))
        timings = {
            "trueup": harness.measure(partial(trueup.ResidualRegressor(f0="f0").fit, X, rows.y)),
            "scikit-learn GP, one scale": harness.measure(peer),
            "scikit-learn GP, a scale per feature": harness.measure(partial(peer, True), 1),
        }
        records += [
            {
                "labels": labels,
                "method": method,
                "first call (s)": timing.first,
                "warm (s)": timing.warm,
                "peak (MB)": round(timing.peak_mb),
                "times trueup's": timing.warm / timings["trueup"].warm,
            }
            for method, timing in timings.items()
        ]
    results = pd.DataFrame(records)
    text = f"""
# Speed of the regression fit

Seoul's maximum temperatures, {X.shape[1]} features with f0, on {harness.hardware()}. trueup's time
includes reading the DataFrame, the gate and the noise model. Nothing is compiled.

{harness.markdown_table(results)}
"""
    harness.write_report(options.out, "regression_speed", text, results)


if __name__ == "__main__":
    main()
