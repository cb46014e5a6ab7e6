"""Whether a run's report agrees with itself, with summary.json and with the hidden labels."""

import argparse
import html
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import trueup
from analysis import harness
from analysis.harness import Records

LABELS, MOST_ROWS = (30, 200), 3000

# A table with every label in y, and `trueup.run`'s other settings.
type Job = tuple[pd.DataFrame, dict[str, Any]]


def of_pool(pool: harness.Pool) -> Job:
    table = pd.DataFrame(pool["f0"].astype(float)).add_prefix("p_").assign(y=pool["y"])
    return table, {"f0": "p_*", "embeddings": pool["embedding"]}


def jobs(options: argparse.Namespace) -> dict[str, Job]:
    if options.quick:
        rng = np.random.default_rng(0)
        x, f0 = rng.normal(size=(2, 300))
        numbers = pd.DataFrame({"x": x, "f0": f0, "y": f0 + x + rng.normal(size=300)})
        return {
            "numbers": (numbers, {"f0": "f0"}),
            "classes": of_pool(harness.simulated_pool(300, 2)),
        }
    found = {name: (t, {"f0": "f0"}) for name, t in harness.regression_tables(options.data).items()}
    for path in sorted(options.data.glob("outcomes/*.csv")):
        found[path.stem] = pd.read_csv(path), {"f0": "f0"}
    judges = {
        "evouna_tq": ("human", "lexical", []),
        "pandalm_pairwise": ("human", "gpt35", ["annotator*"]),
        "summeval": ("human_mean", "gpt-4o", ["rater_*", "human_median"]),
    }
    for name, (target, f0, dropped) in judges.items():
        table = pd.read_csv(options.data / f"judges/{name}.csv").rename(columns={target: "y"})
        found[name] = table, {"f0": f0, "drop": dropped}
    return found | {
        k: of_pool(pool) for k, pool in harness.classification_pools(options.data).items()
    }


def contradictions(run: trueup.Run, document: dict[str, Any], page: str) -> Iterator[str]:
    """Each way in which the report disagrees with itself or with the summary."""
    estimates = {(each["metric"], each["for_class"]): each for each in document["estimates"]}
    answers = {each["question"]: each for each in document["answers"]}
    for each in answers.values():
        if (
            each["short"] not in page
            or each["detail"] not in page
            or each["short"] not in run.headline()
        ):
            yield f"the page or the printed text lacks: {each['question']}"
    for each in estimates.values():
        low, high = _ends(each["interval"])
        # A class that f0 never gives has a recall of exactly zero.
        has_width = low < high or (each["metric"] == "recall" and high == 0)
        if each["value"] is not None and not (low <= each["value"] <= high and has_width):
            yield f"{each['name']} is not inside an interval of some width"
        if each["metric"] in ("accuracy", "class_share") and f"{each['value']:.1%}" not in page:
            yield f"the page lacks {each['name']}"
    shares = [each["value"] for (metric, _), each in estimates.items() if metric == "class_share"]
    if shares and abs(sum(shares) - 1) > 0.1:
        yield "the classes' shares do not add up"
    if answers["Should I correct it?"]["short"].startswith("Yes") != document["gate"]["is_open"]:
        yield "the first answer is not the gate's"
    scores = {each["metric"]: each for each in (document["comparison"] or {}).get("scores", [])}
    for each in scores.values():
        low, high = _ends([each["lower"], each["upper"]])
        if not low - 1e-9 <= each["corrected"] <= high + 1e-9:
            yield f"the corrected {each['metric']} is outside its interval"
    if (brier := scores.get("Brier score")) and run.problem.times is None:
        alone = estimates["brier", None]["labels_only"]
        if document["comparison"]["labels"] == run.problem.labelled.sum() and not math.isclose(
            brier["f0"], alone, rel_tol=1e-6
        ):
            yield "f0 has two Brier scores"
    is_advised = answers["What should I do next?"]["short"] == "Use the corrected predictions"
    if is_advised and (rmse := scores.get("RMSE")) and rmse["corrected"] >= rmse["f0"]:
        yield "the advice is against the held-out evidence"


