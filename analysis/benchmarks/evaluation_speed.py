"""How long estimates take with 200 labels and 7,600 rows."""

from functools import partial

import numpy as np
import pandas as pd

import trueup
from analysis import harness

LABELS = 200


def main() -> None:
    arguments = harness.parser(__doc__).parse_args()
    pool = harness.classification_pools(arguments.data)["ag_news"]
    table = harness.regression_tables(arguments.data)["seoul_tmax"]

    def hidden(values: np.ndarray) -> np.ndarray:
        labelled = harness.split(len(values), LABELS, 0, arguments.first_seed)[0]
        return np.where(np.isin(np.arange(len(values)), labelled), values, np.nan)

    X, y, f0 = pool["embedding"], hidden(pool["y"]), pool["f0"]
    every = ["accuracy", "log_loss", "brier", "class_share", "precision", "recall"]
    numbers = table.assign(y=hidden(table.y.to_numpy()))
    calls = {
        "evaluate, accuracy": partial(trueup.evaluate, X, y, f0, metric="accuracy"),
        "evaluate_all, 15 estimates": partial(trueup.evaluate_all, X, y, f0, metrics=every),
        "evaluate, accuracy, X=None": partial(trueup.evaluate, None, y, f0, metric="accuracy"),
        "evaluate, regression MSE": partial(trueup.evaluate, numbers, "y", "f0", metric="mse"),
        "estimate_risk": partial(trueup.estimate_risk, -np.log(f0), y),
        "estimate_class_prior": partial(trueup.estimate_class_prior, y, f0=f0),
        "RewriteClassifier.fit": partial(trueup.RewriteClassifier().fit, X, y),
    }
    timings = pd.DataFrame([{"call": k} | vars(harness.measure(call)) for k, call in calls.items()])
    text = f"""# Speed of evaluation

Seconds with {LABELS} labels, on ag_news ({len(X):,} rows, {X.shape[1]} columns, 4 classes) and, for
regression, seoul_tmax ({len(table):,} rows). The first call includes imports and any compilation
that earlier lines had not done. Measured on {harness.hardware()}.

{harness.markdown_table(timings)}"""
    harness.write_report(arguments.out, "evaluation_speed", text, timings)


if __name__ == "__main__":
    main()
