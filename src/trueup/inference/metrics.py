"""The metrics that `evaluate` knows by name, each as an estimand of a sample."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inference.agreement import (
    AreaUnderCurve,
    Correlation,
    Kappa,
    MacroF1,
    Spearman,
    WeightedKappa,
)
from trueup.inference.cases import Cases
from trueup.inference.control import filled
from trueup.inference.estimands import Difference, Estimand, Mean, Quantile, Share
from trueup.inputs.classes import MATRIX, VERDICT, ClassEncoder
from trueup.inputs.sample import Sample

SMALLEST_PROBABILITY = float(np.finfo(float).eps)
MAX_CONFUSED_CLASSES = 30

# A name, or a function from labels and f0 to each row's loss.
type Metric = str | Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Quantity:
    """An estimand over some ``rows``, with the fields that name each of its estimates.

    With ``position``, its cases are that class against the rest.
    """

    estimand: Estimand
    rows: Bools
    names: Sequence[dict[str, Any]]
    position: int | None = None
    is_about_labels: bool = False


@dataclass(frozen=True)
class BlackBox:
    """One black box's output on every row; filled in where it is not ``present``."""

    output: Floats
    present: Bools
    encoder: ClassEncoder | None
    name: Hashable = field(default=None)

    @classmethod
    def all_of(cls, sample: Sample) -> list[BlackBox]:
        named = [("f0", sample.class_encoder), *(sample.rivals or {}).items()]
        return [
            cls(filled(box), ~np.isnan(box if box.ndim == 1 else box[:, 0]), encoder, name)
            for box, (name, encoder) in zip(sample.black_boxes, named, strict=True)
        ]

    @cached_property
    def verdicts(self) -> Ints:
        return self.output.argmax(axis=1)

    def at(self, cases: Cases) -> Floats:
        found = self.output[cases.rows]
        return found[:, None] if found.ndim == 1 else found

    def says(self, position: int, cases: Cases) -> Floats:
        return 1.0 * (self.verdicts[cases.rows, None] == position)

    def is_right(self, cases: Cases) -> Floats:
        return 1.0 * (self.verdicts[cases.rows, None] == cases.outcomes)


def brier_scores(f0: Floats) -> Floats:
    """(rows, classes) the score under each label."""
    # With two classes the usual score counts one of the two equal terms.
    return ((f0**2).sum(axis=1, keepdims=True) - 2 * f0 + 1) / (2 if f0.shape[1] == 2 else 1)


def _outcomes(cases: Cases) -> Floats:
    return cases.outcomes


def _hits(f0: BlackBox, position: int) -> Callable[[Cases], Floats]:
    return lambda cases: f0.says(position, cases) * cases.outcomes


_OF_NUMBERS: dict[str, Callable[[BlackBox], Estimand]] = {
    "bias": lambda f0: Mean(lambda cases: f0.at(cases) - cases.outcomes),
    "mse": lambda f0: Mean(lambda cases: (f0.at(cases) - cases.outcomes) ** 2, least=0.0),
    "mae": lambda f0: Mean(lambda cases: np.abs(f0.at(cases) - cases.outcomes), least=0.0),
    "correlation": lambda f0: Correlation(f0.output),
    "spearman": lambda f0: Spearman(f0.output),
    "kappa": lambda f0: WeightedKappa(f0.output),
}
_OF_CLASSES: dict[str, Callable[[BlackBox], Estimand]] = {
    "accuracy": lambda f0: Mean(f0.is_right),
    "error_rate": lambda f0: Mean(lambda cases: 1 - f0.is_right(cases)),
    "log_loss": lambda f0: Mean(lambda c: -np.log(np.maximum(f0.at(c), SMALLEST_PROBABILITY))),
    "brier": lambda f0: Mean(lambda cases: brier_scores(f0.at(cases))),
    "macro_f1": lambda f0: MacroF1(f0.verdicts),
    "kappa": lambda f0: Kappa(f0.verdicts),
}
_OF_EACH_CLASS: dict[str, Callable[[BlackBox, int], Estimand]] = {
    "precision": lambda f0, k: Share(_hits(f0, k), lambda cases: f0.says(k, cases)),
    "recall": lambda f0, k: Share(_hits(f0, k), _outcomes),
    "f1": lambda f0, k: Share(_hits(f0, k), lambda c: (f0.says(k, c) + c.outcomes) / 2),
    "auc": lambda f0, k: AreaUnderCurve(f0.output[:, k]),
}
PAIRWISE_METRICS = ("win_rate", "strength")
# These are about the labels, so they need no f0 and describe rows that lack it too.
LABEL_METRICS = ("class_share", "mean", "quantile", *PAIRWISE_METRICS)
PER_CLASS_METRICS = ("class_share", *_OF_EACH_CLASS, "confusion")
CLASSIFICATION_METRICS = (*_OF_CLASSES, *PER_CLASS_METRICS)
REGRESSION_METRICS = ("mean", "quantile", *_OF_NUMBERS)


