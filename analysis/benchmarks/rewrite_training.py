"""Test log loss of a head trained on the rewritten risk, beside supervised training."""

from typing import Any

from scipy.stats import gmean
from sklearn.metrics import log_loss

import trueup
from analysis import harness
from analysis.harness import Pool, Records

SIZES, TESTS = (50, 200), 2000
SETTINGS: dict[str, dict[str, Any]] = {
    "supervised": {"coefficients": "supervised"},
    "default": {},
    "iterative": {"coefficients": "iterative"},
}


def one_split(name: str, pool: Pool, labels: int, seed: int) -> Records:
    X, classes, every = pool["embedding"], pool["y"], range(len(pool["classes"]))
    labelled, test = harness.split(len(X), labels, TESTS, seed)
    y = harness.masked(classes, labelled)
    records = []
    for method, settings in SETTINGS.items():
        model = trueup.RewriteClassifier(classes=every, **settings).fit(X, y)
        loss = log_loss(classes[test], model.predict_proba(X[test]), labels=every)
        case = {"data": name, "labels": labels, "seed": seed}
        records.append(case | {"method": method, "log_loss": loss, "step": model.step_})
    return records


def main() -> None:
    options = harness.parser(__doc__, seeds=1).parse_args()
    seeds = harness.seeds(options)
    pools = harness.classification_pools(options.data)
    cases = harness.grid(pools, SIZES, seeds)
    runs = harness.run_grid(one_split, cases, options)
    means = runs.pivot_table("log_loss", ["data", "labels"], "method")[list(SETTINGS)]
    ratios = means.div(means.supervised, axis=0).assign(supervised=means.supervised)
    fits = runs.pivot_table("log_loss", ["data", "labels", "seed"], "method")
    text = f"""# Training on the rewritten risk

A linear head on the embedding, with random labels and no class prior; seeds {seeds[0]} to
{seeds[-1]}, tested on the next {TESTS:,} rows. The first figure is the mean test log loss of
supervised training with a cross-validated penalty, and the others are ratios to it.

{harness.markdown_table(ratios.reset_index())}

The default's ratio has a geometric mean of {gmean(ratios.default):.3f} and is at
most {ratios.default.max():.3f}. Over all settings, the worst single fit's ratio is
{fits.div(fits.supervised, axis=0).max(axis=None):.2f}."""
    harness.write_report(options.out, "rewrite_training", text, runs)


if __name__ == "__main__":
    main()
