"""`evaluate`: how good a black box really is, from a few labels and the pool."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inference import shift as tests
from trueup.inference.control import CrossFit
from trueup.inference.estimates import ALL_ROWS, Estimates, RiskEstimate, with_notes
from trueup.inference.metrics import (
    CLASSIFICATION_METRICS,
    LABEL_METRICS,
    PER_CLASS_METRICS,
    REGRESSION_METRICS,
    SMALLEST_PROBABILITY,
    Classification,
    Quantity,
    Regression,
)
from trueup.inference.solve import pool_can_help
from trueup.inference.study import estimate
from trueup.inputs.missing import Missing
from trueup.inputs.outcomes import CLASSIFICATION, REGRESSION
from trueup.inputs.reading import Reading
from trueup.inputs.rows import check_share
from trueup.inputs.sample import Sample
from trueup.pools.cluster import connected
from trueup.pools.gathering import gathered_sample, thinned_sample
from trueup.threads import small_matrices

_FEW_UNLABELLED = 0.1


def evaluate(
    X: Any, y: Any, f0: Any = None, *, metric: str, level: float = 0.9, **settings: Any
) -> Any:
    """Estimate one metric of a black box. The arguments are those of `evaluate_all`.

    Returns
    -------
    RiskEstimate or Estimates
        `Estimates` if there are slices (``by=``), or for a metric of each class when no
        ``for_class=`` picks one.
    """
    if not isinstance(metric, str):
        raise InputError("metric is one name, such as 'accuracy'. For several, use evaluate_all.")
    results = evaluate_all(X, y, f0, metrics=[metric], level=level, **settings)
    return results.estimates[0] if len(results) == 1 else results


def evaluate_all(
    X: Any,
    y: Any,
    f0: Any = None,
    *,
    metrics: Sequence[str],
    level: float = 0.9,
    for_class: Hashable = None,
    by: Any = None,
    versus: Any = None,
    groups: Any = None,
    time: Any = None,
    chosen: Any = None,
    skipped: Any = None,
    classes: Any = None,
    logits: bool = False,
    categorical: Collection[Hashable] = (),
    missing: Missing = None,
    total_rows: int | None = None,
    random_state: int | None = 0,
    scheduler: Any = None,
    verbose: bool = False,
) -> Estimates:
    """Estimate several metrics of a black box, fitting the corrected model only once.

    Parameters
    ----------
    X : (rows, covariates) or None
        Parquet data, a ``.npy`` file, a memory map or a Dask collection is read in chunks.
    y : (rows,) or a column name
        Labels; missing for the pool.
    f0
        The black box's output, column names of X, a callable or a fitted estimator.
    metrics
        For classes: "accuracy", "error_rate", "log_loss", "brier", and for each class
        "class_share", "precision", "recall". For numbers: "mean" (of y), "bias" (f0 less y), "mse".
    level
        Each interval's coverage.
    for_class
        The one class that metrics of each class are wanted for.
    by : (rows,) or a column name
        Estimate within each of these slices as well as overall.
    versus
        A second black box, given like f0. Each estimate is then f0's less its.
    groups, time : (rows,) or a column name
        Rows in one group, or close in time, do not count as independent.
    chosen, skipped : (rows,) bool or a column name
        Labels that were not drawn at random, and rows that were drawn but left without a label.
    classes, logits, categorical, missing
        As for `ResidualClassifier`.
    total_rows
        The size of the whole table, if X holds its labelled rows and a random sample of the rest.
    random_state
        Seeds the folds and the corrected model.
    scheduler, verbose
        A Dask scheduler's address, or a client, to read the pool; and whether to show progress.
    """
    check_share(level, "level")
    metrics = list(dict.fromkeys([metrics] if isinstance(metrics, str) else metrics))
    has_classes = _check_metrics(metrics, f0 is not None, versus is not None, for_class is not None)
    arguments = {"y": y, "f0": f0, "versus": versus, "by": by, "groups": groups, "time": time}
    arguments |= {"chosen": chosen, "skipped": skipped}
    task = CLASSIFICATION if has_classes else REGRESSION
    reading = Reading(task, classes, logits, fits=False, categorical=categorical, missing=missing)
    with connected(scheduler, verbose) as runner:
        sample, without_f0 = gathered_sample(X, reading, arguments, runner)
    if total_rows not in (None, sample.total_rows):
        sample, without_f0 = sample.standing_for(total_rows or 0), None
    return estimates_of(sample, metrics, level, random_state, for_class, without_f0)


@small_matrices()
def estimates_of(
    sample: Sample,
    metrics: Sequence[str],
    level: float,
    random_state: int | None,
    for_class: Hashable = None,
    without_f0: int | None = None,
) -> Estimates:
    """`evaluate_all` for inputs that have been read. ``without_f0`` is the whole table's count."""
    if not sample.random.any():
        raise InputError(
            "Every label is marked as chosen, and chosen labels cannot speak for other rows. "
            "Label a random sample of the rows as well."
        )
    if not sample.has_f0.any():
        raise InputError("No row has an output of both black boxes, so they cannot be compared.")
    if without_f0 is None:
        without_f0 = round(float(sample.weights[~sample.has_f0].sum()))
    sample = thinned_sample(sample)
    positions = _class_positions(sample, for_class)
    overall, within_slices = _test_shift(sample)
    unlabelled = np.average(~sample.drawn, weights=sample.weights)
    if overall and overall.failed and unlabelled <= _FEW_UNLABELLED:
        # A few odd rows cannot move a figure far, so bound their effect instead of giving up.
        sample, overall, within_slices = replace(sample, skipped=~sample.labelled), None, None
    seed = int(np.random.default_rng(random_state).integers(2**31))
    usable = not (within_slices and within_slices.failed) and pool_can_help(
        sample.random | sample.skipped, sample.partitions(among=sample.random)[0]
    )
    fitter = CrossFit(sample.without_rivals(), seed)
    parts: list[tuple[Hashable, Bools]] = [(None, np.ones(len(sample), dtype=bool))]
    parts += [
        (name, np.asarray(sample.slices == code)) for code, name in enumerate(sample.slice_names)
    ]
    results, bare = [], sample.without_covariates()
    for quantity in _quantities(sample, fitter if usable else None, metrics, positions):
        for name, within in parts:
            shift = overall if name is None else within_slices
            found = replace(
                estimate(quantity, bare, within, level, shift),
                metric=quantity.metric,
                for_class=quantity.for_class,
                slice=name,
                is_difference=sample.versus is not None,
            )
            results.append(_with_notes_on_f0(found, sample, within, without_f0))
    return Estimates(tuple(results))


