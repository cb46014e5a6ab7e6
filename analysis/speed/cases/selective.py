"""Margin bounds beside NumPy and faiss, and label selection beside apricot and ProbCover."""

from functools import partial
from typing import Any

import numpy as np

import trueup
from analysis.speed.case import Case, Work, call, peer, peer_both_ways, tenfold
from analysis.speed.inputs import NEWS, Inputs, simulated_embedding

ANCHORS, POOL, BUDGET = 2000, 200_000, 200


def pool_and_anchors(rows: int) -> tuple[np.ndarray, ...]:
    """The pool, and the anchors with their labels and margins."""
    margins = np.random.default_rng(0).uniform(0.3, 0.6, ANCHORS)
    return simulated_embedding(rows, 1)[0], *simulated_embedding(ANCHORS, 2), margins


def bounds(inputs: Inputs, rows: int) -> Work:
    return call("lipschitz_bounds", *pool_and_anchors(rows), lipschitz=1.0)


def gap_from_numpy(inputs: Inputs, rows: int, found: Any) -> float:
    from analysis.baselines.selective import numpy_bounds

    pool, *anchors = pool_and_anchors(rows)
    return np.abs(np.subtract(found, numpy_bounds(pool, *anchors))).max()


def peer_bounds(name: str, arguments: int, inputs: Inputs, rows: int) -> Work:
    from analysis.baselines import selective

    return partial(getattr(selective, name), *pool_and_anchors(rows)[:arguments])


def selection(inputs: Inputs, rows: int, **settings: Any) -> Work:
    return call("select_labels", inputs.pool(rows)[0], BUDGET, **settings)


def peer_selection(name: str, inputs: Inputs, rows: int, **settings: Any) -> Work:
    from analysis.baselines import selective

    return partial(getattr(selective, name), inputs.pool(rows)[0], BUDGET, **settings)


def facility_objective(inputs: Inputs, rows: int, picks: np.ndarray) -> float:
    """What apricot maximises. Like apricot, it needs the pool-by-pool matrix."""
    from sklearn.metrics.pairwise import euclidean_distances

    if rows > NEWS:
        return np.nan
    squares = euclidean_distances(inputs.pool(rows)[0], squared=True)
    return (squares.max() - squares[picks].min(axis=0)).sum()


def large_selection(inputs: Inputs, rows: int) -> Work:
    return call("select_labels", simulated_embedding(rows, 3)[0], 1000)


def within_tolerance(method: str, inputs: Inputs, rows: int) -> Work:
    X, y = inputs.numbers(rows)
    model = trueup.SelectiveRegressor(2.0, regressor=trueup.ResidualRegressor(f0="f0"))
    return partial(model.fit, X, y) if method == "fit" else partial(model.fit(X, y).decide, X)


BOUNDED, SELECTED = ((POOL,), "rows"), ((NEWS,), "rows", facility_objective)
CASES = [
    *(
        Case(
            f"SelectiveRegressor.{method}", partial(within_tolerance, method), tenfold(7000), "rows"
        )
        for method in ("fit", "decide")
    ),
    Case("lipschitz_bounds", bounds, tenfold(POOL // 10), "rows", gap_from_numpy, compiles=True),
    *peer("chunked NumPy", partial(peer_bounds, "numpy_bounds", 4), *BOUNDED),
    *peer("faiss, nearest anchor only", partial(peer_bounds, "faiss_nearest", 2), *BOUNDED),
    *peer("NumPy, tuned in place", partial(peer_bounds, "in_place_numpy_bounds", 4), *BOUNDED),
    *peer("bare SGEMM", partial(peer_bounds, "bare_product", 2), *BOUNDED),
    Case(
        "certify",
        lambda inputs, rows: call("certify", *pool_and_anchors(rows)[:3]),
        tenfold(POOL // 10),
        "rows",
        compiles=True,
    ),
    Case("select_labels, 200", selection, tenfold(NEWS), "rows", facility_objective),
    Case(
        "select_labels, 200, metric='euclidean'", partial(selection, metric="euclidean"), *SELECTED
    ),
    *peer("apricot", partial(peer_selection, "facility_location"), *SELECTED, compiles=True),
    *peer_both_ways(
        "ProbCover", partial(peer_selection, "prob_cover", classes=4), *SELECTED, compiles=True
    ),
    Case("select_labels, 1,000", large_selection, (100_000, 1_000_000), "rows", quick_size=2000),
]
