"""What people use today to accept predictions, to pick labels and to find near anchors."""

import warnings

import numpy as np
from scipy.stats import binom


def confidence(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.max(axis=1)


def margin(probabilities: np.ndarray) -> np.ndarray:
    top = np.sort(probabilities, axis=1)
    return top[:, -1] - top[:, -2]


def empirical_cut(scores: np.ndarray, wrong: np.ndarray, max_error: float) -> float:
    """The lowest cut above which the labelled rows' own error is small enough. No guarantee."""
    order = np.argsort(-scores)
    fine = np.cumsum(wrong[order]) <= max_error * np.arange(1, len(order) + 1)
    return scores[order][fine][-1] if fine.any() else np.inf


def learn_then_test_cut(
    scores: np.ndarray, wrong: np.ndarray, pool: np.ndarray, max_error: float, level: float
) -> float:
    """Fixed-sequence binomial tests on the pool's top 10%, 12%, ... 100%."""
    passed = np.inf
    for cut in np.quantile(pool, np.linspace(0.9, 0, 46)):
        above = scores >= cut
        if binom.cdf(wrong[above].sum(), above.sum(), max_error) > level:
            break
        passed = cut
    return passed


def mapie_cut(scores: np.ndarray, wrong: np.ndarray, max_error: float, level: float) -> float:
    """MAPIE's control of precision, where a positive is "f0 is right", in its strongest mode."""
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(
        lambda rows: np.column_stack([1 - rows, rows]),
        "precision",
        1 - max_error,
        1 - level,
        fwer_method="fixed_sequence",
    )
    with warnings.catch_warnings(action="ignore"):  # it warns when no threshold is valid
        controller.calibrate(scores, (~wrong).astype(int))
    return np.inf if controller.best_predict_param is None else controller.best_predict_param


def k_centre(points: np.ndarray, budget: int) -> np.ndarray:
    """Farthest-first traversal from the first row."""
    squares = (points**2).sum(axis=1)
    picks, nearest = [0], np.full(len(points), np.inf)
    while len(picks) < budget:
        last = picks[-1]
        nearest = np.minimum(nearest, squares + squares[last] - 2 * points @ points[last])
        picks.append(int(nearest.argmax()))
    return np.array(picks)


def prob_cover(points: np.ndarray, budget: int, classes: int, seed: int = 0) -> np.ndarray:
    from skactiveml.pool import ProbCover

    strategy = ProbCover(n_classes=classes, random_state=seed)
    return strategy.query(points, np.full(len(points), np.nan), batch_size=budget)


def typi_clust(points: np.ndarray, budget: int, seed: int = 0) -> np.ndarray:
    from skactiveml.pool import TypiClust

    strategy = TypiClust(random_state=seed, cluster_algo_dict={"random_state": seed})
    return strategy.query(points, np.full(len(points), np.nan), batch_size=budget)


def facility_location(points: np.ndarray, budget: int) -> np.ndarray:
    from apricot import FacilityLocationSelection

    return FacilityLocationSelection(budget).fit(points).ranking


def numpy_bounds(
    pool: np.ndarray, anchors: np.ndarray, labels: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Margin bounds for a constant of 1, as the formula reads, in float32 chunks."""
    anchors, margins, starts = _by_class(anchors, labels, margins)
    squares, parts = (anchors**2).sum(axis=1), []
    for start in range(0, len(pool), 2048):
        chunk = pool[start : start + 2048]
        block = (chunk**2).sum(axis=1)[:, None] + squares - 2 * (chunk @ anchors.T)
        parts.append(np.maximum.reduceat(margins - np.sqrt(np.maximum(block, 0)), starts, axis=1))
    return _with_upper(np.concatenate(parts))


def in_place_numpy_bounds(
    pool: np.ndarray, anchors: np.ndarray, labels: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`numpy_bounds` tuned to allocate nothing but the matrix product."""
    anchors, margins, starts = _by_class(anchors, labels, margins)
    squares, doubled = (anchors**2).sum(axis=1), -2 * anchors.T
    lower = np.empty((len(pool), len(starts)), dtype=np.float32)
    for start in range(0, len(pool), 2048):
        chunk = pool[start : start + 2048]
        block = chunk @ doubled
        block += squares
        block += np.einsum("ij,ij->i", chunk, chunk)[:, None]
        np.sqrt(np.maximum(block, 0, out=block), out=block)
        np.subtract(margins, block, out=block)
        lower[start : start + 2048] = np.maximum.reduceat(block, starts, axis=1)
    return _with_upper(lower)


def _by_class(
    anchors: np.ndarray, labels: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, ...]:
    order = np.argsort(labels)
    starts = np.unique(labels[order], return_index=True)[1]
    return anchors[order], margins[order].astype(np.float32), starts


def _with_upper(lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    top = np.sort(lower, axis=1)[:, -2:]
    return lower, -np.where(lower == top[:, 1:], top[:, :1], top[:, 1:])


def faiss_nearest(pool: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Only the nearest anchor of each row, which is less than the bounds need."""
    import faiss

    index = faiss.IndexFlatL2(anchors.shape[1])
    index.add(anchors)
    return index.search(pool, 1)[1]


def bare_product(pool: np.ndarray, anchors: np.ndarray) -> None:
    """The float32 matrix product alone (SGEMM), with its result thrown away."""
    out = np.empty((4000, len(anchors)), dtype=np.float32)
    for start in range(0, len(pool), len(out)):
        chunk = pool[start : start + len(out)]
        np.matmul(chunk, anchors.T, out=out[: len(chunk)])