def _check_metrics(metrics: list[str], has_f0: bool, compares: bool, names_class: bool) -> bool:
    """Whether the metrics are about classes."""
    if not any(
        metrics and {*metrics} <= {*kind} for kind in (CLASSIFICATION_METRICS, REGRESSION_METRICS)
    ):
        raise InputError(
            f"Cannot estimate {metrics}. For classes choose from "
            f"{', '.join(CLASSIFICATION_METRICS)}; for numbers from "
            f"{', '.join(REGRESSION_METRICS)}."
        )
    for metric in metrics:
        if metric not in LABEL_METRICS and not has_f0:
            raise InputError(f"{metric} is about a black box. Pass its output as f0=.")
        if metric in LABEL_METRICS and compares:
            raise InputError(f"{metric} is about the labels alone. Leave out versus=.")
    if names_class and not set(metrics) & set(PER_CLASS_METRICS):
        raise InputError(f"for_class goes with {', '.join(PER_CLASS_METRICS)}. Leave it out.")
    return metrics[0] in CLASSIFICATION_METRICS


def _class_positions(sample: Sample, for_class: Hashable) -> Sequence[int]:
    if sample.class_encoder is None or for_class is None:
        return range(len(sample.class_encoder.classes) if sample.class_encoder else 0)
    position = sample.class_encoder.codes(
        pd.Series([for_class], name="for_class"), "Name one of them."
    )[0]
    if position < 0:
        raise InputError("for_class is empty. Name a class, or leave it out for all of them.")
    return [position]


def _filled(values: Floats) -> Floats:
    """Rows without a forecast get the mean one: a poor control, but a valid one."""
    gaps = np.isnan(values)
    return np.where(gaps, np.nanmean(values, axis=0), values) if gaps.any() else values


