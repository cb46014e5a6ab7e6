"""`evaluate`: how good a black box really is, from a few labels and the pool."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trueup.errors import InputError
from trueup.inference.collection import Estimates
from trueup.inference.design import POPULATION
from trueup.inference.estimation import Estimation, check_settings
from trueup.inference.judges import agreement
from trueup.inference.metrics import (
    CLASSIFICATION_METRICS,
    LABEL_METRICS,
    PAIRWISE_METRICS,
    PER_CLASS_METRICS,
    REGRESSION_METRICS,
    Metric,
    Quantity,
    quantities,
)
from trueup.inference.pairwise import Matches
from trueup.inputs.black_box import names_columns
from trueup.inputs.containers import loaded
from trueup.inputs.missing import Missing, blanked, declared_codes
from trueup.inputs.outcomes import CLASSIFICATION, REGRESSION
from trueup.inputs.raters import combined
from trueup.inputs.reading import Reading
from trueup.inputs.rows import check_share, find_column
from trueup.inputs.sample import Sample
from trueup.pools.cluster import Runner, connected
from trueup.pools.gathering import gathered_sample
from trueup.pools.sources import is_streamed, open_pool
from trueup.threads import small_matrices

_OF_EITHER = ("mean", "kappa", *PAIRWISE_METRICS)


def evaluate(
    X: Any, y: Any, f0: Any = None, *, metric: Metric, level: float = 0.9, **settings: Any
) -> Any:
    """Estimate one metric of a black box. The arguments are those of `evaluate_all`.

    Returns
    -------
    RiskEstimate or Estimates
        `Estimates` if there are slices (``by=``), or for a metric of each class when no
        ``for_class=`` picks one.
    """
    if not (isinstance(metric, str) or callable(metric)):
        raise InputError("metric is one name, such as 'accuracy'. For several, use evaluate_all.")
    results = evaluate_all(X, y, f0, metrics=[metric], level=level, **settings)
    return results.estimates[0] if len(results) == 1 else results


def evaluate_all(
    X: Any,
    y: Any,
    f0: Any = None,
    *,
    metrics: Sequence[Metric] | None = None,
    level: float = 0.9,
    for_class: Hashable = None,
    q: ArrayLike | None = None,
    pairs: Sequence[Hashable] | None = None,
    by: Any = None,
    versus: Any = None,
    groups: Any = None,
    time: Any = None,
    probability: Any = None,
    strata: Any = None,
    chosen: Any = None,
    skipped: Any = None,
    scope: str = POPULATION,
    classes: Any = None,
    logits: bool = False,
    categorical: Collection[Hashable] = (),
    drop: Collection[Hashable] = (),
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
        Labels; missing for the pool. Several columns are several raters, and are combined.
    f0
        The black box's output, column names of X, a callable or a fitted estimator.
    metrics
        For classes: "accuracy", "error_rate", "log_loss", "brier", "macro_f1", "kappa", and for
        each class "class_share", "precision", "recall", "f1", "auc", "confusion". For numbers:
        "mean" and "quantile" (of y), "bias" (f0 less y), "mse", "mae", "correlation", "spearman",
        "kappa". With ``pairs``: "win_rate", "strength". Or a function from labels and f0 to each
        row's loss. By default the labels' mean, their classes' shares or both figures for pairs,
        with f0's agreement.
    level
        Each interval's coverage.
    for_class
        The one class that metrics of each class are wanted for.
    q
        The level of a quantile, or several; 0.5 by default.
    pairs
        The two columns that name the systems which each row compares.
    by : (rows,) or a column name
        Estimate within each of these slices as well as overall.
    versus
        Further black boxes: one given like f0, a column for each, or a dict by name. All help to
        forecast the labels, and a figure about f0 becomes f0's less each one's.
    groups, time : (rows,) or a column name
        Rows in one group, or close in time, do not count as independent.
    probability, strata : (rows,) or a column name
        Each labelled row's chance of being drawn; the parts that were sampled at their own rates.
    chosen, skipped : (rows,) bool or a column name
        Labels that were not drawn at random, and rows that were drawn but left without a label.
    scope : {"population", "table"}
        Whether figures are for whatever the rows are a sample of, or for these very rows.
    classes, logits, categorical, missing
        As for `ResidualClassifier`.
    drop
        Columns to ignore.
    total_rows
        The size of the whole table, if X holds its labelled rows and a random sample of the rest.
    random_state
        Seeds the folds and the corrected model.
    scheduler, verbose
        A Dask scheduler's address, or a client, to read the pool; and whether to show progress.
    """
    check_settings(level, scope)
    is_default = metrics is None and pairs is None and q is None
    if metrics is None:
        metrics = (
            PAIRWISE_METRICS
            if pairs
            else ["quantile" if q is not None else "mean" if for_class is None else "class_share"]
        )
    is_one = isinstance(metrics, str) or callable(metrics)
    metrics = list(dict.fromkeys([metrics] if is_one else metrics))  # type: ignore[list-item]
    task = _task(metrics, has_classes=classes is not None or logits)
    _check_options(metrics, f0=f0, for_class=for_class, q=q, pairs=pairs, by=by)
    levels = [float(each) for each in np.ravel(0.5 if q is None else q)]
    for each in levels:
        check_share(each, "q")
    arguments = {"f0": f0, "versus": versus, "by": by, "groups": groups, "time": time}
    arguments |= {
        "probability": probability,
        "strata": strata,
        "chosen": chosen,
        "skipped": skipped,
    }
    with connected(scheduler, verbose) as runner:
        raters = list(y) if _names_raters(X, y) else []
        if drop or raters or pairs is not None:
            X, drop = _with_columns(X, [*raters, *drop], runner)
        ratings = _ratings(X[[*drop][: len(raters)]].whole() if raters else y, missing)
        if ratings is not None:
            y = combined(ratings, None if task is None else task == CLASSIFICATION)
        reading = Reading(
            task,
            classes,
            logits,
            fits=False,
            prefers_numbers=not (is_default or "kappa" in metrics),
        )
        reading = replace(reading, categorical=categorical, dropped=drop, missing=missing)
        sample, without_f0 = gathered_sample(X, reading, arguments | {"y": y}, runner, total_rows)
        with small_matrices():
            estimation = Estimation.of(
                sample, level, random_state, scope, without_f0, f0 is not None
            )
        sample, matches = estimation.sample, None
        if pairs is not None:
            names = [find_column(name, X.columns) for name in pairs]
            matches = Matches.of(sample, X[names].take(sample.rows))
    if is_default and sample.class_encoder and sample.classes.dtype.kind not in "fiub":
        metrics = ["class_share"]
    with small_matrices():
        found = estimation.estimates(_quantities(sample, metrics, for_class, levels, matches))
        if raters and found.about:
            found = replace(found, about=replace(found.about, target=", ".join(raters)))
        if sample.rivals is None and ratings is None and not (is_default and f0 is not None):
            return found
        return replace(found, agreement=agreement(estimation, ratings))


