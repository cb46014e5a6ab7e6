"""The version space: every head that is Lipschitz and keeps a margin on each anchor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from trueup.arrays import Floats, Ints, row_chunks
from trueup.errors import InputError
from trueup.inputs.containers import loaded_together
from trueup.selective.geometry import Metric, as_points, check_points, placed, squared_distances

_MAX_NUMBERED_CLASSES = 1000


@dataclass(frozen=True)
class VersionSpace:
    """Checked assumptions, in float64.

    Attributes
    ----------
    anchors : (anchors, features)
        Of unit length in cosine geometry.
    codes : (anchors,)
        Each anchor's position in `classes`.
    margins : (anchors,)
        Minus infinity for an anchor that constrains nothing.
    lipschitz : () or (classes,)
    """

    anchors: Floats
    codes: Ints
    classes: np.ndarray
    margins: Floats
    lipschitz: Floats
    metric: Metric

    @property
    def slopes(self) -> Floats:
        """The Lipschitz constant of each anchor's own class."""
        return np.broadcast_to(self.lipschitz, self.classes.shape)[self.codes]

    @cached_property
    def conflicts(self) -> Ints:
        """(pairs, 2) anchors that no head can satisfy together; each names its worst rival."""
        slopes = self.slopes
        rivals, distances = _worst_rivals(self.anchors, self.codes, self.margins, slopes)
        with np.errstate(invalid="ignore"):  # a constant head has no slope and no rivals
            room = np.minimum(slopes, slopes[rivals]) * distances * (1 + rounding(self.anchors))
        needed = self.margins + self.margins[rivals]
        identical = distances <= (rounding(self.anchors) if self.metric == "cosine" else 0)
        clash = np.flatnonzero((needed > room) | (identical & (needed >= 0)))
        return np.unique(np.sort(np.column_stack([clash, rivals[clash]]), axis=1), axis=0)

    @property
    def is_consistent(self) -> bool:
        """Whether the conflicts leave room for a head."""
        # Default margins are zero for identical anchors, which a tie between labels satisfies.
        return not (self.margins[self.conflicts] > 0).any()


def rounding(points: Floats) -> float:
    """A bound on the relative float64 error of a sum of products over the features."""
    return (points.shape[1] + 8) * float(np.finfo(np.float64).eps)


def version_space(
    anchors: Any, labels: Any, margins: Any, lipschitz: Any, head: Any, metric: Metric, classes: Any
) -> VersionSpace:
    """Check the arguments of `trueup.certify`, and fill in margins and constants."""
    anchors, labels = loaded_together({"anchors": anchors, "labels": labels}).values()
    points = as_points(anchors, "anchors")
    if len(points) == 0:
        raise InputError("There are no anchors. Pass at least one labelled row.")
    check_points(points, "anchors", metric)
    points = placed(points, metric)
    if head is not None:
        if margins is not None or lipschitz is not None:
            raise InputError("head= sets the margins and constants, so pass it without them.")
        weights, offsets = _head_parameters(head, points.shape[1])
        names = getattr(head, "classes_", len(weights)) if classes is None else classes
        codes, names = _class_codes(labels, names, len(points))
        if len(names) != len(weights):
            raise InputError(f"head scores {len(weights)} classes, but there are {len(names)}.")
        heights, slopes = head_margins(points, codes, weights, offsets)
    else:
        slopes = _positive(1.0 if lipschitz is None else lipschitz, "lipschitz")
        codes, names = _class_codes(labels, classes, len(points), at_least=slopes.size)
        if slopes.shape not in ((), names.shape):
            raise InputError(
                f"lipschitz has the shape {slopes.shape}, but there are {len(names)} classes. "
                "Pass one constant or one per class, and name the classes with classes=."
            )
        heights = (
            default_margins(points, codes) if margins is None else _positive(margins, "margins")
        )
        if heights.shape not in ((), codes.shape):
            raise InputError(
                f"margins has the shape {heights.shape}, but there are {len(codes)} anchors."
            )
    heights = np.broadcast_to(heights, codes.shape)
    if metric == "cosine":
        # Scaling rows to unit length moves each of them by a rounding error.
        blurred = np.maximum(heights - 2 * rounding(points) * slopes.max(), 0)
        heights = np.minimum(heights, blurred)
    return VersionSpace(points, codes, names, heights, slopes, metric)


def default_margins(anchors: Floats, codes: Ints) -> Floats:
    """Half the distance to the nearest anchor of another class, rounded down."""
    if np.ptp(codes) == 0:
        raise InputError(
            "All anchors have one class, so no distance sets their margins. "
            "Add an anchor of another class, or pass margins=."
        )
    _, distances = _worst_rivals(anchors, codes, np.zeros(len(codes)), np.ones(len(codes)))
    return distances / 2 * (1 - 2 * rounding(anchors))