def _quantities(
    sample: Sample, cross_fit: CrossFit | None, metrics: Sequence[str], positions: Sequence[int]
) -> Iterator[Quantity]:
    labels, f0 = sample.labels, sample.f0
    boxes = tuple(_filled(box) for box in sample.black_boxes)
    if sample.class_encoder is None:
        mean, variance = cross_fit.mean_and_variance() if cross_fit else (f0, 0 * f0)
        numbers = Regression(labels, boxes, _filled(mean), _filled(variance), sample.has_f0)
        yield from map(numbers.quantity, metrics)
        return
    corrected = cross_fit.probabilities() if cross_fit else f0
    task = Classification(labels, boxes, _filled(corrected), sample.has_f0)
    names = sample.class_encoder.classes.tolist()
    for metric in metrics:
        if metric in PER_CLASS_METRICS:
            yield from (task.quantity(metric, position, names[position]) for position in positions)
        else:
            yield task.quantity(metric)


def _test_shift(sample: Sample) -> tuple[tests.ShiftTest | None, tests.ShiftTest | None]:
    """Whether the labels are a random sample of the table, and whether of each slice."""
    eligible = np.flatnonzero(~sample.chosen)
    drawn = (sample.random | sample.skipped)[eligible]
    if drawn.all():
        return None, None
    rows = eligible[tests.rows_to_test(drawn)]
    drawn = (sample.random | sample.skipped)[rows]
    features = tests.covariate_summaries(sample.encoder, sample.features[rows])
    features["whether f0 is missing"] = 1.0 * sample.has_f0[rows]
    f0 = _filled(sample.f0)[rows]
    counts = tests.ShiftTest(1.0, "")
    if sample.class_encoder is None:
        features["f0"] = f0
    else:
        names = [f"f0's probability of {name}" for name in sample.class_encoder.classes]
        features |= tests.summaries(f0, names, "f0", most=12) | {"f0's confidence": f0.max(axis=1)}
        counts = tests.equal_counts_test(np.bincount(sample.labels[sample.random]))
    partitions = [sample.units[rows]]
    if sample.times is not None:
        moments = np.unique(sample.times[rows], return_inverse=True)[1]
        features["time"] = moments.astype(float)
        partitions = [moments, *partitions[: sample.groups is not None]]
    overall = tests.strongest(tests.random_sample_test(features, drawn, partitions), counts)
    if sample.slices is None or not overall.failed:
        return overall, overall
    by_slice = tests.random_sample_test(features, drawn, partitions, sample.slices[rows])
    return overall, tests.strongest(by_slice, counts)


def _with_notes_on_f0(
    found: RiskEstimate, sample: Sample, within: Bools, without_f0: int
) -> RiskEstimate:
    if found.metric == "log_loss":
        labelled = np.flatnonzero(within & (sample.labels >= 0))
        given = np.array([box[labelled, sample.labels[labelled]] for box in sample.black_boxes])
        if (given < SMALLEST_PROBABILITY).any():
            found = with_notes(
                found,
                "Some labels were given no probability at all, so the log loss is really infinite. "
                f"Each counts as {-np.log(SMALLEST_PROBABILITY):.0f}; prefer the Brier score.",
            )
    weights, lacking = sample.weights, within & ~sample.has_f0
    if not lacking.any():
        return found
    count = without_f0 if within.all() else round(weights[lacking].sum())
    share = count / weights[within].sum()
    found = replace(found, n_without_f0=count)
    note = f"{count:,} rows ({share:.1%}) have no f0"
    if found.metric in LABEL_METRICS:
        return with_notes(found, f"{note}; they are included.")
    note += " and are not in this figure, though they may be the hardest."
    if found.metric in ("accuracy", "error_rate") and not found.is_difference:
        low, high = np.multiply(found.interval, 1 - share) + share * (found.metric == "error_rate")
        note += f" Counting them as errors, it lies between {low:.3f} and {high:.3f}."
    if found.population == ALL_ROWS:
        found = replace(found, population=f"the {1 - share:.1%} of rows that have f0")
    return with_notes(found, note)
