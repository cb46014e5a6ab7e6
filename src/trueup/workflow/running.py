"""The main job: from a table with a few labels to predictions, estimates and a report."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from trueup.diagnostics.comparison import compare_classification, compare_regression
from trueup.errors import InputError
from trueup.inputs.problem import REGRESSION, Problem, read_problem
from trueup.inputs.rows import Names, check_share
from trueup.inputs.tables import read_table
from trueup.pools.cluster import connected
from trueup.pools.sources import open_embeddings, open_table
from trueup.progress import Advance, progress_bar
from trueup.reporting.answers import answers
from trueup.reporting.checks import checks
from trueup.reporting.files import write_table
from trueup.reporting.findings import Run
from trueup.reporting.summary import summary
from trueup.residual.prior import Prior
from trueup.residual.regressor import ResidualRegressor
from trueup.rewrite.estimates import Estimates
from trueup.rewrite.evaluation import evaluate_all
from trueup.selective.classifier import SelectiveClassifier
from trueup.sheet import LABEL
from trueup.storage import PathLike, replacing_together
from trueup.workflow.labels import Labels, listed_sheets
from trueup.workflow.outputs import protect, refuse_own_columns
from trueup.workflow.prediction import prediction_columns
from trueup.workflow.source import Source

OUTPUTS = ("summary.json", "model", "report.html", "predictions.csv")
_MOST_CLASSES_ESTIMATED = 12
_LEAST_SAMPLE, _CLUSTER_SAMPLE = 1000, 100_000


def run(
    table: Any,
    target: str | None = None,
    f0: Names = None,
    *,
    out: PathLike | None = None,
    task: str | None = None,
    labels: Any = None,
    id: str | None = None,
    groups: str | None = None,
    time: str | None = None,
    chosen: Any = None,
    categorical: Names = None,
    drop: Names = None,
    embeddings: Any = None,
    classes: Sequence[Any] | None = None,
    logits: bool = False,
    prior: Prior | None = None,
    link: str = "identity",
    threshold: float = 0.75,
    level: float = 0.9,
    max_error: float = 0.1,
    confidence: float = 0.9,
    seed: int = 0,
    sample: int | None = None,
    scheduler: Any = None,
    verbose: bool = False,
) -> Run:
    """Decide whether to correct a black box, predict every row, and measure the result.

    Parameters
    ----------
    table
        A DataFrame, or a CSV, TSV, Parquet or spreadsheet file.
    target
        The label column, empty in the pool. With ``labels`` it need not exist.
    f0
        The black box's column, or its columns of class probabilities (a list or a pattern).
    out
        A folder for predictions.csv, summary.json, model and report.html.
    task : {"regression", "classification"}, optional
        By default a text or two-valued target, several f0 columns or none means classification.
    labels
        One or more filled-in sheets from `trueup.select`.
    id, groups, time
        Columns that name each row, group dependent rows and date them. A sole date is the time.
    chosen
        A column or mask of the labels that were not drawn at random.
    categorical, drop
        Columns of numbers that are categories, and columns to ignore.
    embeddings
        A (rows, width) array or ``.npy`` file of further covariates.
    classes, logits, prior, link, threshold, max_error, confidence
        As for the estimators.
    level
        The coverage of every interval.
    sample
        For a table too large to hold: fit and report on the labelled rows and this many others,
        drawn at random. predictions.csv still gets every row, a chunk at a time.
    scheduler
        A Dask scheduler's address, or a client, to read and predict the table. It sets
        ``sample`` to 100,000 unless that is given.
    verbose
        Print each column's role before fitting, and show progress.
    """
    check_share(level, "level")
    if seed < 0:
        raise InputError(f"seed must be zero or more, not {seed}.")
    sample = _CLUSTER_SAMPLE if sample is None and scheduler is not None else sample
    if sample is not None and sample < _LEAST_SAMPLE:
        raise InputError(f"sample must be at least {_LEAST_SAMPLE:,} rows, not {sample}.")
    sheets = listed_sheets(labels)
    if out is not None:
        if Path(out).is_file():
            raise InputError(f"{out} is a file, but out= takes a folder.")
        for name in OUTPUTS:
            protect(Path(out) / name, table, embeddings, *sheets)
    with connected(scheduler, verbose) as runner:
        pool = open_table(table, runner) if sample else open_table(read_table(table))
        refuse_own_columns(pool.columns)
        source = Source(pool, open_embeddings(pool, embeddings), Labels.read(pool, target, sheets))
        held = source.held(sample, chosen, seed)
        problem = read_problem(
            held.table,
            held.y,
            f0=f0,
            task=task,
            id=id,
            groups=groups,
            time=time,
            chosen=held.chosen,
            categorical=categorical,
            drop=drop,
            embeddings=held.embeddings,
        )
        problem = replace(problem, marks=held.marks, total_rows=len(pool))
        if verbose:
            print(problem.describe())

        settings = {"f0": problem.f0, "categorical": problem.categorical, "random_state": seed}
        model: Any
        if problem.task == REGRESSION:
            model = ResidualRegressor(prior, threshold, link=link, **settings)
        else:
            settings |= {"classes": classes, "logits": logits}
            model = SelectiveClassifier(max_error, confidence, threshold=threshold, **settings)
        with progress_bar(5, verbose) as advance:
            result = _findings(problem, model, settings, level, advance)
            if out is not None:
                advance("Writing the report", 4)
                _write(result, source.all_predictions(result, held), Path(out))
    return result


def _findings(
    problem: Problem, model: Any, settings: dict[str, Any], level: float, advance: Advance
) -> Run:
    is_regression, seed = problem.task == REGRESSION, settings["random_state"]
    advance("Fitting", 0)
    model.fit(problem.X, problem.y, **problem.structure, **({} if is_regression else problem.marks))
    advance("Predicting", 1)
    added = prediction_columns(model, problem.X, None, level=level)
    advance("Comparing with f0", 2)
    if is_regression:
        trained = problem.labelled & added.trueup_prediction.notna().to_numpy()
        comparison = compare_regression(problem, model, level, seed)
    else:
        trained, probabilities = model.trained_, added.filter(regex="^trueup_probability_")
        comparison = compare_classification(problem, model, probabilities.to_numpy(), level, seed)
    advance("Measuring f0", 3)
    estimates = _estimates(problem, model, level=level, **settings)
    added = added.assign(trueup_in_sample=trained, **({LABEL: problem.y} if problem.marks else {}))
    predictions = pd.concat([problem.table, added], axis=1)
    result = Run(problem, model, predictions, comparison, estimates, level, seed)
    return replace(result, answers=answers(result), checks=checks(result))


def _estimates(problem: Problem, model: Any, **settings: Any) -> Estimates | None:
    if not (problem.labelled & ~problem.chosen).any():
        return None
    if problem.task == REGRESSION:
        metrics = ["mse", "bias", "mean"]
    else:
        few = len(model.classes_) <= _MOST_CLASSES_ESTIMATED
        metrics = ["accuracy", "log_loss", "brier", *(["class_share", "precision", "recall"] * few)]
        metrics = ["class_share"] if problem.f0 is None else metrics
    settings |= {"skipped": problem.marks.get("skipped"), "total_rows": problem.total_rows}
    return evaluate_all(problem.X, problem.y, metrics=metrics, **problem.structure, **settings)


def _write(result: Run, predictions: Iterable[pd.DataFrame], folder: Path) -> None:
    """All four files are complete before any of them replaces an earlier one."""
    from trueup.reporting.page import render  # matplotlib is slow to import

    document = summary(result)
    with replacing_together([folder / name for name in OUTPUTS]) as (data, model, page, table):
        write_table(predictions, table)
        data.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        result.model.save(model)
        page.write_text(render(result, document), encoding="utf-8")
