"""Which labels the anchors force: those on which every head in the version space agrees."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy.spatial.distance import cdist

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.errors import InputError
from trueup.results import Result
from trueup.selective.bounds import as_pool, refine
from trueup.selective.geometry import check_points, placed, squared_distances
from trueup.selective.kernels import forced_labels
from trueup.selective.stages import RowBounds, padded, padded_size
from trueup.selective.version_space import VersionSpace, rounding

# Forcing anchors are sought class by class, in so many rows that they stay in memory meanwhile.
_SEARCH_ROWS = 2**16


@dataclass(frozen=True, repr=False)
class Certificate(Result):
    """What the anchors force: where all consistent heads agree, which need not make them right.

    Attributes
    ----------
    forced : (rows,) bool
    labels : (rows,)
        The forced label. Elsewhere -1 if the classes are 0..K-1, and otherwise None.
    feasible : (rows, classes) bool
        The labels that the upper bounds do not rule out.
    anchor : (rows,) int
        The anchor with the highest lower bound for the forced label; -1 where none is forced.
    classes : (classes,)
    margins : (anchors,)
        As used; minus infinity for an anchor that ``head`` misclassifies, which is set aside.
    lipschitz : () or (classes,)
    conflicts : (pairs, 2) int
        Anchors of different classes that are too close for their margins, or identical.
    is_consistent
        False if the conflicts leave no head at all. Then nothing is forced or feasible.
    """

    forced: Bools
    labels: np.ndarray
    feasible: Bools
    anchor: Ints
    classes: np.ndarray
    margins: Floats
    lipschitz: Floats
    conflicts: Ints
    is_consistent: bool

    def headline(self) -> str:
        pairs = ", ".join(f"{first} and {second}" for first, second in self.conflicts[:3])
        if len(self.conflicts) > 3:
            pairs += f" and {len(self.conflicts) - 3:,} more pairs"
        if not self.is_consistent:
            return (
                f"nothing is forced, because no head fits the anchors: {pairs} conflict. "
                "Check their labels, lower their margins or raise the Lipschitz constant"
            )
        text = f"{self.forced.sum():,} of {len(self.forced):,} rows are forced"
        if pairs:
            text += f"; anchors {pairs} are identical but conflict in label, so they force nothing"
        if set_aside := np.isinf(self.margins).sum():
            text += f"; {set_aside:,} of the anchors are misclassified by the head and set aside"
        return text

    def to_frame(self) -> pd.DataFrame:
        """One row per row of the pool."""
        frame = pd.DataFrame({"label": self.labels, "anchor": self.anchor}).convert_dtypes()
        frame.loc[~self.forced] = None
        return frame.assign(forced=self.forced, feasible_labels=self.feasible.sum(axis=1))


def check_rule(slack: float, min_margin: float) -> None:
    if not (0 <= slack < np.inf and 0 <= min_margin < np.inf):
        raise InputError(
            f"slack and min_margin must be zero or more, not {slack!r} and {min_margin!r}."
        )


def certify_rows(
    points: Any, space: VersionSpace, slack: float, min_margin: float, chunk_size: int | None
) -> Certificate:
    """`certify` for any part of a pool. The space remembers its conflicts between calls."""
    points = as_pool(points, space)
    codes = np.full(len(points), -1)
    feasible = np.zeros((len(points), len(space.classes)), dtype=bool)
    steepest, highest = space.lipschitz.max(), max(space.margins.max(), 0.0)

    def settle(rows: Ints, found: RowBounds) -> Bools:
        size = padded_size(len(rows))
        inputs = (padded(part, size) for part in (found.lower, found.upper, found.error))
        verdicts = _verdicts(*inputs, steepest, highest, float(slack), float(min_margin))
        codes[rows], feasible[rows], sure = (np.asarray(part)[: len(rows)] for part in verdicts)
        return sure

    if space.is_consistent:
        refine(points, space, settle, np.float32, chunk_size)
    else:
        check_points(points, "pool", space.metric)
    forced, anchor = codes >= 0, np.empty_like(codes)
    for rows in row_chunks(len(points), _SEARCH_ROWS):
        anchor[rows] = _forcing_anchors(points[rows], codes[rows], space)
    numbered = space.classes.dtype.kind in "iu" and np.array_equal(
        space.classes, range(len(space.classes))
    )
    return Certificate(
        forced=forced,
        labels=codes if numbered else np.append(space.classes.astype(object), [None])[codes],
        feasible=feasible,
        anchor=anchor,
        classes=space.classes,
        margins=space.margins,
        lipschitz=space.lipschitz,
        conflicts=space.conflicts,
        is_consistent=space.is_consistent,
    )


@jax.jit
def _verdicts(
    lower: Array, upper: Array, error: Array, steepest: Array, highest: Array, *rule: Array
) -> tuple[Array, Array, Array]:
    """Forced codes, feasible sets, and whether both hold however the rounding errors fell."""
    rounding = 32 * float(jnp.finfo(lower.dtype).eps)

    def doubt(bound: Array) -> Array:
        size = jnp.where(jnp.isfinite(bound), jnp.abs(bound), 0)
        return 2 * steepest * error[:, None] + rounding * (size + highest)

    lower, upper = lower.astype(jnp.float64), upper.astype(jnp.float64)
    loose = forced_labels(lower - doubt(lower), upper + doubt(upper), *rule)
    tight = forced_labels(lower + doubt(lower), upper - doubt(upper), *rule)
    sure = (loose[0] == tight[0]) & (loose[1] == tight[1]).all(axis=1)
    return *forced_labels(lower, upper, *rule), sure


def _forcing_anchors(pool: Floats, codes: Ints, space: VersionSpace) -> Ints:
    """For each forced row, the anchor of its class with the largest m_i - L |u - z_i|."""
    found = np.full(len(pool), -1)
    for code in np.intersect1d(codes, space.codes):
        rows, own = np.flatnonzero(codes == code), np.flatnonzero(space.codes == code)
        anchors, margins, slope = space.anchors[own], space.margins[own], space.slopes[own[0]]
        centre = anchors.mean(axis=0)
        centred = anchors - centre
        spread = (centred**2).sum(axis=1).max()
        for part in row_chunks(len(rows), max(1, 2**18 // max(anchors.shape))):
            points = placed(pool[rows[part]], space.metric)
            distances = np.sqrt(squared_distances(points - centre, centred))
            reach = margins - slope * distances
            doubt = slope * np.sqrt(8 * rounding(anchors) * (spread + distances[:, 0] ** 2))
            tied = (reach >= (reach.max(axis=1) - 2 * doubt)[:, None]).sum(axis=1) > 1
            reach[tied] = margins - slope * cdist(points[tied], anchors)
            found[rows[part]] = own[reach.argmax(axis=1)]
    return found