@small_matrices()
def estimates_of(
    sample: Sample, metrics: Sequence[Metric], level: float, random_state: int | None
) -> tuple[Estimates, Estimates | None]:
    """For inputs that have been read: f0's figures, and its first less each other black box's."""
    estimation = Estimation.of(sample, level, random_state)
    alone = estimation.sample.without_rivals()
    own = estimation.estimates(_quantities(alone, metrics))
    if sample.rivals is None:
        return own, None
    return own, estimation.estimates(_quantities(estimation.sample, metrics[:1]))


def _quantities(
    sample: Sample,
    metrics: Sequence[Metric],
    for_class: Hashable = None,
    levels: Sequence[float] = (),
    matches: Matches | None = None,
) -> Iterator[Quantity]:
    for metric in metrics:
        if matches and metric in PAIRWISE_METRICS:
            yield matches.quantity(str(metric))
        else:
            yield from quantities(sample, metric, for_class, levels)


def _task(metrics: Sequence[Metric], has_classes: bool) -> str | None:
    """None if the metrics suit both, so that the labels decide."""
    names = {each for each in metrics if not callable(each)} - {*_OF_EITHER}
    if metrics and not names:
        return CLASSIFICATION if has_classes else None
    for task, known in ((CLASSIFICATION, CLASSIFICATION_METRICS), (REGRESSION, REGRESSION_METRICS)):
        if names and names <= {*known}:
            return task
    raise InputError(
        f"Cannot estimate {list(metrics)}. For classes choose from "
        f"{', '.join(CLASSIFICATION_METRICS)}; for numbers from {', '.join(REGRESSION_METRICS)}; "
        f"for pairs of systems from {', '.join(PAIRWISE_METRICS)}."
    )


def _check_options(metrics: Sequence[Metric], **given: Any) -> None:
    for metric in metrics:
        if metric not in LABEL_METRICS and given["f0"] is None:
            name = getattr(metric, "__name__", metric)
            raise InputError(f"{name} is about a black box. Pass its output as f0=.")
    needs = {"for_class": PER_CLASS_METRICS, "q": ("quantile",), "pairs": PAIRWISE_METRICS}
    for option, suited in needs.items():
        if given[option] is not None and not {*metrics} & {*suited}:
            raise InputError(f"{option} goes with {', '.join(suited)}. Leave it out.")
    if {*metrics} & {*PAIRWISE_METRICS}:
        if not (names_columns(given["pairs"], -1) and len(given["pairs"]) == 2):
            raise InputError("Name the two columns of systems that each row compares with pairs=.")
        if given["by"] is not None:
            raise InputError("With pairs= the systems are the slices. Leave out by=.")


def _with_columns(X: Any, drop: Collection[Hashable], runner: Runner) -> tuple[Any, list[Hashable]]:
    """X as a pool, from which columns can be taken by name; and those that ``drop`` means."""
    pool = None if X is None else open_pool(X, runner)
    if pool is None or pool.columns is None:
        raise InputError("Columns are named, but X has no named columns. Pass a table.")
    return pool, [find_column(name, pool.columns) for name in drop]


def _names_raters(X: Any, y: Any) -> bool:
    """Whether ``y`` lists columns, as opposed to a label for each row."""
    if X is None or not (isinstance(y, list | tuple) and all(isinstance(name, str) for name in y)):
        return False
    return len(y) > 1 and len(set(y)) == len(y) and (is_streamed(X) or len(y) != len(X))


def _ratings(y: Any, missing: Missing) -> pd.DataFrame | None:
    """A column for each rater, if there are several."""
    if is_streamed(y) or np.prod(getattr(y, "shape", ())[1:]) < 2:
        return None
    ratings = pd.DataFrame(loaded(y))
    return pd.DataFrame({k: blanked(v, declared_codes(missing)) for k, v in ratings.items()})
