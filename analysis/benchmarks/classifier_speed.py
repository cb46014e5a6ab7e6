"""Time to fit ResidualClassifier beside scikit-learn's LogisticRegressionCV."""

import warnings
from dataclasses import asdict

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import KFold

import trueup
from analysis import harness

LABELS, CLASSES = 300, 100


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    pools = harness.classification_pools(options.data)
    name = min(pools, key=lambda name: abs(len(pools[name]["classes"]) - CLASSES))
    X, f0, y = (pools[name][key] for key in ("embedding", "f0", "y"))
    X = X.astype(np.float32)
    labelled = harness.split(len(y), LABELS, 0, options.first_seed)[0]
    known = np.full(len(y), np.nan)
    known[labelled] = y[labelled]

    def peer() -> object:
        # Stratified folds need five labels in some class, which 300 labels may not give.
        model = LogisticRegressionCV(cv=KFold(5), scoring="accuracy")
        with warnings.catch_warnings(action="ignore"):
            return model.fit(X[labelled], y[labelled])

    fits = {
        "LogisticRegressionCV": peer,
        f"trueup, with a pool of {len(y):,} rows": lambda: trueup.ResidualClassifier().fit(
            X, known, f0=f0
        ),
        "trueup, the labelled rows alone": lambda: trueup.ResidualClassifier().fit(
            X[labelled], y[labelled], f0=f0[labelled]
        ),
    }
    results = pd.DataFrame(
        [{"fit": fit} | asdict(harness.measure(work, repeats=2)) for fit, work in fits.items()]
    )
    results["speed-up"] = results["warm"].iloc[0] / results["warm"]
    headings = {"first": "first call (s)", "warm": "warm (s)", "peak_mb": "peak memory (MB)"}
    text = f"""
# Classifier speed

{LABELS} labels, {f0.shape[1]} classes and {X.shape[1]} dimensions ({name}),
on {harness.hardware()}.
The peer tries ten penalties in five folds. trueup's time includes the gate's evidence and five
out-of-fold fits, and its first call includes its imports.

{harness.markdown_table(results.rename(columns=headings), digits=2)}
"""
    harness.write_report(options.out, "classifier_speed", text, results)


if __name__ == "__main__":
    main()
