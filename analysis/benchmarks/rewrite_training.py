"""Test log loss of a head trained on the rewritten risk, beside supervised training."""

from typing import Any

import numpy as np
from sklearn.metrics import log_loss

import trueup
from analysis import harness

SIZES, TESTS = (50, 200), 2000
SETTINGS: dict[str, dict[str, Any]] = {
    "supervised": {"coefficients": "supervised"},
    "default": {},
    "iterative, full step": {"step": 1.0},
    "equal covariance": {"coefficients": "equal_covariance"},
    "equal covariance, full step": {"coefficients": "equal_covariance", "step": 1.0},
}


def one_split(
    name: str, pool: dict[str, np.ndarray], labels: int, seed: int
) -> list[dict[str, Any]]:
    X, classes, every = pool["embedding"], pool["y"], range(len(pool["classes"]))
    labelled, test = harness.split(len(X), labels, TESTS, seed)
    y = np.full(len(X), np.nan)
    y[labelled] = classes[labelled]
    records = []
    for method, settings in SETTINGS.items():
        model = trueup.RewriteClassifier(classes=every, **settings).fit(X, y)
        loss = log_loss(classes[test], model.predict_proba(X[test]), labels=every)
        case = {"data": name, "labels": labels, "seed": seed}
        records.append(case | {"method": method, "log_loss": loss, "step": model.step_})
    return records


def main() -> None:
    options = harness.parser(__doc__)
    options.add_argument("--seeds", type=int, default=1, help="splits of each pool")
    arguments = options.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    pools = harness.classification_pools(arguments.data)
    cases = [(name, pool, n, seed) for name, pool in pools.items() for n in SIZES for seed in seeds]
    runs = harness.run_grid(one_split, cases, arguments.jobs)
    means = runs.pivot_table("log_loss", ["data", "labels"], "method")[list(SETTINGS)]
    ratios = means.div(means.supervised, axis=0).assign(supervised=means.supervised)
    fits = runs.pivot_table("log_loss", ["data", "labels", "seed"], "method")
    text = f"""# Training on the rewritten risk

A linear head on the embedding, with random labels and no class prior; seeds {seeds[0]} to
{seeds[-1]}, tested on the next {TESTS:,} rows. The first figure is the mean test log loss of
supervised training with a cross-validated penalty, and the others are ratios to it.

{harness.markdown_table(ratios.reset_index())}

The default's ratio has a geometric mean of {harness.geometric_mean(ratios.default):.3f} and is at
most {ratios.default.max():.3f}. Over all settings, the worst single fit's ratio is
{fits.div(fits.supervised, axis=0).max(axis=None):.2f}."""
    harness.write_report(arguments.out, "rewrite_training", text, runs)


if __name__ == "__main__":
    main()
