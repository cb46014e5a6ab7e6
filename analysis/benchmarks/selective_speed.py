"""The speed of margin bounds and of label selection, beside the peers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import euclidean_distances

import trueup
from analysis import harness
from analysis.baselines import selective as peers

FEATURES, CLASSES = 384, 10


def embedding(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit-length float32 rows around 300 topics, and each row's class."""
    centres = np.random.default_rng(0).standard_normal((300, FEATURES), dtype=np.float32)
    rng = np.random.default_rng(seed)
    topics = rng.integers(len(centres), size=rows)
    points = rng.standard_normal((rows, FEATURES), dtype=np.float32)
    for start in range(0, rows, 10_000):
        chunk = points[start : start + 10_000]
        chunk += centres[topics[start : start + 10_000]]
        chunk /= np.linalg.norm(chunk, axis=1, keepdims=True)
    return points, topics % CLASSES


def timed(work: str, methods: dict[str, Callable[[], Any]], repeats: int) -> pd.DataFrame:
    timings = {method: vars(harness.measure(call, repeats)) for method, call in methods.items()}
    return pd.DataFrame(timings).T.rename_axis("method").assign(work=work)


def time_bounds() -> tuple[pd.DataFrame, str]:
    pool, (anchors, labels) = embedding(200_000, 1)[0], embedding(2000, 2)
    margins = np.random.default_rng(0).uniform(0.3, 0.6, len(anchors))
    ours = partial(trueup.lipschitz_bounds, pool, anchors, labels, margins=margins, lipschitz=1.0)
    methods = {
        "trueup": ours,
        "chunked NumPy": partial(peers.numpy_bounds, pool, anchors, labels, margins),
        "faiss, nearest anchor only": partial(peers.faiss_nearest, pool, anchors),
        "NumPy, tuned in place": partial(
            peers.in_place_numpy_bounds, pool, anchors, labels, margins
        ),
        "bare SGEMM": partial(peers.bare_product, pool, anchors),
        "trueup.certify": partial(trueup.certify, pool, anchors, labels),
    }
    table = timed("bounds, 200,000 × 2,000 × 384", methods, repeats=3)
    speed = table.warm / table.warm["trueup"]
    gap = np.abs(np.subtract(ours(), methods["chunked NumPy"]())).max()
    return table, (
        f"Bounds are {speed.iloc[1:3].min():.2f} times as fast as the faster of chunked NumPy and "
        f"faiss, and {speed['NumPy, tuned in place']:.2f} times as fast as tuned NumPy. They "
        f"run at {speed['bare SGEMM']:.0%} of the speed of the bare product, and differ from "
        f"NumPy's unrounded ones by at most {gap:.1e}."
    )


def time_selection(points: np.ndarray, classes: int) -> tuple[pd.DataFrame, str]:
    methods = {
        "trueup": partial(trueup.select_labels, points, 200),
        "trueup, metric='euclidean'": partial(
            trueup.select_labels, points, 200, metric="euclidean"
        ),
        "apricot": partial(peers.facility_location, points, 200),
        "ProbCover": partial(peers.prob_cover, points, 200, classes),
    }
    table = timed(f"select 200 of {len(points):,} × {points.shape[1]}", methods, repeats=1)
    squares = euclidean_distances(points, squared=True)
    default, raw, theirs = (
        (squares.max() - squares[methods[name]()].min(axis=0)).sum()
        for name in ("trueup", "trueup, metric='euclidean'", "apricot")
    )
    speed = table.warm[["apricot", "ProbCover"]].min() / table.warm
    return table, (
        f"Selection is {speed.iloc[0]:.1f} times as fast as the faster peer, and its rows score "
        f"{default / theirs:.1%} of apricot's by apricot's own objective. In apricot's geometry "
        f"(`metric='euclidean'`) the figures are {speed.iloc[1]:.1f} times and {raw / theirs:.1%}."
    )


def time_large_selection() -> tuple[pd.DataFrame, str]:
    points = embedding(1_000_000, 3)[0]
    tables = [
        timed(
            f"select 1,000 of {rows:,} × 384",
            {"trueup": partial(trueup.select_labels, points[:rows], 1000)},
            repeats=1,
        )
        for rows in (100_000, 1_000_000)
    ]
    return pd.concat(tables), (
        f"The pool of a million rows itself takes {points.nbytes / 1e9:.1f} GB. Both large pools "
        "are covered through a random sample of the same size, so their times are alike."
    )


def main() -> None:
    args = harness.parser(__doc__).parse_args()
    if args.data:
        pool = harness.classification_pools(args.data)["ag_news"]
        points, classes, source = pool["embedding"].astype(np.float32), 4, "the ag_news embedding"
    else:
        points, classes, source = embedding(7600, 4)[0], CLASSES, "simulated"
    tables, findings = zip(
        time_bounds(), time_selection(points, classes), time_large_selection(), strict=True
    )
    results = pd.concat(tables).reset_index()[["work", "method", "first", "warm", "peak_mb"]]
    shown = results.set_axis(["work", "method", "first call, s", "warm, s", "peak, MB"], axis=1)
    text = f"""
# Speed of bounds and selection

{harness.hardware()}. The pool of 7,600 rows is {source}; the others are simulated.
Peak memory is NumPy's, beyond the input; JAX's buffers and faiss's are not counted.

{harness.markdown_table(shown, 2)}

{"\n\n".join(findings)}
"""
    harness.write_report(args.out, "selective_speed", text, results)


if __name__ == "__main__":
    main()
