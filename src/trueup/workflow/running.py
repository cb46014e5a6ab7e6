"""The main job: from a table with a few labels to predictions, estimates and a report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trueup.diagnostics.certification import certification
from trueup.diagnostics.comparison import compare_classification, compare_regression
from trueup.errors import InputError
from trueup.inference.collection import Estimates
from trueup.inference.design import with_implied_draws
from trueup.inference.evaluation import estimates_of
from trueup.inference.metrics import Metric
from trueup.inputs.missing import Missing, declared_codes
from trueup.inputs.outcomes import REGRESSION
from trueup.inputs.reading import Reading
from trueup.inputs.rows import Names, check_share, find_columns, is_name
from trueup.inputs.sample import Sample
from trueup.pools.cluster import connected
from trueup.pools.sources import open_embeddings, open_table
from trueup.progress import Advance, progress_bar
from trueup.reporting.answers import answers
from trueup.reporting.checks import checks
from trueup.reporting.documents import as_json
from trueup.reporting.files import write_table
from trueup.reporting.findings import Run
from trueup.reporting.page import render
from trueup.reporting.roles import describe
from trueup.reporting.summary import summary
from trueup.residual.prior import Prior
from trueup.residual.regressor import ResidualRegressor, reading_for
from trueup.selective.anchors import Anchors
from trueup.selective.classifier import SelectiveClassifier
from trueup.selective.promise import ByClass
from trueup.selective.regressor import SelectiveRegressor
from trueup.sheet import LABEL
from trueup.storage import PathLike, replacing_together
from trueup.workflow.class_priors import estimates_by_class, is_drawn_by_class, stated_prior
from trueup.workflow.columns import ACCEPTED, contradicted, corrector_of, row_columns
from trueup.workflow.costs import Costs
from trueup.workflow.forecasts import Forecasts
from trueup.workflow.labels import Labels, blanks_of, listed_sheets, task_of_raters
from trueup.workflow.outputs import protect_inputs, protect_run, refuse_own_columns
from trueup.workflow.source import Held, Source

OUTPUTS = ("summary.json", "model", "report.html", "predictions.csv")
_MOST_CLASSES_ESTIMATED = 12
_BOUNDS = ("max_error", "confidence")
_LEAST_SAMPLE, _CLUSTER_SAMPLE = 1000, 100_000

type Settings = Mapping[str, Any]
type Model = ResidualRegressor | SelectiveRegressor | SelectiveClassifier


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
    noise: str | Callable[..., Any] = "auto",
    bounds: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    sample_weight: str | None = None,
    trials: str | int | None = None,
    censored: str | None = None,
    threshold: float | None = 0.75,
    level: float = 0.9,
    quantiles: ArrayLike | None = None,
    exceeds: ArrayLike | None = None,
    max_error: float | ByClass = 0.1,
    confidence: float = 0.9,
    min_recall: float | ByClass | None = None,
    tolerance: float | None = None,
    certify: bool = False,
    class_prior: Any = None,
    costs: Any = None,
    missing: Missing = None,
    versus: Names = None,
    seed: int = 0,
    sample: int | None = None,
    scheduler: Any = None,
    verbose: bool = False,
) -> Run:
    """Decide whether to correct a black box, predict every row, and measure the result.

    Parameters
    ----------
    table
        Any library's DataFrame, or a CSV, TSV, JSON, Parquet or spreadsheet file.
    target
        The label column, empty in the pool. With ``labels`` it need not exist.
    f0
        The black box's column; or, as a list or a pattern, its columns of class probabilities or
        an ensemble's members.
    out
        A folder for predictions.csv, summary.json, model and report.html.
    task : {"regression", "classification"}, optional
        By default a text or two-valued target, an f0 column for each class or none means
        classification.
    labels
        One or more filled-in sheets from `trueup.select`.
    id, groups, time
        Columns that name each row, group dependent rows and date them. A sole date is the time,
        and an ID whose many values repeat names the groups.
    chosen
        A column or mask of the labels that were not drawn at random.
    categorical, drop
        Columns of numbers that are categories, and columns to ignore.
    embeddings
        A (rows, width) array or ``.npy`` file of further covariates.
    classes, logits, prior, link, threshold, max_error, confidence, min_recall, missing
        As for the estimators. A setting for the other task is an error.
    tolerance
        For regression: accept the rows that an audit shows to be within this of their labels.
    certify
        For classes: mark the rows whose label is forced, with the anchor that forces each.
    class_prior
        For labels drawn class by class: the pool's shares, counts from a random sample, a
        `ClassPrior`, or "estimate". If the labels' counts show a quota, it is estimated unasked.
    costs
        What each verdict (down) costs under each label (across), as a table or its file.
    noise, bounds, period, sample_weight, trials, censored
        As for `ResidualRegressor` and its ``fit``; the last three name columns. Any of them makes
        the task regression.
    versus
        A second black box, named like ``f0``, to compare f0 with.
    level
        The coverage of every interval.
    quantiles, exceeds
        For regression: further quantiles of a new label to write, and values for which to write
        the chance that it is above them.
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
    forecasts = Forecasts.of(level, quantiles, exceeds)
    if seed < 0:
        raise InputError(f"seed must be zero or more, not {seed}.")
    sample = _CLUSTER_SAMPLE if sample is None and scheduler is not None else sample
    if sample is not None and sample < _LEAST_SAMPLE:
        raise InputError(f"sample must be at least {_LEAST_SAMPLE:,} rows, not {sample}.")
    of_outcome: dict[str, Any] = {"noise": noise, "bounds": bounds, "period": period}
    details = {"sample_weight": sample_weight, "trials": trials, "censored": censored}
    task = task or (REGRESSION if _stated(of_outcome | details) else None)
    sheets = listed_sheets(labels)
    if out is not None:
        if Path(out).is_file():
            raise InputError(f"{out} is a file, but out= takes a folder.")
        for name in OUTPUTS:
            protect_inputs(Path(out) / name, table, embeddings, costs, *sheets)
        protect_run(Path(out) / "predictions.csv", Path(out) / "summary.json")
    with connected(scheduler, verbose) as runner:
        pool = open_table(
            table, runner, embeddings=embeddings, chosen=None if is_name(chosen) else chosen
        )
        refuse_own_columns(pool.columns)
        boxes = [find_columns(names, pool.columns) for names in (f0, versus)]
        black_box, rival = (names[0] if len(names) == 1 else names or None for names in boxes)
        blanks = blanks_of(declared_codes(missing), pool, boxes[0], classes)
        vectors = open_embeddings(pool, embeddings)
        kind = task_of_raters(task, boxes[0], classes is not None or logits)
        source = Source(pool, vectors, Labels.read(pool, target, sheets, blanks, kind))
        held = source.held(sample, chosen, seed)
        categories = tuple(find_columns(categorical, pool.columns))
        reading = Reading(
            task,
            classes,
            logits,
            sort_classes=black_box is not None,
            is_text=pool.origin is not None,
            source=black_box,
            categorical=categories,
            missing=missing,
            dropped=find_columns(drop, pool.columns),
            dates_are_time=True,
        )
        reading = reading_for(prior, reading)
        problem = held.sample(reading, id=id, groups=groups, time=time, versus=rival, **details)
        problem = problem.standing_for(len(pool))
        if rival is not None and black_box is None:
            raise InputError("versus= is compared with the black box. Name that with f0=.")

        shared = {"f0": black_box, "categorical": categories, "missing": missing}
        shared |= {"prior": prior, "threshold": threshold, "random_state": seed}
        for_numbers: dict[str, Any] = {"link": link} | of_outcome
        for_classes: dict[str, Any] = {"classes": classes, "logits": logits}
        for_classes |= {"min_recall": min_recall, "certify": certify}
        for_numbers["tolerance"] = tolerance
        is_audited = problem.task == REGRESSION and tolerance is not None
        promise = {"max_error": max_error, "confidence": confidence}
        (for_numbers if is_audited else for_classes).update(promise)
        if problem.task != REGRESSION:
            for_numbers |= details | {
                "quantiles": forecasts.quantiles or None,
                "exceeds": forecasts.exceeds or None,
            }
        model = _model(problem, shared, for_numbers, for_classes)
        prices = None if costs is None else Costs.read(costs, problem)
        if is_drawn_by_class(problem, class_prior):
            model.set_params(sampling="by_class", class_prior=stated_prior(class_prior, problem))
        if verbose:
            own = model.regressor if isinstance(model, SelectiveRegressor) else model
            outcome = own.outcome_of(problem) if isinstance(own, ResidualRegressor) else None
            print(describe(problem, outcome))
        with progress_bar(5, verbose) as advance:
            result = _findings(source, held, problem, model, forecasts, certify, prices, advance)
            if out is not None:
                advance("Writing the report", 4)
                _write(result, source.all_predictions(result, held, forecasts), Path(out))
    return result