def head_margins(
    anchors: Floats, codes: Ints, weights: Floats, offsets: Floats
) -> tuple[Floats, Floats]:
    """A linear head's margin on each anchor, rounded down, and its constants, rounded up."""
    scores = anchors @ weights.T + offsets
    error = rounding(anchors) * (np.abs(anchors) @ np.abs(weights).T + np.abs(offsets)).max(axis=1)
    is_own = codes[:, None] == np.arange(len(weights))
    margins = scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1) - 2 * error
    lipschitz = cdist(weights, weights).max(axis=1) * (1 + rounding(anchors))
    return np.where(margins > 0, margins, -np.inf), lipschitz


def _worst_rivals(
    anchors: Floats, codes: Ints, margins: Floats, slopes: Floats
) -> tuple[Ints, Floats]:
    """For each anchor i, the j of another class with the largest m_j - min(L_i, L_j) |z_i - z_j|.

    Returns j and the distance, which is infinite if there is no such anchor. A matrix product
    narrows the field, and plain differences decide.
    """
    centred = anchors - anchors.mean(axis=0)
    squares = (centred**2).sum(axis=1)
    rivals, distances = np.arange(len(anchors)), np.full(len(anchors), np.inf)
    for rows in row_chunks(len(anchors), max(1, 2**20 // len(anchors))):
        own = slopes[rows, None]
        slope = np.minimum(own, slopes)
        apart = squared_distances(centred[rows], centred)
        overlap = margins - slope * np.sqrt(apart)
        overlap[codes[rows, None] == codes] = -np.inf
        doubt = slopes[rows] * np.sqrt(2 * rounding(anchors) * (squares[rows] + squares.max()))
        close = np.isfinite(overlap) & (overlap >= (overlap.max(axis=1) - 2 * doubt)[:, None])
        for row in np.flatnonzero(close.any(axis=1)):
            anchor, field = rows.start + row, np.flatnonzero(close[row])
            exact = cdist(anchors[anchor, None], anchors[field])[0]
            worst = np.argmax(margins[field] - slope[row, field] * exact)
            rivals[anchor], distances[anchor] = field[worst], exact[worst]
    return rivals, distances


def _positive(values: Any, name: str) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers ({error}).") from error
    wrong = ~((numbers > 0) & (numbers < np.inf))
    if wrong.any():
        raise InputError(f"{name} must be positive and finite, but holds {numbers[wrong][0]}.")
    return numbers


def _class_codes(
    labels: Any, classes: Any, anchors: int, at_least: int = 2
) -> tuple[Ints, np.ndarray]:
    """Each label's position among the classes, and the classes."""
    if np.shape(labels) != (anchors,):
        raise InputError(
            f"labels has the shape {np.shape(labels)}, but there are {anchors} anchors."
        )
    values = pd.Index(labels if isinstance(labels, list) else np.asarray(labels))
    if values.hasnans:
        raise InputError(
            f"Anchor {values.isna().argmax()} has no label. Pass labelled rows only as anchors."
        )
    if classes is None:
        numbered = values.dtype.kind in "iuf" and values.isin(range(_MAX_NUMBERED_CLASSES)).all()
        if numbered:
            classes = max(int(values.max()) + 1, at_least, 2)
        else:
            classes = values.factorize(sort=True)[1]
    names = pd.RangeIndex(classes) if np.ndim(classes) == 0 else pd.Index(np.asarray(classes))
    if len(names) < 2 or names.has_duplicates:
        raise InputError("There must be two or more distinct classes. Name them with classes=.")
    codes = names.get_indexer(values)
    if codes.min() < 0:
        raise InputError(f"The label {values[codes < 0].tolist()[0]!r} is not one of the classes.")
    return codes, names.to_numpy()


def _head_parameters(head: Any, features: int) -> tuple[Floats, Floats]:
    """Weights (classes, features) and offsets (classes,) of an estimator or of a pair."""
    try:
        weights, offsets = (head.coef_, head.intercept_) if hasattr(head, "coef_") else head
        weights = np.atleast_2d(np.asarray(weights, dtype=np.float64))
        offsets = np.broadcast_to(np.asarray(offsets, dtype=np.float64), weights.shape[:1])
    except (TypeError, ValueError) as error:
        raise InputError(
            "head must be a fitted linear classifier, or a pair of weights (classes, features) "
            "and offsets (classes,)."
        ) from error
    if weights.shape[1:] != (features,) or not np.isfinite(weights.sum() + offsets.sum()):
        raise InputError(f"head must have finite weights for each of the {features} features.")
    if len(weights) == 1:  # a two-class head scores the second class against the first
        return np.vstack([0 * weights, weights]), np.append(0.0, offsets)
    return weights, offsets
