"""Each assumption of a run with the result of its check, and the rows worth a second look."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from trueup.arrays import Ints
from trueup.reporting.findings import Check, Run
from trueup.results import sentence
from trueup.rewrite.findings import ClassEstimates

_MOST_ROWS = 10
_SURPRISING_ERROR = 3.5
_SURPRISING_PROBABILITY = 0.02


def checks(run: Run) -> tuple[Check, ...]:
    specific = _regression_checks(run) if run.is_regression else _classification_checks(run)
    return (*_sampling_checks(run), *specific)


def _sampling_checks(run: Run) -> Iterator[Check]:
    if len(run.problem) < run.problem.total_rows:
        finding = (
            f"They are those of the labelled rows and a random sample of the others: "
            f"{len(run.problem):,} of {run.problem.total_rows:,}. The estimates of f0 and "
            "predictions.csv cover every row."
        )
        yield Check("The counts of rows are the whole table's", None, finding)

    random = "The labels are a random sample of the rows"
    if isinstance(run.estimates, ClassEstimates):
        random = "The pool is a mixture of the labelled classes, as the class prior allows"
    shift = next((each.shift for each in run.estimates or () if each.shift), None)
    if shift:
        yield Check(random, not shift.failed, sentence(shift.headline()))
    else:
        reason = "There is no pool to compare with." if run.estimates else "All were chosen."
        yield Check(random, None, reason)

    named = run.problem.schema.named
    kinds = [f"{key} ({name})" for key in ("groups", "time") for name in named(key)]
    finding = (
        f"{run.predictions.trueup_in_sample.sum():,} training labels form {run.gate.units:,} "
        f"independent units, allowing for {' and '.join(['copied rows', *kinds])}."
    )
    yield Check("There are enough independent labels", run.gate.has_enough_units, finding)

    if run.has_black_box:
        missing = int(run.predictions.trueup_prediction.isna().sum())
        finding = f"{missing:,} rows have none. They are kept, with empty predictions."
        yield Check("Every row has an f0", not missing, finding if missing else "None is missing.")


def _regression_checks(run: Run) -> Iterator[Check]:
    wild = len(run.corrector.wild_rows_)
    finding = f"{wild:,} left out of the correction and the held-out comparison; see below."
    yield Check("No label is wildly off", not wild, finding if wild else "None stands apart.")

    outside = int(run.predictions.trueup_outside.sum())
    finding = (
        f"{outside:,} rows lie far outside. They are marked trueup_outside, with wider intervals."
    )
    yield Check(
        "The rows lie near the labels' range",
        not outside,
        finding if outside else "All of them do.",
    )
    if run.comparison and (coverage := run.comparison.coverage) is not None:
        count = len(run.comparison.rows)
        yield Check(
            f"The intervals hold {run.level:.0%} of new labels",
            bool(coverage * count >= binom.ppf(0.01, count, run.level)),
            f"They held {coverage:.1%} of {count:,} ({run.comparison.method}).",
        )


def _classification_checks(run: Run) -> Iterator[Check]:
    model = run.corrector
    by_class = model.sampling_ == "by_class"
    finding = "They look sampled by class, and the fit allows for that."
    yield Check(
        "The labels' class shares are the pool's",
        not by_class,
        finding if by_class else "Their counts show no sign of sampling by class.",
    )
    unseen = np.setdiff1d(np.arange(len(model.classes_)), run.problem.labels)
    finding = (
        f"{len(unseen):,} of {len(model.classes_):,} classes have none, so f0 speaks for them."
    )
    yield Check("Every class has a label", not len(unseen), finding if len(unseen) else "All do.")


def second_look(run: Run) -> pd.DataFrame:
    """The labels that the other labels contradict most: row, label, expected and why."""
    rows, expected, reasons = (_far_numbers if run.is_regression else _unlikely_classes)(run)
    table, labels = run.predictions, run.problem.labels[rows]
    names = next((table[name] for name in run.problem.schema.named("id")), table.index)
    columns = {
        "row": names.to_numpy()[rows],
        "label": labels if run.is_regression else run.problem.classes[labels],
        "expected": expected,
        "reason": reasons,
    }
    return pd.DataFrame(columns).head(_MOST_ROWS)


def _far_numbers(run: Run) -> tuple[Any, Any, list[str]]:
    training, scale = run.corrector.training_, run.corrector.scales_.residual_scale
    link = run.corrector.link_
    expected = link.inverse(link(training.f0) + scale * training.held_out)
    sizes = np.abs(training.targets - training.held_out) / training.spread
    far = np.flatnonzero((sizes > _SURPRISING_ERROR) | training.wild)
    far = far[np.argsort(-sizes[far])]
    reasons = [
        f"{sizes[i]:,.1f} standard deviations off{'; left out of the fit' * int(training.wild[i])}"
        for i in far
    ]
    return training.rows[far], expected[far], reasons


def _unlikely_classes(run: Run) -> tuple[Ints, np.ndarray, list[str]]:
    held_out = run.comparison
    if held_out is None:
        return np.empty(0, dtype=int), np.empty(0), []
    given = held_out.corrected[np.arange(len(held_out.rows)), held_out.labels]
    unlikely = np.flatnonzero(given < _SURPRISING_PROBABILITY * held_out.corrected.max(axis=1))
    unlikely = unlikely[np.argsort(given[unlikely])]
    expected = run.corrector.classes_[held_out.corrected[unlikely].argmax(axis=1)]
    reasons = [f"the model gives this label a probability of {p:.2g}" for p in given[unlikely]]
    return held_out.rows[unlikely], expected, reasons
