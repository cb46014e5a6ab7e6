"""What a label from trueup's sheet is worth, beside random labels and glide-py's samplers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import gmean

import trueup
from analysis import harness
from analysis.baselines import evaluation as peers
from analysis.baselines.heads import class_head
from analysis.benchmarks import worth
from analysis.benchmarks.evaluation import LABELS, loss_matrices, pools_of_few_classes
from analysis.benchmarks.worth import ALONE, LEVEL
from analysis.harness import Pool, Records
from trueup.sheet import SheetLabels, read_sheets

ONE, THREE = (LABELS,), (50, 50, 100)
SHEETS = {
    "sheet": ("all", ONE),
    "sheet, three rounds": ("all", THREE),
    "sheet to estimate": ("estimate", ONE),
    "sheet to estimate, three rounds": ("estimate", THREE),
}
RANDOM = "trueup, random labels"
_NORMAL_DRAWS = 200


def labelled_by_sheets(pool: Pool, purpose: str, budgets: Sequence[int], seed: int) -> SheetLabels:
    table = pd.DataFrame(pool["f0"].astype(float)).add_prefix("p_").rename_axis("id").reset_index()
    given = {"f0": "p_*", "embeddings": pool["embedding"], "purpose": purpose, "seed": seed}
    sheets: list[pd.DataFrame] = []
    for budget in budgets:
        sheet = trueup.select(table, budget, labels=sheets, drop="id", show="id", **given)
        sheets.append(sheet.assign(trueup_label=pool["y"][sheet.id]))
    return read_sheets(sheets, table)


def one_seed(name: str, pool: Pool, seed: int) -> Records:
    classes, f0, embedding = pool["y"], pool["f0"].astype(float), pool["embedding"]
    matrices, rarest = loss_matrices(pool)
    losses = {metric: matrix[np.arange(len(f0)), classes] for metric, matrix in matrices.items()}
    found: dict[str, dict[str, peers.Estimate]] = {metric: {} for metric in matrices}
    errors = {}

    def with_trueup(method: str, y: np.ndarray, **marks: np.ndarray) -> None:
        settings = {"metrics": [*matrices], "for_class": rarest, "level": LEVEL} | marks
        for each in trueup.evaluate_all(embedding, y, f0, **settings):
            found[each.metric][method] = (each.value, *each.interval)
        model = trueup.ResidualClassifier().fit(embedding, y, f0=f0, chosen=marks.get("chosen"))
        errors[method] = np.mean((model.predict(embedding, f0=f0) != classes)[np.isnan(y)])

    with_trueup(RANDOM, harness.masked(classes, harness.split(len(f0), LABELS, 0, seed)[0]))
    for method, (purpose, budgets) in SHEETS.items():
        read = labelled_by_sheets(pool, purpose, budgets, seed)
        y = read.labels.to_numpy(float)
        with_trueup(method, y, chosen=read.chosen, probability=read.probability)
    for method, sampler in peers.GLIDE_SAMPLERS.items():
        is_drawn, estimate = sampler(f0, LABELS, seed)
        head = class_head(embedding, f0, np.where(is_drawn, classes, np.nan))
        for metric, matrix in matrices.items():
            seen = np.where(is_drawn, losses[metric], np.nan)
            try:
                found[metric][method] = estimate(seen, (matrix * head).sum(axis=1), LEVEL)
            except ValueError:  # glide-py divides by a variance of zero: an interval of no width
                found[metric][method] = (np.nanmean(seen),) * 3

    for metric, loss in losses.items():
        cell = {"data": name, "metric": metric, "seed": seed}
        for draw in range(_NORMAL_DRAWS):
            rows = harness.split(len(f0), LABELS, 0, _NORMAL_DRAWS * seed + draw)[0]
            yield from worth.judged(
                {ALONE: peers.labels_alone(loss[rows], LEVEL)}, loss.mean(), **cell
            )
        for record in worth.judged(found[metric], loss.mean(), **cell):
            yield record | {"error": errors.get(record["method"])}


def main() -> None:
    options = harness.parser(__doc__, seeds=8).parse_args()
    seeds, pools = harness.seeds(options), pools_of_few_classes(options.data)
    runs = harness.run_grid(one_seed, harness.grid(pools, seeds), options)
    table = worth.cells(runs)
    errors = runs.dropna(subset="error").pivot_table("error", "data", "method", sort=False)
    ratios = (
        errors.div(errors[RANDOM], axis=0).agg(gmean).rename("error over that of random labels")
    )
    text = f"""# What a sheet's label is worth

f0's error rate, its log loss and the rarest class's share, on {len(pools)} pools with {LABELS}
labels; seeds {seeds[0]} to {seeds[-1]}. Three rounds have {", ".join(map(str, THREE))} labels.
A sheet is `trueup.select`'s default unless it is to estimate.
glide-py's samplers get f0's uncertainty, or its
verdicts as strata, and its estimators get a cross-fitted logistic head on the embedding and f0.

{worth.DEFINITION} A cell has few seeds, so its own coverage is rough.

{worth.summary(table)}

The corrected classifier's error on the unlabelled rows, fitted on all the labels as `run` does:

{harness.markdown_table(ratios.reset_index())}"""
    harness.write_report(options.out, "sheets", text, table)


if __name__ == "__main__":
    main()