def _stated(settings: Settings) -> list[str]:
    """Those that are not at `run`'s defaults."""
    defaults = signature(run).parameters
    return [name for name, value in settings.items() if np.any(value != defaults[name].default)]


def _model(
    problem: Sample, shared: Settings, for_numbers: Settings, for_classes: Settings
) -> Model:
    is_regression = problem.task == REGRESSION
    for name in _stated(for_classes if is_regression else for_numbers):
        remedy = "give tolerance=" if name in _BOUNDS else "name the other task with task="
        raise InputError(
            f"{name}= does not apply to {problem.task}, which is the task here. "
            f"Leave it out, or {remedy}."
        )
    settings = {**shared, **(for_numbers if is_regression else for_classes)}
    settings.pop("certify", None)
    if not is_regression:
        return SelectiveClassifier(**settings)
    if (tolerance := settings.pop("tolerance")) is None:
        return ResidualRegressor(**settings)
    max_error, confidence = map(settings.pop, _BOUNDS)
    regressor = ResidualRegressor(**settings)
    return SelectiveRegressor(tolerance, max_error, confidence, regressor, regressor.random_state)


def _findings(
    source: Source,
    held: Held,
    problem: Sample,
    model: Model,
    forecasts: Forecasts,
    certify: bool,
    costs: Costs | None,
    advance: Advance,
) -> Run:
    alone, seed = problem.without_rivals(), model.random_state or 0
    level = forecasts.level
    table, data_sha256 = source.shown(held, problem)
    names = next((held.table[name] for name in problem.schema.named("id")), table.index)
    anchors = Anchors.of(alone, names, seed) if certify else None
    advance("Fitting", 0)
    model.fit_sample(alone)
    if anchors is not None:
        model.anchors_ = anchors
    advance("Predicting", 1)
    added = row_columns(model, alone, forecasts)
    if ACCEPTED in added:
        added[ACCEPTED] &= ~contradicted(model, added, alone.labels)
    advance("Comparing with f0", 2)
    metrics: list[Metric] = [*_metrics(problem), *([costs] if costs else [])]
    estimates: Estimates | None = None
    versus = None
    if isinstance(model, SelectiveClassifier):
        trained, shares, matrix = model.trained_, None, costs.matrix if costs else None
        if model.sampling == "by_class":
            estimates, versus = estimates_by_class(problem, metrics, model.class_prior, level, seed)
            shares = estimates.prior.prior.mean
        comparison = compare_classification(alone, model, level, seed, shares, matrix)
    else:
        trained, corrector = alone.weighed, corrector_of(model)
        comparison = compare_regression(alone, corrector, level, seed)
        problem = corrector.comparable(problem)
        if corrector.period:
            metrics.remove("mean")  # angles have none on a line
    advance("Measuring f0", 3)
    if estimates is None and with_implied_draws(problem).random.any():
        estimates, versus = estimates_of(problem, metrics, level, seed)
    added = added.set_axis(table.index).assign(trueup_in_sample=trained)
    added = added.assign(**{LABEL: held.y.array}) if held.marks else added
    predictions = pd.concat([table, added], axis=1)
    sheets = source.labels.sheets
    result = Run(problem, model, predictions, comparison, estimates, level, seed)
    result = replace(
        result, versus=versus, data_sha256=data_sha256, agreement=sheets and sheets.agreement
    )
    if anchors is not None:
        result = replace(result, certificates=certification(alone, anchors, level, seed))
    return replace(result, answers=answers(result), checks=checks(result))


def _metrics(problem: Sample) -> list[str]:
    """What a run estimates, with its main figure first."""
    if problem.task == REGRESSION:
        return ["mse", "bias", "mean"]
    if not problem.schema.named("f0"):
        return ["class_share"]
    few = len(problem.classes) <= _MOST_CLASSES_ESTIMATED
    return ["accuracy", "log_loss", "brier", *(["class_share", "precision", "recall"] * few)]


def _write(result: Run, predictions: Iterable[pd.DataFrame], folder: Path) -> None:
    """All four files are complete before any of them replaces an earlier one."""
    document = summary(result)
    with replacing_together([folder / name for name in OUTPUTS]) as (data, model, page, table):
        write_table(predictions, table)
        data.write_text(as_json(document), encoding="utf-8")
        result.model.save(model)
        page.write_text(render(result, document), encoding="utf-8")
