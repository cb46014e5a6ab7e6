"""The main job: from a table with a few labels to predictions, estimates and a report."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from trueup.diagnostics.comparison import compare_classification, compare_regression
from trueup.errors import InputError
from trueup.inputs.problem import REGRESSION, Names, Problem, read_problem, target_column
from trueup.inputs.rows import check_share, find_column, row_flags
from trueup.inputs.tables import read_embeddings, read_table
from trueup.progress import progress_bar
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
from trueup.sheet import LABEL, read_sheets
from trueup.storage import PathLike, replacing
from trueup.workflow.outputs import protect
from trueup.workflow.prediction import prediction_columns, refuse_own_columns

OUTPUTS = ("predictions.csv", "summary.json", "model", "report.html")
_MOST_CLASSES_ESTIMATED = 12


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
    verbose
        Print each column's role before fitting, and show progress.
    """
    check_share(level, "level")
    if seed < 0:
        raise InputError(f"seed must be zero or more, not {seed}.")
    sheets = labels if isinstance(labels, list | tuple) else [] if labels is None else [labels]
    if out is not None:
        if Path(out).is_file():
            raise InputError(f"{out} is a file, but out= takes a folder.")
        for name in OUTPUTS:
            protect(Path(out) / name, table, embeddings, *sheets)
    frame = read_table(table)
    refuse_own_columns(frame)
    y, chosen, marks = _labels(frame, target, sheets, chosen)
    problem = read_problem(
        frame,
        y,
        f0=f0,
        task=task,
        id=id,
        groups=groups,
        time=time,
        chosen=chosen,
        categorical=categorical,
        drop=drop,
        embeddings=None if embeddings is None else read_embeddings(embeddings, len(frame)),
    )
    problem = replace(problem, marks=marks)
    if verbose:
        print(problem.describe())

    shared = {"f0": problem.f0, "categorical": problem.categorical, "random_state": seed}
    about_classes: dict[str, Any] = (
        {} if problem.task == REGRESSION else {"classes": classes, "logits": logits}
    )
    model: Any
    if problem.task == REGRESSION:
        model = ResidualRegressor(prior, threshold, link=link, **shared)
    else:
        model = SelectiveClassifier(
            max_error, confidence, threshold=threshold, **shared, **about_classes
        )
    with progress_bar(5, verbose) as advance:
        advance("Fitting", 0)
        model.fit(problem.X, y, **problem.structure, **(marks if about_classes else {}))
        advance("Predicting", 1)
        added = prediction_columns(model, problem.X, None, level=level)
        advance("Comparing with f0", 2)
        if problem.task == REGRESSION:
            trained = problem.labelled & added.trueup_prediction.notna().to_numpy()
            comparison = compare_regression(problem, model, level, seed)
        else:
            trained, probabilities = model.trained_, added.filter(regex="^trueup_probability_")
            comparison = compare_classification(
                problem, model, probabilities.to_numpy(), level, seed
            )
        advance("Measuring f0", 3)
        estimates = _estimates(problem, model, level=level, **shared, **about_classes)
        added = added.assign(trueup_in_sample=trained, **({LABEL: y} if sheets else {}))
        predictions = pd.concat([frame, added], axis=1)
        result = Run(problem, model, predictions, comparison, estimates, level, seed)
        result = replace(result, answers=answers(result), checks=checks(result))
        if out is not None:
            advance("Writing the report", 4)
            _write(result, Path(out))
    return result


def _labels(
    table: pd.DataFrame, target: str | None, sheets: Sequence[Any], chosen: Any
) -> tuple[pd.Series, Any, dict[str, Any]]:
    """The labels, which of them were chosen, and the audit's marks."""
    if not sheets:
        if target is None:
            raise InputError("Name the label column with target=, or give a sheet with labels=.")
        return table[find_column(target, table.columns)], chosen, {}
    name = target_column(table, target)
    read = read_sheets([read_table(sheet) for sheet in sheets], table, target=name)
    if not read.round:
        raise InputError(f"The labelling sheet has no labels yet. Fill in its column {LABEL}.")
    chosen = read.chosen | row_flags(chosen, table, "chosen")
    return (
        read.labels.rename(name or "label"),
        chosen,
        {"skipped": read.skipped, "audit": read.audit},
    )


def _estimates(problem: Problem, model: Any, **settings: Any) -> Estimates | None:
    if not (problem.labelled & ~problem.chosen).any():
        return None
    if problem.task == REGRESSION:
        metrics = ["mse", "bias", "mean"]
    else:
        few = len(model.classes_) <= _MOST_CLASSES_ESTIMATED
        metrics = ["accuracy", "log_loss", "brier", *(["class_share", "precision", "recall"] * few)]
        metrics = ["class_share"] if problem.f0 is None else metrics
    skipped = problem.marks.get("skipped")
    return evaluate_all(
        problem.X, problem.y, metrics=metrics, skipped=skipped, **problem.structure, **settings
    )


def _write(result: Run, folder: Path) -> None:
    """All four files are complete before any of them replaces an earlier one."""
    from trueup.reporting.page import render  # matplotlib is slow to import

    document = summary(result)
    with ExitStack() as stack:
        table, data, model, page = (stack.enter_context(replacing(folder / n)) for n in OUTPUTS)
        write_table([result.predictions], table)
        data.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        result.model.save(model)
        page.write_text(render(result, document), encoding="utf-8")