def truths(run: trueup.Run, y: pd.Series) -> dict[str, tuple[float, tuple[float, float]]]:
    """For the report's main figures, the value by all the labels and the printed interval."""
    said, f0, found = run.predictions.trueup_prediction.to_numpy(), run.problem.f0, {}
    pool, labels = ~run.problem.labelled, y.to_numpy()
    if run.is_regression:
        figures = {
            "mean": labels.mean(),
            "bias": np.nanmean(f0 - labels),
            "mse": np.nanmean((f0 - labels) ** 2),
        }
        error = np.sqrt(np.nanmean((said - labels)[pool] ** 2))
    else:
        figures = {"accuracy": np.mean(run.problem.classes[f0.argmax(axis=1)] == labels)}
        error = np.mean((said != labels)[pool])
    for each in run.estimates:
        truth = (
            np.mean(labels == each.for_class)
            if each.metric == "class_share"
            else figures.get(each.metric)
        )
        if truth is not None and not each.shifted:
            found[each.name] = truth, each.interval
    if run.comparison and run.gate.is_open:
        found["the corrected model's error"] = error, run.comparison.scores[0].interval
    return found


def _ends(interval: list[float | None]) -> tuple[float, float]:
    low, high = interval
    return -math.inf if low is None else low, math.inf if high is None else high


def one_run(name: str, job: Job, labels: int, seed: int) -> Records:
    table, settings = job
    rows = np.sort(harness.split(len(table), MOST_ROWS, 0, seed)[0])
    if labels >= len(rows):
        return
    table = table.iloc[rows].reset_index(drop=True)
    if "embeddings" in settings:
        settings = settings | {"embeddings": settings["embeddings"][rows]}
    is_labelled = table.index.isin(harness.split(len(table), labels, 0, seed + 1)[0])
    with tempfile.TemporaryDirectory() as out:
        run = trueup.run(table.assign(y=table.y.where(is_labelled)), "y", out=out, **settings)
        document = json.loads(Path(out, "summary.json").read_text(encoding="utf-8"))
        page = html.unescape(Path(out, "report.html").read_text(encoding="utf-8"))
    cell = {
        "data": name,
        "labels": labels,
        "faults": "; ".join(contradictions(run, document, page)),
    }
    for figure, (truth, (low, high)) in truths(run, table.y).items():
        yield cell | {"figure": figure, "truth": truth, "lower": low, "upper": high}


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    cases = harness.grid(jobs(options), [60] if options.quick else LABELS, [options.first_seed])
    found = harness.run_grid(one_run, cases, options)
    found["holds"] = found.truth.between(found.lower, found.upper)
    kinds = found.figure.str.replace(r"share of class .*", "a class's share", regex=True)
    held = found.groupby([kinds, "labels"]).holds.agg(intervals="size", holding="mean")
    runs = found.drop_duplicates(["data", "labels"])
    faults = runs[runs.faults != ""][["data", "labels", "faults"]]
    text = f"""# Does the report agree with itself and with the truth?

`trueup.run` with default settings, once for each of {found.data.nunique()} tables and each number
of random labels, on at most {MOST_ROWS:,} rows. In {len(runs) - len(faults)} of {len(runs)} runs,
the page, the printed answers and summary.json agree with one another on every point checked.

{harness.markdown_table(faults) if len(faults) else ""}

The share of 90% intervals that hold the figure by all the labels. The corrected model's error is
its RMSE or error rate on the unlabelled rows. Its interval is for models fitted without a fold, or
on earlier dates only, so it is no interval for the final model.

{harness.markdown_table(held.reset_index(), 2)}"""
    harness.write_report(options.out, "consistency", text.replace("\n\n\n\n", "\n\n"), found)
    if len(faults):
        raise SystemExit("Some reports contradict themselves.")


if __name__ == "__main__":
    main()
