"""Each metric as the mean of a loss (or a ratio of two), with controls that predict that loss."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from trueup.arrays import Bools, Floats, Ints

CLASSIFICATION_METRICS = (
    "accuracy", "error_rate", "log_loss", "brier", "class_share", "precision", "recall",
)  # fmt: skip
PER_CLASS_METRICS = ("class_share", "precision", "recall")
REGRESSION_METRICS = ("mean", "bias", "mse")
# These are about the labels, so they need no f0 and describe rows that lack it too.
LABEL_METRICS = ("class_share", "mean")

SMALLEST_PROBABILITY = float(np.finfo(float).eps)
_CORRECTED = "the corrected model's expected loss"


@dataclass(frozen=True)
class Loss:
    """A loss on every row.

    Attributes
    ----------
    observed : (rows,)
        NaN without a label.
    possible : (rows, J)
        Its value under each outcome that the label could have.
    controls : (rows, p)
        The first is the corrected model's forecast of the loss.
    """

    observed: Floats
    possible: Floats
    controls: Floats

    def __getitem__(self, rows: Bools | Ints) -> Loss:
        return Loss(self.observed[rows], self.possible[rows], self.controls[rows])

    def less(self, other: Loss, times: float = 1.0) -> Loss:
        return Loss(
            self.observed - times * other.observed,
            self.possible - times * other.possible,
            self.controls - times * other.controls,
        )


@dataclass(frozen=True)
class Quantity:
    """The mean of ``loss`` over ``rows``, divided by that of ``denominator`` if there is one.

    ``chances`` (rows, J) are the corrected model's probabilities of the outcomes.
    """

    metric: str
    loss: Loss
    controls: tuple[str, ...]
    chances: Floats
    limits: tuple[float, float]
    rows: Bools
    denominator: Loss | None = None
    for_class: Hashable = None

    def __getitem__(self, rows: Bools) -> Quantity:
        return replace(
            self,
            loss=self.loss[rows],
            denominator=self.denominator and self.denominator[rows],
            chances=self.chances[rows],
            rows=self.rows[rows],
        )


@dataclass(frozen=True)
class Classification:
    """Labels (-1 in the pool) and, as (rows, classes) probabilities, the black boxes and the
    corrected model. Rows that lack a black box are filled in, and false in ``has_f0``."""

    labels: Ints
    black_boxes: tuple[Floats, ...]
    corrected: Floats
    has_f0: Bools

    def quantity(self, metric: str, position: int | None = None, name: Hashable = None) -> Quantity:
        """``metric`` of f0, less that of the second black box if there is one."""
        labels, forecasts = self.labels, [self.corrected, *self.black_boxes]
        rows = self.has_f0 | (metric in LABEL_METRICS)
        compared = self.black_boxes[:1] if metric in LABEL_METRICS else self.black_boxes
        if position is None:
            matrices = [_loss_matrix(metric, f0) for f0 in compared]
            limits = (0.0, max(1.0, *(float(matrix.max()) for matrix in matrices)))
        else:
            # One class against the rest, so that the work does not grow with the classes.
            labels = np.where(labels < 0, -1, labels == position)
            forecasts = [np.column_stack([1 - p[:, position], p[:, position]]) for p in forecasts]
            says_so = [(f0.argmax(axis=1) == position) & rows for f0 in compared]
            weights = [_class_weights(metric, said, rows, len(compared)) for said in says_so]
            matrices, limits = [np.outer(weight, [0.0, 1.0]) for weight in weights], (0.0, 1.0)
            if metric == "precision":
                rows = rows & all(said.any() for said in says_so)
                rows = says_so[0] if len(compared) == 1 else rows

        def loss_of(matrix: Floats) -> Loss:
            observed = np.where(labels < 0, np.nan, matrix[np.arange(len(labels)), labels])
            expected = [np.einsum("ij,ij->i", matrix, forecast) for forecast in forecasts]
            return Loss(observed, matrix, np.column_stack(expected))

        loss = loss_of(matrices[0])
        if len(matrices) == 2:
            loss, limits = loss.less(loss_of(matrices[1])), (-limits[1], limits[1])
        members = loss_of(np.tile([0.0, 1.0], (len(labels), 1))) if metric == "recall" else None
        names = (_CORRECTED, "f0's expected loss", "the other black box's expected loss")
        return Quantity(
            metric, loss, names[: len(forecasts)], forecasts[0], limits, rows, members, name
        )


def _loss_matrix(metric: str, f0: Floats) -> Floats:
    if metric == "log_loss":
        return -np.log(np.maximum(f0, SMALLEST_PROBABILITY))
    if metric == "brier":
        # With two classes the usual score counts one of the two equal terms.
        return ((f0**2).sum(axis=1, keepdims=True) - 2 * f0 + 1) / (2 if f0.shape[1] == 2 else 1)
    right = f0.argmax(axis=1)[:, None] == np.arange(f0.shape[1])
    return 1.0 * (right if metric == "accuracy" else ~right)


def _class_weights(metric: str, said: Bools, rows: Bools, compared: int) -> Floats:
    """What a row adds to the metric if it is of the class."""
    if metric == "class_share":
        return np.ones(len(said))
    if metric == "precision" and compared == 2:
        # Two precisions are means over different rows, whose shares the pool gives.
        return said * rows.sum() / max(int(said.sum()), 1)
    return 1.0 * said


@dataclass(frozen=True)
class Regression:
    """Labels (NaN in the pool), the black boxes, and the corrected model's mean and variance.

    Rows that lack a black box are filled in, and false in ``has_f0``.
    """

    labels: Floats
    black_boxes: tuple[Floats, ...]
    corrected: Floats
    variance: Floats
    has_f0: Bools

    def quantity(self, metric: str) -> Quantity:
        """``metric`` of f0, less that of the second black box if there is one."""
        f0 = self.black_boxes[0]
        residuals = self.labels - f0
        # A number has no worst case, so the most extreme errors seen stand in for one.
        outcomes = f0[:, None] + [np.nanmin(residuals), 0.0, np.nanmax(residuals)]
        if metric == "mse":
            losses = [self._squared_error(black_box, outcomes) for black_box in self.black_boxes]
            names: tuple[str, ...] = (_CORRECTED, "the corrected model's variance")
        else:
            y = Loss(self.labels, outcomes, np.column_stack([self.corrected, f0]))
            losses = [_from(black_box, y) for black_box in self.black_boxes]
            losses, names = [y] if metric == "mean" else losses, (_CORRECTED, "f0")
        loss = losses[0] if len(losses) == 1 else losses[0].less(losses[1])
        limits = (0.0 if metric == "mse" and len(losses) == 1 else -math.inf, math.inf)
        rows = self.has_f0 | (metric in LABEL_METRICS)
        return Quantity(metric, loss, names, np.zeros(outcomes.shape), limits, rows)

    def _squared_error(self, f0: Floats, outcomes: Floats) -> Loss:
        controls = np.column_stack([(self.corrected - f0) ** 2 + self.variance, self.variance])
        return Loss((self.labels - f0) ** 2, (outcomes - f0[:, None]) ** 2, controls)


def _from(f0: Floats, y: Loss) -> Loss:
    """f0 less the label. The second control stays f0, which may predict its own error."""
    controls = np.column_stack([f0 - y.controls[:, 0], f0])
    return replace(
        y, observed=f0 - y.observed, possible=f0[:, None] - y.possible, controls=controls
    )
