"""Choosing which rows to label: a greedy cover of the pool."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.black_box import BlackBoxOutput
from trueup.inputs.cells import row_flags
from trueup.inputs.classes import MATRIX, SCORE, ClassEncoder
from trueup.inputs.features import Features
from trueup.inputs.rows import as_frame
from trueup.pools.cluster import connected
from trueup.pools.pool import Pool
from trueup.pools.sources import is_streamed, open_pool, pool_beside
from trueup.selective.geometry import Metric, as_points, check_points, placed
from trueup.sheet import cover
from trueup.sheet.coordinates import DIMENSIONS, cover_points, encoded, pool_doubt
from trueup.threads import small_matrices

MAX_BUDGET = 50_000

# How many labels' fair shares of the pool one neighbourhood holds. Balls should tile the pool;
# kernels fade with distance, so they have to overlap.
_OVERLAP = {"kernel": 4.0, "ball": 1.0}
_MAX_PAIRS = 2**24
_MAX_ROWS = 50_000


@small_matrices()
def select_labels(
    X: Any,
    budget: int,
    *,
    f0: Any = None,
    labelled: Any = None,
    method: Literal["kernel", "ball"] = "kernel",
    radius: float | None = None,
    metric: Metric | None = None,
    random_state: Any = 0,
    scheduler: Any = None,
    verbose: bool = False,
) -> Ints:
    """The positions of ``budget`` distinct rows to label, best first.

    The labels are not a random sample: mark them with ``chosen=`` when fitting and evaluating.

    Parameters
    ----------
    X : (rows, features)
        An embedding, or a table of numbers, categories, dates and gaps. From Parquet data, a
        ``.npy`` file or a Dask collection, only the candidates are held in memory.
    f0 : (rows, classes), optional
        A classifier's probabilities. Rows count for more where it is unsure, or at odds with the
        rows around them. After a round of labels, pass the corrected model's.
    labelled : optional
        The rows that have a label already, as a mask or as positions. They cover their
        neighbours and are not chosen again.
    method
        A row is covered by ``1 - (distance / radius)²`` to its nearest label ("kernel"), or
        fully by any label within the radius ("ball").
    radius
        In the units of X. By default it follows from the budget.
    metric
        Measure distances between the rows as they are. Without it and without a ``radius``,
        columns are standardised and an embedding is reduced to its main directions.
    random_state
        Breaks ties, and draws the sample that stands in for a large pool.
    scheduler, verbose
        A Dask scheduler's address, or a client, to read the pool; and whether to show progress.
    """
    if method not in _OVERLAP:
        raise InputError(f"method must be 'kernel' or 'ball', not {method!r}.")
    if radius is not None and not 1e-100 < radius < 1e100:
        raise InputError(f"radius must be a positive distance, not {radius!r}.")
    metric = metric or ("euclidean" if radius else None)
    rng = np.random.default_rng(random_state)
    with connected(scheduler, verbose) as runner:
        # Encoded rows stand outside the pool, which then only numbers them.
        table = pd.DataFrame(index=range(len(X))) if isinstance(X, Features) else X
        pool = open_pool(table if is_streamed(table) else as_frame(table, f0), runner)
        known = _labelled_mask(labelled, pool)
        check_budget(budget, int((~known).sum()))
        if metric:
            list(pool.map(partial(_check_chunk, metric), "Checking"))
        share = _OVERLAP[method] / (budget + known.sum())
        rows: Ints = rng.permutation(np.flatnonzero(~known))[: most_candidates(budget)]
        rows = rows if radius else rows[: _sample_size(share, budget)]
        if f0 is not None:
            rows, probabilities = _with_f0(rows, pool_beside(pool, f0, "f0").take(rows), budget)
        used = np.append(rows, rng.permutation(np.flatnonzero(known))[:_MAX_ROWS])
        gathered = X[used] if isinstance(X, Features) else as_frame(pool.take(used))
    features = encoded(gathered)
    # A plain cover gains from finer directions. One weighted by doubt measured worse with them.
    directions = DIMENSIONS * (2 if f0 is None else 1)
    both = (
        placed(as_points(gathered, "X"), metric) if metric else cover_points(features, directions)
    )
    points, anchor_points = both[: len(rows)], both[len(rows) :]
    distances = cover.pair_distances(points)
    radius = radius or cover.automatic_radius(distances, share)
    # Copies and a given radius can make neighbourhoods fuller than the budget would.
    size = _sample_size((distances <= radius).sum() / max(len(distances), 1), budget)
    rows, points = rows[:size], points[:size]

    graph = cover.similarity_graph(points, radius)
    weights: Floats = np.ones(len(rows))
    if f0 is not None:
        weights = pool_doubt(features[: len(rows)], probabilities[: len(rows)])
        # Doubt in a crowded place is the kind that a nearby label can settle.
        weights *= np.sqrt(graph.sum(axis=1))
    picks: Ints = np.empty(0, dtype=np.int64)
    if method == "ball":
        covered = cover.existing_cover(points, anchor_points, radius) > 0
        picks = cover.greedy(graph.sign(), weights, covered.astype(float), budget)
        anchor_points = np.vstack([anchor_points, points[picks]])
    if len(picks) < budget:  # for balls: all is covered, and the kernel places the rest
        nearness = cover.existing_cover(points, anchor_points, radius)
        picks = np.append(picks, cover.greedy(graph, weights, nearness, budget))
    # Only copies of labelled rows are left over if the picks still fall short.
    return rows[pd.unique(np.append(picks, np.arange(budget)))[:budget]]


def most_candidates(budget: int) -> int:
    """A larger pool is represented by a random sample of this many rows."""
    return max(_MAX_ROWS, 2 * budget)


def check_budget(budget: Any, unlabelled: int) -> None:
    if isinstance(budget, bool) or not isinstance(budget, int | np.integer) or budget < 1:
        raise InputError(f"budget must be a whole number of labels, 1 or more, not {budget!r}.")
    if budget > unlabelled:
        raise InputError(
            f"The budget of {budget:,} is more than the pool's {unlabelled:,} unlabelled rows. "
            "Lower the budget."
        )
    if budget > MAX_BUDGET:
        raise InputError(
            f"The budget is {budget:,} and the limit is {MAX_BUDGET:,}. Label in several rounds."
        )


def _sample_size(share: float, budget: int) -> int:
    """The most rows whose graph fits in memory, if a neighbourhood holds ``share`` of them."""
    share = min(max(share, 1e-9), 1.0)
    if share * budget**2 > 4 * _MAX_PAIRS:
        raise InputError(
            f"{share:.0%} of all pairs of rows are copies or within the radius, which is too many "
            f"for a budget of {budget:,}. Drop the copies, or lower the radius or the budget."
        )
    return max(math.isqrt(int(_MAX_PAIRS / share)), 2 * budget)


def _check_chunk(metric: Metric, chunk: Any, start: int) -> None:
    check_points(as_points(chunk, "X"), "X", metric, start + np.arange(len(chunk)))


def _labelled_mask(labelled: Any, pool: Pool) -> Bools:
    if pool.index is None and labelled is not None:
        labelled = np.asarray(labelled)
    frame = pd.DataFrame(index=range(len(pool)) if pool.index is None else pool.index)
    values = np.asarray(labelled)
    if labelled is None or values.dtype == bool:
        return row_flags(labelled, frame, "labelled")
    if len(values) == len(frame) > 2 and np.isin(values, [0, 1]).all():
        return row_flags(labelled, frame, "labelled")
    mask = np.zeros(len(frame), dtype=bool)
    if values.size:
        if values.dtype.kind not in "iu" or values.min() < 0 or values.max() >= len(frame):
            raise InputError(
                "labelled must be true or false for each row, or hold row positions from 0 to "
                f"{len(frame) - 1}."
            )
        mask[values] = True
    return mask


def _with_f0(rows: Ints, f0: Any, budget: int) -> tuple[Ints, Floats]:
    """The rows that have f0, if they are enough, with their (rows, classes) probabilities."""
    probabilities = read_probabilities(pd.DataFrame(f0))
    # A label on a row without f0 teaches the correction nothing.
    has_f0 = ~np.isnan(probabilities[:, 0])
    if has_f0.sum() >= budget:
        rows, probabilities = rows[has_f0], probabilities[has_f0]
    return rows, np.nan_to_num(probabilities, nan=1 / probabilities.shape[1])


def read_probabilities(table: pd.DataFrame) -> Floats:
    table = table.set_axis(range(table.shape[1]), axis=1)
    encoder = ClassEncoder(
        np.arange(max(table.shape[1], 2)), MATRIX if table.shape[1] > 1 else SCORE
    )
    try:
        return encoder.probabilities(BlackBoxOutput(table), table)
    except InputError as error:
        raise InputError(
            "select_labels takes a classifier's probabilities as f0. Apply softmax to logits, "
            "and put any other prediction among the columns of X."
        ) from error