def quantities(
    sample: Sample, metric: Metric, for_class: Hashable, levels: Sequence[float]
) -> Iterator[Quantity]:
    """What ``metric`` asks for: of the labels, of f0, or of f0 less each other black box."""
    everyone = np.ones(len(sample), dtype=bool)
    if metric == "mean":
        mean = _mean_label(sample)
        yield Quantity(mean, everyone, [{"metric": metric}], is_about_labels=True)
    elif metric == "quantile":
        for q in levels:
            yield Quantity(Quantile(q), everyone, [{"metric": metric, "q": q}], None, True)
    elif metric == "class_share":
        for position, name in _classes(sample, for_class).items():
            names = {"metric": metric, "for_class": name}
            yield Quantity(Mean(_outcomes), everyone, [names], position, is_about_labels=True)
    else:
        f0, *rivals = BlackBox.all_of(sample)
        own = list(of_black_box(sample, metric, f0, for_class))
        yield from [] if rivals else own
        for rival in rivals:
            others = of_black_box(sample, metric, rival, for_class)
            for first, second in zip(own, others, strict=True):
                yield replace(
                    first,
                    estimand=Difference(first.estimand, second.estimand),
                    rows=f0.present & rival.present,
                    names=[first.names[0] | {"is_difference": True, "versus": rival.name}],
                )


def of_black_box(
    sample: Sample, metric: Metric, f0: BlackBox, for_class: Hashable = None
) -> Iterator[Quantity]:
    if callable(metric):
        name = getattr(metric, "__name__", "loss").replace("<lambda>", "loss")
        yield Quantity(Mean(_OwnLoss(metric, f0)), f0.present, [{"metric": name}])
        return
    if metric not in PER_CLASS_METRICS:
        estimand = (_OF_NUMBERS if f0.encoder is None else _OF_CLASSES)[metric](f0)
        names: dict[str, Any] = {"metric": metric}
        if isinstance(estimand, WeightedKappa):
            names["notes"] = (
                "The labels are read as ratings, so kappa weighs a disagreement by its square. "
                "For classes without an order, pass classes=.",
            )
        yield Quantity(estimand, f0.present, [names])
        return
    classes = _classes(sample, for_class)
    if metric == "auc" and for_class is None and len(classes) == 2:
        classes = {1: None}  # the two classes' areas are the same
    if metric == "confusion" and len(sample.classes) > MAX_CONFUSED_CLASSES:
        raise InputError(
            f"There are {len(sample.classes):,} classes, and the confusion matrix takes "
            f"{MAX_CONFUSED_CLASSES}. Ask for precision and recall, or merge classes."
        )
    for position, name in classes.items():
        names = {"metric": metric, "for_class": name}
        if metric == "confusion":
            for said, verdict in _classes(sample, None).items():
                cell = Mean(_hits(f0, said))
                yield Quantity(cell, f0.present, [names | {"verdict": verdict}], position)
        else:
            # The pool shows exactly which rows a precision is about.
            rows = f0.present & (f0.verdicts == position if metric == "precision" else True)
            yield Quantity(_OF_EACH_CLASS[metric](f0, position), rows, [names], position)


def _mean_label(sample: Sample) -> Estimand:
    if sample.class_encoder is None:
        return Mean(_outcomes)
    values = pd.to_numeric(pd.Series(sample.classes), errors="coerce").to_numpy(float)
    if np.isnan(values).any():
        raise InputError(
            f"The labels are classes such as {sample.classes[0]!r}, which have no mean. "
            "Ask for class_share."
        )
    return Mean(lambda cases: np.broadcast_to(values, cases.outcomes.shape))


def _classes(sample: Sample, for_class: Hashable) -> dict[int, Hashable]:
    names = sample.classes.tolist()
    if sample.class_encoder is None or for_class is None:
        return dict(enumerate(names))
    wanted = pd.Series([for_class], name="for_class")
    position = int(sample.class_encoder.codes(wanted, "Name one of them.")[0])
    if position < 0:
        raise InputError("for_class is empty. Name a class, or leave it out for all of them.")
    return {position: names[position]}


@dataclass(frozen=True)
class _OwnLoss:
    """A user's function of the labels and f0, called once for each outcome."""

    function: Callable[[Any, Any], Any]
    f0: BlackBox

    def __call__(self, cases: Cases) -> Floats:
        output, labels = self.f0.output[cases.rows], cases.outcomes
        if (encoder := self.f0.encoder) is not None:
            labels = encoder.classes[labels.astype(int)]
            if encoder.form != MATRIX:
                said = encoder.classes[self.f0.verdicts[cases.rows]]
                output = said if encoder.form == VERDICT else output[:, 1]
        with np.errstate(all="ignore"):
            columns = [np.asarray(self.function(y, output), dtype=float) for y in labels.T]
        if columns[0].shape != (len(cases),):
            raise InputError(
                f"The loss function must give one number for each of the {len(cases):,} rows, but "
                f"its result has the shape {columns[0].shape}. Leave the averaging to trueup."
            )
        losses = np.column_stack(columns)
        seen = cases.at_labels(losses)
        if (broken := (cases.observed >= 0) & ~np.isfinite(seen)).any():
            raise InputError(
                f"The loss function gives {seen[broken][0]} for the label in row "
                f"{cases.rows[broken][0]}, counting from 0. Every label needs a finite loss."
            )
        # An outcome that no label has only serves as a control, for which any number is valid.
        return np.where(np.isfinite(losses), losses, np.nanmean(seen))
